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

use super::run_slot::Current;
use super::{Engine, RunSlot, Scope, TaskSnapshot};
use crate::clock::Nanos;
use crate::util::sync::{Arc, AtomicU64, Mutex, fence, lock};

pub(super) struct Runs {
    slots: Mutex<Vec<Arc<RunSlot>>>,
    /// When the timer thread will next look for stalls.
    next_look: AtomicU64,
}

impl Default for Runs {
    fn default() -> Self {
        Self {
            slots: Mutex::default(),
            next_look: AtomicU64::new(Nanos::NEVER.0),
        }
    }
}

impl Engine {
    pub(crate) fn register_runner(&self) -> Arc<RunSlot> {
        let slot = Arc::new(RunSlot::new());
        lock(&self.runs.slots).push(slot.clone());
        slot
    }

    pub(crate) fn unregister_runner(&self, slot: &Arc<RunSlot>) {
        let mut slots = lock(&self.runs.slots);
        // From the end, where the slots that come and go are.
        if let Some(index) = slots.iter().rposition(|other| Arc::ptr_eq(slot, other)) {
            slots.swap_remove(index);
        }
    }

    /// Called after a run that began at `started` has been put in its slot.
    #[inline]
    pub(super) fn watch_for_stall(&self, started: Nanos) {
        if let Some(after) = self.settings.stall_after {
            self.look_for_stalls_by(started.after(after));
        }
    }

    #[inline(never)]
    fn look_for_stalls_by(&self, time: Nanos) {
        // With the fence in `report_stalls`: see the module's protocol.
        fence(SeqCst);
        let next_look = &self.runs.next_look;
        if time.0 < next_look.load(Relaxed) && time.0 < next_look.fetch_min(time.0, Relaxed) {
            self.host.wake(self);
        }
    }

    fn describe(&self, current: &Current, now: Nanos) -> TaskSnapshot {
        let (task, run) = ((current.id, &current.profile), current.run);
        self.snapshot(task, run.deadline, Some(run.started), now)
    }

    /// The runs in progress in `scope`.
    pub(super) fn running_in(&self, scope: &Scope) -> Vec<TaskSnapshot> {
        let is_inside = |run: &Current| self.scopes(run.profile.group.as_deref()).contains(scope);
        let slots = lock(&self.runs.slots);
        let runs = slots.iter().filter_map(|slot| slot.current());
        (runs.filter(is_inside))
            .map(|run| self.describe(&run, self.clock.now()))
            .collect()
    }

    /// For the timer thread: calls `on_stall` for the runs that have lasted long enough, and returns
    /// when to call this again.
    pub(crate) fn report_stalls(&self, now: Nanos) -> Nanos {
        let Some(after) = self.settings.stall_after else {
            return Nanos::NEVER;
        };
        let next_look = &self.runs.next_look;
        if next_look.load(Relaxed) <= now.0 {
            next_look.store(Nanos::NEVER.0, Relaxed);
            // With the fence in `look_for_stalls_by`: see the module's protocol.
            fence(SeqCst);
            let slots = lock(&self.runs.slots).clone();
            for slot in slots {
                let has_stalled = |current: &Current| current.run.started.after(after) <= now;
                let stalled = slot.current().filter(has_stalled);
                if let Some(stalled) = stalled.filter(|stalled| slot.mark_reported(stalled)) {
                    let stalled = self.describe(&stalled, now);
                    self.callback(|| drop(self.hooks.on_stall.with(|hook| hook(&stalled))));
                }
                // Even if that run is over, so that a stream of short ones wakes nobody.
                let stalls_at = slot.last_start().after(after);
                if stalls_at > now {
                    next_look.fetch_min(stalls_at.0, Relaxed);
                }
            }
        }
        Nanos(next_look.load(Relaxed))
    }
}
