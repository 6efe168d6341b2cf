//! A submission against the wheel's driver, and against another submission.

use std::time::Instant;

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Simulation, TaskHandle};

use crate::support::*;

/// What is in a slot before the race.
#[derive(Clone, Copy)]
enum Slot {
    Empty,
    /// A chunk whose one task has been cancelled.
    Hole,
    /// A chunk with no free cell.
    Full,
}

/// Submits for `deadline` while a poll at `now` takes that deadline's slot.
fn submit_against_a_poll(slot: Slot, deadline: u64, now: u64) {
    check_with_fresh_hints(move || {
        let (driver, _, start) = driver();
        let deadline = start + ns(deadline);
        match slot {
            Slot::Empty => {}
            Slot::Hole => request_poll(&driver, deadline),
            Slot::Full => (0..2).for_each(|_| drop(at(&driver, deadline))),
        }
        let neighbours = driver.metrics().pending;
        advance_clock(ns(now));
        let (mut driver, _) = race_a_poll(driver, |handle| at(handle, deadline));
        assert_eq!(run_at(&mut driver, deadline), neighbours + 1);
    });
}

#[test]
fn submit_against_the_driver_passing_an_empty_slot() {
    submit_against_a_poll(Slot::Empty, 5, 4);
}

#[test]
fn submit_against_its_slot_being_taken() {
    submit_against_a_poll(Slot::Hole, 5, 4);
}

#[test]
fn linking_a_chunk_against_its_slot_being_taken() {
    submit_against_a_poll(Slot::Full, 5, 4);
}

#[test]
fn submit_against_a_cascade() {
    submit_against_a_poll(Slot::Hole, 26, 17);
}

#[test]
fn submit_to_the_inbox_against_its_being_taken() {
    submit_against_a_poll(Slot::Hole, 3, 1);
}

/// No time passes, so only the seal and the slot's version tell the submitter that it is too late.
#[test]
fn submit_against_its_slot_being_sorted_early() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(9));
        at(&sim, deadline);
        let (_, next) = race(move || at(&handle, deadline), || sim.next_deadline());
        assert_eq!((next, sim.advance_to(deadline)), (Some(deadline), 2));
    });
}

#[test]
fn submit_against_another_submitter_linking_a_chunk() {
    check_with_fresh_hints(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(5));
        race(move || at(&handle, deadline), || at(&sim, deadline));
        assert_eq!(sim.advance_to(deadline), 2);
    });
}

#[test]
fn two_submitters_for_the_last_cell() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(5));
        at(&sim, deadline);
        race(move || at(&handle, deadline), || at(&sim, deadline));
        assert_eq!(sim.advance_to(deadline), 3);
    });
}

#[test]
fn submit_against_a_cancel_leaving_a_hole() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let deadline = start + ns(5);
        let [first, _] = [(); 2].map(|()| at(&sim, deadline));
        let (cancelled, _) = race(move || first.cancel(), || at(&sim, deadline));
        assert!(cancelled);
        assert_eq!(sim.advance_to(deadline), 2);
    });
}

/// The inbox's chunk goes to the slot of 13 ns, where the new task would be found too late.
#[test]
fn submit_against_its_chunk_being_reused_for_another_slot() {
    check_with_fresh_hints(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(3));
        assert!(sim.schedule(ns(1), || ()).unwrap().reschedule(ns(13)));
        race(move || at(&handle, deadline), || sim.stall(ns(1)));
        assert_eq!((sim.advance_to(deadline), sim.advance(ns(10))), (1, 1));
    });
}

/// The inbox uses up the poll's budget, so the slot is taken and not yet cascaded. The tasks of 6 ns
/// must not be released before the new one.
#[test]
fn lowering_a_slots_earliest_deadline_against_its_being_taken() {
    check(|| {
        let (driver, _, start) = driver();
        for _ in 0..5 {
            assert!(driver.schedule(ns(1), || ()).unwrap().reschedule(ns(6)));
        }
        at(&driver, start + ns(7));
        advance_clock(ns(4));
        let (mut driver, task) = race_a_poll(driver, |handle| at(handle, start + ns(5)));
        advance_clock(ns(2));
        assert!(driver.run_due(1) == 1 && task.is_finished());
    });
}

/// Two full chunks in the slot of 9 ns, and the first task of the one that is not being filled.
fn two_full_chunks() -> (Simulation, Instant, TaskHandle<()>) {
    let (sim, start) = simulation(Builder::new());
    let deadline = start + ns(9);
    let [first, ..] = [(); 4].map(|()| at(&sim, deadline));
    (sim, deadline, first)
}

#[test]
fn popping_a_partial_chunk_against_its_being_pushed() {
    check(|| {
        let (mut sim, deadline, first) = two_full_chunks();
        assert!(race(move || first.cancel(), || at(&sim, deadline)).0);
        assert_eq!(sim.advance_to(deadline), 4);
    });
}

#[test]
fn two_submitters_for_the_hole_in_a_partial_chunk() {
    check(|| {
        let (mut sim, deadline, first) = two_full_chunks();
        let handle = sim.handle();
        assert!(first.cancel());
        race(move || at(&handle, deadline), || at(&sim, deadline));
        assert_eq!(sim.advance_to(deadline), 5);
    });
}

#[test]
fn popping_a_partial_chunk_against_its_slot_being_taken() {
    check(|| {
        let (mut sim, deadline, first) = two_full_chunks();
        let handle = sim.handle();
        assert!(first.cancel());
        race(move || at(&handle, deadline), || sim.next_deadline());
        assert_eq!(sim.advance_to(deadline), 4);
    });
}

#[test]
fn submit_against_its_crowded_slot_being_sorted() {
    check_with_fresh_hints(|| {
        let (mut sim, start, _) = crowd();
        let (handle, deadline) = (sim.handle(), start + ns(25));
        race(move || at(&handle, deadline), || sim.stall(ns(2)));
        assert_eq!((sim.advance_to(deadline), sim.advance(ns(1))), (1, CROWD));
    });
}

/// The slot is taken ahead of its time, so the elapsed time tells the inserter nothing. The inbox uses
/// up the poll's budget, and then only the slot's bound holds back the task of 26 ns.
#[test]
fn lowering_a_crowded_slots_earliest_deadline_against_its_being_taken() {
    check_with_fresh_hints(|| {
        let (driver, _, start) = driver();
        for delay in [26, 40, 40, 40, 40] {
            assert!(driver.schedule(ns(1), || ()).unwrap().reschedule(ns(delay)));
        }
        (0..CROWD).for_each(|_| drop(at(&driver, start + ns(27))));
        advance_clock(ns(3));
        let (mut driver, task) = race_a_poll(driver, |handle| at(handle, start + ns(25)));
        advance_clock(ns(23));
        assert!(driver.run_due(1) == 1 && task.is_finished());
    });
}
