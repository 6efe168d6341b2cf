//! Cancelling and moving earlier, against all that the driver does with an expiring entry.

use std::time::Instant;

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Simulation, TaskHandle, TaskStatus};

use crate::support::*;

/// A simulation, its time 0, and a task that is due after 5 ns.
type Scene = (Simulation, Instant, TaskHandle<()>);

/// `N` expiring entries that are due at 13 ns, of which all but the last have been cancelled.
fn expiring<const N: usize>() -> Scene {
    let (mut sim, start) = simulation(Builder::new());
    let mut tasks = Vec::from([(); N].map(|()| sim.schedule(ns(13), || ()).unwrap()));
    assert_eq!(sim.next_deadline(), Some(start + ns(13)));
    // That sorted one chunk, and this sorts the rest.
    sim.stall(ns(0));
    let last = tasks.pop().unwrap();
    assert!(tasks.iter().all(|task| task.cancel()));
    (sim, start, last)
}

fn cancel_against(scene: fn() -> Scene, drive: fn(&mut Simulation)) {
    check(move || {
        let (mut sim, start, task) = scene();
        let (control, pending) = (task.control(), sim.metrics().pending);
        assert!(race(move || control.cancel(), || drive(&mut sim)).0);
        assert_eq!(sim.advance_to(start + ns(26)), pending - 1);
        assert_eq!(task.status(), TaskStatus::Cancelled);
    });
}

fn earlier_against(scene: fn() -> Scene, drive: fn(&mut Simulation)) {
    check_with_fresh_hints(move || {
        let (mut sim, start, task) = scene();
        let (control, deadline) = (task.control(), start + ns(5));
        assert!(race(move || control.reschedule_at(deadline), || drive(&mut sim)).0);
        assert_eq!(sim.advance_to(deadline), 1);
        assert_eq!(task.status(), TaskStatus::Completed);
    });
}

fn release(sim: &mut Simulation) {
    sim.stall(ns(13));
}

/// Two stale keys ask for it.
fn sweep(sim: &mut Simulation) {
    sim.stall(ns(0));
}

/// The first entry is taken out, to have its deadline read, and gets a new key.
fn find_next_deadline(sim: &mut Simulation) {
    sim.next_deadline();
}

fn sort_crowd(sim: &mut Simulation) {
    sim.stall(ns(2));
}

#[test]
fn cancel_against_its_release() {
    cancel_against(expiring::<1>, release);
}

/// The new deadline has passed too, so the entry goes to the inbox.
#[test]
fn earlier_against_its_release() {
    check_with_fresh_hints(|| {
        let (mut driver, _, start) = driver();
        let task = at(&driver, start + ns(3));
        assert_eq!(driver.next_wake(), Some(start + ns(3)));
        advance_clock(ns(3));
        let release = move || (driver.run_for(ns(0)), driver);
        let ((ran, mut driver), moved) = race(release, || task.reschedule_at(start + ns(2)));
        assert!(moved || ran == 1);
        assert_eq!(ran + driver.run_due(2), 1);
    });
}

#[test]
fn cancel_against_a_sweep() {
    cancel_against(expiring::<3>, sweep);
}

#[test]
fn earlier_against_a_sweep() {
    earlier_against(expiring::<3>, sweep);
}

#[test]
fn cancel_against_next_deadline() {
    cancel_against(expiring::<1>, find_next_deadline);
}

#[test]
fn earlier_against_next_deadline() {
    earlier_against(expiring::<1>, find_next_deadline);
}

#[test]
fn cancel_against_a_crowd_being_sorted() {
    cancel_against(crowd, sort_crowd);
}

#[test]
fn earlier_against_a_crowd_being_sorted() {
    earlier_against(crowd, sort_crowd);
}

/// Whichever comes first, the task must not stay counted as queued.
fn change_against_its_release(change: fn(&TaskHandle<()>) -> bool) {
    check_with_fresh_hints(move || {
        let (mut sim, start) = simulation(Builder::new());
        let task = at(&sim, start + ns(2));
        let ((_, sim), has_changed) = race(move || (sim.stall(ns(2)), sim), || change(&task));
        assert!(has_changed);
        assert_eq!(sim.metrics().queued, 0);
    });
}

#[test]
fn cancel_against_its_being_queued() {
    change_against_its_release(|task| task.cancel());
}

#[test]
fn later_against_its_being_queued() {
    change_against_its_release(|task| task.reschedule(ns(20)));
}
