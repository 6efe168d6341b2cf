//! What a `TaskHandle` and its `TaskControl` say about a task.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use tourbillon::{Simulation, TaskStatus};

use crate::support::*;

#[test]
fn status_goes_from_pending_through_running_to_completed() {
    let scheduler = one_worker().build().unwrap();
    let (gate, pass) = gate();
    let task = scheduler.schedule(HOUR, pass).unwrap();
    let control = task.control().clone();
    let assert_state = |status, waiting, finished| {
        let expected = (status, waiting, finished);
        assert_eq!(
            (
                task.status(),
                task.remaining().is_some(),
                task.is_finished()
            ),
            expected
        );
        assert_eq!(
            (
                control.status(),
                control.remaining().is_some(),
                control.is_finished()
            ),
            expected
        );
    };

    assert_state(TaskStatus::Pending, true, false);
    assert!(control.reschedule(NOW));
    gate.await_arrival();
    assert_state(TaskStatus::Running, false, false);
    gate.open();
    assert!(task.wait_timeout(PATIENCE));
    assert_state(TaskStatus::Completed, false, true);
}

#[test]
fn remaining_counts_down_to_zero_and_follows_a_periodic_task() {
    let mut sim = Simulation::new();
    let task = sim
        .schedule_at_fixed_rate(secs(10), secs(7), || ())
        .unwrap();
    assert_eq!(task.remaining(), Some(secs(10)));
    sim.advance(secs(4));
    assert_eq!(task.remaining(), Some(secs(6)));
    sim.stall(secs(8));
    assert_eq!(task.remaining(), Some(NOW));
    sim.advance(NOW);
    assert_eq!(
        (task.status(), task.remaining()),
        (TaskStatus::Pending, Some(secs(5)))
    );
}

#[test]
fn ids_are_stable_and_distinct_across_threads() {
    let sim = Simulation::new();
    let batches = [(); 4].map(|()| {
        let handle = sim.handle();
        in_background(move || {
            Vec::from_iter((0..500).map(|_| handle.schedule(HOUR, || ()).unwrap()))
        })
    });
    let tasks = Vec::from_iter(batches.into_iter().flat_map(Background::result));
    let ids = Vec::from_iter(tasks.iter().map(|task| task.id()));
    assert_eq!(HashSet::<_>::from_iter(&ids).len(), 2000);
    for (task, id) in tasks.iter().zip(ids) {
        assert!(task.reschedule(secs(1)) && task.cancel());
        assert_eq!((task.id(), task.control().id()), (id, id));
    }
}

#[test]
fn dropping_a_handle_leaves_the_task_scheduled() {
    let mut sim = Simulation::new();
    drop(sim.schedule(secs(1), || ()).unwrap());
    drop(
        sim.schedule_at_fixed_rate(secs(1), secs(1), || ())
            .unwrap()
            .control(),
    );
    assert_eq!(sim.advance(secs(3)), 4);
}

#[test]
fn wait_timeout_waits_its_time_and_leaves_the_task_alone() {
    let scheduler = one_worker().build().unwrap();
    let task = scheduler.schedule(HOUR, || 7).unwrap();
    assert!(!task.wait_timeout(NOW));
    let called = Instant::now();
    assert!(!task.wait_timeout(ms(20)));
    assert!(called.elapsed() >= ms(20));
    assert!(task.reschedule(ms(1)));
    assert_eq!(finish(task).unwrap(), 7);
}

#[test]
fn every_thread_that_waits_on_one_handle_wakes() {
    for mut host in every_host() {
        let task = Arc::new(host.schedule(HOUR, || ()).unwrap());
        let waiters = [(); 5].map(|()| {
            let task = task.clone();
            in_background(move || task.wait_timeout(HOUR))
        });
        // One that gives up must not take the others' wake-up with it.
        assert!(!task.wait_timeout(A_WHILE));
        assert!(task.reschedule(NOW));
        host.run_until(|| task.is_finished());
        assert!(waiters.into_iter().all(Background::result));
    }
}

#[test]
fn the_runs_of_a_periodic_task_do_not_wake_its_joiner() {
    let mut sim = Simulation::new();
    let task = sim.schedule_at_fixed_rate(NOW, secs(1), || ()).unwrap();
    let control = task.control();
    let joiner = in_background(move || task.join());
    for _ in 0..2 {
        sim.advance(secs(5));
        joiner.assert_blocked();
    }
    assert!(control.cancel());
    assert!(joiner.result().unwrap_err().is_cancelled());
}
