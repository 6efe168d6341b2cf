//! Keeps track of the workers that have no task, and wakes as few as will do.
//!
//! An idle worker is *searching* or *parked*. A push wakes nobody while a worker is searching, so a
//! worker that stops searching must look once more:
//!
//! ```text
//!     pusher:  push a task         fence    if nobody is searching: wake one
//!     worker:  stop searching      fence    if the queue is not empty: wake one, or search on
//! ```
//!
//! One of the fences comes first, so one side or the other sees the task.
//!
//! Each worker parks on a word of its own, as the *watcher*, which waits for the next poll, or else as
//! a *sleeper*. Whoever takes it off that list counts it as searching again, be that a waker or the
//! worker itself. A waker's count may come late. That leaves too few searchers for a moment, which
//! can wake a worker too many but never one too few. The models are in `loom-tests/models/pool.rs`.

use std::array;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use crate::clock::{AtomicNanos, Nanos};
use crate::error::MAX_WORKERS;
use crate::util::once_box::OnceBox;
use crate::util::sync::{AtomicU64, AtomicUsize, Parker, Update, scaled};
use crate::util::table::Table;

/// The two counts in one word. That of the searchers has the low half, and may be below zero.
const SEARCHER: u64 = 1;
const IDLE: u64 = 1 << 32;
/// In `watcher`.
const NOBODY: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ParkKind {
    Watch,
    Sleep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(super) enum Help {
    /// A worker will look at the queue and at the next poll.
    Coming,
    None,
}

struct Spot {
    parker: Parker,
    /// When its worker wakes by itself, while that is the watcher.
    until: AtomicNanos,
}

pub(super) struct Idle {
    counts: CachePadded<AtomicU64>,
    /// The index of the watcher.
    watcher: AtomicUsize,
    /// A bit for the index of each sleeper.
    sleepers: [AtomicU64; scaled(MAX_WORKERS / 64, 1)],
    spots: Table<OnceBox<Spot>>,
}

impl Idle {
    pub(super) fn new() -> Self {
        Self {
            counts: CachePadded::default(),
            watcher: AtomicUsize::new(NOBODY),
            sleepers: array::from_fn(|_| AtomicU64::new(0)),
            spots: Table::default(),
        }
    }

    fn spot(&self, worker: usize) -> &Spot {
        self.spots.get_or_grow(worker).get_or_init(|| {
            let (parker, until) = (Parker::default(), AtomicNanos::new(Nanos::NEVER));
            Box::new(Spot { parker, until })
        })
    }

    /// Whether every worker is busy.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        // Acquire, with `leave`: a task that a searcher took is seen to be gone.
        self.counts.load(Acquire).wrapping_add(IDLE / 2) < IDLE
    }

    #[inline]
    pub(super) fn searchers(&self) -> i32 {
        self.counts.load(Relaxed) as i32
    }

    /// When the watcher wakes by itself, if there is one.
    pub(super) fn watched(&self) -> Option<Nanos> {
        let watcher = Some(self.watcher.load(Relaxed)).filter(|&watcher| watcher != NOBODY)?;
        Some(self.spot(watcher).until.load(Relaxed))
    }

    /// Counts in a worker that has no task, as searching.
    pub(super) fn join(&self) {
        self.counts.fetch_add(IDLE + SEARCHER, Relaxed);
    }

    /// Counts out a searcher. The caller fences and looks at the queue again.
    pub(super) fn leave(&self) {
        // Release: see `is_empty`.
        self.counts.fetch_sub(IDLE + SEARCHER, Release);
    }

    /// Lists a searcher as parked: as the watcher until `until`, if there is none yet. The caller
    /// fences, looks again, and calls [`Self::wait`].
    pub(super) fn park(&self, worker: usize, until: Nanos) -> ParkKind {
        self.spot(worker).until.store(until, Relaxed);
        let is_watcher = (self
            .watcher
            .compare_exchange(NOBODY, worker, Relaxed, Relaxed))
        .is_ok();
        if !is_watcher {
            self.sleepers[worker / 64].fetch_or(1 << (worker % 64), Relaxed);
        }
        self.counts.fetch_sub(SEARCHER, Relaxed);
        match is_watcher {
            true => ParkKind::Watch,
            false => ParkKind::Sleep,
        }
    }

    /// Returns as a searcher, when woken or at `limit`, or now and then for nothing.
    pub(super) fn wait(&self, worker: usize, kind: ParkKind, limit: Option<Instant>) {
        self.spot(worker).parker.park(limit);
        let bit = 1 << (worker % 64);
        let was_listed = match kind {
            ParkKind::Watch => (self
                .watcher
                .compare_exchange(worker, NOBODY, Relaxed, Relaxed))
            .is_ok(),
            ParkKind::Sleep => self.sleepers[worker / 64].fetch_and(!bit, Relaxed) & bit != 0,
        };
        if was_listed {
            self.counts.fetch_add(SEARCHER, Relaxed);
        }
    }

    fn take_watcher(&self) -> Option<usize> {
        Some(self.watcher.swap(NOBODY, Relaxed)).filter(|&watcher| watcher != NOBODY)
    }

    /// The lowest index goes first. So a light load keeps the same few workers warm, and leaves the
    /// rest to `keep_alive`.
    fn take_sleeper(&self) -> Option<usize> {
        self.sleepers.iter().enumerate().find_map(|(word, bits)| {
            let without_lowest = |bits: u64| Some(bits & bits.checked_sub(1)?);
            let before = bits.update_if(Relaxed, Relaxed, without_lowest).ok()?;
            Some(word * 64 + before.trailing_zeros() as usize)
        })
    }

    fn wake(&self, worker: usize) {
        self.counts.fetch_add(SEARCHER, Relaxed);
        self.spot(worker).parker.unpark();
    }

    /// Makes sure that a worker is searching, if any is idle. The watcher is the last choice, because
    /// it has a job.
    #[inline]
    pub(super) fn wake_one(&self) -> Help {
        if self.searchers() > 0 {
            return Help::Coming;
        }
        if self.is_empty() {
            return Help::None;
        }
        // If none is listed, another thread is waking it.
        (self.take_sleeper().or_else(|| self.take_watcher())).inspect(|&worker| self.wake(worker));
        Help::Coming
    }

    /// Makes sure that a worker is awake at `time`, if a watcher or a searcher can see to that.
    pub(super) fn watch_for(&self, time: Nanos) -> Help {
        match self.watched() {
            Some(until) if until > time => _ = self.take_watcher().inspect(|&late| self.wake(late)),
            None if self.searchers() <= 0 => return Help::None,
            Some(_) | None => {}
        }
        Help::Coming
    }

    /// Wakes every worker that is parked now.
    pub(super) fn wake_all(&self) {
        self.take_watcher().inspect(|&watcher| self.wake(watcher));
        for (word, bits) in self.sleepers.iter().enumerate() {
            let bits = bits.swap(0, Relaxed);
            let sleepers = (0..64).filter(|bit| bits & 1 << bit != 0);
            sleepers.for_each(|bit| self.wake(word * 64 + bit));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Worker 5 is the watcher, and 70, 3 and 64 are sleepers.
    fn four_parked() -> Idle {
        let idle = Idle::new();
        assert!(idle.is_empty() && idle.watched().is_none());
        for worker in [5, 70, 3, 64] {
            idle.join();
            assert_eq!(
                idle.park(worker, Nanos::new(9)) == ParkKind::Watch,
                worker == 5
            );
        }
        assert!(!idle.is_empty() && idle.watched() == Some(Nanos::new(9)));
        idle
    }

    /// A wait with no limit returns only for a worker that has been woken.
    #[test]
    fn a_push_wakes_nobody_beside_a_searcher_the_lowest_sleeper_first_and_the_watcher_last() {
        use ParkKind::*;
        let idle = four_parked();
        for (worker, kind) in [(3, Sleep), (64, Sleep), (70, Sleep), (5, Watch)] {
            assert!(idle.wake_one() == Help::Coming && idle.wake_one() == Help::Coming);
            idle.wait(worker, kind, None);
            assert_eq!(idle.searchers(), 1);
            idle.leave();
        }
        assert!(idle.is_empty() && idle.wake_one() == Help::None);
    }

    #[test]
    fn the_watcher_is_woken_only_for_an_earlier_time() {
        let idle = four_parked();
        assert!(idle.watch_for(Nanos::new(9)) == Help::Coming && idle.searchers() == 0);
        assert!(idle.watch_for(Nanos::new(8)) == Help::Coming && idle.searchers() == 1);
        idle.wait(5, ParkKind::Watch, None);
        idle.leave();
        assert!(idle.watch_for(Nanos::new(8)) == Help::None);
    }

    #[test]
    fn a_worker_counts_as_searching_once_whether_it_is_woken_or_times_out() {
        let idle = four_parked();
        idle.wait(64, ParkKind::Sleep, Some(Instant::now()));
        idle.wake_all();
        idle.wait(3, ParkKind::Sleep, Some(Instant::now()));
        assert_eq!(idle.searchers(), 4);
    }
}
