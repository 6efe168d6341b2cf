//! A `Scheduler`'s own threads going to sleep and retiring. A lost wake-up shows as a deadlock.
//!
//! Three or four whole threads are too much to explore from start to end. So each model sets its
//! scene along one schedule, explores the race, and cleans up along one schedule again.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom::sync::mpsc;
use tourbillon::model::advance_clock;
use tourbillon::{Builder, Scheduler, Sleep};

use crate::support::*;

/// `model` calls [`begin`] when its scene is set.
fn check_pool(builder: fn(Builder) -> Builder, model: fn(&Scheduler)) {
    check(move || {
        loom::stop_exploring();
        let scheduler = builder(Builder::new().workers(1)).build().unwrap();
        settle();
        model(&scheduler);
        loom::stop_exploring();
    });
}

/// Lets every other thread run until it sleeps.
fn settle() {
    (0..4).for_each(|_| loom::thread::yield_now());
}

fn begin() {
    settle();
    loom::explore();
}

/// A task that blocks its worker, and the closure that lets it go.
fn gate() -> (impl FnOnce() + Send, impl FnOnce() + Send) {
    let (open, opened) = mpsc::channel();
    (
        move || opened.recv().unwrap(),
        move || open.send(()).unwrap(),
    )
}

fn run_a_task(scheduler: &Scheduler) {
    begin();
    scheduler.submit(|| ()).unwrap().join().unwrap();
}

/// The submission starts the worker, which finds nothing unless the push is quicker.
#[test]
fn a_push_against_the_worker_going_to_sleep() {
    check_pool(|builder| builder.lazy_start(true), run_a_task);
}

#[test]
fn a_push_against_the_last_worker_retiring() {
    check_pool(
        |builder| builder.lazy_start(true).keep_alive(Duration::ZERO),
        run_a_task,
    );
}

/// The timer thread finds a task and no idle worker, just as the one that was started for it begins.
#[test]
fn a_starting_worker_against_a_second_being_started() {
    check_pool(
        |builder| builder.workers(2).lazy_start(true),
        |scheduler| {
            run_a_task(scheduler);
            assert_eq!(scheduler.metrics().workers, 1);
        },
    );
}

/// The second push wakes nobody if the first worker is still searching, so that worker must.
#[test]
fn a_push_against_a_searcher_starting_a_slow_task() {
    check_pool(
        |builder| builder.workers(2),
        |scheduler| {
            let (wait, open) = gate();
            begin();
            scheduler.execute(wait).unwrap();
            scheduler.submit(open).unwrap().join().unwrap();
        },
    );
}

#[test]
fn shrinking_against_a_worker_going_to_sleep() {
    check(|| {
        loom::stop_exploring();
        let (exit, exited) = mpsc::channel();
        let exit = std::sync::Mutex::new(exit);
        let factory = move |spec: tourbillon::ThreadSpec| {
            let exit = exit.lock().unwrap().clone();
            let is_worker = spec.worker_index().is_some();
            Ok(spawn(move || {
                spec.run();
                if is_worker {
                    exit.send(()).unwrap();
                }
            }))
        };
        let scheduler = Builder::new()
            .workers(2)
            .thread_factory(factory)
            .build()
            .unwrap();
        let [(first, open_first), (second, open_second)] = [gate(), gate()];
        scheduler.execute(first).unwrap();
        scheduler.execute(second).unwrap();
        begin();
        open_second();
        scheduler.set_workers(1).unwrap();
        exited.recv().unwrap();
        loom::stop_exploring();
        open_first();
        drop(scheduler);
        exited.recv().unwrap();
    });
}

struct Opener(std::sync::Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for Opener {
    fn wake(self: Arc<Self>) {
        let open = self.0.lock().unwrap().take();
        open.unwrap()();
    }
}

/// Polls `sleep`, and returns a closure that blocks until it has been woken.
fn wait_for(sleep: &mut Sleep) -> impl FnOnce() + use<> {
    let (wait, open) = gate();
    let waker = Waker::from(Arc::new(Opener(Some(Box::new(open) as Box<_>).into())));
    assert!(
        Pin::new(sleep)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    wait
}

/// The only worker is blocked, so the timer thread is on its own. It is woken for a deadline that
/// has been cancelled, and is planning its next sleep while the new timer is filed.
#[test]
fn a_timer_against_the_timer_thread_going_to_sleep() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (block, unblock) = gate();
            scheduler.execute(block).unwrap();
            assert!(scheduler.schedule(ns(1), || ()).unwrap().cancel());
            let mut sleep = scheduler.sleep(ns(6));
            settle();
            advance_clock(ns(2));
            loom::explore();
            let wait = wait_for(&mut sleep);
            advance_clock(ns(5));
            wait();
            unblock();
        },
    );
}

#[test]
fn the_watcher_against_the_timer_thread() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let task = at(scheduler, scheduler.now() + ns(2));
            begin();
            advance_clock(ns(3));
            task.join().unwrap();
        },
    );
}

/// Once it has had to step in, the timer thread keeps to the deadlines and waits for no worker.
#[test]
fn the_timer_thread_against_the_clock() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (block, unblock) = gate();
            scheduler.execute(block).unwrap();
            let mut sleeps = [1, 3].map(|delay| scheduler.sleep(ns(delay)));
            let [first, second] = sleeps.each_mut().map(wait_for);
            settle();
            advance_clock(ns(2));
            first();
            begin();
            advance_clock(ns(1));
            second();
            unblock();
        },
    );
}

/// A shutdown has each queued task in its hands for a moment, and the next must not overtake it.
#[test]
fn the_only_worker_against_a_shutdown_looking_through_the_queue() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let ((block, unblock), probe) = (gate(), Probe::default());
            scheduler.execute(block).unwrap();
            scheduler.execute(probe.task()).unwrap();
            let second = scheduler.submit(move || probe.runs()).unwrap();
            begin();
            unblock();
            scheduler.shutdown();
            loom::stop_exploring();
            assert_eq!(second.join().unwrap(), 1);
            loom::explore();
        },
    );
}

#[test]
fn dropping_against_the_last_task() {
    check(|| {
        loom::stop_exploring();
        let (scheduler, probe) = (Scheduler::new(1).unwrap(), Probe::default());
        settle();
        scheduler.execute(probe.task()).unwrap();
        loom::explore();
        drop(scheduler);
        assert_eq!((probe.runs(), probe.drops()), (1, 1));
    });
}
