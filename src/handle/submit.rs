//! The ways to give a scheduler a closure.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{Handle, TaskHandle, Timer};
use crate::clock::{Nanos, When};
use crate::engine::{RawJoinHandle, ShardRef, SubmitMode};
use crate::error::{RejectReason, Rejected};
use crate::repeat::{Repeat, RunContext};
use crate::task::{Job, Once, Periodic, TimerJob};
use crate::util::trace::Spans;

impl Handle {
    /// Runs `f` as soon as a worker is free, with no handle to it.
    ///
    /// It never waits for room, but it is not lock-free: the workers' queue can make it wait briefly
    /// for another thread, and waking a worker may lock a mutex.
    ///
    /// Under [`CallerRuns`](crate::WhenFull::CallerRuns) it may run `f` itself.
    ///
    /// # Errors
    ///
    /// Hands `f` back if the scheduler is [shut down](RejectReason::Shutdown), is
    /// [full](RejectReason::Full), or has [no worker](RejectReason::NoWorker) and cannot start one.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::sync::mpsc;
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::new(1)?;
    /// let (sender, receiver) = mpsc::channel();
    /// pool.execute(move || sender.send("done").unwrap())?;
    /// assert_eq!(receiver.recv()?, "done");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn execute<F>(&self, f: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        let (shard_ref, engine) = (self.shard_ref(), self.engine());
        let now = engine.clock().now();
        match shard_ref.admit(SubmitMode::Immediate) {
            Ok(admission) => {
                let job = Once::new(f, engine.settings().spans);
                ShardRef::launch_detached(shard_ref, admission, job, now);
                Ok(())
            }
            Err(reason) => Err(Rejected::new(reason, f)),
        }
    }

    /// Runs `f` as soon as a worker is free, and returns a handle to its result.
    ///
    /// It can block only as [`execute`](Self::execute) can.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::new(1)?;
    /// assert_eq!(pool.submit(|| 6 * 7)?.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn submit<F, T>(&self, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.one_shot(SubmitMode::Immediate, When::NOW, f)
    }

    /// Runs `f` after `delay`. With a delay above zero this is [lock-free](Self#blocking), and O(1).
    ///
    /// A delay beyond about 290 years never ends, but the task can still be moved or cancelled. Once due,
    /// it waits behind the queued work of its [priority](Self::with_priority), even if it is a timeout.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let task = sim.schedule(Duration::from_secs(10), || "due")?;
    /// assert_eq!(sim.advance(Duration::from_secs(9)), 0);
    /// assert_eq!(sim.advance(Duration::from_secs(1)), 1);
    /// assert_eq!(task.join()?, "due");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn schedule<F, T>(&self, delay: Duration, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.one_shot(SubmitMode::Scheduled, When::After(delay), f)
    }

    /// Runs `f` at `deadline`, or as soon as a worker is free if that has passed.
    ///
    /// With a deadline in the future this is [lock-free](Self#blocking).
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let (clock, deadline) = (sim.handle(), sim.now() + Duration::from_secs(10));
    /// let ran_at = sim.schedule_at(deadline, move || clock.now())?;
    /// assert_eq!(sim.block_on(ran_at)?, deadline);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// An `Instant` ignores changes to the system's clock, and may stand still in a suspend. So for a
    /// wall-clock time, sleep in bounded steps and look at that clock after each. A change then makes
    /// the job at most one step late, and never early:
    ///
    /// ```
    /// # use std::ops::ControlFlow;
    /// # use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    /// # use std::time::{Duration, SystemTime, UNIX_EPOCH};
    /// # use tourbillon::{Handle, RejectReason, Repeat, Simulation, TaskHandle};
    /// const MINUTE: Duration = Duration::from_secs(60);
    ///
    /// fn schedule_on_wall_clock<T: Send + 'static>(
    ///     handle: &Handle,
    ///     wall_clock: impl Fn() -> SystemTime + Send + 'static, // `SystemTime::now`, except in a test
    ///     time: SystemTime,
    ///     mut job: impl FnMut() -> T + Send + 'static,
    /// ) -> Result<TaskHandle<T>, RejectReason> {
    ///     let steps = Repeat::fixed_delay(MINUTE).initial_delay(Duration::ZERO);
    ///     Ok(handle.schedule_loop(steps, move |run| match time.duration_since(wall_clock()) {
    ///         Ok(left) if !left.is_zero() => ControlFlow::Continue(run.next_in(left.min(MINUTE))),
    ///         _ => ControlFlow::Break(job()),
    ///     })?)
    /// }
    ///
    /// static MINUTES_ADDED: AtomicU32 = AtomicU32::new(0);
    /// let mut sim = Simulation::new();
    /// let (clock, start) = (sim.handle(), sim.now());
    /// let wall_clock = move || UNIX_EPOCH + (clock.now() - start) + MINUTE * MINUTES_ADDED.load(Relaxed);
    /// let backup = schedule_on_wall_clock(&sim, wall_clock, UNIX_EPOCH + MINUTE * 180, || "done")?;
    ///
    /// sim.advance(MINUTE * 10);
    /// MINUTES_ADDED.store(60, Relaxed); // the clock is put forward by an hour
    /// assert_eq!(sim.block_on(backup)?, "done");
    /// assert_eq!(sim.now() - start, MINUTE * 120);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn schedule_at<F, T>(&self, deadline: Instant, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.one_shot(SubmitMode::Scheduled, When::At(deadline), f)
    }

    /// Runs `f` after `initial`, and then each `period` from the previous deadline.
    ///
    /// With `initial` above zero this is [lock-free](Self#blocking).
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if `period` is [zero](RejectReason::ZeroPeriod).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let second = Duration::from_secs(1);
    /// sim.schedule_at_fixed_rate(second, second * 10, || println!("tick"))?;
    /// assert_eq!(sim.advance(second * 30), 3); // at 1, 11 and 21 s
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn schedule_at_fixed_rate<F>(
        &self,
        initial: Duration,
        period: Duration,
        f: F,
    ) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.plain_periodic(Repeat::fixed_rate(period).initial_delay(initial), f)
    }

    /// Runs `f` after `initial`, and then `delay` after the end of each run.
    ///
    /// With `initial` above zero this is [lock-free](Self#blocking).
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if `delay` is [zero](RejectReason::ZeroPeriod).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let second = Duration::from_secs(1);
    /// let poll = sim.schedule_with_fixed_delay(second, second * 10, || println!("poll"))?;
    /// sim.stall(second * 35);
    /// assert_eq!(sim.advance(Duration::ZERO), 1); // late, with nothing to make up
    /// assert_eq!(poll.remaining(), Some(second * 10));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn schedule_with_fixed_delay<F>(
        &self,
        initial: Duration,
        delay: Duration,
        f: F,
    ) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.plain_periodic(Repeat::fixed_delay(delay).initial_delay(initial), f)
    }

    /// Runs `f` on the timetable `repeat`, until it is cancelled.
    ///
    /// With the first run in the future this is [lock-free](Self#blocking).
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if the period is [zero](RejectReason::ZeroPeriod).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{sync::mpsc, time::Duration};
    /// # use tourbillon::{Repeat, Simulation};
    /// let mut sim = Simulation::new();
    /// let (sender, runs) = mpsc::channel();
    /// let each_second = Repeat::fixed_rate(Duration::from_secs(1));
    /// sim.schedule_repeating(each_second, move |run| sender.send(run.index()).unwrap())?;
    /// sim.advance(Duration::from_secs(3));
    /// assert_eq!(Vec::from_iter(runs.try_iter()), [0, 1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn schedule_repeating<F>(&self, repeat: Repeat, f: F) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut(&mut RunContext) + Send + 'static,
    {
        self.periodic(repeat, f, |mut f| {
            move |context: &mut RunContext| {
                f(context);
                ControlFlow::Continue(())
            }
        })
    }

    /// Runs `f` on the timetable `repeat`, until it breaks with the task's result.
    ///
    /// With the first run in the future this is [lock-free](Self#blocking).
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if the period is [zero](RejectReason::ZeroPeriod).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{ops::ControlFlow, time::Duration};
    /// # use tourbillon::{Repeat, Simulation};
    /// let mut sim = Simulation::new();
    /// let each_second = Repeat::fixed_delay(Duration::from_secs(1));
    /// let poll = sim.schedule_loop(each_second, |run| match run.index() {
    ///     0..3 => ControlFlow::Continue(()),
    ///     _ => ControlFlow::Break("ready"),
    /// })?;
    /// assert_eq!(sim.advance(Duration::from_secs(60)), 4);
    /// assert_eq!(poll.join()?, "ready");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn schedule_loop<F, T>(&self, repeat: Repeat, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnMut(&mut RunContext) -> ControlFlow<T> + Send + 'static,
        T: Send + 'static,
    {
        self.periodic(repeat, f, |f| f)
    }

    /// Makes an unarmed [`Timer`] that runs `f` each time that it fires.
    ///
    /// It is [lock-free](Self#blocking).
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let timer = sim.timer(|| println!("fired"))?;
    /// assert_eq!(sim.advance(Duration::from_secs(60)), 0);
    /// timer.arm(Duration::from_secs(1));
    /// assert_eq!(sim.advance(Duration::from_secs(60)), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn timer<F>(&self, f: F) -> Result<Timer, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.unarmed(f, |mut f| move |_: &mut RunContext| f())
    }

    /// Makes an unarmed [`Timer`] whose closure can arm it again, with
    /// [`next_in`](RunContext::next_in) or [`next_at`](RunContext::next_at).
    ///
    /// An `arm` or a `disarm` during the run wins over those, and a shutdown or a panic voids them.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let second = Duration::from_secs(1);
    /// let retransmit = sim.timer_with(move |run| {
    ///     if run.index() < 2 {
    ///         run.next_in(second * 2);
    ///     }
    /// })?;
    /// retransmit.arm(second);
    /// assert_eq!(sim.advance(second * 60), 3); // at 1, 3 and 5 s
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn timer_with<F>(&self, f: F) -> Result<Timer, Rejected<F>>
    where
        F: FnMut(&mut RunContext) + Send + 'static,
    {
        let mut runs = 0;
        self.unarmed(f, |mut f| {
            move |context: &mut RunContext| {
                context.set_index(runs);
                runs += 1;
                f(context);
            }
        })
    }

    /// `adapt` is called only once the task is accepted, so that `f` can be handed back as it came.
    fn unarmed<F, G>(&self, f: F, adapt: impl FnOnce(F) -> G) -> Result<Timer, Rejected<F>>
    where
        G: FnMut(&mut RunContext) + Send + 'static,
    {
        let job = |f, spans| TimerJob::new(adapt(f), spans);
        let made = self.joinable(SubmitMode::Timer, Nanos::UNARMED, Nanos::ZERO, f, job);
        made.map(|handle| Timer::new(handle.clone()))
    }

    #[inline]
    pub(super) fn one_shot<F, T>(
        &self,
        mode: SubmitMode,
        when: When,
        f: F,
    ) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let clock = self.engine().clock();
        let now = clock.now();
        let deadline = when.deadline(clock.origin, now);
        (self.joinable(mode, deadline, now, f, Once::new)).map(TaskHandle::new)
    }

    fn plain_periodic<F>(&self, repeat: Repeat, f: F) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.periodic(repeat, f, |mut f| {
            move |_: &mut RunContext| {
                f();
                ControlFlow::Continue(())
            }
        })
    }

    /// `adapt` is as for [`Self::unarmed`].
    fn periodic<F, G, T>(
        &self,
        repeat: Repeat,
        f: F,
        adapt: impl FnOnce(F) -> G,
    ) -> Result<TaskHandle<T>, Rejected<F>>
    where
        G: FnMut(&mut RunContext) -> ControlFlow<T> + Send + 'static,
        T: Send + 'static,
    {
        let engine = self.engine();
        if repeat.has_zero_period() {
            return Err(Rejected::new(
                self.shard_ref().reject(RejectReason::ZeroPeriod),
                f,
            ));
        }
        let now = engine.clock().now();
        let plan = engine.plan(repeat, now);
        let first = plan.deadline();
        let job = |f, spans| Periodic::new(adapt(f), plan, spans);
        (self.joinable(SubmitMode::Scheduled, first, now, f, job)).map(TaskHandle::new)
    }

    #[inline]
    fn joinable<F, J: Job>(
        &self,
        mode: SubmitMode,
        deadline: Nanos,
        now: Nanos,
        f: F,
        job: impl FnOnce(F, Spans) -> J,
    ) -> Result<RawJoinHandle<J::Output>, Rejected<F>> {
        let shard_ref = self.shard_ref();
        match shard_ref.admit(mode) {
            Ok(admission) => {
                let job = job(f, shard_ref.engine.settings().spans);
                Ok(ShardRef::launch(shard_ref, admission, job, (deadline, now)))
            }
            Err(reason) => Err(Rejected::new(reason, f)),
        }
    }
}
