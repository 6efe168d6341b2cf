//! When to begin on the slots that hold more entries than one call should move.

use super::clock::Time;
use super::levels::Levels;
use crate::wheel::level::{Level, Window};

/// The entries that a punctual call cascades: some 50 µs, if each misses the cache. A slot with this
/// many is a *crowd*.
pub(super) const SLICE: u32 = 512;

/// The time that is planned for moving one entry down one level. It is ten misses of the cache, so
/// sorting keeps to the plan on a tenth of the owner's time.
const NANOS_PER_MOVE: i64 = 1000;

/// The moves that are planned between two times.
pub(super) fn moves_between(from: Time, to: Time) -> u32 {
    (to.0.saturating_sub(from.0) / NANOS_PER_MOVE).clamp(0, u32::MAX.into()) as u32
}

/// A summary of the crowds. It still counts those that have shrunk, until the next `survey`.
pub(super) struct Crowds {
    /// The one that starts first, and its entries when it was last counted.
    first: Option<(Window, u32)>,
    /// The moves that are enough to sort any one tick, which can have a crowd on each level.
    pub(super) moves: u64,
    /// When to begin, to have made `moves` by the start of `first`.
    pub(super) sort_from: Time,
    largest: [u32; Level::COUNT],
}

impl Crowds {
    pub(super) const NONE: Self = Self {
        first: None,
        moves: 0,
        sort_from: Time(i64::MAX),
        largest: [0; Level::COUNT],
    };

    pub(super) fn survey(levels: &Levels) -> Self {
        let mut crowds = Self::NONE;
        (levels.windows())
            .filter(|&(_, len)| len >= SLICE)
            .for_each(|(window, len)| _ = crowds.note(window, len));
        crowds
    }

    /// The crowd that starts first, unless it has shrunk, which calls for a new `survey`.
    pub(super) fn first(&self, levels: &Levels) -> Option<Window> {
        let (window, len) = self.first?;
        (levels.len(window) >= len).then_some(window)
    }

    /// Counts a crowd of `len` entries, and returns whether sorting must now begin sooner.
    #[inline]
    pub(super) fn note(&mut self, window: Window, len: u32) -> bool {
        let level = window.level.index();
        let growth = len.saturating_sub(self.largest[level]);
        let earlier = self
            .first
            .filter(|(first, _)| first.start() <= window.start());
        if growth == 0 && earlier.is_some() {
            return false;
        }
        self.largest[level] += growth;
        self.moves += u64::from(growth) * (level as u64 + 1);
        let other = earlier.filter(|&(first, _)| first != window);
        let (first, _) = self.first.insert(other.unwrap_or((window, len)));
        self.sort_from = Time(Time::from(first.start()).0 - self.moves as i64 * NANOS_PER_MOVE);
        true
    }
}
