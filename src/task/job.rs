//! The kinds of closure that a task can carry, and how each is called.

use std::ops::ControlFlow;
use std::task::Waker;

use super::stage::Stage;
use super::{AfterShutdown, Kind, TaskId};
use crate::repeat::{Plan, RunContext};
use crate::util::trace::{Span, Spans};
use crate::util::unwind::contain;

const HAS_JOB: &str = "a task that goes on holds its job";

/// A one-shot's closure, taken out of its task before it ran.
pub(crate) type UnstartedFn = Box<dyn FnOnce() + Send>;

pub(crate) trait Job: Sized + Send + 'static {
    type Output: Send + 'static;
    const KIND: Kind;

    /// Runs the job in `stage`, and leaves there the job or its result.
    fn call(stage: &mut Stage<'_, Self>, id: TaskId, context: &mut RunContext);

    /// The timetable of a periodic task.
    fn plan(&mut self) -> Option<&mut Plan> {
        None
    }

    /// It matters only for a periodic task.
    fn after_shutdown(&self) -> AfterShutdown {
        AfterShutdown::Cancel
    }

    /// The closure, if it is one that `shutdown_now` hands back.
    fn take_unstarted(_stage: &mut Stage<'_, Self>, _id: TaskId) -> Option<UnstartedFn> {
        None
    }
}

pub(crate) struct Once<F>(F, Span);

impl<F> Once<F> {
    #[inline]
    pub(crate) fn new(closure: F, spans: Spans) -> Self {
        Self(closure, Span::current(spans))
    }
}

impl<F, T> Job for Once<F>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = T;
    const KIND: Kind = Kind::ONCE;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, _: &mut RunContext) {
        let Self(closure, span) = stage.take_job();
        stage.set_output(span.run(id, closure));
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

impl<F> Periodic<F> {
    pub(crate) fn new(closure: F, plan: Plan, spans: Spans) -> Self {
        Self {
            closure,
            plan,
            span: Span::following_current(spans),
        }
    }
}

impl<F, T> Job for Periodic<F>
where
    F: FnMut(&mut RunContext) -> ControlFlow<T> + Send + 'static,
    T: Send + 'static,
{
    type Output = T;
    const KIND: Kind = Kind::PERIODIC;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, context: &mut RunContext) {
        let job = stage.job().expect(HAS_JOB);
        job.plan.describe(context);
        let flow = job.span.run(id, || (job.closure)(context));
        if let ControlFlow::Break(output) = flow {
            contain(|| stage.empty());
            stage.set_output(output);
        }
    }

    fn plan(&mut self) -> Option<&mut Plan> {
        Some(&mut self.plan)
    }

    fn after_shutdown(&self) -> AfterShutdown {
        match self.plan.runs_after_shutdown {
            true => AfterShutdown::Run,
            false => AfterShutdown::Cancel,
        }
    }
}

/// The closure of a `Timer`.
pub(crate) struct TimerJob<F>(F, Span);

impl<F> TimerJob<F> {
    pub(crate) fn new(closure: F, spans: Spans) -> Self {
        Self(closure, Span::following_current(spans))
    }
}

impl<F: FnMut(&mut RunContext) + Send + 'static> Job for TimerJob<F> {
    type Output = ();
    const KIND: Kind = Kind::TIMER;

    fn call(stage: &mut Stage<'_, Self>, id: TaskId, context: &mut RunContext) {
        let Self(closure, span) = stage.job().expect(HAS_JOB);
        span.run(id, || closure(context));
    }
}

/// The closure of an async timer.
pub(crate) struct WakerJob(pub(crate) Waker);

impl Job for WakerJob {
    type Output = ();
    const KIND: Kind = Kind::WAKER;

    fn call(stage: &mut Stage<'_, Self>, _: TaskId, _: &mut RunContext) {
        stage.take_job().0.wake();
    }
}
