//! What a submitter holds of its task.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::clock::When;
use crate::engine::{Engine, Moved, RawJoinHandle, TaskRef};
use crate::error::JoinError;
use crate::task::{Ending, Replace, TaskId, TaskStatus, WaiterKey};
use crate::util::sync::lock;

/// The methods that a [`TaskHandle`] and a [`TaskControl`] both have.
macro_rules! control_methods {
    () => {
        /// The task's id, which the hooks see too.
        pub fn id(&self) -> TaskId {
            self.task.id()
        }

        /// Cancels the task. Returns true to one caller only, and only if no run will start again.
        ///
        /// A waiting task's closure is dropped before this returns. A one-shot that is running
        /// goes on, with [`stop_requested`](crate::stop_requested) raised, and this returns false.
        /// A periodic task that is running finishes that run, and then ends as cancelled.
        ///
        /// It is [lock-free](crate::Handle#blocking), and O(1) outside a group.
        #[inline]
        pub fn cancel(&self) -> bool {
            engine(&self.task).cancel(&self.task)
        }

        /// Moves the next run to `delay` from now, earlier or later. A periodic task starts a new
        /// grid there. Returns false if a one-shot has started, or any task has ended.
        ///
        /// It is [lock-free](crate::Handle#blocking), and O(1).
        #[inline]
        pub fn reschedule(&self, delay: Duration) -> bool {
            reschedule(&self.task, When::After(delay), Replace::Any)
        }

        /// Moves the next run to `deadline`, as [`reschedule`](Self::reschedule) does.
        #[inline]
        pub fn reschedule_at(&self, deadline: Instant) -> bool {
            reschedule(&self.task, When::At(deadline), Replace::Any)
        }

        /// The time until the next run is due, while the task is [pending](TaskStatus::Pending).
        pub fn remaining(&self) -> Option<Duration> {
            let deadline = self.task.state().deadline()?;
            Some(deadline.since(engine(&self.task).clock().now()))
        }

        /// Where the task is in its life.
        pub fn status(&self) -> TaskStatus {
            self.task.state().status()
        }

        /// Whether the task has ended, so that joining it would not block.
        pub fn is_finished(&self) -> bool {
            is_finished(&self.task)
        }

        /// Blocks for up to `timeout` of real time, and returns whether the task has ended.
        ///
        /// It does not wait where [`TaskHandle::join`] would panic.
        pub fn wait_timeout(&self, timeout: Duration) -> bool {
            wait(&self.task, timeout).unwrap_or(false)
        }

        /// A way to cancel, move or watch the task, that can be cloned and shared.
        pub fn control(&self) -> TaskControl {
            TaskControl {
                task: TaskRef::clone(&self.task),
            }
        }
    };
}

#[inline]
pub(super) fn engine(task: &TaskRef) -> &Engine {
    &task
        .owner()
        .expect("a task with a handle has an owner")
        .engine
}

#[inline]
pub(super) fn reschedule(task: &TaskRef, when: When, replace: Replace) -> bool {
    let engine = engine(task);
    engine.reschedule(task, engine.clock().deadline(when), replace) != Moved::TooLate
}

#[inline]
fn is_finished(task: &TaskRef) -> bool {
    task.state().ending().is_some()
}

/// Returns whether the task ended in time, or why it never would have.
fn wait(task: &TaskRef, timeout: Duration) -> Result<bool, &'static str> {
    if is_finished(task) {
        return Ok(true);
    }
    // A task that another thread is cancelling will end whatever this one is in the middle of.
    let deadlock = engine(task).deadlock(task);
    match deadlock.filter(|_| task.state().status() != TaskStatus::Cancelled) {
        Some(cause) => Err(cause),
        None => Ok(task.trailer().waiters.block(timeout, || is_finished(task))),
    }
}

fn describe(task: &TaskRef, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.debug_struct(name)
        .field("id", &task.id())
        .field("status", &task.state().status())
        .finish()
}

/// A submitted task and its result, which can be joined or awaited.
///
/// Dropping it leaves the task scheduled. See [`cancel_on_drop`](Self::cancel_on_drop).
///
/// [`join`](Self::join) and [`wait_timeout`](Self::wait_timeout) block. Polling or dropping the
/// handle may briefly lock the task's list of waiters. Reading the task's state takes no lock.
///
/// # Panics
///
/// If it is polled again after it has given the task's value or its panic.
///
/// # Examples
///
/// Moving a task, and taking its result:
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, TaskStatus};
/// let mut sim = Simulation::new();
/// let task = sim.schedule(Duration::from_secs(60), || 42)?;
/// assert!(task.reschedule(Duration::from_secs(5)));
/// assert_eq!(task.remaining(), Some(Duration::from_secs(5)));
///
/// sim.advance(Duration::from_secs(5));
/// assert_eq!(task.status(), TaskStatus::Completed);
/// assert_eq!(task.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Giving up on one:
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Scheduler;
/// let pool = Scheduler::new(1)?;
/// let task = pool.schedule(Duration::from_secs(3600), || 42)?;
/// assert!(!task.wait_timeout(Duration::from_millis(1)));
/// assert!(task.cancel());
/// assert!(task.join().unwrap_err().is_cancelled());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TaskHandle<T> {
    task: RawJoinHandle<T>,
}

impl<T> TaskHandle<T> {
    #[inline]
    pub(super) fn new(task: RawJoinHandle<T>) -> Self {
        Self { task }
    }

    control_methods!();

    /// Makes dropping the handle cancel the task.
    pub fn cancel_on_drop(self) -> CancelGuard<T> {
        CancelGuard(Some(self))
    }

    /// Blocks until the task has ended, and returns its result.
    ///
    /// It waits in real time, and never advances a [`Driver`](crate::Driver) or a
    /// [`Simulation`](crate::Simulation).
    ///
    /// # Errors
    ///
    /// If the task was [cancelled](JoinError::is_cancelled) or [panicked](JoinError::is_panic).
    ///
    /// # Panics
    ///
    /// If the wait could never end: when a task joins itself, or an unfinished task of its own
    /// `Driver` or `Simulation`. Also if the result has already been taken by awaiting the handle.
    #[track_caller]
    pub fn join(mut self) -> Result<T, JoinError> {
        if let Err(cause) = wait(&self.task, Duration::MAX) {
            panic!("{cause}");
        }
        self.take_result().expect("the wait has no limit")
    }

    pub(super) fn take_result(&mut self) -> Option<Result<T, JoinError>> {
        const TAKEN: &str = "the task's result has already been taken";
        Some(match self.task.state().ending()? {
            Ending::Completed => Ok(self.task.take_output().expect(TAKEN)),
            Ending::Panicked => {
                let payload = lock(&self.task.trailer().panic).take();
                Err(JoinError::panicked(payload.expect(TAKEN)))
            }
            Ending::Cancelled => Err(JoinError::cancelled()),
            Ending::Abandoned => Err(JoinError::abandoned()),
            Ending::Expired => Err(JoinError::expired()),
        })
    }

    /// Sets the waker to call when the task ends. If it has ended, that may happen at once.
    pub(super) fn set_waker(&self, waker: Option<Waker>) {
        let waiters = &self.task.trailer().waiters;
        waiters.set(WaiterKey::JOIN_HANDLE, waker, || self.is_finished());
    }
}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_finished() {
            self.set_waker(Some(cx.waker().clone()));
        }
        self.take_result().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for TaskHandle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.task.existing_trailer().is_some() {
            self.set_waker(None);
        }
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.task, "TaskHandle", f)
    }
}

/// Cancels, moves or watches a task, without the right to its result.
///
/// # Examples
///
/// ```
/// # use std::{thread, time::Duration};
/// # use tourbillon::{Simulation, TaskStatus};
/// let sim = Simulation::new();
/// let task = sim.schedule(Duration::from_secs(60), || 42)?;
/// let control = task.control();
/// assert!(thread::spawn(move || control.cancel()).join().unwrap());
/// assert_eq!(task.status(), TaskStatus::Cancelled);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct TaskControl {
    task: TaskRef,
}

impl TaskControl {
    control_methods!();
}

impl fmt::Debug for TaskControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.task, "TaskControl", f)
    }
}

/// A [`TaskHandle`] that cancels its task when it is dropped.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Simulation;
/// let mut sim = Simulation::new();
/// let second = Duration::from_secs(1);
/// let heartbeat = sim.schedule_at_fixed_rate(second, second, || ())?.cancel_on_drop();
/// assert_eq!(sim.advance(second * 3), 3);
/// drop(heartbeat);
/// assert_eq!(sim.advance(second * 3), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping the guard cancels the task"]
pub struct CancelGuard<T>(Option<TaskHandle<T>>);

const HELD: &str = "only `into_inner` takes the handle, and it consumes the guard";

impl<T> CancelGuard<T> {
    /// Gives the handle back, and leaves the task scheduled.
    pub fn into_inner(mut self) -> TaskHandle<T> {
        self.0.take().expect(HELD)
    }
}

impl<T> Deref for CancelGuard<T> {
    type Target = TaskHandle<T>;

    fn deref(&self) -> &TaskHandle<T> {
        self.0.as_ref().expect(HELD)
    }
}

impl<T> Future for CancelGuard<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(self.0.as_mut().expect(HELD)).poll(cx)
    }
}

impl<T> Drop for CancelGuard<T> {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.cancel();
        }
    }
}

impl<T> fmt::Debug for CancelGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.task, "CancelGuard", f)
    }
}
