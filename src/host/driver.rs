//! The host for an application's own event loop.

use std::fmt;
use std::time::{Duration, Instant};

use super::owns_handle;
use crate::clock::Nanos;
use crate::engine::{
    Engine, Hook, Host, Next, Priority, Ran, Role, RunSlot, Runner, RunnerKind, Slice, Wanted,
    enter,
};
use crate::handle::Handle;
use crate::util::sync::Arc;

/// The callback that wakes the application's loop.
pub(super) struct LoopWaker(pub(super) Hook<dyn Fn() + Send + Sync>);

impl Host for LoopWaker {
    /// Asks for a poll, so that the loop is woken once and not for each task.
    fn task_queued(&self, engine: &Engine, _: Priority) {
        engine.notify(engine.timers.poll_by(Nanos::ZERO));
    }

    fn wake(&self, engine: &Engine) {
        engine.callback(|| drop(self.0.with(|wake| wake())));
    }

    fn terminated(&self, engine: &Engine) {
        self.wake(engine);
        self.0.retire();
    }
}

/// What one step of the loop came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    RanTask,
    /// It woke an async timer, or dropped an entry, or there is more to release.
    Worked,
    /// A run of a periodic task or a `Timer`, queued since this time, was too late to start.
    LostRun(Nanos),
    /// Nothing that is wanted is due.
    Idle,
}

/// A scheduler with no threads: the application's loop runs its tasks, in real time.
///
/// [`Builder::build_driver`](crate::Builder::build_driver) makes one. The loop calls
/// [`run_for`](Self::run_for), and then sleeps until [`next_wake`](Self::next_wake) or until the
/// `wake` callback is called. It derefs to [`Handle`], and dropping it cancels every task.
///
/// Its own methods never wait for a deadline. They take locks that a shutdown or a full scheduler's
/// policy on another thread can hold.
///
/// # Examples
///
/// ```
/// # use std::{thread, time::Duration};
/// # use tourbillon::Scheduler;
/// let event_loop = thread::current();
/// let mut driver = Scheduler::builder().build_driver(move || event_loop.unpark())?;
/// let task = driver.schedule(Duration::from_millis(5), || 42)?;
/// while !task.is_finished() {
///     driver.next_timeout().map_or_else(thread::park, thread::park_timeout);
///     driver.run_for(Duration::from_millis(1));
/// }
/// assert_eq!(task.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Driver {
    handle: Handle,
    slot: Arc<RunSlot>,
}

owns_handle!(Driver);

impl Driver {
    pub(super) fn new(handle: Handle) -> Self {
        let slot = handle.engine().register_runner();
        Self { handle, slot }
    }

    /// Runs due tasks, wakes due async timers and does the wheel's chores, until none is left or
    /// `budget` is spent. Returns how many tasks it ran.
    ///
    /// However much is waiting, it overruns by at most the task or waker in progress and a few
    /// microseconds of its own. It makes some progress even with a budget of zero. If it leaves any
    /// work, [`next_wake`](Self::next_wake) is not in the future. Tasks and async timers take their
    /// turns in the order in which they came due.
    ///
    /// A task's panic does not come out of this call: it goes to the task's handle and to `on_panic`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let mut driver = Scheduler::builder().build_driver(|| ())?;
    /// for _ in 0..3 {
    ///     driver.execute(|| ())?;
    /// }
    /// assert_eq!(driver.run_for(Duration::ZERO), 1);
    /// assert_eq!(driver.run_for(Duration::from_secs(60)), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_for(&mut self, budget: Duration) -> usize {
        let engine = self.engine();
        let (mut now, mut ran) = (engine.clock.now(), 0);
        let end = now.after(budget);
        enter(engine, Role::Host, || {
            loop {
                let step = self.step(now, Wanted::Anything);
                ran += usize::from(step == Step::RanTask);
                now = engine.clock.now();
                if now >= end || (step == Step::Idle && engine.timers.next_poll() > now) {
                    return ran;
                }
            }
        })
    }

    /// Runs up to `limit` due tasks on this thread, and returns how many it ran.
    ///
    /// It returns less than `limit` only if no task is due, or if a periodic run or a `Timer` both
    /// comes due and expires during the call. So `limit` bounds the tasks, but not the time: on the way
    /// to them it also wakes async timers, drops cancelled tasks and sorts whatever came due while the
    /// loop was away. [`run_for`](Self::run_for) bounds all of that.
    ///
    /// An async timer is woken once the tasks that were due before it have run. A `limit` of zero
    /// wakes all that are due.
    ///
    /// A task's panic does not come out of this call: it goes to the task's handle and to `on_panic`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Scheduler;
    /// let mut driver = Scheduler::builder().build_driver(|| ())?;
    /// for _ in 0..3 {
    ///     driver.execute(|| ())?;
    /// }
    /// assert_eq!(driver.run_due(2), 2);
    /// assert_eq!(driver.run_due(2), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_due(&mut self, limit: usize) -> usize {
        let engine = self.engine();
        let (start, mut ran) = (engine.clock.now(), 0);
        enter(engine, Role::Host, || {
            loop {
                let wanted = match limit {
                    0 => Wanted::AllWakers,
                    _ if ran == limit => Wanted::LeadingWakers,
                    _ => Wanted::Anything,
                };
                match self.step(engine.clock.now(), wanted) {
                    Step::RanTask => ran += 1,
                    // A periodic task may be late for every run, and would never use up the limit.
                    Step::LostRun(since) if since > start => break,
                    Step::Worked | Step::LostRun(_) => {}
                    Step::Idle => break,
                }
            }
            let (mut poller, now) = (engine.timers.lock(), engine.clock.now());
            poller.pay_for_growth(now);
            engine.notify(poller.finish(now));
        });
        ran
    }

    /// Polls the wheel for one small slice if that is due, and then does the one thing that is next.
    fn step(&self, now: Nanos, wanted: Wanted) -> Step {
        let engine = &**self.engine();
        let released = self.poll(now, Slice::SMALL);
        let runner = Runner {
            engine,
            slot: &self.slot,
            kind: RunnerKind::Caller,
        };
        match engine.next_inline(released, wanted) {
            Next::Task(entry, since) => {
                let recurs = entry.kind().recurs();
                match runner.run(entry, now) {
                    Ran::Yes | Ran::Panicking(_) => Step::RanTask,
                    Ran::Expired if recurs => Step::LostRun(since),
                    Ran::Expired | Ran::No => Step::Worked,
                }
            }
            Next::Waker(entry) => {
                engine.wake_sleep(entry, now);
                Step::Worked
            }
            Next::Poll => Step::Worked,
            Next::Nothing if released <= now => Step::Worked,
            Next::Nothing | Next::Unwanted => Step::Idle,
        }
    }

    /// Returns a time before which everything has left the wheel.
    fn poll(&self, now: Nanos, slice: Slice) -> Nanos {
        let engine = self.engine();
        if engine.timers.next_poll() > now {
            return Nanos(now.0 + 1);
        }
        let mut poller = engine.timers.lock();
        let released = engine.release_due(&mut poller, now, slice);
        engine.notify(poller.finish(now));
        released
    }

    /// When to call [`run_for`](Self::run_for) or [`run_due`](Self::run_due) next, or `None` if
    /// there is no need to.
    ///
    /// It is never later than the next deadline, and is in the past while a task is due. It can be
    /// earlier, a few times for each deadline, when the wheel has timers to cascade. Its own cost
    /// is bounded.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let mut driver = Scheduler::builder().build_driver(|| ())?;
    /// assert_eq!(driver.next_wake(), None);
    /// let deadline = driver.now() + Duration::from_secs(60);
    /// driver.schedule_at(deadline, || ())?;
    /// assert!(driver.next_wake().is_some_and(|wake| wake <= deadline));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn next_wake(&mut self) -> Option<Instant> {
        let engine = self.engine();
        let (mut poller, now) = (engine.timers.lock(), engine.clock.now());
        engine.release_due(&mut poller, now, Slice::CHORES_ONLY);
        engine.notify(poller.finish(now));
        let next = match engine.queue.has_any_task() || engine.queue.has_waker() {
            true => Nanos::ZERO,
            false => engine.timers.next_poll(),
        };
        engine.clock.wait_limit(next)
    }

    /// [`next_wake`](Self::next_wake) as a time from now, which is what a poller takes.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let mut driver = Scheduler::builder().build_driver(|| ())?;
    /// driver.execute(|| ())?;
    /// assert_eq!(driver.next_timeout(), Some(Duration::ZERO));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn next_timeout(&mut self) -> Option<Duration> {
        self.next_wake()
            .map(|wake| wake.saturating_duration_since(self.now()))
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver")
            .field("handle", &self.handle)
            .finish_non_exhaustive()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.engine().stop_and_discard();
    }
}
