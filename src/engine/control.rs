//! Cancels and moves a task. Neither takes a lock or waits for another thread.

use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use crate::clock::Nanos;
use crate::repeat::Run;
use crate::task::{AfterCancel, AfterMove, Claim, Ending, Joiner, Kind, Replace, Task, Ticket};
use crate::util::sync::fence;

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
    #[inline]
    pub(crate) fn cancel(&self, task: &Task, dispose: impl FnOnce(Ticket)) -> bool {
        match task.cancel() {
            AfterCancel::End(claim, _) => {
                self.record_cancel(task, Ending::Cancelled);
                self.unfile(task, dispose);
                self.clean_up(claim);
                true
            }
            AfterCancel::LeaveToRunner => true,
            AfterCancel::TooLate => false,
        }
    }

    /// Cancels an async timer without waking it. It has no waiters, and is in no count.
    pub(crate) fn cancel_alarm(&self, alarm: &Joiner<()>) {
        if let AfterCancel::End(claim, _) = alarm.cancel() {
            alarm.state().end(Ending::Cancelled);
            self.unfile(alarm, |ticket| alarm.adopt(ticket));
            claim.clear();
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
            // Loom cannot see its removal: pinning fences too, though the epochs do not promise to.
            fence(SeqCst);
            self.take_ticket(task)
        })
    }

    /// Ends a task that was cancelled while it waited. It runs none of a user's code.
    #[inline]
    pub(super) fn record_cancel(&self, task: &Task, ending: Ending) {
        if task.kind() != Kind::Alarm {
            self.ledger.withdraw(task.unit());
        }
        task.state().end(ending);
    }

    /// Then drops its closure, and wakes whoever waits.
    #[inline]
    pub(super) fn clean_up(&self, mut claim: Claim<'_>) {
        let task = claim.task();
        if task.kind() == Kind::Alarm {
            return self.callback(|| claim.with_body(|body| _ = body.call(Run::UNTIMED)));
        }
        if task.has_destructor() {
            self.callback(|| claim.clear());
        }
        self.leave(Some(task));
    }
}
