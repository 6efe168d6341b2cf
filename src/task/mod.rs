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
//! 4. **The entry** is the right to make the task wait, in a cell of the wheel or in the workers'
//!    queue. Each task has one [`Entry`], so it never waits in two places. In the queue the entry
//!    takes the form of a [`Ticket`] in the task's header, which any thread can take back.
//! 5. **The owner and the trailer** share one word. The trailer is installed at most once, takes
//!    over the pointer to the owner, and is freed with the task.
//! 6. **A block of a page** belongs to whoever cleared its bit in the page's word, or was handed it by
//!    them. The page lives while any bit is clear, and a reserve's page as long as the reserve.

mod id;
mod job;
mod kind;
mod pages;
mod raw;
mod stage;
mod state;
mod trailer;
mod waiters;

use std::cell::Cell;
use std::time::Duration;

pub use id::TaskId;
pub(crate) use job::{Job, Once, Periodic, TimerJob, UnstartedFn, WakerJob};
pub(crate) use kind::{AfterShutdown, AtShutdown, Kind};
pub(crate) use pages::Reserve;
#[cfg(tourbillon_loom)]
pub use pages::model as pages_model;
pub(crate) use raw::{Address, Entry, Header, Metadata, RawJoinHandle, RunGuard, TaskRef};
pub(crate) use state::{AfterCancel, AfterMove, AfterStart, Ending, Replace, Stop};
pub(crate) use waiters::{Sleeper, WaiterKey, Waiters};

use crate::util::sync::thread_local;

/// What a task keeps alive, and reaches its scheduler through.
pub(crate) trait Owner: Send + Sync + Sized + 'static {
    /// The memory that was set aside for this owner's tasks.
    fn reserve(&self) -> Option<&Reserve>;

    /// How long after their deadlines this owner's tasks may still start.
    fn max_lateness(&self) -> Option<Duration> {
        None
    }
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

/// Where a task's entry was last put: a cell, which is only a hint, or a [`Ticket`], which is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location(pub(crate) u32);

impl Location {
    /// The wheel gives meaning to the values below this, and those above it are tickets.
    pub(crate) const NOWHERE: Self = Self(u32::MAX >> 1);

    #[inline]
    fn ticket(self) -> Option<Ticket> {
        (self.0 > Self::NOWHERE.0).then_some(Ticket(self.0))
    }
}

/// Names one stay of a task in the workers' queue, and the lane that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u32);

impl Ticket {
    const LANE_BITS: u32 = 4;

    /// Two tickets of one task are seldom equal. If they are, a sweep keeps one item too many.
    #[inline]
    pub(crate) fn new(lane: u8) -> Self {
        thread_local! {
            static SERIAL: Cell<u32> = const { Cell::new(0) };
        }
        let serial = SERIAL.with(|serial| serial.replace(serial.get().wrapping_add(1)));
        let serial = serial << Self::LANE_BITS;
        Self(!Location::NOWHERE.0 | serial | u32::from(lane))
    }

    #[inline]
    pub(crate) fn lane(self) -> u8 {
        (self.0 % (1 << Self::LANE_BITS)) as u8
    }
}
