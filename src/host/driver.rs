//! The host for an application's own event loop.

use std::time::{Duration, Instant};

use super::owns_handle;
use crate::clock::Nanos;
use crate::engine::{MOST_RELEASED, Panics, Ran, Role, enter};
use crate::handle::Handle;

/// A scheduler with no threads: the application's loop runs its tasks, in real time.
///
/// [`Builder::build_driver`](crate::Builder::build_driver) makes one. The loop calls
/// [`run_due`](Self::run_due), and then sleeps until [`next_wake`](Self::next_wake) or until the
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
///     driver.run_due(64);
/// }
/// assert_eq!(task.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Driver {
    handle: Handle,
}

owns_handle!(Driver);

impl Driver {
    pub(super) fn new(handle: Handle) -> Self {
        Self { handle }
    }

    /// Runs up to `limit` due tasks on this thread, and returns how many it ran.
    ///
    /// Tasks that come due meanwhile are run too, so `limit` is what bounds the call. Async timers
    /// that are due are woken, and do not count.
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
        let engine = &**self.engine();
        enter(engine, Role::Host, || {
            let mut ran = 0;
            loop {
                let mut now = engine.clock.now();
                let mut released = 0;
                if engine.next_turn() <= now {
                    let due = engine.turn().advance(now);
                    released = due.alarms.len();
                    engine.fire(due.alarms, now);
                }
                match (ran < limit).then(|| engine.ready.pop_in_order()).flatten() {
                    Some(ticket) => match engine.run(ticket, &mut now, Panics::Keep) {
                        Ran::No => {}
                        Ran::Yes | Ran::Panicking(_) => ran += 1,
                    },
                    // A crowd of async timers may stand in front of a task that is due.
                    None if released == MOST_RELEASED => {}
                    None => return ran,
                }
            }
        })
    }

    /// When to call [`run_due`](Self::run_due) next, or `None` if there is no need to.
    ///
    /// It is never later than the next deadline, and is in the past while a task is due. It can be
    /// earlier, a few times for each deadline, when the wheel has timers to move down a level.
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
        engine.turn().prepare(engine.clock.now());
        let next = match engine.ready.is_empty() {
            true => engine.next_turn(),
            false => Nanos::ZERO,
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
        self.next_wake().map(|wake| wake - self.now())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.engine().stop_and_discard();
    }
}
