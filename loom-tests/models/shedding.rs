//! Ending the tasks that are too late, against whatever else may happen to them.

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Driver, Handle, TaskHandle};

use crate::pool::{check_pool, explore_then, gate, settle_and_catch_up};
use crate::support::*;

/// A driver that is full of tasks which have expired, and a handle that gives them 2 ns.
fn full_of_late<const N: usize>(probe: &Probe) -> (Driver, Handle, [TaskHandle<()>; N]) {
    let driver = Builder::new().capacity(N).build_driver(|| ()).unwrap();
    let hasty = driver.with_max_lateness(ns(2));
    let tasks = [(); N].map(|()| hasty.submit(probe.task()).unwrap());
    advance_clock(ns(3));
    (driver, hasty, tasks)
}

/// One of them may have both tasks in hand, and the other must wait for the room.
#[test]
fn two_submitters_shedding_for_room() {
    check(|| {
        let probe = Probe::default();
        let (driver, _, _tasks) = full_of_late::<2>(&probe);
        let [there, here] = [(); 2].map(|()| {
            let handle = driver.handle();
            move || handle.execute(|| ()).is_ok()
        });
        assert_eq!(race(there, here), (true, true));
        assert_eq!((driver.metrics().expired, probe.drops()), (2, 2));
    });
}

#[test]
fn shedding_against_a_cancel() {
    check(|| {
        let probe = Probe::default();
        let (driver, hasty, [task]) = full_of_late(&probe);
        let (is_accepted, is_cancelled) =
            race(move || hasty.execute(|| ()).is_ok(), || task.cancel());
        let metrics = driver.metrics();
        assert!(is_accepted || is_cancelled);
        assert_eq!(metrics.expired, u64::from(!is_cancelled));
        assert_eq!(metrics.queued, usize::from(is_accepted));
        assert_eq!((probe.runs(), probe.drops()), (0, 1));
    });
}

#[test]
fn shedding_against_a_move() {
    check(|| {
        let probe = Probe::default();
        let (mut driver, hasty, [task]) = full_of_late(&probe);
        let later = driver.now() + ns(5);
        let (is_accepted, is_moved) = race(
            move || hasty.execute(|| ()).is_ok(),
            || task.reschedule_at(later),
        );
        assert_ne!(is_accepted, is_moved);
        run_at(&mut driver, later);
        assert_eq!((probe.runs(), probe.drops()), (usize::from(is_moved), 1));
    });
}

#[test]
fn shedding_against_shutdown_now() {
    allow_one_preemption();
    check(|| {
        let probe = Probe::default();
        let (driver, hasty, [task]) = full_of_late(&probe);
        let (_, unstarted) = race(
            move || hasty.schedule(ns(5), || ()).is_ok(),
            || driver.shutdown_now(),
        );
        let is_returned = unstarted.iter().any(|each| each.id() == task.id());
        assert_eq!(is_returned, driver.metrics().expired == 0);
        drop(unstarted);
        assert!(driver.is_terminated() && probe.drops() == 1);
    });
}

/// The only worker is blocked. The timer thread looks for a task that was cancelled, and must not
/// miss the one that is pushed meanwhile.
#[test]
fn a_push_against_the_timer_thread_shedding() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (hasty, (block, unblock)) = (scheduler.with_max_lateness(ns(2)), gate());
            scheduler.execute(block).unwrap();
            settle_and_catch_up();
            assert!(hasty.submit(|| ()).unwrap().cancel());
            settle_and_catch_up();
            let race = || {
                advance_clock(ns(3));
                hasty.execute(|| ()).unwrap();
            };
            explore_then(race, || {
                advance_clock(ns(3));
                settle_and_catch_up();
                assert_eq!(scheduler.metrics().expired, 1);
                unblock();
            });
        },
    );
}
