//! The hierarchical timing wheel, where tickets wait for their deadlines.
//!
//! Any thread inserts and removes tickets through [`Wheel`], with no lock. One thread at a time
//! turns it, through [`Hand`].
//!
//! # Access rules
//!
//! 1. **A cell** belongs to the thread that claimed it until that thread fills it, and then to the
//!    thread that empties it until that thread vacates it.
//! 2. **A filled cell owns a ticket.** Whoever exchanges the pointer for null has the ticket.
//! 3. **Pointers to a chunk**, in a task's address or a slot's `reuse`, are written only by a thread
//!    that has one of its cells claimed. The task's is cleared before that cell is vacated.
//! 4. **A pinned thread** may use a chunk that it finds through a slot or a task until it unpins.
//! 5. **Only the hand frees a chunk**: after it has left its slot, been sealed, had every cell
//!    vacated and been cleared from `reuse`, and every thread pinned at that time has unpinned. The
//!    rest are freed with the wheel, when no thread can be in it.

mod batch;
mod chunk;
mod geometry;
mod hand;
mod reclaim;
mod slots;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use self::chunk::Chunk;
use self::geometry::{Cursor, Place};
pub(crate) use self::hand::Hand;
pub(crate) use self::slots::Density;
use self::slots::Slots;
use crate::shard::{Shard, ShardCount, Sharded};
use crate::sync::{AtomicBool, AtomicIsize, AtomicU64, fence};
use crate::task::{Task, Ticket};
use crate::time::Nanos;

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
    fn cursor(&self) -> Cursor {
        Cursor(Nanos(self.cursor.load(Relaxed)))
    }

    /// Files `ticket` under `deadline`, and ends with a `SeqCst` fence that callers rely on too.
    #[inline]
    pub(crate) fn insert(&self, shard: Shard, ticket: Ticket, deadline: Nanos) -> Inserted {
        let pinned = reclaim::pin();
        let place = self.cursor().place(deadline);
        let chunk = self.shards[shard].put(place.slot(), ticket, &pinned);
        // The filer's one fence. Whoever seals the chunk, moves the cursor, changes the task, shuts
        // down or plans a sleep fences too. Either they find the ticket, or the filer's next loads
        // find what they did.
        fence(SeqCst);
        let passed = matches!(place, Place::Span(span) if self.cursor().has_passed(span));
        if passed || chunk.is_sealed() {
            Inserted::TooLate
        } else {
            Inserted::InTime(place.attention(deadline))
        }
    }

    /// Takes `task`'s ticket out of its cell, if it is in one.
    #[inline]
    #[allow(unsafe_code)]
    pub(crate) fn remove(&self, task: &Task) -> Option<(Ticket, Density)> {
        let _pinned = reclaim::pin();
        // Acquire, with `Cell::fill`: the chunk is initialised.
        let pointer = NonNull::new(task.address().chunk.load(Acquire).cast::<Chunk>())?;
        // SAFETY: rule 4: it was found through a task of this wheel while pinned.
        let chunk = unsafe { pointer.as_ref() };
        let (ticket, cell) = chunk.take(task)?;
        Some((ticket, self.shards[chunk.shard].vacate(pointer, cell)))
    }

    /// Tells the hand that a ticket which it may be holding has an earlier deadline now.
    pub(crate) fn note_stray_move(&self) {
        // Release, with the swap in `Hand::turn`: it sees the new deadline. An exchange, so that it
        // also sees those of the movers before this one.
        self.strays.moved.swap(true, Release);
    }

    /// Counts a cancelled task whose ticket someone else will [`discard`](Self::discard).
    pub(crate) fn note_stray_cancel(&self) {
        self.strays.cancelled.fetch_add(1, Relaxed);
    }

    pub(crate) fn forget_stray_cancel(&self) {
        self.strays.cancelled.fetch_sub(1, Relaxed);
    }

    /// Drops the ticket of a task that another thread cancelled.
    pub(crate) fn discard(&self, ticket: Ticket) {
        self.forget_stray_cancel();
        drop(ticket);
    }

    #[inline]
    pub(crate) fn stray_cancels(&self) -> usize {
        self.strays.cancelled.load(Relaxed).max(0) as usize
    }
}
