//! Which slot a deadline belongs in, and when a slot must be cascaded. Pure arithmetic.
//!
//! Each level is `2^LEVEL_BITS` times coarser than the one below, and has twice that many slots. So
//! a level covers two slots of the one above, and a slot can be cascaded during the whole slot
//! before it, long before anything in it is due.

use std::ops::Range;

use crate::clock::Nanos;
use crate::util::sync::scaled;

/// A tick is 262 µs. Deadlines are never rounded to it: it is only how much is sorted at once. It
/// makes the slots of level 2 a second wide, which is time enough to cascade millions of timers.
const TICK_BITS: usize = scaled(18, 2);
const LEVEL_BITS: usize = scaled(6, 1);
const SLOTS_PER_LEVEL: usize = 2 << LEVEL_BITS;
/// Enough for all 63 bits of a deadline. Loom's wheel spans 64 ns.
const LEVELS: usize = scaled(8, 3);

/// One bit for each slot of a level.
pub(crate) type Mask = u128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Level(usize);

impl Level {
    pub(crate) const FINEST: Self = Self(0);
    pub(crate) const COUNT: usize = LEVELS;

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..LEVELS).map(Self)
    }

    /// Counts from the finest.
    #[inline]
    pub(crate) fn nth(index: usize) -> Self {
        debug_assert!(index < LEVELS);
        Self(index)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0
    }

    pub(crate) fn finer(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// The window of this level that `time` lies in.
    #[inline]
    pub(crate) fn window(self, time: Nanos) -> Window {
        Window {
            level: self,
            number: self.number(time),
        }
    }

    #[inline]
    fn shift(self) -> usize {
        TICK_BITS + self.0 * LEVEL_BITS
    }

    /// Numbers this level's slots from the origin, without wrapping.
    #[inline]
    fn number(self, time: Nanos) -> u64 {
        time.get() >> self.shift()
    }

    /// How many slots ahead of the clock this level's slots are taken.
    #[inline]
    fn lead(self) -> u64 {
        u64::from(self != Self::FINEST)
    }

    #[inline]
    pub(crate) fn first_slot(self) -> SlotId {
        SlotId((self.0 * SLOTS_PER_LEVEL) as u16)
    }
}

/// A slot's place in a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SlotId(u16);

impl SlotId {
    /// For deadlines in a tick that has already begun. Every poll of the wheel takes it.
    pub(crate) const INBOX: Self = Self((LEVELS * SLOTS_PER_LEVEL) as u16);
    /// For deadlines that never come. Only a shutdown or a repacking takes it.
    pub(crate) const PARKED: Self = Self(Self::INBOX.0 + 1);
    pub(crate) const COUNT: usize = Self::PARKED.0 as usize + 1;
    pub(crate) const PER_LEVEL: usize = SLOTS_PER_LEVEL;

    #[inline]
    pub(crate) fn nth(index: u16) -> Self {
        Self(index)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// The stretch of time that one slot stands for during one revolution of its level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) level: Level,
    number: u64,
}

impl Window {
    #[inline]
    pub(crate) fn slot(self) -> SlotId {
        SlotId(self.level.first_slot().0 + self.offset() as u16)
    }

    /// Its slot's place within its level.
    #[inline]
    pub(crate) fn offset(self) -> usize {
        (self.number % SLOTS_PER_LEVEL as u64) as usize
    }

    /// No deadline in it is earlier.
    pub(crate) fn start(self) -> Nanos {
        Nanos::new(self.number << self.level.shift())
    }

    /// Every deadline in it is earlier.
    pub(crate) fn end(self) -> Nanos {
        Nanos::new((self.number + 1) << self.level.shift())
    }

    /// When the wheel's driver takes its slot.
    #[inline]
    pub(crate) fn taken_at(self) -> Nanos {
        Nanos::new(self.number.saturating_sub(self.level.lead()) << self.level.shift())
    }

    /// The windows of one revolution from this one whose slots are in `occupied`, earliest first.
    #[inline]
    pub(crate) fn onwards(self, occupied: Mask) -> impl Iterator<Item = Window> {
        const ALL: Mask = Mask::MAX >> (Mask::BITS as usize - SLOTS_PER_LEVEL);
        let (level, first) = (self.level, self.number);
        let rotation = self.offset();
        let wrapped = occupied << (SLOTS_PER_LEVEL - 1 - rotation) << 1;
        let mut ahead = (occupied >> rotation | wrapped) & ALL;
        // A bit that a slow inserter set can lie a revolution ahead, which could overflow.
        let last = level.number(Nanos::NEVER) + level.lead() + 1;
        std::iter::from_fn(move || {
            let offset = (ahead != 0).then(|| ahead.trailing_zeros())?;
            ahead &= ahead - 1;
            let number = first + u64::from(offset);
            (number <= last).then_some(Window { level, number })
        })
    }
}

/// Where a deadline waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Inbox,
    Window(Window),
    Parked,
}

impl Place {
    #[inline]
    pub(crate) fn slot(self) -> SlotId {
        match self {
            Self::Inbox => SlotId::INBOX,
            Self::Window(window) => window.slot(),
            Self::Parked => SlotId::PARKED,
        }
    }

    /// When the wheel must be polled for the sake of `deadline` in this place.
    #[inline]
    pub(crate) fn poll_by(self, deadline: Nanos) -> Nanos {
        match self {
            Self::Window(window) if window.level != Level::FINEST => window.taken_at(),
            _ => deadline,
        }
    }
}

/// How far the wheel has been advanced. Every window whose `taken_at` is not later has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Elapsed(pub(crate) Nanos);

impl Elapsed {
    /// The number of the first window of `level` that has not been taken.
    #[inline]
    fn first_open(self, level: Level) -> u64 {
        level.number(self.0) + level.lead() + 1
    }

    /// Within a tick nothing is taken, so there is no need to publish the new time.
    #[inline]
    pub(crate) fn is_in_later_tick_than(self, other: Self) -> bool {
        Level::FINEST.number(self.0) > Level::FINEST.number(other.0)
    }

    /// Whether coming here from `earlier` takes a slot of `level`. If not, it takes no coarser one.
    #[inline]
    pub(crate) fn may_take(self, level: Level, earlier: Self) -> bool {
        level.number(self.0) > level.number(earlier.0)
    }

    #[inline]
    pub(crate) fn has_begun_tick_of(self, deadline: Nanos) -> bool {
        !deadline.is_never() && !Self(deadline).is_in_later_tick_than(self)
    }

    #[inline]
    pub(crate) fn has_passed(self, window: Window) -> bool {
        window.taken_at() <= self.0
    }

    /// The finest level that reaches as far as `deadline`.
    #[inline]
    pub(crate) fn place(self, deadline: Nanos) -> Place {
        if deadline.is_never() {
            return Place::Parked;
        }
        if Level::FINEST.number(deadline) < self.first_open(Level::FINEST) {
            return Place::Inbox;
        }
        // Levels below this one span less than the distance, and the next spans twice as much.
        let ticks = (deadline.get() - self.0.get()) >> TICK_BITS;
        let mut level = Level(((ticks >> 1) | 1).ilog2() as usize / LEVEL_BITS);
        if level.number(deadline) - level.number(self.0) >= SLOTS_PER_LEVEL as u64 {
            level.0 += 1;
        }
        debug_assert!(level.0 < LEVELS);
        let number = level.number(deadline);
        Place::Window(Window { level, number })
    }

    /// The deadlines that `place` gives to `level`.
    pub(crate) fn span(self, level: Level) -> Range<Nanos> {
        let reach = |level: Level| {
            let number = level.number(self.0) + SLOTS_PER_LEVEL as u64;
            Nanos::new(number.saturating_mul(1 << level.shift())).min(Nanos::NEVER)
        };
        let first = level.finer().map_or(level.window(self.0).end(), reach);
        first..reach(level)
    }

    /// The windows not yet taken whose slots are in `occupied`, earliest first.
    pub(crate) fn windows(self, level: Level, occupied: Mask) -> impl Iterator<Item = Window> {
        let number = self.first_open(level);
        Window { level, number }.onwards(occupied)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Times of every magnitude, and often next to the edge of a slot.
    fn times() -> impl Strategy<Value = u64> {
        (any::<u64>(), 1..64u32, 0..63u32, -2..=2i64).prop_map(|(bits, size, edge, nudge)| {
            let time = (bits >> size >> edge << edge).saturating_add_signed(nudge);
            time.min(Nanos::LAST.get())
        })
    }

    /// A window that the wheel could never pass would be taken over and over.
    #[test]
    fn a_stale_mark_at_the_end_of_time_names_no_span_twice() {
        for level in Level::all() {
            for window in Elapsed(Nanos::LAST).windows(level, Mask::MAX << 8) {
                let offset = window.slot().index() - level.first_slot().index();
                assert!(offset >= 8, "{window:?} is not marked");
            }
        }
    }

    #[test]
    fn the_last_deadline_is_found_from_any_distance() {
        for bits in TICK_BITS..63 {
            let elapsed = Elapsed(Nanos::new(Nanos::LAST.get() - (1 << bits)));
            let Place::Window(window) = elapsed.place(Nanos::LAST) else {
                panic!("2^{bits} ns is a tick or more");
            };
            assert!(
                elapsed
                    .windows(window.level, Mask::MAX)
                    .any(|found| found == window)
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_deadline_is_found_in_time_and_then_cascades(now in times(), delay in times()) {
            let elapsed = Elapsed(Nanos::new(now));
            let deadline = Nanos::new((now + delay).min(Nanos::LAST.get()));
            let Place::Window(window) = elapsed.place(deadline) else {
                prop_assert_eq!(deadline.get() >> TICK_BITS, now >> TICK_BITS);
                return Ok(());
            };
            prop_assert!(!elapsed.has_passed(window) && window.start() <= deadline);

            for level in Level::all() {
                prop_assert_eq!(elapsed.span(level).contains(&deadline), level == window.level);
            }

            let mask = 1 << (window.slot().index() - window.level.first_slot().index());
            prop_assert_eq!(Vec::from_iter(elapsed.windows(window.level, mask)), [window]);

            let poll_by = Place::Window(window).poll_by(deadline);
            match Elapsed(window.taken_at()).place(deadline) {
                Place::Window(next) => {
                    prop_assert!(next.level.0 < window.level.0 && poll_by == window.taken_at());
                }
                place => {
                    prop_assert_eq!((window.level, place), (Level::FINEST, Place::Inbox));
                    prop_assert_eq!(poll_by, deadline);
                }
            }
        }
    }
}
