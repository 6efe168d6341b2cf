//! A block of cells. A cell is empty, holds one ticket, or is sealed for good.

#![allow(unsafe_code)]

use std::array;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::level::SlotId;
use crate::task::{Header, Task, Ticket};
use crate::util::shard::Shard;
use crate::util::sync::hint::{HintU8, HintU64};
use crate::util::sync::{AtomicPtr, Canary, scaled};

/// With the header, 504 bytes: glibc's 512-byte class, and 8.5 bytes a timer.
pub(super) const CELLS: usize = scaled(60, 2);

/// No task has this address.
const SEALED: *mut Header = ptr::without_provenance_mut(1);

pub(super) struct Chunk {
    canary: Canary,
    /// A bit for each cell that a ticket has left. Like `fresh`, it only says where to try.
    holes: HintU64,
    /// The first cell that has never been used.
    fresh: HintU8,
    pub(super) shard: Shard,
    pub(super) slot: SlotId,
    /// The chunk that led the slot's list before this one.
    pub(super) next: AtomicPtr<Chunk>,
    cells: [AtomicPtr<Header>; CELLS],
}

const _: () = assert!(size_of::<Chunk>() <= scaled(504, usize::MAX));

/// Which kind of empty cell a ticket went into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filled {
    Hole,
    Fresh,
}

/// A chunk that is known to be alive, with a pointer that is fit to be stored and later freed.
#[derive(Clone, Copy)]
pub(super) struct ChunkRef<'a> {
    pub(super) pointer: NonNull<Chunk>,
    pub(super) chunk: &'a Chunk,
}

impl ChunkRef<'_> {
    /// # Safety
    ///
    /// `pointer` is null, or a chunk that is not freed while the result is in use.
    #[inline]
    pub(super) unsafe fn new(pointer: *mut Chunk) -> Option<Self> {
        let pointer = NonNull::new(pointer)?;
        // SAFETY: the caller's word.
        let chunk = unsafe { pointer.as_ref() };
        chunk.canary.check();
        Some(Self { pointer, chunk })
    }

    /// Publishes `ticket`, after which any thread may take it, or gives it back for want of a cell.
    #[inline]
    pub(super) fn fill(self, mut ticket: Ticket) -> Result<Filled, Ticket> {
        while let Some((index, filled)) = self.chunk.next_vacancy() {
            let cell = &self.chunk.cells[usize::from(index)];
            // Wheel rule 2: the address is written only after seeing a cell that is not sealed.
            if !cell.load(Relaxed).is_null() {
                continue;
            }
            let address = ticket.address();
            address.cell.store(index, Relaxed);
            // Release, with the load in `Wheel::remove`: the chunk is initialised.
            address.chunk.store(self.pointer.as_ptr().cast(), Release);
            let raw = ticket.into_raw();
            // Release: see `take` and `drain`.
            if (cell.compare_exchange(ptr::null_mut(), raw.as_ptr(), Release, Relaxed)).is_ok() {
                return Ok(filled);
            }
            // SAFETY: wheel rule 1: the pointer never reached a cell.
            ticket = unsafe { Ticket::from_raw(raw) };
        }
        Err(ticket)
    }
}

impl Chunk {
    pub(super) fn new(shard: Shard, slot: SlotId) -> Box<Self> {
        Box::new(Self {
            canary: Canary::new(),
            holes: HintU64::default(),
            fresh: HintU8::default(),
            shard,
            slot,
            next: AtomicPtr::new(ptr::null_mut()),
            cells: array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
        })
    }

    /// Strikes a cell off the hints, and returns its index.
    #[inline]
    fn next_vacancy(&self) -> Option<(u8, Filled)> {
        let holes = self.holes.get();
        if holes != 0 {
            self.holes.set(holes & (holes - 1));
            return Some((holes.trailing_zeros() as u8, Filled::Hole));
        }
        let fresh = self.fresh.get();
        (usize::from(fresh) < CELLS).then(|| {
            self.fresh.set(fresh + 1);
            (fresh, Filled::Fresh)
        })
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.cells.iter().all(|cell| cell.load(Relaxed).is_null())
    }

    /// Takes `task`'s ticket, if it is in the cell that the task names.
    #[inline]
    pub(super) fn take(&self, task: &Task) -> Option<Ticket> {
        let index = task.address().cell.load(Relaxed);
        let cell = self.cells.get(usize::from(index))?;
        // Acquire, with `fill`: the address is cleared after it was set.
        let taken = cell.compare_exchange(task.as_ptr(), ptr::null_mut(), Acquire, Relaxed);
        // SAFETY: wheel rule 1: this exchange took the pointer out of its cell.
        let ticket = unsafe { Ticket::from_raw(NonNull::new(taken.ok()?)?) };
        forget_address(&ticket);
        self.holes.set(self.holes.get() | 1 << index);
        self.canary.check();
        Some(ticket)
    }

    /// Seals every cell, and moves the tickets to `out`.
    pub(super) fn drain(&self, out: &mut Vec<Ticket>) {
        let first = out.len();
        for cell in &self.cells {
            // Acquire, with `fill`: the task is initialised and its address is set.
            let raw = NonNull::new(cell.swap(SEALED, Acquire)).filter(|raw| raw.as_ptr() != SEALED);
            // SAFETY: wheel rule 1: this swap took the pointer out of its cell.
            out.extend(raw.map(|raw| unsafe { Ticket::from_raw(raw) }));
        }
        // In a pass of their own, with no atomic exchange between them, the cache misses overlap.
        out[first..].iter().for_each(forget_address);
    }
}

#[inline]
fn forget_address(ticket: &Ticket) {
    ticket.address().chunk.store(ptr::null_mut(), Relaxed);
}
