//! Both shutdowns, dropping, and termination.

use std::fmt;
use std::ops::ControlFlow::Continue;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{Engine, Home, Host, Phase};
use crate::clock::Nanos;
use crate::engine::queue::Sift;
use crate::task::{AfterCancel, Ending, Kind, Task, TaskId, Ticket, Unrun};
use crate::util::sync::fence;

/// A one-shot that [`shutdown_now`](crate::Handle::shutdown_now) took out before it started.
pub struct Unstarted {
    id: TaskId,
    deadline: Instant,
    closure: Unrun,
}

impl Unstarted {
    /// The id of the task that it was.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// When it would have run.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Calls the closure on this thread, and drops its result. The task's handle stays cancelled.
    ///
    /// # Panics
    ///
    /// If the closure does.
    pub fn run(self) {
        (self.closure)();
    }
}

impl fmt::Debug for Unstarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unstarted")
            .field("id", &self.id)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

/// What becomes of the one-shots that are cancelled together.
enum OneShots<'a> {
    Dropped,
    Returned(&'a mut Vec<Unstarted>),
}

impl Engine {
    /// Refuses new tasks, and cancels those that `phase` does not keep.
    pub(crate) fn shut_down(&self, phase: Phase) {
        self.cancel_all(&self.close(phase), Ending::Cancelled, OneShots::Dropped);
        self.try_terminate();
        Home::drop_spare();
    }

    #[cold]
    pub(crate) fn stop_and_discard(&self) {
        self.shut_down(Phase::Stopped);
    }

    pub(crate) fn stop_and_return(&self) -> Vec<Unstarted> {
        let mut unstarted = Vec::new();
        let one_shots = OneShots::Returned(&mut unstarted);
        self.cancel_all(&self.close(Phase::Stopped), Ending::Cancelled, one_shots);
        self.try_terminate();
        unstarted.sort_unstable_by_key(|task| (task.deadline, task.id));
        unstarted
    }

    /// Cancels the due tasks in the workers' queue, because no worker can be started. A `Timer` has
    /// no handle to tell, so until shutdown it waits on.
    pub(crate) fn abandon_queue(&self) {
        self.sweep_queue();
        let waits_on = |task: &Task| task.kind() == Kind::Reusable && !self.is_shutdown();
        let due = self.sift_queue(|ticket| match self.is_due(ticket) && !waits_on(ticket) {
            true => Continue(Sift::Take),
            false => Continue(Sift::Keep),
        });
        self.cancel_all(&due, Ending::Abandoned, OneShots::Dropped);
    }

    pub(crate) fn is_shutdown(&self) -> bool {
        self.ledger.is_closed()
    }

    /// Enters `phase`, and takes out the tickets of the tasks that it does not keep.
    fn close(&self, phase: Phase) -> Vec<Ticket> {
        // Before the lock, which a flood of submissions can keep busy.
        self.ledger.close();
        // Under the lock, so that a second shutdown cannot take tasks that this one should return.
        let mut turn = self.turn();
        if self.phase.raise(phase) >= phase && phase < Phase::Stopped {
            return Vec::new();
        }
        // With `Wheel::insert` and the fences in `announce_queue` and `leave`: this finds their
        // ticket or their exit, or they find the new phase.
        fence(SeqCst);

        let now = self.clock.now();
        let judge = |ticket: &Ticket| match ticket.state().deadline_at_shutdown() {
            Some(deadline) if self.keeps(ticket.kind(), deadline, now) => Sift::Keep,
            _ => Sift::Take,
        };
        let mut excluded = self.ready.sift(|ticket| Continue(judge(ticket)));
        for ticket in turn.hand().take_all(&self.wheel) {
            match judge(&ticket) {
                Sift::Keep => turn.hand().refile_from_batch(&self.wheel, ticket),
                Sift::Take => excluded.push(ticket),
            }
        }
        turn.plan_next_turn(now);
        self.announce_sifted();
        excluded
    }

    /// Whether a scheduler that has been shut down still runs a task.
    pub(super) fn keeps(&self, kind: Kind, deadline: Nanos, now: Nanos) -> bool {
        let (phase, settings) = (self.phase(), &self.settings);
        match kind {
            _ if phase >= Phase::Stopped || deadline.is_never() => false,
            Kind::Alarm => false,
            Kind::Periodic => phase == Phase::Draining && settings.run_periodic_after_shutdown,
            Kind::Once | Kind::Reusable => {
                deadline <= now || (phase == Phase::Draining && settings.run_delayed_after_shutdown)
            }
        }
    }

    /// Cancels a task that was just filed or moved, if a shutdown may have missed it.
    #[inline]
    pub(super) fn apply_shutdown(&self, task: &Task) {
        if self.phase() != Phase::Running {
            self.cancel_unless_kept(task);
        }
    }

    #[cold]
    fn cancel_unless_kept(&self, task: &Task) {
        let Some(deadline) = task.state().deadline_at_shutdown() else {
            return;
        };
        if !self.keeps(task.kind(), deadline, self.clock.now()) {
            self.cancel(task, drop);
        }
    }

    /// All have ended before any destructor or waker runs, since one of those may join another.
    fn cancel_all(&self, tickets: &[Ticket], ending: Ending, mut one_shots: OneShots<'_>) {
        let mut claims = Vec::with_capacity(tickets.len());
        for ticket in tickets {
            let AfterCancel::End(mut claim, deadline) = ticket.cancel() else {
                self.wheel.forget_stray_cancel(ticket);
                continue;
            };
            self.record_cancel(ticket, ending);
            if let (OneShots::Returned(returned), false) = (&mut one_shots, deadline.is_never()) {
                let closure = claim.with_body(|body| body.take_unrun());
                returned.extend(closure.map(|closure| Unstarted {
                    id: ticket.id(),
                    deadline: self.clock.origin.instant(deadline),
                    closure,
                }));
            }
            claims.push(claim);
        }
        claims.into_iter().for_each(|claim| self.clean_up(claim));
    }

    /// Counts out a task that has ended, or a submission that was refused.
    #[inline]
    pub(super) fn leave(&self, task: Option<&Task>) {
        self.ledger.leave();
        // With the fence in `Waiters::set`: this finds the joiner, or it finds the ending. With the
        // one in `close`, and with itself: the last to leave finds that all the others have.
        fence(SeqCst);
        if let Some(annex) = task.and_then(Task::existing_annex) {
            self.callback(|| annex.waiters.wake_all());
        }
        if self.phase() != Phase::Running {
            self.try_terminate();
        }
    }

    #[cold]
    fn try_terminate(&self) {
        if !self.ledger.is_settled() || self.phase.raise(Phase::Terminating) >= Phase::Terminating {
            return;
        }
        self.callback(|| {
            self.hooks.finish();
            if let Some(pool) = self.pool() {
                pool.retire_factory();
            }
            self.phase.raise(Phase::Terminated);
            self.termination.wake_all();
            self.ring();
            if let Host::Driver(wake) = &self.host {
                wake.retire();
            }
        });
    }

    pub(crate) fn await_termination(&self, timeout: Duration) -> bool {
        let terminated = || self.phase() == Phase::Terminated;
        terminated() || (!self.is_calling() && self.termination.block(timeout, terminated))
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::{RejectReason, Simulation};

    /// The flood that it is meant to stop can keep the wheel turning.
    #[test]
    fn a_shutdown_refuses_tasks_while_it_waits_for_the_wheel() {
        let (sim, start) = (Simulation::new(), Instant::now());
        let handle = sim.handle();
        thread::scope(|scope| {
            let _turning = handle.engine().turn();
            scope.spawn(|| handle.shutdown());
            while !handle.is_shutdown() && start.elapsed() < Duration::from_secs(30) {
                thread::yield_now();
            }
            let refusal = handle.execute(|| ()).map_err(|refused| refused.reason());
            assert_eq!(refusal, Err(RejectReason::Shutdown));
        });
    }
}
