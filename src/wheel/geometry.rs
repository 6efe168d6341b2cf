//! Which slot a deadline belongs in, and when a slot needs attention. Pure arithmetic.
//!
//! Each level is `2^LEVEL_BITS` times coarser than the one below, and has twice that many slots. So
//! a level spans two slots of the one above, and a slot can be moved down during the whole slot
//! before it, long before anything in it is due.

use crate::sync::scaled;
use crate::time::Nanos;

/// A tick is 262 µs. That is only how much is sorted at once: deadlines are never rounded. It makes
/// the slots of level 2 a second wide, which is time enough to move millions of timers down.
const TICK_BITS: usize = scaled(18, 2);
const LEVEL_BITS: usize = scaled(6, 1);
const SLOTS_PER_LEVEL: usize = 2 << LEVEL_BITS;
/// Enough for all 63 bits of a deadline. Loom's wheel spans 64 ns.
const LEVELS: usize = scaled(8, 3);

/// One bit for each slot of a level.
pub(super) type Mask = u128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Level(usize);

impl Level {
    pub(super) const FINEST: Self = Self(0);

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..LEVELS).map(Self)
    }

    fn shift(self) -> usize {
        TICK_BITS + self.0 * LEVEL_BITS
    }

    /// Numbers this level's slots from the origin, without wrapping.
    fn number(self, time: Nanos) -> u64 {
        time.0 >> self.shift()
    }

    /// How many slots ahead of the clock this level's slots are taken.
    fn lead(self) -> u64 {
        u64::from(self != Self::FINEST)
    }

    pub(super) fn first_slot(self) -> SlotId {
        SlotId((self.0 * SLOTS_PER_LEVEL) as u16)
    }
}

/// A slot's place in a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SlotId(u16);

impl SlotId {
    /// For deadlines that the cursor has passed. Every turn of the wheel takes it.
    pub(super) const INBOX: Self = Self((LEVELS * SLOTS_PER_LEVEL) as u16);
    /// For deadlines that never come. Only a shutdown or a compaction takes it.
    pub(super) const PARKED: Self = Self(Self::INBOX.0 + 1);
    pub(super) const COUNT: usize = Self::PARKED.0 as usize + 1;
    pub(super) const PER_LEVEL: usize = SLOTS_PER_LEVEL;

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

/// One slot during one of its turns: a span of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) level: Level,
    number: u64,
}

impl Span {
    #[inline]
    pub(super) fn slot(self) -> SlotId {
        SlotId(self.level.first_slot().0 + (self.number % SLOTS_PER_LEVEL as u64) as u16)
    }

    /// No deadline in it is earlier.
    pub(super) fn start(self) -> Nanos {
        Nanos(self.number << self.level.shift())
    }

    /// Every deadline in it is earlier.
    pub(super) fn end(self) -> Nanos {
        Nanos((self.number + 1) << self.level.shift())
    }

    /// When the cursor takes it.
    #[inline]
    pub(super) fn taken_at(self) -> Nanos {
        Nanos(self.number.saturating_sub(self.level.lead()) << self.level.shift())
    }
}

/// Where a deadline waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Inbox,
    Span(Span),
    Parked,
}

impl Place {
    #[inline]
    pub(super) fn slot(self) -> SlotId {
        match self {
            Self::Inbox => SlotId::INBOX,
            Self::Span(span) => span.slot(),
            Self::Parked => SlotId::PARKED,
        }
    }

    /// When the wheel must next be turned, for the sake of `deadline` in this place.
    #[inline]
    pub(super) fn attention(self, deadline: Nanos) -> Nanos {
        match self {
            Self::Span(span) if span.level != Level::FINEST => span.taken_at(),
            _ => deadline,
        }
    }
}

/// The time of the wheel's last turn. Every span whose `taken_at` is not later has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cursor(pub(super) Nanos);

impl Cursor {
    /// The number of the first span of `level` that has not been taken.
    #[inline]
    fn first_open(self, level: Level) -> u64 {
        level.number(self.0) + level.lead() + 1
    }

    /// Within a tick nothing is taken, so the cursor's cache line is left unwritten.
    pub(super) fn is_in_later_tick_than(self, other: Self) -> bool {
        Level::FINEST.number(self.0) > Level::FINEST.number(other.0)
    }

    #[inline]
    pub(super) fn has_passed(self, span: Span) -> bool {
        span.taken_at() <= self.0
    }

    /// The finest level that reaches as far as `deadline`.
    #[inline]
    pub(super) fn place(self, deadline: Nanos) -> Place {
        if deadline.is_never() {
            return Place::Parked;
        }
        if Level::FINEST.number(deadline) < self.first_open(Level::FINEST) {
            return Place::Inbox;
        }
        // Levels below this one span less than the distance, and the next spans twice as much.
        let ticks = (deadline.0 - self.0.0) >> TICK_BITS;
        let mut level = Level(((ticks >> 1) | 1).ilog2() as usize / LEVEL_BITS);
        if level.number(deadline) - level.number(self.0) >= SLOTS_PER_LEVEL as u64 {
            level.0 += 1;
        }
        debug_assert!(level.0 < LEVELS);
        let number = level.number(deadline);
        Place::Span(Span { level, number })
    }

    /// The spans ahead of the cursor whose slots are in `occupied`, earliest first.
    pub(super) fn spans(self, level: Level, occupied: Mask) -> impl Iterator<Item = Span> {
        const ALL: Mask = Mask::MAX >> (Mask::BITS as usize - SLOTS_PER_LEVEL);
        let first = self.first_open(level);
        let turn = (first % SLOTS_PER_LEVEL as u64) as usize;
        let wrapped = occupied << (SLOTS_PER_LEVEL - 1 - turn) << 1;
        let mut ahead = (occupied >> turn | wrapped) & ALL;
        // A late filer's mark can lie a turn ahead, which at the end of time would overflow.
        let last = level.number(Nanos::NEVER) + level.lead() + 1;
        std::iter::from_fn(move || {
            let offset = (ahead != 0).then(|| ahead.trailing_zeros())?;
            ahead &= ahead - 1;
            let number = first + u64::from(offset);
            (number <= last).then_some(Span { level, number })
        })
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
            time.min(Nanos::LAST.0)
        })
    }

    /// A span that the cursor could never pass would be taken over and over.
    #[test]
    fn a_stale_mark_at_the_end_of_time_names_no_span_twice() {
        for level in Level::all() {
            for span in Cursor(Nanos::LAST).spans(level, Mask::MAX << 8) {
                let offset = span.slot().index() - level.first_slot().index();
                assert!(offset >= 8, "{span:?} is not marked");
            }
        }
    }

    #[test]
    fn the_last_deadline_is_found_from_any_distance() {
        for bits in TICK_BITS..63 {
            let cursor = Cursor(Nanos(Nanos::LAST.0 - (1 << bits)));
            let Place::Span(span) = cursor.place(Nanos::LAST) else {
                panic!("2^{bits} ns is a tick or more");
            };
            assert!(
                cursor
                    .spans(span.level, Mask::MAX)
                    .any(|found| found == span)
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
        fn a_deadline_is_found_in_time_and_then_moves_down(now in times(), delay in times()) {
            let cursor = Cursor(Nanos(now));
            let deadline = Nanos((now + delay).min(Nanos::LAST.0));
            let Place::Span(span) = cursor.place(deadline) else {
                prop_assert_eq!(deadline.0 >> TICK_BITS, now >> TICK_BITS);
                return Ok(());
            };
            prop_assert!(!cursor.has_passed(span) && span.start() <= deadline);

            let mask = 1 << (span.slot().index() - span.level.first_slot().index());
            prop_assert_eq!(Vec::from_iter(cursor.spans(span.level, mask)), [span]);

            let attention = Place::Span(span).attention(deadline);
            match Cursor(span.taken_at()).place(deadline) {
                Place::Span(next) => {
                    prop_assert!(next.level.0 < span.level.0 && attention == span.taken_at());
                }
                place => {
                    prop_assert_eq!((span.level, place), (Level::FINEST, Place::Inbox));
                    prop_assert_eq!(attention, deadline);
                }
            }
        }
    }
}
