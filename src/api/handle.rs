//! The handle, and the calls on it that concern the scheduler as a whole.

use std::fmt;
use std::time::{Duration, Instant};

use crate::engine::{Engine, Home, Phase, Unstarted};
use crate::error::ConfigError;
use crate::ledger::Metrics;
use crate::pool::check_workers;
use crate::shard::{ShardCount, Sharded};
use crate::sync::Arc;

/// Submits tasks to a [`Scheduler`](crate::Scheduler), a [`Driver`](crate::Driver) or a
/// [`Simulation`](crate::Simulation).
///
/// It is cheap to clone and keeps no thread alive. Once its host is gone it refuses new tasks.
#[derive(Clone)]
pub struct Handle {
    homes: Arc<Sharded<Arc<Home>>>,
}

impl Handle {
    pub(crate) fn new(engine: Engine, shards: ShardCount) -> Self {
        let engine = Arc::new(engine);
        let home = |shard| {
            let engine = engine.clone();
            Arc::new(Home { engine, shard })
        };
        Self {
            homes: Arc::new(Sharded::new(shards, home)),
        }
    }

    #[inline]
    pub(super) fn home(&self) -> &Arc<Home> {
        self.homes.local()
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.home().engine
    }

    /// The time on this scheduler's clock, which on a [`Simulation`](crate::Simulation) is virtual.
    pub fn now(&self) -> Instant {
        let clock = &self.engine().clock;
        clock.origin.instant(clock.now())
    }

    /// A random time of at most `up_to`, to add to a one-off delay such as a retry's.
    ///
    /// It follows [`jitter_seed`](crate::Builder::jitter_seed), so a simulation repeats it.
    pub fn jitter(&self, up_to: Duration) -> Duration {
        self.engine().random().up_to(up_to)
    }

    /// Takes a snapshot of the scheduler's counts.
    pub fn metrics(&self) -> Metrics {
        self.engine().metrics()
    }

    /// Changes the number of workers. Surplus ones leave once they have finished their task.
    ///
    /// A [`Driver`](crate::Driver) and a [`Simulation`](crate::Simulation) only check the number.
    ///
    /// # Errors
    ///
    /// If `n` is not in `1..=4096`, or a thread cannot start. The number then stays as it was.
    pub fn set_workers(&self, n: usize) -> Result<(), ConfigError> {
        check_workers(n)?;
        let engine = self.engine();
        engine
            .pool()
            .map_or(Ok(()), |pool| pool.set_workers(engine, n))
    }

    /// Refuses new tasks, and waits for none.
    ///
    /// One-shots that are due still run. By default delayed ones do too, and periodic tasks are
    /// cancelled: see [`run_delayed_after_shutdown`](crate::Builder::run_delayed_after_shutdown) and
    /// [`run_periodic_after_shutdown`](crate::Builder::run_periodic_after_shutdown).
    pub fn shutdown(&self) {
        self.engine().shut_down(Phase::Draining);
    }

    /// Refuses new tasks, and takes out every task that has not started.
    ///
    /// The one-shots are returned, in deadline order, and the rest are dropped. All of their
    /// handles report cancelled. Running tasks see [`stop_requested`](crate::stop_requested).
    pub fn shutdown_now(&self) -> Vec<Unstarted> {
        self.engine().stop_and_return()
    }

    /// Waits up to `timeout` of real time until the scheduler has been shut down and every task has
    /// ended, and returns whether that is so.
    ///
    /// Called from one of the scheduler's own tasks or hooks, it does not wait.
    pub fn await_termination(&self, timeout: Duration) -> bool {
        self.engine().await_termination(timeout)
    }

    /// Whether the scheduler refuses new tasks.
    pub fn is_shutdown(&self) -> bool {
        self.engine().phase() != Phase::Running
    }

    /// Whether the scheduler has been shut down, every task has ended and
    /// [`on_terminated`](crate::Builder::on_terminated) has run.
    pub fn is_terminated(&self) -> bool {
        self.engine().phase() == Phase::Terminated
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("phase", &self.engine().phase())
            .field("metrics", &self.metrics())
            .finish()
    }
}
