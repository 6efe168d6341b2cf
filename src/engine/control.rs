//! Cancels and moves a task. Both are lock-free, with the exceptions of promise 13.
//!
//! A cancel has four steps, and only the thread that wins the first takes the others:
//!
//! 1. Change the state from `Pending` to `Cancelling`.
//! 2. Take the entry out of the wheel or the workers' queue. If it is in neither, the thread that holds
//!    it will find the new state and drop it: see [`crate::wheel`] and `Entry::into_queued`.
//! 3. Return the capacity, count the cancel, and store `Ended`.
//! 4. Drop the closure, wake the joiners, and count the task out.

use super::context::is_too_deep_for_callbacks;
use super::shed::expiry_of;
use super::turns::gate_for;
use super::{Engine, Entry, RawJoinHandle, RunGuard, Scopes, ShardRef, TaskRef};
use crate::clock::Nanos;
use crate::queue::{LaneId, Sweep};
use crate::repeat::{Run, RunContext};
use crate::scope::{Event, Phase};
use crate::task::{AfterCancel, AfterMove, Ending, Replace};
use crate::wheel::Notify;

/// What became of a move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moved {
    /// With the deadline that the next run had, if it had one.
    From(Option<Nanos>),
    TooLate,
}

impl Engine {
    /// Returns true to the one caller that keeps the task from starting again.
    #[inline(always)]
    pub(crate) fn cancel(&self, task: &TaskRef) -> bool {
        let scopes = self.scopes_of(task);
        match task.cancel() {
            AfterCancel::End(guard, _) => {
                let notify = self.drop_entry(task);
                self.record_cancel(scopes, task, Ending::Cancelled);
                self.notify(notify);
                self.clean_up(scopes, guard);
                true
            }
            AfterCancel::LeaveToRunner => true,
            AfterCancel::TooLate => false,
        }
    }

    /// Drops the entry of a task that this thread has just cancelled, wherever it waits.
    #[inline(always)]
    pub(super) fn drop_entry(&self, task: &TaskRef) -> Notify {
        let taken = self
            .timers_of(task)
            .remove(task)
            .or_else(|| self.dequeue(task));
        taken.map_or(Notify::Nobody, |(_entry, notify)| notify)
    }

    /// Takes back the task's ticket, if it has one. That leaves a dead item in the workers' queue.
    #[cold]
    pub(super) fn dequeue(&self, task: &TaskRef) -> Option<(Entry, Notify)> {
        let ticket = task.ticket()?;
        let entry = task.clone().redeem(ticket).ok()?;
        let lane = LaneId::of(ticket);
        self.count_queueing(task, lane, Event::Dequeued);
        if let Some((gate, priority)) = gate_for(task, lane) {
            // The host sweeps only its own lanes.
            let lane = &gate.line(priority).lane;
            if lane.note_dead() == Sweep::Wanted {
                lane.sweep();
            }
            return Some((entry, Notify::Nobody));
        }
        let notify = match self.queue.lane(lane).note_dead() {
            Sweep::Wanted => self.timers_of(task).poll_for_chore(),
            Sweep::NotNeeded => Notify::Nobody,
        };
        Some((entry, notify))
    }

    /// Ends a task that was cancelled while it waited. It runs none of a user's code.
    #[inline(always)]
    pub(super) fn record_cancel(&self, scopes: Scopes<'_>, task: &TaskRef, ending: Ending) {
        let charged_to = task.charged_to();
        match task.kind().needs_worker {
            true => scopes.for_each(move |scope| scope.counts.withdraw(charged_to)),
            false => scopes.count(Event::SleepEnded),
        }
        task.state().end(ending);
    }

    /// Drops the closure of a task that has ended without running, or calls an async timer's waker,
    /// and wakes whoever waits.
    #[inline(always)]
    pub(super) fn clean_up(&self, scopes: Scopes<'_>, guard: RunGuard<'_>) {
        match is_too_deep_for_callbacks() && guard.task().owner().is_some() {
            true => self.postpone_clean_up(guard),
            false => self.clean_up_now(scopes, guard),
        }
    }

    #[cold]
    fn postpone_clean_up(&self, guard: RunGuard<'_>) {
        self.callback_or_postpone(guard.postpone(|guard| {
            let owner = guard.task().owner().expect("only such a task is postponed");
            owner.engine.clean_up_now(owner.scopes(), guard);
        }));
    }

    #[inline(always)]
    fn clean_up_now(&self, scopes: Scopes<'_>, guard: RunGuard<'_>) {
        let task = guard.task();
        if !task.kind().needs_worker {
            return self.call_waker(scopes, guard);
        }
        if task.has_destructor() {
            self.drop_closure(guard);
        }
        self.leave(scopes, Some(task));
    }

    #[inline(never)]
    fn drop_closure(&self, guard: RunGuard<'_>) {
        self.callback(|| guard.clear());
    }

    #[inline(never)]
    fn call_waker(&self, scopes: Scopes<'_>, mut guard: RunGuard<'_>) {
        (scopes.group).inspect(|group| group.remove_member(guard.task()));
        let (deadline, started) = (Nanos::ZERO, Nanos::ZERO);
        let context = &mut RunContext::new(self.clock.origin, Run { deadline, started });
        self.callback(|| guard.call(context));
    }

    #[inline]
    pub(crate) fn reschedule(&self, task: &TaskRef, deadline: Nanos, replace: Replace) -> Moved {
        let previous = match task.state().reschedule(task.kind(), deadline, replace) {
            AfterMove::Done(previous) => {
                if task.ticket().is_some() {
                    self.move_queued(task);
                }
                previous
            }
            AfterMove::Earlier(previous) => {
                // Even a deadline that is due goes through the wheel, because a push can wait.
                match self.timers_of(task).remove(task) {
                    None => _ = expiry_of(task).inspect(|&expiry| self.hasten_expiry(task, expiry)),
                    taken => self.put_back(task, taken),
                }
                Some(previous)
            }
            AfterMove::TooLate => return Moved::TooLate,
        };
        self.apply_shutdown(task);
        Moved::From(previous)
    }

    /// A queued task that is no longer due goes back to the wheel. Its dead item keeps its place.
    #[cold]
    fn move_queued(&self, task: &TaskRef) {
        if task.state().deadline() > Some(self.clock.now()) {
            task.keep_old_place();
            self.put_back(task, self.dequeue(task));
        }
    }

    /// A lane that has been searched goes by the old expiry, so the task is queued anew, by way of the
    /// wheel. Its dead item keeps its place.
    #[cold]
    fn hasten_expiry(&self, task: &TaskRef, expiry: Nanos) {
        self.plan_to_shed(expiry);
        if task.ticket().is_some() {
            task.keep_old_place();
            self.put_back(task, self.dequeue(task));
        }
    }

    fn put_back(&self, task: &TaskRef, taken: Option<(Entry, Notify)>) {
        if let Some((entry, notify)) = taken {
            self.notify(notify.or(self.timers_of(task).reinsert(entry, task)));
        }
    }

    /// Puts an entry back in the wheel, or drops it if its task has been cancelled.
    pub(super) fn reinsert(&self, entry: Entry) -> Notify {
        let (task, unchanging) = entry.share();
        let notify = match unchanging {
            Some(deadline) => self.timers_of(&task).insert_new(entry, &task, deadline),
            None => self.timers_of(&task).reinsert(entry, &task),
        };
        if self.scopes_of(&task).phase() == Phase::Running {
            return notify;
        }
        // Now, since a cancel runs a user's destructor.
        self.notify(notify);
        self.apply_shutdown(&task);
        Notify::Nobody
    }
}

impl ShardRef {
    /// Cancels an async timer without waking it.
    #[inline]
    pub(crate) fn cancel_sleep(&self, sleep: &RawJoinHandle<()>) {
        if let AfterCancel::End(guard, _) = sleep.cancel() {
            let (engine, scopes) = (&*self.engine, self.scopes());
            let notify = engine.drop_entry(sleep);
            engine.record_cancel(scopes, sleep, Ending::Cancelled);
            engine.notify(notify);
            (scopes.group).inspect(|group| group.remove_member(sleep));
            guard.clear();
        }
    }
}
