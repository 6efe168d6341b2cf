//! What a lane holds, and what a search of one goes by.

use std::sync::atomic::Ordering::Relaxed;

use super::backlog::Bounds;
use super::{Gate, LaneId, Priority};
use crate::clock::Nanos;
use crate::task::{Owner, TaskRef, Ticket};
use crate::util::sync::Arc;

/// What a search of a lane goes by. It finds no turn, unless it says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum By {
    Deadline,
    /// One-shots come first.
    OneShot,
    /// The last time at which a one-shot may start.
    Expiry,
    /// The deadline, which for a turn is the earliest at its gate. It serves a `Simulation` that has to
    /// stop at the end of a span.
    Start,
}

impl By {
    pub(super) const ALL: [Self; 4] = [Self::Deadline, Self::OneShot, Self::Expiry, Self::Start];
}

/// The last time at which a one-shot that is due at `deadline` may start.
#[inline]
pub(crate) fn expiry<O: Owner>(task: &TaskRef<O>, deadline: Nanos) -> Nanos {
    let limit = task.owner().and_then(|owner| owner.max_lateness());
    (limit.filter(|_| task.kind().is_one_shot)).map_or(Nanos::NEVER, |limit| deadline.after(limit))
}

/// The tag is as wide as a ticket, since a load that spans two narrower stores stalls the core.
#[repr(u32)]
pub(super) enum Work<O: Owner> {
    /// One stay of a task in a lane.
    Task(Ticket, TaskRef<O>),
    Turn(Priority, Arc<Gate<O>>),
}

pub(crate) struct Item<O: Owner> {
    pub(super) work: Work<O>,
    /// When the task came due, or was submitted if that was later.
    pub(crate) since: Nanos,
}

/// What an item that has left its lane came to, if not to an entry.
pub(crate) enum Other<O: Owner> {
    /// The task's ticket had been taken back.
    Dead(TaskRef<O>),
    /// The caller now holds a slot of the gate, for work of this priority or above.
    Entered(Arc<Gate<O>>, Priority),
    /// A turn that found no slot.
    Wasted(Arc<Gate<O>>),
    DeadTurn,
}

impl<O: Owner> Item<O> {
    /// For a task whose entry has been turned into `ticket`.
    #[inline]
    pub(crate) fn task(task: TaskRef<O>, ticket: Ticket, since: Nanos) -> Self {
        let work = Work::Task(ticket, task);
        Self { work, since }
    }

    /// For a turn that the gate has issued.
    pub(crate) fn turn(gate: &Arc<Gate<O>>, priority: Priority, since: Nanos) -> Self {
        let work = Work::Turn(priority, gate.clone());
        Self { work, since }
    }

    /// Which lane it was made for: the scheduler's of that name, or a gate's.
    #[inline]
    pub(crate) fn lane(&self) -> LaneId {
        match self.work {
            Work::Task(ticket, _) => LaneId::of(ticket),
            Work::Turn(priority, _) => LaneId::Tasks(priority),
        }
    }

    /// The task, unless this item is dead or a turn.
    pub(crate) fn live_task(&self) -> Option<&TaskRef<O>> {
        match &self.work {
            Work::Task(ticket, task) => (task.ticket() == Some(*ticket)).then_some(task),
            Work::Turn(..) => None,
        }
    }

    pub(super) fn is_dead(&self) -> bool {
        match &self.work {
            Work::Task(..) => self.live_task().is_none(),
            Work::Turn(_, gate) => gate.is_closed(),
        }
    }

    /// Where each kind of search puts this item. A dead task is never found.
    pub(crate) fn ranks(&self) -> Bounds {
        let waiting = (self.live_task()).and_then(|task| Some((task, task.state().deadline()?)));
        By::ALL.map(|by| match (by, waiting, &self.work) {
            (By::Deadline | By::Start, Some((_, deadline)), _) => deadline,
            (By::OneShot, Some((task, _)), _) if task.kind().is_one_shot => Nanos::ZERO,
            (By::Expiry, Some((task, deadline)), _) => expiry(task, deadline),
            (By::Start, _, Work::Turn(turn, gate)) => gate.line(*turn).earliest.load(Relaxed),
            _ => Nanos::NEVER,
        })
    }

    pub(super) fn prefetch(&self) {
        if let Work::Task(_, task) = &self.work {
            task.address().prefetch();
        }
    }
}
