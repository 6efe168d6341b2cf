//! `with_max_lateness`: runs that would start too late do not start.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tourbillon::{Builder, Handle, MissedRuns, Repeat, RunContext, TaskStatus, VirtualClock};

use crate::support::*;

#[test]
fn a_late_one_shot_ends_as_cancelled_and_expired_and_passes_no_hook() {
    for kind in Kind::ALL {
        let (names, log) = Log::pair();
        let mut host = kind.build(one_worker().around_task(move |task| {
            log.push(task.info().name());
            task.run();
        }));
        let (tally, gate) = (Tally::default(), host.hold());
        let strict = host.named("strict").with_max_lateness(ms(1));
        let group = strict.group();
        strict.execute(tally.task()).unwrap();
        let tasks = [
            strict.submit(tally.task()).unwrap(),
            strict.schedule(ms(1), tally.task()).unwrap(),
            group.submit(tally.task()).unwrap(),
            (strict.reserve_blocking(NOW).unwrap().submit(tally.task())).unwrap(),
        ];
        let lenient = strict.named("lenient").with_max_lateness(HOUR);
        let lenient = lenient.submit(|| ()).unwrap();
        host.stall(ms(5));
        drop(gate);

        host.finish(lenient).unwrap();
        for task in tasks {
            host.run_until(|| task.is_finished());
            assert_eq!(task.status(), TaskStatus::Cancelled);
            let error = task.join().unwrap_err();
            assert!(error.is_expired() && error.is_cancelled() && !error.is_panic());
        }
        eventually(|| tally.runs_and_drops() == (0, 5));
        let metrics = host.metrics();
        assert_eq!(
            (metrics.expired, metrics.cancelled, metrics.pending),
            (5, 5, 0)
        );
        assert_eq!((group.metrics().expired, group.metrics().cancelled), (1, 1));
        assert!(!names.take().contains(&Some("strict")));
    }
}

#[test]
fn a_run_may_be_exactly_as_late_as_the_limit() {
    for limit in [NOW, NANOSECOND, SECOND, YEAR] {
        for (excess, runs) in [(NOW, 3), (NANOSECOND, 0)] {
            let mut sim = simulation().0;
            let strict = sim.with_max_lateness(limit);
            strict.schedule(SECOND, || ()).unwrap();
            (strict.schedule_at_fixed_rate(SECOND, 2 * YEAR, || ())).unwrap();
            let timer = strict.timer(|| ()).unwrap();
            timer.arm(SECOND);
            sim.stall(SECOND + limit + excess);
            assert_eq!(sim.advance(NOW), runs);
            assert_eq!(sim.metrics().expired, 3 - runs as u64);
        }
    }
}

#[test]
fn lateness_counts_from_a_deadline_in_the_past_and_from_the_latest_move() {
    let (mut sim, _, start) = simulation();
    let strict = sim.with_max_lateness(SECOND);
    let moved = strict.submit(|| ()).unwrap();
    sim.stall(HOUR);
    let past = strict.schedule_at(start, || ()).unwrap();
    let unlimited = strict.with_max_lateness(NEVER).schedule_at(start, || ());
    assert!(moved.reschedule(NOW));
    sim.advance(NOW);
    assert!(past.join().unwrap_err().is_expired());
    assert!(moved.join().is_ok() && unlimited.unwrap().join().is_ok());
}

#[test]
fn a_cancelled_task_has_not_expired() {
    let mut sim = simulation().0;
    let task = sim.with_max_lateness(NOW).submit(|| ()).unwrap();
    sim.stall(SECOND);
    assert!(task.cancel());
    sim.advance(NOW);
    assert!(!task.join().unwrap_err().is_expired());
    assert_eq!((sim.metrics().expired, sim.metrics().cancelled), (0, 1));
}

#[test]
fn a_timer_and_a_periodic_task_lose_the_run_and_go_on() {
    for mut host in every_host() {
        let (tally, gate) = (Tally::default(), host.hold());
        let strict = host.with_max_lateness(PATIENCE);
        host.stall(if let Host::Simulation(_) = host {
            DAY
        } else {
            NOW
        });
        // Windows has no instant from before the machine started.
        let long_ago = host.now() - 2 * PATIENCE;
        let timer = strict.timer(tally.task()).unwrap();
        timer.arm_at(long_ago);
        let periodic = strict
            .schedule_at_fixed_rate(DAY, DAY, tally.task())
            .unwrap();
        assert!(periodic.reschedule_at(long_ago));
        drop(gate);
        host.run_for(ms(1));
        assert_eq!((tally.runs(), timer.deadline()), (0, None));
        let metrics = host.metrics();
        assert_eq!(
            (metrics.expired, metrics.cancelled, metrics.pending),
            (2, 0, 2)
        );

        assert!(timer.arm(NOW) && periodic.reschedule(NOW));
        host.run_until(|| tally.runs() == 2);
    }
}

/// The time, index and `skipped` of each run of a job that is paused for its first 35 s.
fn runs_after_a_pause(repeat: Repeat, limit: Duration) -> (Vec<(u64, u64, u64)>, u64) {
    let ((mut sim, clock, start), (runs, log)) = (simulation(), Log::pair());
    let job = sim
        .with_max_lateness(limit)
        .schedule_repeating(repeat, move |run| {
            log.push(((clock.now() - start).as_secs(), run.index(), run.skipped()));
        });
    job.unwrap();
    sim.stall(secs(35));
    sim.advance(secs(15));
    (runs.take(), sim.metrics().expired)
}

#[test]
fn a_lost_run_is_in_neither_index_nor_skipped() {
    let rate = |policy| Repeat::fixed_rate(secs(10)).missed_runs(policy);
    let cases = [
        (
            rate(MissedRuns::Burst),
            vec![(35, 0, 0), (40, 1, 0), (50, 2, 0)],
            2,
        ),
        // The runs at 10 and 20 s are skipped, and the one at 30 s is not too late.
        (
            rate(MissedRuns::Skip),
            vec![(35, 0, 2), (40, 1, 0), (50, 2, 0)],
            0,
        ),
        (rate(MissedRuns::Delay), vec![(35, 0, 2), (45, 1, 0)], 0),
        (Repeat::fixed_delay(secs(10)), vec![(45, 0, 0)], 1),
    ];
    for (repeat, runs, expired) in cases {
        assert_eq!(runs_after_a_pause(repeat, secs(5)), (runs, expired));
    }
}

#[test]
fn skip_and_delay_lose_one_run_if_the_newest_deadline_is_too_late() {
    let cases = [
        (MissedRuns::Skip, vec![(40, 0, 2), (50, 1, 0)]),
        (MissedRuns::Delay, vec![(45, 0, 2)]),
    ];
    for (policy, runs) in cases {
        let repeat = Repeat::fixed_rate(secs(10)).missed_runs(policy);
        assert_eq!(runs_after_a_pause(repeat, secs(4)), (runs, 1));
    }
}

#[test]
fn a_periodic_task_that_always_waits_longer_than_its_period_goes_on_running() {
    fn hog(handle: Handle, clock: VirtualClock) {
        clock.stall(ms(5));
        handle.clone().execute(|| hog(handle, clock)).unwrap();
    }
    let (mut sim, tally) = (simulation().0, Tally::default());
    let strict = sim.with_max_lateness(SECOND);
    strict
        .schedule_at_fixed_rate(ms(1), ms(1), tally.task())
        .unwrap();
    hog(sim.handle(), sim.clock());
    for _ in 0..3 {
        let (before, end) = (tally.runs(), sim.now() + secs(2));
        while sim.now() < end {
            sim.step();
        }
        let runs = tally.runs() - before;
        assert!((399..=401).contains(&runs), "{runs} runs");
    }
}

/// The tasks ask for ten times the time that there is.
#[test]
fn an_overloaded_scheduler_does_as_many_runs_as_it_has_time_for() {
    const LIMIT: Duration = ms(20);
    for policy in [MissedRuns::Burst, MissedRuns::Skip, MissedRuns::Delay] {
        for jitter in [NOW, ms(3), ms(50)] {
            let (mut sim, _, start) = simulation();
            let repeat = Repeat::fixed_rate(ms(10))
                .missed_runs(policy)
                .jitter(jitter);
            for _ in 0..100 {
                let clock = sim.clock();
                let work = move |run: &mut RunContext| {
                    assert!(run.lateness() <= LIMIT);
                    clock.stall(ms(1));
                };
                let strict = sim.with_max_lateness(LIMIT);
                strict
                    .schedule_repeating(repeat.initial_delay(NOW), work)
                    .unwrap();
            }
            let runs = sim.advance(SECOND) as u32;
            let idle = sim.now() - start - ms(1) * runs;
            assert!(
                runs > 990 && idle < ms(10),
                "{policy:?}: {runs} runs, {idle:?} idle"
            );
        }
    }
}

#[test]
fn run_due_returns_beside_a_task_that_is_too_late_for_every_run() {
    without_hanging(|| {
        let mut driver = Builder::new().build_driver(|| ()).unwrap();
        let strict = driver.with_max_lateness(NOW);
        strict.schedule_with_fixed_delay(NOW, ns(1), || ()).unwrap();
        std::thread::sleep(ms(1));
        assert!(driver.run_due(1_000) < 1_000 && driver.metrics().expired > 0);
    });
}

#[test]
fn a_burst_loses_a_billion_runs_at_once() {
    without_hanging(|| {
        let mut sim = simulation().0;
        let strict = sim.with_max_lateness(ns(9));
        strict.schedule_at_fixed_rate(ns(1), ns(1), || ()).unwrap();
        sim.stall(SECOND);
        assert_eq!(sim.advance(NOW), 10);
        assert_eq!(sim.metrics().expired, 1_000_000_000 - 10);
    });
}

#[test]
fn an_async_timer_has_no_limit() {
    let mut sim = simulation().0;
    let mut sleep = sim.with_max_lateness(NOW).sleep(SECOND);
    let probe = Probe::waiting_on(&mut sleep);
    sim.stall(HOUR);
    sim.advance(NOW);
    assert_eq!(probe.woken_with(&mut sleep), Ok(()));
}

#[test]
fn run_due_goes_on_past_a_one_shot_that_expires_during_the_call() {
    let mut driver = Builder::new().build_driver(|| ()).unwrap();
    let handle = driver.handle();
    let submit_two = move || {
        handle.with_max_lateness(NOW).execute(boom).unwrap();
        handle.execute(|| ()).unwrap();
        std::thread::sleep(ms(1));
    };
    driver.execute(submit_two).unwrap();
    assert_eq!(driver.run_due(10), 2);
    assert_eq!(driver.metrics().expired, 1);
}

#[test]
fn the_expiry_of_the_last_task_or_run_completes_a_shutdown() {
    for mut host in every_host() {
        let (gate, strict) = (host.hold(), host.with_max_lateness(NOW));
        let timer = strict.timer(boom).unwrap();
        timer.arm(NOW);
        strict.execute(boom).unwrap();
        host.stall(ms(1));
        host.shutdown();
        drop(gate);
        host.run_to_termination();
        assert_eq!((host.metrics().expired, host.metrics().panicked), (2, 0));
    }
}

#[test]
fn under_load_each_task_runs_or_expires_or_is_cancelled() {
    const TASKS: u64 = 20_000;
    let pool = one_worker().workers(2).build().unwrap();
    let (strict, runs) = (
        pool.with_max_lateness(us(20)),
        Arc::new(AtomicUsize::new(0)),
    );
    let mut cancelled = 0;
    for index in 0..TASKS {
        let runs = runs.clone();
        let task = strict.submit(move || runs.fetch_add(1, Relaxed)).unwrap();
        cancelled += u64::from(index % 2 == 0 && task.cancel());
    }
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE));
    let metrics = pool.metrics();
    assert_eq!(metrics.completed, runs.load(Relaxed) as u64);
    assert_eq!(metrics.cancelled, cancelled + metrics.expired);
    assert_eq!(metrics.completed + metrics.cancelled, TASKS);
}
