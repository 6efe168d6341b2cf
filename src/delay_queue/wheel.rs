//! A timing wheel for one owner, which orders the entries of a slab.
//!
//! An entry waits in [`Levels`] until its tick begins, and then in [`Near`]. A slot is cascaded when
//! its earliest deadline comes, so a sparse queue wakes its owner only to expire something. A slot
//! with more entries than one call should move is a *crowd*, and is cascaded beforehand, in slices.
//!
//! # Crowds
//!
//! [`Crowds`] plans the sorting at a steady rate. Three kinds of call keep to the plan:
//!
//! - A `pop` moves a slice, and whatever was planned for the time by which the owner is late.
//! - An insertion or a removal moves a slice while the plan is behind. That sorts a crowd which is
//!   inserted too late for the plan, or whose turn comes early because others were removed.
//! - No call sorts while there are *calls in hand*: so many entries in `Near` that the calls which
//!   take them out can do the rest. Running further ahead would only deepen the heap.
//!
//! # Rules
//!
//! 1. **`elapsed` never passes the tick of a deadline in the levels**, so a slot holds one window's
//!    entries. It may be ahead of the owner's clock: for a crowd's sake, or if that clock went back.
//! 2. **Of entries with one deadline, the older is on a coarser level, or nearer the front of the same
//!    slot.** So they need no sequence number. A new entry goes to the back of the finest slot that
//!    reaches it, and a cascade moves entries one level down, from the back of a slot to the front.
//! 3. **A tick's entries go to `Near` front first, once no coarser level has any of them, and a new
//!    entry queues behind them.** So equal deadlines arrive there oldest first.

use std::ops::Range;

use super::clock::Time;
use super::crowds::{Crowds, SLICE, moves_between};
use super::levels::{End, Levels};
use super::near::Near;
use super::slab::{Index, Location, Slab};
use crate::clock::Nanos;
use crate::wheel::level::{Elapsed, Level, Place, Window};

const NO_RECENT: (Level, Range<Nanos>) = (Level::FINEST, Nanos::ZERO..Nanos::ZERO);

/// Walks a slot from the front while a cascade empties it from the back. Each link is likely to miss
/// the cache, and two walks wait for their misses together. It only reads, so it may go stale.
#[derive(Default)]
struct Prefetch {
    window: Option<Window>,
    next: Option<Index>,
}

pub(super) struct Wheel {
    elapsed: Elapsed,
    /// The level that the last entry was filed on, and the deadlines that belong there until `elapsed`
    /// moves. Most queues use one level, and this finds it in a fraction of the time of `place`.
    recent: (Level, Range<Nanos>),
    levels: Levels,
    near: Near,
    crowds: Crowds,
    /// Whether the plan was behind at the last look, or has been brought forward since.
    may_be_behind: bool,
    /// The owner does not count as late before this.
    expected_at: Time,
    prefetch: Prefetch,
    /// The `now` of the last `pop`.
    polled_at: Time,
}

impl Wheel {
    pub(super) fn new(now: Nanos) -> Self {
        Self {
            elapsed: Elapsed(now),
            recent: NO_RECENT,
            levels: Levels::EMPTY,
            near: Near::EMPTY,
            crowds: Crowds::NONE,
            may_be_behind: false,
            expected_at: Time::LAST,
            prefetch: Prefetch::default(),
            polled_at: Time::MIN,
        }
    }

    /// Moves towards `now` as far as takes no work, so that new entries go to finer levels.
    #[inline]
    pub(super) fn catch_up(&mut self, now: Nanos) {
        if Elapsed(now).is_in_later_tick_than(self.elapsed) {
            self.advance(now.min(self.levels.earliest()));
        }
    }

    /// Files an entry, behind all others with its deadline.
    #[inline(always)]
    pub(super) fn insert<T>(&mut self, slab: &mut Slab<T>, index: Index, deadline: Time) {
        let ((level, span), deadline) = (&self.recent, deadline.nanos());
        match span.contains(&deadline) {
            true => self.push(slab, index, deadline, *level, End::Back),
            false => self.insert_elsewhere(slab, index, deadline),
        }
    }

    #[inline(always)]
    pub(super) fn remove<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        match slab[index].location {
            Location::Slot { level, offset } => {
                (self.levels).remove(slab, index, Level::nth(level.into()), offset.into());
            }
            Location::Sorted => self.near.remove_sorted(slab, index),
            Location::Heap => self.near.remove_from_heap(slab, index),
            Location::Nowhere => {}
        }
    }

    /// The first entry, if it is due at `now`. A *pop* is this and the entry's removal.
    #[inline]
    pub(super) fn first_due<T>(&mut self, slab: &mut Slab<T>, now: Time) -> Option<Index> {
        let now = now.min(Time::LAST);
        if self.must_sort(now) {
            let late = moves_between(self.expected_at.max(self.crowds.sort_from), now);
            self.sort_ahead(slab, now, SLICE.saturating_add(late));
        }
        self.may_be_behind = self.crowds.sort_from <= now;
        // `poll_expired` first tries its old reading again, which does not make it late.
        if now != self.polled_at {
            (self.polled_at, self.expected_at) = (now, now);
        }
        loop {
            let due = (self.near.first(slab)).filter(|&(deadline, _)| deadline <= now);
            // The wheel follows the owner through a backlog. Going straight to `now` would put all
            // of that in the heap.
            let reached = due.map_or(now, |(deadline, _)| deadline);
            if Time::from(self.levels.earliest()) <= reached {
                self.cascade_earliest(slab, SLICE);
                continue;
            }
            self.advance(reached.nanos());
            return due.map(|(_, index)| index);
        }
    }

    /// When to `pop` next, unless no deadline will come.
    pub(super) fn next_wake<T>(&mut self, slab: &Slab<T>) -> Option<Time> {
        let near = self.near.first(slab).map(|(deadline, _)| deadline);
        let earliest = self.levels.earliest();
        if earliest.is_never() {
            // The owner will not come for the old plan, which would hide that a new crowd is urgent.
            self.crowds = Crowds::NONE;
            return near;
        }
        let crowds = if self.must_sort(self.polled_at) {
            self.polled_at.successor()
        } else {
            let planned = Some(self.crowds.sort_from).filter(|&from| from > self.polled_at);
            self.expected_at = planned.unwrap_or(Time::LAST);
            self.expected_at
        };
        let levels = crowds.min(earliest.into());
        Some(near.map_or(levels, |near| near.min(levels)))
    }

    /// Whether an insertion or a removal must be followed by `help`.
    #[inline]
    pub(super) fn needs_help(&self) -> bool {
        self.may_be_behind && !self.has_calls_in_hand()
    }

    /// Cascades a slice, if the plan is behind at `now`.
    pub(super) fn help<T>(&mut self, slab: &mut Slab<T>, now: Time) {
        let now = now.max(self.polled_at);
        self.sort_ahead(slab, now, SLICE);
        self.may_be_behind = self.crowds.sort_from <= now;
        self.expected_at = self.expected_at.min(now);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.levels.shrink_to_fit();
        self.near.shrink_to_fit();
    }

    #[inline]
    fn advance(&mut self, to: Nanos) {
        if Elapsed(to).is_in_later_tick_than(self.elapsed) {
            (self.elapsed, self.recent) = (Elapsed(to), NO_RECENT);
        }
    }

    #[inline(always)]
    fn push<T>(
        &mut self,
        slab: &mut Slab<T>,
        index: Index,
        deadline: Nanos,
        level: Level,
        end: End,
    ) {
        let window = level.window(deadline);
        let len = self.levels.push(slab, index, deadline, window, end);
        if len % SLICE == 0 {
            self.note_crowd(window, len);
        }
    }

    #[cold]
    fn note_crowd(&mut self, window: Window, len: u32) {
        self.may_be_behind |= self.crowds.note(window, len);
    }

    #[inline(never)]
    fn insert_elsewhere<T>(&mut self, slab: &mut Slab<T>, index: Index, deadline: Nanos) {
        match self.elapsed.place(deadline) {
            Place::Window(window) => {
                self.recent = (window.level, self.elapsed.span(window.level));
                self.push(slab, index, deadline, window.level, End::Back);
            }
            Place::Inbox => self.insert_near(slab, index, deadline),
            Place::Parked => slab[index].location = Location::Nowhere,
        }
    }

    fn insert_near<T>(&mut self, slab: &mut Slab<T>, index: Index, deadline: Nanos) {
        let earliest = self.levels.earliest();
        // Rule 3: the levels may still hold older entries with this deadline.
        if Level::FINEST.window(deadline) == Level::FINEST.window(earliest) {
            return self.push(slab, index, deadline, Level::FINEST, End::Back);
        }
        // Otherwise one `pop` at a distant time would leave every later entry to the heap.
        if self.near.first(slab).is_none() && earliest.is_never() {
            self.elapsed = self.elapsed.min(Elapsed(deadline));
            self.recent = NO_RECENT;
            self.near.rewind();
        }
        self.near.push(slab, index);
    }

    #[inline]
    fn must_sort(&self, now: Time) -> bool {
        self.crowds.sort_from <= now && !self.has_calls_in_hand()
    }

    #[inline]
    fn has_calls_in_hand(&self) -> bool {
        // Each call counts for half a slice, since `moves` is rounded down and so are the calls. Entries of
        // a tick that is partly in the levels cannot be popped before the rest is sorted.
        self.near.len() as u64 * u64::from(SLICE / 2) >= self.crowds.moves
            && !self.elapsed.has_begun_tick_of(self.levels.earliest())
    }

    /// Makes up to `moves` for the first crowd, or for what lies before it.
    #[cold]
    fn sort_ahead<T>(&mut self, slab: &mut Slab<T>, now: Time, mut moves: u32) {
        while moves > 0 && self.must_sort(now) {
            match self.crowds.first(&self.levels) {
                None => self.crowds = Crowds::survey(&self.levels),
                // Rule 1: the way to the crowd is cleared first.
                Some(crowd) if self.levels.earliest() < crowd.taken_at() => {
                    moves -= self.cascade_earliest(slab, moves);
                }
                Some(crowd) => {
                    self.advance(crowd.taken_at());
                    moves -= self.cascade(slab, crowd, moves);
                }
            }
        }
    }

    fn cascade_earliest<T>(&mut self, slab: &mut Slab<T>, most: u32) -> u32 {
        let earliest = self.levels.earliest();
        self.advance(earliest);
        self.cascade(slab, Level::FINEST.window(earliest), most)
    }

    /// Moves up to `most` entries one step closer, and returns how many. They are those of `window`,
    /// which `elapsed` has passed, unless it is a tick and rule 3 puts others first.
    fn cascade<T>(&mut self, slab: &mut Slab<T>, mut window: Window, most: u32) -> u32 {
        if window.level == Level::FINEST {
            window = (self.levels.coarsest_before(window.end())).unwrap_or(window);
        }
        debug_assert!(self.elapsed.has_passed(window));
        let finer = window.level.finer();
        let end = finer.map_or(End::Front, |_| End::Back);
        if finer.is_some() && self.prefetch.window.replace(window) != Some(window) {
            self.prefetch.next = self.levels.peek(window, End::Front);
        }
        for moved in 0..most {
            let Some(index) = self.levels.peek(window, end) else {
                return moved;
            };
            self.levels
                .remove(slab, index, window.level, window.offset());
            match finer {
                Some(level) => {
                    self.prefetch.next = self.prefetch.next.and_then(|at| slab.next_after(at));
                    let deadline = slab[index].deadline.nanos();
                    self.push(slab, index, deadline, level, End::Front);
                }
                None => self.near.push(slab, index),
            }
        }
        most
    }
}
