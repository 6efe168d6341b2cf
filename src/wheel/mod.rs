//! The hierarchical timing wheel, where tasks wait for their deadlines.
//!
//! Any thread inserts and removes entries through [`Wheel`], with no lock. One thread at a time
//! advances it, through [`WheelDriver`](driver::WheelDriver). [`Timers`] joins the two, and knows when
//! the next poll is due.
//!
//! ```text
//!     shard ── slot ──▶ chunk ──▶ chunk ──▶ chunk        a cell is empty, holds an entry, or is sealed
//!                                 │ │ │ │ 60 cells ──▶ task ──▶ its location: (chunk, cell)
//! ```
//!
//! | Word | Meaning |
//! |---|---|
//! | level | 128 slots of one width. Each level is 64 times coarser than the one below: see [`level`] |
//! | window | The stretch of time that a slot stands for in this revolution of its level |
//! | inbox, parked | Two more slots: for deadlines in a tick that has begun, and for those that never come |
//! | cascade | To insert the entries of a slot again, now that they are nearer |
//! | expiring | The entries that are about to be due, which the driver keeps in exact order |
//! | crowd | A slot so full that it is sorted ahead of its time |
//! | hole, repack | A cell that a cancel has emptied; a cascade whose only purpose is to close holes |
//!
//! An entry that another thread could cancel or move is in a cell for as long as it is in the wheel,
//! except while a cascade has its chunk in hand. So `cancel` can nearly always take it out at once.
//!
//! # Inserting, against the driver taking the slot
//!
//! 1. The inserter fills a cell, lowers the slot's earliest deadline and sets its occupied bit.
//! 2. It then reads the slot's version and the wheel's elapsed time again.
//! 3. The driver raises the elapsed time before it reads the occupied bits, and raises a slot's
//!    version before it reads the earliest deadline.
//!
//! All of these are `SeqCst` or have a fence between them. So either the driver finds the entry in
//! time, or the inserter finds that it was overtaken, takes its entry back and starts again.
//!
//! # Cancelling or moving earlier, against a cascade
//!
//! Whether a task runs is settled by one compare-and-swap on its state, so no race here can run a
//! cancelled task. This protocol sees to it that its memory goes at once, and that a task which was
//! moved earlier is not left in a later slot.
//!
//! 1. The canceller changes the task's state, and then tries to take the entry from the cell that
//!    the task names. If that fails it fences and tries once more.
//! 2. The driver swaps the entry out of its old cell and reads the state. It drops the entry of a
//!    cancelled task. Otherwise it fills a new cell, fences, and reads the state once more.
//!
//! Only one exchange can take an entry out of a cell. If the driver wins, one of the two fences comes
//! first: the canceller finds the new cell, or the driver finds the new state and takes the entry
//! back. [`Wheel::remove_changed`] is the first side, and [`Wheel::reinsert_with`] the second. Moving
//! later needs neither, because whoever meets an entry reads its task's deadline afresh.
//!
//! # Access rules
//!
//! 1. **A filled cell owns an entry.** Whoever exchanges the pointer out of it has the entry.
//! 2. **Chunks are named by number**, and reached only through the [`Arena`]. A number that is out of
//!    date, or is another wheel's, leads to no chunk or to a live one, and never to freed memory.
//! 3. **A chunk is freed** only with the wheel, or a grace period after its number stopped leading
//!    to it. A thread is pinned while it uses a chunk that can be freed.
//!
//! A chunk is reused without a grace period, so a slow thread may be looking at one that now serves
//! another slot. That loses no entry: the driver seals every cell before it lets a chunk go, and an
//! inserter that fills a cell after the chunk's reuse finds that its slot's version has changed. That
//! cell may even be an expiring one. If the driver gets to it first, it goes by the task's own deadline.

mod arena;
mod chunk;
mod driver;
mod expiring;
pub(crate) mod level;
mod nap;
mod plan;
mod slots;
#[cfg(test)]
mod tests;
mod timers;
mod walk;

use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use self::arena::Arena;
use self::chunk::{CELLS, CellId, Home};
use self::level::{Elapsed, Place, SlotId};
pub(crate) use self::nap::NAP;
use self::plan::CROWD_CHUNKS;
use self::slots::{MIN_WASTED_CHUNKS, Put, Slots};
pub(crate) use self::timers::{Locking, Notify, Patience, Polled, Poller, Slice, Timers};
use crate::clock::{AtomicNanos, Nanos};
use crate::task::{Entry, Owner, TaskRef};
use crate::util::OutOfMemory;
use crate::util::epoch::{self, Guard};
use crate::util::shard::{Shard, ShardCount, Sharded};
use crate::util::sync::{AtomicUsize, fence, scaled};

#[must_use = "an entry that the driver may not find must be taken back"]
enum Inserted {
    /// The wheel must be polled by this time.
    PollBy(Nanos),
    /// The driver took or passed the slot meanwhile.
    Overtaken,
}

/// Whether cancels have left so many holes that the driver should repack a shard, or sweep the
/// expiring entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a sparse wheel keeps its memory until it is polled"]
enum Density {
    Fine,
    Sparse,
}

struct Wheel<O: Owner> {
    shards: Sharded<CachePadded<Slots>>,
    arena: Arena<O>,
    elapsed: CachePadded<AtomicNanos>,
    /// When the next crowded slot should be sorted.
    next_crowd: CachePadded<AtomicNanos>,
    /// Entries that have been removed from the expiring chunks since the last sweep.
    expiring_holes: CachePadded<AtomicUsize>,
}

impl<O: Owner> Wheel<O> {
    /// A wheel that holds `preallocate` entries without calling the allocator.
    fn new(shards: ShardCount, now: Nanos, preallocate: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            arena: Arena::new(shards, chunks_for(preallocate, shards))?,
            shards: Sharded::new(shards, |shard| Slots::new(shard).into()),
            elapsed: AtomicNanos::new(now).into(),
            next_crowd: AtomicNanos::new(Nanos::NEVER).into(),
            expiring_holes: AtomicUsize::new(0).into(),
        })
    }

    #[inline]
    fn elapsed(&self) -> Elapsed {
        // SeqCst, with the fence in `WheelDriver::take_passed`: see the module's first protocol.
        Elapsed(self.elapsed.load(SeqCst))
    }

    /// A pin for a run of steps, if they may need any. Theirs then cost no fence.
    fn pin(&self) -> Option<Guard> {
        self.arena.has_overflowed().then(epoch::pin)
    }

    /// Inserts the entry of a task that no other thread can cancel or move yet.
    #[inline]
    fn insert(&self, entry: Entry<O>, deadline: Nanos) -> Inserted {
        self.insert_in(self.shards.count().current(), entry, deadline)
    }

    #[inline]
    fn insert_in(&self, shard: Shard, entry: Entry<O>, deadline: Nanos) -> Inserted {
        let slots = &self.shards[shard];
        let window = match self.elapsed().place(deadline) {
            Place::Window(window) => window,
            place => return self.insert_outside_levels(slots, place.slot(), entry, deadline),
        };
        let (taken_at, poll_by) = (window.taken_at(), Place::Window(window).poll_by(deadline));
        match slots.put(&self.arena, window.slot(), entry, deadline) {
            Put::Overtaken => Inserted::Overtaken,
            _ if self.elapsed() >= Elapsed(taken_at) => Inserted::Overtaken,
            Put::Grew(chunks) if chunks % CROWD_CHUNKS == 0 => {
                Inserted::PollBy(poll_by.min(self.plan_for_crowd(window)))
            }
            Put::Done | Put::Grew(_) => Inserted::PollBy(poll_by),
        }
    }

    /// For the inbox and the parked slot, which time never passes by.
    #[inline(never)]
    fn insert_outside_levels(
        &self,
        slots: &Slots,
        slot: SlotId,
        entry: Entry<O>,
        deadline: Nanos,
    ) -> Inserted {
        match slots.put(&self.arena, slot, entry, deadline) {
            Put::Overtaken => Inserted::Overtaken,
            Put::Done | Put::Grew(_) => Inserted::PollBy(deadline),
        }
    }

    /// Publishes an entry with `put`, under the deadline that its task has now, and returns when the
    /// wheel must be polled for it. It repeats only when another thread has made progress.
    #[inline]
    fn reinsert_with(
        &self,
        mut entry: Entry<O>,
        task: &TaskRef<O>,
        mut put: impl FnMut(Entry<O>, Nanos) -> Inserted,
    ) -> Nanos {
        loop {
            let Some(deadline) = task.state().deadline() else {
                return Nanos::NEVER;
            };
            let inserted = put(entry, deadline);
            // With the fence in `remove_changed`: whoever cancels the task or moves it earlier finds
            // the entry in its new cell, or this finds the change.
            fence(SeqCst);
            match inserted {
                // A cancelled task's `None` is less than any deadline.
                Inserted::PollBy(time) if task.state().deadline() >= Some(deadline) => return time,
                _ => match self.remove(task) {
                    Some((taken_back, _)) => entry = taken_back,
                    // Another thread has taken the entry, and plans the poll for it.
                    None => return Nanos::NEVER,
                },
            }
        }
    }

    /// Takes `task`'s entry out of the cell that the task names, if it is there.
    #[inline]
    fn remove(&self, task: &TaskRef<O>) -> Option<(Entry<O>, Density)> {
        let cell = CellId::from(task.location());
        let chunk = self.arena.get(cell.chunk)?;
        let entry = chunk.take(cell.index, task)?;
        let density = match chunk.home() {
            Home::Slot(slot) => {
                let remover = self.shards.count().current();
                self.shards[slot.shard()].note_hole(slot, &chunk, cell, remover)
            }
            Home::Expiring => expiring::note_hole(&self.expiring_holes),
            Home::None => Density::Fine,
        };
        Some((entry, density))
    }

    /// Takes the entry of a task that this thread has just cancelled or moved earlier. If there is
    /// none to take, the thread that holds it will see the change.
    #[inline]
    fn remove_changed(&self, task: &TaskRef<O>) -> Option<(Entry<O>, Density)> {
        self.remove(task).or_else(|| self.remove_after_fence(task))
    }

    #[cold]
    fn remove_after_fence(&self, task: &TaskRef<O>) -> Option<(Entry<O>, Density)> {
        // With the fence in `reinsert_with`: this finds the new cell, or that finds the change.
        fence(SeqCst);
        self.remove(task)
    }
}

/// The chunks that `entries` can take up. Each slot of each shard may have one that is nearly empty,
/// and repacking begins when half of the cells are holes and copies the rest.
fn chunks_for(entries: usize, shards: ShardCount) -> usize {
    let per_shard = scaled(SlotId::COUNT, 1) + 2 * MIN_WASTED_CHUNKS as usize;
    match entries {
        0 => 0,
        _ => 4 * entries.div_ceil(CELLS) + shards.get() * per_shard,
    }
}
