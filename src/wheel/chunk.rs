//! A block of cells, each of which holds one ticket or nothing.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::{array, iter};

use super::geometry::SlotId;
use crate::shard::Shard;
use crate::sync::{AtomicPtr, AtomicU64, Canary, fence, scaled};
use crate::task::{Header, Task, Ticket};

/// With the header, 504 bytes: glibc's 512-byte class, and 8.5 bytes a timer.
pub(super) const CELLS: usize = scaled(60, 2);

const ALL_CELLS: u64 = (1 << CELLS) - 1;
const SEALED: u64 = 1 << 63;

pub(super) struct Chunk {
    canary: Canary,
    /// A bit for each cell that is claimed, and `SEALED` once no more may be.
    claimed: AtomicU64,
    /// The chunk that led the slot's list before this one.
    pub(super) next: AtomicPtr<Chunk>,
    pub(super) shard: Shard,
    pub(super) slot: SlotId,
    cells: [AtomicPtr<Header>; CELLS],
}

/// The right to fill a cell or, once it has been emptied, the duty to vacate it (wheel rule 1).
#[must_use = "a chunk is not freed while one of its cells is claimed"]
pub(super) struct Cell<'a> {
    pub(super) chunk: &'a Chunk,
    index: u8,
}

impl Chunk {
    /// Makes a chunk whose first cell is claimed, so that its maker is sure of a place.
    pub(super) fn new(shard: Shard, slot: SlotId) -> Box<Self> {
        Box::new(Self {
            canary: Canary::new(),
            claimed: AtomicU64::new(1),
            next: AtomicPtr::new(ptr::null_mut()),
            shard,
            slot,
            cells: array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
        })
    }

    /// # Safety
    ///
    /// Only the chunk's maker calls this, once.
    pub(super) unsafe fn first_cell(&self) -> Cell<'_> {
        Cell {
            chunk: self,
            index: 0,
        }
    }

    /// Claims a free cell, unless the chunk is full or sealed.
    #[inline]
    pub(super) fn claim(&self) -> Option<Cell<'_>> {
        self.canary.check();
        let take_lowest = |claimed: u64| (claimed < ALL_CELLS).then(|| claimed | (claimed + 1));
        // Acquire, with `vacate`: the cell's last user has emptied it.
        let before = self.claimed.fetch_update(Acquire, Relaxed, take_lowest);
        Some(Cell {
            chunk: self,
            index: before.ok()?.trailing_ones() as u8,
        })
    }

    #[inline]
    pub(super) fn is_sealed(&self) -> bool {
        self.canary.check();
        self.claimed.load(Relaxed) & SEALED != 0
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.claimed.load(Relaxed) == 0
    }

    /// Whether it is sealed and every cell has been vacated, after which it never changes.
    pub(super) fn is_spent(&self) -> bool {
        // Acquire, with `vacate`: no task points here any more.
        self.claimed.load(Acquire) == SEALED
    }

    /// Takes `task`'s ticket, if it is in the cell that the task names.
    #[inline]
    pub(super) fn take(&self, task: &Task) -> Option<(Ticket, Cell<'_>)> {
        self.canary.check();
        let index = task.address().cell.load(Relaxed);
        let cell = &self.cells[usize::from(index)];
        // Acquire, with `fill`: the address is cleared after it was set.
        let taken = cell.compare_exchange(task.as_ptr(), ptr::null_mut(), Acquire, Relaxed);
        // SAFETY: wheel rule 2: this exchange took the pointer out of its cell.
        let ticket = unsafe { Ticket::from_raw(NonNull::new(taken.ok()?)?) };
        forget_address(&ticket);
        Some((ticket, Cell { chunk: self, index }))
    }

    /// Seals the chunk and moves its tickets to `out`. A filer that is too late takes its own back.
    pub(super) fn drain(&self, out: &mut Vec<Ticket>) {
        self.canary.check();
        let claimed = self.claimed.fetch_or(SEALED, Relaxed) & ALL_CELLS;
        if claimed == 0 {
            return;
        }
        // With the fence in `Wheel::insert`: this finds the ticket, or its filer finds the seal.
        fence(SeqCst);
        let (first, mut emptied) = (out.len(), 0);
        for index in ones(claimed) {
            // Acquire, with `fill`: the task is initialised and its address is set.
            if let Some(raw) = NonNull::new(self.cells[index].swap(ptr::null_mut(), Acquire)) {
                // SAFETY: wheel rule 2: this swap took the pointer out of its cell.
                out.push(unsafe { Ticket::from_raw(raw) });
                emptied |= 1 << index;
            }
        }
        // In a pass of their own, with no atomic exchange between them, the cache misses overlap.
        out[first..].iter().for_each(forget_address);
        // Relaxed: the thread that frees chunks holds the same lock as this one.
        self.claimed.fetch_sub(emptied, Relaxed);
    }
}

/// Wheel rule 3: this comes before the cell is vacated.
#[inline]
fn forget_address(ticket: &Ticket) {
    ticket.address().chunk.store(ptr::null_mut(), Relaxed);
}

fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lowest as usize)
    })
}

impl Cell<'_> {
    /// Publishes `ticket`. From then on any thread may take it. `chunk` points to this cell's.
    #[inline]
    pub(super) fn fill(self, chunk: NonNull<Chunk>, ticket: Ticket) {
        debug_assert!(ptr::eq(chunk.as_ptr(), self.chunk));
        let address = ticket.address();
        address.cell.store(self.index, Relaxed);
        // Release, with the load in `Wheel::remove`: the chunk is initialised.
        address.chunk.store(chunk.as_ptr().cast(), Release);
        // Release: see `take` and `drain`.
        self.chunk.cells[usize::from(self.index)].store(ticket.into_raw(), Release);
    }

    /// Frees the cell for another ticket, and returns how many stay claimed.
    #[inline]
    pub(super) fn vacate(self) -> usize {
        // Release: see `claim` and `is_spent`.
        let before = self.chunk.claimed.fetch_sub(1 << self.index, Release);
        (before & ALL_CELLS).count_ones() as usize - 1
    }
}
