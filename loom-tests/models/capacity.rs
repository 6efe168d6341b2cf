//! The last unit of capacity. A `Driver` has two shards, so one of the threads takes from the other's.

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Driver, WhenFull};

use crate::support::*;

fn room_for_one(policy: WhenFull) -> Driver {
    let builder = Builder::new().capacity(1).when_full(policy);
    builder.build_driver(|| ()).unwrap()
}

#[test]
fn two_submitters_for_the_last_unit() {
    check(|| {
        let driver = room_for_one(WhenFull::Reject);
        let handle = driver.handle();
        let (first, second) = race(move || handle.execute(|| ()), || driver.execute(|| ()));
        assert!(first.is_ok() != second.is_ok());
        assert_eq!(
            (driver.metrics().pending, driver.metrics().rejected),
            (1, 1)
        );
    });
}

#[test]
fn a_unit_comes_back_once_when_cancel_races_a_start() {
    check(|| {
        let mut driver = room_for_one(WhenFull::Reject);
        let task = driver.submit(|| ()).unwrap();
        race(move || task.cancel(), || driver.run_due(1));
        assert!(driver.execute(|| ()).is_ok());
        assert!(driver.execute(|| ()).is_err());
    });
}

#[test]
fn discarding_the_oldest_against_its_start() {
    check(|| {
        let mut driver = room_for_one(WhenFull::DiscardOldest);
        let (handle, oldest, newest) = (driver.handle(), Probe::default(), Probe::default());
        driver.execute(oldest.task()).unwrap();
        let task = newest.task();
        let (accepted, _) = race(move || handle.execute(task).is_ok(), || driver.run_due(1));
        driver.run_due(2);
        assert_eq!(oldest.runs() as u64 + driver.metrics().discarded, 1);
        assert_eq!((oldest.drops(), newest.runs()), (1, usize::from(accepted)));
    });
}

/// A task that joins the queue during a search for a victim is due, though it was not when the
/// search began. Sent back to the wheel, it could not be discarded.
#[test]
fn discarding_the_oldest_against_another_discard() {
    check(|| {
        let driver = room_for_one(WhenFull::DiscardOldest);
        let handle = driver.handle();
        driver.execute(|| ()).unwrap();
        let submit_later = move || {
            advance_clock(ns(1));
            handle.execute(|| ()).is_ok()
        };
        let accepted = race(submit_later, || driver.execute(|| ()).is_ok());
        assert_ne!(accepted, (false, false));
        assert!(driver.execute(|| ()).is_ok());
        assert_eq!(driver.metrics().pending, 1);
    });
}
