//! Keeps count of the workers that have no task, and wakes as few as will do.
//!
//! An idle worker is *searching* or *parked*. A push wakes nobody while a worker is searching, so a
//! worker that stops searching must look once more:
//!
//! ```text
//!     pusher:  push a task         fence    if nobody is searching: wake one
//!     worker:  stop searching      fence    if the queue is not empty: wake one, or search on
//! ```
//!
//! One of the fences comes first, so one side or the other sees the task. To wake a worker is to move
//! it in the counts from parked to searching, and then to leave a permit on a futex.
//!
//! Any sleeper may take another's permit, and the other then sleeps on in its place. That is harmless
//! only if the two wait for the same thing. So there is one watcher at a time, from when it parks until
//! it has woken, and a worker that has found a reason not to sleep leaves the permits to the others.
//! The models are in `loom-tests/models/pool.rs`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use crate::util::sync::{self, AtomicU64, Futex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ParkKind {
    /// For one worker, which waits for the next deadline and then polls the wheel itself.
    Watch,
    /// For the rest, which wait for a task.
    Sleep,
}

/// How many workers are searching, and how many are parked in each way.
#[derive(Clone, Copy)]
struct IdleState(u64);

impl IdleState {
    const FIELD: u64 = (1 << 20) - 1;
    const SEARCHER: u64 = 1;
    /// Some worker is the watcher, even if it has been counted as woken.
    const HAS_WATCHER: u64 = 1 << 60;

    fn one_of(kind: ParkKind) -> u64 {
        match kind {
            ParkKind::Watch => 1 << 20,
            ParkKind::Sleep => 1 << 40,
        }
    }

    fn searchers(self) -> u64 {
        self.0 & Self::FIELD
    }

    fn has_parked(self, kind: ParkKind) -> bool {
        self.0 & (Self::FIELD * Self::one_of(kind)) != 0
    }

    /// How the next worker parks.
    fn next_kind(self) -> ParkKind {
        match self.0 & Self::HAS_WATCHER {
            0 => ParkKind::Watch,
            _ => ParkKind::Sleep,
        }
    }

    fn parking(self) -> u64 {
        (self.0 - Self::SEARCHER + Self::one_of(self.next_kind())) | Self::HAS_WATCHER
    }

    /// Which kind of worker to wake. The watcher is the last choice, because it has a job.
    fn kind_to_wake(self) -> Option<ParkKind> {
        let mut kinds = [ParkKind::Sleep, ParkKind::Watch].into_iter();
        kinds.find(|&kind| self.searchers() == 0 && self.has_parked(kind))
    }

    fn unparking(self, kind: ParkKind) -> Option<u64> {
        (self.has_parked(kind)).then(|| self.0 - Self::one_of(kind) + Self::SEARCHER)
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
    state: CachePadded<AtomicU64>,
    /// Each word counts the permits for the workers that wait on it.
    watch: Futex,
    sleep: Futex,
}

impl Idle {
    /// `sleep` must be a timed futex if a sleeper will ever pass a time limit.
    pub(super) fn new(sleep: Futex) -> Self {
        Self {
            state: CachePadded::default(),
            watch: Futex::timed(),
            sleep,
        }
    }

    #[inline]
    fn state(&self) -> IdleState {
        IdleState(self.state.load(Relaxed))
    }

    /// Changes the state if `change` wants to, and returns the one that it was last shown.
    #[inline]
    fn update(&self, change: impl Fn(IdleState) -> Option<u64>) -> IdleState {
        let before = (self.state).fetch_update(Relaxed, Relaxed, |word| change(IdleState(word)));
        IdleState(before.unwrap_or_else(|unchanged| unchanged))
    }

    fn permits(&self, kind: ParkKind) -> &Futex {
        match kind {
            ParkKind::Watch => &self.watch,
            ParkKind::Sleep => &self.sleep,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        // Acquire, with `stop_searching`: a task that a searcher took is seen to be gone.
        self.state.load(Acquire) == 0
    }

    pub(super) fn searchers(&self) -> u64 {
        self.state().searchers()
    }

    pub(super) fn is_watching(&self) -> bool {
        self.state().has_parked(ParkKind::Watch)
    }

    pub(super) fn start_searching(&self) {
        self.state.fetch_add(IdleState::SEARCHER, Relaxed);
    }

    /// The caller fences and looks at the queue again.
    pub(super) fn stop_searching(&self) {
        // Release: see `is_empty`.
        self.state.fetch_sub(IdleState::SEARCHER, Release);
    }

    /// Counts a searcher as parked. The caller fences, looks again, and calls [`Self::wait`].
    pub(super) fn park(&self) -> ParkKind {
        self.update(|now| Some(now.parking())).next_kind()
    }

    /// Returns as a searcher, when woken or at `limit`.
    pub(super) fn wait(&self, kind: ParkKind, limit: Option<Instant>) {
        let permits = self.permits(kind);
        let take_one = |count: u32| count.checked_sub(1);
        loop {
            let is_late = limit.is_some_and(|limit| sync::now() >= limit);
            if is_late && self.update(|now| now.unparking(kind)).has_parked(kind) {
                // The futex may have woken this worker for the permit that it now leaves to another.
                if permits.word.load(Relaxed) != 0 {
                    permits.wake_one();
                }
                break;
            }
            // Acquire, with `leave_permit`: this worker sees what it was woken for, and its next
            // change to the counts follows the one that made it a searcher.
            match permits.word.fetch_update(Acquire, Relaxed, take_one) {
                Ok(_) => break,
                // A waker has counted this worker as a searcher. Its permit is on the way, but a
                // worker that parks may take it first, and then this one counts as parked again.
                Err(_) if is_late => permits.wait_briefly(),
                Err(_) => permits.wait(limit),
            }
        }
        if kind == ParkKind::Watch {
            self.state.fetch_sub(IdleState::HAS_WATCHER, Relaxed);
        }
    }

    fn leave_permit(&self, kind: ParkKind) {
        // Release: see `wait`.
        self.permits(kind).word.fetch_add(1, Release);
        self.permits(kind).wake_one();
    }

    /// Makes sure that a worker is searching, if any is idle.
    #[inline]
    pub(super) fn wake_one(&self) -> Help {
        let before = self.update(|now| now.unparking(now.kind_to_wake()?));
        if let Some(kind) = before.kind_to_wake() {
            self.leave_permit(kind);
        }
        match before.0 {
            0 => Help::AllBusy,
            _ => Help::Coming,
        }
    }

    /// Wakes a worker of this kind, if there is one.
    pub(super) fn wake(&self, kind: ParkKind) {
        if self.update(|now| now.unparking(kind)).has_parked(kind) {
            self.leave_permit(kind);
        }
    }

    /// Wakes every worker that is parked now.
    pub(super) fn wake_all(&self) {
        let count = |state: IdleState, kind| (state.0 / IdleState::one_of(kind)) & IdleState::FIELD;
        let before = self.update(|now| {
            let parked = count(now, ParkKind::Watch) + count(now, ParkKind::Sleep);
            Some((now.0 & (IdleState::FIELD | IdleState::HAS_WATCHER)) + parked)
        });
        for kind in [ParkKind::Watch, ParkKind::Sleep] {
            (0..count(before, kind)).for_each(|_| self.leave_permit(kind));
        }
    }
}

/// Lets a model park workers that have no threads of their own.
#[cfg(tourbillon_loom)]
pub mod model {
    use super::*;

    /// The real counts and permits.
    pub struct Workers(Idle);

    /// A worker that is counted as parked.
    pub struct Parked(ParkKind);

    impl Default for Workers {
        fn default() -> Self {
            Self(Idle::new(Futex::untimed()))
        }
    }

    impl Workers {
        /// Adds a worker, which finds no task.
        pub fn park(&self) -> Parked {
            self.0.start_searching();
            Parked(self.0.park())
        }

        /// Waits with no limit.
        pub fn sleep(&self, worker: Parked) {
            self.0.wait(worker.0, None);
        }

        /// Waits as a worker does that has found a reason not to sleep.
        pub fn stay_awake(&self, worker: Parked) {
            self.0.wait(worker.0, Some(sync::now()));
        }

        /// Parks this thread until it is woken, or for `keep_alive`, and has it find a task.
        pub fn sleep_for(&self, keep_alive: std::time::Duration) {
            self.0.wait(self.park().0, Some(sync::now() + keep_alive));
            self.0.stop_searching();
        }

        /// Wakes a worker that is not the watcher, if the counts show one.
        pub fn wake_a_sleeper(&self) {
            self.0.wake(ParkKind::Sleep);
        }

        /// Wakes every worker that is parked now.
        pub fn wake_all(&self) {
            self.0.wake_all();
        }

        /// Whether exactly one worker is counted as searching.
        pub fn is_only_searcher(&self) -> bool {
            self.0.searchers() == 1
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// Parks one watcher and two sleepers.
    fn three_parked() -> Idle {
        let idle = Idle::new(Futex::timed());
        assert!(idle.is_empty() && !idle.is_watching());
        for _ in 0..3 {
            idle.start_searching();
            idle.park();
        }
        assert!(!idle.is_empty() && idle.is_watching());
        idle
    }

    fn permits(idle: &Idle) -> [u32; 2] {
        [ParkKind::Watch, ParkKind::Sleep].map(|kind| idle.permits(kind).word.load(Relaxed))
    }

    #[test]
    fn a_push_wakes_nobody_beside_a_searcher_and_the_watcher_last() {
        let idle = three_parked();
        for expected in [[0, 1], [0, 2], [1, 2]] {
            assert!(idle.wake_one() == Help::Coming && idle.wake_one() == Help::Coming);
            assert_eq!(permits(&idle), expected);
            if expected[0] == 1 {
                idle.wait(ParkKind::Watch, None);
            }
            idle.stop_searching();
        }
        assert!(idle.wake_one() == Help::AllBusy);
    }

    #[test]
    fn each_worker_that_is_woken_gets_one_permit_and_counts_as_searching() {
        let idle = three_parked();
        (0..2).for_each(|_| idle.wake(ParkKind::Watch));
        assert_eq!(permits(&idle), [1, 0]);
        idle.wait(ParkKind::Watch, None);
        idle.wake_all();
        assert_eq!(permits(&idle), [0, 2]);
        (0..3).for_each(|_| idle.stop_searching());
        assert!(idle.is_empty());
    }

    #[test]
    fn no_worker_can_take_the_permit_of_a_watcher_that_has_yet_to_wake() {
        let idle = three_parked();
        idle.wake(ParkKind::Watch);
        idle.start_searching();
        assert!(idle.park() == ParkKind::Sleep && !idle.is_watching());
        idle.wait(ParkKind::Watch, None);
        assert!(idle.park() == ParkKind::Watch);
    }

    #[test]
    fn a_worker_that_does_not_mean_to_sleep_leaves_the_permits_alone() {
        let idle = three_parked();
        idle.wake_all();
        idle.start_searching();
        idle.wait(idle.park(), Some(Instant::now()));
        assert_eq!(permits(&idle), [1, 2]);
    }

    #[test]
    fn a_worker_whose_permit_goes_to_another_keeps_its_limit() {
        let idle = Arc::new(Idle::new(Futex::timed()));
        (0..2).for_each(|_| idle.start_searching());
        let (_watcher, kind) = (idle.park(), idle.park());
        // The first half of a wake-up. A second worker will park and take the permit.
        idle.update(|now| now.unparking(kind));

        let (waiter, (done, returned)) = (idle.clone(), mpsc::channel());
        thread::spawn(move || {
            waiter.wait(kind, Some(Instant::now()));
            done.send(())
        });
        assert!(returned.recv_timeout(Duration::from_millis(50)).is_err());
        idle.start_searching();
        assert!(idle.park() == kind);
        assert!(returned.recv_timeout(Duration::from_secs(30)).is_ok());
    }
}
