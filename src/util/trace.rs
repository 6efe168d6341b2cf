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

    use super::Spans;
    use crate::util::unwind::{catch, contain};

    /// How many generations of tasks may nest their spans.
    const MAX_DEPTH: u8 = 32;

    thread_local! {
        /// The span of the task that this thread is running.
        static RUNNING: RefCell<Option<Span>> = const { RefCell::new(None) };
    }

    /// The span that a task runs in.
    ///
    /// A task that opens a span and submits itself from inside it would make each span the child of
    /// the last, without end. So a span counts its ancestors, and once there are many, a submission
    /// stays in the running task's span.
    #[derive(Clone)]
    pub(crate) struct Span {
        span: tracing::Span,
        depth: u8,
    }

    impl Span {
        const NONE: Self = Self {
            span: tracing::Span::none(),
            depth: 0,
        };

        /// The span for a closure that is submitted now.
        #[inline]
        pub(crate) fn current(spans: Spans) -> Self {
            match spans {
                Spans::Propagate => catch(Self::capture).unwrap_or(Self::NONE),
                Spans::Ignore => Self::NONE,
            }
        }

        fn capture() -> Self {
            let span = tracing::Span::current();
            if span.is_none() {
                return Self::NONE;
            }
            let running = RUNNING.try_with(|running| running.borrow().clone());
            let Ok(Some(running)) = running else {
                return Self { span, ..Self::NONE };
            };
            if running.depth == MAX_DEPTH || running.span.id() == span.id() {
                return running;
            }
            let depth = running.depth + 1;
            Self { span, depth }
        }

        /// Calls `closure` in the span, and reports its panic there before passing it on.
        pub(crate) fn run<R>(&self, task: impl Display, closure: impl FnOnce() -> R) -> R {
            let replace = |span| RUNNING.try_with(|running| running.replace(span)).ok()?;
            let _entered = self.span.enter();
            let outer = replace((!self.span.is_none()).then(|| self.clone()));
            let result = catch(closure);
            replace(outer);
            result.unwrap_or_else(|payload| {
                let panic = payload.message();
                contain(|| tracing::error!(target: "tourbillon", %task, panic, "task panicked"));
                panic::resume_unwind(payload.into_inner())
            })
        }
    }

    pub(crate) fn rejected(reason: impl Debug) {
        contain(|| tracing::warn!(target: "tourbillon", ?reason, "task rejected"));
    }
}
