//! Keeps count of the workers that have no task, and wakes as few as will do.
//!
//! An idle worker is *searching*, or it sits on one of two benches. A push wakes nobody while a
//! worker is searching, so a worker that stops searching must look once more:
//!
//! ```text
//!     pusher:  push a ticket       fence    if nobody is searching: wake one
//!     worker:  stop searching      fence    if the queue is not empty: wake one, or search on
//! ```
//!
//! One of the fences comes first, so the ticket is seen by one side or the other. A waker moves a
//! worker from its bench to the searchers itself, and then leaves a permit on that bench. Any of
//! the bench's workers may take the permit. The models are in
//! `loom-tests/models/pool.rs`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use crate::util::sync::{self, AtomicU64, Futex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bench {
    /// For one worker, which waits for the next deadline and then advances the wheel itself.
    Watch,
    /// For the rest, which wait for a task.
    Sleep,
}

/// How many workers are searching, and how many sit on each bench.
#[derive(Clone, Copy)]
struct Census(u64);

impl Census {
    const FIELD: u64 = (1 << 20) - 1;
    const SEARCHER: u64 = 1;

    fn one_on(bench: Bench) -> u64 {
        match bench {
            Bench::Watch => 1 << 20,
            Bench::Sleep => 1 << 40,
        }
    }

    fn has_searcher(self) -> bool {
        self.0 & Self::FIELD != 0
    }

    fn is_taken(self, bench: Bench) -> bool {
        self.0 & (Self::FIELD * Self::one_on(bench)) != 0
    }

    /// The bench for a worker that sits down.
    fn free_bench(self) -> Bench {
        match self.is_taken(Bench::Watch) {
            true => Bench::Sleep,
            false => Bench::Watch,
        }
    }

    /// The bench to wake a worker from. The watcher is the last choice, because it has a job.
    fn bench_to_wake(self) -> Option<Bench> {
        let mut benches = [Bench::Sleep, Bench::Watch].into_iter();
        benches.find(|&bench| !self.has_searcher() && self.is_taken(bench))
    }

    fn rising_from(self, bench: Bench) -> Option<u64> {
        (self.is_taken(bench)).then(|| self.0 - Self::one_on(bench) + Self::SEARCHER)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(super) enum Help {
    /// A worker is searching, or has been woken to.
    Coming,
    AllBusy,
}

pub(super) struct Idle {
    census: CachePadded<AtomicU64>,
    /// Each word counts the permits on its bench.
    watch: Futex,
    sleep: Futex,
}

impl Idle {
    /// `sleep` must be a timed futex if a sleeper will ever pass a time limit.
    pub(super) fn new(sleep: Futex) -> Self {
        Self {
            census: CachePadded::default(),
            watch: Futex::timed(),
            sleep,
        }
    }

    #[inline]
    fn census(&self) -> Census {
        Census(self.census.load(Relaxed))
    }

    /// Changes the census if `change` wants to, and returns the one that it was last shown.
    #[inline]
    fn update(&self, change: impl Fn(Census) -> Option<u64>) -> Census {
        let before = (self.census).fetch_update(Relaxed, Relaxed, |word| change(Census(word)));
        Census(before.unwrap_or_else(|unchanged| unchanged))
    }

    fn permits(&self, bench: Bench) -> &Futex {
        match bench {
            Bench::Watch => &self.watch,
            Bench::Sleep => &self.sleep,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        // Acquire, with `stop_searching`: a task that a searcher took is seen to be gone.
        self.census.load(Acquire) == 0
    }

    pub(super) fn is_watching(&self) -> bool {
        self.census().is_taken(Bench::Watch)
    }

    pub(super) fn start_searching(&self) {
        self.census.fetch_add(Census::SEARCHER, Relaxed);
    }

    /// The caller fences and looks at the queue again.
    pub(super) fn stop_searching(&self) {
        // Release: see `is_empty`.
        self.census.fetch_sub(Census::SEARCHER, Release);
    }

    /// Moves a searcher to a bench. The caller fences, looks again, and calls [`Self::wait`].
    pub(super) fn sit(&self) -> Bench {
        let sit = |now: Census| Some(now.0 - Census::SEARCHER + Census::one_on(now.free_bench()));
        self.update(sit).free_bench()
    }

    /// Returns as a searcher, when woken or at `limit`.
    pub(super) fn wait(&self, bench: Bench, limit: Option<Instant>) {
        let permits = self.permits(bench);
        let take_one = |count: u32| count.checked_sub(1);
        // Acquire, with `wake`: this worker sees what it was woken for.
        while (permits.word.fetch_update(Acquire, Relaxed, take_one)).is_err() {
            if limit.is_none_or(|limit| sync::now() < limit) {
                permits.wait(limit);
            } else if self.update(|now| now.rising_from(bench)).is_taken(bench) {
                return;
            } else {
                // A waker has counted this worker as a searcher. Its permit is on the way, but a
                // worker that sits down may take it, and leave this one the seat.
                sync::yield_now();
            }
        }
    }

    fn leave_permit(&self, bench: Bench) {
        // Release: see `wait`.
        self.permits(bench).word.fetch_add(1, Release);
        self.permits(bench).wake_one();
    }

    /// Makes sure that a worker is searching, if any is idle.
    #[inline]
    pub(super) fn wake_one(&self) -> Help {
        let before = self.update(|now| now.rising_from(now.bench_to_wake()?));
        if let Some(bench) = before.bench_to_wake() {
            self.leave_permit(bench);
        }
        match before.0 {
            0 => Help::AllBusy,
            _ => Help::Coming,
        }
    }

    /// Wakes a worker from `bench`, if one is there.
    pub(super) fn wake(&self, bench: Bench) {
        if self.update(|now| now.rising_from(bench)).is_taken(bench) {
            self.leave_permit(bench);
        }
    }

    /// Wakes every worker that is on a bench now.
    pub(super) fn wake_all(&self) {
        let count = |census: Census, bench| (census.0 / Census::one_on(bench)) & Census::FIELD;
        let before = self.update(|now| {
            let seated = count(now, Bench::Watch) + count(now, Bench::Sleep);
            Some((now.0 & Census::FIELD) + seated)
        });
        for bench in [Bench::Watch, Bench::Sleep] {
            (0..count(before, bench)).for_each(|_| self.leave_permit(bench));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// Seats one watcher and two sleepers.
    fn three_seated() -> Idle {
        let idle = Idle::new(Futex::timed());
        assert!(idle.is_empty() && !idle.is_watching());
        for _ in 0..3 {
            idle.start_searching();
            idle.sit();
        }
        assert!(!idle.is_empty() && idle.is_watching());
        idle
    }

    fn permits(idle: &Idle) -> [u32; 2] {
        [Bench::Watch, Bench::Sleep].map(|bench| idle.permits(bench).word.load(Relaxed))
    }

    #[test]
    fn a_push_wakes_nobody_beside_a_searcher_and_the_watcher_last() {
        let idle = three_seated();
        for expected in [[0, 1], [0, 2], [1, 2]] {
            assert!(idle.wake_one() == Help::Coming && idle.wake_one() == Help::Coming);
            assert_eq!(permits(&idle), expected);
            idle.stop_searching();
        }
        assert!(idle.wake_one() == Help::AllBusy);
    }

    #[test]
    fn each_worker_that_is_woken_gets_one_permit_and_counts_as_searching() {
        let idle = three_seated();
        (0..2).for_each(|_| idle.wake(Bench::Watch));
        assert_eq!(permits(&idle), [1, 0]);
        idle.wake_all();
        assert_eq!(permits(&idle), [1, 2]);
        (0..3).for_each(|_| idle.stop_searching());
        assert!(idle.is_empty());
    }

    #[test]
    fn a_worker_whose_permit_goes_to_another_keeps_its_limit() {
        let idle = Arc::new(Idle::new(Futex::timed()));
        idle.start_searching();
        let bench = idle.sit();
        // The first half of a wake-up. A second worker will sit down and take the permit.
        idle.update(|now| now.rising_from(bench));

        let (waiter, (done, returned)) = (idle.clone(), mpsc::channel());
        thread::spawn(move || {
            waiter.wait(bench, Some(Instant::now()));
            done.send(())
        });
        assert!(returned.recv_timeout(Duration::from_millis(50)).is_err());
        idle.start_searching();
        assert!(idle.sit() == bench);
        assert!(returned.recv_timeout(Duration::from_secs(30)).is_ok());
    }
}
