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
pub(crate) use self::lane::{Access, Lane, Sweep};
use crate::clock::Nanos;
use crate::task::{Entry, Owner, TaskRef, Ticket};
use crate::util::OutOfMemory;
use crate::util::once_box::OnceBox;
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

/// `High` work has a wheel and lanes of its own, so it never waits for a lock or a step of the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tier {
    Urgent,
    Ordinary,
}

impl Tier {
    pub(crate) const ALL: [Self; 2] = [Self::Urgent, Self::Ordinary];

    #[inline]
    pub(crate) fn of(priority: Priority) -> Self {
        match priority {
            Priority::High => Self::Urgent,
            Priority::Normal | Priority::Low => Self::Ordinary,
        }
    }

    /// The highest first.
    #[inline]
    pub(crate) fn priorities(self) -> &'static [Priority] {
        match self {
            Self::Urgent => &[Priority::High],
            Self::Ordinary => &[Priority::Normal, Priority::Low],
        }
    }

    /// The most urgent first.
    #[inline]
    pub(crate) fn lanes(self) -> &'static [LaneId] {
        match self {
            Self::Urgent => &LaneId::ALL[..URGENT_LANES],
            Self::Ordinary => &LaneId::ALL[URGENT_LANES..],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LaneId {
    /// Tasks that wait for a worker.
    Tasks(Priority),
    /// On a host without threads: tasks that were submitted as due while earlier ones were still in
    /// the wheel. A poll moves each one on when it has released those.
    Deferred(Priority),
    /// Async timers.
    Wakers(Tier),
}

const URGENT_LANES: usize = 3;

impl LaneId {
    /// In the order of their indexes.
    const ALL: [Self; 8] = {
        use {LaneId::*, Priority::*};
        [
            Wakers(Tier::Urgent),
            Tasks(High),
            Deferred(High),
            Wakers(Tier::Ordinary),
            Tasks(Normal),
            Deferred(Normal),
            Tasks(Low),
            Deferred(Low),
        ]
    };

    #[inline]
    fn index(self) -> u8 {
        match self {
            Self::Wakers(Tier::Urgent) => 0,
            Self::Tasks(Priority::High) => 1,
            Self::Deferred(Priority::High) => 2,
            Self::Wakers(Tier::Ordinary) => 3,
            Self::Tasks(Priority::Normal) => 4,
            Self::Deferred(Priority::Normal) => 5,
            Self::Tasks(Priority::Low) => 6,
            Self::Deferred(Priority::Low) => 7,
        }
    }

    /// The lane that a ticket was made for.
    pub(crate) fn of(ticket: Ticket) -> Self {
        Self::ALL[usize::from(ticket.lane())]
    }

    #[inline]
    pub(crate) fn tier(self) -> Tier {
        match self {
            Self::Tasks(priority) | Self::Deferred(priority) => Tier::of(priority),
            Self::Wakers(tier) => tier,
        }
    }

    #[inline]
    pub(crate) fn needs_worker(self) -> bool {
        !matches!(self, Self::Wakers(_))
    }
}

/// What a search of a lane goes by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum By {
    Deadline,
    /// One-shots come first.
    OneShot,
    /// The last time at which a one-shot may start.
    Expiry,
}

impl By {
    const ALL: [Self; 3] = [Self::Deadline, Self::OneShot, Self::Expiry];
}

/// The last time at which a one-shot that is due at `deadline` may start.
#[inline]
pub(crate) fn expiry<O: Owner>(task: &TaskRef<O>, deadline: Nanos) -> Nanos {
    let limit = task.owner().and_then(|owner| owner.max_lateness());
    (limit.filter(|_| task.kind().is_one_shot)).map_or(Nanos::NEVER, |limit| deadline.after(limit))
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
            By::Expiry => expiry(&self.task, deadline),
        })
    }

    fn prefetch(&self) {
        self.task.address().prefetch();
    }
}

/// How a scheduler's lanes are made.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// How many items a lane holds without calling the allocator.
    pub(crate) preallocate: usize,
    /// The same for the lanes of deferred tasks.
    pub(crate) deferred: usize,
    pub(crate) urgent: Access,
}

impl Layout {
    fn access(self, tier: Tier) -> Access {
        match tier {
            Tier::Urgent => self.urgent,
            Tier::Ordinary => Access::Shared,
        }
    }

    fn lanes<O: Owner>(self, tier: Tier) -> Result<Vec<Lane<O>>, OutOfMemory> {
        let lane = |id: &LaneId| match id {
            LaneId::Deferred(_) => Lane::new(self.deferred, MIN_DEAD, self.access(tier)),
            _ => Lane::new(self.preallocate, MIN_DEAD, self.access(tier)),
        };
        tier.lanes().iter().map(lane).collect()
    }
}

pub(crate) struct Queue<O: Owner> {
    ordinary: Vec<Lane<O>>,
    /// Made before the first `High` handle is.
    urgent: OnceBox<Vec<Lane<O>>>,
    layout: Layout,
    /// No worker will come again, so whoever pushes must empty the lanes.
    is_closed: AtomicBool,
}

impl<O: Owner> Queue<O> {
    pub(crate) fn new(layout: Layout) -> Result<Self, OutOfMemory> {
        Ok(Self {
            ordinary: layout.lanes(Tier::Ordinary)?,
            urgent: OnceBox::default(),
            layout,
            is_closed: AtomicBool::new(false),
        })
    }

    pub(crate) fn add_urgent_lanes(&self) -> Result<(), OutOfMemory> {
        let make = || self.layout.lanes(Tier::Urgent).map(Box::new);
        self.urgent.get_or_try_init(make).map(drop)
    }

    /// The lanes of a tier, in the order of [`Tier::lanes`]. There are none until it is in use.
    #[inline]
    pub(crate) fn tier(&self, tier: Tier) -> &[Lane<O>] {
        match tier {
            Tier::Urgent => self.urgent.get().map_or(&[], Vec::as_slice),
            Tier::Ordinary => &self.ordinary,
        }
    }

    #[inline]
    pub(crate) fn get(&self, id: LaneId) -> Option<&Lane<O>> {
        let first = id.tier().lanes()[0];
        (self.tier(id.tier())).get(usize::from(id.index() - first.index()))
    }

    /// A lane of a tier that is in use.
    #[inline]
    pub(crate) fn lane(&self, id: LaneId) -> &Lane<O> {
        self.get(id).expect("a tier has its lanes before its tasks")
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane<O>> {
        Tier::ALL.into_iter().flat_map(|tier| self.tier(tier))
    }

    /// The lanes of one priority's tasks, in their order.
    pub(crate) fn lanes_for(&self, priority: Priority) -> impl Iterator<Item = &Lane<O>> {
        let ids = [LaneId::Tasks(priority), LaneId::Deferred(priority)];
        ids.into_iter().filter_map(|id| self.get(id))
    }

    pub(crate) fn task_lanes(&self) -> impl Iterator<Item = &Lane<O>> {
        (Priority::DESCENDING.into_iter()).flat_map(|priority| self.lanes_for(priority))
    }

    /// How many tasks wait here. It is exact when no other call is in flight.
    pub(crate) fn live_tasks(&self) -> usize {
        self.task_lanes().map(Lane::live).sum()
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
