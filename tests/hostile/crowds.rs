//! Very many threads, schedulers or tasks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Handle, RejectReason, Scheduler, Simulation, TaskHandle};

use crate::process::{isolated, leaving_no_thread};
use crate::support::heap::{self, CACHE_ALLOWANCE};
use crate::support::load::witness::{self, Witness};
use crate::support::{HOUR, PATIENCE, poll_once, wait_until_idle};
use crate::{MOMENT, assert_working};

const MILLION: usize = 1_000_000;

fn witnessed() -> impl FnMut() + Send {
    let (witness, _) = Witness::new();
    move || {
        witness.run();
    }
}

#[test]
fn a_hundred_thousand_short_lived_submitters_leave_nothing_behind() {
    const THREADS: u64 = 100_000;
    const AT_ONCE: u64 = 20;

    /// Leaves one task to run, and one for another thread to cancel, after this thread has gone.
    fn submit(handle: &Handle) -> TaskHandle<()> {
        handle.schedule(MOMENT, witnessed()).unwrap();
        handle.schedule(HOUR, witnessed()).unwrap()
    }

    isolated(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let baseline = heap::live_bytes();
        for _ in 0..THREADS / AT_ONCE {
            thread::scope(|scope| {
                let wave: Vec<_> = (0..AT_ONCE)
                    .map(|_| scope.spawn(|| submit(&scheduler)))
                    .collect();
                for submitter in wave {
                    assert!(submitter.join().unwrap().cancel());
                }
            });
        }
        wait_until_idle(&scheduler);
        let metrics = scheduler.metrics();
        assert_eq!((metrics.completed, metrics.cancelled), (THREADS, THREADS));
        assert_eq!(witness::undropped(), 0);
        heap::assert_within(baseline, CACHE_ALLOWANCE);
    });
}

/// Ends a scheduler that holds one of everything, while all that refers to it is still alive.
fn use_and_end(end: fn(Scheduler)) {
    let scheduler = Scheduler::new(1).unwrap();
    let handle = scheduler.handle();
    let due = handle.submit(witnessed()).unwrap();
    let delayed = handle.schedule(HOUR, witnessed()).unwrap();
    let periodic = handle
        .schedule_at_fixed_rate(MOMENT, MOMENT, witnessed())
        .unwrap();
    let timer = handle.timer(witnessed()).unwrap();
    assert!(timer.arm(HOUR));
    let mut sleep = handle.sleep(HOUR);
    assert!(poll_once(&mut sleep).is_pending());

    end(scheduler);
    assert!(handle.await_termination(PATIENCE));
    assert!(
        [due, delayed, periodic]
            .iter()
            .all(|task| task.is_finished())
    );
    assert!(!timer.arm(MOMENT));
    // Now and then it is this timer's turn to yield.
    let ended = (0..2).map(|_| poll_once(&mut sleep)).find(Poll::is_ready);
    assert_eq!(ended, Some(Poll::Ready(Err(RejectReason::Shutdown))));
}

#[test]
fn ten_thousand_schedulers_leave_no_thread_or_memory() {
    const SCHEDULERS: usize = 10_000;
    /// One after another they would spend most of their time waiting for threads to start and end.
    const AT_ONCE: usize = 20;

    let endings: [fn(Scheduler); 4] = [
        drop,
        |scheduler| drop(scheduler.shutdown_now()),
        |scheduler| assert!(!scheduler.shutdown_timeout(Duration::ZERO)),
        |scheduler| scheduler.handle().execute(|| drop(scheduler)).unwrap(),
    ];
    isolated(|| {
        let baseline = heap::live_bytes();
        let share = || {
            endings
                .iter()
                .cycle()
                .take(SCHEDULERS / AT_ONCE)
                .for_each(|&end| use_and_end(end))
        };
        leaving_no_thread(|| {
            thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(share)))
        });
        assert_eq!(witness::undropped(), 0);
        heap::assert_within(baseline, CACHE_ALLOWANCE);
    });
}

#[test]
fn a_million_tasks_on_one_deadline_each_run_once_and_none_early() {
    static RUNS: [AtomicU8; MILLION] = [const { AtomicU8::new(0) }; MILLION];
    static EARLY: AtomicUsize = AtomicUsize::new(0);

    isolated(|| {
        let scheduler = Scheduler::new(4).unwrap();
        let deadline = Instant::now() + Duration::from_secs(3);
        let schedule = |runs: &'static AtomicU8| {
            let body = move || {
                EARLY.fetch_add((Instant::now() < deadline).into(), Relaxed);
                runs.fetch_add(1, Relaxed);
            };
            scheduler.schedule_at(deadline, body).unwrap();
        };
        thread::scope(|scope| {
            for share in RUNS.chunks(MILLION / 4) {
                scope.spawn(move || share.iter().for_each(schedule));
            }
        });
        assert_working(&scheduler);

        assert!(scheduler.shutdown_timeout(4 * PATIENCE));
        assert!(RUNS.iter().all(|runs| runs.load(Relaxed) == 1));
        assert_eq!(EARLY.load(Relaxed), 0);
    });
}

#[test]
fn a_million_tasks_on_one_deadline_keep_their_order() {
    static NEXT: AtomicUsize = AtomicUsize::new(0);

    isolated(|| {
        let mut simulation = Simulation::new();
        let deadline = simulation.now() + HOUR;
        for position in 0..MILLION {
            let body = move || assert_eq!(NEXT.fetch_add(1, Relaxed), position);
            simulation.schedule_at(deadline, body).unwrap();
        }
        assert_eq!(simulation.advance_to(deadline - Duration::from_nanos(1)), 0);
        assert_eq!(simulation.advance_to(deadline), MILLION);
    });
}
