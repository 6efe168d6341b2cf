//! Periodic tasks and `Timer`s, against their own runs.

use std::ops::ControlFlow;
use std::sync::Arc;

use tourbillon::{Builder, Repeat, TaskStatus};

use crate::support::*;

#[test]
fn cancel_against_rearming() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim
            .schedule_at_fixed_rate(ns(0), ns(5), probe.task())
            .unwrap();
        let control = task.control();
        let (cancelled, _) = race(move || control.cancel(), || jump(&mut sim, start));
        assert!(cancelled && task.is_finished());
        assert_eq!((sim.advance(ns(10)), probe.drops()), (0, 1));
        assert_eq!(
            (task.status(), sim.metrics().pending),
            (TaskStatus::Cancelled, 0)
        );
    });
}

#[test]
fn cancel_against_the_last_run() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (probe, repeat) = (
            Probe::default(),
            Repeat::fixed_rate(ns(5)).starting_at(start),
        );
        let made = probe.clone();
        let task = sim.schedule_loop(repeat, move |_| ControlFlow::Break(made.captured()));
        let task = task.unwrap();
        let control = task.control();
        let (cancelled, ran) = race(move || control.cancel(), || jump(&mut sim, start));
        assert_eq!(task.join().is_err(), cancelled);
        assert_eq!(probe.drops(), ran);
    });
}

#[test]
fn reschedule_against_rearming() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let task = sim.schedule_at_fixed_rate(ns(0), ns(26), || ()).unwrap();
        // It occupies the next run's slot, so inserting there changes neither its bit nor its bound.
        at(&sim, start + ns(26));
        let control = task.control();
        let (moved, _) = race(move || control.reschedule(ns(5)), || jump(&mut sim, start));
        assert!(moved);
        assert_eq!((sim.advance(ns(4)), sim.advance(ns(1))), (0, 1));
    });
}

#[test]
fn shutdown_against_rearming() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, probe) = (sim.handle(), Probe::default());
        let task = sim
            .schedule_at_fixed_rate(ns(0), ns(5), probe.task())
            .unwrap();
        race(move || handle.shutdown(), || jump(&mut sim, start));
        assert!(sim.is_terminated());
        assert_eq!((task.status(), probe.drops()), (TaskStatus::Cancelled, 1));
    });
}

#[test]
fn arm_against_a_run() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let timer = Arc::new(sim.timer(Probe::default().task()).unwrap());
        assert!(timer.arm(ns(1)));
        let shared = timer.clone();
        let arm = move || shared.arm_at(start + ns(9));
        assert!(race(arm, || jump(&mut sim, start + ns(1))).0);
        assert_eq!((sim.advance(ns(7)), sim.advance(ns(1))), (0, 1));
        assert_eq!(timer.deadline(), None);
    });
}

#[test]
fn disarm_against_a_run() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let timer = Arc::new(sim.timer(Probe::default().task()).unwrap());
        assert!(timer.arm(ns(1)));
        let shared = timer.clone();
        let (stopped, ran) = race(move || shared.disarm(), || jump(&mut sim, start + ns(1)));
        assert_eq!(ran + usize::from(stopped), 1);
        assert!(timer.arm(ns(4)));
        assert_eq!(sim.advance(ns(4)), 1);
    });
}

#[test]
fn disarm_against_shutdown() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let timer = Arc::new(sim.timer(Probe::default().task()).unwrap());
        assert!(timer.arm(ns(5)));
        let shared = timer.clone();
        assert!(race(move || shared.disarm(), || sim.shutdown()).0);
        assert!(sim.is_terminated());
    });
}
