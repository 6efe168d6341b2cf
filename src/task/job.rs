//! The kinds of closure that a task can carry, and how each is called.

use std::any::Any;
use std::ops::ControlFlow;
use std::task::Waker;
use std::time::Duration;

use super::stage::Stage;
use super::{Kind, TaskId};
use crate::clock::{Nanos, Origin, When};
use crate::repeat::{Lost, Plan, Run, RunContext};
use crate::util::trace::{Span, Spans};
use crate::util::unwind::contain;

const HAS_JOB: &str = "a task that goes on holds its job";

/// A one-shot's closure, taken out of its task before it ran.
pub(crate) type UnstartedFn = Box<dyn FnOnce() + Send>;

/// What a call left in the task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Called {
    /// The job, which can run again.
    Again,
    Output,
    Nothing,
}

pub(crate) trait Job: Sized + Send + 'static {
    type Output: Send + 'static;
    const KIND: Kind;

    /// Runs the job in `stage`, and leaves there the job or its result.
    fn call(stage: &mut Stage<'_, Self>, id: TaskId, run: Run) -> Called;

    /// The deadline that follows `run`, unless the task is rescheduled.
    fn next_deadline(&mut self, _run: Run, _ended: Nanos) -> Nanos {
        Nanos::UNARMED
    }

    /// Passes over `run`, which would have started more than `limit` late.
    fn lose(&mut self, _run: Run, _limit: Duration) -> Lost {
        Lost {
            runs: 1,
            next: Nanos::UNARMED,
        }
    }

    fn survives_panic(&self) -> bool {
        Self::KIND == Kind::Timer
    }

    /// The closure, if it is one that `shutdown_now` hands back.
    fn take_unstarted(_stage: &mut Stage<'_, Self>, _id: TaskId) -> Option<UnstartedFn> {
        None
    }
}

/// A [`Stage`] whose type is erased. The methods are those of [`Job`].
pub(crate) trait Body {
    fn next_deadline(&mut self, run: Run, ended: Nanos) -> Nanos;
    fn lose(&mut self, run: Run, limit: Duration) -> Lost;
    fn survives_panic(&mut self) -> bool;
    fn take_unstarted(&mut self, id: TaskId) -> Option<UnstartedFn>;
    /// Moves the result into an `Option`, and lends that to `take`.
    fn lend_output(&mut self, take: &mut dyn FnMut(&mut dyn Any));
    /// Drops the closure or the result.
    fn clear(&mut self);
}

impl<J: Job> Body for Stage<'_, J> {
    fn next_deadline(&mut self, run: Run, ended: Nanos) -> Nanos {
        self.job().expect(HAS_JOB).next_deadline(run, ended)
    }

    fn lose(&mut self, run: Run, limit: Duration) -> Lost {
        self.job().expect(HAS_JOB).lose(run, limit)
    }

    fn survives_panic(&mut self) -> bool {
        self.job().is_some_and(|job| job.survives_panic())
    }

    fn take_unstarted(&mut self, id: TaskId) -> Option<UnstartedFn> {
        J::take_unstarted(self, id)
    }

    fn lend_output(&mut self, take: &mut dyn FnMut(&mut dyn Any)) {
        take(&mut Some(self.take_output()));
    }

    fn clear(&mut self) {
        self.empty();
    }
}

pub(crate) struct Once<F>(F, Span);

impl<F: 'static> Once<F> {
    #[inline]
    pub(crate) fn new(closure: F, spans: Spans) -> Self {
        Self(closure, Span::current::<F>(spans))
    }
}

impl<F, T> Job for Once<F>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = T;
    const KIND: Kind = Kind::Once;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, _: Run) -> Called {
        let Self(closure, span) = stage.take_job();
        stage.set_output(span.run(id, closure));
        Called::Output
    }

    fn take_unstarted(stage: &mut Stage<'_, Self>, id: TaskId) -> Option<UnstartedFn> {
        let Self(closure, span) = stage.take_job();
        Some(Box::new(move || drop(span.run(id, closure))))
    }
}

pub(crate) struct Periodic<F> {
    closure: F,
    plan: Plan,
    span: Span,
}

impl<F: 'static> Periodic<F> {
    pub(crate) fn new(closure: F, plan: Plan, spans: Spans) -> Self {
        Self {
            closure,
            plan,
            span: Span::current::<F>(spans),
        }
    }
}

impl<F, T> Job for Periodic<F>
where
    F: FnMut(&mut RunContext) -> ControlFlow<T> + Send + 'static,
    T: Send + 'static,
{
    type Output = T;
    const KIND: Kind = Kind::Periodic;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, run: Run) -> Called {
        let job = stage.job().expect(HAS_JOB);
        let flow = job.span.run(id, || (job.closure)(job.plan.context(run)));
        let ControlFlow::Break(output) = flow else {
            return Called::Again;
        };
        contain(|| stage.empty());
        stage.set_output(output);
        Called::Output
    }

    fn next_deadline(&mut self, run: Run, ended: Nanos) -> Nanos {
        self.plan.advance(run, ended)
    }

    fn lose(&mut self, run: Run, limit: Duration) -> Lost {
        self.plan.lose(run, limit)
    }

    fn survives_panic(&self) -> bool {
        self.plan.continues_after_panic()
    }
}

/// The closure of a `Timer`.
pub(crate) struct TimerJob<F>(F, Span);

impl<F: 'static> TimerJob<F> {
    pub(crate) fn new(closure: F, spans: Spans) -> Self {
        Self(closure, Span::current::<F>(spans))
    }
}

impl<F: FnMut() + Send + 'static> Job for TimerJob<F> {
    type Output = ();
    const KIND: Kind = Kind::Timer;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, _: Run) -> Called {
        let Self(closure, span) = stage.job().expect(HAS_JOB);
        span.run(id, closure);
        Called::Again
    }
}

/// The closure of a `Timer` that can arm itself through a [`RunContext`].
pub(crate) struct SelfArming<F> {
    closure: F,
    span: Span,
    origin: Origin,
    runs: u64,
    /// What the last run asked for, if it returned.
    next: Option<When>,
}

impl<F: 'static> SelfArming<F> {
    pub(crate) fn new(closure: F, origin: Origin, spans: Spans) -> Self {
        Self {
            closure,
            span: Span::current::<F>(spans),
            origin,
            runs: 0,
            next: None,
        }
    }
}

impl<F: FnMut(&mut RunContext) + Send + 'static> Job for SelfArming<F> {
    type Output = ();
    const KIND: Kind = Kind::Timer;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, run: Run) -> Called {
        let job = stage.job().expect(HAS_JOB);
        let mut context = RunContext::new(job.origin, run, job.runs);
        job.runs += 1;
        job.span.run(id, || (job.closure)(&mut context));
        job.next = context.chosen_next();
        Called::Again
    }

    fn next_deadline(&mut self, _: Run, ended: Nanos) -> Nanos {
        (self.next.take()).map_or(Nanos::UNARMED, |next| next.deadline(self.origin, ended))
    }
}

/// The closure of an async timer.
pub(crate) struct WakerJob(pub(crate) Waker);

impl Job for WakerJob {
    type Output = ();
    const KIND: Kind = Kind::Waker;

    fn call(stage: &mut Stage<'_, Self>, _: TaskId, _: Run) -> Called {
        stage.take_job().0.wake();
        Called::Nothing
    }
}
