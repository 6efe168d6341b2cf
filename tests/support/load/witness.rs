//! A value for a closure to capture, which records its runs and its drop without taking a lock.
//!
//! It only records. The scheduler would swallow a failed assertion, so test threads do the judging.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tourbillon::Unstarted;

use super::{Planned, wait_until};

static UNDROPPED: AtomicI64 = AtomicI64::new(0);

thread_local! {
    static RUNNING_RETURNED_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Witnesses made, less witnesses dropped, in the whole process.
pub fn undropped() -> i64 {
    UNDROPPED.load(Relaxed)
}

/// Runs a task that `shutdown_now` returned, so that its witness can tell this from a real run.
pub fn run_returned(task: Unstarted) {
    RUNNING_RETURNED_TASK.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| task.run()));
    RUNNING_RETURNED_TASK.set(false);
    assert!(outcome.err().is_none_or(|payload| payload.is::<Planned>()));
}

/// The time `delay` from now, in nanoseconds that fit an atomic.
pub fn nanos_in(delay: Duration) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let nanos = ORIGIN.elapsed().saturating_add(delay).as_nanos();
    u64::try_from(nanos).unwrap_or(u64::MAX)
}

#[derive(Debug, Default)]
pub struct Record {
    runs: AtomicU64,
    runs_after_return: AtomicU64,
    first_start: AtomicU64,
    misbehaved: AtomicBool,
    drops: AtomicU64,
}

impl Record {
    /// The runs that the scheduler started.
    pub fn runs(&self) -> u64 {
        self.runs.load(Acquire)
    }

    pub fn was_returned(&self) -> bool {
        self.runs_after_return.load(Acquire) > 0
    }

    pub fn is_dropped(&self) -> bool {
        self.drops.load(Acquire) > 0
    }

    /// Waits for the drop, after which nothing changes, and checks what holds for every task.
    #[track_caller]
    pub fn audit(&self, not_before: u64) {
        wait_until(format_args!("{self:?} is dropped"), || self.is_dropped());
        assert_eq!(self.drops.load(Acquire), 1, "dropped again: {self:?}");
        assert!(
            !self.misbehaved.load(Relaxed),
            "a run was early or out of turn: {self:?}"
        );
        assert!(
            !self.was_returned() || self.runs() == 0,
            "both run and returned: {self:?}"
        );
        assert!(
            self.runs() == 0 || self.first_start.load(Relaxed) >= not_before,
            "started before {not_before}: {self:?}"
        );
    }
}

pub struct Witness(Arc<Record>);

impl Witness {
    pub fn new() -> (Witness, Arc<Record>) {
        UNDROPPED.fetch_add(1, Relaxed);
        let record = Arc::<Record>::default();
        (Witness(record.clone()), record)
    }

    /// Records a run, and returns how many came before it.
    pub fn run(&self) -> u64 {
        if RUNNING_RETURNED_TASK.get() {
            return self.0.runs_after_return.fetch_add(1, AcqRel);
        }
        if self.0.runs() == 0 {
            self.0.first_start.store(nanos_in(Duration::ZERO), Relaxed);
        }
        self.0.runs.fetch_add(1, AcqRel)
    }

    /// Fails the audit unless `condition` holds.
    pub fn expect(&self, condition: bool) {
        self.0.misbehaved.fetch_or(!condition, Relaxed);
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        UNDROPPED.fetch_sub(1, Relaxed);
        self.0.drops.fetch_add(1, Release);
    }
}
