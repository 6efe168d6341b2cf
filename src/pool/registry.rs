//! Starts the pool's threads, keeps count of them, and joins them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use super::Pool;
use super::spec::{Job, ThreadSpec};
use crate::engine::Engine;
use crate::error::{ConfigError, MAX_WORKERS};
use crate::scope::Phase;
use crate::util::sync::{self, Arc, JoinHandle, lock};
use crate::util::unwind::{Payload, contain};

pub(crate) fn check_workers(count: usize) -> Result<(), ConfigError> {
    match count {
        0 => Err(ConfigError::ZeroWorkers),
        1..=MAX_WORKERS => Ok(()),
        _ => Err(ConfigError::TooManyWorkers(count)),
    }
}

fn spec_not_run() -> io::Error {
    io::Error::other("the thread factory did not run its ThreadSpec")
}

#[derive(Default)]
pub(super) struct Registry {
    /// Indexes below the highest that was ever used, and whose workers have left.
    pub(super) vacant: BTreeSet<usize>,
    /// Workers that are counted as live and have not begun to search.
    pub(super) starting: usize,
    /// How many workers' specs have been dropped without being run.
    pub(super) never_ran: usize,
    /// That has happened since a worker last began.
    pub(super) is_failing: bool,
    threads: Vec<JoinHandle<()>>,
}

impl Pool {
    pub(crate) fn start(this: &Arc<Self>, engine: &Arc<Engine>) -> Result<(), ConfigError> {
        Self::spawn(this, engine, Job::Timer).map_err(ConfigError::Spawn)?;
        for index in 0..this.settings.reserved_workers {
            let job = Job::Reserved(index);
            Self::spawn(this, engine, job).map_err(ConfigError::Spawn)?;
        }
        Self::fill(this, engine)?;
        match engine.phase() {
            Phase::Running => Ok(()),
            _ => Err(ConfigError::Spawn(spec_not_run())),
        }
    }

    /// Starts the workers that are missing, unless that is left to demand.
    pub(super) fn fill(this: &Arc<Self>, engine: &Arc<Engine>) -> Result<(), ConfigError> {
        if !this.settings.lazy_start {
            // Counted first: under `keep_alive` they may leave as fast as they start.
            for _ in this.live()..this.target.load(Relaxed) {
                Self::start_worker(this, engine).map_err(ConfigError::Spawn)?;
            }
        }
        Ok(())
    }

    /// Sets how many workers there should be, and returns the number before.
    pub(super) fn retarget(&self, count: usize) -> usize {
        let registry = lock(&self.registry);
        let previous = self.target.swap(count, Relaxed);
        drop(registry);
        self.wake_all();
        previous
    }

    /// For a caller that cannot pass the error on. Returns whether all went well.
    #[cold]
    pub(super) fn try_start_worker(this: &Arc<Self>, engine: &Arc<Engine>) -> bool {
        // The error may be a thread factory's own, with a destructor that panics.
        (Self::start_worker(this, engine).map_err(|error| engine.callback(|| drop(error)))).is_ok()
    }

    /// Starts a worker, unless there are enough.
    fn start_worker(this: &Arc<Self>, engine: &Arc<Engine>) -> io::Result<()> {
        let mut registry = lock(&this.registry);
        if !this.is_short() || engine.phase() >= Phase::Stopped {
            return Ok(());
        }
        let live = this.live.fetch_add(1, Relaxed);
        let index = registry.vacant.pop_first().unwrap_or(live);
        registry.starting += 1;
        drop(registry);
        Self::spawn(this, engine, Job::Starting(index))
    }

    fn spawn(this: &Arc<Self>, engine: &Arc<Engine>, job: Job) -> io::Result<()> {
        let spec = ThreadSpec::new(engine, this, job);
        this.reap();
        let never_ran = lock(&this.registry).never_ran;
        let thread = this.inherited.lend(|| this.call_factory(engine, spec))?;
        let mut registry = lock(&this.registry);
        registry.threads.extend(thread);
        match registry.never_ran == never_ran || engine.phase() >= Phase::Stopped {
            true => Ok(()),
            false => Err(spec_not_run()),
        }
    }

    /// Starts no thread if the factory has been dropped, which it is at termination.
    fn call_factory(
        &self,
        engine: &Engine,
        spec: ThreadSpec,
    ) -> io::Result<Option<JoinHandle<()>>> {
        if !self.factory.is_set() {
            return sync::spawn(spec.builder(), || spec.run()).map(Some);
        }
        let mut started = None;
        engine.callback(|| started = self.factory.with(|factory| factory(spec)));
        match started.transpose() {
            Ok(started) => started.transpose(),
            Err(payload) => {
                let message = payload.message().unwrap_or("no message");
                Err(io::Error::other(format!(
                    "the thread factory panicked: {message}"
                )))
            }
        }
    }

    /// Lets go of the threads that have ended, since each keeps its stack while its handle is held.
    pub(super) fn reap(&self) {
        let mut registry = lock(&self.registry);
        let (ended, others): (Vec<_>, _) =
            (mem::take(&mut registry.threads).into_iter()).partition(sync::has_exited);
        registry.threads = others;
        drop(registry);
        contain(|| drop(ended));
    }

    /// Waits for every thread to exit, after termination.
    pub(crate) fn join(&self) {
        let next = || lock(&self.registry).threads.pop();
        while let Some(thread) = next() {
            drop(sync::join(thread).map_err(Payload::new));
        }
    }

    #[cfg(test)]
    pub(crate) fn thread_handles(&self) -> usize {
        lock(&self.registry).threads.len()
    }
}
