//! Promise 8: capacity, and what each `WhenFull` policy does at the limit.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::thread;

use tourbillon::{
    Builder, Handle, Priority, RejectReason, Repeat, Simulation, TaskStatus, WhenFull,
};

use crate::support::*;

const FULL: Option<RejectReason> = Some(RejectReason::Full);

const POLICIES: [WhenFull; 4] = [
    WhenFull::Reject,
    WhenFull::CallerRuns,
    WhenFull::Discard,
    WhenFull::DiscardOldest,
];

fn bounded(capacity: usize, policy: WhenFull) -> Builder {
    tolerant().capacity(capacity).when_full(policy)
}

fn simulation(capacity: usize, policy: WhenFull) -> Simulation {
    bounded(capacity, policy).build_simulation().unwrap()
}

/// Each host, with its only unit of capacity taken by a distant task.
fn full_hosts(policy: WhenFull) -> impl Iterator<Item = Host> {
    Kind::ALL.into_iter().map(move |kind| {
        let host = kind.build(bounded(1, policy));
        host.schedule(HOUR, || ()).unwrap();
        host
    })
}

/// Submits distant tasks until one is refused, and counts those before it.
fn fill(handle: &Handle) -> usize {
    (0..)
        .take_while(|_| handle.schedule(HOUR, || ()).is_ok())
        .count()
}

#[test]
fn one_thread_can_use_exactly_the_whole_capacity() {
    for capacity in [1, 2, 3, 7, 63, 64, 65, 1000, 4097] {
        for kind in Kind::ALL {
            let host = kind.build(one_worker().capacity(capacity));
            assert_eq!(fill(&host), capacity);
            assert_eq!(host.metrics().pending, capacity);
        }
    }
}

#[test]
fn capacity_freed_by_one_thread_is_there_for_any_other() {
    let sim = simulation(101, WhenFull::Reject);
    let mut held = Vec::new();
    for _ in 0..20 {
        let handle = sim.handle();
        let refill = in_background(move || {
            let accepted = std::iter::from_fn(|| handle.schedule(HOUR, || ()).ok());
            Vec::from_iter(accepted)
        });
        held.extend(refill.result());
        assert_eq!(held.len(), 101);
        assert!(held.drain(..37).all(|task| task.cancel()));
    }
}

#[test]
fn a_huge_capacity_is_accepted() {
    for kind in Kind::ALL {
        assert_eq!(kind.build(one_worker().capacity(usize::MAX)).call(|| 7), 7);
    }
}

#[test]
fn a_one_shot_holds_its_unit_until_it_starts() {
    for kind in Kind::ALL {
        let mut host = kind.build(bounded(1, WhenFull::Reject));
        let handle = Handle::clone(&host);
        let task = host.schedule(HOUR, move || fill(&handle)).unwrap();
        assert_eq!(fill(&host), 0);
        assert!(task.reschedule(NOW));
        assert_eq!(host.finish(task).unwrap(), 1);
    }
}

#[test]
fn a_periodic_task_holds_its_unit_until_it_ends() {
    for kind in Kind::ALL {
        let mut host = kind.build(bounded(1, WhenFull::Reject));
        let handle = Handle::clone(&host);
        let task = host.schedule_loop(Repeat::fixed_rate(ms(1)), move |run| {
            assert_eq!(fill(&handle), 0);
            match run.index() {
                3 => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        });
        host.finish(task.unwrap()).unwrap();
        assert_eq!(fill(&host), 1);
    }
}

#[test]
fn a_timer_holds_one_unit_armed_or_not() {
    let mut sim = simulation(1, WhenFull::Reject);
    let timer = sim.timer(|| ()).unwrap();
    assert_eq!(fill(&sim), 0);
    assert!(timer.arm(ms(1)));
    assert_eq!(sim.advance(ms(1)), 1);
    assert_eq!(fill(&sim), 0);
    drop(timer);
    assert_eq!(fill(&sim), 1);
}

#[test]
fn each_ending_returns_exactly_one_unit() {
    let mut sim = simulation(5, WhenFull::Reject);
    for _ in 0..100 {
        let cancelled = [NOW, HOUR].map(|delay| sim.schedule(delay, || ()).unwrap());
        sim.execute(|| ()).unwrap();
        sim.schedule(ms(1), boom).unwrap();
        sim.schedule_at_fixed_rate(ms(1), ms(1), boom).unwrap();
        assert_eq!(fill(&sim), 0);
        assert!(cancelled.iter().all(|task| task.cancel() && !task.cancel()));
        assert_eq!(sim.advance(ms(1)), 3);
    }
    assert_eq!(fill(&sim), 5);
}

#[test]
fn reject_is_the_default_and_hands_the_closure_back() {
    for kind in Kind::ALL {
        let host = kind.build(one_worker().capacity(1));
        assert_eq!(fill(&host), 1);
        let tally = Tally::default();
        let rejected = host.submit(tally.task()).unwrap_err();
        assert_eq!(rejected.reason(), RejectReason::Full);
        assert_eq!(tally.runs_and_drops(), (0, 0));
        rejected.into_inner()();
        assert_eq!(tally.runs_and_drops(), (1, 1));

        assert_eq!(refusal(host.execute(|| ())), FULL);
        assert_eq!(refusal(host.schedule_at(host.now(), || ())), FULL);
        assert_eq!(refusal(host.schedule_at_fixed_rate(NOW, HOUR, || ())), FULL);
        assert_eq!(
            refusal(host.schedule_with_fixed_delay(NOW, HOUR, || ())),
            FULL
        );
        assert_eq!(refusal(host.timer(|| ())), FULL);
    }
}

#[test]
fn caller_runs_runs_an_execute_or_a_submit_before_returning() {
    for host in full_hosts(WhenFull::CallerRuns) {
        let tally = Tally::default();
        host.execute(tally.task()).unwrap();
        assert_eq!(tally.runs_and_drops(), (1, 1));

        let task = host.submit(|| thread::current().id()).unwrap();
        assert_eq!(task.status(), TaskStatus::Completed);
        assert_eq!(task.join().unwrap(), thread::current().id());

        let metrics = host.metrics();
        assert_eq!(
            (metrics.caller_ran, metrics.rejected, metrics.pending),
            (2, 0, 1)
        );
    }
}

#[test]
fn caller_runs_keeps_a_panic_for_join() {
    for host in full_hosts(WhenFull::CallerRuns) {
        assert_eq!(
            message_of(finish(host.submit(boom).unwrap()).unwrap_err()),
            BOOM
        );
    }
}

#[test]
fn caller_runs_rejects_what_it_would_have_to_run_early_or_for_ever() {
    for host in full_hosts(WhenFull::CallerRuns) {
        assert_eq!(refusal(host.schedule(HOUR, boom)), FULL);
        assert_eq!(refusal(host.schedule_at(host.now() + HOUR, boom)), FULL);
        assert_eq!(refusal(host.schedule_at_fixed_rate(NOW, HOUR, boom)), FULL);
        assert_eq!(refusal(host.timer(boom)), FULL);
        assert_eq!(host.metrics().caller_ran, 0);
    }
}

#[test]
fn discard_gives_a_cancelled_handle() {
    for host in full_hosts(WhenFull::Discard) {
        let tally = Tally::default();
        host.execute(tally.task()).unwrap();
        let tasks = [
            host.submit(tally.task()).unwrap(),
            host.schedule(HOUR, tally.task()).unwrap(),
            host.schedule_at_fixed_rate(NOW, HOUR, tally.task())
                .unwrap(),
        ];
        assert_eq!(tally.runs_and_drops(), (0, 4));
        for task in tasks {
            assert_eq!(task.status(), TaskStatus::Cancelled);
            assert!(!task.cancel() && !task.reschedule(NOW));
            assert!(task.join().unwrap_err().is_cancelled());
        }
        let metrics = host.metrics();
        assert_eq!(
            (metrics.discarded, metrics.rejected, metrics.pending),
            (4, 0, 1)
        );
    }
}

#[test]
fn discard_rejects_a_timer_which_has_no_handle_to_cancel() {
    for host in full_hosts(WhenFull::Discard) {
        assert_eq!(refusal(host.timer(|| ())), FULL);
    }
}

#[test]
fn discard_oldest_cancels_the_front_of_the_workers_queue() {
    for kind in Kind::ALL {
        let mut host = kind.build(bounded(3, WhenFull::DiscardOldest));
        let gate = matches!(kind, Kind::Scheduler).then(|| block_worker(&host));
        let log = Log::default();
        let tasks = [0, 1, 2, 3, 4].map(|index| host.submit(log.task(index)).unwrap());
        let cancelled = tasks.map(|task| task.status() == TaskStatus::Cancelled);
        assert_eq!(cancelled, [true, true, false, false, false]);
        assert_eq!((host.metrics().discarded, host.metrics().pending), (2, 3));

        drop(gate);
        host.run_until(|| log.count() == 3);
        assert_eq!(log.take(), [2, 3, 4]);
    }
}

#[test]
fn discard_oldest_gives_the_room_to_the_newcomer_and_not_to_a_destructor() {
    fn resubmitting(handle: Handle, times: usize) {
        let again = handle.clone();
        let guard = on_drop(move || {
            if times > 0 {
                resubmitting(again, times - 1);
            }
        });
        _ = handle.execute(holding(guard));
    }
    let sim = simulation(1, WhenFull::DiscardOldest);
    resubmitting(sim.handle(), 10);
    sim.execute(|| ()).unwrap();
    assert_eq!((sim.metrics().discarded, sim.metrics().queued), (1, 1));
}

#[test]
fn discard_oldest_spares_all_but_due_one_shots() {
    let mut sim = simulation(5, WhenFull::DiscardOldest);
    let log = Log::default();
    let timer = sim.timer(log.task("timer")).unwrap();
    timer.arm(NOW);
    sim.schedule_at_fixed_rate(NOW, DAY, log.task("periodic"))
        .unwrap();
    sim.schedule(HOUR, log.task("delayed")).unwrap();
    assert!(sim.submit(log.task("cancelled")).unwrap().cancel());
    assert!(sim.submit(log.task("moved")).unwrap().reschedule(HOUR));
    let victim = sim.submit(log.task("victim")).unwrap();

    sim.schedule(HOUR, log.task("newcomer")).unwrap();
    assert_eq!(victim.status(), TaskStatus::Cancelled);
    assert_eq!(refusal(sim.execute(log.task("surplus"))), FULL);

    sim.advance(HOUR);
    let mut ran = log.take();
    ran.sort_unstable();
    assert_eq!(ran, ["delayed", "moved", "newcomer", "periodic", "timer"]);
}

#[test]
fn discard_oldest_leaves_a_periodic_task_its_place_in_the_queue() {
    for kind in Kind::ALL {
        let mut host = kind.build(bounded(3, WhenFull::DiscardOldest));
        let gate = matches!(kind, Kind::Scheduler).then(|| block_worker(&host));
        let log = Log::default();
        host.schedule_at_fixed_rate(NOW, DAY, log.task(0)).unwrap();
        for index in 1..=100 {
            host.execute(log.task(index)).unwrap();
        }
        drop(gate);
        host.run_until(|| log.count() == 3);
        assert_eq!(log.take(), [0, 99, 100]);
    }
}

#[test]
fn discard_oldest_rejects_when_nothing_is_queued() {
    for host in full_hosts(WhenFull::DiscardOldest) {
        assert_eq!(refusal(host.submit(|| ())), FULL);
        assert_eq!(host.metrics().discarded, 0);
    }
}

#[test]
fn after_shutdown_every_policy_rejects() {
    for policy in POLICIES {
        for host in full_hosts(policy) {
            host.shutdown();
            let tally = Tally::default();
            assert_eq!(
                refusal(host.execute(tally.task())),
                Some(RejectReason::Shutdown)
            );
            assert_eq!(
                refusal(host.submit(tally.task())),
                Some(RejectReason::Shutdown)
            );
            assert_eq!(tally.runs_and_drops(), (0, 2));
            assert_eq!(host.metrics().pending, 1);
        }
    }
}

#[test]
fn a_zero_period_is_rejected_under_every_policy() {
    for policy in POLICIES {
        let sim = simulation(1, policy);
        let queued = sim.submit(|| ()).unwrap();
        let zero = sim.schedule_at_fixed_rate(NOW, NOW, || ());
        assert_eq!(refusal(zero), Some(RejectReason::ZeroPeriod));
        assert_eq!(queued.status(), TaskStatus::Pending);
    }
}

#[test]
fn cancelled_tasks_keep_no_task_out() {
    for kind in Kind::ALL {
        let mut host = kind.build(one_worker().capacity(1000));
        let gate = host.hold();
        let tenant = host.with_priority(Priority::Low).group_with_capacity(1);
        for _ in 0..150_000 {
            assert!(tenant.submit(|| ()).unwrap().cancel());
        }
        let urgent = host.with_priority(Priority::High).submit(|| 7).unwrap();
        assert!(host.schedule(HOUR, || ()).is_ok());
        assert_eq!((host.metrics().pending, host.metrics().queued), (2, 1));
        drop(gate);
        assert_eq!(host.finish(urgent).unwrap(), 7);
    }
}

#[test]
fn a_job_that_submits_its_next_step_to_a_full_scheduler_is_refused_before_the_stack_overflows() {
    fn step(handle: Handle, depth: usize, refused_at: Log<usize>) {
        let (again, log) = (handle.clone(), refused_at.clone());
        if refusal(handle.execute(move || step(again, depth + 1, log))) == FULL {
            refused_at.push(depth);
        }
    }
    for host in full_hosts(WhenFull::CallerRuns) {
        let refused_at = Log::default();
        step(Handle::clone(&host), 0, refused_at.clone());
        let refused_at = refused_at.take();
        assert!(matches!(refused_at[..], [4..100]), "{refused_at:?}");
        assert_eq!(host.metrics().caller_ran, refused_at[0] as u64);
    }
}

#[test]
fn discard_oldest_sweeps_out_cancelled_tasks_before_it_cancels_any() {
    let mut sim = simulation(100, WhenFull::DiscardOldest);
    for _ in 0..10 {
        sim.execute(|| ()).unwrap();
    }
    for _ in 0..70_000 {
        assert!(sim.submit(|| ()).unwrap().cancel());
    }
    assert_eq!((sim.metrics().discarded, sim.advance(NOW)), (0, 10));
}

#[test]
fn dropped_sleeps_do_not_count_as_cancelled_tasks() {
    let mut sim = simulation(1, WhenFull::Reject);
    let mut sleeps = Vec::from_iter((0..70_000).map(|_| sim.sleep(ns(1000))));
    for sleep in &mut sleeps {
        let poll = Pin::new(sleep).poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_pending());
    }
    // Now they are about to be due, and have left their cells.
    sim.advance(ns(999));
    assert_eq!(sim.next_deadline(), Some(sim.now() + ns(1)));
    drop(sleeps);
    assert_eq!(refusal(sim.execute(|| ())), None);
}

#[test]
fn default_settings_hide_no_smaller_bound() {
    const TASKS: usize = 2_000_000;
    let scheduler = one_worker().build().unwrap();
    let gate = block_worker(&scheduler);
    for _ in 0..TASKS {
        scheduler.execute(|| ()).unwrap();
    }
    assert_eq!(scheduler.metrics().pending, TASKS);
    gate.open();
    scheduler.shutdown();
    assert!(scheduler.await_termination(10 * PATIENCE));
    assert_eq!(scheduler.metrics().completed, TASKS as u64 + 1);
}
