//! A scheduler's settings.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fmt, io, thread};

use super::{Driver, Scheduler, Simulation};
use crate::engine::{Engine, Hook, Hooks, Host, Settings, Task, TaskInfo, WhenFull};
use crate::error::ConfigError;
use crate::handle::Handle;
use crate::pool::{Factory, MAX_WORKERS, Pool, PoolSettings, ThreadSpec, check_workers};
use crate::util::shard::ShardCount;
use crate::util::sync::{JoinHandle, Mutex};

/// Asked once, because it reads several files.
static CORES: LazyLock<NonZeroUsize> =
    LazyLock::new(|| thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));

/// The settings for a [`Scheduler`], a [`Driver`] or a [`Simulation`].
///
/// The last two have no threads, and ignore the settings for threads, [`spin`](Self::spin) and
/// [`coalesce`](Self::coalesce).
///
/// # Examples
///
/// ```
/// # use std::thread;
/// # use tourbillon::Scheduler;
/// let pool = Scheduler::builder().workers(1).thread_name("jobs").capacity(1000).build()?;
/// let name = pool.submit(|| thread::current().name().map(String::from))?;
/// assert_eq!(name.join()?.as_deref(), Some("jobs-1"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a builder does nothing until it is built"]
pub struct Builder {
    settings: Settings,
    pool: PoolSettings,
    jitter_seed: Option<u64>,
    factory: Hook<Factory>,
    hooks: Hooks,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        Self {
            settings: Settings {
                capacity: 1 << 24,
                when_full: WhenFull::default(),
                run_delayed_after_shutdown: true,
                run_periodic_after_shutdown: false,
                coalesce: Duration::ZERO,
                jitter_seed: 0,
            },
            pool: PoolSettings {
                workers: CORES.get().min(MAX_WORKERS),
                name: "tourbillon".to_owned(),
                stack_size: None,
                lazy_start: false,
                keep_alive: None,
                spin: Duration::ZERO,
            },
            jitter_seed: None,
            factory: Hook::default(),
            hooks: Hooks::default(),
        }
    }

    /// Sets the number of workers, from 1 to 4096. The default is the available parallelism.
    pub fn workers(mut self, n: usize) -> Self {
        self.pool.workers = n;
        self
    }

    /// Names the threads `prefix-1`, `prefix-2` and so on, and `prefix-timer`. The default prefix
    /// is `tourbillon`.
    pub fn thread_name(mut self, prefix: impl Into<String>) -> Self {
        self.pool.name = prefix.into();
        self
    }

    /// Sets the size of each thread's stack. The default is the standard library's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.pool.stack_size = Some(bytes);
        self
    }

    /// Starts every thread through `f`, which calls [`ThreadSpec::run`] on a new thread.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::cell::Cell;
    /// # use tourbillon::Scheduler;
    /// thread_local!(static WORKER: Cell<Option<usize>> = const { Cell::new(None) });
    ///
    /// let builder = Scheduler::builder().workers(1).thread_factory(|spec| {
    ///     spec.builder().spawn(move || {
    ///         WORKER.set(spec.worker_index());
    ///         spec.run();
    ///     })
    /// });
    /// let pool = builder.build()?;
    /// assert_eq!(pool.submit(|| WORKER.get())?.join()?, Some(0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn thread_factory(
        mut self,
        f: impl Fn(ThreadSpec) -> io::Result<JoinHandle<()>> + Send + Sync + 'static,
    ) -> Self {
        self.factory = Hook::new(Box::new(f));
        self
    }

    /// Starts one worker with each submission, until there are enough. By default all start in
    /// [`build`](Self::build).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::builder().workers(8).lazy_start(true).build()?;
    /// assert_eq!(pool.metrics().workers, 0);
    /// pool.schedule(Duration::from_secs(3600), || ())?;
    /// assert_eq!(pool.metrics().workers, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn lazy_start(mut self, on: bool) -> Self {
        self.pool.lazy_start = on;
        self
    }

    /// Lets a worker exit after being `idle` this long. By default none does.
    ///
    /// The last one exits too. They return when a task is submitted with none alive, and when one
    /// is due with none free.
    pub fn keep_alive(mut self, idle: Duration) -> Self {
        self.pool.keep_alive = Some(idle);
        self
    }

    /// Sets how many tasks may be waiting. The default is `1 << 24`.
    ///
    /// A one-shot counts until it starts, and a periodic task or a [`Timer`](crate::Timer) until it
    /// ends. No memory is set aside.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{RejectReason, Scheduler};
    /// let mut sim = Scheduler::builder().capacity(1).build_simulation()?;
    /// sim.schedule(Duration::from_secs(1), || ())?;
    /// assert_eq!(sim.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
    /// sim.advance(Duration::from_secs(1));
    /// assert!(sim.execute(|| ()).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn capacity(mut self, pending: usize) -> Self {
        self.settings.capacity = pending;
        self
    }

    /// Sets what happens to a task that does not fit. By default it is rejected.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{thread, time::Duration};
    /// # use tourbillon::{Scheduler, WhenFull};
    /// let pool = Scheduler::builder().capacity(1).when_full(WhenFull::CallerRuns).build()?;
    /// pool.schedule(Duration::from_secs(3600), || ())?;
    /// let ran_on = pool.submit(|| thread::current().id())?;
    /// assert_eq!(ran_on.join()?, thread::current().id());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn when_full(mut self, policy: WhenFull) -> Self {
        self.settings.when_full = policy;
        self
    }

    /// Sets whether one-shots that are not yet due survive [`shutdown`](Handle::shutdown). By
    /// default they do.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Scheduler, TaskStatus};
    /// let sim = Scheduler::builder().run_delayed_after_shutdown(false).build_simulation()?;
    /// let delayed = sim.schedule(Duration::from_secs(1), || ())?;
    /// sim.shutdown();
    /// assert_eq!(delayed.status(), TaskStatus::Cancelled);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_delayed_after_shutdown(mut self, on: bool) -> Self {
        self.settings.run_delayed_after_shutdown = on;
        self
    }

    /// Sets whether periodic tasks survive [`shutdown`](Handle::shutdown). By default they do not.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Repeat, Scheduler};
    /// let mut sim = Scheduler::builder().run_periodic_after_shutdown(true).build_simulation()?;
    /// let task = sim.schedule_repeating(Repeat::fixed_rate(Duration::from_secs(1)), |_| ())?;
    /// sim.shutdown();
    /// assert_eq!(sim.advance(Duration::from_secs(3)), 3);
    /// task.cancel();
    /// assert!(sim.is_terminated());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_periodic_after_shutdown(mut self, on: bool) -> Self {
        self.settings.run_periodic_after_shutdown = on;
        self
    }

    /// Wakes this long before each deadline and spins, which buys precision with CPU time. The
    /// default is zero.
    pub fn spin(mut self, before_deadline: Duration) -> Self {
        self.pool.spin = before_deadline;
        self
    }

    /// Lets a task be this much later, so that those that follow it share its wake-up. No task is
    /// ever early. The default is zero.
    pub fn coalesce(mut self, within: Duration) -> Self {
        self.settings.coalesce = within;
        self
    }

    /// Makes [jitter](crate::Repeat::jitter) repeatable. By default the seed is random, except on a
    /// [`Simulation`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let first = Scheduler::builder().workers(1).jitter_seed(7).build()?;
    /// let second = Scheduler::builder().workers(1).jitter_seed(7).build()?;
    /// let up_to = Duration::from_secs(1);
    /// assert_eq!(first.jitter(up_to), second.jitter(up_to));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn jitter_seed(mut self, seed: u64) -> Self {
        self.jitter_seed = Some(seed);
        self
    }

    /// Passes every run through `f`, which calls [`Task::run`] or skips the run.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let shed_late_work = Scheduler::builder().around_task(|task| {
    ///     if task.info().lateness() < Duration::from_secs(5) {
    ///         task.run();
    ///     }
    /// });
    /// let mut sim = shed_late_work.build_simulation()?;
    /// let stale = sim.submit(|| ())?;
    /// sim.stall(Duration::from_secs(9));
    /// assert!(sim.block_on(stale).unwrap_err().is_cancelled());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn around_task(mut self, f: impl Fn(Task<'_>) + Send + Sync + 'static) -> Self {
        self.hooks.around_task = Hook::new(Box::new(f));
        self
    }

    /// Calls `f` with each run that panics, on the thread that ran it, before the task ends.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::sync::mpsc;
    /// # use tourbillon::Scheduler;
    /// let (sender, failures) = mpsc::channel();
    /// let mut sim = Scheduler::builder()
    ///     .on_panic(move |info, _payload| sender.send(info.id()).unwrap())
    ///     .build_simulation()?;
    /// let task = sim.submit(|| panic!("out of range"))?;
    /// sim.step();
    /// assert_eq!(failures.try_recv()?, task.id());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_panic(
        mut self,
        f: impl Fn(&TaskInfo, &(dyn Any + Send)) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_panic = Hook::new(Box::new(f));
        self
    }

    /// Calls `f` once the scheduler is shut down and its last task has ended, on the thread that
    /// brought that about.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::sync::mpsc;
    /// # use tourbillon::Scheduler;
    /// let (sender, log) = mpsc::channel();
    /// let pool = Scheduler::builder().on_terminated(move || sender.send("over").unwrap()).build()?;
    /// drop(pool);
    /// assert_eq!(log.try_recv()?, "over");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_terminated(mut self, f: impl FnOnce() + Send + 'static) -> Self {
        self.hooks.on_terminated = Mutex::new(Some(Box::new(f)));
        self
    }

    /// Builds a scheduler with threads of its own.
    ///
    /// # Errors
    ///
    /// If the number of workers or the capacity is out of range, the thread name holds a NUL, or a
    /// thread cannot start. No thread is left behind.
    pub fn build(mut self) -> Result<Scheduler, ConfigError> {
        check_workers(self.pool.workers)?;
        if self.pool.name.contains('\0') {
            return Err(ConfigError::NulInThreadName);
        }
        let pool = Pool::new(self.pool.clone(), std::mem::take(&mut self.factory));
        Scheduler::start(self.into_handle(Host::Pool(Box::new(pool)))?)
    }

    /// Builds a scheduler with no threads, for an application's own event loop.
    ///
    /// `wake` is called, on any thread, when the time that [`Driver::next_wake`] last gave has
    /// become too late. It may also be called for nothing, and from inside `next_wake` and
    /// [`run_due`](Driver::run_due), so it must not wait for the loop.
    ///
    /// # Errors
    ///
    /// If the capacity is zero.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{sync::mpsc, time::Duration};
    /// # use tourbillon::Scheduler;
    /// let (sender, wakes) = mpsc::channel();
    /// let mut driver = Scheduler::builder().build_driver(move || _ = sender.send(()))?;
    /// assert_eq!(driver.next_wake(), None);
    /// driver.schedule(Duration::from_secs(1), || ())?;
    /// assert!(wakes.try_recv().is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn build_driver(
        self,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Driver, ConfigError> {
        (self.into_handle(Host::Driver(Hook::new(Box::new(wake))))).map(Driver::new)
    }

    /// Builds a scheduler with no threads and a virtual clock, for tests.
    ///
    /// # Errors
    ///
    /// If the capacity is zero.
    pub fn build_simulation(self) -> Result<Simulation, ConfigError> {
        self.into_handle(Host::Simulation).map(Simulation::around)
    }

    fn into_handle(self, host: Host) -> Result<Handle, ConfigError> {
        let mut settings = self.settings;
        if settings.capacity == 0 {
            return Err(ConfigError::ZeroCapacity);
        }
        if !matches!(host, Host::Pool(_)) {
            settings.coalesce = Duration::ZERO;
        }
        // A simulation gives the same jitter in every run, on any thread.
        let (shards, seed) = match host {
            Host::Simulation => (ShardCount::ONE, 0),
            _ => (
                ShardCount::for_cores(*CORES),
                RandomState::new().hash_one(()),
            ),
        };
        settings.jitter_seed = self.jitter_seed.unwrap_or(seed);
        let engine = Engine::new(host, shards, settings, self.hooks);
        Ok(Handle::new(engine, shards))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("pool", &self.pool)
            .finish_non_exhaustive()
    }
}
