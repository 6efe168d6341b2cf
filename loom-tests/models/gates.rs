//! Groups that limit their runs. A turn that is lost shows as a task that never runs.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Driver, Group, Handle, Limits, Priority, WhenFull};

use crate::pool::{check_workers, explore_then, gate, settle, settle_and_catch_up};
use crate::shutdown::Close;
use crate::support::*;

fn limited(parent: &Handle, runs: usize) -> Group {
    parent.group_with(Limits::new().max_running(runs))
}

/// A group for each limit, each inside the one before, and a handle of the innermost.
fn nested(root: &Handle, limits: &[usize]) -> (Vec<Group>, Handle) {
    let (mut groups, mut handle) = (Vec::new(), root.clone());
    for &runs in limits {
        let group = limited(&handle, runs);
        handle = group.handle();
        groups.push(group);
    }
    (groups, handle)
}

/// Races one step of the loop, which runs at most one task, with `act`.
fn race_a_step<T>(mut driver: Driver, act: impl FnOnce() -> T) -> (Driver, T) {
    let step = move || (driver.run_for(Duration::ZERO), driver);
    let ((_, driver), result) = race(step, act);
    (driver, result)
}

/// Runs what is left. No task and no turn may remain, and every slot must be free.
fn finish(mut driver: Driver, group: &Handle) {
    driver.run_due(usize::MAX);
    assert_eq!((driver.metrics().queued, driver.metrics().pending), (0, 0));
    group.execute(|| ()).unwrap();
    assert_eq!(driver.metrics().queued, 1);
    assert_eq!(driver.run_due(usize::MAX), 1);
}

fn a_push_against_a_run(limits: &'static [usize], [first, second]: [Priority; 2]) {
    check(move || {
        let ((driver, _, _), probe) = (driver(), Probe::default());
        let (_groups, group) = nested(&driver, limits);
        let [first, second] = [first, second].map(|priority| group.with_priority(priority));
        first.execute(probe.task()).unwrap();
        let (driver, ()) = race_a_step(driver, || second.execute(probe.task()).unwrap());
        finish(driver, &group);
        assert_eq!((probe.runs(), probe.drops()), (2, 2));
    });
}

#[test]
fn a_push_against_a_serial_run() {
    a_push_against_a_run(&[1], [Priority::Normal; 2]);
}

#[test]
fn a_push_against_a_run_with_a_slot_to_spare() {
    a_push_against_a_run(&[2], [Priority::Normal; 2]);
}

#[test]
fn a_push_against_a_run_in_nested_gates() {
    allow_one_preemption();
    a_push_against_a_run(&[2, 1], [Priority::Normal; 2]);
}

#[test]
fn a_push_against_a_run_of_a_lower_priority() {
    a_push_against_a_run(&[1], [Priority::Low, Priority::Normal]);
}

#[test]
fn a_push_against_a_run_of_a_higher_priority() {
    a_push_against_a_run(&[1], [Priority::Normal, Priority::Low]);
}

/// `invoke_all` runs its task on the caller, so the loop is free to poll.
#[test]
fn a_release_from_the_wheel_against_the_end_of_a_run() {
    check(|| {
        let ((driver, _, _), probe) = (driver(), Probe::default());
        let group = limited(&driver, 1);
        group.schedule(ns(1), probe.task()).unwrap();
        advance_clock(ns(1));
        let (driver, _) = race_a_step(driver, || group.invoke_all([|| ()], None));
        finish(driver, &group);
        assert_eq!(probe.runs(), 1);
    });
}

/// The turn was issued for the first task, and must not be lost with it.
#[test]
fn a_cancel_against_its_tasks_turn() {
    check(|| {
        let ((driver, _, _), probe) = (driver(), Probe::default());
        let group = limited(&driver, 1);
        let [first, _] = [(); 2].map(|()| group.submit(probe.task()).unwrap());
        let (driver, is_cancelled) = race_a_step(driver, || first.cancel());
        finish(driver, &group);
        assert_eq!(probe.runs() + usize::from(is_cancelled), 2);
    });
}

/// The turn finds nothing, and has the slot for a moment.
#[test]
fn a_push_against_a_turn_whose_task_was_cancelled() {
    check(|| {
        let ((driver, _, _), probe) = (driver(), Probe::default());
        let group = limited(&driver, 1);
        assert!(group.submit(|| ()).unwrap().cancel());
        let (driver, ()) = race_a_step(driver, || group.execute(probe.task()).unwrap());
        finish(driver, &group);
        assert_eq!(probe.runs(), 1);
    });
}

/// The group terminates while its turn is queued, being spent or being issued again.
#[test]
fn a_subgroups_stop_against_its_turn() {
    check(|| {
        let ((driver, _, _), probe) = (driver(), Probe::default());
        let outer = limited(&driver, 1);
        let inner = limited(&outer, 1);
        inner.execute(probe.task()).unwrap();
        let (driver, unstarted) = race_a_step(driver, || inner.shutdown_now().len());
        assert!(inner.is_terminated() && probe.runs() + unstarted == 1);
        finish(driver, &outer);
    });
}

/// An item or a turn that is left at a closed gate keeps that gate alive, and loom reports the leak.
fn a_push_against_termination(limits: &'static [usize]) {
    check(move || {
        let ((mut driver, _, _), probe) = (driver(), Probe::default());
        let (groups, group) = nested(&driver, limits);
        let task = probe.task();
        race(
            move || drop(group.execute(task)),
            || Close::Now.call(&groups[0]),
        );
        assert!(groups[0].is_terminated() && probe.drops() == 1);
        assert_eq!(driver.metrics().queued, 0);
        assert_eq!(driver.run_due(usize::MAX), 0);
        driver.execute(|| ()).unwrap();
        assert_eq!(driver.metrics().queued, 1);
    });
}

#[test]
fn a_push_against_the_gate_closing() {
    a_push_against_termination(&[1]);
}

#[test]
fn a_push_against_nested_gates_closing() {
    a_push_against_termination(&[1, 1]);
}

/// Nothing but the gate orders two runs on their submitters.
#[test]
fn two_runs_on_their_callers_in_a_serial_group() {
    check(|| {
        let builder = Builder::new().capacity(1).when_full(WhenFull::CallerRuns);
        let driver = builder.build_driver(|| ()).unwrap();
        driver.schedule(ns(5), || ()).unwrap();
        let (group, state) = (limited(&driver, 1), Shared::new());
        let [there, here] = [(); 2].map(|()| {
            let (group, state) = (group.handle(), state.clone());
            move || group.execute(move || state.touch()).is_ok()
        });
        let (there, here) = race(there, here);
        assert!(there || here);
    });
}

/// The turn was issued before the first run began, so the queue does not order the two.
#[test]
fn an_old_turn_against_the_end_of_a_run_on_its_caller() {
    check(|| {
        let ((mut driver, _, _), state) = (driver(), Shared::new());
        let (group, queued) = (limited(&driver, 1), state.clone());
        group.execute(move || queued.touch()).unwrap();
        let run = move || {
            let step = spawn(move || (driver.run_for(Duration::ZERO), driver).1);
            state.touch();
            step
        };
        let step = group.invoke_all([run], None).remove(0).unwrap();
        let driver = step.join().unwrap();
        stop_exploring();
        finish(driver, &group);
    });
}

/// The search has the second task in neither the queue nor the backlog for a moment.
#[test]
fn a_search_of_the_gates_against_the_end_of_a_run() {
    check(|| {
        stop_exploring();
        let ((driver, _, _), probe) = (driver(), Probe::default());
        let group = limited(&driver, 1);
        (0..2).for_each(|_| group.execute(probe.task()).unwrap());
        advance_clock(ns(1));
        explore();
        let (driver, _) = race_a_step(driver, || group.lag());
        finish(driver, &group);
        assert_eq!(probe.runs(), 2);
    });
}

/// State that the runs of a serial group share.
struct Shared(Captured);

// SAFETY: loom checks each access to the cell.
unsafe impl Sync for Shared {}

impl Shared {
    fn new() -> Arc<Self> {
        Arc::new(Self(Probe::default().captured()))
    }

    fn touch(&self) {
        self.0.touch();
    }
}

fn drain(group: &Group) {
    group.shutdown();
    assert!(group.await_termination(Duration::MAX));
    settle();
}

/// The second run may go to either worker, and must see what the first wrote.
#[test]
fn the_end_of_a_serial_run_against_a_push_on_two_workers() {
    allow_one_preemption();
    check_workers(2, |scheduler, _| {
        let (group, state) = (limited(scheduler, 1), Shared::new());
        let [(block, unblock), (wait, open)] = [gate(), gate()];
        let (first, second) = (state.clone(), state.clone());
        group.execute(move || (block(), first.touch()).0).unwrap();
        settle_and_catch_up();
        let race = || {
            unblock();
            group.execute(move || (second.touch(), open()).0).unwrap();
        };
        explore_then(race, || {
            wait();
            drain(&group);
        });
    });
}

/// Blocks both workers, and returns the closures that let them go.
fn block_both(scheduler: &Handle) -> [impl FnOnce() + use<>; 2] {
    [gate(), gate()].map(|(block, unblock)| {
        scheduler.execute(block).unwrap();
        settle_and_catch_up();
        unblock
    })
}

/// Each priority has a turn, and the second to be spent must find no slot.
#[test]
fn two_turns_for_one_slot() {
    allow_one_preemption();
    check_workers(2, |scheduler, _| {
        let (group, started) = (limited(scheduler, 1), Arc::new(AtomicUsize::new(0)));
        let workers = block_both(scheduler);
        let ends = [Priority::Low, Priority::Normal].map(|priority| {
            let ((block, end), started) = (gate(), started.clone());
            let task = move || (started.fetch_add(1, Relaxed), block()).1;
            group.with_priority(priority).execute(task).unwrap();
            end
        });
        let race = || workers.into_iter().for_each(|unblock| unblock());
        explore_then(race, || {
            assert_eq!(started.load(Relaxed), 1);
            ends.into_iter().for_each(|end| end());
            drain(&group);
        });
    });
}

/// The first run blocks, so only a turn of its own starts the second.
#[test]
fn a_push_against_a_slow_run_starting_with_a_slot_to_spare() {
    check_workers(2, |scheduler, _| {
        let (group, [first, second]) = (limited(scheduler, 2), block_both(scheduler));
        let [(block, unblock), (wait, open)] = [gate(), gate()];
        group.execute(block).unwrap();
        let race = || {
            first();
            group.execute(open).unwrap();
        };
        explore_then(race, || {
            second();
            wait();
            unblock();
            drain(&group);
        });
    });
}

/// The search finds the gate's bounds too low, and raises them.
#[test]
fn a_push_against_a_search_of_the_gates() {
    allow_one_preemption();
    check(|| {
        let (driver, _, _) = driver();
        let group = limited(&driver, 1);
        assert!(group.submit(|| ()).unwrap().cancel());
        advance_clock(ns(1));
        let handle = driver.handle();
        race(move || handle.lag(), || group.execute(|| ()).unwrap());
        advance_clock(ns(2));
        assert_eq!(driver.lag(), ns(2));
    });
}

/// The search holds the dead item while the gate is emptied.
#[test]
fn a_search_of_the_gates_against_one_closing() {
    check(|| {
        let (driver, _, _) = driver();
        let group = limited(&driver, 1);
        group.execute(|| ()).unwrap();
        advance_clock(ns(1));
        let handle = driver.handle();
        race(move || handle.lag(), || Close::Now.call(&group));
        assert_eq!(driver.lag(), Duration::ZERO);
    });
}
