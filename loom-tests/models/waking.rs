//! A `Driver`'s loop going to sleep. It must be told a time that is early enough, or be woken.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use loom::sync::atomic::AtomicUsize;
use tourbillon::model::advance_clock;
use tourbillon::{Builder, Driver};

use crate::support::*;

/// Races `next_wake` with `act`, which gives some task the deadline `due`.
fn assert_no_oversleep(
    (mut driver, wakes): (Driver, Arc<WakeCount>),
    due: Instant,
    act: impl FnOnce() + Send + 'static,
) {
    let before = wakes.get();
    let ((), told) = race(act, || driver.next_wake());
    assert!(told.is_some_and(|time| time <= due) || wakes.get() > before);
    assert!(driver.next_wake().is_some_and(|time| time <= due));
    advance_clock(due - driver.now());
    assert_eq!(driver.run_due(1), 1);
}

/// Leaves `next_poll` early, so that a submitter which reads it too soon sees no need to wake the loop.
fn submit_against_next_wake(delay: u64) {
    check(move || {
        let (driver, wakes, start) = driver();
        assert!(driver.schedule(ns(1), || ()).unwrap().cancel());
        let (handle, due) = (driver.handle(), start + ns(delay));
        assert_no_oversleep((driver, wakes), due, move || drop(at(&handle, due)));
    });
}

#[test]
fn schedule_against_the_loop_going_to_sleep() {
    submit_against_next_wake(9);
}

#[test]
fn schedule_within_the_tick_against_the_loop_going_to_sleep() {
    submit_against_next_wake(3);
}

#[test]
fn submit_against_the_loop_going_to_sleep() {
    submit_against_next_wake(0);
}

#[test]
fn moving_an_expiring_task_earlier_against_the_loop_going_to_sleep() {
    check(|| {
        let (mut driver, wakes, start) = driver();
        // A crowd that is so near is sorted at once, which uses up a poll's budget.
        let [task, ..] = [(); CROWD].map(|()| driver.schedule(ns(11), || ()).unwrap());
        assert_eq!(driver.next_wake(), Some(start));
        assert_eq!(driver.next_wake(), Some(start + ns(11)));
        assert!(driver.schedule(ns(1), || ()).unwrap().cancel());
        let earlier = move || assert!(task.reschedule(ns(9)));
        assert_no_oversleep((driver, wakes), start + ns(9), earlier);
    });
}

/// A submitter that finds the shutdown's plan early enough does not wake the loop, so the shutdown must.
#[test]
fn schedule_against_a_shutdown_while_the_loop_sleeps() {
    check(|| {
        let (mut driver, wakes, _) = driver();
        assert_eq!(driver.next_wake(), None);
        let handle = driver.handle();
        race(
            move || handle.schedule(ns(9), || ()).is_ok(),
            || driver.shutdown(),
        );
        // For the task if it was accepted, and otherwise for termination.
        assert!(wakes.get() > 0);
    });
}

#[test]
fn the_wake_callback_is_dropped_when_a_call_races_termination() {
    check(|| {
        let (probe, calls) = (Probe::default(), AtomicUsize::new(0));
        let captured = std::sync::Mutex::new(probe.captured());
        // The count lets loom stop a thread in the middle of a call.
        let wake = move || _ = (&captured, calls.fetch_add(1, Relaxed));
        let driver = Builder::new().build_driver(wake).unwrap();
        let (handle, mut sleep) = (driver.handle(), driver.sleep(ns(5)));
        race(
            move || _ = WakeCount::new().poll(&mut sleep),
            || drop(driver),
        );
        assert!(handle.is_terminated());
        assert_eq!(probe.drops(), 1);
    });
}
