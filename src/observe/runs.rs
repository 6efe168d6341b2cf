//! Knows which runs are in progress, for `Handle::tasks` and `on_stall`.
//!
//! Each thread that runs tasks has a [`RunSlot`]. To report stalls without ticking, the timer thread
//! publishes when it will next look:
//!
//! ```text
//!     runner:        fill its slot         fence    if the next look is too late: wake the host
//!     timer thread:  publish "never"       fence    read the slots, and bring the next look forward
//! ```
//!
//! A run has not stalled just because the process was stopped. The timer thread cannot tell when a stop
//! began, so it looks every *step*, a quarter of the limit, and counts at most a step for each look.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::run_slot::{Current, RunSlot};
use super::{Recorder, TaskSnapshot};
use crate::clock::{AtomicNanos, Nanos, Origin};
use crate::util::sync::{Arc, Mutex, fence, lock};
use crate::wheel::Notify;

pub(crate) struct Runs {
    slots: Mutex<Vec<Watched>>,
    stall_after: Option<Duration>,
    /// When the timer thread will next look for stalls.
    next_look: AtomicNanos,
}

/// A slot, and what the timer thread has seen of its latest run.
struct Watched {
    slot: Arc<RunSlot>,
    sequence: u64,
    seen_at: Nanos,
    /// How much longer the run may last. `None` once it has been reported.
    left: Option<Duration>,
}

/// A quarter of the limit, rounded up.
fn step(after: Duration) -> Duration {
    after - after / 4 * 3
}

impl Watched {
    /// Counts the time since the last look against `run`, and returns whether to report it now.
    fn has_stalled(&mut self, run: &Current, now: Nanos, after: Duration) -> bool {
        if self.sequence != run.sequence {
            (self.sequence, self.seen_at, self.left) = (run.sequence, run.run.started, Some(after));
        }
        let lasted = now.since(self.seen_at).min(step(after));
        self.seen_at = self.seen_at.max(now);
        self.left = self.left.map(|left| left.saturating_sub(lasted));
        self.left.take_if(|left| left.is_zero()).is_some()
    }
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
        lock(&self.slots).push(Watched {
            slot: recorder.slot.clone(),
            sequence: 0,
            seen_at: Nanos::ZERO,
            left: None,
        });
        recorder
    }

    pub(crate) fn unregister(&self, recorder: &Recorder) {
        let mut slots = lock(&self.slots);
        // From the end, where the slots that come and go are.
        let is_own = |watched: &Watched| Arc::ptr_eq(&watched.slot, &recorder.slot);
        if let Some(index) = slots.iter().rposition(is_own) {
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
        match self.next_look.lower(started.after(step(after)), Relaxed) {
            true => Notify::Host,
            false => Notify::Nobody,
        }
    }

    /// The runs in progress.
    pub(crate) fn running(&self, time: (Origin, Nanos)) -> Vec<TaskSnapshot> {
        let slots = lock(&self.slots);
        let runs = slots.iter().filter_map(|watched| watched.slot.current());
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
        for watched in lock(&self.slots).iter_mut() {
            let look_at = match watched.slot.current() {
                Some(run) => {
                    if watched.has_stalled(&run, now, after) {
                        stalls.push(describe(&run, time));
                    }
                    (watched.left).map(|left| watched.seen_at.after(left.min(step(after))))
                }
                // Though that run is over, so that a stream of short ones wakes nobody.
                None => Some(watched.slot.last_start().after(step(after))).filter(|&at| at > now),
            };
            look_at.inspect(|&at| _ = self.next_look.lower(at, Relaxed));
        }
        stalls
    }
}

fn describe(Current { id, label, run, .. }: &Current, time: (Origin, Nanos)) -> TaskSnapshot {
    TaskSnapshot::new((*id, *label), run.deadline, Some(run.started), time)
}
