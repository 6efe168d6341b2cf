//! What a load may cost, and the record of what it did cost.

use std::fmt;

use super::support::heap::{KIB, MIB};
use crate::util::meter;

/// The most work that one step may do, however many tasks there are.
///
/// A step is a call that schedules, moves, cancels, polls or drops one task, or `metrics`, or
/// `Driver::next_wake`, or what `Driver::run_for` does beyond its budget.
pub const SLICE: u64 = 20_000;

/// What the library may keep for reuse, however few tasks there are.
const CACHES: usize = MIB + 512 * KIB;

/// A few times the size of a task with a small closure.
const BYTES_PER_TASK: usize = 320;

/// The largest page of tasks, and what a task with a small closure takes of one.
pub const PAGE: usize = 4 * KIB;
const PAGED_BYTES_PER_TASK: usize = 64;

/// The most that a wheel keeps of its chunks for good.
const RESIDENT_CHUNKS: usize = 512 * KIB;

/// A group is allowed the bytes of this many tasks, which is just under a kilobyte.
pub const TASKS_PER_GROUP: usize = 3;

/// The same for one that limits its runs, and so has a lane of its own.
pub const TASKS_PER_LIMITED_GROUP: usize = 12;

/// The most work that a `Driver` may do between a `High` task's coming due and its start.
pub const URGENT_WAIT: u64 = SLICE / 4;

pub fn allowed_bytes(live_tasks: usize) -> usize {
    CACHES + live_tasks * BYTES_PER_TASK
}

/// What promise 15 allows beyond that, after a spike of `most_ever` tasks: the pages that its survivors
/// pin, half a byte for each of its tasks, and the chunks that `High`'s own wheel keeps. Only a long
/// search has spikes that need it.
pub fn left_by_spike(live_tasks: usize, most_ever: usize) -> usize {
    let pinned = match cfg!(tourbillon_asan) {
        true => 0,
        false => (live_tasks * PAGE).min(most_ever * PAGED_BYTES_PER_TASK),
    };
    pinned + most_ever / 2 + RESIDENT_CHUNKS
}

/// The most work for each operation at size 10N, if it was `reference` at size N.
///
/// A logarithm grows by less than the factor, and a linear cost tenfold. The sum is for a load that
/// is ordered in one piece at N, and needs merging at 10N.
pub fn allowed_mean(reference: f64) -> f64 {
    1.5 * reference + 15.0
}

/// Calls `call`, and counts the work that it does.
pub fn work_of<T>(call: impl FnOnce() -> T) -> (T, u64) {
    let before = meter::work();
    let output = call();
    (output, meter::work() - before)
}

/// One call that has to stay within [`SLICE`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    pub work: u64,
    pub call: &'static str,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} units of work in one {}", self.work, self.call)
    }
}

/// Keeps the largest of the steps that are taken through it.
#[derive(Default)]
pub struct Steps {
    pub largest: Step,
}

impl Steps {
    pub fn take<T>(&mut self, name: &'static str, call: impl FnOnce() -> T) -> T {
        self.take_beyond(0, name, call)
    }

    /// For a call that may do `budget` units of work before its step begins.
    pub fn take_beyond<T>(
        &mut self,
        budget: u64,
        name: &'static str,
        call: impl FnOnce() -> T,
    ) -> T {
        let (output, work) = work_of(call);
        let work = work.saturating_sub(budget);
        self.largest = self.largest.max(Step { work, call: name });
        output
    }

    #[track_caller]
    pub fn assert_bounded(&self) {
        assert!(self.largest.work <= SLICE, "{}", self.largest);
    }
}
