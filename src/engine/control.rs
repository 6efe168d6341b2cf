//! Cancels and moves a task. Neither takes a lock or waits for another thread.

use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use crate::ledger::Event;
use crate::repeat::Run;
use crate::sync::fence;
use crate::task::{AfterCancel, AfterMove, Claim, Ending, Kind, Replace, Task, Ticket};
use crate::time::Nanos;

/// What became of a move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moved {
    /// With the deadline that the next run had, if it had one.
    From(Option<Nanos>),
    TooLate,
}

impl Engine {
    /// Returns true to the one caller that keeps the task from starting again.
    #[inline]
    pub(crate) fn cancel(&self, task: &Task) -> bool {
        match task.cancel() {
            AfterCancel::End(claim, _) => {
                self.drop_ticket(task);
                self.end_waiting(claim, Ending::Cancelled);
                true
            }
            AfterCancel::LeaveToRunner => true,
            AfterCancel::TooLate => false,
        }
    }

    /// Cancels an async timer without waking it.
    #[inline]
    pub(crate) fn cancel_alarm(&self, alarm: &Task) {
        if let AfterCancel::End(claim, _) = alarm.cancel() {
            self.drop_ticket(alarm);
            alarm.state().end(Ending::Cancelled);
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
            Some(ticket) => self.file(self.wheel.local_shard(), ticket, task),
            None => {
                self.wheel.note_stray_move();
                self.request_turn(deadline);
            }
        }
    }

    #[inline]
    fn drop_ticket(&self, cancelled: &Task) {
        if self.recover_ticket(cancelled).is_none() {
            self.wheel.note_stray_cancel();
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
        if task.has_destructor() {
            self.callback(|| claim.clear());
        }
        self.leave(Some(task));
    }
}
