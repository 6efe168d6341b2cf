//! Starts workers on demand, tries again when that fails, and in the end gives up.

use std::time::Duration;

use super::Pool;
use crate::clock::Nanos;
use crate::engine::Engine;
use crate::util::sync::{Arc, lock};

/// How often, and how many times, to try for a worker before giving up the tasks that need one.
const RETRY_AFTER: Duration = Duration::from_millis(10);
const RETRIES: u32 = 100;

/// The timer thread's record of its attempts.
#[derive(Default)]
pub(super) struct Spawner {
    failures: u32,
    next_try: Option<Nanos>,
}

impl Spawner {
    /// Starts the workers that were ordered, and one if a task is waiting for one. Returns when to look
    /// again, if at all.
    pub(super) fn meet_demand(&mut self, engine: &Arc<Engine>, pool: &Arc<Pool>) -> Option<Nanos> {
        pool.serve_orders(engine);
        // Under the lock, so that no worker goes from starting to searching between the looks. One that
        // is starting will ask for the next: when it takes a task, or fails to start.
        let registry = pool.is_short().then(|| lock(&pool.registry));
        let registry = registry.filter(|registry| registry.starting == 0)?;
        let is_wanted = pool.idle.is_empty() && engine.needs_worker();
        if !is_wanted || !registry.is_failing {
            *self = Self::default();
        }
        drop(registry);
        let now = engine.clock().now();
        if !is_wanted || self.next_try > Some(now) {
            return self.next_try;
        }
        pool.go_away(engine);
        if self.failures >= RETRIES && pool.live() == 0 {
            self.failures = 0;
            engine.abandon_queue();
        } else {
            self.failures = self.failures.saturating_add(1);
            self.next_try = Some(now.after(RETRY_AFTER));
            // A failed spawn drops its guard, which records the failure and unparks this thread.
            Pool::try_start_worker(pool, engine);
        }
        None
    }
}
