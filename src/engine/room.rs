//! What happens when there is no capacity: a full scheduler's policy, and waiting for room.

use std::iter;
use std::task::{Poll, Waker};

use super::context::is_too_deep_for_policies;
use super::submit::Admission;
use super::{Engine, Entry, Lane, Scopes, ShardRef, SubmitMode};
use crate::clock::Nanos;
use crate::error::RejectReason;
use crate::queue::{By, Priority};
use crate::scope::{Event, Number, Refused, Status};
use crate::task::{AfterCancel, Ending};
use crate::util::shard::Shard;

/// What a scheduler that is at its [capacity](crate::Builder::capacity) does with one more task.
///
/// Where a policy cannot apply, the task is rejected. So is one that a full [`Group`](crate::Group)
/// has no room for, and one that is submitted from deep inside tasks or destructors that the policy
/// itself has run.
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
    /// Makes room by cancelling the first one-shot in the workers' queue: of the lowest priority
    /// that has one, and never of a higher priority than the new task's.
    DiscardOldest,
}

impl ShardRef {
    /// Sheds what is too late, and then applies the policy if it is the scheduler that has no room.
    #[cold]
    pub(super) fn enter_when_refused(
        &self,
        refused: Refused<'_, Self>,
        mode: SubmitMode,
    ) -> Result<Admission, RejectReason> {
        let engine = &*self.engine;
        let settle = |(why, refuser): Refused<'_, Self>| (self.after_refusal(why), refuser.id);
        let mut entered = Err(settle(refused));
        if is_too_deep_for_policies() {
            return entered.map(Admission::Charged).map_err(|(why, _)| why);
        }
        engine.shed_until(|| {
            if matches!(entered, Err((RejectReason::Full, _))) {
                entered = self.scopes().enter().map_err(settle);
            }
            !matches!(entered, Err((RejectReason::Full, _)))
        });
        let why = match entered {
            Err((RejectReason::Full, refuser)) if refuser == engine.root.id => RejectReason::Full,
            _ => return entered.map(Admission::Charged).map_err(|(why, _)| why),
        };
        match engine.settings.when_full {
            WhenFull::CallerRuns if mode == SubmitMode::Immediate => {
                if self
                    .gate()
                    .is_some_and(|gate| !engine.try_enter_gates(gate))
                {
                    return Err(why);
                }
                (self.enter_on_caller()).inspect(|_| self.scopes().count(Event::CallerRan))
            }
            WhenFull::Discard if mode != SubmitMode::Timer => {
                self.enter_uncharged(Admission::Discard)
            }
            WhenFull::DiscardOldest => self.enter_by_discarding().map(Admission::Charged),
            _ => Err(why),
        }
    }

    fn enter_by_discarding(&self) -> Result<Shard, RejectReason> {
        let (engine, enter) = (&*self.engine, || self.scopes().enter());
        // It repeats only if another thread has taken the room.
        loop {
            let victim = engine.take_victim(self.profile.label.priority);
            let had_victim = victim.is_some();
            // With no victim it tries once more, since a worker may have emptied the queue just now.
            let entered = victim.map_or_else(enter, |victim| engine.discard_then(victim, enter));
            match entered.map_err(|(why, refuser)| (self.after_refusal(why), refuser.id)) {
                Err((RejectReason::Full, refuser)) if had_victim && refuser == engine.root.id => {}
                entered => return entered.map_err(|(why, _)| why),
            }
        }
    }

    /// Returns a unit of capacity that no task has used.
    pub(crate) fn return_reserved(&self, shard: Shard) {
        self.scopes().return_unit(shard);
        self.engine.offer_room(self.scopes());
    }
}

impl Engine {
    /// Takes the first queued one-shot of the lowest priority that has one, up to `highest`.
    fn take_victim(&self, highest: Priority) -> Option<Entry> {
        let mut priorities = (Priority::DESCENDING.into_iter().rev()).filter(|&own| own <= highest);
        priorities.find_map(|priority| self.take_victim_of(priority))
    }

    fn take_victim_of(&self, priority: Priority) -> Option<Entry> {
        let take = |lane: &Lane| {
            // It repeats only if the victim has been cancelled or moved just then.
            let mut items = iter::from_fn(|| lane.take_first(By::OneShot, Nanos::NEVER));
            items.find_map(|item| self.redeem(lane, item).ok())
        };
        let lanes = || self.queue.lanes_for(priority);
        let Some(gates) = self.queue.gates(priority) else {
            return lanes().find_map(take);
        };
        let take_at_gate = |by, limit| take(&gates.first(by, limit)?.1.line(priority).lane);
        // A gate goes first if it has the oldest task, so that a tenant's backlog displaces its own.
        let oldest = lanes().fold(Nanos::NEVER, |limit, lane| lane.least(By::Deadline, limit));
        take_at_gate(By::Deadline, oldest)
            .or_else(|| lanes().find_map(take))
            .or_else(|| take_at_gate(By::OneShot, Nanos::NEVER))
    }

    /// Cancels a task for want of room. `take_room` is called before the task's destructor, or a waiter
    /// for capacity, can use the unit that this frees.
    pub(super) fn discard_then<R>(&self, entry: Entry, take_room: impl FnOnce() -> R) -> R {
        let AfterCancel::End(guard, _) = entry.cancel() else {
            return take_room();
        };
        let scopes = self.scopes_of(&entry);
        scopes.count(Event::Discarded);
        self.record_cancel(scopes, &entry, Ending::Cancelled);
        let taken = take_room();
        self.clean_up(scopes, guard);
        taken
    }

    /// Called after capacity has come back in `scopes`, by a `SeqCst` write or before a fence.
    #[inline]
    pub(super) fn offer_room(&self, scopes: Scopes<'_>) {
        if self.waitlist.is_waited_on() {
            self.serve_waiters(scopes);
        }
    }

    #[cold]
    fn serve_waiters(&self, scopes: Scopes<'_>) {
        self.wake_all(self.waitlist.serve(scopes));
    }
}

/// A wait for one unit of capacity.
#[derive(Debug, Default)]
pub(crate) struct Waiting(Option<Number>);

impl Waiting {
    /// Joins the line if it is not in it. Once served, the caller holds a unit of the returned shard.
    pub(crate) fn poll(
        &mut self,
        shard_ref: &ShardRef,
        waker: &Waker,
    ) -> Poll<Result<Shard, RejectReason>> {
        let (engine, scopes) = (&*shard_ref.engine, shard_ref.scopes());
        let number = self.0.unwrap_or_else(|| {
            let group = shard_ref.profile.group.clone();
            let (number, served) = engine.waitlist.join(scopes, group);
            self.0 = Some(number);
            engine.wake_all(served);
            number
        });
        if !is_too_deep_for_policies() {
            engine.shed_until(|| !engine.waitlist.is_waiting(number));
        }
        let outcome = match engine.waitlist.poll(number, waker.clone()) {
            Status::Waiting(_replaced) => return Poll::Pending,
            Status::Granted(shard) if !scopes.is_shutdown() => Ok(shard),
            Status::Granted(shard) => {
                shard_ref.return_reserved(shard);
                Err(RejectReason::Shutdown)
            }
            Status::ShutDown => Err(RejectReason::Shutdown),
        };
        self.0 = None;
        Poll::Ready(outcome)
    }

    /// Leaves the line, and passes on a unit that had been granted.
    pub(crate) fn give_up(&mut self, shard_ref: &ShardRef) {
        let leave = |number| shard_ref.engine.waitlist.leave(shard_ref.scopes(), number);
        if let Some(Status::Granted(shard)) = self.0.take().and_then(leave) {
            shard_ref.return_reserved(shard);
        }
    }
}
