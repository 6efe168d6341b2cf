//! How far a scheduler or a group has gone towards termination.

use std::sync::atomic::Ordering::{AcqRel, SeqCst};

use crate::util::sync::AtomicU8;

/// Each phase keeps fewer tasks than the one before, and there is no way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// After `shutdown`: the `run_*_after_shutdown` settings say what is kept.
    Draining,
    /// The `Scheduler` is being dropped: only what is due is kept. From here on runs are asked to stop.
    Closing,
    /// After `shutdown_now`, or when any other host or a `Group` is dropped: nothing is kept.
    Stopped,
    /// Every task has ended, and one thread is running `on_terminated`.
    Terminating,
    Terminated,
}

impl Phase {
    #[inline]
    fn from_number(number: u8) -> Self {
        match number {
            0 => Self::Running,
            1 => Self::Draining,
            2 => Self::Closing,
            3 => Self::Stopped,
            4 => Self::Terminating,
            _ => Self::Terminated,
        }
    }
}

/// A load acquires what a raise released, so whoever sees `Terminated` sees all that tasks did. It
/// is `SeqCst`, with a shutdown's fence, so that an inserter needs no fence of its own before it.
#[derive(Default)]
pub(super) struct PhaseCell(AtomicU8);

impl PhaseCell {
    #[inline]
    pub(super) fn get(&self) -> Phase {
        Phase::from_number(self.0.load(SeqCst))
    }

    /// Goes on to `phase` unless that has been passed, and returns the phase before.
    pub(super) fn raise(&self, phase: Phase) -> Phase {
        Phase::from_number(self.0.fetch_max(phase as u8, AcqRel))
    }
}
