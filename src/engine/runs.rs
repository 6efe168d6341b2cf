//! Knows which runs are in progress, for `Handle::tasks` and `on_stall`.
//!
//! Each thread that runs tasks has a slot, behind a lock that only those two ever contend for. To
//! report stalls without ticking, the timer thread publishes when it will next look:
//!
//! ```text
//!     runner:        fill its slot         fence    if the next look is too late: wake the host
//!     timer thread:  publish "never"       fence    read the slots, and bring the next look forward
//! ```

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Engine, Profile, Scope, TaskRef, TaskSnapshot};
use crate::clock::Nanos;
use crate::repeat::Run;
use crate::task::TaskId;
use crate::util::sync::{Arc, AtomicBool, AtomicU64, Mutex, fence, lock};

struct Current {
    id: TaskId,
    run: Run,
    profile: Profile,
}

struct Activity {
    last: Option<Current>,
    /// When the last run began, unless it has been reported or none has begun.
    unreported_since: Nanos,
}

/// What one thread is running. The alignment keeps two threads' slots apart.
#[repr(align(64))]
pub(crate) struct RunSlot {
    activity: Mutex<Activity>,
    /// Raised under the lock, and lowered without it, which spares each run two atomic updates.
    is_running: AtomicBool,
}

impl RunSlot {
    #[inline]
    pub(super) fn end_run(&self, task: &TaskRef) {
        self.is_running.store(false, Relaxed);
        if Profile::of(task).group.is_some() {
            // An idle thread must not keep a group's memory.
            lock(&self.activity).last = None;
        }
    }

    fn current<'a>(&self, activity: &'a Activity) -> Option<&'a Current> {
        activity
            .last
            .as_ref()
            .filter(|_| self.is_running.load(Relaxed))
    }
}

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
        let slot = Arc::new(RunSlot {
            activity: Mutex::new(Activity {
                last: None,
                unreported_since: Nanos::NEVER,
            }),
            is_running: AtomicBool::new(false),
        });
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

    #[inline]
    pub(super) fn begin_run(&self, slot: &RunSlot, task: &TaskRef, run: Run) {
        let (id, profile) = (task.id(), Profile::of(task).clone());
        let mut activity = lock(&slot.activity);
        activity.last = Some(Current { id, run, profile });
        activity.unreported_since = run.started;
        slot.is_running.store(true, Relaxed);
        drop(activity);
        if let Some(after) = self.settings.stall_after {
            self.look_for_stalls_by(run.started.after(after));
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

    fn describe(&self, Current { id, run, profile }: &Current, now: Nanos) -> TaskSnapshot {
        self.snapshot((*id, profile), run.deadline, Some(run.started), now)
    }

    /// The runs in progress in `scope`.
    pub(super) fn running_in(&self, scope: &Scope) -> Vec<TaskSnapshot> {
        let is_inside = |run: &&Current| self.scopes(run.profile.group.as_deref()).contains(scope);
        let snapshot = |slot: &Arc<RunSlot>| {
            let activity = lock(&slot.activity);
            let current = slot.current(&activity).filter(is_inside)?;
            Some(self.describe(current, self.clock.now()))
        };
        lock(&self.runs.slots).iter().filter_map(snapshot).collect()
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
                let mut activity = lock(&slot.activity);
                let stalls_at = activity.unreported_since.after(after);
                if stalls_at > now {
                    // Even if that run is over, so that a stream of short ones wakes nobody.
                    next_look.fetch_min(stalls_at.0, Relaxed);
                    continue;
                }
                activity.unreported_since = Nanos::NEVER;
                let stalled = slot
                    .current(&activity)
                    .map(|current| self.describe(current, now));
                drop(activity);
                if let Some(stalled) = stalled {
                    self.callback(|| drop(self.hooks.on_stall.with(|hook| hook(&stalled))));
                }
            }
        }
        Nanos(next_look.load(Relaxed))
    }
}
