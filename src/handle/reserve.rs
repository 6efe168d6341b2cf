//! Backpressure: waiting for capacity instead of being refused.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::{Handle, TaskHandle};
use crate::clock::When;
use crate::engine::{SubmitMode, Waiting};
use crate::error::{RejectReason, Rejected};
use crate::task::Sleeper;
use crate::util::shard::Shard;
use crate::util::sync;

impl Handle {
    /// Waits until there is room for one task, in this handle's groups and in the scheduler.
    ///
    /// Waiters join a line at their first poll and are served in its order, though a plain submission
    /// may overtake them. One whose group is full holds up nobody outside that group. The
    /// scheduler's [policy](crate::WhenFull) does not apply to them.
    ///
    /// Polling takes a lock. While anyone waits, so does whatever frees capacity.
    ///
    /// # Errors
    ///
    /// The future gives [`Shutdown`](RejectReason::Shutdown) once there has been one.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let mut sim = Scheduler::builder().capacity(1).build_simulation()?;
    /// let first = sim.schedule(Duration::from_secs(5), || ())?;
    /// let permit = sim.block_on(sim.reserve())?;
    /// assert!(first.is_finished());
    /// let second = permit.submit(|| 42)?;
    /// assert_eq!(sim.block_on(second)?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reserve(&self) -> Reserve {
        Reserve {
            handle: self.clone(),
            waiting: Waiting::default(),
        }
    }

    /// Blocks for up to `timeout` of real time, as [`reserve`](Self::reserve) waits.
    ///
    /// Inside a task of a [`Driver`](crate::Driver) or a [`Simulation`](crate::Simulation) it does
    /// not wait, since no other task could start meanwhile.
    ///
    /// # Errors
    ///
    /// [`Full`](RejectReason::Full) at the timeout, and [`Shutdown`](RejectReason::Shutdown) once
    /// there has been one.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::builder().workers(1).capacity(2).build()?;
    /// for job in 0..100 {
    ///     pool.reserve_blocking(Duration::from_secs(60))?.submit(move || job * job)?;
    /// }
    /// assert_eq!(pool.metrics().rejected, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reserve_blocking(&self, timeout: Duration) -> Result<Permit, RejectReason> {
        let timeout = if self.engine().holds_up_room(self.scopes()) {
            Duration::ZERO
        } else {
            timeout
        };
        let limit = sync::now().checked_add(timeout);
        let sleeper = Arc::new(Sleeper::default());
        let (waker, mut reserve) = (Waker::from(sleeper.clone()), self.reserve());
        loop {
            match Pin::new(&mut reserve).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending if limit.is_some_and(|limit| limit <= sync::now()) => {
                    return Err(RejectReason::Full);
                }
                Poll::Pending => sleeper.0.park(limit),
            }
        }
    }
}

/// A future that waits for capacity, from [`Handle::reserve`].
///
/// Dropping it gives up its place in the line, and passes on any room that it had been given. One that
/// is kept and no longer polled holds that room.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct Reserve {
    handle: Handle,
    waiting: Waiting,
}

impl Future for Reserve {
    type Output = Result<Permit, RejectReason>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { handle, waiting } = self.get_mut();
        (waiting.poll(handle.shard_ref(), cx.waker())).map_ok(|shard| Permit {
            handle: handle.clone(),
            charged_to: Some(shard),
        })
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        self.waiting.give_up(self.handle.shard_ref());
    }
}

/// Room for one task, from [`Handle::reserve`]. Dropping it gives the room back.
///
/// It counts in [`Metrics::pending`](crate::Metrics::pending), and does not hold up termination. The
/// task gets the settings of the handle that the room was reserved through.
#[derive(Debug)]
#[must_use = "dropping a permit gives its room back"]
pub struct Permit {
    handle: Handle,
    /// Taken by the submission.
    charged_to: Option<Shard>,
}

impl Permit {
    /// Runs `f` as soon as a worker is free, as [`Handle::submit`] does.
    ///
    /// # Errors
    ///
    /// Hands `f` back after a [shutdown](RejectReason::Shutdown), or if there is
    /// [no worker](RejectReason::NoWorker) and none can be started. It is never `Full`.
    pub fn submit<F, T>(self, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spend(When::NOW, f)
    }

    /// Runs `f` after `delay`, as [`Handle::schedule`] does.
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    pub fn schedule<F, T>(self, delay: Duration, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spend(When::After(delay), f)
    }

    /// Runs `f` at `deadline`, as [`Handle::schedule_at`] does.
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    pub fn schedule_at<F, T>(self, deadline: Instant, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spend(When::At(deadline), f)
    }

    fn spend<F, T>(mut self, when: When, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let shard = self.charged_to.take().expect("a permit is spent once");
        self.handle.one_shot(SubmitMode::Reserved(shard), when, f)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(shard) = self.charged_to {
            self.handle.shard_ref().return_reserved(shard);
        }
    }
}
