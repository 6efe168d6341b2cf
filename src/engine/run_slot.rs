//! What one thread is running, written so that a plain task's run needs no atomic update.
//!
//! It is a sequence lock. The runner stores the run's fields and then makes the sequence odd, and
//! makes it even again when the run ends. A reader that finds the same odd number before and after
//! it reads the fields has read those of one run.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Profile;
use crate::clock::Nanos;
use crate::repeat::Run;
use crate::task::{AtomicTaskId, TaskId};
use crate::util::sync::{AtomicU64, Mutex, fence, lock};

/// A run in progress.
pub(super) struct Current {
    sequence: u64,
    pub(super) id: TaskId,
    pub(super) run: Run,
    pub(super) profile: Profile,
}

/// The alignment keeps two threads' slots apart.
#[repr(align(128))]
pub(crate) struct RunSlot {
    sequence: AtomicU64,
    id: AtomicTaskId,
    deadline: AtomicU64,
    started: AtomicU64,
    /// It is plain between runs, so that a plain task need not lock it.
    profile: Mutex<Profile>,
    /// The sequence of the last run that was reported as stalled. Only the timer thread uses it.
    reported: AtomicU64,
}

impl RunSlot {
    pub(super) fn new() -> Self {
        Self {
            sequence: AtomicU64::new(0),
            id: AtomicTaskId::default(),
            deadline: AtomicU64::new(0),
            started: AtomicU64::new(Nanos::NEVER.0),
            profile: Mutex::default(),
            reported: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn begin(&self, id: TaskId, run: Run, profile: &Profile) {
        // With the fence in `current`: a reader of these fields finds that the last run has ended.
        fence(Release);
        self.id.store(id, Relaxed);
        self.deadline.store(run.deadline.0, Relaxed);
        self.started.store(run.started.0, Relaxed);
        if !profile.is_plain() {
            self.set_profile(profile);
        }
        // Release, with the first load in `current`: the fields are this run's.
        (self.sequence).store(self.sequence.load(Relaxed) + 1, Release);
    }

    #[inline]
    pub(super) fn end(&self, profile: &Profile) {
        (self.sequence).store(self.sequence.load(Relaxed) + 1, Relaxed);
        if !profile.is_plain() {
            self.set_profile(&Profile::default());
        }
    }

    #[inline(never)]
    fn set_profile(&self, profile: &Profile) {
        lock(&self.profile).clone_from(profile);
    }

    /// The run in progress, unless it ends during this call.
    pub(super) fn current(&self) -> Option<Current> {
        // Acquire: see the end of `begin`.
        let sequence = Some(self.sequence.load(Acquire)).filter(|sequence| sequence % 2 == 1)?;
        let current = Current {
            sequence,
            id: self.id.load(Relaxed),
            run: Run {
                deadline: Nanos(self.deadline.load(Relaxed)),
                started: self.last_start(),
            },
            profile: lock(&self.profile).clone(),
        };
        // See the fence in `begin`.
        fence(Acquire);
        (self.sequence.load(Relaxed) == sequence).then_some(current)
    }

    /// When the latest run began, even if it is over.
    pub(super) fn last_start(&self) -> Nanos {
        Nanos(self.started.load(Relaxed))
    }

    /// Returns whether this is the first call for `run`.
    pub(super) fn mark_reported(&self, run: &Current) -> bool {
        self.reported.swap(run.sequence, Relaxed) != run.sequence
    }
}

/// Lets a model use a slot with no engine around it, whose fences would hide these.
#[cfg(tourbillon_loom)]
pub mod model {
    use super::*;

    /// A real slot.
    pub struct Slot(RunSlot);

    impl Default for Slot {
        fn default() -> Self {
            Self(RunSlot::new())
        }
    }

    impl Slot {
        /// Begins and ends a run that is due, and starts, at `time`.
        pub fn run(&self, time: u64) {
            let (deadline, started) = (Nanos(time), Nanos(time));
            let (run, profile) = (Run { deadline, started }, Profile::default());
            self.0.begin(TaskId::next(), run, &profile);
            self.0.end(&profile);
        }

        /// The deadline and the start of the run in progress.
        pub fn current(&self) -> Option<(u64, u64)> {
            let run = self.0.current()?.run;
            Some((run.deadline.0, run.started.0))
        }
    }
}
