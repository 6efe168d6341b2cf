//! A timing wheel for one owner, which orders the entries of a slab.
//!
//! An entry waits in [`Levels`] until its tick begins, and then in [`Near`]. A slot is cascaded when
//! its earliest deadline comes, so a sparse queue wakes its owner only to expire something. A slot
//! with more entries than one call should move is a *crowd*, and is cascaded beforehand, in slices.
//!
//! # Rules
//!
//! 1. **`elapsed` never passes a deadline in the levels**, so a slot holds one window's entries. It
//!    may be ahead of the owner's clock: for a crowd's sake, or if that clock went back.
//! 2. **Of entries with one deadline, the older is on a coarser level, or nearer the front of the same
//!    slot.** So they need no sequence number. A new entry goes to the back of the finest slot that
//!    reaches it, and a cascade moves entries one level down, from the back of a slot to the front.
//! 3. **A tick's entries go to `Near` front first, once no coarser level has any of them.** So equal
//!    deadlines arrive there oldest first.

use std::ops::Range;
use std::time::Duration;

use super::clock::Time;
use super::levels::{End, Levels};
use super::near::Near;
use super::slab::{Index, Location, Slab};
use crate::clock::Nanos;
use crate::wheel::level::{Elapsed, Level, Place, Window};

/// The entries that one step cascades: some 50 µs, if each misses the cache.
const SLICE: u32 = 512;

/// With one pop for this many entries, a slice in each takes all of them down four levels.
const SLACK: usize = SLICE as usize / 4;

/// The time that is allowed for moving one entry down one level: a miss of the cache.
const TIME_PER_MOVE: Duration = Duration::from_nanos(100);

const NO_RECENT: (Level, Range<Nanos>) = (Level::FINEST, Nanos::ZERO..Nanos::ZERO);

/// When to begin on a crowd of `len` entries, to have them sorted before the first is due.
fn cascade_from(window: Window, len: u32) -> Nanos {
    let moves_each = window.level.index() as u32 + 1;
    let in_time = window.start().before(TIME_PER_MOVE * len * moves_each);
    in_time.min(window.taken_at())
}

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
    /// No crowd needs work before this.
    crowds_from: Nanos,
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
            crowds_from: Nanos::NEVER,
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
            true => self.push(slab, index, level.window(deadline), End::Back),
            false => self.insert_elsewhere(slab, index, deadline),
        }
    }

    #[inline(always)]
    pub(super) fn remove<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        let entry = &slab[index];
        match entry.location {
            Location::Level(level) => {
                let window = Level::nth(level.into()).window(entry.deadline.nanos());
                self.levels.remove(slab, index, window);
            }
            Location::Sorted => self.near.remove_sorted(slab, index),
            Location::Heap => self.near.remove_from_heap(slab, index),
            Location::Nowhere => {}
        }
    }

    /// Takes out the first entry, if it is due at `now`.
    #[inline]
    pub(super) fn pop<T>(&mut self, slab: &mut Slab<T>, now: Time) -> Option<Index> {
        let now = now.min(Time::LAST);
        self.polled_at = now;
        loop {
            let due = (self.near.first(slab)).filter(|&(deadline, _)| deadline <= now);
            // The wheel follows the owner through a backlog. Going straight to `now` would put all
            // of that in the heap.
            let reached = due.map_or(now, |(deadline, _)| deadline);
            if Time::from(self.levels.earliest()) <= reached {
                self.cascade_earliest(slab);
                continue;
            }
            self.advance(reached.nanos());
            // A slice in each of the pops that are in hand would do, so there is no hurry, and running
            // further ahead would only deepen the heap.
            let has_pops_in_hand = || due.is_some() && self.near.len() > slab.len() / SLACK;
            if Time::from(self.crowds_from) <= reached && !has_pops_in_hand() {
                self.work_on_crowds(slab, reached.nanos());
            }
            let (_, index) = due?;
            self.remove(slab, index);
            return Some(index);
        }
    }

    /// When to `pop` next, unless no deadline will come.
    pub(super) fn next_wake<T>(&self, slab: &Slab<T>) -> Option<Time> {
        let near = self.near.first(slab).map(|(deadline, _)| deadline);
        let earliest = self.levels.earliest();
        if earliest.is_never() {
            return near;
        }
        let crowds = Time::from(self.crowds_from).max(self.polled_at.successor());
        let levels = crowds.min(earliest.into());
        Some(near.map_or(levels, |near| near.min(levels)))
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
    fn push<T>(&mut self, slab: &mut Slab<T>, index: Index, window: Window, end: End) {
        let len = self.levels.push(slab, index, window, end);
        if len % SLICE == 0 {
            self.crowds_from = self.crowds_from.min(cascade_from(window, len));
        }
    }

    #[inline(never)]
    fn insert_elsewhere<T>(&mut self, slab: &mut Slab<T>, index: Index, deadline: Nanos) {
        match self.elapsed.place(deadline) {
            Place::Window(window) => {
                self.recent = (window.level, self.elapsed.span(window.level));
                self.push(slab, index, window, End::Back);
            }
            Place::Inbox => self.insert_near(slab, index),
            Place::Parked => slab[index].location = Location::Nowhere,
        }
    }

    fn insert_near<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        // Otherwise one `pop` at a distant time would leave every later entry to the heap.
        if self.near.first(slab).is_none() && self.levels.earliest().is_never() {
            self.elapsed = self.elapsed.min(Elapsed(slab[index].deadline.nanos()));
            self.recent = NO_RECENT;
            self.near.rewind();
        }
        self.near.push_direct(slab, index);
    }

    /// Cascades about one slice of the most urgent crowd, or of what lies before it.
    #[cold]
    fn work_on_crowds<T>(&mut self, slab: &mut Slab<T>, now: Nanos) {
        self.crowds_from = Nanos::NEVER;
        let urgent = (self.levels.windows())
            .filter(|&(_, len)| len >= SLICE)
            .filter_map(|(window, len)| {
                let from = cascade_from(window, len);
                self.crowds_from = self.crowds_from.min(from);
                (from <= now).then_some(window)
            })
            .min_by_key(|window| window.start());
        let Some(crowd) = urgent else { return };

        // Rule 1: the way to the crowd is cleared first.
        let mut moved = 0;
        while self.levels.earliest() < crowd.taken_at() {
            moved += self.cascade_earliest(slab);
            if moved >= SLICE {
                return;
            }
        }
        self.advance(crowd.taken_at());
        self.cascade(slab, crowd);
    }

    fn cascade_earliest<T>(&mut self, slab: &mut Slab<T>) -> u32 {
        let earliest = self.levels.earliest();
        self.advance(earliest);
        self.cascade(slab, Level::FINEST.window(earliest))
    }

    /// Moves up to a slice of entries one step closer, and returns how many. They are those of
    /// `window`, which `elapsed` has passed, unless it is a tick and rule 3 puts others first.
    fn cascade<T>(&mut self, slab: &mut Slab<T>, mut window: Window) -> u32 {
        if window.level == Level::FINEST {
            window = (self.levels.coarsest_before(window.end())).unwrap_or(window);
        }
        debug_assert!(self.elapsed.has_passed(window));
        let finer = window.level.finer();
        let end = finer.map_or(End::Front, |_| End::Back);
        if finer.is_some() && self.prefetch.window.replace(window) != Some(window) {
            self.prefetch.next = self.levels.peek(window, End::Front);
        }
        for moved in 0..SLICE {
            let Some(index) = self.levels.peek(window, end) else {
                return moved;
            };
            self.levels.remove(slab, index, window);
            match finer {
                Some(level) => {
                    self.prefetch.next = self.prefetch.next.and_then(|at| slab.next_after(at));
                    let below = level.window(slab[index].deadline.nanos());
                    self.push(slab, index, below, End::Front);
                }
                None => self.near.push_cascaded(slab, index),
            }
        }
        SLICE
    }
}
