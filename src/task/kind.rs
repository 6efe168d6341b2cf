//! What each kind of task is. The rest of the library asks this table, and never compares kinds.

/// What a shutdown that is not a stop does with a waiting task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtShutdown {
    /// It stays if it is due, and otherwise as `run_delayed_after_shutdown` says.
    KeepIfDue,
    /// It stays as the task's own [`AfterShutdown`] says.
    KeepIfAsked,
    Cancel,
}

/// What `shutdown` does with one periodic task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AfterShutdown {
    Run,
    Cancel,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind {
    /// It holds capacity, shows in `tasks`, and waits for a worker. An async timer does none of that.
    pub(crate) needs_worker: bool,
    /// It ends with its first run, or expires. `DiscardOldest` may take it.
    pub(crate) is_one_shot: bool,
    /// It comes back after each run, with its next deadline.
    pub(crate) is_periodic: bool,
    /// It comes back after each run, unarmed. It has no handle that could report a failure.
    pub(crate) is_timer: bool,
    pub(crate) at_shutdown: AtShutdown,
}

impl Kind {
    /// An async timer, whose closure is a waker.
    pub(super) const WAKER: Self = Self {
        needs_worker: false,
        is_one_shot: false,
        is_periodic: false,
        is_timer: false,
        at_shutdown: AtShutdown::Cancel,
    };
    pub(super) const ONCE: Self = Self {
        needs_worker: true,
        is_one_shot: true,
        at_shutdown: AtShutdown::KeepIfDue,
        ..Self::WAKER
    };
    pub(super) const PERIODIC: Self = Self {
        needs_worker: true,
        is_periodic: true,
        at_shutdown: AtShutdown::KeepIfAsked,
        ..Self::WAKER
    };
    pub(super) const TIMER: Self = Self {
        needs_worker: true,
        is_timer: true,
        at_shutdown: AtShutdown::KeepIfDue,
        ..Self::WAKER
    };

    /// Whether a run may be followed by another.
    #[inline]
    pub(crate) fn recurs(&self) -> bool {
        self.is_periodic || self.is_timer
    }
}
