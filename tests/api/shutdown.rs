//! Promise 9: the orderly `shutdown`, termination and `shutdown_timeout`.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tourbillon::{Builder, Handle, RejectReason, Repeat, Simulation, TaskStatus, stop_requested};

use crate::support::*;

fn after_shutdown(run_delayed: bool, run_periodic: bool) -> Builder {
    one_worker()
        .run_delayed_after_shutdown(run_delayed)
        .run_periodic_after_shutdown(run_periodic)
}

#[test]
fn both_shutdowns_refuse_every_kind_of_new_task() {
    let shutdowns: [fn(&Handle); 2] = [Handle::shutdown, |handle| drop(handle.shutdown_now())];
    for shut_down in shutdowns {
        for host in every_host() {
            assert!(!host.is_shutdown() && !host.is_terminated());
            shut_down(&host);
            assert!(host.is_shutdown());
            let repeat = Repeat::fixed_rate(HOUR);
            let refusals = [
                refusal(host.execute(|| ())),
                refusal(host.submit(|| ())),
                refusal(host.schedule(HOUR, || ())),
                refusal(host.schedule(NEVER, || ())),
                refusal(host.schedule_at(host.now(), || ())),
                refusal(host.schedule_at_fixed_rate(NOW, HOUR, || ())),
                refusal(host.schedule_with_fixed_delay(NOW, HOUR, || ())),
                refusal(host.schedule_repeating(repeat, |_| ())),
                refusal(host.schedule_loop(repeat, |_| ControlFlow::Break(()))),
                refusal(host.timer(|| ())),
            ];
            assert_eq!(refusals, [Some(RejectReason::Shutdown); 10]);
            assert_eq!(host.submit(|| 7).unwrap_err().into_inner()(), 7);
            assert!(host.await_termination(PATIENCE));
        }
    }
}

#[test]
fn shutdown_waits_for_no_task_and_interrupts_none() {
    let scheduler = one_worker().build().unwrap();
    let (gate, running) = start_blocked(&scheduler, stop_requested);
    let queued = scheduler.submit(stop_requested).unwrap();
    let handle = scheduler.handle();
    in_background(move || handle.shutdown()).result();

    let waiting_since = Instant::now();
    assert!(!scheduler.await_termination(A_WHILE));
    assert!(waiting_since.elapsed() >= A_WHILE);
    assert!(!scheduler.is_terminated());
    gate.open();
    assert!(scheduler.await_termination(PATIENCE));
    assert!(running.is_finished() && queued.is_finished());
    assert!(!running.join().unwrap() && !queued.join().unwrap());
}

#[test]
fn the_two_settings_decide_what_outlives_shutdown() {
    let defaults = (one_worker(), true, false);
    let settings = [(false, false), (false, true), (true, false), (true, true)]
        .map(|(delayed, periodic)| (after_shutdown(delayed, periodic), delayed, periodic));
    for (builder, run_delayed, run_periodic) in settings.into_iter().chain([defaults]) {
        let mut sim = builder.build_simulation().unwrap();
        let [due, delayed, periodic] = [(); 3].map(|()| Tally::default());
        sim.execute(due.task()).unwrap();
        sim.schedule(ms(1), due.task()).unwrap();
        sim.schedule(ms(5), due.task()).unwrap();
        for distance in distances() {
            sim.schedule(ms(5) + distance, delayed.task()).unwrap();
        }
        let repeating = [NOW, ms(1), secs(1)].map(|first| {
            sim.schedule_at_fixed_rate(first, 40 * YEAR, periodic.task())
                .unwrap()
        });
        sim.stall(ms(5));

        sim.shutdown();
        let all_delayed = distances().count();
        assert_eq!(delayed.drops(), if run_delayed { 0 } else { all_delayed });
        assert_eq!(periodic.drops(), if run_periodic { 0 } else { 3 });
        assert!(!sim.is_terminated());

        sim.advance(70 * YEAR);
        assert_eq!(due.runs_and_drops(), (3, 3));
        assert_eq!(delayed.runs(), if run_delayed { all_delayed } else { 0 });
        assert_eq!(periodic.runs(), if run_periodic { 6 } else { 0 });
        assert_eq!(sim.is_terminated(), !run_periodic);
        assert!(repeating.iter().all(|task| task.cancel() == run_periodic));
        assert!(sim.is_terminated());
    }
}

#[test]
fn a_delayed_task_still_waits_for_its_deadline_after_shutdown() {
    for mut host in every_host() {
        let deadline = host.now() + ms(30);
        let task = host.schedule_at(deadline, read_clock(&host)).unwrap();
        host.shutdown();
        host.run_to_termination();
        assert!(task.is_finished());
        assert!(task.join().unwrap() >= deadline);
    }
}

#[test]
fn a_surviving_task_can_still_be_moved() {
    for mut host in every_host() {
        let task = host.schedule(HOUR, || 7).unwrap();
        host.shutdown();
        assert!(task.reschedule(DAY) && task.reschedule(ms(1)));
        host.run_to_termination();
        assert_eq!(task.join().unwrap(), 7);
    }
}

#[test]
fn a_task_that_would_never_come_is_cancelled_whatever_the_settings() {
    for kind in Kind::ALL {
        let host = kind.build(after_shutdown(true, true));
        let moved = host.schedule(HOUR, || ()).unwrap();
        assert!(moved.reschedule(NEVER));
        let timer = host.timer(|| ()).unwrap();
        assert!(timer.arm(NEVER));
        let tasks = [
            moved,
            host.schedule(NEVER, || ()).unwrap(),
            host.schedule_at_fixed_rate(NEVER, HOUR, || ()).unwrap(),
        ];
        host.shutdown();
        assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Cancelled; 3]);
        assert!(host.await_termination(PATIENCE));
    }
}

#[test]
fn shutdown_finds_a_task_that_was_moved_later_while_in_the_workers_queue() {
    for (run_delayed, delay) in [(true, NEVER), (false, HOUR)] {
        for kind in Kind::ALL {
            let mut host = kind.build(after_shutdown(run_delayed, false));
            let gate = matches!(kind, Kind::Scheduler).then(|| block_worker(&host));
            let log = Log::default();
            let tasks = [0, 1, 2].map(|index| host.submit(log.task(index)).unwrap());
            assert!(tasks[1].reschedule(delay));
            host.shutdown();
            assert_eq!(tasks[1].status(), TaskStatus::Cancelled, "{delay:?}");

            drop(gate);
            host.run_to_termination();
            assert_eq!(log.take(), [0, 2]);
        }
    }
}

#[test]
fn a_deadline_put_beyond_reach_after_shutdown_does_not_hold_up_termination() {
    let mut sim = after_shutdown(true, true).build_simulation().unwrap();
    let moved = sim.schedule(secs(1), || ()).unwrap();
    sim.schedule_at_fixed_rate(secs(1), NEVER, || ()).unwrap();
    sim.shutdown();
    moved.reschedule(NEVER);
    sim.advance(secs(1));
    assert!(sim.is_terminated());
}

#[test]
fn a_periodic_run_under_way_at_shutdown_is_the_last() {
    let scheduler = one_worker().build().unwrap();
    let (gate, pass) = gate();
    let task = scheduler.schedule_at_fixed_rate(NOW, ms(1), pass).unwrap();
    gate.await_arrival();
    scheduler.shutdown();
    assert!(!task.is_finished() && !scheduler.is_terminated());
    gate.open();
    assert!(finish(task).unwrap_err().is_cancelled());
    assert!(scheduler.await_termination(PATIENCE));
    assert_eq!(scheduler.metrics().completed, 1);
}

#[test]
fn cancelling_the_last_task_ends_the_scheduler_at_once() {
    for host in every_host() {
        let [first, last] = [HOUR, DAY].map(|delay| host.schedule(delay, || ()).unwrap());
        host.shutdown();
        let handle = Handle::clone(&host);
        let waiter = in_background(move || handle.await_termination(HOUR));
        assert!(first.cancel());
        waiter.assert_blocked();
        assert!(last.cancel());
        assert!(waiter.result());
    }
}

#[test]
fn a_cancelled_task_in_the_workers_queue_does_not_hold_up_termination() {
    for host in Kind::THREADLESS.map(Kind::host) {
        let [before, after] = [(); 2].map(|()| host.submit(|| ()).unwrap());
        assert!(before.cancel());
        host.shutdown();
        assert!(after.cancel());
        assert!(host.is_terminated());
    }
}

#[test]
fn await_termination_is_false_without_a_shutdown() {
    for host in every_host() {
        assert!(!host.await_termination(NOW));
        assert!(!host.await_termination(ms(5)));
    }
}

#[test]
fn termination_wakes_every_waiter_and_ends_the_threads() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(3).build().unwrap();
    let waiters = [(); 4].map(|()| {
        let handle = scheduler.handle();
        in_background(move || handle.await_termination(HOUR))
    });
    waiters[3].assert_blocked();
    scheduler.shutdown();
    assert!(waiters.into_iter().all(Background::result));
    eventually(|| counter.live() == 0);
}

#[test]
fn on_terminated_runs_once_after_the_last_task_and_before_is_terminated() {
    for kind in Kind::ALL {
        let (events, slot) = (Log::default(), Arc::new(OnceLock::<Handle>::new()));
        let (log, handle) = (events.clone(), slot.clone());
        let mut host = kind.build(one_worker().on_terminated(move || {
            let terminated = handle.get().unwrap().is_terminated();
            log.push(if terminated { "hook, too late" } else { "hook" });
        }));
        slot.set(Handle::clone(&host)).unwrap();
        host.schedule(ms(5), events.task("task")).unwrap();
        host.shutdown();
        host.shutdown();
        host.run_to_termination();
        assert_eq!(events.take(), ["task", "hook"]);

        host.shutdown();
        assert!(host.shutdown_now().is_empty());
        drop(host);
        assert_eq!(events.count(), 0);
    }
}

#[test]
fn an_empty_simulation_terminates_inside_shutdown() {
    let sim = Simulation::new();
    sim.shutdown();
    assert!(sim.is_terminated() && sim.await_termination(NOW));
}

#[test]
fn shutdown_timeout_waits_for_the_tasks_and_the_threads() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(2).build().unwrap();
    let (handle, tally) = (scheduler.handle(), Tally::default());
    scheduler.schedule(ms(20), tally.task()).unwrap();
    assert!(scheduler.shutdown_timeout(PATIENCE));
    assert_eq!(tally.runs_and_drops(), (1, 1));
    assert!(handle.is_terminated());
    assert_eq!(counter.live(), 0);
}

#[test]
fn shutdown_timeout_gives_up_on_a_stuck_task_and_leaves_the_threads_to_end() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(1).build().unwrap();
    let (handle, tally) = (scheduler.handle(), Tally::default());
    let (gate, stuck) = start_blocked(&scheduler, stop_requested);
    let waiting = [NOW, HOUR].map(|delay| scheduler.schedule(delay, tally.task()).unwrap());

    let called = Instant::now();
    assert!(!in_background(|| scheduler.shutdown_timeout(A_WHILE)).result());
    assert!(called.elapsed() >= A_WHILE);
    assert_eq!(
        waiting.map(|task| task.status()),
        [TaskStatus::Cancelled; 2]
    );
    assert_eq!(tally.runs_and_drops(), (0, 2));

    gate.open();
    assert!(finish(stuck).unwrap());
    assert!(handle.await_termination(PATIENCE));
    eventually(|| counter.live() == 0);
}

#[test]
fn shutdown_timeout_gives_up_on_a_distant_task() {
    let scheduler = one_worker().build().unwrap();
    let task = scheduler.schedule(HOUR, || ()).unwrap();
    assert!(!scheduler.shutdown_timeout(ms(5)));
    assert_eq!(task.status(), TaskStatus::Cancelled);
}

#[test]
fn a_periodic_task_that_is_kept_works_off_its_backlog_and_spares_the_other_tasks() {
    let builder = one_worker().run_periodic_after_shutdown(true);
    let mut sim = builder.build_simulation().unwrap();
    sim.schedule_at_fixed_rate(ms(1), ms(1), || ()).unwrap();
    let later = sim.schedule(HOUR, || ()).unwrap();
    sim.shutdown();
    sim.stall(ms(5));
    assert_eq!(sim.advance(ms(1)), 6);
    assert!(!later.is_finished());
}
