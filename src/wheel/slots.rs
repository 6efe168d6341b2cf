//! One shard's slots: a list of chunks for each, and a bitmap of those that are in use.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{array, mem};

use crossbeam_epoch::Guard;

use super::chunk::{CELLS, Cell, Chunk};
use super::geometry::{Level, Mask, SlotId};
use crate::shard::Shard;
use crate::sync::{self, AtomicPtr, AtomicU64, AtomicUsize, scaled};
use crate::task::Ticket;

/// A chunk is thin once cancels have left it with this many tickets.
const THIN: usize = CELLS / 4;
/// Fewer thin chunks than this, 128 KiB, are not worth a wake-up.
const MIN_THIN_CHUNKS: usize = scaled(256, 1);

struct Slot {
    /// The newest chunk.
    head: AtomicPtr<Chunk>,
    /// A chunk in which a cell was vacated. Filling that first means that timeouts which are
    /// cancelled as fast as they are made keep to the same warm cells, and leave nothing to free.
    reuse: AtomicPtr<Chunk>,
}

/// Whether a shard's cancels have left so many holes that its tickets should be repacked.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use = "a sparse shard keeps its memory until the wheel is turned"]
pub(crate) enum Density {
    Fine,
    Sparse,
}

#[repr(C)]
pub(super) struct Slots {
    occupied: [AtomicU64; SlotId::COUNT.div_ceil(64)],
    /// How many chunks are in the slots, and how many times one of them has become thin.
    chunks: AtomicUsize,
    thinned: AtomicUsize,
    shard: Shard,
    slots: Box<[Slot]>,
}

impl Slots {
    pub(super) fn new(shard: Shard) -> Self {
        let empty = |_| Slot {
            head: AtomicPtr::new(ptr::null_mut()),
            reuse: AtomicPtr::new(ptr::null_mut()),
        };
        Self {
            occupied: array::from_fn(|_| AtomicU64::new(0)),
            chunks: AtomicUsize::new(0),
            thinned: AtomicUsize::new(0),
            shard,
            slots: (0..SlotId::COUNT).map(empty).collect(),
        }
    }

    #[inline]
    fn occupancy_bit(&self, slot: SlotId) -> (&AtomicU64, u64) {
        (&self.occupied[slot.index() / 64], 1 << (slot.index() % 64))
    }

    #[inline]
    pub(super) fn is_occupied(&self, slot: SlotId) -> bool {
        let (word, bit) = self.occupancy_bit(slot);
        word.load(Relaxed) & bit != 0
    }

    /// Which of `level`'s slots may hold tickets.
    #[inline]
    pub(super) fn occupied(&self, level: Level) -> Mask {
        let first = level.first_slot().index();
        let words = &self.occupied[first / 64..][..SlotId::PER_LEVEL.div_ceil(64)];
        let join = |high: Mask, word: &AtomicU64| high << 64 | Mask::from(word.load(Relaxed));
        let all = Mask::MAX >> (Mask::BITS as usize - SlotId::PER_LEVEL);
        words.iter().rev().fold(0, join) >> (first % 64) & all
    }

    /// Publishes `ticket` in slot `id`, and returns the chunk that holds it.
    #[inline]
    pub(super) fn put<'a>(&'a self, id: SlotId, ticket: Ticket, _pinned: &'a Guard) -> &'a Chunk {
        let slot = &self.slots[id.index()];
        let claim_in = |source: &AtomicPtr<Chunk>| {
            // Acquire, with `link` and `vacate`: the chunk is initialised.
            let pointer = NonNull::new(source.load(Acquire))?;
            // SAFETY: wheel rule 4: it was found in a slot while this thread is pinned.
            Some((pointer, unsafe { pointer.as_ref() }.claim()?))
        };
        let (pointer, cell) = claim_in(&slot.reuse)
            .or_else(|| claim_in(&slot.head))
            .unwrap_or_else(|| self.link(id, _pinned));
        let chunk = cell.chunk;
        cell.fill(pointer, ticket);
        // Every filer checks, because the one that linked the chunk may have been preempted.
        if !self.is_occupied(id) {
            let (word, bit) = self.occupancy_bit(id);
            // Release, with `take`: whoever clears this mark finds the chunk.
            word.fetch_or(bit, Release);
        }
        chunk
    }

    #[cold]
    fn link<'a>(&'a self, id: SlotId, _pinned: &'a Guard) -> (NonNull<Chunk>, Cell<'a>) {
        let pointer = NonNull::from(Box::leak(Chunk::new(self.shard, id)));
        // SAFETY: wheel rule 4: this thread is pinned since before the chunk was made.
        let chunk = unsafe { pointer.as_ref() };
        let push = |older| {
            chunk.next.store(older, Relaxed);
            Some(pointer.as_ptr())
        };
        // Release publishes the chunk. Acquire, with `take`: a mark that it cleared is seen clear.
        let _ = (self.slots[id.index()].head).fetch_update(AcqRel, Relaxed, push);
        self.chunks.fetch_add(1, Relaxed);
        // SAFETY: this is the chunk's maker.
        (pointer, unsafe { chunk.first_cell() })
    }

    /// Gives back a cell whose ticket was taken out by itself. `pointer` is to the cell's chunk.
    #[inline]
    pub(super) fn vacate(&self, pointer: NonNull<Chunk>, cell: Cell<'_>) -> Density {
        let slot = &self.slots[cell.chunk.slot.index()];
        if slot.head.load(Relaxed) == pointer.as_ptr() {
            cell.vacate();
            return Density::Fine;
        }
        // Wheel rule 3: while the cell is still claimed. Release: see `put`.
        slot.reuse.store(pointer.as_ptr(), Release);
        if cell.vacate() != THIN {
            return Density::Fine;
        }
        self.thinned.fetch_add(1, Relaxed);
        self.density()
    }

    /// Whether every ticket has left slot `id`, as far as a look at its newest chunks can tell.
    pub(super) fn is_abandoned(&self, id: SlotId, _pinned: &Guard) -> bool {
        // Acquire, with `link`: this chunk and those behind it are initialised.
        let mut next = self.slots[id.index()].head.load(Acquire);
        for _ in 0..=MIN_THIN_CHUNKS {
            // SAFETY: wheel rule 4: it was in the slot while this thread is pinned.
            match unsafe { next.as_ref() } {
                None => return true,
                Some(chunk) if chunk.is_vacant() => next = chunk.next.load(Relaxed),
                Some(_) => break,
            }
        }
        false
    }

    /// Sparse when half of the chunks are thin, so that the cancels pay for the repacking.
    pub(super) fn density(&self) -> Density {
        let thinned = self.thinned.load(Relaxed);
        if thinned >= MIN_THIN_CHUNKS && thinned >= self.chunks.load(Relaxed) / 2 {
            Density::Sparse
        } else {
            Density::Fine
        }
    }

    pub(super) fn forget_thinning(&self) {
        self.thinned.store(0, Relaxed);
    }

    /// Unlinks every chunk of slot `id`.
    pub(super) fn take(&self, id: SlotId) -> Chain {
        let (word, bit) = self.occupancy_bit(id);
        // Acquire: see `put`.
        word.fetch_and(!bit, Acquire);
        // AcqRel: see `link`.
        Chain(self.slots[id.index()].head.swap(ptr::null_mut(), AcqRel))
    }

    /// Removes the last way to find a spent chunk, or gives it back if it is not yet spent.
    pub(super) fn unpublish(&self, chunk: Unlinked) -> Result<Unreachable, Unlinked> {
        if !chunk.get().is_spent() {
            return Err(chunk);
        }
        let reuse = &self.slots[chunk.get().slot.index()].reuse;
        let _ = reuse.compare_exchange(chunk.0.as_ptr(), ptr::null_mut(), Relaxed, Relaxed);
        self.chunks.fetch_sub(1, Relaxed);
        Ok(Unreachable(chunk))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        for slot in &self.slots {
            drop(Chain(slot.head.load(Relaxed)));
        }
    }
}

/// The chunks that were in a slot when it was taken.
pub(super) struct Chain(*mut Chunk);

// SAFETY: it owns its chunks, which hold only atomics and tickets.
unsafe impl Send for Chain {}

impl Chain {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_null()
    }
}

impl Iterator for Chain {
    type Item = Unlinked;

    fn next(&mut self) -> Option<Unlinked> {
        let chunk = Unlinked(NonNull::new(self.0)?);
        self.0 = chunk.get().next.load(Relaxed);
        Some(chunk)
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

/// A chunk that has left its slot. Other threads may still be using it, so it is dropped only as
/// an [`Unreachable`] whose grace period is over, or with the whole wheel (wheel rule 5).
pub(super) struct Unlinked(NonNull<Chunk>);

// SAFETY: as for `Chain`.
unsafe impl Send for Unlinked {}

impl Unlinked {
    pub(super) fn get(&self) -> &Chunk {
        // SAFETY: wheel rule 5: only dropping this value frees the chunk.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        self.get().drain(&mut Vec::new());
        // SAFETY: wheel rule 5: no other thread can be using it, and `link` made it as a box.
        sync::free(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A chunk that only threads which are already pinned can still be using.
pub(super) struct Unreachable(#[expect(dead_code, reason = "held to be dropped")] Unlinked);

const _: () = assert!(mem::size_of::<Chunk>() <= scaled(504, usize::MAX));
