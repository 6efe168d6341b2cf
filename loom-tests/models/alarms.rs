//! Async timers against firing and shutdown.

use std::sync::Arc;
use std::task::Poll;

use tourbillon::{Builder, RejectReason, Simulation, Sleep};

use crate::support::*;

/// A sleep until 5 ns that has been polled with the bell.
fn sleeping() -> (Simulation, Sleep, Arc<Bell>) {
    let (sim, _) = simulation(Builder::new());
    let (mut sleep, bell) = (sim.sleep(ns(5)), Bell::new());
    assert!(bell.poll(&mut sleep).is_pending());
    (sim, sleep, bell)
}

fn fire(sim: &mut Simulation) {
    sim.stall(ns(5));
    sim.advance(ns(0));
}

#[test]
fn firing_against_the_waker_being_replaced() {
    check(|| {
        let (mut sim, mut sleep, old) = sleeping();
        let new = Bell::new();
        let bell = new.clone();
        let ((poll, _sleep), ()) = race(move || (bell.poll(&mut sleep), sleep), || fire(&mut sim));
        sim.advance(ns(0));
        assert!(poll == Poll::Ready(Ok(())) || new.rings() == 1);
        assert_eq!(Arc::strong_count(&old), 1);
    });
}

#[test]
fn firing_against_the_future_being_dropped() {
    check(|| {
        let (mut sim, sleep, bell) = sleeping();
        race(move || drop(sleep), || fire(&mut sim));
        assert_eq!((Arc::strong_count(&bell), sim.next_deadline()), (1, None));
    });
}

#[test]
fn firing_against_reset() {
    check(|| {
        let (mut sim, mut sleep, bell) = sleeping();
        let later = sim.now() + ns(13);
        let ((_, mut sleep), ()) = race(move || (sleep.reset(later), sleep), || fire(&mut sim));
        // A task that was woken polls again, and one that was not must need no poll.
        let woken = bell.rings();
        assert!(woken == 0 || bell.poll(&mut sleep).is_pending());
        sim.advance_to(later);
        assert_eq!(
            (bell.rings(), bell.poll(&mut sleep)),
            (woken + 1, Poll::Ready(Ok(())))
        );
    });
}

#[test]
fn the_first_poll_against_shutdown() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let (handle, mut sleep, bell) = (sim.handle(), sim.sleep(ns(5)), Bell::new());
        let ((), poll) = race(move || handle.shutdown(), || bell.poll(&mut sleep));
        assert!(poll.is_ready() || bell.rings() == 1);
        assert_eq!(
            bell.poll(&mut sleep),
            Poll::Ready(Err(RejectReason::Shutdown))
        );
    });
}
