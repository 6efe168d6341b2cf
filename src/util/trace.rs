//! The `tracing` feature. Without it, everything here is empty.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use crate::error::RejectReason;
use crate::task::TaskId;
use crate::util::unwind::Payload;

/// The span that was current when a task was submitted.
pub(crate) struct Span(#[cfg(feature = "tracing")] tracing::Span);

impl Span {
    #[inline]
    pub(crate) fn current() -> Self {
        Self(
            #[cfg(feature = "tracing")]
            crate::util::unwind::catch(tracing::Span::current)
                .unwrap_or_else(|_| tracing::Span::none()),
        )
    }

    /// Enters the span until the result is dropped.
    #[inline]
    pub(crate) fn enter(&self) -> impl Sized {
        #[cfg(feature = "tracing")]
        self.0.enter()
    }
}

pub(crate) fn panicked(task: TaskId, payload: &Payload) {
    #[cfg(feature = "tracing")]
    crate::util::unwind::contain(|| {
        tracing::error!(target: "tourbillon", %task, panic = payload.message(), "task panicked");
    });
}

pub(crate) fn rejected(reason: RejectReason) {
    #[cfg(feature = "tracing")]
    crate::util::unwind::contain(|| tracing::warn!(target: "tourbillon", ?reason, "task rejected"));
}
