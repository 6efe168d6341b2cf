//! The host for an application's own event loop.

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::owns_handle;
use crate::clock::Nanos;
use crate::engine::{Engine, Host, Role, Runner, RunnerKind, Step, Wanted, enter};
use crate::handle::Handle;
use crate::observe::Hook;
use crate::queue::{LaneId, Tier};
use crate::util::sync::{Arc, AtomicBool, fence};
use crate::wheel::{Locking, Slice};

/// The callback that wakes the application's loop.
pub(super) struct LoopWaker {
    callback: Hook<dyn Fn() + Send + Sync>,
    /// The loop may be asleep, and has not been told of a queued task. It is told of the first only.
    awaits_work: AtomicBool,
}

impl LoopWaker {
    pub(super) fn new(callback: Box<dyn Fn() + Send + Sync>) -> Self {
        Self {
            callback: Hook::new(callback),
            awaits_work: AtomicBool::new(true),
        }
    }
}

impl Host for Arc<LoopWaker> {
    fn work_queued(&self, engine: &Engine, _: LaneId) {
        if self.awaits_work.load(Relaxed) && self.awaits_work.swap(false, Relaxed) {
            self.wake(engine);
        }
    }

    fn wake(&self, engine: &Engine) {
        engine.callback(|| drop(self.callback.with(|wake| wake())));
    }

    fn terminated(&self, engine: &Engine) {
        self.wake(engine);
        self.callback.retire();
    }
}

/// A scheduler with no threads: the application's loop runs its tasks, in real time.
///
/// [`Builder::build_driver`](crate::Builder::build_driver) makes one. The loop calls
/// [`run_for`](Self::run_for), and then sleeps until [`next_wake`](Self::next_wake) or until the
/// `wake` callback is called. It derefs to [`Handle`], and dropping it cancels every task.
///
/// Its own methods never wait for a deadline. They take locks that another thread can hold for a
/// few microseconds at a time, such as in a shutdown or in [`tasks`](Handle::tasks).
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
    waker: Arc<LoopWaker>,
    runner: Runner,
}

owns_handle!(Driver);

impl Driver {
    pub(super) fn new(handle: Handle, waker: Arc<LoopWaker>) -> Self {
        let runner = handle.engine().register_runner(RunnerKind::Caller);
        Self {
            handle,
            waker,
            runner,
        }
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
        let (engine, runner) = (self.handle.engine(), &mut self.runner);
        let (mut now, mut ran) = (engine.clock().now(), 0);
        let end = now.after(budget);
        enter(engine, Role::Host, || {
            loop {
                let step = step(engine, runner, now, Wanted::Anything);
                ran += usize::from(matches!(step, Step::Ran));
                now = engine.clock().now();
                let is_idle = matches!(step, Step::Idle | Step::Unwanted);
                if now >= end || (is_idle && engine.next_poll() > now) {
                    break;
                }
            }
        });
        self.waker.awaits_work.store(true, Relaxed);
        ran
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
        let (engine, runner) = (self.handle.engine(), &mut self.runner);
        let (start, mut ran) = (engine.clock().now(), 0);
        enter(engine, Role::Host, || {
            loop {
                let wanted = match limit {
                    0 => Wanted::AllWakers,
                    _ if ran == limit => Wanted::LeadingWakers,
                    _ => Wanted::Anything,
                };
                match step(engine, runner, engine.clock().now(), wanted) {
                    Step::Ran => ran += 1,
                    // A periodic task may be late for every run, and would never use up the limit.
                    Step::LostRun(since) if since > start => break,
                    Step::Idle | Step::Unwanted => break,
                    _ => {}
                }
            }
            engine.pay_for_growth();
        });
        self.waker.awaits_work.store(true, Relaxed);
        ran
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
        for tier in Tier::ALL {
            engine.poll(
                tier,
                engine.clock().now(),
                Slice::CHORES_ONLY,
                Locking::Wait,
            );
        }
        self.waker.awaits_work.store(true, Relaxed);
        // With the fence in `Engine::announce`: that thread wakes the loop, or this finds its task.
        fence(SeqCst);
        // The plan first: a thread that has put it off has queued what was due.
        let next_poll = engine.next_poll();
        match engine.has_work_in(&Tier::ALL) {
            true => engine.clock().wait_limit(Nanos::ZERO),
            false => engine.clock().wait_limit(next_poll),
        }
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

/// Polls for one small slice if that is due, and then does the one thing that is next.
fn step(engine: &Engine, runner: &mut Runner, now: Nanos, wanted: Wanted) -> Step {
    engine.shed_if_due(now, || ());
    let is_behind = |tier| engine.poll_if_due(tier, now, Slice::SMALL) <= now;
    if is_behind(Tier::Urgent) {
        let is_queued = engine.has_work_in(&[Tier::Urgent]);
        return match is_queued.then(|| engine.step(runner, now, wanted, || ())) {
            None | Some(Step::Idle) => Step::Again,
            Some(step) => step,
        };
    }
    let may_have_more = is_behind(Tier::Ordinary);
    match engine.step(runner, now, wanted, || ()) {
        Step::Idle if may_have_more => Step::Again,
        step => step,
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
