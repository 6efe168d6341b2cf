//! Threads that cannot start.

use std::error::Error;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::{fmt, io, iter, thread};

use tourbillon::{Builder, ConfigError, Handle, RejectReason, Scheduler, TaskHandle, TaskStatus};

use crate::process::{isolated, leaving_no_thread};
use crate::support::load::witness::Witness;
use crate::support::{
    HOUR, PATIENCE, finish, one_worker, planned_panic, wait_until, without_hanging,
};
use crate::{MOMENT, assert_working};

const CAUSE: &str = "the thread quota is used up";

/// How many more threads a factory will start.
#[derive(Default)]
struct Quota {
    left: Mutex<usize>,
    refusals: AtomicUsize,
}

impl Quota {
    fn builder(threads: usize) -> (Builder, Arc<Quota>) {
        let quota = Arc::<Quota>::default();
        quota.set(threads);
        let shared = quota.clone();
        let builder = Scheduler::builder().thread_factory(move |spec| {
            let mut left = shared.left.lock().unwrap();
            let Some(fewer) = left.checked_sub(1) else {
                shared.refusals.fetch_add(1, Relaxed);
                return Err(io::Error::other(CAUSE));
            };
            *left = fewer;
            thread::Builder::new().spawn(|| spec.run())
        });
        (builder, quota)
    }

    fn set(&self, threads: usize) {
        *self.left.lock().unwrap() = threads;
    }

    fn wait_for_refusal(&self) {
        wait_until("a thread is refused", || self.refusals.load(Relaxed) > 0);
    }
}

#[track_caller]
fn assert_names(error: &ConfigError, cause: &str) {
    let mut chain = iter::successors(Some(error as &dyn Error), |&error| error.source());
    assert!(
        chain.any(|error| error.to_string().contains(cause)),
        "{error:?}"
    );
}

#[test]
fn build_names_the_cause_and_leaves_no_thread_whichever_one_fails() {
    isolated(|| {
        const WORKERS: usize = 4;
        // One more than that is needed, for the timer thread.
        for threads in 0..=WORKERS {
            leaving_no_thread(|| {
                let (builder, quota) = Quota::builder(threads);
                assert_names(&builder.workers(WORKERS).build().unwrap_err(), CAUSE);
                assert_eq!(Arc::strong_count(&quota), 1, "the factory was not dropped");
            });
        }
    });
}

#[test]
fn build_reports_a_stack_that_the_system_cannot_give() {
    isolated(|| {
        leaving_no_thread(|| {
            // Not even a 32-bit system has room for two of these.
            let builder = Scheduler::builder().workers(2).stack_size(usize::MAX / 2);
            assert_names(&builder.build().unwrap_err(), "os error");
        });
    });
}

#[test]
fn a_task_with_no_worker_is_handed_back_until_one_can_start() {
    isolated(|| {
        // Enough for the timer thread alone.
        let (builder, quota) = Quota::builder(1);
        let scheduler = builder.workers(2).lazy_start(true).build().unwrap();
        let due = scheduler.submit(|| 1).unwrap_err();
        let delayed = scheduler.schedule(MOMENT, || 2).unwrap_err();
        assert_eq!(
            [due.reason(), delayed.reason()],
            [RejectReason::NoWorker; 2]
        );
        assert_eq!(scheduler.metrics().pending, 0);

        quota.set(1);
        assert_eq!(
            finish(scheduler.submit(due.into_inner()).unwrap()).unwrap(),
            1
        );
        // The second worker cannot start, which is no reason to refuse a task.
        assert_eq!(
            finish(scheduler.submit(delayed.into_inner()).unwrap()).unwrap(),
            2
        );
        assert_eq!(scheduler.metrics().workers, 1);
    });
}

#[test]
fn a_pool_that_cannot_grow_says_so_and_goes_on() {
    isolated(|| {
        leaving_no_thread(|| {
            let (builder, quota) = Quota::builder(3);
            let scheduler = builder.workers(1).build().unwrap();
            assert_names(&scheduler.set_workers(4).unwrap_err(), CAUSE);
            assert_working(&scheduler);

            quota.set(usize::MAX);
            scheduler.set_workers(4).unwrap();
            wait_until("the pool has grown", || scheduler.metrics().workers == 4);
        });
    });
}

/// Lets the only worker retire while a task waits, and makes the task due when none can start.
fn with_a_stranded_task(rescue: impl FnOnce(Scheduler, &Quota, &TaskHandle<u64>)) {
    let (builder, quota) = Quota::builder(usize::MAX);
    let scheduler = builder.workers(1).keep_alive(MOMENT).build().unwrap();
    let (witness, record) = Witness::new();
    let task = scheduler.schedule(HOUR, move || witness.run()).unwrap();
    quota.set(0);
    wait_until("the worker retires", || scheduler.metrics().workers == 0);
    assert!(task.reschedule(MOMENT));
    quota.wait_for_refusal();

    rescue(scheduler, &quota, &task);
    let ran = finish(task).is_ok();
    record.audit(0);
    assert_eq!(record.runs(), ran.into());
}

#[test]
fn a_due_task_runs_once_a_worker_can_return() {
    isolated(|| {
        with_a_stranded_task(|_scheduler, quota, task| {
            quota.set(1);
            assert!(task.wait_timeout(PATIENCE));
            assert_eq!(task.status(), TaskStatus::Completed);
        });
    });
}

#[test]
fn dropping_ends_a_due_task_that_no_worker_can_run() {
    isolated(|| leaving_no_thread(|| with_a_stranded_task(|scheduler, _, _| drop(scheduler))));
}

#[test]
fn shutdown_now_returns_a_due_task_that_no_worker_can_run() {
    isolated(|| {
        with_a_stranded_task(|scheduler, _, _| {
            assert_eq!(scheduler.shutdown_now().len(), 1);
            assert!(scheduler.await_termination(PATIENCE));
        });
    });
}

/// An error whose destructor panics.
#[derive(Debug)]
struct PanicsOnDrop;

impl fmt::Display for PanicsOnDrop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(CAUSE)
    }
}

impl Error for PanicsOnDrop {}

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        planned_panic();
    }
}

#[test]
fn a_factory_error_whose_destructor_panics_leaks_no_capacity() {
    isolated(|| {
        let submissions: [fn(&Handle) -> bool; 4] = [
            |handle| handle.execute(|| ()).is_ok(),
            |handle| handle.schedule(HOUR, || ()).is_ok(),
            |handle| handle.schedule_at_fixed_rate(HOUR, HOUR, || ()).is_ok(),
            |handle| handle.timer(|| ()).is_ok(),
        ];
        let builder =
            one_worker()
                .lazy_start(true)
                .thread_factory(|spec| match spec.worker_index() {
                    Some(_) => Err(io::Error::other(PanicsOnDrop)),
                    None => spec.builder().spawn(|| spec.run()),
                });
        // Not dropped if an assertion fails, since that is what would hang.
        let scheduler = ManuallyDrop::new(builder.build().unwrap());
        for submit in submissions {
            let accepted = catch_unwind(AssertUnwindSafe(|| submit(&scheduler)));
            assert!(!accepted.unwrap_or(false));
            assert_eq!(scheduler.metrics().pending, 0);
        }
        without_hanging(move || drop(ManuallyDrop::into_inner(scheduler)));
    });
}
