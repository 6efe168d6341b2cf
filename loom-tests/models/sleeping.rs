//! Async timers against firing and shutdown.

use std::sync::Arc;
use std::task::Poll;

use tourbillon::model::advance_clock;
use tourbillon::{Builder, RejectReason, Simulation, Sleep};

use crate::support::*;

/// A sleep until 5 ns that has been polled with the counter as its waker.
fn sleeping() -> (Simulation, Sleep, Arc<WakeCount>) {
    let (sim, _) = simulation(Builder::new());
    let (mut sleep, wakes) = (sim.sleep(ns(5)), WakeCount::new());
    assert!(wakes.poll(&mut sleep).is_pending());
    (sim, sleep, wakes)
}

fn fire(sim: &mut Simulation) {
    sim.stall(ns(5));
    sim.advance(ns(0));
}

#[test]
fn firing_against_the_waker_being_replaced() {
    check_with_fresh_hints(|| {
        let (mut driver, _, start) = driver();
        let (mut sleep, old, new) = (driver.sleep(ns(3)), WakeCount::new(), WakeCount::new());
        assert!(old.poll(&mut sleep).is_pending());
        assert_eq!(driver.next_wake(), Some(start + ns(3)));
        let fire = move || {
            advance_clock(ns(3));
            driver.run_for(ns(0));
            driver
        };
        let (mut driver, poll) = race(fire, || new.poll(&mut sleep));
        driver.run_due(0);
        assert!(poll == Poll::Ready(Ok(())) || new.get() == 1);
        assert_eq!(Arc::strong_count(&old), 1);
    });
}

#[test]
fn firing_against_the_future_being_dropped() {
    check(|| {
        let (mut sim, sleep, wakes) = sleeping();
        race(move || drop(sleep), || fire(&mut sim));
        assert_eq!((Arc::strong_count(&wakes), sim.next_deadline()), (1, None));
    });
}

#[test]
fn firing_against_reset() {
    check(|| {
        let (mut sim, mut sleep, wakes) = sleeping();
        let later = sim.now() + ns(13);
        let ((_, mut sleep), ()) = race(move || (sleep.reset(later), sleep), || fire(&mut sim));
        // A task that was woken polls again, and one that was not must need no poll.
        let woken = wakes.get();
        assert!(woken == 0 || wakes.poll(&mut sleep).is_pending());
        sim.advance_to(later);
        assert_eq!(
            (wakes.get(), wakes.poll(&mut sleep)),
            (woken + 1, Poll::Ready(Ok(())))
        );
    });
}

#[test]
fn the_first_poll_against_shutdown() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let (handle, mut sleep, wakes) = (sim.handle(), sim.sleep(ns(5)), WakeCount::new());
        let ((), poll) = race(move || handle.shutdown(), || wakes.poll(&mut sleep));
        assert!(poll.is_ready() || wakes.get() == 1);
        assert_eq!(
            wakes.poll(&mut sleep),
            Poll::Ready(Err(RejectReason::Shutdown))
        );
    });
}
