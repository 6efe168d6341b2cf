//! Groups against their own shutdown and their parents', and their termination.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tourbillon::{Builder, Reserve, TaskStatus, WhenFull, stop_requested};

use crate::shutdown::Close;
use crate::support::*;

/// What is shut down, for a group inside another.
#[derive(Clone, Copy)]
enum Scope {
    Own,
    Parent,
    Scheduler,
}

/// A task that is not refused must end as `accepted`, and then the group and `scope` terminate.
fn submit_against(scope: Scope, close: Close, delay: u64, accepted: TaskStatus) {
    check(move || {
        let (mut sim, _) = simulation(close.builder());
        let parent = sim.group();
        let (group, probe) = (parent.group(), Probe::default());
        let closed = match scope {
            Scope::Own => group.handle(),
            Scope::Parent => parent.handle(),
            Scope::Scheduler => sim.handle(),
        };
        let (handle, task) = (group.handle(), probe.task());
        let (task, ()) = race(
            move || handle.schedule(ns(delay), task).ok(),
            || close.call(&closed),
        );
        let will_run = task.is_some() && accepted == TaskStatus::Completed;
        assert_eq!(
            [&closed, &group].map(|each| each.is_terminated()),
            [!will_run; 2]
        );
        assert_eq!(sim.advance(ns(delay)), usize::from(will_run));
        assert!(task.is_none_or(|task| task.status() == accepted));
        assert!(closed.is_terminated() && group.is_terminated() && probe.drops() == 1);
    });
}

#[test]
fn schedule_against_the_groups_shutdown() {
    submit_against(Scope::Own, Close::KeepingDelayed, 5, TaskStatus::Completed);
}

#[test]
fn schedule_against_the_groups_shutdown_now() {
    submit_against(Scope::Own, Close::Now, 5, TaskStatus::Cancelled);
}

#[test]
fn submit_against_the_parents_shutdown_now() {
    submit_against(Scope::Parent, Close::Now, 0, TaskStatus::Cancelled);
}

#[test]
fn schedule_against_the_schedulers_shutdown() {
    submit_against(
        Scope::Scheduler,
        Close::CancellingDelayed,
        5,
        TaskStatus::Cancelled,
    );
}

#[test]
fn making_a_group_against_its_parents_shutdown() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let parent = sim.group();
        let handle = parent.handle();
        let (group, ()) = race(move || handle.group(), || parent.shutdown());
        assert!(group.is_terminated() && parent.is_terminated());
        assert!(group.execute(|| ()).is_err());
    });
}

#[test]
fn the_last_member_ending_against_a_shutdown_that_waits() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new());
        let (group, probe) = (sim.group(), Probe::default());
        group.execute(probe.task()).unwrap();
        let wait = move || {
            group.shutdown();
            assert!(group.await_termination(Duration::MAX));
            assert_eq!((probe.runs(), probe.drops()), (1, 1));
        };
        race(wait, || sim.step());
    });
}

/// A `Driver`, so that the two threads count their groups out in different shards.
#[test]
fn the_last_two_groups_terminating_at_once() {
    check(|| {
        let (driver, _, _) = driver();
        let groups = [(); 2].map(|()| driver.group());
        let [first, second] = groups.each_ref().map(|group| group.submit(|| ()).unwrap());
        driver.shutdown();
        race(move || first.cancel(), || second.cancel());
        assert!(driver.is_terminated());
    });
}

/// Once a run has seen the stop, its runner starts no other task of the group.
#[test]
fn a_runner_against_the_groups_shutdown_now() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new());
        let (group, was_seen) = (sim.group(), Arc::new(AtomicBool::new(false)));
        for was_seen in [was_seen.clone(), was_seen] {
            let task = move || assert!(!was_seen.swap(stop_requested(), Relaxed), "started");
            group.execute(task).unwrap();
        }
        let handle = group.handle();
        let (unstarted, runs) = race(move || handle.shutdown_now(), || sim.advance(ns(0)));
        assert_eq!(unstarted.len() + runs, 2);
        assert!(group.is_terminated());
    });
}

/// Counts the calls that one thread makes.
struct WakesBy(loom::thread::ThreadId, AtomicUsize);

impl Wake for WakesBy {
    fn wake(self: Arc<Self>) {
        let is_watched = loom::thread::current().id() == self.0;
        self.1.fetch_add(usize::from(is_watched), Relaxed);
    }
}

/// A thread that frees room may serve one waiter and meet one that is refused. The others are left to
/// the shutdown.
#[test]
fn freeing_room_outside_a_group_against_the_end_of_its_waiters() {
    check(|| {
        let (sim, _) = simulation(Builder::new().capacity(1));
        let (group, outside) = (sim.group(), sim.schedule(ns(5), || ()).unwrap());
        let wakes = Arc::new(WakesBy(loom::thread::current().id(), AtomicUsize::new(0)));
        let waker = Waker::from(wakes.clone());
        let poll = |room: &mut Reserve| Pin::new(room).poll(&mut Context::from_waker(&waker));
        let mut waiters = [(); 3].map(|()| group.reserve());
        assert!(waiters.iter_mut().all(|room| poll(room).is_pending()));
        let handle = group.handle();
        race(move || handle.shutdown(), || outside.cancel());
        assert!(wakes.1.load(Relaxed) <= 2, "it did the shutdown's work");
        assert!(
            waiters
                .iter_mut()
                .all(|room| matches!(poll(room), Poll::Ready(Err(_))))
        );
        assert!(group.is_terminated());
    });
}

/// A task that its submitter runs is never queued, and must still end if its group stops first.
#[test]
fn a_run_on_the_caller_against_the_groups_shutdown_now() {
    check(|| {
        let (sim, _) = simulation(Builder::new().capacity(1).when_full(WhenFull::CallerRuns));
        let (group, probe) = (sim.group(), Probe::default());
        sim.schedule(ns(5), || ()).unwrap();
        let (handle, task) = (group.handle(), probe.task());
        let (task, ()) = race(move || handle.submit(task).ok(), || Close::Now.call(&group));
        assert!(task.is_none_or(|task| task.is_finished()));
        assert!(group.is_terminated() && probe.drops() == 1);
    });
}
