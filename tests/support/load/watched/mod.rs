//! Tasks that any number of threads may interfere with, and that are audited once they are over.
//!
//! The bookkeeping is all atomics, so it neither waits for a frozen thread nor serialises a race.

mod contested;
mod detached;
mod one_shot;
mod periodic;
mod timer;

use fastrand::Rng;

pub use self::detached::Detached;
pub use self::one_shot::OneShot;
pub use self::periodic::Periodic;
pub use self::timer::Rearmed;
use super::counts::Counts;

pub trait Watched: Send + Sync {
    /// Cancels or moves the task, by the lock-free calls of promise 13 alone.
    ///
    /// A poke never leaves a far deadline behind, so a task that was poked is soon over.
    fn poke(&self, rng: &mut Rng);

    /// Whether the task has done all that it was going to.
    fn is_over(&self) -> bool;

    /// Waits for the ending, checks it and counts it. No poke may be in flight.
    fn audit(self: Box<Self>, counts: &mut Counts);
}
