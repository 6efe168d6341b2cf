//! Cancels and moves a task. Neither takes a lock or waits for another thread.

use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use crate::ledger::Event;
use crate::repeat::Run;
use crate::sync::fence;
use crate::task::{AfterCancel, AfterMove, Claim, Ending, Joiner, Kind, Replace, Task, Ticket};
use crate::time::Nanos;

/// What became of a move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moved {
    /// With the deadline that the next run had, if it had one.
    From(Option<Nanos>),
    TooLate,
}

impl Engine {
    /// Returns true to the one caller that keeps the task from starting again. If its ticket is in
    /// the wheel, that goes to `dispose`.
    ///
    /// It has no fence. Instead both of its writes, and the loads after them, are `SeqCst`. A joiner
    /// that came before the first write is found here, and a later one finds the write. A shutdown
    /// that came before the second is found here, and a later one finds that the task has left.
    #[inline]
    pub(crate) fn cancel(&self, task: &Task, dispose: impl FnOnce(Ticket)) -> bool {
        let claim = match task.cancel() {
            AfterCancel::End(claim, _) => claim,
            AfterCancel::LeaveToRunner => return true,
            AfterCancel::TooLate => return false,
        };
        if let Some(unit) = task.unit() {
            self.ledger.withdraw(unit);
        }
        task.state().end(Ending::Cancelled);
        self.unfile(task, dispose);
        self.drop_closure(claim);
        self.announce_ending(Some(task));
        true
    }

    /// Cancels an async timer without waking it. It has no waiters, and is in no count.
    pub(crate) fn cancel_alarm(&self, alarm: &Joiner<()>) {
        if let AfterCancel::End(claim, _) = alarm.cancel() {
            alarm.state().end(Ending::Cancelled);
            self.unfile(alarm, |ticket| alarm.adopt(ticket));
            claim.clear();
        }
    }

    /// Cancels a task for the scheduler's own reasons. Termination waits until that is all done.
    #[cold]
    pub(super) fn dismiss(&self, task: &Task) {
        if let AfterCancel::End(claim, _) = task.cancel() {
            self.record_cancel(task, Ending::Cancelled);
            self.unfile(task, drop);
            self.clean_up(claim);
        }
    }

    #[inline]
    pub(crate) fn reschedule(&self, task: &Task, deadline: Nanos, replace: Replace) -> Moved {
        match task.state().reschedule(task.kind(), deadline, replace) {
            AfterMove::Done(previous) => {
                self.apply_shutdown(task);
                Moved::From(previous)
            }
            AfterMove::Refile(previous) => {
                self.move_earlier(task, deadline);
                Moved::From(Some(previous))
            }
            AfterMove::TooLate => Moved::TooLate,
        }
    }

    /// Even a deadline that is due goes through the wheel, because the workers' queue can block.
    fn move_earlier(&self, task: &Task, deadline: Nanos) {
        match self.recover_ticket(task) {
            Some(ticket) => self.file(ticket, task),
            None => {
                self.wheel.note_stray_move();
                self.request_turn(deadline);
            }
        }
    }

    #[inline]
    fn unfile(&self, cancelled: &Task, dispose: impl FnOnce(Ticket)) {
        match self.recover_ticket(cancelled) {
            Some(ticket) => dispose(ticket),
            None => self.wheel.note_stray_cancel(cancelled),
        }
    }

    /// Takes the ticket of a task whose state was just changed. If it is in no cell, its holder
    /// will see the change, unless that is the hand's batch.
    #[inline]
    fn recover_ticket(&self, task: &Task) -> Option<Ticket> {
        self.take_ticket(task).or_else(|| {
            // With the fence of whoever is filing it: this finds the ticket, or they the change.
            fence(SeqCst);
            self.take_ticket(task)
        })
    }

    /// Ends a task that was cancelled while it waited.
    #[inline]
    pub(super) fn end_waiting(&self, claim: Claim<'_>, ending: Ending) {
        self.record_cancel(claim.task(), ending);
        self.clean_up(claim);
    }

    /// The first half of `end_waiting`, which runs none of a user's code.
    #[inline]
    pub(super) fn record_cancel(&self, task: &Task, ending: Ending) {
        if task.kind() != Kind::Alarm {
            self.ledger.return_unit(task.unit());
            self.ledger.count(Event::Cancelled);
        }
        task.state().end(ending);
    }

    /// The second half, which drops the closure and wakes whoever waits.
    #[inline]
    pub(super) fn clean_up(&self, mut claim: Claim<'_>) {
        let task = claim.task();
        if task.kind() == Kind::Alarm {
            return self.callback(|| claim.with_body(|body| _ = body.call(Run::UNTIMED)));
        }
        self.drop_closure(claim);
        self.leave(Some(task));
    }

    #[inline]
    fn drop_closure(&self, claim: Claim<'_>) {
        if claim.task().has_destructor() {
            self.callback(|| claim.clear());
        }
    }
}
