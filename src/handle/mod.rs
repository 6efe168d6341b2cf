//! What applications hold. This file has the calls that concern a scheduler or a group as a whole.

mod derived;
mod enter;
mod group;
mod invoke;
mod reserve;
mod submit;
mod task_handle;
mod timer;

use std::fmt;
use std::time::{Duration, Instant};

pub use self::enter::EnterGuard;
pub(crate) use self::enter::Entered;
pub use self::group::{Group, Terminated};
pub use self::reserve::{Permit, Reserve};
pub use self::task_handle::{CancelGuard, TaskControl, TaskHandle};
pub use self::timer::Timer;
use crate::engine::{Engine, Profile, Scopes, ShardRef, Unstarted};
use crate::error::ConfigError;
use crate::observe::TaskSnapshot;
use crate::pool::check_workers;
use crate::scope::{Metrics, Phase};
use crate::util::shard::ShardCount;
use crate::util::sync::Arc;

/// Submits tasks to a [`Scheduler`](crate::Scheduler), a [`Driver`](crate::Driver) or a
/// [`Simulation`](crate::Simulation).
///
/// It is cheap to clone and keeps no thread alive. Once its host is gone it refuses new tasks.
///
/// On the handle of a [`Group`], the methods for shutdown, termination, metrics and listing tasks
/// concern that group alone.
///
/// # Blocking
///
/// The methods that wait for tasks are [`invoke_all`](Self::invoke_all),
/// [`invoke_any`](Self::invoke_any), [`reserve_blocking`](Self::reserve_blocking) and
/// [`await_termination`](Self::await_termination). The others
/// say whether they take a lock. Those that only make a future, or read the clock, the counts or
/// the state, take none.
///
/// Where this crate calls an operation *lock-free*, it takes no lock and waits for no other thread.
/// Promise 13 in the crate's `docs/promises.md` lists the exceptions, such as calling the allocator.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Handle, RejectReason, Simulation, TaskHandle};
/// fn answer_later(handle: &Handle) -> Result<TaskHandle<u32>, RejectReason> {
///     Ok(handle.schedule(Duration::from_secs(60), || 42)?)
/// }
///
/// let mut sim = Simulation::new();
/// let answer = answer_later(&sim.handle())?;
/// assert_eq!(sim.block_on(answer)?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    /// One for each shard, all alike.
    refs: std::sync::Arc<[Arc<ShardRef>]>,
}

impl Handle {
    pub(crate) fn new(engine: &Arc<Engine>, profile: Profile) -> Self {
        engine.prepare_for(&profile);
        // A group's tasks share its lock, so more references would only make it larger.
        let shards = profile
            .group
            .as_ref()
            .map_or(engine.settings().shards, |_| ShardCount::ONE);
        let shard_ref = |_| {
            let (engine, profile) = (engine.clone(), profile.clone());
            Arc::new(ShardRef { engine, profile })
        };
        Self {
            refs: shards.all().map(shard_ref).collect(),
        }
    }

    /// The calling thread's reference to the engine.
    #[inline]
    pub(crate) fn shard_ref(&self) -> &Arc<ShardRef> {
        &self.refs[ShardCount::of(&self.refs).current().index()]
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.refs[0].engine
    }

    fn scopes(&self) -> Scopes<'_> {
        self.refs[0].scopes()
    }

    /// The time on this scheduler's clock, which on a [`Simulation`](crate::Simulation) is virtual.
    pub fn now(&self) -> Instant {
        let clock = self.engine().clock();
        clock.origin.instant(clock.now())
    }

    /// A random time of at most `up_to`, to add to a one-off delay such as a retry's.
    ///
    /// It follows [`jitter_seed`](crate::Builder::jitter_seed), so a simulation repeats it.
    ///
    /// It is lock-free.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let sim = Simulation::new();
    /// let base = Duration::from_secs(1);
    /// let retry = sim.schedule(base + sim.jitter(base), || "again")?;
    /// assert!((base..=base * 2).contains(&retry.remaining().unwrap()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn jitter(&self, up_to: Duration) -> Duration {
        self.engine().random().up_to(up_to.into()).into()
    }

    /// Takes a snapshot of the scheduler's counts.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// sim.schedule(Duration::from_secs(1), || ())?;
    /// sim.schedule(Duration::from_secs(9), || ())?;
    /// sim.advance(Duration::from_secs(5));
    /// let metrics = sim.metrics();
    /// assert_eq!((metrics.completed, metrics.pending), (1, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        self.engine().metrics(self.scopes())
    }

    /// How long the most overdue task or async timer that still waits has been due, or zero if none is.
    ///
    /// It answers "is the scheduler keeping up?", and concerns all of it even on a group's handle. It
    /// may be off by 1 ms, or by [`coalesce`](crate::Builder::coalesce). It takes locks and amortised
    /// constant time, but on a `Driver` or a `Simulation` it may sort a slot.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// sim.schedule(Duration::from_secs(1), || ())?;
    /// sim.stall(Duration::from_secs(3));
    /// assert_eq!(sim.lag(), Duration::from_secs(2));
    /// sim.step();
    /// assert_eq!(sim.lag(), Duration::ZERO);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn lag(&self) -> Duration {
        self.engine().lag()
    }

    /// Lists the tasks and armed [`Timer`]s that are running or waiting: the running ones first,
    /// and then by deadline. It changes nothing, and is exact when no other call is in flight.
    ///
    /// It is for diagnosis. It looks at every task of the scheduler or the group, in slices of a few
    /// microseconds, and deadlines are kept meanwhile.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let task = sim.named("flush").schedule(Duration::from_secs(1), || ())?;
    /// sim.stall(Duration::from_secs(3));
    /// let line = format!("task {} \"flush\" (Normal) pending, 2s overdue", task.id());
    /// assert_eq!(sim.tasks()[0].to_string(), line);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn tasks(&self) -> Vec<TaskSnapshot> {
        self.engine().tasks(self.scopes())
    }

    /// Changes the number of workers. Surplus ones leave once they have finished their task.
    ///
    /// A [`Driver`](crate::Driver) and a [`Simulation`](crate::Simulation) only check the number.
    ///
    /// It takes a lock, and starts any new threads before it returns unless they start lazily.
    ///
    /// # Errors
    ///
    /// If `n` is not in `1..=4096`, or a thread cannot start. The number then stays as it was.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::new(1)?;
    /// pool.set_workers(3)?;
    /// assert_eq!(pool.metrics().workers, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_workers(&self, n: usize) -> Result<(), ConfigError> {
        check_workers(n)?;
        Engine::set_workers(self.engine(), n)
    }

    /// Refuses new tasks, and waits for none.
    ///
    /// One-shots that are due still run. By default delayed ones do too, and periodic tasks are
    /// cancelled: see [`run_delayed_after_shutdown`](crate::Builder::run_delayed_after_shutdown) and
    /// [`run_periodic_after_shutdown`](crate::Builder::run_periodic_after_shutdown).
    ///
    /// It takes a lock, and looks at every waiting task.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{RejectReason, Simulation};
    /// let mut sim = Simulation::new();
    /// let delayed = sim.schedule(Duration::from_secs(5), || "still runs")?;
    /// sim.shutdown();
    /// assert_eq!(sim.execute(|| ()).unwrap_err().reason(), RejectReason::Shutdown);
    /// assert_eq!(sim.block_on(delayed)?, "still runs");
    /// assert!(sim.is_terminated());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn shutdown(&self) {
        self.engine()
            .shut_down(self.scopes(), Phase::Draining, None);
    }

    /// Refuses new tasks, and takes out every task that has not started.
    ///
    /// The one-shots are returned, in deadline order, and the rest are dropped. All of their
    /// handles report cancelled. Running tasks see [`stop_requested`](crate::stop_requested). Once the
    /// call has begun, each worker starts at most one more of the tasks.
    ///
    /// A one-shot whose deadline never comes, such as one delayed by `Duration::MAX`, is dropped too.
    ///
    /// It takes a lock and looks at every waiting task, but does not wait for the running ones.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{sync::mpsc, time::Duration};
    /// # use tourbillon::{Simulation, TaskStatus};
    /// let sim = Simulation::new();
    /// let (sender, saved) = mpsc::channel();
    /// let save = sim.schedule(Duration::from_secs(60), move || sender.send("draft"))?;
    /// for task in sim.shutdown_now() {
    ///     task.run();
    /// }
    /// assert_eq!(saved.try_recv()?, "draft");
    /// assert_eq!(save.status(), TaskStatus::Cancelled);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn shutdown_now(&self) -> Vec<Unstarted> {
        self.engine().stop_and_return(self.scopes())
    }

    /// Waits up to `timeout` of real time until the scheduler has been shut down and every task has
    /// ended, and returns whether that is so.
    ///
    /// Called from one of the scheduler's own tasks, hooks or destructors, it does not wait.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::new(2)?;
    /// let task = pool.submit(|| ())?;
    /// pool.shutdown();
    /// assert!(pool.await_termination(Duration::from_secs(60)));
    /// assert!(task.is_finished());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn await_termination(&self, timeout: Duration) -> bool {
        (self.engine()).await_termination(self.scopes(), timeout)
    }

    /// Whether the scheduler refuses new tasks.
    pub fn is_shutdown(&self) -> bool {
        self.scopes().is_shutdown()
    }

    /// Whether the scheduler has been shut down, every task has ended and
    /// [`on_terminated`](crate::Builder::on_terminated) has run.
    pub fn is_terminated(&self) -> bool {
        self.scopes().innermost().phase() == Phase::Terminated
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("phase", &self.scopes().innermost().phase())
            .field("metrics", &self.metrics())
            .finish()
    }
}
