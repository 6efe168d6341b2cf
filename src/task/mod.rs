//! One task: a single allocation that holds its state, its place in the wheel, and its closure or
//! its result. One-shots, periodic tasks, `Timer`s and async timers differ only in their [`Job`].
//!
//! # Access rules
//!
//! 1. **The allocation** lives while a [`Task`] does. Each one is counted in `refs`, and the last
//!    frees it.
//! 2. **The body** belongs to whoever took the state out of `Pending`, by starting or cancelling
//!    the task. That gives a [`Claim`]. Only giving up the claim makes the task `Pending` again.
//! 3. **The result** stays in the body. The runner gives up its claim by setting `OUTPUT`, and the
//!    [`Joiner`] gives up its interest by clearing `JOINER`. While both bits are set the body is
//!    the joiner's; otherwise whichever of the two came second drops the result.
//! 4. **The ticket** is the right to put the task in a cell, the batch or the ready queue. There is
//!    one [`Ticket`] for each task, and only its holder writes the task's [`Address`].
//! 5. **The annex** is installed at most once, and is freed with the task.

mod id;
mod job;
mod raw;
mod state;
mod waiters;

pub use id::TaskId;
pub(crate) use job::{Alarm, Job, Once, Periodic, Progress, Reusable, Unrun};
pub(crate) use raw::{Claim, Header, Joiner, Label, Task, Ticket};
pub(crate) use state::{AfterCancel, AfterMove, AfterStart, Ending, Replace, Stop};
pub(crate) use waiters::{WaiterKey, Waiters};

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskStatus {
    /// It waits for its deadline or for a worker.
    Pending,
    /// A run has started and not ended.
    Running,
    /// It returned its result.
    Completed,
    /// It was cancelled, or taken out by [`shutdown_now`](crate::Handle::shutdown_now).
    Cancelled,
    /// It ended with a panic.
    Panicked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Once,
    Periodic,
    /// A `Timer`: a task that comes back unarmed after each run.
    Reusable,
    /// An async timer: a waker, which the thread that advances the wheel calls.
    Alarm,
}

impl Kind {
    /// Whether a run may be followed by another.
    #[inline]
    pub(crate) fn recurs(self) -> bool {
        matches!(self, Self::Periodic | Self::Reusable)
    }
}
