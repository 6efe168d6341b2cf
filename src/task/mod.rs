//! One task: a single allocation that holds its state, its place in the wheel, and its closure or
//! its result. One-shots, periodic tasks, `Timer`s and async timers differ only in their [`Job`].
//!
//! A task holds on to its scheduler through a type parameter, its [`Owner`], and knows nothing else
//! about it. [`TaskRef`], [`RunGuard`], [`RawJoinHandle`] and [`Entry`] refer to a task, and stand for
//! the first four rules below.
//!
//! # Access rules
//!
//! 1. **The allocation** lives while a [`TaskRef`] does. Each one is counted in `refs`, and the last
//!    frees the task.
//! 2. **The body** (the closure, and later the result) belongs to the thread that took the state out
//!    of `Pending`, by starting or by cancelling the task. Either gets a [`RunGuard`]. A task
//!    that is `Pending` always holds its closure, and only the guard can make it `Pending` again.
//! 3. **The result** stays in the body. The runner gives up its guard by setting `OUTPUT`, and the
//!    [`RawJoinHandle`] gives up its interest by clearing `JOIN_INTEREST`. While both bits are set
//!    the body is the handle's. Otherwise whichever of the two came second drops the result.
//! 4. **The entry** is the right to put the task in a cell of the wheel or in the run queue. Each
//!    task has one [`Entry`], so it is never in two places.
//! 5. **The owner and the trailer** share one word. The trailer is installed at most once, takes
//!    over the pointer to the owner, and is freed with the task.
//! 6. **Free memory** belongs to one thread's cache, one batch in the depot or one reserve, and
//!    passes between threads only through an atomic exchange.

mod cache;
mod id;
mod job;
mod raw;
mod reserve;
mod stage;
mod state;
mod trailer;
mod waiters;

#[cfg(tourbillon_loom)]
pub use cache::model as cache_model;
pub(crate) use id::AtomicTaskId;
pub use id::TaskId;
pub(crate) use job::{Called, Job, Once, Periodic, SelfArming, TimerJob, UnstartedFn, WakerJob};
pub(crate) use raw::{Entry, Header, Metadata, RawJoinHandle, RunGuard, TaskRef};
pub(crate) use reserve::BlockPool;
pub(crate) use state::{AfterCancel, AfterMove, AfterStart, Ending, Replace, Stop};
pub(crate) use waiters::{Sleeper, WaiterKey, Waiters};

use crate::util::sync::Arc;

/// What a task keeps alive, and reaches its scheduler through.
pub(crate) trait Owner: Send + Sync + Sized + 'static {
    /// The memory that was set aside for this owner's tasks.
    fn reserve(&self) -> Option<&BlockPool>;

    /// Takes back the reference that a task held.
    fn release(this: Arc<Self>);
}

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
    Timer,
    /// An async timer, whose closure is a waker. It needs no worker.
    Waker,
}

impl Kind {
    /// Whether a run may be followed by another.
    #[inline]
    pub(crate) fn recurs(self) -> bool {
        matches!(self, Self::Periodic | Self::Timer)
    }
}

/// Where a task's entry was last put. A cell's location is a hint: whoever follows it checks what
/// is there. `ADOPTED` is exact, since a count of references rests on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location(pub(crate) u32);

impl Location {
    // The wheel gives meaning to all other values, and finds no cell at these.
    pub(crate) const NOWHERE: Self = Self(u32::MAX);
    /// In the run queue, and counted in `Metrics::queued`.
    pub(crate) const QUEUED: Self = Self(u32::MAX - 1);
    /// In the run queue, but cancelled or moved later since, and so not counted.
    pub(crate) const QUEUED_STALE: Self = Self(u32::MAX - 2);
    /// The entry is spent, and the join handle holds its reference.
    const ADOPTED: Self = Self(u32::MAX - 3);

    #[inline]
    pub(crate) fn is_queued(self) -> bool {
        self == Self::QUEUED || self == Self::QUEUED_STALE
    }
}
