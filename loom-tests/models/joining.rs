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
fn cancel_against_a_second_waiter() {
    check(|| {
        let (sim, mut task, _) = due_task();
        let (watcher, first) = (task.control(), WakeCount::new());
        assert!(first.poll(&mut task).is_pending());
        let handle = sim.handle();
        let wait = move || watcher.wait_timeout(Duration::MAX) && handle.metrics().cancelled == 1;
        assert_eq!(race(wait, || task.cancel()), (true, true));
        assert_eq!(first.get(), 1);
    });
}

#[test]
fn two_waiters_for_the_trailer() {
    check(|| {
        let (_sim, mut task, _) = due_task();
        let (watcher, wakes) = (task.control(), WakeCount::new());
        let waiter = spawn(move || watcher.wait_timeout(Duration::MAX));
        assert!(wakes.poll(&mut task).is_pending());
        assert!(task.cancel() && waiter.join().unwrap());
        assert_eq!(wakes.get(), 1);
    });
}

#[test]
fn completion_against_a_waker_being_set() {
    check(|| {
        let (mut sim, mut task, _) = due_task();
        let wakes = WakeCount::new();
        let (_sim, poll) = race(move || (sim.step(), sim), || wakes.poll(&mut task));
        assert!(poll.is_ready() || wakes.get() == 1);
    });
}

#[test]
fn completion_against_a_waker_being_replaced() {
    check(|| {
        let (mut sim, mut task, _) = due_task();
        let wakes = WakeCount::new();
        assert!(WakeCount::new().poll(&mut task).is_pending());
        match race(move || (sim.step(), sim), || wakes.poll(&mut task)).1 {
            Poll::Ready(result) => result.unwrap().touch(),
            Poll::Pending => assert_eq!(wakes.get(), 1),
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
