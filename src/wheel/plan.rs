//! Works out from the occupied slots when the wheel needs attention.
//!
//! A fine slot needs it at its earliest deadline, and a coarse one a whole slot ahead. A *crowded*
//! slot, which holds more than can be sorted in that time, needs it earlier in proportion to its size.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::level::{Elapsed, Level, Mask, Window};
use super::{Density, Wheel};
use crate::clock::Nanos;
use crate::task::Owner;
use crate::util::meter;
use crate::util::sync::scaled;

/// A slot is checked for being crowded each time that it has grown by this many chunks.
pub(super) const CROWD_CHUNKS: u32 = scaled(8, 3) as u32;
/// The time that is allowed for sorting a chunk of a crowded slot: several times what it takes.
const LEAD_PER_CHUNK: Duration = Duration::from_nanos(scaled(30_000, 8) as u64);

impl<O: Owner> Wheel<O> {
    pub(super) fn has_sparse_shard(&self) -> bool {
        (self.shards.iter()).any(|slots| slots.density() == Density::Sparse)
    }

    pub(super) fn occupied(&self, level: Level) -> Mask {
        (self.shards.iter()).fold(0, |mask, slots| mask | slots.occupied(level))
    }

    /// The windows of `level` that may hold entries, earliest first.
    pub(super) fn windows(&self, level: Level) -> impl Iterator<Item = Window> + use<O> {
        meter::count(1);
        self.elapsed().windows(level, self.occupied(level))
    }

    fn poll_time(&self, window: Window) -> Nanos {
        match window.level {
            Level::FINEST => self.earliest_in(window),
            _ => window.taken_at(),
        }
    }

    /// The first window to need a poll, and when, if that is before `limit`.
    pub(super) fn next_window(&self, mut limit: Nanos) -> Option<(Window, Nanos)> {
        let (elapsed, mut next) = (self.elapsed(), None);
        for level in Level::all() {
            if !Elapsed(limit).may_take(level, elapsed) {
                break;
            }
            let first = self.windows(level).next();
            let timed = first.map(|window| (window, self.poll_time(window)));
            if let Some((window, time)) = timed.filter(|&(_, time)| time < limit) {
                (next, limit) = (Some((window, time)), time);
            }
        }
        next
    }

    /// A guess at when a poll will be needed after the one at `next`. It may be too late.
    pub(super) fn following_poll(&self, next: Nanos) -> Nanos {
        let after_next = |level| {
            let mut times = self.windows(level).map(|window| self.poll_time(window));
            times.find(|&time| time > next)
        };
        (Level::all().filter_map(after_next).min()).unwrap_or(Nanos::NEVER)
    }

    /// When the slots of `window` should be sorted, if they hold more than can be in the usual time.
    pub(super) fn crowd_time(&self, window: Window) -> Nanos {
        let chunks = self.shards.iter().map(|slots| slots.len(window.slot()));
        let chunks = chunks.fold(0, u32::saturating_add);
        let time = self.earliest_in(window).before(LEAD_PER_CHUNK * chunks);
        match chunks >= CROWD_CHUNKS && time < window.taken_at() {
            true => time,
            false => Nanos::NEVER,
        }
    }

    #[cold]
    pub(super) fn plan_for_crowd(&self, window: Window) -> Nanos {
        let time = self.crowd_time(window);
        if !time.is_never() {
            // Relaxed: a crowd that the driver misses is only sorted later.
            self.next_crowd.lower(time, Relaxed);
        }
        time
    }

    /// A time within `window` that no deadline in its slots is before.
    pub(super) fn earliest_in(&self, window: Window) -> Nanos {
        let bounds = self
            .shards
            .iter()
            .map(|slots| slots.earliest(window.slot()));
        bounds.fold(window.end(), Nanos::min).max(window.start())
    }
}
