//! What a task carries: a closure of one of four kinds, and then its result.

use std::any::Any;
use std::mem;
use std::ops::ControlFlow;
use std::task::Waker;

use super::Kind;
use crate::clock::Nanos;
use crate::repeat::{Plan, Run, RunContext};
use crate::util::trace::Span;
use crate::util::unwind::contain;

/// A one-shot's closure, taken out of its task before it ran.
pub(crate) type Unrun = Box<dyn FnOnce() + Send>;

/// What a call left behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Again,
    Output,
}

pub(crate) enum Stage<J: Job> {
    Job(J),
    Output(J::Output),
    Empty,
}

impl<J: Job> Stage<J> {
    fn take_job(&mut self) -> J {
        match mem::replace(self, Self::Empty) {
            Self::Job(job) => job,
            _ => unreachable!("a claimed task holds its job"),
        }
    }

    fn job(&mut self) -> &mut J {
        match self {
            Self::Job(job) => job,
            _ => unreachable!("a claimed task holds its job"),
        }
    }
}

pub(crate) trait Job: Sized + Send + 'static {
    type Output: Send + 'static;
    const KIND: Kind;

    /// Runs the job in `stage`, and leaves there the job or its result.
    fn call(stage: &mut Stage<Self>, run: Run) -> Progress;

    /// The deadline that follows `run`, unless the task is rescheduled.
    fn next_deadline(&mut self, _run: Run, _ended: Nanos) -> Nanos {
        Nanos::UNARMED
    }

    fn survives_panic(&self) -> bool {
        false
    }

    /// The closure, if it is one that `shutdown_now` hands back.
    fn take_unrun(_stage: &mut Stage<Self>) -> Option<Unrun> {
        None
    }
}

/// A [`Stage`] whose type is forgotten.
pub(crate) trait Body {
    fn call(&mut self, run: Run) -> Progress;
    fn next_deadline(&mut self, run: Run, ended: Nanos) -> Nanos;
    fn survives_panic(&mut self) -> bool;
    fn take_unrun(&mut self) -> Option<Unrun>;
    /// Moves the result, if it is here, into an `Option` and lends that to `take`.
    fn lend_output(&mut self, take: &mut dyn FnMut(&mut dyn Any));
    /// Drops the closure or the result.
    fn clear(&mut self);
}

impl<J: Job> Body for Stage<J> {
    fn call(&mut self, run: Run) -> Progress {
        J::call(self, run)
    }

    fn next_deadline(&mut self, run: Run, ended: Nanos) -> Nanos {
        self.job().next_deadline(run, ended)
    }

    fn survives_panic(&mut self) -> bool {
        matches!(self, Self::Job(job) if job.survives_panic())
    }

    fn take_unrun(&mut self) -> Option<Unrun> {
        J::take_unrun(self)
    }

    fn lend_output(&mut self, take: &mut dyn FnMut(&mut dyn Any)) {
        if let Self::Output(output) = mem::replace(self, Self::Empty) {
            take(&mut Some(output));
        }
    }

    fn clear(&mut self) {
        *self = Self::Empty;
    }
}

pub(crate) struct Once<F>(F, Span);

impl<F: FnOnce() -> T, T> Once<F> {
    #[inline]
    pub(crate) fn new(closure: F) -> Self {
        Self(closure, Span::current())
    }

    fn run(self) -> T {
        let _entered = self.1.enter();
        (self.0)()
    }
}

impl<F, T> Job for Once<F>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = T;
    const KIND: Kind = Kind::Once;

    fn call(stage: &mut Stage<Self>, _: Run) -> Progress {
        *stage = Stage::Output(stage.take_job().run());
        Progress::Output
    }

    fn take_unrun(stage: &mut Stage<Self>) -> Option<Unrun> {
        let job = stage.take_job();
        Some(Box::new(move || drop(job.run())))
    }
}

pub(crate) struct Periodic<F> {
    closure: F,
    plan: Plan,
    span: Span,
}

impl<F> Periodic<F> {
    pub(crate) fn new(closure: F, plan: Plan) -> Self {
        Self {
            closure,
            plan,
            span: Span::current(),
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

    fn call(stage: &mut Stage<Self>, run: Run) -> Progress {
        let job = stage.job();
        let entered = job.span.enter();
        let flow = (job.closure)(job.plan.context(run));
        drop(entered);
        let ControlFlow::Break(output) = flow else {
            return Progress::Again;
        };
        contain(|| stage.clear());
        *stage = Stage::Output(output);
        Progress::Output
    }

    fn next_deadline(&mut self, run: Run, ended: Nanos) -> Nanos {
        self.plan.advance(run, ended)
    }

    fn survives_panic(&self) -> bool {
        self.plan.continues_after_panic()
    }
}

pub(crate) struct Reusable<F>(F, Span);

impl<F> Reusable<F> {
    pub(crate) fn new(closure: F) -> Self {
        Self(closure, Span::current())
    }
}

impl<F: FnMut() + Send + 'static> Job for Reusable<F> {
    type Output = ();
    const KIND: Kind = Kind::Reusable;

    fn call(stage: &mut Stage<Self>, _: Run) -> Progress {
        let Self(closure, span) = stage.job();
        let _entered = span.enter();
        closure();
        Progress::Again
    }

    fn survives_panic(&self) -> bool {
        true
    }
}

pub(crate) struct Alarm(pub(crate) Waker);

impl Job for Alarm {
    type Output = ();
    const KIND: Kind = Kind::Alarm;

    fn call(stage: &mut Stage<Self>, _: Run) -> Progress {
        stage.take_job().0.wake();
        Progress::Output
    }
}
