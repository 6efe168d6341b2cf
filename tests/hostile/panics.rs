//! Promise 7: panics in hooks, wakers, destructors, and the destructor of a panic's own payload.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{panic, thread};

use futures_executor::block_on;
use tourbillon::{Builder, Handle, RejectReason, Scheduler, TaskHandle};

use crate::process::{isolated, leaving_no_thread};
use crate::support::{
    HOUR, PATIENCE, Planned, finish, holding, planned_panic, poll_once, tolerant, wait_until,
    wait_until_idle,
};
use crate::{MOMENT, assert_working};

static BLASTS: AtomicUsize = AtomicUsize::new(0);

fn blast() -> ! {
    BLASTS.fetch_add(1, Relaxed);
    planned_panic()
}

/// Panics when it is dropped, even during another panic, where that would abort the process.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        blast();
    }
}

/// A payload whose destructor panics with another like it, without end. Being zero-sized, it leaks
/// nothing when it is forgotten, which is all that can be done with it.
struct Hydra;

impl Drop for Hydra {
    fn drop(&mut self) {
        panic::resume_unwind(Box::new(Hydra));
    }
}

fn throw(payload: impl Send + 'static) {
    panic::resume_unwind(Box::new(payload));
}

/// Runs `abuse`, which must set off `blasts` panics, and checks that they harmed nothing else.
fn survives(builder: impl FnOnce() -> Builder, blasts: usize, abuse: impl FnOnce(&Handle)) {
    static THREADS_STARTED: AtomicUsize = AtomicUsize::new(0);
    static THREADS_ENDED_WELL: AtomicUsize = AtomicUsize::new(0);

    isolated(|| {
        let counted = builder().thread_factory(|spec| {
            THREADS_STARTED.fetch_add(1, Relaxed);
            thread::Builder::new().spawn(|| {
                spec.run();
                THREADS_ENDED_WELL.fetch_add(1, Relaxed);
            })
        });
        let scheduler = counted.build().unwrap();
        let bystander = scheduler.schedule(HOUR, || 7).unwrap();
        abuse(&scheduler);
        wait_until("every panic has happened", || {
            BLASTS.load(Relaxed) >= blasts
        });

        assert!(bystander.reschedule(MOMENT));
        assert_eq!(finish(bystander).unwrap(), 7);
        block_on(scheduler.sleep(MOMENT)).unwrap();
        wait_until_idle(&scheduler);
        drop(scheduler);
        assert_eq!(BLASTS.load(Relaxed), blasts);
        // The worker and the timer thread, neither of them replaced.
        assert_eq!(THREADS_STARTED.load(Relaxed), 2);
        assert_eq!(THREADS_ENDED_WELL.load(Relaxed), 2);
    });
}

/// True the first time that this process calls it.
fn first_time() -> bool {
    static CALLED: AtomicBool = AtomicBool::new(false);
    !CALLED.swap(true, Relaxed)
}

#[test]
fn around_task_before_the_run() {
    let builder = || {
        tolerant().around_task(|task| {
            if first_time() {
                blast();
            }
            task.run();
        })
    };
    // The skipped closure panics too, so it must not be dropped while the hook unwinds.
    survives(builder, 2, |handle| {
        assert!(
            finish(handle.submit(holding(Bomb)).unwrap())
                .unwrap_err()
                .is_cancelled()
        );
    });
}

#[test]
fn around_task_after_the_run() {
    let builder = || {
        tolerant().around_task(|task| {
            task.run();
            if first_time() {
                blast();
            }
        })
    };
    survives(builder, 1, |handle| {
        assert_eq!(finish(handle.submit(|| 1).unwrap()).unwrap(), 1)
    });
}

#[test]
fn on_panic() {
    survives(
        || tolerant().on_panic(|_, _| blast()),
        1,
        |handle| {
            let error = finish(handle.submit(|| throw(1_u8)).unwrap()).unwrap_err();
            assert_eq!(error.try_into_panic().unwrap().downcast_ref(), Some(&1_u8));
        },
    );
}

#[test]
fn on_terminated_and_the_destructors_of_hooks() {
    isolated(|| {
        leaving_no_thread(|| {
            let (in_around_task, in_on_panic) = (Bomb, Bomb);
            let scheduler = tolerant()
                .around_task(move |task| {
                    let _owned = &in_around_task;
                    task.run();
                })
                .on_panic(move |_, _| {
                    let _owned = &in_on_panic;
                })
                .on_terminated(|| blast())
                .build()
                .unwrap();
            assert_working(&scheduler);
            assert!(scheduler.shutdown_timeout(PATIENCE));
        });
        assert_eq!(BLASTS.load(Relaxed), 3);
    });
}

#[test]
fn the_wake_callback_of_a_driver() {
    isolated(|| {
        let mut driver = Scheduler::builder().build_driver(|| blast()).unwrap();
        assert_eq!(driver.next_wake(), None);
        let task = driver.submit(|| 1).unwrap();
        assert!(BLASTS.load(Relaxed) > 0);
        assert_eq!(driver.run_due(usize::MAX), 1);
        assert_eq!(task.join().unwrap(), 1);
    });
}

struct PanicsOnWake;

impl Wake for PanicsOnWake {
    fn wake(self: Arc<Self>) {
        blast();
    }
}

/// Waking consumes the last reference, so the bomb goes off inside the scheduler.
impl Wake for Bomb {
    fn wake(self: Arc<Self>) {}
}

fn bad_wakers() -> [Waker; 2] {
    [Arc::new(PanicsOnWake).into(), Arc::new(Bomb).into()]
}

/// Leaves the future with the only copy of `waker`.
fn waiting<F: Future + Unpin>(mut future: F, waker: Waker) -> F {
    assert!(
        Pin::new(&mut future)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    future
}

#[test]
fn the_waker_of_a_sleep() {
    survives(tolerant, 2, |handle| {
        let mut sleeps = bad_wakers().map(|waker| waiting(handle.sleep(HOUR), waker));
        let deadline = handle.now() + MOMENT;
        sleeps.iter_mut().for_each(|sleep| sleep.reset(deadline));
        // It shares their deadline, so it is woken in the same batch.
        block_on(handle.sleep_until(deadline)).unwrap();
        wait_until("both wakers have panicked", || BLASTS.load(Relaxed) == 2);
        assert_eq!(sleeps.each_mut().map(poll_once), [Poll::Ready(Ok(())); 2]);
    });
}

#[test]
fn the_waker_of_a_task_that_completes_or_is_cancelled() {
    survives(tolerant, 4, |handle| {
        let awaited = |waker| waiting(handle.schedule(HOUR, || 1).unwrap(), waker);
        let (completed, cancelled) = (bad_wakers().map(awaited), bad_wakers().map(awaited));
        assert!(completed.iter().all(|task| task.reschedule(MOMENT)));
        assert!(cancelled.iter().all(TaskHandle::cancel));
        wait_until("every waker has panicked", || BLASTS.load(Relaxed) == 4);
        assert_eq!(completed.map(|task| finish(task).unwrap()), [1; 2]);
    });
}

#[test]
fn the_destructor_of_a_cancelled_closure() {
    survives(tolerant, 3, |handle| {
        assert!(handle.schedule(HOUR, holding(Bomb)).unwrap().cancel());
        assert!(
            handle
                .schedule_at_fixed_rate(HOUR, HOUR, holding(Bomb))
                .unwrap()
                .cancel()
        );
        drop(handle.timer(holding(Bomb)).unwrap());
    });
}

#[test]
fn the_destructor_of_a_periodic_closure_that_has_panicked() {
    survives(tolerant, 1, |handle| {
        let mut hold = holding(Bomb);
        let body = move || {
            hold();
            planned_panic();
        };
        let task = handle.schedule_at_fixed_rate(MOMENT, MOMENT, body).unwrap();
        assert!(
            finish(task)
                .unwrap_err()
                .try_into_panic()
                .unwrap()
                .is::<Planned>()
        );
    });
}

/// Runs `body` after its handle is gone, so that the worker drops whatever it leaves.
fn run_unobserved<T: Send + 'static>(handle: &Handle, body: impl FnOnce() -> T + Send + 'static) {
    let control = handle.schedule(HOUR, body).unwrap().control();
    assert!(control.reschedule(Duration::ZERO));
    wait_until("the task has run", || control.is_finished());
}

#[test]
fn the_destructor_of_a_result_that_nobody_takes() {
    survives(tolerant, 1, |handle| run_unobserved(handle, || Bomb));
}

#[test]
fn the_destructor_of_a_payload() {
    survives(tolerant, 4, |handle| {
        handle.execute(|| throw(Bomb)).unwrap();
        run_unobserved(handle, || throw(Bomb));
        let timer = handle.timer(|| throw(Bomb)).unwrap();
        for blasts in 2..4 {
            wait_until("the payload is dropped", || BLASTS.load(Relaxed) == blasts);
            assert!(timer.arm(MOMENT));
        }
        wait_until("the payload is dropped", || BLASTS.load(Relaxed) == 4);
    });
}

#[test]
fn a_payload_that_can_never_be_dropped() {
    survives(
        || tolerant().on_panic(|_, _| throw(Hydra)),
        0,
        |handle| {
            handle.execute(|| throw(Hydra)).unwrap();
            run_unobserved(handle, || Hydra);
            assert!(handle.schedule(HOUR, holding(Hydra)).unwrap().cancel());
        },
    );
}

/// Ends a scheduler in which every waiting closure and waker panics. None may shield the next.
fn ends_through_a_minefield(end: fn(Scheduler)) {
    const TASKS: usize = 100;

    isolated(|| {
        let scheduler = tolerant().build().unwrap();
        let handle = scheduler.handle();
        let mine = |_| {
            handle
                .schedule_with_fixed_delay(HOUR, HOUR, holding(Bomb))
                .unwrap()
        };
        let tasks: Vec<_> = (0..TASKS).map(mine).collect();
        let mut sleeps = bad_wakers().map(|waker| waiting(handle.sleep(HOUR), waker));

        end(scheduler);
        assert!(handle.is_terminated());
        assert_eq!(BLASTS.load(Relaxed), TASKS + sleeps.len());
        assert!(
            tasks
                .into_iter()
                .all(|task| finish(task).unwrap_err().is_cancelled())
        );
        assert_eq!(
            sleeps.each_mut().map(poll_once),
            [Poll::Ready(Err(RejectReason::Shutdown)); 2]
        );
    });
}

#[test]
fn everything_that_shutdown_cancels() {
    ends_through_a_minefield(|scheduler| assert!(scheduler.shutdown_timeout(PATIENCE)));
}

#[test]
fn everything_that_shutdown_now_cancels() {
    ends_through_a_minefield(|scheduler| assert!(scheduler.shutdown_now().is_empty()));
}

#[test]
fn everything_that_dropping_cancels() {
    ends_through_a_minefield(drop);
}
