//! A scheduler under test, and what its settings allow it to do with a task.

use tourbillon::{Handle, RejectReason, Rejected, WhenFull};

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub capacity: usize,
    pub when_full: WhenFull,
}

#[derive(Clone)]
pub struct Target {
    pub handle: Handle,
    /// `None` for a scheduler that the test never fills.
    pub limit: Option<Limit>,
}

impl Target {
    pub fn roomy(handle: Handle) -> Target {
        Target {
            handle,
            limit: None,
        }
    }

    /// Whether a task may be cancelled without anyone calling `cancel`.
    pub fn may_cancel(&self) -> bool {
        let policy = self.limit.map(|limit| limit.when_full);
        matches!(policy, Some(WhenFull::Discard | WhenFull::DiscardOldest))
            || self.handle.is_shutdown()
    }

    #[track_caller]
    pub fn assert_may_reject(&self, reason: RejectReason) {
        let justified = match reason {
            RejectReason::Shutdown => self.handle.is_shutdown(),
            RejectReason::Full => self.limit.is_some(),
            _ => false,
        };
        assert!(justified, "rejected without cause: {reason:?}");
    }

    /// What was submitted, unless it was rejected for a good reason.
    #[track_caller]
    pub fn accepted<T, F>(&self, outcome: Result<T, Rejected<F>>) -> Option<T> {
        if let Err(rejected) = &outcome {
            self.assert_may_reject(rejected.reason());
        }
        outcome.ok()
    }
}
