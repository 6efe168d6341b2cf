//! Knows which runs are in progress, for `Handle::tasks` and `on_stall`.
//!
//! Each thread that runs tasks has a [`RunSlot`]. To report stalls without ticking, the timer thread
//! publishes when it will next look:
//!
//! ```text
//!     runner:        fill its slot         fence    if the next look is too late: wake the host
//!     timer thread:  publish "never"       fence    read the slots, and bring the next look forward
//! ```

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::run_slot::{Current, RunSlot};
use super::{Recorder, TaskSnapshot};
use crate::clock::{AtomicNanos, Nanos, Origin};
use crate::util::sync::{Arc, Mutex, fence, lock};
use crate::wheel::Notify;

pub(crate) struct Runs {
    slots: Mutex<Vec<Arc<RunSlot>>>,
    stall_after: Option<Duration>,
    /// When the timer thread will next look for stalls.
    next_look: AtomicNanos,
}

impl Runs {
    pub(crate) fn new(stall_after: Option<Duration>) -> Self {
        Self {
            slots: Mutex::default(),
            stall_after,
            next_look: AtomicNanos::new(Nanos::NEVER),
        }
    }

    pub(crate) fn register(&self) -> Recorder {
        let recorder = Recorder::new();
        lock(&self.slots).push(recorder.slot.clone());
        recorder
    }

    pub(crate) fn unregister(&self, recorder: &Recorder) {
        let mut slots = lock(&self.slots);
        // From the end, where the slots that come and go are.
        if let Some(index) = (slots.iter()).rposition(|slot| Arc::ptr_eq(slot, &recorder.slot)) {
            slots.swap_remove(index);
        }
    }

    /// Called after a run that began at `started` has been recorded.
    #[inline]
    pub(crate) fn watch_for_stall(&self, started: Nanos) -> Notify {
        let Some(after) = self.stall_after else {
            return Notify::Nobody;
        };
        // With the fence in `find_stalls`: see the module's protocol.
        fence(SeqCst);
        match self.next_look.lower(started.after(after), Relaxed) {
            true => Notify::Host,
            false => Notify::Nobody,
        }
    }

    /// The runs in progress.
    pub(crate) fn running(&self, time: (Origin, Nanos)) -> Vec<TaskSnapshot> {
        let slots = lock(&self.slots);
        let runs = slots.iter().filter_map(|slot| slot.current());
        runs.map(|run| describe(&run, time)).collect()
    }

    /// When [`Self::find_stalls`] has to be called next.
    pub(crate) fn next_look(&self) -> Nanos {
        self.next_look.load(Relaxed)
    }

    /// For the timer thread: the runs that have lasted long enough and have not been reported.
    pub(crate) fn find_stalls(&self, time @ (_, now): (Origin, Nanos)) -> Vec<TaskSnapshot> {
        let mut stalls = Vec::new();
        let Some(after) = self.stall_after.filter(|_| self.next_look() <= now) else {
            return stalls;
        };
        self.next_look.store(Nanos::NEVER, Relaxed);
        // With the fence in `watch_for_stall`: see the module's protocol.
        fence(SeqCst);
        for slot in lock(&self.slots).iter() {
            let has_stalled = |current: &Current| current.run.started.after(after) <= now;
            let stalled = slot.current().filter(has_stalled);
            let unreported = stalled.filter(|stalled| slot.mark_reported(stalled));
            stalls.extend(unreported.map(|stalled| describe(&stalled, time)));
            // Even if that run is over, so that a stream of short ones wakes nobody.
            let stalls_at = slot.last_start().after(after);
            if stalls_at > now {
                self.next_look.lower(stalls_at, Relaxed);
            }
        }
        stalls
    }
}

fn describe(Current { id, label, run, .. }: &Current, time: (Origin, Nanos)) -> TaskSnapshot {
    TaskSnapshot::new((*id, *label), run.deadline, Some(run.started), time)
}
