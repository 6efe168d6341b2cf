//! Cancels and moves a task. Neither takes a lock or waits for another thread, except in a group or
//! while someone waits for capacity.
//!
//! A cancel has four steps, and only the thread that wins the first takes the others:
//!
//! 1. Change the state from `Pending` to `Cancelling`.
//! 2. Return the capacity, count the cancel, and store `Ended`.
//! 3. Take the entry out of the wheel. If it is in no cell, whoever holds it will drop it: see the
//!    second protocol in [`crate::wheel`].
//! 4. Drop the closure, wake the joiners, and count the task out.

use super::counts::Event;
use super::{Engine, Entry, RawJoinHandle, RunGuard, Scopes, ShardRef, TaskRef};
use crate::clock::Nanos;
use crate::repeat::Run;
use crate::task::{AfterCancel, AfterMove, Ending, Kind, Metadata, Replace, WakerJob};
use crate::util::sync::Arc;

/// What became of a move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moved {
    /// With the deadline that the next run had, if it had one.
    From(Option<Nanos>),
    TooLate,
}

impl Engine {
    /// Returns true to the one caller that keeps the task from starting again. If its entry is in
    /// the wheel, that goes to `dispose`.
    #[inline(always)]
    pub(crate) fn cancel(&self, task: &TaskRef, dispose: impl FnOnce(Entry)) -> bool {
        let scopes = self.scopes_of(task);
        match task.cancel() {
            AfterCancel::End(guard, _) => {
                self.record_cancel(scopes, task, Ending::Cancelled);
                self.remove_cancelled(task, dispose);
                self.clean_up(scopes, guard);
                true
            }
            AfterCancel::LeaveToRunner => true,
            AfterCancel::TooLate => false,
        }
    }

    /// Ends a task that was cancelled while it waited. It runs none of a user's code.
    #[inline(always)]
    pub(super) fn record_cancel(&self, scopes: Scopes<'_>, task: &TaskRef, ending: Ending) {
        let charged_to = task.charged_to();
        match task.kind() {
            Kind::Waker => scopes.count(Event::SleepEnded),
            _ => scopes.for_each(move |scope| scope.counts.withdraw(charged_to)),
        }
        self.recount_queued(task);
        task.state().end(ending);
    }

    #[inline(always)]
    pub(super) fn remove_cancelled(&self, task: &TaskRef, dispose: impl FnOnce(Entry)) {
        match self.timers.remove(task) {
            Some((entry, notify)) => {
                dispose(entry);
                self.notify(notify);
            }
            None => self.timers.wheel.note_cancelled_in_flight(task),
        }
    }

    /// Drops the closure of a task that has ended without running, and wakes whoever waits.
    #[inline(always)]
    pub(super) fn clean_up(&self, scopes: Scopes<'_>, guard: RunGuard<'_>) {
        let task = guard.task();
        if task.kind() == Kind::Waker {
            return self.call_waker(guard);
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
    fn call_waker(&self, mut guard: RunGuard<'_>) {
        let task = guard.task();
        self.scopes_of(task)
            .group
            .inspect(|group| group.remove_member(task));
        self.callback(|| _ = guard.call(Run::UNTIMED));
    }

    #[inline]
    pub(crate) fn reschedule(&self, task: &TaskRef, deadline: Nanos, replace: Replace) -> Moved {
        let previous = match task.state().reschedule(task.kind(), deadline, replace) {
            AfterMove::Done(previous) => previous,
            AfterMove::Earlier(previous) => {
                self.move_earlier(task);
                Some(previous)
            }
            AfterMove::TooLate => return Moved::TooLate,
        };
        self.recount_queued(task);
        self.apply_shutdown(task);
        Moved::From(previous)
    }

    /// Even a deadline that is due goes through the wheel, because the run queue can block.
    fn move_earlier(&self, task: &TaskRef) {
        if let Some((entry, notify)) = self.timers.remove(task) {
            let notify_of_deadline = self.timers.reinsert(entry, task);
            self.notify(notify);
            self.notify(notify_of_deadline);
        }
    }
}

/// Async timers. They take no capacity, and termination does not wait for them.
impl ShardRef {
    #[inline]
    pub(crate) fn start_sleep(
        this: &Arc<Self>,
        job: WakerJob,
        deadline: Nanos,
    ) -> RawJoinHandle<()> {
        let metadata = Metadata {
            deadline,
            charged_to: None,
            owner: Self::acquire_if_needed(this),
        };
        let (entry, handle) = Entry::joinable(job, metadata);
        this.scopes().count(Event::SleepStarted);
        this.insert_new(entry, &handle, deadline);
        handle
    }

    /// Cancels an async timer without waking it.
    #[inline]
    pub(crate) fn cancel_sleep(&self, sleep: &RawJoinHandle<()>) {
        if let AfterCancel::End(guard, _) = sleep.cancel() {
            self.scopes().count(Event::SleepEnded);
            sleep.state().end(Ending::Cancelled);
            self.engine
                .remove_cancelled(sleep, |entry| sleep.adopt(entry));
            self.scopes()
                .group
                .inspect(|group| group.remove_member(sleep));
            guard.clear();
        }
    }
}
