//! Decides whether a task is accepted, before its closure is touched, and then sends it on its way.

use std::ops::ControlFlow::{Break, Continue};

use super::{Engine, Home, Panics, Phase};
use crate::clock::Nanos;
use crate::engine::counts::{Event, Refusal, Unit};
use crate::engine::queue::Sift;
use crate::error::RejectReason;
use crate::task::{AfterCancel, Ending, Kind, Label, Task, TaskId, Ticket};
use crate::util::sync::scaled;
use crate::util::trace;

/// How many cancelled tasks may wait behind blocked workers, unless the capacity is higher.
const MIN_STRAY_LIMIT: usize = scaled(1 << 16, 4);

/// What a scheduler that is at its [capacity](crate::Builder::capacity) does with one more task.
///
/// Where a policy cannot apply, the task is rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Hands the closure back.
    #[default]
    Reject,
    /// Runs an [`execute`](crate::Handle::execute) or a [`submit`](crate::Handle::submit) on the
    /// calling thread, which slows the producer down.
    CallerRuns,
    /// Drops the closure, and returns a handle that is already cancelled.
    Discard,
    /// Makes room by cancelling the first one-shot in the workers' queue.
    DiscardOldest,
}

/// How a task is submitted, which decides what a full scheduler may do with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// `execute` and `submit`.
    Immediate,
    Scheduled,
    /// A `Timer`, which has no handle that could be returned cancelled.
    Reusable,
    /// On the caller, with no need of capacity.
    Inline,
}

/// Where an admitted task goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Wheel,
    Queue,
    Caller,
    Discard,
}

/// A task that the ledger has counted in.
struct Entry {
    unit: Option<Unit>,
    way: Way,
}

/// A place for one task. Termination waits until it has been launched and has ended.
#[must_use = "an admission that is not launched holds up termination"]
pub(crate) struct Admission {
    pub(crate) label: Label,
    way: Way,
}

impl Home {
    #[inline]
    pub(crate) fn admit(
        &self,
        manner: Manner,
        deadline: Nanos,
        now: Nanos,
    ) -> Result<Admission, RejectReason> {
        let engine = &*self.engine;
        let way = if deadline <= now {
            Way::Queue
        } else {
            Way::Wheel
        };
        let entered = match manner {
            Manner::Inline => self.enter_without_unit(Way::Caller),
            _ => match self.enter(way) {
                Err(Refusal::Full) => self.enter_when_full(manner, way),
                entered => entered,
            },
        };
        let Entry { unit, way } = entered.map_err(|refusal| match refusal {
            Refusal::Closed => engine.reject(RejectReason::Shutdown),
            Refusal::Full => engine.reject(RejectReason::Full),
        })?;
        if let Some(Err(reason)) = engine.pool().map(|pool| pool.prestart(&self.engine)) {
            engine.ledger.return_unit(unit);
            engine.leave(None);
            return Err(engine.reject(reason));
        }
        let id = TaskId::next();
        let label = Label { id, deadline, unit };
        Ok(Admission { label, way })
    }

    #[inline]
    fn enter(&self, way: Way) -> Result<Entry, Refusal> {
        let engine = &*self.engine;
        if engine.phase() != Phase::Running {
            return Err(Refusal::Closed);
        }
        if engine.is_clogged(way) {
            return Err(Refusal::Full);
        }
        let unit = Some(engine.ledger.enter(self.shard)?);
        Ok(Entry { unit, way })
    }

    fn enter_without_unit(&self, way: Way) -> Result<Entry, Refusal> {
        self.engine.ledger.enter_without_unit()?;
        Ok(Entry { unit: None, way })
    }

    #[cold]
    fn enter_when_full(&self, manner: Manner, way: Way) -> Result<Entry, Refusal> {
        let engine = &*self.engine;
        match engine.settings.when_full {
            WhenFull::CallerRuns if manner == Manner::Immediate => {
                let entered = self.enter_without_unit(Way::Caller);
                entered.inspect(|_| engine.ledger.count(Event::CallerRan))
            }
            WhenFull::Discard if manner != Manner::Reusable => {
                self.enter_without_unit(Way::Discard)
            }
            WhenFull::DiscardOldest => {
                if engine.is_clogged(way) {
                    engine.sweep_queue();
                }
                loop {
                    // Again after each discard, since another submitter may take the room.
                    match self.enter(way) {
                        Err(Refusal::Full) if engine.make_room(way).is_some() => {}
                        // A worker may have emptied the queue just now.
                        Err(Refusal::Full) => break self.enter(way),
                        entered => break entered,
                    }
                }
            }
            _ => Err(Refusal::Full),
        }
    }

    /// Sends an admitted task on its way. `task` is another reference to it, if the caller has one.
    #[inline]
    pub(crate) fn launch(&self, admission: Admission, ticket: Ticket, task: Option<&Task>) {
        let engine = &*self.engine;
        match (admission.way, task) {
            (Way::Queue, task) => engine.enqueue(ticket, task),
            (Way::Wheel, Some(task)) => {
                engine.file_new(self.shard, ticket, task, admission.label.deadline)
            }
            (Way::Wheel, None) => engine.refile(ticket),
            (Way::Caller, _) => drop(engine.run(ticket, &mut engine.clock.now(), Panics::Keep)),
            (Way::Discard, _) => drop(engine.discard(ticket)),
        }
    }
}

impl Engine {
    #[cold]
    pub(crate) fn reject(&self, reason: RejectReason) -> RejectReason {
        self.ledger.count(Event::Rejected);
        trace::rejected(reason);
        reason
    }

    /// Cancels a task for want of room, and returns its id unless it was cancelled already.
    fn discard(&self, ticket: Ticket) -> Option<TaskId> {
        let AfterCancel::End(claim, _) = ticket.cancel() else {
            self.wheel.discard(ticket);
            return None;
        };
        self.ledger.count(Event::Discarded);
        self.record_cancel(&ticket, Ending::Cancelled);
        self.clean_up(claim);
        Some(ticket.id())
    }

    /// Whether too many cancelled tasks wait in the workers' queue for a worker to get to them.
    /// Delayed tasks can add to those too, once they are due, so they have a limit as well.
    #[inline]
    fn is_clogged(&self, way: Way) -> bool {
        let limit = self.settings.capacity.max(MIN_STRAY_LIMIT);
        let limit = match way {
            Way::Queue => limit,
            _ => limit.saturating_mul(2),
        };
        self.wheel.stray_cancels() > limit
    }

    /// Takes the tasks that were cancelled or moved later out of the workers' queue.
    pub(super) fn sweep_queue(&self) {
        let stale = self.sift_queue(|ticket| match self.is_due(ticket) {
            true => Continue(Sift::Keep),
            false => Continue(Sift::Take),
        });
        stale.into_iter().for_each(|ticket| self.refile(ticket));
    }

    /// Discards the first one-shot in the workers' queue, unless that would not help.
    fn make_room(&self, way: Way) -> Option<TaskId> {
        if self.is_clogged(way) {
            return None;
        }
        let is_victim = |ticket: &Ticket| ticket.kind() == Kind::Once && self.is_due(ticket);
        let taken = self.sift_queue(|ticket| match self.is_due(ticket) {
            true if ticket.kind() == Kind::Once => Break(Sift::Take),
            true => Continue(Sift::Keep),
            false => Continue(Sift::Take),
        });
        let mut discarded = None;
        for ticket in taken {
            match discarded.is_none() && is_victim(&ticket) {
                true => discarded = self.discard(ticket),
                false => self.refile(ticket),
            }
        }
        discarded
    }
}
