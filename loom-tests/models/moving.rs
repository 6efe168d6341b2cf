//! Rescheduling a one-shot against firing, cascades, cancels and other moves.

use std::time::Instant;

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Simulation, TaskHandle};

use crate::support::*;

/// Schedules a task that returns the time at which it ran.
fn stamped(sim: &Simulation, deadline: Instant) -> TaskHandle<Instant> {
    let clock = sim.handle();
    sim.schedule_at(deadline, move || clock.now()).unwrap()
}

/// Moves a task `from` one deadline `to` another while the clock jumps to `clock`.
fn move_during_jump(from: u64, to: u64, clock: u64) {
    check(move || {
        let (mut sim, start) = simulation(Builder::new());
        let [from, to, clock] = [from, to, clock].map(|time| start + ns(time));
        let task = stamped(&sim, from);
        let control = task.control();
        let (moved, _) = race(move || control.reschedule_at(to), || jump(&mut sim, clock));
        sim.advance_to(to);
        assert!(task.is_finished(), "late");
        assert!(moved || from <= clock);
        assert_eq!(
            task.join().unwrap(),
            if moved { to.max(clock) } else { clock }
        );
    });
}

#[test]
fn later_against_firing() {
    move_during_jump(5, 26, 5);
}

#[test]
fn earlier_against_a_start_from_the_queue() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let task = at(&sim, start + ns(6));
        sim.stall(ns(6));
        let earlier = move || task.reschedule_at(start + ns(5));
        let (_, ran) = race(earlier, || sim.advance(ns(0)));
        assert_eq!((ran, sim.metrics().queued, sim.advance(ns(1))), (1, 0, 0));
    });
}

/// Moves a task `from` one deadline `to` another while a poll at `now` takes its slot.
fn earlier_against_a_poll(from: u64, to: u64, now: u64) {
    check_with_fresh_hints(move || {
        let (driver, _, start) = driver();
        let (task, to) = (driver.schedule(ns(from), || ()).unwrap(), start + ns(to));
        advance_clock(ns(now));
        let (mut driver, moved) = race_a_poll(driver, |_| task.reschedule_at(to));
        assert!(moved);
        assert_eq!(run_at(&mut driver, to), 1);
    });
}

#[test]
fn earlier_against_becoming_an_expiring_entry() {
    earlier_against_a_poll(7, 6, 4);
}

#[test]
fn earlier_against_a_cascade() {
    earlier_against_a_poll(45, 22, 17);
}

/// A neighbour occupies the slot first, so the driver changes neither its bit nor its bound.
#[test]
fn earlier_against_a_cascade_into_an_occupied_slot() {
    check_with_fresh_hints(|| {
        let (mut sim, start) = simulation(Builder::new());
        let [_, task] = [(); 2].map(|()| stamped(&sim, start + ns(45)));
        let control = task.control();
        let earlier = move || control.reschedule_at(start + ns(22));
        assert!(race(earlier, || sim.stall(ns(17))).0);
        assert_eq!(sim.advance_to(start + ns(22)), 1);
    });
}

#[test]
fn later_against_a_cascade() {
    move_during_jump(26, 40, 17);
}

#[test]
fn earlier_against_cancel() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim.schedule(ns(26), probe.task()).unwrap();
        let control = task.control();
        let (_, cancelled) = race(move || control.reschedule(ns(5)), || task.cancel());
        assert!(cancelled);
        assert_eq!((sim.advance_to(start + ns(26)), probe.drops()), (0, 1));
    });
}

fn two_moves(first: u64, second: u64) {
    check(move || {
        let (mut sim, start) = simulation(Builder::new());
        let task = stamped(&sim, start + ns(26));
        let control = task.control();
        let moved = race(
            move || control.reschedule(ns(first)),
            || task.reschedule(ns(second)),
        );
        assert_eq!(moved, (true, true));
        let winner = task.remaining().unwrap();
        assert!(winner == ns(first) || winner == ns(second));
        assert_eq!(sim.advance(winner), 1);
        assert_eq!(task.join().unwrap(), start + winner);
    });
}

#[test]
fn earlier_against_another_earlier() {
    two_moves(13, 5);
}

#[test]
fn earlier_against_later() {
    two_moves(5, 40);
}
