//! What one thread is running, written so that a run needs no atomic update.
//!
//! It is a sequence lock. The runner stores the run's fields and then makes the sequence odd, and
//! makes it even again when the run ends. A reader that finds the same odd number before and after
//! it reads the fields has read those of one run.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Label;
use crate::clock::{AtomicNanos, Nanos};
use crate::repeat::Run;
use crate::task::TaskId;
use crate::util::sync::{Arc, AtomicU64, Mutex, fence, lock};

/// A run in progress.
pub(super) struct Current {
    pub(super) sequence: u64,
    pub(super) id: TaskId,
    pub(super) run: Run,
    pub(super) label: Label,
}

/// The alignment keeps two threads' slots apart.
#[repr(align(128))]
pub(super) struct RunSlot {
    sequence: AtomicU64,
    id: AtomicU64,
    deadline: AtomicNanos,
    started: AtomicNanos,
    label: Mutex<Label>,
}

/// The one writer of a [`RunSlot`].
pub(crate) struct Recorder {
    pub(super) slot: Arc<RunSlot>,
    /// The label that the slot has, so that only a run with another one takes the slot's lock.
    label: Label,
}

impl Recorder {
    pub(super) fn new() -> Self {
        let label = Label::PLAIN;
        let slot = Arc::new(RunSlot {
            sequence: AtomicU64::new(0),
            id: AtomicU64::new(0),
            deadline: AtomicNanos::new(Nanos::ZERO),
            started: AtomicNanos::new(Nanos::NEVER),
            label: Mutex::new(label),
        });
        Self { slot, label }
    }

    #[inline]
    pub(crate) fn begin(&mut self, id: TaskId, run: Run, label: &Label) {
        let slot = &*self.slot;
        // With the fence in `current`: a reader of these fields finds that the last run has ended.
        fence(Release);
        slot.id.store(id.get(), Relaxed);
        slot.deadline.store(run.deadline, Relaxed);
        slot.started.store(run.started, Relaxed);
        if self.label != *label {
            (self.label, *lock(&slot.label)) = (*label, *label);
        }
        // Release, with the first load in `current`: the fields are this run's.
        (slot.sequence).store(slot.sequence.load(Relaxed) + 1, Release);
    }

    #[inline]
    pub(crate) fn end(&mut self) {
        let sequence = &self.slot.sequence;
        sequence.store(sequence.load(Relaxed) + 1, Relaxed);
    }
}

impl RunSlot {
    /// The run in progress, unless it ends during this call.
    pub(super) fn current(&self) -> Option<Current> {
        // Acquire: see the end of `begin`.
        let sequence = Some(self.sequence.load(Acquire)).filter(|sequence| sequence % 2 == 1)?;
        let current = Current {
            sequence,
            id: TaskId::of(self.id.load(Relaxed)),
            run: Run {
                deadline: self.deadline.load(Relaxed),
                started: self.last_start(),
            },
            label: *lock(&self.label),
        };
        // See the fence in `begin`.
        fence(Acquire);
        (self.sequence.load(Relaxed) == sequence).then_some(current)
    }

    /// When the latest run began, even if it is over.
    pub(super) fn last_start(&self) -> Nanos {
        self.started.load(Relaxed)
    }
}

/// Lets a model use a slot with no engine around it, whose fences would hide these.
#[cfg(tourbillon_loom)]
pub mod model {
    use super::*;

    /// Makes a real slot. The first result begins and ends a run that is due, and starts, at a given
    /// time. The second gives the deadline and the start of the run in progress.
    pub fn slot() -> (
        impl FnMut(u64) + Send,
        impl Fn() -> Option<(u64, u64)> + Send,
    ) {
        let mut recorder = Recorder::new();
        let slot = recorder.slot.clone();
        let run = move |time| {
            let (deadline, started) = (Nanos::new(time), Nanos::new(time));
            recorder.begin(TaskId::next(), Run { deadline, started }, &Label::PLAIN);
            recorder.end();
        };
        let times = |Current { run, .. }| (run.deadline.get(), run.started.get());
        (run, move || slot.current().map(times))
    }
}
