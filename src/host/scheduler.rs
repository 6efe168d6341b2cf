//! The host that has its own threads.

use std::fmt;
use std::time::Duration;

use super::{Builder, owns_handle};
use crate::error::ConfigError;
use crate::handle::Handle;
use crate::pool::Pool;
use crate::scope::Phase;
use crate::util::sync::{self, Arc};

/// A pool of workers that run closures now, after a delay or periodically.
///
/// It derefs to [`Handle`], which has the methods that submit tasks.
///
/// Dropping it cancels periodic tasks and those that are not yet due, lets the due ones finish, and
/// joins its threads. Every run then sees [`stop_requested`](crate::stop_requested). To let tasks
/// finish undisturbed, call [`shutdown`](Handle::shutdown) and
/// [`await_termination`](Handle::await_termination) first.
///
/// Dropped from one of its own tasks or hooks, it does the same without waiting.
/// So it does on Windows under the loader lock, without which no thread can exit: that is where Rust
/// before 1.98 destroys thread-locals. In a Windows process that is exiting it does nothing, since the
/// threads have been killed.
///
/// # Forking
///
/// The child of a `fork` has none of a scheduler's threads, and must neither use nor drop one that
/// it inherits: [`forget`](std::mem::forget) it, and build another. If the parent has used
/// [`time`](crate::time), the child must also [`enter`](Handle::enter) the new one for that.
/// The new scheduler may never free its wheel's chunks, if a thread of the parent was using one.
///
/// It is better to fork first, to use [`Command`](std::process::Command), or to let the child call only
/// `exec` or `_exit`.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Scheduler;
/// let pool = Scheduler::new(2)?;
/// let start = pool.now();
/// let waited = pool.schedule(Duration::from_millis(5), move || start.elapsed())?;
/// assert!(waited.join()? >= Duration::from_millis(5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduler {
    handle: Handle,
    /// The threads that a drop joins.
    pool: Option<Arc<Pool>>,
}

owns_handle!(Scheduler);

impl Scheduler {
    /// Starts a scheduler with this many workers, and otherwise the default settings.
    ///
    /// # Errors
    ///
    /// If `workers` is not in `1..=4096`, or a thread cannot start.
    pub fn new(workers: usize) -> Result<Scheduler, ConfigError> {
        Self::builder().workers(workers).build()
    }

    /// The default settings, to change and build.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(super) fn start(handle: Handle, pool: Arc<Pool>) -> Result<Self, ConfigError> {
        let scheduler = Self {
            handle,
            pool: Some(pool.clone()),
        };
        Pool::start(&pool, scheduler.engine())?;
        Ok(scheduler)
    }

    /// Calls [`shutdown`](Handle::shutdown), and waits up to `timeout` for the tasks to end.
    ///
    /// If they do not, it calls [`shutdown_now`](Handle::shutdown_now), drops what that takes out,
    /// leaves the threads to end by themselves, and returns false.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Scheduler, TaskStatus};
    /// let pool = Scheduler::new(1)?;
    /// let distant = pool.schedule(Duration::from_secs(3600), || ())?;
    /// assert!(!pool.shutdown_timeout(Duration::from_millis(1)));
    /// assert_eq!(distant.status(), TaskStatus::Cancelled);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn shutdown_timeout(mut self, timeout: Duration) -> bool {
        self.shutdown();
        let terminated = self.await_termination(timeout);
        if !terminated {
            self.engine().stop_and_discard();
            self.pool = None;
        }
        terminated
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        if sync::are_other_threads_killed() {
            return;
        }
        let engine = self.engine();
        engine.shut_down(engine.scopes(None), Phase::Closing, None);
        let can_wait = !engine.is_calling() && sync::can_wait_for_threads();
        if let Some(pool) = self.pool.as_ref().filter(|_| can_wait) {
            self.await_termination(Duration::MAX);
            pool.join();
        }
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("handle", &self.handle)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An exited thread keeps its stack for as long as its handle is held.
    #[test]
    fn the_handles_of_workers_that_have_left_do_not_pile_up() {
        let builder = Builder::new().workers(1).keep_alive(Duration::ZERO);
        let scheduler = builder.build().unwrap();
        for _ in 0..200 {
            scheduler.submit(|| ()).unwrap().join().unwrap();
            while scheduler.metrics().workers > 0 {
                std::thread::yield_now();
            }
        }
        assert!(scheduler.pool.as_ref().unwrap().thread_handles() < 100);
    }
}
