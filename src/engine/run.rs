//! Runs a task that has come due, and then rearms or ends it.

use super::hooks::{self, TaskInfo};
use super::{Engine, Phase, Role, enter};
use crate::clock::Nanos;
use crate::engine::counts::Event;
use crate::repeat::Run;
use crate::task::{AfterStart, Claim, Ending, Kind, Progress, Stop, TaskStatus, Ticket};
use crate::util::sync::lock;
use crate::util::trace;
use crate::util::unwind::{Payload, catch};

/// Where a task's panic goes when there is no `on_panic`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Panics {
    /// Only to the task's joiner.
    Keep,
    /// To the caller of `run` as well.
    PassOn,
}

pub(crate) enum Ran {
    /// The task had been cancelled, or moved to later.
    No,
    Yes,
    /// With [`Panics::PassOn`].
    Panicking(Payload),
}

/// What came of calling a task. `None` is a run that was skipped.
type Outcome = Option<Result<Progress, Payload>>;

impl Engine {
    /// Runs the task if it is due. `now` may be stale: it is read again only if that matters.
    #[inline]
    pub(crate) fn run(&self, ticket: Ticket, now: &mut Nanos, panics: Panics) -> Ran {
        let (claim, deadline) = loop {
            match ticket.start(*now) {
                AfterStart::Run(claim, deadline) => break (claim, deadline),
                AfterStart::NotDue(deadline) => {
                    *now = self.clock.now();
                    if deadline <= *now {
                        continue;
                    }
                }
                AfterStart::Cancelled => {}
            }
            self.refile(ticket);
            return Ran::No;
        };
        let (ran, rearmed) = enter(self, Role::Run(&ticket), || match ticket.kind().recurs() {
            true => self.run_recurring(claim, deadline, panics),
            false => (self.run_once(claim, deadline, panics), None),
        });
        match rearmed {
            Some(ended) => self.route(ticket, ended),
            None => self.leave(Some(&ticket)),
        }
        ran
    }

    #[inline]
    fn run_once(&self, mut claim: Claim<'_>, deadline: Nanos, panics: Panics) -> Ran {
        self.ledger.return_unit(claim.task().unit());
        // Only the hooks can ask how late a one-shot is.
        let observed = self.hooks.around_task.is_set() || self.hooks.on_panic.is_set();
        let started = if observed { self.clock.now() } else { deadline };
        let (outcome, ran) = self.perform(&mut claim, Run { deadline, started }, panics);
        self.end_run(claim, outcome);
        ran
    }

    /// Also returns the time at which the run ended, if the task waits again.
    fn run_recurring(
        &self,
        mut claim: Claim<'_>,
        deadline: Nanos,
        panics: Panics,
    ) -> (Ran, Option<Nanos>) {
        let (task, started) = (claim.task(), self.clock.now());
        let run = Run { deadline, started };
        let excluded =
            self.phase() != Phase::Running && !self.keeps(task.kind(), deadline, started);
        let (mut outcome, ran) = match excluded {
            true => (None, Ran::No),
            false => self.perform(&mut claim, run, panics),
        };
        let goes_on = match outcome {
            None => !excluded,
            Some(Ok(progress)) => progress == Progress::Again,
            Some(Err(_)) => claim.with_body(|body| body.survives_panic()),
        };
        if goes_on {
            outcome = None;
            let ended = self.clock.now();
            let next = claim.with_body(|body| body.next_deadline(run, ended));
            match claim.rearm(next) {
                Ok(()) => return (ran, Some(ended)),
                Err(cancelled) => claim = cancelled,
            }
        } else if claim.close() == Stop::Requested {
            outcome = None;
        }
        self.ledger.return_unit(task.unit());
        self.end_run(claim, outcome);
        (ran, None)
    }

    /// Calls the task through its hooks, and counts the run.
    #[inline]
    fn perform(&self, claim: &mut Claim<'_>, run: Run, panics: Panics) -> (Outcome, Ran) {
        let task = claim.task();
        let info = || TaskInfo {
            id: task.id(),
            deadline: self.clock.origin.instant(run.deadline),
            lateness: run.started.since(run.deadline),
            is_periodic: task.kind() == Kind::Periodic,
        };
        self.ledger.count(Event::RunStarted);
        let mut outcome = None;
        let mut call = || match outcome.insert(catch(|| claim.with_body(|body| body.call(run)))) {
            Ok(_) => TaskStatus::Completed,
            Err(_) => TaskStatus::Panicked,
        };
        if self.hooks.around_task.is_set() {
            let (info, call) = (info(), &mut call);
            (self.hooks.around_task).with(|around| around(hooks::Task { info, call }));
        } else {
            call();
        }
        let (event, ran) = match &mut outcome {
            None => (Event::RunSkipped, Ran::Yes),
            Some(Ok(_)) => (Event::Completed, Ran::Yes),
            Some(Err(payload)) => (Event::Panicked, self.report(&info(), payload, panics)),
        };
        self.ledger.count(event);
        (outcome, ran)
    }

    #[cold]
    fn report(&self, info: &TaskInfo, payload: &mut Payload, panics: Panics) -> Ran {
        trace::panicked(info.id, payload);
        let reported = self.hooks.on_panic.with(|hook| hook(info, payload.get()));
        if reported.is_none() && panics == Panics::PassOn {
            return Ran::Panicking(std::mem::replace(payload, payload.imitate()));
        }
        Ran::Yes
    }

    /// Ends a task after its last run. With no outcome, it ends as cancelled.
    #[inline]
    fn end_run(&self, claim: Claim<'_>, outcome: Outcome) {
        let task = claim.task();
        let ending = match outcome {
            Some(Ok(_)) => {
                claim.publish_output();
                Ending::Completed
            }
            Some(Err(payload)) => {
                claim.clear();
                *lock(&task.annex().panic) = Some(payload);
                Ending::Panicked
            }
            None => {
                claim.clear();
                self.ledger.count(Event::Cancelled);
                Ending::Cancelled
            }
        };
        task.state().end(ending);
    }
}
