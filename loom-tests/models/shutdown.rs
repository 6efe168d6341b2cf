//! Both shutdowns, dropping, and termination. Loom also fails a model that leaks the scheduler.

use std::time::Duration;

use tourbillon::{Builder, Handle, TaskStatus};

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Close {
    KeepingDelayed,
    CancellingDelayed,
    Now,
}

impl Close {
    pub fn builder(self) -> Builder {
        Builder::new().run_delayed_after_shutdown(self != Self::CancellingDelayed)
    }

    pub fn call(self, handle: &Handle) {
        match self {
            Self::Now => drop(handle.shutdown_now()),
            _ => handle.shutdown(),
        }
    }
}

/// A task that `close` does not refuse must end as `accepted`, and then the scheduler terminates.
fn submit_against(close: Close, delay: u64, accepted: TaskStatus) {
    check(move || {
        let (mut sim, _) = simulation(close.builder());
        let (handle, probe) = (sim.handle(), Probe::default());
        let task = probe.task();
        let (task, ()) = race(
            move || handle.schedule(ns(delay), task).ok(),
            || close.call(&sim),
        );
        let will_run = task.is_some() && accepted == TaskStatus::Completed;
        assert_eq!(sim.is_terminated(), !will_run);
        assert_eq!(sim.advance(ns(delay)), usize::from(will_run));
        assert!(task.is_none_or(|task| task.status() == accepted));
        assert!(sim.is_terminated() && probe.drops() == 1);
    });
}

#[test]
fn schedule_against_shutdown() {
    submit_against(Close::KeepingDelayed, 5, TaskStatus::Completed);
}

#[test]
fn schedule_against_a_shutdown_that_cancels() {
    submit_against(Close::CancellingDelayed, 5, TaskStatus::Cancelled);
}

#[test]
fn schedule_against_shutdown_now() {
    submit_against(Close::Now, 5, TaskStatus::Cancelled);
}

/// The slot is occupied already, so filling the cell is the inserter's only `SeqCst` write.
#[test]
fn schedule_into_an_occupied_slot_against_shutdown_now() {
    check_with_fresh_hints(|| {
        let (sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(5));
        at(&sim, deadline);
        race(
            move || handle.schedule_at(deadline, || ()).is_ok(),
            || sim.shutdown_now(),
        );
        assert!(sim.is_terminated());
    });
}

#[test]
fn submit_against_shutdown() {
    submit_against(Close::CancellingDelayed, 0, TaskStatus::Completed);
}

/// A task with no handle takes another way into the queue.
#[test]
fn execute_against_shutdown() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new());
        let handle = sim.handle();
        let (accepted, ()) = race(move || handle.execute(|| ()).is_ok(), || sim.shutdown());
        assert_eq!(sim.advance(Duration::ZERO), usize::from(accepted));
        assert!(sim.is_terminated());
    });
}

#[test]
fn submit_against_shutdown_now() {
    submit_against(Close::Now, 0, TaskStatus::Cancelled);
}

/// Cancelling the last task has to end the scheduler, whichever comes first.
#[test]
fn cancel_against_shutdown() {
    check(|| {
        let (sim, start) = simulation(Builder::new());
        let task = at(&sim, start + ns(26));
        assert!(race(move || task.cancel(), || sim.shutdown()).0);
        assert!(sim.is_terminated());
    });
}

#[test]
fn termination_waits_for_a_cancel_to_finish() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim.schedule(ns(26), probe.task()).unwrap();
        let control = task.control();
        let shut_down = || {
            sim.shutdown();
            assert!(!sim.is_terminated() || (task.is_finished() && probe.drops() == 1));
        };
        race(move || control.cancel(), shut_down);
    });
}

#[test]
fn cancel_against_shutdown_now() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim.schedule(ns(26), probe.task()).unwrap();
        let (cancelled, returned) = race(move || task.cancel(), || sim.shutdown_now());
        assert_eq!(usize::from(cancelled) + returned.len(), 1);
        returned.into_iter().for_each(|task| task.run());
        assert_eq!((probe.runs(), probe.drops()), (usize::from(!cancelled), 1));
        assert!(sim.is_terminated());
    });
}

#[test]
fn firing_against_shutdown_now() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let handle = sim.handle();
        at(&sim, start + ns(5));
        let (returned, ran) = race(
            move || handle.shutdown_now(),
            || jump(&mut sim, start + ns(5)),
        );
        assert_eq!(returned.len() + ran, 1);
        assert!(sim.is_terminated());
    });
}

/// The shutdown puts off the next poll for ever, and the clock must not follow it.
#[test]
fn advancing_against_shutdown_now() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, end) = (sim.handle(), start + ns(2));
        request_poll(&sim, end);
        race(move || handle.shutdown_now(), || sim.advance_to(end));
        assert_eq!(sim.now(), end);
    });
}

#[test]
fn moving_a_due_task_later_against_a_shutdown_that_cancels() {
    check(|| {
        let (mut sim, start) = simulation(Close::CancellingDelayed.builder());
        let task = at(&sim, start + ns(5));
        sim.stall(ns(5));
        assert!(race(move || task.reschedule(ns(20)), || sim.shutdown()).0);
        assert!(sim.is_terminated());
    });
}

#[test]
fn moving_earlier_against_the_host_being_dropped() {
    check(|| {
        let (sim, start) = simulation(Builder::new());
        let (handle, task) = (sim.handle(), at(&sim, start + ns(26)));
        let control = task.control();
        race(move || control.reschedule(ns(5)), || drop(sim));
        assert!(handle.is_terminated() && task.status() == TaskStatus::Cancelled);
    });
}

#[test]
fn cancelling_the_last_two_tasks_terminates_once() {
    check(|| {
        let probe = Probe::default();
        // A `Driver`, so that the two threads count themselves out in different shards.
        let driver = Builder::new()
            .on_terminated(probe.task())
            .build_driver(|| ())
            .unwrap();
        let [first, second] = [(); 2].map(|()| driver.submit(|| ()).unwrap());
        driver.shutdown();
        race(move || first.cancel(), || second.cancel());
        assert!(driver.is_terminated() && probe.runs() == 1);
    });
}

#[test]
fn termination_against_a_waiter() {
    check(|| {
        let probe = Probe::default();
        let (sim, _) = simulation(Builder::new().on_terminated(probe.task()));
        let handle = sim.handle();
        let wait = move || handle.await_termination(Duration::MAX) && probe.runs() == 1;
        assert!(race(wait, || sim.shutdown()).0);
    });
}
