//! Starts workers on demand, tries again when that fails, and in the end gives up.

use std::time::Duration;

use super::Pool;
use crate::clock::Nanos;
use crate::engine::Engine;
use crate::util::sync::{Arc, lock};

/// How often, and how many times, to try for a worker before giving up the tasks that need one.
const RETRY_AFTER: Duration = Duration::from_millis(10);
const RETRIES: u32 = 100;

/// Whether a task is waiting for a worker that the pool could start.
enum Demand {
    None,
    /// If another is needed, that worker will ask for it: when it takes a task, or fails to start.
    WorkerStarting,
    Fresh,
    AfterFailure,
}

impl Demand {
    fn on(engine: &Engine, pool: &Pool) -> Self {
        if !pool.is_short() {
            return Self::None;
        }
        // Under the lock, so that no worker goes from starting to searching between the looks.
        let registry = lock(&pool.registry);
        if registry.starting > 0 {
            Self::WorkerStarting
        } else if !pool.idle.is_empty() || !engine.queue.has_any_task() {
            Self::None
        } else if registry.is_failing {
            Self::AfterFailure
        } else {
            Self::Fresh
        }
    }
}

pub(super) struct Spawner {
    failures: u32,
    next_try: Nanos,
}

impl Spawner {
    pub(super) fn new() -> Self {
        Self {
            failures: 0,
            next_try: Nanos::ZERO,
        }
    }

    /// Starts a worker if a task is waiting for one. Returns when to look again.
    pub(super) fn meet_demand(
        &mut self,
        engine: &Arc<Engine>,
        pool: &Arc<Pool>,
        now: Nanos,
    ) -> Nanos {
        match Demand::on(engine, pool) {
            Demand::WorkerStarting => {}
            Demand::None => self.failures = 0,
            Demand::Fresh => {
                self.failures = 0;
                self.spawn(engine, pool, now);
            }
            Demand::AfterFailure if now < self.next_try => return self.next_try,
            Demand::AfterFailure if self.failures >= RETRIES && pool.live() == 0 => {
                self.failures = 0;
                engine.abandon_queue();
            }
            Demand::AfterFailure => {
                self.failures = self.failures.saturating_add(1);
                self.spawn(engine, pool, now);
            }
        }
        Nanos::NEVER
    }

    fn spawn(&mut self, engine: &Arc<Engine>, pool: &Arc<Pool>, now: Nanos) {
        self.next_try = now.after(RETRY_AFTER);
        // A failed spawn drops its guard, which records the failure and unparks this thread to retry.
        Pool::try_start_worker(pool, engine);
    }
}
