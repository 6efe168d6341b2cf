//! A scheduler's settings.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::Duration;
use std::{fmt, io, thread};

use super::driver::LoopWaker;
use super::simulation::Manual;
use super::{Driver, Scheduler, Simulation};
use crate::clock::Clock;
use crate::engine::{Engine, Host, Profile, Settings, Threads, WhenFull};
use crate::error::{ConfigError, MAX_WORKERS};
use crate::handle::Handle;
use crate::observe::{Hook, Hooks, Task, TaskInfo, TaskSnapshot};
use crate::pool::{Factory, Pool, PoolSettings, ThreadSpec, check_workers};
use crate::queue::Access;
use crate::util::platform;
use crate::util::shard::ShardCount;
use crate::util::sync::{Arc, JoinHandle, Mutex};
use crate::util::trace::Spans;
use crate::wheel::{NAP, Patience};

/// Each shard of a wheel that is preallocated takes 0.8 MB, so a small one has no more than this many,
/// and a large one has a shard for so many tasks.
const PREALLOCATED_SHARDS: usize = 8;
const PREALLOCATED_TASKS_PER_SHARD: usize = 4096;

/// The available parallelism of the process. std answers for the calling thread, which may be pinned.
fn cores() -> NonZeroUsize {
    platform::with_main_threads_cores(thread::available_parallelism).unwrap_or(NonZeroUsize::MIN)
}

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
    /// Its default is left to `build`, because asking for it reads several files.
    workers: Option<usize>,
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
                threads: Threads::Own,
                shards: ShardCount::ONE,
                capacity: 1 << 24,
                preallocate: 0,
                stall_after: None,
                spans: Spans::Propagate,
                when_full: WhenFull::default(),
                run_delayed_after_shutdown: true,
                run_periodic_after_shutdown: false,
                patience: Patience::default(),
                urgent_access: Access::Shared,
                jitter_seed: 0,
            },
            pool: PoolSettings {
                reserved_workers: 0,
                name: "tourbillon".to_owned(),
                stack_size: None,
                lazy_start: false,
                keep_alive: None,
                spin: Duration::ZERO,
            },
            workers: None,
            jitter_seed: None,
            factory: Hook::default(),
            hooks: Hooks::default(),
        }
    }

    /// Sets the number of workers, from 1 to 4096. The default is the available parallelism, counted
    /// over the cores of the main thread and of the one that calls [`build`](Self::build).
    pub fn workers(mut self, n: usize) -> Self {
        self.workers = Some(n);
        self
    }

    /// Adds `n` threads, at most 4096, that run only [`High`](crate::Priority::High) tasks, so that
    /// those start on time while all the other workers are stuck. The default is none.
    ///
    /// They wait for other threads only by sleeping, so they may be given a real-time policy. Their
    /// tasks should then leave [`lag`](Handle::lag), [`tasks`](Handle::tasks) and shutdowns to others.
    ///
    /// They start in [`build`](Self::build) and stay until the end. The other settings for workers, and
    /// [`Metrics::workers`](crate::Metrics::workers), leave them out.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::sync::mpsc;
    /// # use tourbillon::{Priority, Scheduler};
    /// let pool = Scheduler::builder().workers(1).high_priority_workers(1).build()?;
    /// let (unblock, blocked) = mpsc::channel::<()>();
    /// pool.execute(move || _ = blocked.recv())?;
    /// assert_eq!(pool.with_priority(Priority::High).submit(|| "alive")?.join()?, "alive");
    /// drop(unblock);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn high_priority_workers(mut self, n: usize) -> Self {
        self.pool.reserved_workers = n;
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
    /// [`build`](Self::build) calls `f` for the first threads, and the timer thread for later ones. So on
    /// Linux a later worker inherits the timer thread's cores, nice value and policy, and not those of a
    /// submitter. Only if a hook or a waker holds up the timer thread for 100 ms does the thread that
    /// needs the worker call `f` itself.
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
    /// [`build`](Self::build). With [`keep_alive`](Self::keep_alive) they start as they return there.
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
    /// ends. No memory is set aside: [`preallocate`](Self::preallocate) does that.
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

    /// Takes and touches, when the scheduler is built, the memory for `tasks` tasks and async timers
    /// whose closure and result each fit in 32 bytes. The default is none.
    ///
    /// While no more than that exist, scheduling, cancelling, moving and running them and polling a
    /// [`Sleep`](crate::Sleep) call no allocator, on any thread that has used the scheduler before. A
    /// task exists until it has ended, has left the workers' queue, and its handles are gone. Beyond
    /// that, memory grows as usual. Waiting for a task, for room or for termination still allocates,
    /// as do a panic, starting a worker, a [`Group`](crate::Group)'s list of tasks, and a full
    /// scheduler's [policy](WhenFull).
    ///
    /// The first handle with [`High`](crate::Priority::High) priority allocates for a second wheel, so
    /// derive it during start-up. [`capacity`](Self::capacity) bounds only the tasks that wait, so leave
    /// room for async timers, and for tasks that are running or whose handles live on.
    ///
    /// It takes about 470 bytes a task, or 540 on a [`Driver`] or a [`Simulation`]. `tracing` adds 50,
    /// and a machine with many cores up to 400. The wheel's slots add 7 MB, or 1 MB on a `Simulation`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::{ConfigError, Scheduler};
    /// let pool = Scheduler::builder().preallocate(10_000).build()?;
    /// assert_eq!(pool.submit(|| 42)?.join()?, 42);
    ///
    /// let refused = Scheduler::builder().preallocate(usize::MAX).build();
    /// assert!(matches!(refused, Err(ConfigError::OutOfMemory(_))));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn preallocate(mut self, tasks: usize) -> Self {
        self.settings.preallocate = tasks;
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
    ///
    /// Any other value also turns off the *nap*. By default, while more than about 40,000 deadlines
    /// pass in a second, a task may wait about 200 µs so that one wake-up serves many.
    pub fn spin(mut self, before_deadline: Duration) -> Self {
        self.pool.spin = before_deadline;
        self
    }

    /// Lets a task be this much later, so that those that follow it share its wake-up. No task is
    /// ever early. The default is zero.
    ///
    /// It does not apply to [`High`](crate::Priority::High) work. It is at most half of the least
    /// [lateness limit](Handle::with_max_lateness) that any handle has had, and so is the nap.
    pub fn coalesce(mut self, within: Duration) -> Self {
        self.settings.patience.coalesce = within;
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

    /// Passes every run through `f`, which calls [`Task::run`] or skips the run. A second call
    /// replaces the first `f`.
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
    ///
    /// Exporting lateness, here with `hdrhistogram`. The task's name or tag can serve as a label. A run
    /// that expires passes no hook, so export [`Metrics::expired`](crate::Metrics::expired) beside it:
    ///
    /// ```
    /// # use std::sync::{Arc, Mutex};
    /// # use std::time::Duration;
    /// # use hdrhistogram::Histogram;
    /// # use tourbillon::Scheduler;
    /// let micros = Arc::new(Mutex::new(Histogram::<u64>::new_with_max(60_000_000, 3)?));
    /// let recorder = micros.clone();
    /// let mut sim = Scheduler::builder()
    ///     .around_task(move |task| {
    ///         let lateness = task.info().lateness().as_micros() as u64;
    ///         recorder.lock().unwrap().saturating_record(lateness);
    ///         task.run();
    ///     })
    ///     .build_simulation()?;
    ///
    /// sim.execute(|| ())?;
    /// sim.stall(Duration::from_micros(750));
    /// sim.step();
    /// assert_eq!(micros.lock().unwrap().value_at_quantile(0.99), 750);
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

    /// Calls `f` once for each run that has lasted `after`, while it is still running. A run that
    /// ends at about that time may be missed. Hosts without threads ignore it.
    ///
    /// The timer thread calls it, so it works when every worker is stuck, and it should be quick. A
    /// time in which the whole process is stopped counts as at most a quarter of `after`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{sync::mpsc, time::Duration};
    /// # use tourbillon::Scheduler;
    /// let (report, reports) = mpsc::channel();
    /// let pool = Scheduler::builder()
    ///     .on_stall(Duration::from_millis(10), move |task| _ = report.send(task.name()))
    ///     .build()?;
    /// let (unblock, blocked) = mpsc::channel::<()>();
    /// pool.named("upload").execute(move || _ = blocked.recv())?;
    /// assert_eq!(reports.recv()?, Some("upload"));
    /// drop(unblock);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_stall(
        mut self,
        after: Duration,
        f: impl Fn(&TaskSnapshot) + Send + Sync + 'static,
    ) -> Self {
        self.settings.stall_after = Some(after);
        self.hooks.on_stall = Hook::new(Box::new(f));
        self
    }

    /// Sets whether a task runs in the `tracing` span that it was submitted in. By default it does.
    /// Without the `tracing` feature this does nothing.
    ///
    /// A periodic task or a [`Timer`](crate::Timer) would keep that span open, so it runs in an `INFO`
    /// span of its own, named `task`, which follows from it. Whatever this setting is, a task's
    /// events go to its submitter's subscriber, if that had one. Tasks that schedule one another stop
    /// inheriting spans before those nest deeply.
    ///
    /// A panic is an `ERROR` event, and a rejection a `WARN` event with a `reason` field. Both have
    /// the target `tourbillon`.
    pub fn propagate_spans(mut self, on: bool) -> Self {
        self.settings.spans = if on { Spans::Propagate } else { Spans::Ignore };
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

    /// Builds a scheduler with threads of its own. They inherit the calling thread's settings.
    ///
    /// # Errors
    ///
    /// If the number of workers or the capacity is out of range, the thread name holds a NUL, there
    /// is no memory to preallocate, or a thread cannot start. No thread is left behind.
    pub fn build(mut self) -> Result<Scheduler, ConfigError> {
        let cores = cores();
        self.settings.shards = ShardCount::for_cores(cores);
        let workers = self.workers.unwrap_or(cores.get().min(MAX_WORKERS));
        check_workers(workers)?;
        check_workers(self.pool.reserved_workers.max(1))?;
        if self.pool.name.contains('\0') {
            return Err(ConfigError::NulInThreadName);
        }
        if self.pool.spin.is_zero() {
            self.settings.patience.nap = NAP;
        }
        let pool = Arc::new(Pool::new(
            workers,
            self.pool.clone(),
            std::mem::take(&mut self.factory),
        ));
        Scheduler::start(
            self.into_handle(pool.clone(), Clock::real(), Threads::Own)?,
            pool,
        )
    }

    /// Builds a scheduler with no threads, for an application's own event loop.
    ///
    /// `wake` is called, on any thread, when the time that [`Driver::next_wake`] last gave has
    /// become too late. It may also be called for nothing, and from inside `next_wake` and
    /// [`run_due`](Driver::run_due), so it must not wait for the loop.
    ///
    /// # Errors
    ///
    /// If the capacity is zero, or there is no memory to preallocate.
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
        mut self,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Driver, ConfigError> {
        self.settings.shards = ShardCount::for_cores(cores());
        let waker = Arc::new(LoopWaker::new(Box::new(wake)));
        let handle = self.into_handle(waker.clone(), Clock::real(), Threads::Borrowed)?;
        Ok(Driver::new(handle, waker))
    }

    /// Builds a scheduler with no threads and a virtual clock, for tests.
    ///
    /// # Errors
    ///
    /// If the capacity is zero, or there is no memory to preallocate.
    pub fn build_simulation(self) -> Result<Simulation, ConfigError> {
        (self.into_handle(Manual, Clock::simulated(), Threads::Borrowed)).map(Simulation::around)
    }

    fn into_handle(
        self,
        host: impl Host + 'static,
        clock: Clock,
        threads: Threads,
    ) -> Result<Handle, ConfigError> {
        let mut settings = Settings {
            threads,
            ..self.settings
        };
        if settings.capacity == 0 {
            return Err(ConfigError::ZeroCapacity);
        }
        if threads == Threads::Borrowed {
            (settings.patience, settings.stall_after) = (Patience::default(), None);
        }
        if threads == Threads::Own && self.pool.reserved_workers > 0 {
            settings.urgent_access = Access::Exclusive;
        }
        // A simulation keeps one seed, as it keeps one shard, so that it is the same in every run.
        if clock.is_real() {
            settings.jitter_seed = RandomState::new().hash_one(());
        }
        if settings.preallocate > 0 {
            let most = PREALLOCATED_SHARDS.max(settings.preallocate / PREALLOCATED_TASKS_PER_SHARD);
            settings.shards = settings.shards.at_most(most);
        }
        settings.jitter_seed = self.jitter_seed.unwrap_or(settings.jitter_seed);
        let engine = Engine::new(Box::new(host), clock, settings, self.hooks)
            .map_err(|_| ConfigError::OutOfMemory(settings.preallocate))?;
        Ok(Handle::new(&Arc::new(engine), Profile::PLAIN))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("workers", &self.workers)
            .field("pool", &self.pool)
            .finish_non_exhaustive()
    }
}
