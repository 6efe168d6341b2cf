//! Starts the pool's threads, keeps count of them, and joins them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem};

use crossbeam_utils::sync::WaitGroup;

use super::Pool;
use super::orders::PATIENCE;
use super::spec::{Job, ThreadSpec};
use crate::engine::Engine;
use crate::error::{ConfigError, MAX_WORKERS};
use crate::scope::Phase;
use crate::util::platform;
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
}

impl Pool {
    /// Starts the first threads, which all inherit from the calling one.
    pub(crate) fn start(this: &Arc<Self>, engine: &Arc<Engine>) -> Result<(), ConfigError> {
        let spawn = |spec| this.spawn(engine, spec);
        let reserved = (0..this.settings.reserved_workers).map(Job::Reserved);
        for job in [Job::Timer].into_iter().chain(reserved) {
            spawn(ThreadSpec::new(engine, this, job)).map_err(ConfigError::Spawn)?;
        }
        Self::fill(this, engine, spawn)?;
        match engine.phase() {
            Phase::Running => Ok(()),
            _ => Err(ConfigError::Spawn(spec_not_run())),
        }
    }

    /// Changes the number of workers, unless one that is missing cannot start.
    pub(super) fn resize(
        this: &Arc<Self>,
        engine: &Arc<Engine>,
        count: usize,
    ) -> Result<(), ConfigError> {
        let previous = this.retarget(count);
        let order = |spec| this.order(engine, spec, Duration::MAX);
        Self::fill(this, engine, order).inspect_err(|_| _ = this.retarget(previous))
    }

    /// Starts the workers that are missing, unless that is left to demand.
    fn fill(
        this: &Arc<Self>,
        engine: &Arc<Engine>,
        start: impl Fn(ThreadSpec) -> io::Result<()>,
    ) -> Result<(), ConfigError> {
        if this.settings.lazy_start {
            return Ok(());
        }
        // Counted first: under `keep_alive` they may leave as fast as they start.
        let missing = this.live()..this.target.load(Relaxed);
        let mut specs = missing.filter_map(|_| Self::enlist(this, engine));
        specs.try_for_each(start).map_err(ConfigError::Spawn)
    }

    /// Sets how many workers there should be, and returns the number before.
    fn retarget(&self, count: usize) -> usize {
        let registry = lock(&self.registry);
        let previous = self.target.swap(count, Relaxed);
        drop(registry);
        self.wake_all();
        previous
    }

    /// Starts a worker, unless there are enough. Returns whether all went well.
    #[cold]
    pub(super) fn try_start_worker(this: &Arc<Self>, engine: &Arc<Engine>) -> bool {
        let order = |spec| this.order(engine, spec, PATIENCE);
        let outcome = Self::enlist(this, engine).map_or(Ok(()), order);
        // The error may be a thread factory's own, with a destructor that panics.
        (outcome.map_err(|error| engine.callback(|| drop(error)))).is_ok()
    }

    /// Counts one more worker as live, unless there are enough.
    fn enlist(this: &Arc<Self>, engine: &Arc<Engine>) -> Option<ThreadSpec> {
        let mut registry = lock(&this.registry);
        if !this.is_short() || engine.phase() >= Phase::Stopped {
            return None;
        }
        let live = this.live.fetch_add(1, Relaxed);
        let index = registry.vacant.pop_first().unwrap_or(live);
        registry.starting += 1;
        drop(registry);
        Some(ThreadSpec::new(engine, this, Job::Starting(index)))
    }

    /// Starts a thread from this one, unless the scheduler has stopped.
    pub(super) fn spawn(&self, engine: &Engine, spec: ThreadSpec) -> io::Result<()> {
        if engine.phase() >= Phase::Stopped {
            return Ok(());
        }
        self.reap();
        // While this is held, a user's code runs only in a callback, where a drop does not wait.
        let Some(_spawning) = lock(&self.spawning).clone() else {
            return Ok(());
        };
        let never_ran = lock(&self.registry).never_ran;
        let thread = platform::with_usual_timed_waits(|| self.call_factory(engine, spec))?;
        lock(&self.threads).extend(thread);
        let has_run = lock(&self.registry).never_ran == never_ran;
        match has_run || engine.phase() >= Phase::Stopped {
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
                let message = format!("the thread factory panicked: {message}");
                engine.callback(|| drop(payload));
                Err(io::Error::other(message))
            }
        }
    }

    /// Joins the threads that have exited, since each keeps its stack until then. It waits for none:
    /// a thread that is destroying its thread-locals may be waiting for the caller.
    pub(super) fn reap(&self) {
        let (mut threads, mut joined) = (lock(&self.threads), Vec::new());
        for thread in mem::take(&mut *threads) {
            match sync::try_join(thread) {
                Ok(thread) => joined.push(thread),
                Err(thread) => threads.push(thread),
            }
        }
        drop(threads);
        contain(|| drop(joined));
    }

    /// Waits for every thread to exit, after termination.
    pub(crate) fn join(&self) {
        let spawning = lock(&self.spawning).take();
        spawning.into_iter().for_each(WaitGroup::wait);
        let next = || lock(&self.threads).pop();
        while let Some(thread) = next() {
            drop(sync::join(thread).map_err(Payload::new));
        }
    }

    #[cfg(test)]
    pub(crate) fn thread_handles(&self) -> usize {
        lock(&self.threads).len()
    }
}
