//! The `tracing` feature. Without it, everything here is empty.

/// Whether a task runs in the span that it was submitted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spans {
    Propagate,
    Ignore,
}

#[cfg(not(feature = "tracing"))]
pub(crate) use self::disabled::*;
#[cfg(feature = "tracing")]
pub(crate) use self::enabled::*;

#[cfg(not(feature = "tracing"))]
mod disabled {
    use std::fmt::{Debug, Display};

    use super::Spans;

    pub(crate) struct Span;

    impl Span {
        #[inline]
        pub(crate) fn current(_: Spans) -> Self {
            Self
        }

        #[inline]
        pub(crate) fn following_current(_: Spans) -> Self {
            Self
        }

        #[inline]
        pub(crate) fn run<R>(&self, _task: impl Display, closure: impl FnOnce() -> R) -> R {
            closure()
        }
    }

    pub(crate) fn rejected(_reason: impl Debug) {}
}

#[cfg(feature = "tracing")]
mod enabled {
    use std::cell::RefCell;
    use std::fmt::{Debug, Display};
    use std::panic;

    use tracing::dispatcher::{self, DefaultGuard, Dispatch};
    use tracing::subscriber::NoSubscriber;

    use super::Spans;
    use crate::util::unwind::{catch, contain};

    /// How many generations of tasks may nest their spans.
    const MAX_DEPTH: u8 = 32;

    thread_local! {
        /// The span of the task that this thread is running.
        static RUNNING: RefCell<Option<Nested>> = const { RefCell::new(None) };
    }

    /// A task that opens a span and submits itself from inside it would make each span the child of
    /// the last, without end. So a span counts its ancestors, and once there are many, a submission
    /// stays in the running task's span.
    #[derive(Clone)]
    struct Nested {
        span: tracing::Span,
        depth: u8,
    }

    /// Where a task's events go.
    enum Context {
        /// To the subscriber of the thread that runs the task, since its submitter had none.
        Runner,
        Subscriber(Dispatch),
        /// Into this span, which knows its subscriber.
        Span(Nested),
    }

    /// The span that a task runs in, if any, and its submitter's subscriber.
    pub(crate) struct Span(Context);

    impl Span {
        /// For a one-shot that is submitted now: it runs in the current span, and keeps that open.
        #[inline]
        pub(crate) fn current(spans: Spans) -> Self {
            Self::capture(spans, |span| {
                let running = RUNNING.try_with(|running| running.borrow().clone());
                let depth = match running.ok().flatten() {
                    Some(running) if running.span == span => running.depth,
                    Some(running) if running.depth == MAX_DEPTH => return running,
                    Some(running) => running.depth + 1,
                    None => 0,
                };
                Nested { span, depth }
            })
        }

        /// For a task that recurs, and would keep the current span open for ever: it gets a span of
        /// its own. The link is made now, since the id of a span that has closed means nothing.
        pub(crate) fn following_current(spans: Spans) -> Self {
            Self::capture(spans, |cause| {
                let span = tracing::info_span!(target: "tourbillon", parent: None, "task");
                span.follows_from(&cause);
                Nested { span, depth: 0 }
            })
        }

        #[inline]
        fn capture(spans: Spans, derive: impl FnOnce(tracing::Span) -> Nested) -> Self {
            let capture = || {
                let current = (spans == Spans::Propagate).then(tracing::Span::current);
                match current.filter(|span| !span.is_disabled()).map(derive) {
                    Some(nested) if !nested.span.is_disabled() => Context::Span(nested),
                    _ => dispatcher::get_default(|dispatch| match dispatch.is::<NoSubscriber>() {
                        true => Context::Runner,
                        false => Context::Subscriber(dispatch.clone()),
                    }),
                }
            };
            Self(catch(capture).unwrap_or(Context::Runner))
        }

        fn set_subscriber(&self) -> Option<DefaultGuard> {
            match &self.0 {
                Context::Runner => None,
                Context::Subscriber(dispatch) => Some(dispatcher::set_default(dispatch)),
                Context::Span(Nested { span, .. }) => {
                    span.with_subscriber(|(_, dispatch)| dispatcher::set_default(dispatch))
                }
            }
        }

        /// Calls `closure` in the span, and reports its panic there before passing it on.
        pub(crate) fn run<R>(&self, task: impl Display, closure: impl FnOnce() -> R) -> R {
            let nested = match &self.0 {
                Context::Span(nested) => Some(nested),
                Context::Runner | Context::Subscriber(_) => None,
            };
            let replace = |span| RUNNING.try_with(|running| running.replace(span)).ok()?;
            let _subscriber = self.set_subscriber();
            let _entered = nested.map(|nested| nested.span.enter());
            let outer = replace(nested.cloned());
            let result = catch(closure);
            replace(outer);
            result.unwrap_or_else(|payload| {
                let panic = payload.message();
                contain(|| tracing::error!(target: "tourbillon", %task, panic, "task panicked"));
                panic::resume_unwind(payload.into_inner())
            })
        }
    }

    impl Drop for Span {
        /// A subscriber may release a span's parent through the thread's default subscriber, as
        /// `tracing-subscriber`'s registry does. Under another one the parent would never close.
        #[inline]
        fn drop(&mut self) {
            if matches!(self.0, Context::Span(_)) {
                contain(|| {
                    let _subscriber = self.set_subscriber();
                    self.0 = Context::Runner;
                });
            }
        }
    }

    pub(crate) fn rejected(reason: impl Debug) {
        contain(|| tracing::warn!(target: "tourbillon", ?reason, "task rejected"));
    }
}
