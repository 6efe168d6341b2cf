//! The workers' queue: due tasks and async timers, in [`Lane`]s.
//!
//! A lane holds [`Item`]s, and an item names its task's [`Ticket`]. An item cannot be taken out of the
//! middle of a lane without a lock, but its ticket can be taken back. That is what a cancel does, and
//! so does a move to a later time. The item is then *dead*: whoever pops it drops it, and a lane that
//! is half dead is swept.

mod backlog;
mod lane;

use std::sync::atomic::Ordering::Relaxed;

use self::backlog::Bounds;
pub(crate) use self::lane::{Lane, Sweep};
use crate::clock::Nanos;
use crate::task::{Entry, Owner, TaskRef, Ticket};
use crate::util::OutOfMemory;
use crate::util::sync::{AtomicBool, scaled};

/// So many dead items, 150 KiB with their tasks, may wait in each lane for a worker to drop them.
const MIN_DEAD: usize = scaled(2048, 1);

/// Which of the due tasks a free worker takes first. See [`with_priority`](crate::Handle::with_priority).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Runs when no other task is waiting for a worker, which under load may be never.
    Low,
    /// What tasks have unless their handle says otherwise.
    #[default]
    Normal,
    /// Runs before the others, and also on the
    /// [`high_priority_workers`](crate::Builder::high_priority_workers).
    High,
}

impl Priority {
    pub(crate) const DESCENDING: [Self; 3] = [Self::High, Self::Normal, Self::Low];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LaneId {
    /// Tasks that wait for a worker.
    Tasks(Priority),
    /// On a host without threads: tasks that were submitted as due while earlier ones were still in
    /// the wheel. A poll moves each one on when it has released those.
    Deferred(Priority),
    /// Async timers.
    Wakers,
}

impl LaneId {
    /// In the order of their indexes.
    pub(crate) const ALL: [Self; 7] = {
        use {LaneId::*, Priority::*};
        [
            Tasks(Low),
            Tasks(Normal),
            Tasks(High),
            Deferred(Low),
            Deferred(Normal),
            Deferred(High),
            Wakers,
        ]
    };

    #[inline]
    fn index(self) -> u8 {
        match self {
            Self::Tasks(priority) => priority as u8,
            Self::Deferred(priority) => 3 + priority as u8,
            Self::Wakers => 6,
        }
    }
}

/// What a search of a lane goes by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum By {
    Deadline,
    /// One-shots come first.
    OneShot,
}

impl By {
    const ALL: [Self; 2] = [Self::Deadline, Self::OneShot];
}

/// One stay of a task in a lane.
pub(crate) struct Item<O: Owner> {
    task: TaskRef<O>,
    ticket: Ticket,
    /// When the task came due, or was submitted if that was later.
    pub(crate) since: Nanos,
}

impl<O: Owner> Item<O> {
    /// Hands the entry back if its task has been cancelled, or moved to after `now`.
    #[inline]
    pub(crate) fn new(
        entry: Entry<O>,
        lane: LaneId,
        since: Nanos,
        now: Nanos,
    ) -> Result<Self, Entry<O>> {
        let ticket = Ticket::new(lane.index());
        let task = entry.into_queued(ticket, now)?;
        Ok(Self {
            task,
            ticket,
            since,
        })
    }

    /// The task, unless this item is dead.
    pub(crate) fn live_task(&self) -> Option<&TaskRef<O>> {
        (self.task.ticket() == Some(self.ticket)).then_some(&self.task)
    }

    /// Where each kind of search puts this item. A dead one is never found.
    fn ranks(&self) -> Bounds {
        let Some(deadline) = self.live_task().and_then(|task| task.state().deadline()) else {
            return By::ALL.map(|_| Nanos::NEVER);
        };
        By::ALL.map(|by| match by {
            By::Deadline => deadline,
            By::OneShot if self.task.kind().is_one_shot => Nanos::ZERO,
            By::OneShot => Nanos::NEVER,
        })
    }

    fn prefetch(&self) {
        self.task.address().prefetch();
    }
}

pub(crate) struct Queue<O: Owner> {
    lanes: Box<[Lane<O>]>,
    /// No worker will come again, so whoever pushes must empty the lanes.
    is_closed: AtomicBool,
}

impl<O: Owner> Queue<O> {
    /// A queue that holds `preallocate` items without calling the allocator, of which up to `deferred`
    /// may be in the lanes of that name.
    pub(crate) fn new(preallocate: usize, deferred: usize) -> Result<Self, OutOfMemory> {
        let lane = |id| match id {
            LaneId::Deferred(_) => Lane::new(deferred, MIN_DEAD),
            _ => Lane::new(preallocate, MIN_DEAD),
        };
        let lanes = LaneId::ALL.into_iter().map(lane);
        Ok(Self {
            lanes: lanes.collect::<Result<_, _>>()?,
            is_closed: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(crate) fn lane(&self, id: LaneId) -> &Lane<O> {
        &self.lanes[usize::from(id.index())]
    }

    /// The lane that a ticket was made for.
    pub(crate) fn lane_of(&self, ticket: Ticket) -> &Lane<O> {
        &self.lanes[usize::from(ticket.lane())]
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane<O>> {
        self.lanes.iter()
    }

    /// The lanes of one priority's tasks, in their order.
    pub(crate) fn lanes_for(&self, priority: Priority) -> [&Lane<O>; 2] {
        [LaneId::Tasks(priority), LaneId::Deferred(priority)].map(|id| self.lane(id))
    }

    /// How many tasks wait here. It is exact when no other call is in flight.
    pub(crate) fn live_tasks(&self) -> usize {
        let lanes = Priority::DESCENDING.map(|priority| self.lanes_for(priority));
        lanes.as_flattened().iter().map(|lane| lane.live()).sum()
    }

    /// The caller fences, and then empties the lanes.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// The caller has fenced since it pushed.
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}
