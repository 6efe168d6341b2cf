//! The two words that hold a task's life, and every transition on them.
//!
//! ```text
//!            reschedule                  reschedule (if it recurs)
//!              ╭───╮         start          ╭───╮
//!              ▼   │   ───────────────▶     ▼   │   cancel
//!            Pending                       Running ───────▶ Stopping
//!              │       ◀───────────────       │ close          │
//!       cancel │             rearm            ▼                │
//!              ▼                           Closing             │
//!          Cancelling ─────────▶ Ended ◀──────┴────────────────╯
//! ```
//!
//! Every change releases and every load acquires, each the partner of the others. So a claim sees
//! the body as the last claim left it, a run sees what was written before it was armed, and whoever
//! sees `Ended` sees the metrics and the result.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Kind, TaskStatus};
use crate::clock::Nanos;
use crate::util::sync::{AtomicU32, AtomicU64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Completed,
    Panicked,
    Cancelled,
    /// Cancelled because no worker could be started.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Pending(Nanos),
    /// With the next deadline, if one was set during the run.
    Running(Option<Nanos>),
    /// Running, and `cancel` has been called.
    Stopping,
    /// A recurring task's last run is over, and it is too late to cancel it.
    Closing,
    /// Cancelled while it waited, but not yet counted in the metrics.
    Cancelling,
    Ended(Ending),
}

impl Step {
    const RUNNING_BIT: u64 = 1 << 63;
    const RUNNING: u64 = u64::MAX;
    const STOPPING: u64 = u64::MAX - 1;
    const CLOSING: u64 = u64::MAX - 2;
    const CANCELLING: u64 = u64::MAX - 3;
    const COMPLETED: u64 = u64::MAX - 4;
    const PANICKED: u64 = u64::MAX - 5;
    const CANCELLED: u64 = u64::MAX - 6;
    const ABANDONED: u64 = u64::MAX - 7;

    #[inline]
    fn pack(self) -> u64 {
        const { assert!(Self::RUNNING_BIT + Nanos::UNARMED.0 < Self::ABANDONED) };
        match self {
            Self::Pending(deadline) => deadline.0,
            Self::Running(Some(next)) => Self::RUNNING_BIT + next.0,
            Self::Running(None) => Self::RUNNING,
            Self::Stopping => Self::STOPPING,
            Self::Closing => Self::CLOSING,
            Self::Cancelling => Self::CANCELLING,
            Self::Ended(Ending::Completed) => Self::COMPLETED,
            Self::Ended(Ending::Panicked) => Self::PANICKED,
            Self::Ended(Ending::Cancelled) => Self::CANCELLED,
            Self::Ended(Ending::Abandoned) => Self::ABANDONED,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        if word < Self::RUNNING_BIT {
            return Self::Pending(Nanos(word));
        }
        match word {
            Self::RUNNING => Self::Running(None),
            Self::STOPPING => Self::Stopping,
            Self::CLOSING => Self::Closing,
            Self::CANCELLING => Self::Cancelling,
            Self::COMPLETED => Self::Ended(Ending::Completed),
            Self::PANICKED => Self::Ended(Ending::Panicked),
            Self::CANCELLED => Self::Ended(Ending::Cancelled),
            Self::ABANDONED => Self::Ended(Ending::Abandoned),
            _ => Self::Running(Some(Nanos(word - Self::RUNNING_BIT))),
        }
    }
}

#[must_use = "the holder of a ticket must run the task, file it again or discard it"]
pub(crate) enum AfterStart<C> {
    Run(C, Nanos),
    NotDue(Nanos),
    Cancelled,
}

#[must_use = "the thread that wins a cancel has work to do"]
pub(crate) enum AfterCancel<C> {
    /// It was waiting: empty its cell, drop its closure and wake its joiner.
    End(C, Nanos),
    /// A recurring task is running, and its runner will end it.
    LeaveToRunner,
    /// A one-shot has started, or the task was already cancelled or over.
    TooLate,
}

#[must_use = "a ticket that is filed too late must be moved"]
pub(crate) enum AfterMove {
    /// The ticket may be filed for as late as this, the deadline that was replaced.
    Refile(Nanos),
    /// Whoever meets the ticket next will do so in time. This is the deadline that was replaced.
    Done(Option<Nanos>),
    TooLate,
}

/// Which deadlines a move replaces.
#[derive(Clone, Copy)]
pub(crate) enum Replace {
    Any,
    Later,
}

/// Whether `cancel` was called during a run.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use = "a recurring task that was told to stop ends as cancelled"]
pub(crate) enum Stop {
    Requested,
    NotRequested,
}

pub(crate) struct State(AtomicU64);

impl State {
    #[inline]
    pub(super) fn new(deadline: Nanos) -> Self {
        Self(AtomicU64::new(Step::Pending(deadline).pack()))
    }

    #[inline]
    fn load(&self) -> Step {
        Step::unpack(self.0.load(Acquire))
    }

    /// Takes the step that `choose` names, if any, and returns its verdict.
    #[inline]
    fn update<R>(&self, mut choose: impl FnMut(Step) -> (Option<Step>, R)) -> R {
        let mut word = self.0.load(Acquire);
        loop {
            let (next, verdict) = choose(Step::unpack(word));
            let Some(next) = next else { return verdict };
            match self.0.compare_exchange(word, next.pack(), AcqRel, Acquire) {
                Ok(_) => return verdict,
                Err(current) => word = current,
            }
        }
    }

    /// The deadline, while the task is `Pending`.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Nanos> {
        match self.load() {
            Step::Pending(deadline) => Some(deadline),
            _ => None,
        }
    }

    /// The same, read by a write. Whoever moves the task after this sees that the scheduler is shut
    /// down, so a move needs no fence to be sure that one of the two applies the shutdown's policy.
    pub(crate) fn deadline_at_shutdown(&self) -> Option<Nanos> {
        match Step::unpack(self.0.fetch_add(0, AcqRel)) {
            Step::Pending(deadline) => Some(deadline),
            _ => None,
        }
    }

    /// The deadline of the next run, even if it was set during the current one.
    pub(crate) fn next_deadline(&self) -> Option<Nanos> {
        match self.load() {
            Step::Pending(deadline) | Step::Running(Some(deadline)) => Some(deadline),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn ending(&self) -> Option<Ending> {
        match self.load() {
            Step::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub(crate) fn status(&self) -> TaskStatus {
        match self.load() {
            Step::Pending(_) => TaskStatus::Pending,
            Step::Running(_) | Step::Stopping | Step::Closing => TaskStatus::Running,
            Step::Ended(Ending::Completed) => TaskStatus::Completed,
            Step::Ended(Ending::Panicked) => TaskStatus::Panicked,
            Step::Cancelling | Step::Ended(Ending::Cancelled | Ending::Abandoned) => {
                TaskStatus::Cancelled
            }
        }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.load() == Step::Stopping
    }

    #[inline]
    pub(super) fn start(&self, now: Nanos) -> AfterStart<()> {
        self.update(|step| match step {
            Step::Pending(due) if due <= now => {
                (Some(Step::Running(None)), AfterStart::Run((), due))
            }
            Step::Pending(later) => (None, AfterStart::NotDue(later)),
            _ => (None, AfterStart::Cancelled),
        })
    }

    #[inline]
    pub(super) fn cancel(&self, kind: Kind) -> AfterCancel<()> {
        self.update(|step| match step {
            Step::Pending(due) => (Some(Step::Cancelling), AfterCancel::End((), due)),
            Step::Running(_) if kind.recurs() => (Some(Step::Stopping), AfterCancel::LeaveToRunner),
            Step::Running(_) => (Some(Step::Stopping), AfterCancel::TooLate),
            _ => (None, AfterCancel::TooLate),
        })
    }

    #[inline]
    pub(crate) fn reschedule(&self, kind: Kind, to: Nanos, replace: Replace) -> AfterMove {
        let choose = |old: Nanos| match replace {
            Replace::Any => to,
            Replace::Later => to.min(old),
        };
        self.update(|step| match step {
            Step::Pending(old) if to < old => (Some(Step::Pending(to)), AfterMove::Refile(old)),
            Step::Pending(old) => (Some(Step::Pending(choose(old))), AfterMove::Done(Some(old))),
            Step::Running(old) if kind.recurs() => {
                let next = old.map_or(to, choose);
                (Some(Step::Running(Some(next))), AfterMove::Done(old))
            }
            _ => (None, AfterMove::TooLate),
        })
    }

    /// Makes a running task wait again: until `planned`, unless it was rescheduled meanwhile.
    pub(super) fn rearm(&self, planned: Nanos) -> Stop {
        self.update(|step| match step {
            Step::Running(next) => {
                let pending = Step::Pending(next.unwrap_or(planned));
                (Some(pending), Stop::NotRequested)
            }
            _ => (None, Stop::Requested),
        })
    }

    /// Settles the race between a recurring task's own ending and `cancel`.
    pub(super) fn close(&self) -> Stop {
        self.update(|step| match step {
            Step::Running(_) => (Some(Step::Closing), Stop::NotRequested),
            _ => (None, Stop::Requested),
        })
    }

    /// Called once, by the thread that won the last claim.
    #[inline]
    pub(crate) fn end(&self, ending: Ending) {
        self.0.store(Step::Ended(ending).pack(), Release);
    }
}

/// Who must drop something that two sides share.
#[derive(PartialEq, Eq)]
#[must_use]
pub(super) enum Dropper {
    Caller,
    Other,
}

/// The count of references, and the two bits of access rule 3.
pub(super) struct Refs(AtomicU32);

impl Refs {
    const JOINER: u32 = 1;
    const OUTPUT: u32 = 2;
    const ONE: u32 = 4;

    /// For a ticket alone.
    #[inline]
    pub(super) fn detached() -> Self {
        Self(AtomicU32::new(Self::ONE))
    }

    /// For a ticket and a joiner.
    #[inline]
    pub(super) fn joinable() -> Self {
        Self(AtomicU32::new(2 * Self::ONE + Self::JOINER))
    }

    #[inline]
    pub(super) fn acquire(&self) {
        // Half a billion leaked references. To go on would risk a wrapped count and an early free.
        if self.0.fetch_add(Self::ONE, Relaxed) > u32::MAX / 2 {
            std::process::abort();
        }
    }

    /// Gives up `count` references, and says who frees the task.
    #[inline]
    pub(super) fn release(&self, count: u32) -> Dropper {
        let are_last = |word| word / Self::ONE == count;
        // Acquire and AcqRel, with each other: every use of the task comes before the free.
        if are_last(self.0.load(Acquire)) || are_last(self.0.fetch_sub(count * Self::ONE, AcqRel)) {
            Dropper::Caller
        } else {
            Dropper::Other
        }
    }

    /// Offers the result to the joiner, and says who drops it.
    #[inline]
    pub(super) fn publish_output(&self) -> Dropper {
        // Release, with `has_output` and `lose_joiner`: they see the result.
        match self.0.fetch_or(Self::OUTPUT, Release) & Self::JOINER {
            0 => Dropper::Caller,
            _ => Dropper::Other,
        }
    }

    pub(super) fn has_output(&self) -> bool {
        // Acquire: see `publish_output`.
        self.0.load(Acquire) & Self::OUTPUT != 0
    }

    /// Gives up the joiner's interest, and says who drops the result.
    #[inline]
    pub(super) fn lose_joiner(&self) -> Dropper {
        // Acquire: see `publish_output`.
        match self.0.fetch_sub(Self::JOINER, Acquire) & Self::OUTPUT {
            0 => Dropper::Other,
            _ => Dropper::Caller,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_has_a_word_of_its_own() {
        use Ending::*;

        let times = [Nanos::ZERO, Nanos::NEVER, Nanos::UNARMED];
        let steps = [
            Step::Running(None),
            Step::Stopping,
            Step::Closing,
            Step::Cancelling,
        ]
        .into_iter()
        .chain(times.map(Step::Pending))
        .chain(times.map(Some).map(Step::Running))
        .chain([Completed, Panicked, Cancelled, Abandoned].map(Step::Ended));
        for step in steps {
            assert_eq!(Step::unpack(step.pack()), step);
        }
    }
}
