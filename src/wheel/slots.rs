//! One shard's slots: a list of chunks for each, and a bitmap of those that are in use.

#![allow(unsafe_code)]

use std::array;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use crossbeam_epoch::Guard;

use super::chunk::{CELLS, Chunk, ChunkRef, Filled};
use super::level::{Level, Mask, SlotId};
use crate::task::Ticket;
use crate::util::shard::Shard;
use crate::util::sync::hint::HintU64;
use crate::util::sync::{self, AtomicPtr, AtomicU64, scaled};

/// Holes that would fill fewer chunks than this, 128 KiB, are not worth a wake-up.
const MIN_WASTED_CHUNKS: u64 = scaled(256, 1) as u64;

struct Slot {
    /// The newest chunk.
    head: AtomicPtr<Chunk>,
    /// The chunk that a ticket last left. Filling that first means that timeouts which are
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
    shard: Shard,
    slots: Box<[Slot]>,
    /// How many chunks have been linked and not drained.
    chunks: AtomicU64,
    /// Cells that tickets have left since the last repacking, less those that were filled again.
    /// The two wrap, and only their sum means anything. Other shards' threads keep an exact count,
    /// since any number of them may be cancelling at once.
    own_holes: HintU64,
    foreign_holes: AtomicU64,
}

impl Slots {
    pub(super) fn new(shard: Shard) -> Self {
        let empty = |_| Slot {
            head: AtomicPtr::new(ptr::null_mut()),
            reuse: AtomicPtr::new(ptr::null_mut()),
        };
        Self {
            occupied: array::from_fn(|_| AtomicU64::new(0)),
            chunks: AtomicU64::new(0),
            own_holes: HintU64::default(),
            foreign_holes: AtomicU64::new(0),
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
        // SeqCst: see `Wheel::insert`.
        word.load(SeqCst) & bit != 0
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

    /// Publishes `ticket` in slot `id`.
    #[inline]
    pub(super) fn put(&self, id: SlotId, ticket: Ticket, pinned: &Guard) {
        let slot = &self.slots[id.index()];
        let fill = |source: &AtomicPtr<Chunk>, ticket| match load(source, pinned) {
            Some(chunk) => chunk.fill(ticket),
            None => Err(ticket),
        };
        match fill(&slot.reuse, ticket).or_else(|ticket| fill(&slot.head, ticket)) {
            Ok(Filled::Hole) => self.own_holes.set(self.own_holes.get().wrapping_sub(1)),
            Ok(Filled::Fresh) => {}
            Err(ticket) => self.put_in_new_chunk(id, ticket, pinned),
        }
        // Every filer checks, because the one that linked the chunk may have been preempted.
        if !self.is_occupied(id) {
            let (word, bit) = self.occupancy_bit(id);
            // It releases the chunk to whoever clears this mark. SeqCst: see `Wheel::insert`.
            word.fetch_or(bit, SeqCst);
        }
    }

    #[cold]
    fn put_in_new_chunk(&self, id: SlotId, mut ticket: Ticket, _pinned: &Guard) {
        loop {
            let pointer = Box::into_raw(Chunk::new(self.shard, id));
            // SAFETY: wheel rule 3: this thread is pinned since before the chunk was made.
            let new = unsafe { ChunkRef::new(pointer) }.expect("a box is not null");
            self.chunks.fetch_add(1, Relaxed);
            let push = |older| {
                new.chunk.next.store(older, Relaxed);
                Some(pointer)
            };
            // Release publishes the chunk. Acquire, with `take`: a mark that it cleared is seen so.
            let _ = (self.slots[id.index()].head).fetch_update(AcqRel, Relaxed, push);
            match new.fill(ticket) {
                Ok(_) => return,
                // Other threads have filled it already, or the hand has drained it.
                Err(unplaced) => ticket = unplaced,
            }
        }
    }

    /// Offers the cell that a ticket has just left to the slot's next one.
    #[inline]
    pub(super) fn note_hole(&self, chunk: ChunkRef<'_>, taker: Shard) -> Density {
        let slot = &self.slots[chunk.chunk.slot.index()];
        // Wheel rule 2: the cell was not sealed. Release: see `load`.
        slot.reuse.store(chunk.pointer.as_ptr(), Release);
        match taker == self.shard {
            true => self.own_holes.set(self.own_holes.get().wrapping_add(1)),
            false => _ = self.foreign_holes.fetch_add(1, Relaxed),
        }
        self.density()
    }

    /// Whether every ticket has left slot `id`, as far as a look at its newest chunks can tell.
    pub(super) fn is_abandoned(&self, id: SlotId, pinned: &Guard) -> bool {
        let mut next = &self.slots[id.index()].head;
        for _ in 0..=MIN_WASTED_CHUNKS {
            match load(next, pinned) {
                None => return true,
                Some(found) if found.chunk.is_vacant() => next = &found.chunk.next,
                Some(_) => break,
            }
        }
        false
    }

    /// Sparse when half of the cells are holes, so that the cancels pay for the repacking.
    #[inline]
    pub(super) fn density(&self) -> Density {
        let holes = (self.own_holes.get()).wrapping_add(self.foreign_holes.load(Relaxed));
        let wasted = (holes as i64).max(0) as u64 / CELLS as u64;
        if wasted >= MIN_WASTED_CHUNKS && wasted >= self.chunks.load(Relaxed) / 2 {
            Density::Sparse
        } else {
            Density::Fine
        }
    }

    pub(super) fn forget_holes(&self) {
        self.own_holes.set(0);
        self.foreign_holes.store(0, Relaxed);
    }

    /// Unlinks every chunk of slot `id`.
    pub(super) fn take(&self, id: SlotId) -> Chain {
        let (word, bit) = self.occupancy_bit(id);
        // Acquire: see `put`.
        word.fetch_and(!bit, Acquire);
        // AcqRel: see `put_in_new_chunk`.
        Chain(self.slots[id.index()].head.swap(ptr::null_mut(), AcqRel))
    }

    /// Seals `chunk`, and moves its tickets to `out`.
    pub(super) fn drain(&self, chunk: &Unlinked, out: &mut Vec<Ticket>) {
        chunk.get().drain(out);
        self.chunks.fetch_sub(1, Relaxed);
    }

    /// Clears the slot's last pointer to a drained chunk (wheel rule 4).
    pub(super) fn unpublish(&self, chunk: &Unlinked) {
        let reuse = &self.slots[chunk.get().slot.index()].reuse;
        let _ = reuse.compare_exchange(chunk.0.as_ptr(), ptr::null_mut(), Relaxed, Relaxed);
    }
}

/// Follows a slot's pointer, or a chunk's `next`. The chunk may have left the slot and been sealed.
#[inline]
fn load<'a>(source: &AtomicPtr<Chunk>, _pinned: &'a Guard) -> Option<ChunkRef<'a>> {
    // SAFETY: wheel rule 3: it is found through a slot while this thread is pinned.
    // Acquire, with the stores of `head` and `reuse`: the chunk is initialised.
    unsafe { ChunkRef::new(source.load(Acquire)) }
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
    /// Only with the whole wheel is a chain dropped that is not empty.
    fn drop(&mut self) {
        self.for_each(|chunk| chunk.get().drain(&mut Vec::new()));
    }
}

/// A chunk that has left its slot. Other threads may still be using it, so it is dropped only by the
/// reclaimer or with the whole wheel (wheel rule 4).
pub(super) struct Unlinked(NonNull<Chunk>);

// SAFETY: as for `Chain`.
unsafe impl Send for Unlinked {}

impl Unlinked {
    pub(super) fn get(&self) -> &Chunk {
        // SAFETY: wheel rule 4: only dropping this value frees the chunk.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        // SAFETY: wheel rule 4: no other thread can be using it, and it was made as a box.
        sync::free(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
