//! Turns the wheel: takes the slots that the clock has reached, moves their tickets down a slice at
//! a time, and gives out the due ones in order. It has no thread and no clock of its own.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;
use std::{iter, mem};

use super::batch::Batch;
use super::level::{Elapsed, Level, Mask, Place, SlotId, Window};
use super::reclaim::{self, Garbage, Reclaimer};
use super::slots::{Chain, Density, Slots, Unlinked};
use super::{Wheel, chunk};
use crate::clock::Nanos;
use crate::task::Ticket;
use crate::util::shard::Shard;
use crate::util::sync::fence;

/// How long to leave a preempted thread to unpin: a few of the kernel's time slices.
const RECLAIM_RETRY: Duration = Duration::from_millis(10);

/// A slot that has been taken and not yet emptied.
struct Pile {
    /// Nothing from this time on is released until the pile is gone.
    start: Nanos,
    /// Tickets that are due before this go to the batch, even if the cursor is not there yet.
    batch_before: Nanos,
    chunks: Chain,
}

/// The state of the one thread that is turning the wheel.
#[derive(Default)]
pub(crate) struct Hand {
    /// From the latest start to the earliest.
    piles: Vec<Pile>,
    batch: Batch,
    reclaimer: Reclaimer,
    scratch: Vec<Ticket>,
}

impl Hand {
    /// Moves the cursor to `now`, and brings the first ticket that is due by then into the batch.
    pub(crate) fn turn(&mut self, wheel: &Wheel, now: Nanos) {
        let old = wheel.cursor();
        let new = old.max(Elapsed(now));
        if new.is_in_later_tick_than(old) {
            wheel.cursor.store(new.0.0, Relaxed);
            // With `Wheel::insert`: this finds the slot marked, or its filer finds the new cursor.
            fence(SeqCst);
            self.take_spans(wheel, old, |window| new.has_passed(window));
        }
        for slots in wheel.shards.iter() {
            if slots.is_occupied(SlotId::INBOX) {
                self.take(slots, SlotId::INBOX, Nanos::ZERO, Nanos::ZERO);
            }
            if slots.density() == Density::Sparse {
                self.take_shard(slots, wheel.cursor());
            }
        }
        // Acquire: see `Wheel::note_stray_move`.
        if wheel.strays.moved.load(Relaxed) && wheel.strays.moved.swap(false, Acquire) {
            for ticket in self.batch.take_all() {
                self.refile_from_batch(wheel, ticket);
            }
        }
        self.catch_up(wheel, now);
    }

    /// Moves down the piles that may hold the next ticket to be due, and returns the batch's first
    /// deadline if that has come. Later piles wait, so that a backlog holds up nothing before it.
    fn catch_up(&mut self, wheel: &Wheel, now: Nanos) -> Option<Nanos> {
        loop {
            let due = self.batch.earliest().filter(|&earliest| earliest <= now);
            match self.piles.last() {
                Some(pile) if pile.start <= due.unwrap_or(now) => _ = self.move_chunk(wheel),
                _ => return due,
            }
        }
    }

    /// The next ticket that is due, after a turn to `now`.
    pub(crate) fn pop_due(&mut self, wheel: &Wheel, now: Nanos) -> Option<Ticket> {
        while self.catch_up(wheel, now).is_some() {
            let (deadline, ticket) = self.batch.pop_if(|_, _| true)?;
            if ticket.state().deadline() == Some(deadline) {
                return Some(ticket);
            }
            self.refile_from_batch(wheel, ticket);
        }
        None
    }

    /// Does a slice of the work that can wait. The slice grows with the number of tickets that were
    /// just `released`, so that moving down keeps ahead of a steady stream.
    pub(crate) fn tidy(&mut self, wheel: &Wheel, released: usize) {
        if released == 0 && self.piles.is_empty() {
            self.look_ahead(wheel);
        }
        for _ in 0..=released * 4 / chunk::CELLS {
            self.move_chunk(wheel);
        }
        self.reclaimer.collect(wheel);
        if released == 0 && self.piles.is_empty() {
            self.batch.settle();
        }
    }

    /// When the wheel next needs a turn. A deadline, but not a chore, may wait for `coalesce`.
    pub(crate) fn next_turn(&self, wheel: &Wheel, now: Nanos, coalesce: Duration) -> Nanos {
        let next = next_span(wheel);
        let wants_turn =
            |slots: &Slots| slots.is_occupied(SlotId::INBOX) || slots.density() == Density::Sparse;
        let has_chore = !self.piles.is_empty()
            || wheel.strays.moved.load(Relaxed)
            || wheel.shards.iter().any(|slots| wants_turn(slots))
            || next.is_some_and(|window| self.wants_early(window));
        let chore = match self.reclaimer.garbage() {
            _ if has_chore => now,
            Garbage::Freeable => now,
            Garbage::HeldUp => now.after(RECLAIM_RETRY),
            Garbage::Little => Nanos::NEVER,
        };
        let deadlines = next
            .map(Window::taken_at)
            .into_iter()
            .chain(self.batch.earliest());
        deadlines.fold(chore, |turn, deadline| turn.min(deadline.after(coalesce)))
    }

    /// The exact earliest deadline. It may look through whole slots, so only a simulation asks.
    pub(crate) fn next_deadline(&mut self, wheel: &Wheel, now: Nanos) -> Option<Nanos> {
        self.turn(wheel, now);
        self.move_all(wheel);
        self.drop_stale_head(wheel);
        let mut earliest = self.batch.earliest().unwrap_or(Nanos::NEVER);
        for level in Level::all() {
            let mut seen = Nanos::ZERO;
            // Afresh each time: a ticket that was moved later is refiled on the way.
            while let Some(window) = windows(wheel, level).find(|window| window.start() >= seen) {
                if window.start() >= earliest {
                    break;
                }
                seen = window.end();
                self.take_everywhere(wheel, window, Nanos::ZERO);
                earliest = earliest.min(self.move_all(wheel));
            }
        }
        (!earliest.is_never()).then_some(earliest)
    }

    /// Takes out every ticket, for a shutdown.
    pub(crate) fn take_all(&mut self, wheel: &Wheel) -> Vec<Ticket> {
        for slots in wheel.shards.iter() {
            self.take(slots, SlotId::INBOX, Nanos::ZERO, Nanos::ZERO);
            self.take_shard(slots, wheel.cursor());
        }
        let mut tickets = Vec::from_iter(self.batch.take_all());
        for chunk in mem::take(&mut self.piles)
            .into_iter()
            .flat_map(|pile| pile.chunks)
        {
            self.drain(wheel, chunk, &mut tickets);
            self.reclaimer.collect(wheel);
        }
        tickets
    }

    /// Puts a ticket where its current deadline belongs, and returns that deadline.
    fn refile(
        &mut self,
        wheel: &Wheel,
        shard: Shard,
        mut ticket: Ticket,
        batch_before: Nanos,
    ) -> Nanos {
        loop {
            let Some(deadline) = ticket.state().deadline() else {
                wheel.discard(ticket);
                return Nanos::NEVER;
            };
            let place = wheel.cursor().place(deadline);
            if place == Place::Inbox || deadline < batch_before {
                self.batch.push(deadline, ticket);
                return deadline;
            }
            let task = ticket.clone();
            wheel.shards[shard].put(place.slot(), ticket, &reclaim::pin());
            // With the fence in `Engine::recover_ticket`: whoever cancels the task or moves it
            // earlier finds the ticket in its cell, or this finds the change.
            fence(SeqCst);
            if task.state().deadline() >= Some(deadline) {
                return deadline;
            }
            match wheel.remove(&task) {
                Some((taken_back, _)) => ticket = taken_back,
                None => return deadline,
            }
        }
    }

    pub(crate) fn refile_from_batch(&mut self, wheel: &Wheel, ticket: Ticket) {
        self.refile(wheel, wheel.local_shard(), ticket, Nanos::ZERO);
    }

    /// Takes the next window before its time, if that spares a wake-up.
    fn look_ahead(&mut self, wheel: &Wheel) {
        self.drop_stale_head(wheel);
        // Bounded, because submitters may mark slots as fast as this clears them.
        for window in iter::from_fn(|| next_span(wheel)).take(SlotId::COUNT) {
            if is_abandoned(wheel, window) {
                self.take_everywhere(wheel, window, Nanos::ZERO);
                self.move_all(wheel);
                continue;
            }
            if self.wants_early(window) {
                self.take_everywhere(wheel, window, window.end());
            }
            break;
        }
    }

    /// Whether the next deadline may be in this fine window. Sorting it before the clock gets there
    /// lets the sleep end at the deadline itself, with one wake-up and not two.
    fn wants_early(&self, window: Window) -> bool {
        window.level == Level::FINEST
            && window.start() < self.batch.earliest().unwrap_or(Nanos::NEVER)
    }

    /// Spares a wake-up for a task that has been cancelled or moved since it joined the batch.
    fn drop_stale_head(&mut self, wheel: &Wheel) {
        let is_stale = |deadline, ticket: &Ticket| ticket.state().deadline() != Some(deadline);
        while let Some((_, ticket)) = self.batch.pop_if(is_stale) {
            self.refile_from_batch(wheel, ticket);
        }
    }

    fn take(&mut self, slots: &Slots, slot: SlotId, start: Nanos, batch_before: Nanos) {
        let chunks = slots.take(slot);
        if !chunks.is_empty() {
            let index = self.piles.partition_point(|pile| pile.start >= start);
            let pile = Pile {
                start,
                batch_before,
                chunks,
            };
            self.piles.insert(index, pile);
        }
    }

    fn take_everywhere(&mut self, wheel: &Wheel, window: Window, batch_before: Nanos) {
        for slots in wheel.shards.iter() {
            if slots.is_occupied(window.slot()) {
                self.take(slots, window.slot(), window.start(), batch_before);
            }
        }
    }

    /// Takes the windows ahead of `cursor` up to the first of each level that is not `wanted`.
    fn take_spans(&mut self, wheel: &Wheel, cursor: Elapsed, wanted: impl Fn(Window) -> bool) {
        for level in Level::all() {
            let windows = cursor.windows(level, occupied(wheel, level));
            for window in windows.take_while(|&window| wanted(window)) {
                self.take_everywhere(wheel, window, Nanos::ZERO);
            }
        }
    }

    /// Takes all of a shard but its inbox. Filing the tickets again packs them densely.
    fn take_shard(&mut self, slots: &Slots, cursor: Elapsed) {
        slots.forget_holes();
        for window in Level::all().flat_map(|level| cursor.windows(level, slots.occupied(level))) {
            self.take(slots, window.slot(), window.start(), Nanos::ZERO);
        }
        self.take(slots, SlotId::PARKED, Nanos::NEVER, Nanos::ZERO);
    }

    /// Refiles every pile, and returns the earliest deadline that they held.
    fn move_all(&mut self, wheel: &Wheel) -> Nanos {
        let mut earliest = Nanos::NEVER;
        while !self.piles.is_empty() {
            earliest = earliest.min(self.move_chunk(wheel));
            self.reclaimer.collect(wheel);
        }
        earliest
    }

    /// Refiles one chunk of the most urgent pile, and returns the earliest deadline that it held.
    fn move_chunk(&mut self, wheel: &Wheel) -> Nanos {
        let mut earliest = Nanos::NEVER;
        let Some(pile) = self.piles.last_mut() else {
            return earliest;
        };
        let batch_before = pile.batch_before;
        let chunk = pile.chunks.next().expect("a pile is never empty");
        if pile.chunks.is_empty() {
            self.piles.pop();
        }
        let (shard, mut tickets) = (chunk.get().shard, mem::take(&mut self.scratch));
        self.drain(wheel, chunk, &mut tickets);
        for ticket in tickets.drain(..) {
            earliest = earliest.min(self.refile(wheel, shard, ticket, batch_before));
        }
        self.scratch = tickets;
        earliest
    }

    fn drain(&mut self, wheel: &Wheel, chunk: Unlinked, out: &mut Vec<Ticket>) {
        wheel.shards[chunk.get().shard].drain(&chunk, out);
        self.reclaimer.retire(chunk);
    }
}

fn is_abandoned(wheel: &Wheel, window: Window) -> bool {
    let pinned = reclaim::pin();
    (wheel.shards.iter()).all(|slots| slots.is_abandoned(window.slot(), &pinned))
}

fn occupied(wheel: &Wheel, level: Level) -> Mask {
    (wheel.shards.iter()).fold(0, |mask, slots| mask | slots.occupied(level))
}

fn windows(wheel: &Wheel, level: Level) -> impl Iterator<Item = Window> + use<> {
    wheel.cursor().windows(level, occupied(wheel, level))
}

/// The window that the cursor will take next.
fn next_span(wheel: &Wheel) -> Option<Window> {
    let firsts = Level::all().filter_map(|level| windows(wheel, level).next());
    firsts.min_by_key(|window| window.taken_at())
}
