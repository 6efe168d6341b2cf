//! A task's ending against those who wait for it.

use std::task::Poll;
use std::time::Duration;

use tourbillon::{Builder, Simulation, TaskHandle};

use crate::support::*;

/// A due task whose result is watched by the probe.
fn due_task() -> (Simulation, TaskHandle<Captured>, Probe) {
    let (sim, _) = simulation(Builder::new());
    let probe = Probe::default();
    let made = probe.clone();
    let task = sim.submit(move || made.captured()).unwrap();
    (sim, task, probe)
}

#[test]
fn completion_against_a_joiner() {
    check(|| {
        let (mut sim, task, probe) = due_task();
        let handle = sim.handle();
        let join = move || {
            task.join().unwrap().touch();
            handle.metrics()
        };
        let (metrics, _) = race(join, || sim.step());
        assert_eq!(
            (metrics.completed, metrics.running, metrics.pending),
            (1, 0, 0)
        );
        assert_eq!(probe.drops(), 1);
    });
}

#[test]
fn cancel_against_two_waiters() {
    check(|| {
        let (sim, task, _) = due_task();
        let (watcher, canceller) = (task.control(), task.control());
        let waiter = spawn(move || watcher.wait_timeout(Duration::MAX));
        let join = || {
            assert!(task.join().is_err() && sim.metrics().cancelled == 1);
            waiter.join().unwrap()
        };
        assert_eq!(race(move || canceller.cancel(), join), (true, true));
    });
}

#[test]
fn completion_against_a_waker_being_set() {
    check(|| {
        let (mut sim, mut task, _) = due_task();
        let bell = Bell::new();
        let (_sim, poll) = race(move || (sim.step(), sim), || bell.poll(&mut task));
        assert!(poll.is_ready() || bell.rings() == 1);
    });
}

#[test]
fn completion_against_a_waker_being_replaced() {
    check(|| {
        let (mut sim, mut task, _) = due_task();
        let bell = Bell::new();
        assert!(Bell::new().poll(&mut task).is_pending());
        match race(move || (sim.step(), sim), || bell.poll(&mut task)).1 {
            Poll::Ready(result) => result.unwrap().touch(),
            Poll::Pending => assert_eq!(bell.rings(), 1),
        }
    });
}

#[test]
fn completion_against_the_handle_being_dropped() {
    check(|| {
        let (mut sim, task, probe) = due_task();
        // It keeps the task's memory, so the result has to be dropped by one of the two.
        let _control = task.control();
        race(move || drop(task), || sim.step());
        assert_eq!(probe.drops(), 1);
    });
}

#[test]
fn the_last_two_references_being_dropped() {
    check(|| {
        let (mut sim, task, probe) = due_task();
        race(move || drop(task), || sim.step());
        assert_eq!(probe.drops(), 1);
    });
}
