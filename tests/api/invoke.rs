//! `invoke_all` and `invoke_any`.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use tourbillon::{Handle, InvokeAnyError, RejectReason, Scheduler, stop_requested};

use crate::support::*;

type Job<T> = Box<dyn FnOnce() -> T + Send>;
type Attempt = Job<Result<u32, &'static str>>;

/// A job that stays at its gate, and afterwards logs whether it was asked to stop.
fn stuck<T: Send + 'static>(stops: &Log<bool>, result: T) -> (Gate, Job<T>) {
    let ((gate, mut pass), stops) = (gate(), stops.clone());
    let job = move || {
        pass();
        stops.push(stop_requested());
        result
    };
    (gate, Box::new(job))
}

fn counted<T: Send + 'static>(tally: &Tally, result: T) -> Job<T> {
    let mut count = tally.task();
    Box::new(move || {
        count();
        result
    })
}

#[test]
fn invoke_all_gives_each_outcome_in_input_order() {
    for host in every_host() {
        let jobs = (0..50).map(|index| {
            move || {
                assert!(index != 7, "{BOOM}");
                index
            }
        });
        let outcomes = host.invoke_all(jobs, None);
        assert_eq!(outcomes.len(), 50);
        for (index, outcome) in outcomes.into_iter().enumerate() {
            let expected = if index == 7 {
                Err(BOOM.to_owned())
            } else {
                Ok(index)
            };
            assert_eq!(outcome.map_err(message_of), expected);
        }
        assert!(host.invoke_all(Vec::<fn()>::new(), None).is_empty());
    }
}

#[test]
fn invoke_all_runs_side_by_side_and_keeps_input_order() {
    let scheduler = Scheduler::new(3).unwrap();
    let together = Arc::new(Barrier::new(3));
    let jobs = [20, 10, 0].map(|millis| {
        let together = together.clone();
        move || {
            together.wait();
            thread::sleep(ms(millis));
            millis
        }
    });
    let outcomes = in_background(move || scheduler.invoke_all(jobs, None)).result();
    assert_eq!(
        Vec::from_iter(outcomes.into_iter().map(Result::unwrap)),
        [20, 10, 0]
    );
}

#[test]
fn invoke_all_returns_at_its_timeout_and_cancels_the_rest() {
    let scheduler = one_worker().build().unwrap();
    let (stops, waiting) = (Log::default(), Tally::default());
    let (gate, running) = stuck(&stops, 2);
    let jobs = [Box::new(|| 1), running, counted(&waiting, 3)];

    let (handle, called) = (scheduler.handle(), Instant::now());
    let outcomes = in_background(move || handle.invoke_all(jobs, Some(ms(500)))).result();
    assert!(called.elapsed() >= ms(500));
    let outcomes = outcomes
        .into_iter()
        .map(|outcome| outcome.map_err(|error| error.is_cancelled()));
    assert_eq!(Vec::from_iter(outcomes), [Ok(1), Err(true), Err(true)]);
    assert_eq!(waiting.runs_and_drops(), (0, 1));

    gate.open();
    drop(scheduler);
    assert_eq!(stops.take(), [true]);
}

#[test]
fn invoke_all_reports_each_rejection() {
    let scheduler = one_worker().capacity(2).build().unwrap();
    let _gate = block_worker(&scheduler);
    let outcomes = scheduler.invoke_all([|| (); 4], Some(A_WHILE));
    let reasons = outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap_err().reject_reason());
    let full = Some(RejectReason::Full);
    assert_eq!(Vec::from_iter(reasons), [None, None, full, full]);
}

#[test]
fn after_shutdown_both_report_the_rejection_and_run_nothing() {
    for host in every_host() {
        host.shutdown();
        let tally = Tally::default();
        let all = host.invoke_all([tally.task()], None).remove(0).unwrap_err();
        let any = host.invoke_any([counted(&tally, Ok::<(), ()>(()))], None);
        let Err(InvokeAnyError::Join(any)) = any else {
            panic!("{any:?}");
        };
        for error in [all, any] {
            assert_eq!(error.reject_reason(), Some(RejectReason::Shutdown));
            assert!(!error.is_panic());
        }
        assert_eq!(tally.runs_and_drops(), (0, 2));
    }
}

#[test]
fn both_return_when_shutdown_now_takes_their_tasks() {
    let scheduler = one_worker().build().unwrap();
    let _gate = block_worker(&scheduler);
    let (first, second) = (scheduler.handle(), scheduler.handle());
    let all = in_background(move || first.invoke_all([|| (); 2], None));
    let any = in_background(move || second.invoke_any([|| Ok::<(), ()>(()); 2], None));
    eventually(|| scheduler.metrics().pending == 4);

    let _unstarted = scheduler.shutdown_now();
    assert!(
        all.result()
            .into_iter()
            .all(|outcome| outcome.unwrap_err().is_cancelled())
    );
    assert!(matches!(any.result(), Err(InvokeAnyError::Join(error)) if error.is_cancelled()));
}

#[test]
fn invoke_any_passes_over_failures_and_panics() {
    for host in every_host() {
        let attempts: [Attempt; 3] = [
            Box::new(|| Err("first")),
            Box::new(|| panic!("{BOOM}")),
            Box::new(|| Ok(7)),
        ];
        assert_eq!(host.invoke_any(attempts, None).unwrap(), 7);
    }
}

#[test]
fn invoke_any_gives_the_last_failure_when_all_fail() {
    for host in every_host() {
        let failing: [Attempt; 3] = [
            Box::new(|| Err("first")),
            Box::new(|| panic!("{BOOM}")),
            Box::new(|| Err("last")),
        ];
        let error = host.invoke_any(failing, None).unwrap_err();
        assert!(matches!(error, InvokeAnyError::Failed("last")), "{error:?}");

        let panicking: [Attempt; 2] = [Box::new(|| Err("first")), Box::new(|| panic!("{BOOM}"))];
        let error = host.invoke_any(panicking, None).unwrap_err();
        assert!(matches!(error, InvokeAnyError::Join(error) if error.is_panic()));

        let error = host.invoke_any(Vec::<Attempt>::new(), None).unwrap_err();
        assert!(matches!(error, InvokeAnyError::Empty), "{error:?}");
    }
}

#[test]
fn invoke_any_returns_the_first_success_without_waiting_for_the_rest() {
    let scheduler = Scheduler::new(2).unwrap();
    let stops = Log::default();
    let (slow_gate, slow) = stuck(&stops, Ok(1));
    let (winner_gate, winner) = stuck(&stops, Ok(2));
    // Whether or not the winner's worker reaches the third, the fourth cannot start.
    let (third_gate, third) = stuck(&Log::default(), Ok(3));
    let waiting = Tally::default();
    let attempts: [Attempt; 4] = [slow, winner, third, counted(&waiting, Ok(4))];

    let handle = scheduler.handle();
    let caller = in_background(move || handle.invoke_any(attempts, None));
    slow_gate.await_arrival();
    winner_gate.open();
    assert_eq!(caller.result().unwrap(), 2);
    assert_eq!(waiting.runs_and_drops(), (0, 1));

    drop((slow_gate, third_gate, scheduler));
    assert_eq!(stops.take(), [false, true]);
}

#[test]
fn invoke_any_returns_at_its_timeout_and_cancels_the_rest() {
    let scheduler = one_worker().build().unwrap();
    let waiting = Tally::default();
    let (_gate, running) = stuck(&Log::default(), Ok(2));
    let attempts: [Attempt; 3] = [Box::new(|| Err("first")), running, counted(&waiting, Ok(3))];

    let (handle, called) = (scheduler.handle(), Instant::now());
    let outcome = in_background(move || handle.invoke_any(attempts, Some(A_WHILE))).result();
    assert!(
        matches!(outcome, Err(InvokeAnyError::TimedOut)),
        "{outcome:?}"
    );
    assert!(called.elapsed() >= A_WHILE);
    assert_eq!(waiting.runs_and_drops(), (0, 1));
}

#[test]
fn invoke_any_drops_every_result_but_the_winner() {
    let scheduler = Scheduler::new(3).unwrap();
    let results = Tally::default();
    let attempts = [(); 20].map(|()| counted(&Tally::default(), Ok::<_, ()>(results.token())));
    let winner = scheduler.invoke_any(attempts, None).unwrap();
    drop(scheduler);
    assert_eq!(results.drops(), 19);
    drop(winner);
}

#[test]
fn threadless_hosts_run_the_closures_on_the_caller_and_nothing_else() {
    for host in Kind::THREADLESS.map(Kind::host) {
        let (here, tally) = (thread::current().id(), Tally::default());
        let bystander = host.submit(|| ()).unwrap();
        let mut all = host.invoke_all([|| thread::current().id()], Some(HOUR));
        assert_eq!(all.remove(0).unwrap(), here);

        let attempts = [Ok(1), Ok(2), Err(())].map(|result| counted(&tally, result));
        assert_eq!(host.invoke_any(attempts, Some(HOUR)).unwrap(), 1);
        assert_eq!(tally.runs_and_drops(), (1, 3));
        assert!(!bystander.is_finished());
    }
}

#[test]
fn a_task_can_invoke_on_its_own_host() {
    for kind in Kind::ALL {
        let mut host = kind.build(one_worker().workers(2));
        let handle = Handle::clone(&host);
        let sum = host.call(move || {
            let all = handle.invoke_all([|| 1; 3], None).into_iter().flatten();
            all.sum::<u32>() + handle.invoke_any([|| Ok::<_, ()>(4)], None).unwrap()
        });
        assert_eq!(sum, 7);
    }
}

#[test]
fn invoke_any_with_no_time_at_all_starts_nothing_and_times_out() {
    for host in every_host() {
        let outcome = host.invoke_any([|| Ok::<_, ()>(7)], Some(NOW));
        assert!(matches!(outcome, Err(InvokeAnyError::TimedOut)));
    }
}
