//! However a scheduler ends, no future is left pending.

use std::future::{pending, poll_fn, ready};
use std::ops::Deref;
use std::pin::pin;
use std::sync::Barrier;
use std::task::Poll::Ready;
use std::thread;
use std::time::Duration;

use tourbillon::RejectReason::Shutdown;
use tourbillon::{Handle, Repeat, Scheduler, Simulation, TimeoutError};

use crate::support::{HOUR, PATIENCE, Probe, ms, simulation, without_hanging};

/// Waits on one timer of each kind, calls `end`, and checks that each was woken with the reason.
fn ends_waiting_timers(handle: Handle, end: impl FnOnce(&Handle)) {
    let mut sleep = handle.sleep(HOUR);
    let mut endless = handle.sleep(Duration::MAX);
    let mut timeout = pin!(handle.timeout(HOUR, pending::<()>()));
    let mut interval = handle.interval(Repeat::fixed_rate(HOUR));
    let mut tick = poll_fn(|cx| interval.poll_tick(cx));
    let sleeping = Probe::waiting_on(&mut sleep);
    let sleeping_for_ever = Probe::waiting_on(&mut endless);
    let timing = Probe::waiting_on(&mut timeout);
    let ticking = Probe::waiting_on(&mut tick);

    end(&handle);

    assert!(handle.await_termination(PATIENCE));
    assert_eq!(sleeping.woken_with(&mut sleep), Err(Shutdown));
    assert_eq!(sleeping_for_ever.woken_with(&mut endless), Err(Shutdown));
    let rejected = TimeoutError::Rejected(Shutdown);
    assert_eq!(timing.woken_with(&mut timeout), Err(rejected));
    assert_eq!(ticking.woken_with(&mut tick), Err(Shutdown));
}

fn each_ending_ends_waiting_timers<Host: Deref<Target = Handle>>(new: impl Fn() -> Host) {
    let host = new();
    ends_waiting_timers(host.clone(), Handle::shutdown);
    let host = new();
    ends_waiting_timers(host.clone(), |handle| {
        assert!(handle.shutdown_now().is_empty(), "timers are not tasks");
    });
    let host = new();
    ends_waiting_timers(host.clone(), |_| drop(host));
}

#[test]
fn on_a_scheduler() {
    each_ending_ends_waiting_timers(|| Scheduler::new(1).unwrap());
}

#[test]
fn on_a_driver() {
    each_ending_ends_waiting_timers(|| Scheduler::builder().build_driver(|| {}).unwrap());
}

#[test]
fn on_a_simulation() {
    each_ending_ends_waiting_timers(Simulation::new);
}

#[test]
fn timers_end_even_while_tasks_are_allowed_to_go_on() {
    let builder = Scheduler::builder().run_periodic_after_shutdown(true);
    let mut sim = builder.build_simulation().unwrap();
    sim.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();
    let mut sleep = sim.sleep(ms(1));
    let probe = Probe::waiting_on(&mut sleep);
    sim.shutdown();
    assert_eq!(probe.woken_with(&mut sleep), Err(Shutdown));
    assert_eq!(sim.advance(HOUR), 1);
}

#[test]
fn timers_first_polled_after_shutdown_fail_at_once() {
    let (mut sim, handle, _) = simulation();
    let made_before = handle.sleep(HOUR);
    handle.shutdown();
    assert_eq!(sim.block_on(made_before), Err(Shutdown));
    assert_eq!(sim.block_on(handle.sleep(HOUR)), Err(Shutdown));
    let mut interval = handle.interval(Repeat::fixed_rate(HOUR));
    assert_eq!(sim.block_on(interval.tick()), Err(Shutdown));
    let stuck = sim.block_on(handle.timeout(HOUR, pending::<()>()));
    assert_eq!(stuck, Err(TimeoutError::Rejected(Shutdown)));
    assert_eq!(sim.block_on(handle.timeout(HOUR, ready(1))), Ok(1));
}

#[test]
fn a_sleep_that_fired_keeps_its_success_but_cannot_be_revived() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(ms(1));
    let probe = Probe::waiting_on(&mut sleep);
    sim.advance(ms(1));
    handle.shutdown();
    assert_eq!(probe.woken_with(&mut sleep), Ok(()));
    sleep.reset(start + HOUR);
    assert_eq!(probe.poll(&mut sleep), Ready(Err(Shutdown)));
}

#[test]
fn the_handle_of_a_task_that_shutdown_now_returns_is_woken_as_cancelled() {
    let (_sim, handle, _) = simulation();
    let mut task = handle.schedule(HOUR, || ()).unwrap();
    let probe = Probe::waiting_on(&mut task);
    assert_eq!(handle.shutdown_now().len(), 1);
    assert!(probe.woken_with(&mut task).unwrap_err().is_cancelled());
}

#[test]
fn a_sleep_that_races_with_shutdown_is_never_stranded() {
    without_hanging(|| {
        for _ in 0..300 {
            let scheduler = Scheduler::new(1).unwrap();
            let start = Barrier::new(2);
            thread::scope(|scope| {
                scope.spawn(|| {
                    start.wait();
                    scheduler.shutdown();
                });
                start.wait();
                let slept = futures_executor::block_on(scheduler.sleep(HOUR));
                assert_eq!(slept, Err(Shutdown));
            });
        }
    });
}
