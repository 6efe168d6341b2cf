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
//! That is the way of a recurring task. A one-shot goes straight from `Running` to `Ended`, and one
//! that is too late to start goes the way of a cancel.
//!
//! The deadline is part of the state word. So starting, cancelling and moving a task are each one
//! compare-and-swap on that word, and exactly one of two that race comes first. `Cancelling` and
//! `Closing` settle who won before the metrics are updated, and `Ended` is stored after that.
//!
//! Every change releases and every load acquires, each the partner of the others. So a run guard
//! sees the body as the last guard left it, a run sees what was written before it was armed, and
//! whoever sees `Ended` sees the metrics and the result.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::{AfterShutdown, Kind, TaskStatus};
use crate::clock::Nanos;
use crate::util::sync::{AtomicU32, AtomicU64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Completed,
    Panicked,
    Cancelled,
    /// Cancelled because no worker could be started.
    Abandoned,
    /// Cancelled because it would have started too late.
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Snapshot {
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

impl Snapshot {
    const RUNNING_BIT: u64 = 1 << 63;
    /// The states that have no deadline take the words from this one on.
    const NAMED_FROM: u64 = u64::MAX - 8;
    const NAMED: [Self; 9] = [
        Self::Running(None),
        Self::Stopping,
        Self::Closing,
        Self::Cancelling,
        Self::Ended(Ending::Completed),
        Self::Ended(Ending::Panicked),
        Self::Ended(Ending::Cancelled),
        Self::Ended(Ending::Abandoned),
        Self::Ended(Ending::Expired),
    ];

    #[inline]
    fn pack(self) -> u64 {
        const { assert!(Self::RUNNING_BIT + Nanos::UNARMED.get() < Self::NAMED_FROM) };
        match self {
            Self::Pending(deadline) => deadline.get(),
            Self::Running(Some(next)) => Self::RUNNING_BIT + next.get(),
            Self::Running(None) => Self::NAMED_FROM,
            Self::Stopping => Self::NAMED_FROM + 1,
            Self::Closing => Self::NAMED_FROM + 2,
            Self::Cancelling => Self::NAMED_FROM + 3,
            Self::Ended(ending) => Self::NAMED_FROM + 4 + ending as u64,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        match word {
            ..Self::RUNNING_BIT => Self::Pending(Nanos::new(word)),
            Self::NAMED_FROM.. => Self::NAMED[(word - Self::NAMED_FROM) as usize],
            _ => Self::Running(Some(Nanos::new(word - Self::RUNNING_BIT))),
        }
    }
}

#[must_use = "the holder of an entry must run the task, end it or insert it again"]
pub(crate) enum AfterStart<G> {
    Run(G, Nanos),
    /// It is too late to be worth running, and the caller has cancelled it.
    Expired(G),
    NotDue(Nanos),
    Cancelled,
}

#[must_use = "the thread that wins a cancel has work to do"]
pub(crate) enum AfterCancel<G> {
    /// It was waiting: empty its cell, drop its closure and wake whoever waits for it.
    End(G, Nanos),
    /// A recurring task is running, and its runner will end it.
    LeaveToRunner,
    /// A one-shot has started, or the task was already cancelled or over.
    TooLate,
}

#[must_use = "an entry that waits for too late a time must be moved"]
pub(crate) enum AfterMove {
    /// The entry may be in a slot for this, the later deadline that was replaced.
    Earlier(Nanos),
    /// The entry can stay, since whoever meets it reads the new deadline in time. This is the one
    /// that was replaced.
    Done(Option<Nanos>),
    TooLate,
}

/// Which deadlines a move replaces.
#[derive(Clone, Copy)]
pub(crate) enum Replace {
    Any,
    Later,
    /// Like `Any`, but a `Timer` that is not armed stays so.
    AnyIfArmed,
    /// Like `Later`, but a `Timer` that is not armed stays so.
    LaterIfArmed,
}

impl Replace {
    pub(crate) fn if_armed(self) -> Self {
        match self {
            Self::Any | Self::AnyIfArmed => Self::AnyIfArmed,
            Self::Later | Self::LaterIfArmed => Self::LaterIfArmed,
        }
    }

    /// The deadline that follows from moving `old` to `to`.
    #[inline]
    fn apply(self, old: Nanos, to: Nanos) -> Nanos {
        match self {
            Self::AnyIfArmed | Self::LaterIfArmed if old == Nanos::UNARMED => old,
            Self::Any | Self::AnyIfArmed => to,
            Self::Later | Self::LaterIfArmed => to.min(old),
        }
    }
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
        Self(AtomicU64::new(Snapshot::Pending(deadline).pack()))
    }

    #[inline]
    fn load(&self) -> Snapshot {
        // SeqCst, with `update`: see `Entry::into_queued`.
        Snapshot::unpack(self.0.load(SeqCst))
    }

    /// Goes to the state that `choose` names, if any, and returns its verdict.
    #[inline]
    fn update<R>(&self, mut choose: impl FnMut(Snapshot) -> (Option<Snapshot>, R)) -> R {
        let mut word = self.0.load(Acquire);
        loop {
            let (next, verdict) = choose(Snapshot::unpack(word));
            let Some(next) = next else { return verdict };
            match self.0.compare_exchange(word, next.pack(), SeqCst, Acquire) {
                Ok(_) => return verdict,
                Err(current) => word = current,
            }
        }
    }

    /// The deadline, while the task is `Pending`.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Nanos> {
        match self.load() {
            Snapshot::Pending(deadline) => Some(deadline),
            _ => None,
        }
    }

    /// The deadline of the next run, even if it was set during the current one.
    pub(crate) fn next_deadline(&self) -> Option<Nanos> {
        match self.load() {
            Snapshot::Pending(deadline) | Snapshot::Running(Some(deadline)) => Some(deadline),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn ending(&self) -> Option<Ending> {
        match self.load() {
            Snapshot::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub(crate) fn status(&self) -> TaskStatus {
        match self.load() {
            Snapshot::Pending(_) => TaskStatus::Pending,
            Snapshot::Running(_) | Snapshot::Stopping | Snapshot::Closing => TaskStatus::Running,
            Snapshot::Ended(Ending::Completed) => TaskStatus::Completed,
            Snapshot::Ended(Ending::Panicked) => TaskStatus::Panicked,
            Snapshot::Cancelling | Snapshot::Ended(_) => TaskStatus::Cancelled,
        }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.load() == Snapshot::Stopping
    }

    #[inline]
    pub(super) fn start<G>(
        &self,
        now: Nanos,
        expiry: Nanos,
        guard: impl Fn() -> G,
    ) -> AfterStart<G> {
        self.update(|state| match state {
            Snapshot::Pending(due) if due < expiry => {
                (Some(Snapshot::Cancelling), AfterStart::Expired(guard()))
            }
            Snapshot::Pending(due) if due <= now => {
                (Some(Snapshot::Running(None)), AfterStart::Run(guard(), due))
            }
            Snapshot::Pending(later) => (None, AfterStart::NotDue(later)),
            _ => (None, AfterStart::Cancelled),
        })
    }

    #[inline]
    pub(super) fn cancel<G>(&self, kind: &Kind, guard: impl Fn() -> G) -> AfterCancel<G> {
        self.update(|state| match state {
            Snapshot::Pending(due) => (Some(Snapshot::Cancelling), AfterCancel::End(guard(), due)),
            Snapshot::Running(_) if kind.recurs() => {
                (Some(Snapshot::Stopping), AfterCancel::LeaveToRunner)
            }
            Snapshot::Running(_) => (Some(Snapshot::Stopping), AfterCancel::TooLate),
            _ => (None, AfterCancel::TooLate),
        })
    }

    #[inline]
    pub(crate) fn reschedule(&self, kind: &Kind, to: Nanos, replace: Replace) -> AfterMove {
        self.update(|state| match state {
            Snapshot::Pending(old) => match replace.apply(old, to) {
                new if new < old => (Some(Snapshot::Pending(new)), AfterMove::Earlier(old)),
                new => (Some(Snapshot::Pending(new)), AfterMove::Done(Some(old))),
            },
            Snapshot::Running(old) if kind.recurs() => {
                let next = replace.apply(old.unwrap_or(Nanos::UNARMED), to);
                (Some(Snapshot::Running(Some(next))), AfterMove::Done(old))
            }
            _ => (None, AfterMove::TooLate),
        })
    }

    /// Makes a running task wait again: until `planned`, unless it was rescheduled meanwhile.
    pub(super) fn rearm(&self, planned: Nanos) -> Stop {
        self.update(|state| match state {
            Snapshot::Running(next) => {
                let pending = Snapshot::Pending(next.unwrap_or(planned));
                (Some(pending), Stop::NotRequested)
            }
            _ => (None, Stop::Requested),
        })
    }

    /// Settles the race between a recurring task's own ending and `cancel`.
    pub(super) fn close(&self) -> Stop {
        self.update(|state| match state {
            Snapshot::Running(_) => (Some(Snapshot::Closing), Stop::NotRequested),
            _ => (None, Stop::Requested),
        })
    }

    /// Called once, by the thread that got the last run guard.
    #[inline]
    pub(crate) fn end(&self, ending: Ending) {
        self.0.store(Snapshot::Ended(ending).pack(), Release);
    }
}

/// Who must drop something that two sides share.
#[derive(PartialEq, Eq)]
#[must_use]
pub(super) enum Dropper {
    Caller,
    Other,
}

/// The count of references, the two bits of access rule 3, one for the order of the queue, and one that
/// holds [`AfterShutdown`], since a shutdown must read that without a claim on the task's body.
pub(super) struct Refs(AtomicU32);

impl Refs {
    const JOIN_INTEREST: u32 = 1;
    const OUTPUT: u32 = 2;
    const OLD_PLACE: u32 = 4;
    const RUNS_AFTER_SHUTDOWN: u32 = 8;
    const ONE: u32 = 16;

    /// For an entry alone.
    #[inline]
    pub(super) fn detached() -> Self {
        Self(AtomicU32::new(Self::ONE))
    }

    /// For an entry and a join handle.
    #[inline]
    pub(super) fn joinable(after_shutdown: AfterShutdown) -> Self {
        let runs = match after_shutdown {
            AfterShutdown::Run => Self::RUNS_AFTER_SHUTDOWN,
            AfterShutdown::Cancel => 0,
        };
        Self(AtomicU32::new(2 * Self::ONE + Self::JOIN_INTEREST + runs))
    }

    pub(super) fn after_shutdown(&self) -> AfterShutdown {
        match self.0.load(Relaxed) & Self::RUNS_AFTER_SHUTDOWN {
            0 => AfterShutdown::Cancel,
            _ => AfterShutdown::Run,
        }
    }

    #[inline]
    pub(super) fn acquire(&self) {
        // A hundred million leaked references. To go on would risk a wrapped count and an early free.
        if self.0.fetch_add(Self::ONE, Relaxed) > u32::MAX / 2 {
            std::process::abort();
        }
    }

    /// Whether the caller's reference is the only one.
    #[inline]
    pub(super) fn is_unique(&self) -> bool {
        // Acquire, with `release`: the holders of the others have finished with the task.
        self.0.load(Acquire) / Self::ONE == 1
    }

    /// Gives up a reference, and says who frees the task.
    #[inline]
    pub(super) fn release(&self) -> Dropper {
        // AcqRel, with itself and `is_unique`: every use of the task comes before the free.
        if self.is_unique() || self.0.fetch_sub(Self::ONE, AcqRel) / Self::ONE == 1 {
            Dropper::Caller
        } else {
            Dropper::Other
        }
    }

    pub(super) fn set_old_place(&self) {
        self.0.fetch_or(Self::OLD_PLACE, Relaxed);
    }

    pub(super) fn take_old_place(&self) -> bool {
        self.0.fetch_and(!Self::OLD_PLACE, Relaxed) & Self::OLD_PLACE != 0
    }

    /// Whether the join handle may still want the result.
    #[inline]
    pub(super) fn has_join_interest(&self) -> bool {
        self.0.load(Relaxed) & Self::JOIN_INTEREST != 0
    }

    /// Offers the result to the join handle, and says who drops it.
    #[inline]
    pub(super) fn publish_output(&self) -> Dropper {
        if !self.has_join_interest() {
            return Dropper::Caller;
        }
        // Release, with `lose_join_interest`: it sees the result.
        match self.0.fetch_or(Self::OUTPUT, Release) & Self::JOIN_INTEREST {
            0 => Dropper::Caller,
            _ => Dropper::Other,
        }
    }

    /// For the join handle, once it has seen `Ended`: returns whether there is a result, which is
    /// then the caller's to move.
    pub(super) fn take_output(&self) -> bool {
        // Relaxed: the runner stores `Ended` after the result, so the caller has acquired that.
        self.0.fetch_and(!Self::OUTPUT, Relaxed) & Self::OUTPUT != 0
    }

    /// Gives up the join handle's interest, and says who drops the result.
    #[inline]
    pub(super) fn lose_join_interest(&self) -> Dropper {
        // Acquire: see `publish_output`.
        match self.0.fetch_sub(Self::JOIN_INTEREST, Acquire) & Self::OUTPUT {
            0 => Dropper::Other,
            _ => Dropper::Caller,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_has_a_word_of_its_own() {
        use Ending::*;

        let times = [Nanos::ZERO, Nanos::NEVER, Nanos::UNARMED];
        let states = [
            Snapshot::Running(None),
            Snapshot::Stopping,
            Snapshot::Closing,
            Snapshot::Cancelling,
        ]
        .into_iter()
        .chain(times.map(Snapshot::Pending))
        .chain(times.map(Some).map(Snapshot::Running))
        .chain([Completed, Panicked, Cancelled, Abandoned, Expired].map(Snapshot::Ended));
        for state in states {
            assert_eq!(Snapshot::unpack(state.pack()), state);
        }
    }
}
