//! A thread that the pool is counting on, from before it starts until it has left.

use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, thread};

use super::worker::{self, Class};
use super::{Pool, timer_thread};
use crate::engine::{Engine, Role, enter};
use crate::error::MAX_WORKERS;
use crate::scope::Phase;
use crate::util::platform;
use crate::util::sync::{Arc, lock};

/// A thread that a scheduler wants, given to the [`thread_factory`](crate::Builder::thread_factory).
///
/// The factory starts a thread and calls [`run`](Self::run) on it. A worker's spec that is dropped
/// instead counts as a thread that could not start. Dropping the timer thread's stops the scheduler.
pub struct ThreadSpec {
    name: String,
    guard: WorkerGuard,
}

impl ThreadSpec {
    pub(super) fn new(engine: &Arc<Engine>, pool: &Arc<Pool>, job: Job) -> Self {
        let (engine, pool) = (engine.clone(), pool.clone());
        let name = match job.worker_index() {
            Some(index) => format!("{}-{}", pool.settings.name, index + 1),
            None => format!("{}-timer", pool.settings.name),
        };
        let guard = WorkerGuard { engine, pool, job };
        Self { name, guard }
    }

    /// The name for the thread: `prefix-1`, `prefix-2` and so on, or `prefix-timer`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [stack size](crate::Builder::stack_size) that was asked for, if one was.
    pub fn stack_size(&self) -> Option<usize> {
        self.guard.pool.settings.stack_size
    }

    /// A thread builder that has the name and the stack size already.
    pub fn builder(&self) -> thread::Builder {
        let builder = thread::Builder::new().name(self.name.clone());
        (self.stack_size().into_iter()).fold(builder, thread::Builder::stack_size)
    }

    /// Which worker this is, from 0, or `None` for the timer thread. The
    /// [`high_priority_workers`](crate::Builder::high_priority_workers) count from 4096.
    pub fn worker_index(&self) -> Option<usize> {
        self.guard.job.worker_index()
    }

    /// Does the thread's work, and returns when the scheduler no longer needs it.
    ///
    /// On Linux the thread has 1 ns of timer slack until then, so that its waits end on time. Threads
    /// and processes that a task starts inherit that.
    pub fn run(self) {
        let Self { mut guard, .. } = self;
        let (engine, pool) = (guard.engine.clone(), guard.pool.clone());
        let work = || match guard.job {
            Job::Timer => pool.as_timer_thread(|| timer_thread::run(&engine, &pool)),
            Job::Reserved(index) => worker::run(&engine, &pool, Class::Reserved, index, &mut guard),
            Job::Starting(index) => worker::run(&engine, &pool, Class::Ordinary, index, &mut guard),
            Job::Working(_) | Job::None => unreachable!("only this call begins a job"),
        };
        platform::with_sharp_timed_waits(|| enter(&engine, Role::Host, work));
    }
}

impl fmt::Debug for ThreadSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadSpec")
            .field("name", &self.name)
            .field("stack_size", &self.stack_size())
            .field("worker_index", &self.worker_index())
            .finish()
    }
}

/// What the pool is counting on a thread for.
#[derive(Clone, Copy)]
pub(super) enum Job {
    Timer,
    /// An ordinary worker that has not begun.
    Starting(usize),
    Working(usize),
    /// A worker for `High` tasks that has not begun.
    Reserved(usize),
    /// Nothing that the registry keeps count of.
    None,
}

impl Job {
    fn worker_index(self) -> Option<usize> {
        match self {
            Self::Starting(index) | Self::Working(index) => Some(index),
            Self::Reserved(index) => Some(MAX_WORKERS + index),
            Self::Timer | Self::None => None,
        }
    }
}

/// A thread's place in the pool, which it gives up however it ends.
pub(super) struct WorkerGuard {
    engine: Arc<Engine>,
    pool: Arc<Pool>,
    job: Job,
}

impl WorkerGuard {
    /// Reports that the worker has started, and is searching.
    pub(super) fn begin(&mut self) {
        self.job = match self.job {
            Job::Starting(index) => {
                let mut registry = lock(&self.pool.registry);
                registry.starting -= 1;
                registry.is_failing = false;
                Job::Working(index)
            }
            _ => Job::None,
        };
    }

    /// Leaves the pool if `should` says so under the registry's lock, and returns whether it did.
    pub(super) fn leave_if(&mut self, should: impl FnOnce(&Pool) -> bool) -> bool {
        let mut registry = lock(&self.pool.registry);
        let (Job::Starting(index) | Job::Working(index)) = self.job else {
            return true;
        };
        if !should(&self.pool) {
            return false;
        }
        if let Job::Starting(_) = self.job {
            registry.starting -= 1;
            registry.never_ran += 1;
            registry.is_failing = true;
        }
        registry.vacant.insert(index);
        self.pool.live.fetch_sub(1, Relaxed);
        self.job = Job::None;
        true
    }
}

impl Drop for WorkerGuard {
    fn drop(&mut self) {
        match self.job {
            Job::Timer => {
                // After termination this only frees the entries of cancelled tasks.
                self.engine.stop_and_discard();
                self.pool.wake_all();
            }
            Job::Reserved(_) => lock(&self.pool.registry).never_ran += 1,
            Job::Starting(_) | Job::Working(_) | Job::None => {
                self.leave_if(|_| true);
                self.pool.hand_over(&self.engine);
                if self.engine.phase() < Phase::Stopped {
                    self.pool.reap();
                }
            }
        }
    }
}
