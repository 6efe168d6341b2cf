//! The workers' queue: due tasks and async timers, in [`Lane`]s.
//!
//! A lane holds [`Item`]s, and an item names its task's [`Ticket`]. An item cannot be taken out of the
//! middle of a lane without a lock, but its ticket can be taken back. That is what a cancel does, and
//! so does a move to a later time. The item is then *dead*: whoever pops it drops it, and a lane that
//! is half dead is swept. The tasks of a group with a limit on its runs wait at its [`Gate`] instead.

mod backlog;
mod gate;
mod gates;
mod item;
mod lane;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use self::gate::Gate;
pub(crate) use self::gates::Gates;
pub(crate) use self::item::{By, Item, Other, expiry};
pub(crate) use self::lane::{Access, Lane, Sweep};
use crate::task::{Owner, TaskId, Ticket};
use crate::util::OutOfMemory;
use crate::util::once_box::OnceBox;
use crate::util::sync::{Arc, AtomicBool, scaled};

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

    #[inline]
    pub(crate) fn new_ticket(self) -> Ticket {
        Ticket::new(self.index())
    }

    /// The lane that a ticket was made for.
    #[inline]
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
    /// By priority. Made with the first gate.
    gates: OnceBox<[Gates<O>; 3]>,
    layout: Layout,
    /// No worker will come again, so whoever pushes must empty the lanes.
    is_closed: AtomicBool,
}

impl<O: Owner> Queue<O> {
    pub(crate) fn new(layout: Layout) -> Result<Self, OutOfMemory> {
        Ok(Self {
            ordinary: layout.lanes(Tier::Ordinary)?,
            urgent: OnceBox::default(),
            gates: OnceBox::default(),
            layout,
            is_closed: AtomicBool::new(false),
        })
    }

    pub(crate) fn add_urgent_lanes(&self) -> Result<(), OutOfMemory> {
        let make = || self.layout.lanes(Tier::Urgent).map(Box::new);
        self.urgent.get_or_try_init(make).map(drop)
    }

    pub(crate) fn new_gate(
        &self,
        id: TaskId,
        limit: usize,
        outer: Option<Arc<Gate<O>>>,
    ) -> Arc<Gate<O>> {
        let ascending = [Priority::Low, Priority::Normal, Priority::High];
        (self.gates).get_or_init(|| Box::new(ascending.map(Gates::new)));
        Arc::new(Gate::new(id, limit, self.layout.urgent, outer))
    }

    /// `None` until a gate has been made.
    pub(crate) fn gates(&self, priority: Priority) -> Option<&Gates<O>> {
        Some(&self.gates.get()?[priority as usize])
    }

    pub(crate) fn all_gates(&self) -> impl Iterator<Item = (Priority, &Gates<O>)> {
        (Priority::DESCENDING.into_iter()).filter_map(|own| Some((own, self.gates(own)?)))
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

    /// How many tasks and turns wait for a worker. It is exact when no other call is in flight.
    pub(crate) fn live(&self) -> usize {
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
