//! Ends the one-shots that are too late ever to start, without waiting for a worker to get to them.
//!
//! Otherwise they would keep their capacity and their memory for as long as their lane starves. A
//! submitter sheds before it finds no room, and the host does so soon after the first has expired.
//!
//! ```text
//!     pusher:   push the task            fence    lower `next`, and if that changed it tell the host
//!     shedder:  raise `next` to never    fence    look through the lanes, and lower `next` again
//! ```

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::{Engine, Entry, RunGuard, TaskRef, Threads, profile_of};
use crate::clock::{AtomicNanos, Nanos};
use crate::queue::{self, By, Tier};
use crate::task::AfterStart;
use crate::util::fair::FairMutex;
use crate::util::sync::{AtomicU64, fence, scaled};
use crate::wheel::{Locking, Slice};

/// How long the host leaves expired tasks to the workers. It also bounds the wake-ups that this costs.
const DELAY: Duration = Duration::from_nanos(scaled(10_000_000, 0) as u64);
/// A host without threads leaves so many queued tasks to expire in their order: 150 KiB.
const FEW: usize = scaled(2048, 1);
/// A slice goes on to further gates until it has found so many tasks, since each gate may hold just one.
const GATES_PER_SLICE: usize = scaled(16, 1);

pub(super) struct Expiries {
    /// No queued task expires before this, unless a slice is being shed.
    next: AtomicNanos,
    /// Held for one slice, until its capacity is back. So a submitter waits for the room that another
    /// thread is making. None of a user's code runs under it.
    shedding: FairMutex<()>,
    /// The least `max_lateness` that any handle has had, in nanoseconds.
    least_limit: AtomicU64,
}

impl Expiries {
    pub(super) fn new() -> Self {
        Self {
            next: AtomicNanos::new(Nanos::NEVER),
            shedding: FairMutex::default(),
            least_limit: AtomicU64::new(u64::MAX),
        }
    }

    pub(super) fn note_limit(&self, limit: Duration) {
        let limit = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        self.least_limit.fetch_min(limit, Relaxed);
    }

    fn least_limit(&self) -> Option<Duration> {
        let limit = self.least_limit.load(Relaxed);
        (limit < u64::MAX).then(|| Duration::from_nanos(limit))
    }
}

/// The last time at which the task may start, if it is a one-shot with a limit.
#[inline]
pub(super) fn expiry_of(task: &TaskRef) -> Option<Nanos> {
    profile_of(task).max_lateness()?;
    Some(queue::expiry(task, task.state().deadline()?)).filter(|expiry| !expiry.is_never())
}

impl Engine {
    /// Called after a task with this expiry has been pushed, or moved earlier in its lane.
    pub(super) fn plan_to_shed(&self, expiry: Nanos) {
        // With the fence in `take_late`: see the module's protocol.
        fence(SeqCst);
        if self.expiries.next.lower(expiry, Relaxed) {
            self.host.wake_timer_thread();
        }
    }

    /// For the host: sheds a slice if it is time, with `before_drop` before any of a user's code.
    /// Returns when to call this again.
    #[inline]
    pub(crate) fn shed_if_due(&self, now: Nanos, before_drop: impl FnMut()) -> Nanos {
        let is_worthwhile = || {
            self.settings.threads == Threads::Own
                || self.waitlist.is_waited_on()
                || self.queued() > FEW
        };
        let time = || self.expiries.next.load(Relaxed).next().after(DELAY);
        if time() <= now && is_worthwhile() {
            self.shed(now, before_drop);
        }
        time()
    }

    /// Sheds a slice, and returns a time before which no other queued task expires.
    #[cold]
    fn shed(&self, now: Nanos, mut before_drop: impl FnMut()) -> Nanos {
        let shedding = self.expiries.shedding.lock_in_turn();
        // A search would have every refused submission lock the lanes and wake the timer thread.
        let next = self.expiries.next.load(Relaxed);
        if next >= now {
            return next;
        }
        let (late, next) = self.take_late(now);
        // All have ended before any destructor or waker runs, since one of those may join another.
        let guards = Vec::from_iter(late.iter().filter_map(|entry| self.expire(entry, now)));
        drop(shedding);
        if !late.is_empty() {
            before_drop();
        }
        (guards.into_iter()).for_each(|guard| self.clean_up(self.scopes_of(guard.task()), guard));
        // It has been moved just now.
        let moved = (late.into_iter()).filter(|entry| entry.state().deadline().is_some());
        moved.for_each(|entry| self.notify(self.reinsert(entry)));
        next
    }

    /// Takes a slice of the expired tasks out of their lanes, and plans for the others.
    fn take_late(&self, now: Nanos) -> (Vec<Entry>, Nanos) {
        self.expiries.next.swap(Nanos::NEVER, Relaxed);
        // With the fence in `plan_to_shed`: see the module's protocol.
        fence(SeqCst);
        let (limit, mut next, mut late) = (Cell::new(now), Nanos::NEVER, Vec::new());
        let (is_late, mut items) = (|expiry| expiry < now, Vec::new());
        for lane in self.queue.task_lanes() {
            next =
                next.min(lane.look(By::Expiry, &limit, is_late, &mut items)[By::Expiry as usize]);
            late.extend((items.drain(..)).filter_map(|item| self.redeem(lane, item).ok()));
        }
        for (priority, gates) in self.queue.all_gates() {
            for _ in 0..GATES_PER_SLICE {
                let Some(gate) = gates.look(By::Expiry, &limit, is_late, &mut items) else {
                    break;
                };
                let lane = &gate.line(priority).lane;
                late.extend((items.drain(..)).filter_map(|item| self.redeem(lane, item).ok()));
                if late.len() >= GATES_PER_SLICE {
                    break;
                }
            }
            next = next.min(gates.least(By::Expiry));
        }
        if self.expiries.next.lower(next, Relaxed) {
            self.host.wake_timer_thread();
        }
        (late, next)
    }

    /// Ends a task that is too late, unless it has just been cancelled or moved.
    fn expire<'a>(&self, entry: &'a Entry, now: Nanos) -> Option<RunGuard<'a>> {
        let oldest = now.before(profile_of(entry).max_lateness()?);
        // At that time, a task that is due has also expired. So none starts.
        match entry.start(oldest.before(Duration::from_nanos(1)), oldest) {
            AfterStart::Expired(guard) => {
                self.record_expiry(entry);
                Some(guard)
            }
            _ => None,
        }
    }

    /// For a submitter that has found no room: sheds until `has_room`, or no task is too late. Each
    /// slice is paid for by the tasks that it ends, releases or looks at for the first time.
    pub(super) fn shed_until(&self, mut has_room: impl FnMut() -> bool) {
        let Some(least_limit) = self.expiries.least_limit() else {
            return;
        };
        let now = self.clock.now();
        let is_behind = |tier| {
            let poll = || self.poll(tier, now, Slice::LARGE, Locking::Wait);
            let polled = (self.next_poll_of(tier) <= now).then(poll).flatten();
            (polled.inspect(|_| self.announce_all()))
                .is_some_and(|polled| polled.frontier < now.before(least_limit))
        };
        let mut may_have_more = true;
        while !has_room() && may_have_more {
            let in_wheels = Tier::ALL.map(is_behind);
            may_have_more = self.shed(now, || ()) < now || in_wheels.contains(&true);
        }
    }
}
