//! `TaskHandle` and `CancelGuard` as futures.

use std::ops::ControlFlow;
use std::panic::panic_any;
use std::sync::{Arc, mpsc};

use tourbillon::{Repeat, Scheduler, TaskStatus};

use crate::support::{HOUR, PATIENCE, Probe, ms, simulation};

#[test]
fn a_handle_wakes_its_latest_waiter_with_the_result() {
    let (mut sim, handle, start) = simulation();
    let mut task = handle.schedule(ms(10), || 42).unwrap();
    let replaced = Probe::waiting_on(&mut task);
    let probe = Probe::waiting_on(&mut task);
    probe.expect_wake_at(&mut sim, start + ms(10));
    assert_eq!(probe.woken_with(&mut task).unwrap(), 42);
    assert_eq!((replaced.wakes(), replaced.live_wakers()), (0, 0));
}

#[test]
fn a_handle_that_was_polled_can_still_be_joined() {
    let (mut sim, handle, _) = simulation();
    let mut task = handle.schedule(ms(10), || 42).unwrap();
    let probe = Probe::waiting_on(&mut task);
    sim.advance(ms(10));
    assert_eq!(task.join().unwrap(), 42);
    assert_eq!(probe.live_wakers(), 0);
}

#[test]
fn cancelling_wakes_the_waiter() {
    let (_sim, handle, _) = simulation();
    let mut task = handle.schedule(HOUR, || ()).unwrap();
    let probe = Probe::waiting_on(&mut task);
    assert!(task.control().cancel());
    assert!(probe.woken_with(&mut task).unwrap_err().is_cancelled());
}

#[test]
fn a_panic_arrives_with_its_payload() {
    let builder = Scheduler::builder().on_panic(|_, _| {});
    let mut sim = builder.build_simulation().unwrap();
    let task = sim.schedule(ms(1), || panic_any(7_u8)).unwrap();
    let Err::<(), _>(error) = sim.block_on(task) else {
        panic!("the task did not fail");
    };
    assert_eq!(error.try_into_panic().unwrap().downcast_ref(), Some(&7_u8));
}

#[test]
fn a_loop_wakes_its_waiter_only_when_it_breaks() {
    let (mut sim, handle, start) = simulation();
    let task = handle.schedule_loop(Repeat::fixed_rate(ms(10)), |run| match run.index() {
        4 => ControlFlow::Break("fifth"),
        _ => ControlFlow::Continue(()),
    });
    let mut task = task.unwrap();
    let probe = Probe::waiting_on(&mut task);
    probe.expect_wake_at(&mut sim, start + ms(50));
    assert_eq!(probe.woken_with(&mut task).unwrap(), "fifth");
}

#[test]
fn a_periodic_task_cancelled_during_a_run_is_pending_until_the_run_ends() {
    let scheduler = Scheduler::new(1).unwrap();
    let (started, has_started) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let task = scheduler.schedule_at_fixed_rate(ms(0), HOUR, move || {
        started.send(()).unwrap();
        released.recv().unwrap()
    });
    let mut task = task.unwrap();
    has_started.recv_timeout(PATIENCE).unwrap();
    assert!(task.cancel());
    let probe = Probe::waiting_on(&mut task);

    release.send(()).unwrap();
    drop(scheduler);
    assert!(probe.woken_with(&mut task).unwrap_err().is_cancelled());
}

#[test]
fn dropping_a_polled_handle_leaves_the_task_to_run_and_drop_its_result() {
    let (mut sim, handle, _) = simulation();
    let result = Arc::new(());
    let returned = result.clone();
    let mut task = handle.schedule(ms(10), move || returned).unwrap();
    let probe = Probe::waiting_on(&mut task);
    drop(task);
    assert_eq!(probe.live_wakers(), 0);
    assert_eq!(sim.advance(ms(10)), 1);
    assert_eq!((probe.wakes(), Arc::strong_count(&result)), (0, 1));
}

#[test]
fn a_guard_gives_its_tasks_result() {
    let (mut sim, handle, start) = simulation();
    let guard = handle.schedule(ms(10), || 42).unwrap().cancel_on_drop();
    assert_eq!(sim.block_on(guard).unwrap(), 42);
    assert_eq!((sim.now(), sim.metrics().cancelled), (start + ms(10), 0));
}

#[test]
fn dropping_a_polled_guard_cancels_the_task() {
    let (mut sim, handle, _) = simulation();
    let mut guard = handle.schedule(ms(10), || ()).unwrap().cancel_on_drop();
    let control = guard.control();
    let probe = Probe::waiting_on(&mut guard);
    drop(guard);
    assert_eq!(control.status(), TaskStatus::Cancelled);
    assert_eq!((sim.advance(HOUR), probe.live_wakers()), (0, 0));
}

#[test]
fn the_handle_inside_a_polled_guard_keeps_the_task_and_the_waiter() {
    let (mut sim, handle, _) = simulation();
    let mut guard = handle.schedule(ms(10), || 42).unwrap().cancel_on_drop();
    let probe = Probe::waiting_on(&mut guard);
    let mut task = guard.into_inner();
    sim.advance(ms(10));
    assert_eq!(probe.woken_with(&mut task).unwrap(), 42);
}
