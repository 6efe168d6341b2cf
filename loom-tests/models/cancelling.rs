//! Cancelling a one-shot against everything else that can hold its entry.

use tourbillon::{Builder, TaskStatus};

use crate::support::*;

/// Cancels a task that is due at `deadline` while the clock jumps to `to`.
fn cancel_during_jump(deadline: u64, to: u64) {
    check(move || {
        let (mut sim, start) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim.schedule(ns(deadline), probe.task()).unwrap();
        let (control, seen) = (task.control(), probe.clone());
        let cancel = move || {
            let cancelled = control.cancel();
            assert!(
                !cancelled || seen.drops() == 1,
                "the closure outlived cancel"
            );
            cancelled
        };
        let (cancelled, _) = race(cancel, || jump(&mut sim, start + ns(to)));
        sim.advance_to(start + ns(deadline));
        assert!(cancelled || to >= deadline);
        assert_eq!((probe.runs(), probe.drops()), (usize::from(!cancelled), 1));
        assert_eq!(task.join().is_err(), cancelled);
        let metrics = sim.metrics();
        assert_eq!(
            (metrics.pending, metrics.cancelled + metrics.completed),
            (0, 1)
        );
    });
}

#[test]
fn cancel_against_firing() {
    cancel_during_jump(5, 5);
}

#[test]
fn cancel_against_a_cascade() {
    cancel_during_jump(26, 17);
}

#[test]
fn cancel_against_a_start_from_the_queue() {
    cancel_during_jump(0, 0);
}

#[test]
fn cancel_against_repacking() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let deadline = start + ns(26);
        let [first, second, survivor] = [(); 3].map(|()| at(&sim, deadline));
        // That empties a chunk, which asks for the shard to be repacked.
        assert!(first.cancel() && second.cancel());
        let (cancelled, _) = race(move || survivor.cancel(), || jump(&mut sim, start));
        assert!(cancelled);
        assert_eq!(sim.advance_to(deadline), 0);
    });
}

/// If either hole went uncounted, the empty chunk would be kept until its deadline.
#[test]
fn two_cancels_from_another_shard_ask_for_repacking() {
    check(|| {
        let (driver, wakes, start) = driver();
        // Threads take the two shards in turn: this one, the submitter, and the other canceller.
        assert!(driver.schedule(ns(9), || ()).is_ok());
        let (handle, deadline) = (driver.handle(), start + ns(26));
        let submitter = spawn(move || [(); 2].map(|()| at(&handle, deadline)));
        let [first, second] = submitter.join().unwrap();
        let before = wakes.get();
        assert_eq!(
            race(move || first.cancel(), || second.cancel()),
            (true, true)
        );
        assert_eq!(wakes.get(), before + 1);
    });
}

#[test]
fn cancel_against_another_cancel() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim.schedule(ns(5), probe.task()).unwrap();
        let control = task.control();
        let (first, second) = race(move || control.cancel(), || task.cancel());
        assert!(first != second);
        assert_eq!((task.status(), probe.drops()), (TaskStatus::Cancelled, 1));
        assert_eq!(sim.metrics().cancelled, 1);
    });
}

#[test]
fn cancel_against_expiry() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new());
        let probe = Probe::default();
        let task = sim.with_max_lateness(ns(1)).submit(probe.task()).unwrap();
        sim.stall(ns(2));
        let control = task.control();
        let (cancelled, ran) = race(move || control.cancel(), || sim.advance(ns(0)));
        assert_eq!((ran, probe.runs(), probe.drops()), (0, 0, 1));
        assert_eq!(task.join().unwrap_err().is_expired(), !cancelled);
        let metrics = sim.metrics();
        assert_eq!(
            (metrics.pending, metrics.cancelled, metrics.expired),
            (0, 1, u64::from(!cancelled))
        );
    });
}
