//! Advances the wheel. It has no thread and no clock of its own, and every step is bounded.
//!
//! A poll has three parts:
//!
//! 1. [`advance`](WheelDriver::advance) takes the slots that the clock has reached. Each becomes a
//!    *cascade*: a list of chunks, with a deadline that none of their entries is before.
//! 2. [`pop_due`](WheelDriver::pop_due) gives out the due entries in order. It first works off any
//!    cascade that may hold an earlier one, and leaves the others alone.
//! 3. [`do_chores`](WheelDriver::do_chores) does work that can wait: the other cascades, sweeping the
//!    expiring entries, and freeing chunks.
//!
//! To cascade a chunk is to insert each of its entries again, by the deadline that its task has now.
//! That is a finer level, or the expiring entries if the deadline's tick has begun. The same step
//! also repacks a shard that is half holes, and sorts a crowded slot ahead of its time.
//!
//! A driver that is behind goes through the time that it missed in strides, as `pop_due` needs them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::arena::Garbage;
use super::chunk::{CELLS, ChunkId};
use super::expiring::{Expiring, Popped};
use super::level::{Elapsed, Level, SlotId, Window};
use super::nap::Nap;
use super::slots::Slots;
use super::walk::{WalkId, Walks};
use super::{Density, Inserted, Wheel, chunks_for};
use crate::clock::Nanos;
use crate::task::{Entry, Owner, TaskRef};
use crate::util::shard::Shard;
use crate::util::stack::END;
use crate::util::sync::fence;
use crate::util::{OutOfMemory, meter};

/// How long to leave a preempted thread to unpin at first: a few of the kernel's time slices.
const RECLAIM_RETRY: Duration = Duration::from_millis(10);
/// The elapsed time stays within this of the earliest entry. A backlog then goes down the levels as it
/// would have on time, instead of into one large heap, which would slow the driver when it is behind.
const STRIDE: Duration = Duration::from_millis(1);
/// Sealing an empty chunk takes about as long as moving this many entries.
const CHUNK_COST: usize = CELLS.div_ceil(12);
/// Moving an entry takes about as long as sorting this many keys.
const SORTS_PER_MOVE: usize = 4;

/// How many more entries a step may move. It overruns by at most one chunk.
#[derive(Clone, Copy)]
pub(super) struct Budget(pub(super) usize);

impl Budget {
    fn spend(&mut self, entries: usize) {
        self.0 = self.0.saturating_sub(entries);
    }

    fn is_spent(self) -> bool {
        self.0 == 0
    }
}

/// Why a slot was taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    /// The clock has reached it.
    Cascade,
    /// Its entries that are due before this time join the expiring ones, however far off that is.
    Sort(Nanos),
    Repack,
}

/// A slot that has been taken and not yet emptied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cascade {
    /// Nothing from this time on is released until the cascade is over.
    earliest: Nanos,
    next: ChunkId,
    shard: Shard,
    purpose: Purpose,
}

/// The state of the one thread that is advancing the wheel.
pub(super) struct WheelDriver<O: Owner> {
    cascades: BinaryHeap<Reverse<Cascade>>,
    /// How many of those are repacking a shard.
    repacking: usize,
    expiring: Expiring<O>,
    walks: Walks<O>,
    /// While the elapsed time lags behind the clock, the levels may hold due entries from this time on.
    untaken: Nanos,
    /// The last poll released everything that was due before this time.
    pub(super) reached: Nanos,
    pub(super) nap: Nap,
    garbage: Garbage,
    /// When to look at a grace period that was held up, and how long the last wait for it was.
    retry: Option<(Nanos, Duration)>,
    /// The last `do_chores` spent its budget, so there may be more.
    ran_out: bool,
    /// The chunks that had been linked when `pay_for_growth` was last called.
    paid_for: u64,
    /// How many keys have been sorted that no budget has been charged for.
    sorted: usize,
    scratch: Vec<Entry<O>>,
}

impl<O: Owner> WheelDriver<O> {
    /// A driver that handles `preallocate` entries of `wheel` without calling the allocator.
    pub(super) fn new(wheel: &Wheel<O>, preallocate: usize) -> Result<Self, OutOfMemory> {
        let mut cascades = BinaryHeap::new();
        cascades.try_reserve_exact(chunks_for(preallocate, wheel.shards.count()))?;
        Ok(Self {
            cascades,
            repacking: 0,
            expiring: Expiring::new(preallocate)?,
            walks: Walks::new(),
            untaken: Nanos::NEVER,
            reached: Nanos::ZERO,
            nap: Nap::NONE,
            garbage: Garbage::None,
            retry: None,
            ran_out: false,
            paid_for: 0,
            sorted: 0,
            scratch: Vec::with_capacity(CELLS),
        })
    }

    /// Takes the slots that need attention at `now`. The number of slots bounds it.
    pub(super) fn advance(&mut self, wheel: &Wheel<O>, now: Nanos) {
        self.take_passed(wheel, now);
        for slots in wheel.shards.iter() {
            if slots.is_occupied(SlotId::INBOX) {
                self.take(slots, SlotId::INBOX, Nanos::ZERO, Purpose::Cascade);
            }
            // One shard at a time, since the holes of a slot that is taken cannot be filled.
            if self.repacking == 0 && slots.density() == Density::Sparse {
                self.take_shard(slots, wheel.elapsed());
            }
        }
        // A driver that is behind comes to the crowds in strides too.
        let reached = now.min(self.untaken);
        if wheel.next_crowd.load(Relaxed) <= reached {
            self.take_crowds(wheel, reached);
        }
        if self.expiring.wants_sweep(&wheel.expiring_holes) {
            self.expiring.begin_sweep(&wheel.expiring_holes);
        }
    }

    /// Raises the elapsed time towards `now`, and takes the slots that it passes.
    fn take_passed(&mut self, wheel: &Wheel<O>, now: Nanos) {
        let old = wheel.elapsed();
        let new = old.max(Elapsed(self.reach(wheel, now)));
        self.untaken = match new.0 < now {
            true => new.0.next(),
            false => Nanos::NEVER,
        };
        if new.is_in_later_tick_than(old) {
            wheel.elapsed.store(new.0, Relaxed);
            // With `Wheel::insert`: this finds the slot occupied, or its inserter finds the new time.
            fence(SeqCst);
            for level in Level::all().take_while(|&level| new.may_take(level, old)) {
                let windows = old.windows(level, wheel.occupied(level));
                for window in windows.take_while(|&window| new.has_passed(window)) {
                    self.take_window(wheel, window, Purpose::Cascade);
                }
            }
        }
    }

    /// How far the elapsed time may go: to `now`, unless the driver has fallen behind.
    fn reach(&self, wheel: &Wheel<O>, now: Nanos) -> Nanos {
        let in_hand = self.earliest_in_hand();
        let recent = now.before(STRIDE);
        let in_levels = (wheel.elapsed().0 < recent).then(|| wheel.next_window(recent));
        let first = (in_levels.flatten()).map_or(in_hand, |(_, time)| time.min(in_hand));
        now.min(first.after(STRIDE))
    }

    /// The next entry that is due at `now`, with its deadline, unless the budget runs out first.
    #[inline]
    pub(super) fn pop_due(
        &mut self,
        wheel: &Wheel<O>,
        now: Nanos,
        budget: &mut Budget,
    ) -> Option<(Entry<O>, Nanos)> {
        while !budget.is_spent() {
            let unsorted = self.earliest_cascade().min(self.untaken);
            if let Some((deadline, entry)) =
                self.expiring.pop(&wheel.arena, unsorted.min(now.next()))
            {
                budget.spend(1);
                match entry.inspect(|entry| self.walks.show(entry)) {
                    Some(due) if due.state().deadline() == Some(deadline) => {
                        return Some((due, deadline));
                    }
                    Some(changed) => self.reinsert(wheel, changed),
                    None => {}
                }
            } else if unsorted > now {
                break;
            } else if unsorted == self.untaken {
                self.take_passed(wheel, now);
                budget.spend(CHUNK_COST);
            } else {
                budget.spend(self.cascade_chunk(wheel));
            }
        }
        None
    }

    /// After an `advance`: every entry that is due before this time has been given out.
    pub(super) fn frontier(&self) -> Nanos {
        self.earliest_in_hand().min(self.untaken)
    }

    fn earliest_in_hand(&self) -> Nanos {
        self.earliest_cascade().min(self.expiring.earliest())
    }

    fn earliest_cascade(&self) -> Nanos {
        (self.cascades.peek()).map_or(Nanos::NEVER, |cascade| cascade.0.earliest)
    }

    /// Does work that can wait, until there is none or the budget is spent.
    pub(super) fn do_chores(&mut self, wheel: &Wheel<O>, now: Nanos, mut budget: Budget) {
        self.ran_out = false;
        let pin = wheel.pin();
        while !budget.is_spent() {
            let cost = if !self.cascades.is_empty() {
                self.cascade_chunk(wheel)
            } else if self.expiring.is_sweeping() {
                let popped = self.expiring.pop_unswept(&wheel.arena);
                self.keep_expiring(wheel, popped);
                1
            } else if self.expiring.is_first_stale(&wheel.arena) {
                // That spares a wake-up for a task that has been cancelled.
                let popped = self.expiring.pop(&wheel.arena, Nanos::NEVER);
                self.keep_expiring(wheel, popped);
                1
            } else if let Some(window) = self.abandoned_window(wheel) {
                self.take_window(wheel, window, Purpose::Cascade);
                CHUNK_COST
            } else {
                break;
            };
            budget.spend(cost);
            self.ran_out = budget.is_spent();
        }
        // A grace period cannot end while this thread is pinned.
        drop(pin);
        if self.reclaim_time(wheel) <= now {
            self.reclaim(wheel, now);
        }
    }

    /// Repacks and frees in proportion to the chunks that have been linked since the last call. It
    /// lets a host that is polled seldom keep pace with the threads that insert.
    pub(super) fn pay_for_growth(&mut self, wheel: &Wheel<O>, now: Nanos) {
        let linked = || wheel.shards.iter().map(|slots| slots.linked()).sum::<u64>();
        for _ in 0..4 * (linked() - self.paid_for) {
            if self.repacking > 0 {
                self.cascade_chunk(wheel);
            } else if wheel.has_sparse_shard() {
                self.advance(wheel, now);
            } else if self.reclaim_time(wheel) <= now {
                self.reclaim(wheel, now);
            } else {
                break;
            }
        }
        self.paid_for = linked();
    }

    /// When the wheel next needs a poll. A deadline, but not a chore, may wait for `coalesce` or
    /// for the end of a nap.
    pub(super) fn next_poll(&self, wheel: &Wheel<O>, now: Nanos, coalesce: Duration) -> Nanos {
        let mut next = self.expiring.earliest();
        let has_work = next.min(self.untaken) <= now
            || !self.cascades.is_empty()
            || self.ran_out
            || self.expiring.is_sweeping()
            || self.expiring.wants_sweep(&wheel.expiring_holes)
            || wheel.has_sparse_shard();
        if has_work {
            return now;
        }
        for slots in wheel.shards.iter() {
            if slots.is_occupied(SlotId::INBOX) {
                next = next.min(slots.earliest(SlotId::INBOX));
            }
        }
        next = next.min(wheel.next_crowd.load(Relaxed));
        if let Some((_, time)) = wheel.next_window(next) {
            next = time;
        }
        (next.after(coalesce).max(self.nap.until)).min(self.reclaim_time(wheel).max(now))
    }

    /// The exact earliest deadline. It sorts the slots that may hold it, so the cost is not bounded,
    /// but it is paid once for each entry.
    pub(super) fn next_deadline(&mut self, wheel: &Wheel<O>, now: Nanos) -> Option<Nanos> {
        self.advance(wheel, now);
        loop {
            while self.earliest_cascade() < self.expiring.earliest() {
                self.cascade_chunk(wheel);
            }
            let first = self.expiring.earliest();
            let mut firsts = Level::all().filter_map(|level| wheel.windows(level).next());
            if let Some(window) = firsts.find(|&window| wheel.earliest_in(window) < first) {
                self.take_window(wheel, window, Purpose::Sort(window.end()));
                continue;
            }
            let popped = self.expiring.pop(&wheel.arena, Nanos::NEVER)?;
            let deadline = (popped.1.as_ref()).and_then(|entry| entry.state().deadline());
            self.keep_expiring(wheel, Some(popped));
            if deadline == Some(first) {
                return deadline;
            }
        }
    }

    /// Has every entry moved, so that a new walk sees it. The number of slots bounds this step.
    pub(super) fn begin_walk(&mut self, wheel: &Wheel<O>) -> WalkId {
        self.complete_walks();
        for slots in wheel.shards.iter() {
            self.take(slots, SlotId::INBOX, Nanos::ZERO, Purpose::Cascade);
            self.take_shard(slots, wheel.elapsed());
        }
        self.expiring.begin_sweep(&wheel.expiring_holes);
        self.walks.begin()
    }

    /// See [`Walks::collect`].
    pub(super) fn collect(&mut self, walk: WalkId, out: &mut Vec<TaskRef<O>>) -> ControlFlow<()> {
        self.complete_walks();
        self.walks.collect(walk, out)
    }

    fn complete_walks(&mut self) {
        if self.cascades.is_empty() && !self.expiring.is_sweeping() {
            self.walks.complete();
        }
    }

    /// Puts back an entry that the driver has taken out.
    pub(super) fn reinsert(&mut self, wheel: &Wheel<O>, entry: Entry<O>) {
        self.reinsert_in(wheel, wheel.shards.count().current(), entry, Nanos::ZERO);
    }

    /// Puts an entry in `shard`, or with the expiring ones if it is due before `sort_before`.
    fn reinsert_in(&mut self, wheel: &Wheel<O>, shard: Shard, entry: Entry<O>, sort_before: Nanos) {
        let mut put = |entry, deadline| {
            if deadline < sort_before.min(Nanos::NEVER)
                || wheel.elapsed().has_begun_tick_of(deadline)
            {
                self.sorted += self.expiring.push(&wheel.arena, entry, deadline);
                return Inserted::PollBy(deadline);
            }
            wheel.insert_in(shard, entry, deadline)
        };
        match entry.is_unique().then(|| entry.state().deadline()) {
            // Nobody can change the task, and only this thread could overtake the insertion.
            Some(Some(deadline)) => assert!(matches!(put(entry, deadline), Inserted::PollBy(_))),
            _ => {
                let task = TaskRef::clone(&entry);
                wheel.reinsert_with(entry, &task, put);
            }
        }
    }

    /// Gives an expiring entry a fresh key, unless it has been moved later.
    fn keep_expiring(&mut self, wheel: &Wheel<O>, popped: Option<Popped<O>>) {
        if let Some((deadline, Some(entry))) = popped {
            self.walks.show(&entry);
            let shard = wheel.shards.count().current();
            self.reinsert_in(wheel, shard, entry, deadline.next());
        }
    }

    /// Inserts the entries of one chunk of the most urgent cascade again, and returns the cost.
    fn cascade_chunk(&mut self, wheel: &Wheel<O>) -> usize {
        let (Some(Reverse(cascade)), arena) = (self.cascades.pop(), &wheel.arena) else {
            return CHUNK_COST;
        };
        let next = ChunkId(arena.link(cascade.next).load(Relaxed));
        if next.0 != END {
            self.cascades.push(Reverse(Cascade { next, ..cascade }));
        } else if cascade.purpose == Purpose::Repack {
            self.repacking -= 1;
        }
        let mut entries = mem::take(&mut self.scratch);
        arena.owned(cascade.next).drain(&mut entries);
        arena.recycle(cascade.next);
        wheel.shards[cascade.shard].note_drained();

        let cost = CHUNK_COST + entries.len();
        let sort_before = match cascade.purpose {
            Purpose::Sort(time) => time,
            Purpose::Cascade | Purpose::Repack => Nanos::ZERO,
        };
        // In a pass of their own, with no atomic update between them, the cache misses overlap.
        entries.iter().for_each(|entry| entry.address().prefetch());
        for entry in entries.drain(..) {
            self.walks.show(&entry);
            self.reinsert_in(wheel, cascade.shard, entry, sort_before);
        }
        self.scratch = entries;
        cost + mem::take(&mut self.sorted) / SORTS_PER_MOVE
    }

    /// Takes one slot, none of whose deadlines is before `start`.
    fn take(&mut self, slots: &Slots, slot: SlotId, start: Nanos, purpose: Purpose) {
        if let Some(taken) = slots.take(slot) {
            self.repacking += usize::from(purpose == Purpose::Repack);
            self.cascades.push(Reverse(Cascade {
                earliest: taken.earliest.max(start),
                next: taken.first,
                shard: slots.shard,
                purpose,
            }));
        }
    }

    fn take_window(&mut self, wheel: &Wheel<O>, window: Window, purpose: Purpose) {
        for slots in wheel.shards.iter() {
            if slots.is_occupied(window.slot()) {
                self.take(slots, window.slot(), window.start(), purpose);
            }
        }
    }

    /// Takes all of a shard but its inbox. Inserting the entries again packs them densely.
    fn take_shard(&mut self, slots: &Slots, elapsed: Elapsed) {
        slots.forget_holes();
        for window in Level::all().flat_map(|level| elapsed.windows(level, slots.occupied(level))) {
            self.take(slots, window.slot(), window.start(), Purpose::Repack);
        }
        self.take(slots, SlotId::PARKED, Nanos::NEVER, Purpose::Repack);
    }

    /// Takes the slots that are so full that sorting them has to begin now, to be done in time.
    #[cold]
    fn take_crowds(&mut self, wheel: &Wheel<O>, now: Nanos) {
        wheel.next_crowd.store(Nanos::NEVER, Relaxed);
        for window in Level::all().flat_map(|level| wheel.windows(level)) {
            meter::count(1);
            match wheel.crowd_time(window) <= now {
                true => self.take_window(wheel, window, Purpose::Sort(window.end())),
                false => _ = wheel.plan_for_crowd(window),
            }
        }
    }

    /// The window that the next wake-up would be for, if every entry has left it.
    fn abandoned_window(&self, wheel: &Wheel<O>) -> Option<Window> {
        let (window, _) = wheel.next_window(self.expiring.earliest())?;
        let mut shards = wheel.shards.iter();
        (shards.all(|slots| slots.is_abandoned(&wheel.arena, window.slot()))).then_some(window)
    }

    /// When there are next chunks to free.
    fn reclaim_time(&self, wheel: &Wheel<O>) -> Nanos {
        match (self.garbage, self.retry) {
            (Garbage::HeldUp, Some((time, _))) => time,
            (Garbage::None, _) if !wheel.arena.has_surplus() => Nanos::NEVER,
            _ => Nanos::ZERO,
        }
    }

    fn reclaim(&mut self, wheel: &Wheel<O>, now: Nanos) {
        self.garbage = wheel.arena.reclaim();
        // Each wait is twice the last, so that a thread which stays stopped costs few wake-ups.
        let wait = self
            .retry
            .map_or(RECLAIM_RETRY, |(_, last)| last.saturating_mul(2));
        self.retry = (self.garbage == Garbage::HeldUp).then(|| (now.after(wait), wait));
    }
}
