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
    /// The worker will call for the next, whether it gets to run or not.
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
        let roster = lock(&pool.roster);
        if roster.starting > 0 {
            Self::WorkerStarting
        } else if !pool.idle.is_empty() || engine.ready.is_empty() {
            Self::None
        } else if roster.failing {
            Self::AfterFailure
        } else {
            Self::Fresh
        }
    }
}

pub(super) struct Recruiter {
    failures: u32,
    next_try: Nanos,
}

impl Recruiter {
    pub(super) fn new() -> Self {
        Self {
            failures: 0,
            next_try: Nanos::ZERO,
        }
    }

    /// Starts a worker if a task is waiting for one. Returns when to look again.
    pub(super) fn meet_demand(&mut self, engine: &Arc<Engine>, pool: &Pool, now: Nanos) -> Nanos {
        match Demand::on(engine, pool) {
            Demand::WorkerStarting => {}
            Demand::None => self.failures = 0,
            Demand::Fresh => {
                self.failures = 0;
                self.recruit(engine, pool, now);
            }
            Demand::AfterFailure if now < self.next_try => return self.next_try,
            Demand::AfterFailure if self.failures >= RETRIES && pool.live() == 0 => {
                self.failures = 0;
                engine.abandon_queue();
            }
            Demand::AfterFailure => {
                self.failures = self.failures.saturating_add(1);
                self.recruit(engine, pool, now);
            }
        }
        Nanos::NEVER
    }

    fn recruit(&mut self, engine: &Arc<Engine>, pool: &Pool, now: Nanos) {
        self.next_try = now.after(RETRY_AFTER);
        // A failure shows in the roster, and the seat that it frees wakes this thread.
        let _ = pool.start_worker(engine);
    }
}
