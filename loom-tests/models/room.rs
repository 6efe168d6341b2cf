//! Waiting for capacity, against its being freed and against shutdown.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use loom::sync::mpsc;
use tourbillon::{Builder, Handle, Permit, RejectReason, Reserve, Simulation};

use crate::support::*;

fn room_for_one() -> Simulation {
    simulation(Builder::new().capacity(1)).0
}

fn permit(handle: &Handle) -> Permit {
    handle.reserve_blocking(Duration::ZERO).unwrap()
}

/// A wait that has been registered with `wakes`.
fn waiting(handle: &Handle, wakes: &Arc<WakeCount>) -> Reserve {
    let mut reserve = handle.reserve();
    assert!(wakes.poll(&mut reserve).is_pending());
    reserve
}

/// Races a first poll with `event`. The wait must be over, and have been told so.
fn register_against(
    handle: &Handle,
    event: impl FnOnce() + Send + 'static,
) -> Result<Permit, RejectReason> {
    let (mut reserve, wakes) = (handle.reserve(), WakeCount::new());
    let mut poll = race(event, || wakes.poll(&mut reserve)).1;
    if poll.is_pending() {
        assert_eq!(wakes.get(), 1);
        poll = wakes.poll(&mut reserve);
    }
    let Poll::Ready(outcome) = poll else {
        panic!("woken for nothing");
    };
    outcome
}

#[test]
fn registering_against_a_cancel() {
    check(|| {
        let sim = room_for_one();
        let task = sim.schedule(ns(5), || ()).unwrap();
        let _permit = register_against(&sim, move || assert!(task.cancel())).unwrap();
        assert!(sim.execute(|| ()).is_err());
    });
}

#[test]
fn registering_against_a_permit_being_dropped() {
    check(|| {
        let sim = room_for_one();
        let held = permit(&sim);
        let _permit = register_against(&sim, move || drop(held)).unwrap();
        assert!(sim.execute(|| ()).is_err());
    });
}

#[test]
fn registering_against_room_being_freed_in_a_group() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let group = sim.group_with_capacity(1);
        let held = permit(&group);
        let _permit = register_against(&group, move || drop(held)).unwrap();
        assert!(group.execute(|| ()).is_err());
    });
}

/// The run does not end until the waiter has been served.
#[test]
fn registering_against_a_start() {
    check(|| {
        let (mut sim, (served, is_served)) = (room_for_one(), mpsc::channel::<bool>());
        sim.execute(move || assert!(is_served.recv().unwrap()))
            .unwrap();
        let handle = sim.handle();
        let wait = move || served.send(handle.reserve_blocking(Duration::MAX).is_ok());
        race(wait, || sim.step()).0.unwrap();
    });
}

/// A full group's waiters are not in the scheduler's line, so serving that does not find them.
#[test]
fn registering_against_the_shutdown_of_a_full_group() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let group = sim.group_with_capacity(1);
        let (_held, handle) = (permit(&group), group.handle());
        let outcome = register_against(&group, move || handle.shutdown());
        assert_eq!(outcome.err(), Some(RejectReason::Shutdown));
    });
}

#[test]
fn registering_against_shutdown() {
    check(|| {
        let sim = room_for_one();
        let (_held, handle) = (permit(&sim), sim.handle());
        let outcome = register_against(&sim, move || handle.shutdown());
        assert_eq!(outcome.err(), Some(RejectReason::Shutdown));
        assert!(sim.is_terminated());
    });
}

/// The room goes to the second waiter, whether or not the first had been given it.
#[test]
fn giving_up_against_room_being_freed() {
    check(|| {
        let (sim, wakes) = (room_for_one(), WakeCount::new());
        let held = permit(&sim);
        let (first, mut second) = (waiting(&sim, &WakeCount::new()), waiting(&sim, &wakes));
        race(move || drop(held), || drop(first));
        assert_eq!((wakes.get(), sim.metrics().pending), (1, 1));
        assert!(matches!(wakes.poll(&mut second), Poll::Ready(Ok(_))));
    });
}

/// Serving a waiter counts as an entry for a moment, which must not keep the scheduler alive.
#[test]
fn room_being_freed_against_shutdown() {
    check(|| {
        let (sim, wakes) = (room_for_one(), WakeCount::new());
        let held = permit(&sim);
        let mut reserve = waiting(&sim, &wakes);
        race(move || drop(held), || sim.shutdown());
        assert!(sim.is_terminated() && wakes.get() == 1);
        let outcome = wakes.poll(&mut reserve).map(Result::err);
        assert_eq!(outcome, Poll::Ready(Some(RejectReason::Shutdown)));
        assert_eq!(sim.metrics().pending, 0);
    });
}
