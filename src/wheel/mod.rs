//! The hierarchical timing wheel, where tickets wait for their deadlines.
//!
//! Any thread inserts and removes tickets through [`Wheel`], with no lock. One thread at a time
//! turns it, through [`Hand`].
//!
//! # Access rules
//!
//! 1. **A filled cell owns a ticket.** Whoever exchanges the pointer out of it has the ticket.
//! 2. **A pointer to a chunk** is written to a task's address or a slot's `reuse` only by a pinned
//!    thread that has seen one of its cells unsealed. Whoever takes a ticket out of a cell, or fails
//!    to put it in, changes the task's address before it unpins.
//! 3. **A pinned thread** may use a chunk that it finds through a slot or a task until it unpins.
//! 4. **Only the hand frees a chunk.** It takes the chunk from its slot and seals every cell. After
//!    one grace period, rule 2 leaves no pointer to it but `reuse`, which the hand clears. After a
//!    second, no thread holds one. The rest are freed with the wheel, when no thread can be in it.

mod batch;
mod chunk;
mod hand;
pub(crate) mod level;
mod reclaim;
mod slots;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use self::chunk::ChunkRef;
pub(crate) use self::hand::Hand;
use self::level::{Elapsed, Place};
pub(crate) use self::slots::Density;
use self::slots::Slots;
use crate::clock::Nanos;
use crate::task::{Kind, Task, Ticket};
use crate::util::shard::{Shard, ShardCount, Sharded};
use crate::util::sync::{AtomicBool, AtomicIsize, AtomicU64};

#[must_use = "a ticket that the hand will not find must be taken back"]
pub(crate) enum Inserted {
    /// The wheel must be turned by this time.
    InTime(Nanos),
    /// The hand went by meanwhile, and may not have seen the ticket.
    TooLate,
}

pub(crate) struct Wheel {
    shards: Sharded<CachePadded<Slots>>,
    cursor: CachePadded<AtomicU64>,
    strays: CachePadded<Strays>,
}

/// News of tickets that were in no cell when their tasks changed.
struct Strays {
    /// A task was moved earlier, and its ticket may be in the batch under the old deadline.
    moved: AtomicBool,
    /// Cancelled tasks whose tickets are still held. It is briefly negative if a holder is quick.
    cancelled: AtomicIsize,
}

impl Wheel {
    pub(crate) fn new(shards: ShardCount, now: Nanos) -> Self {
        // Creates the collector here, so that no submitter waits for another to do it.
        drop(reclaim::pin());
        Self {
            shards: Sharded::new(shards, |shard| Slots::new(shard).into()),
            cursor: AtomicU64::new(now.0).into(),
            strays: CachePadded::new(Strays {
                moved: AtomicBool::new(false),
                cancelled: AtomicIsize::new(0),
            }),
        }
    }

    #[inline]
    pub(crate) fn local_shard(&self) -> Shard {
        self.shards.count().current()
    }

    #[inline]
    fn cursor(&self) -> Elapsed {
        // SeqCst: see `insert`.
        Elapsed(Nanos(self.cursor.load(SeqCst)))
    }

    /// Files `ticket` under `deadline`.
    ///
    /// It needs no fence. Whoever takes a slot exchanges its head and then each cell, and so finds
    /// the ticket or makes the filer go elsewhere. What is left is to know that the slot will be
    /// taken. Its mark is set or read with `SeqCst`, and so are the cursor, `next_turn` and the phase
    /// after that. Whoever writes one of those three fences before reading the marks. So either they
    /// find the mark, or the filer finds what they wrote.
    #[inline]
    pub(crate) fn insert(&self, shard: Shard, ticket: Ticket, deadline: Nanos) -> Inserted {
        let place = self.cursor().place(deadline);
        self.shards[shard].put(place.slot(), ticket, &reclaim::pin());
        if matches!(place, Place::Window(window) if self.cursor().has_passed(window)) {
            Inserted::TooLate
        } else {
            Inserted::InTime(place.poll_by(deadline))
        }
    }

    /// Takes `task`'s ticket out of its cell, if it is in one.
    #[inline]
    #[allow(unsafe_code)]
    pub(crate) fn remove(&self, task: &Task) -> Option<(Ticket, Density)> {
        let _pinned = reclaim::pin();
        // Acquire, with `ChunkRef::fill`: the chunk is initialised.
        let pointer = task.address().chunk.load(Acquire);
        // SAFETY: rule 3: it was found through a task of this wheel while pinned.
        let found = unsafe { ChunkRef::new(pointer.cast()) }?;
        let ticket = found.chunk.take(task)?;
        let slots = &self.shards[found.chunk.shard];
        Some((ticket, slots.note_hole(found, self.local_shard())))
    }

    /// Tells the hand that a ticket which it may be holding has an earlier deadline now.
    pub(crate) fn note_stray_move(&self) {
        // Release, with the swap in `Hand::turn`: it sees the new deadline. An exchange, so that it
        // also sees those of the movers before this one.
        self.strays.moved.swap(true, Release);
    }

    /// Counts a cancelled task whose ticket someone else will [`discard`](Self::discard).
    pub(crate) fn note_stray_cancel(&self, task: &Task) {
        self.count_stray(task, 1);
    }

    pub(crate) fn forget_stray_cancel(&self, task: &Task) {
        self.count_stray(task, -1);
    }

    fn count_stray(&self, task: &Task, change: isize) {
        // An async timer never waits for a worker, so it cannot pile up behind one.
        if task.kind() != Kind::Alarm {
            self.strays.cancelled.fetch_add(change, Relaxed);
        }
    }

    /// Drops the ticket of a task that another thread cancelled.
    pub(crate) fn discard(&self, ticket: Ticket) {
        self.forget_stray_cancel(&ticket);
    }

    #[inline]
    pub(crate) fn stray_cancels(&self) -> usize {
        self.strays.cancelled.load(Relaxed).max(0) as usize
    }
}
