//! One shard's slots: a list of chunks for each, and a bitmap of those that are in use.
//!
//! Cancelling makes no garbage as long as the slot is still being filled, because its holes are
//! used again where they lie. An insertion tries the slot's `current` chunk, then a stack of the
//! chunks in which cancels have left holes, and only then links a new one. Those two are hints. A
//! race can lose a hole from them, and then the hole waits for the driver to repack the shard, as do
//! the holes of slots that nobody fills any more.

use std::array;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use super::Density;
use super::arena::Arena;
use super::chunk::{CELLS, CellId, Chunk, ChunkId, Filled, Home, SlotVersion, UNLISTED};
use super::level::{Level, Mask, SlotId};
use crate::clock::{AtomicNanos, Nanos};
use crate::task::{Entry, Owner};
use crate::util::meter;
use crate::util::shard::Shard;
use crate::util::stack::{END, Head};
use crate::util::sync::hint::{HintU32, HintU64};
use crate::util::sync::{AtomicU32, AtomicU64, Update, fence, scaled};

/// Holes that would fill fewer chunks than this, 128 KiB, are not worth a wake-up.
pub(super) const MIN_WASTED_CHUNKS: u64 = scaled(256, 1) as u64;

/// How many chunks an insertion takes off the stack before it gives up on holes. Only a race leaves
/// a full chunk there.
const PARTIAL_TRIES: usize = scaled(4, 1);

struct Slot {
    /// A [`Head`]: the newest chunk, and a version that rises each time that the slot is taken.
    list: AtomicU64,
    /// No entry in the slot has an earlier deadline. A cancel does not raise it.
    earliest: AtomicNanos,
    /// The chunk that the last insertion used.
    current: HintU32,
    /// The top of the stack of other chunks that have holes.
    partial: AtomicU32,
    /// How many chunks the list has.
    len: HintU32,
}

#[derive(Clone, Copy)]
pub(super) enum Put {
    Done,
    /// The slot needed another chunk, and has this many now.
    Grew(u32),
    /// The driver took the slot meanwhile, and may not know the entry's deadline.
    Overtaken,
}

/// The chunks that were in a slot when it was taken.
pub(super) struct Taken {
    pub(super) first: ChunkId,
    /// No entry in them is due earlier, apart from those that their inserters will take back.
    pub(super) earliest: Nanos,
}

#[repr(C)]
pub(super) struct Slots {
    /// A bit for each slot that may hold entries.
    occupied: [AtomicU64; SlotId::COUNT.div_ceil(64)],
    pub(super) shard: Shard,
    slots: Box<[Slot]>,
    /// How many chunks have ever been linked, and how many of those the driver has drained.
    linked: AtomicU64,
    drained: HintU64,
    /// Cells that entries have left since the last repacking, less those that were filled again.
    /// The two wrap, and only their sum means anything. Other shards' threads keep an exact count,
    /// since any number of them may be cancelling at once.
    own_holes: HintU64,
    foreign_holes: AtomicU64,
}

impl Slots {
    pub(super) fn new(shard: Shard) -> Self {
        let empty = |_| Slot {
            list: AtomicU64::new(Head::EMPTY.pack()),
            earliest: AtomicNanos::new(Nanos::NEVER),
            current: HintU32::from(END),
            partial: AtomicU32::new(END),
            len: HintU32::default(),
        };
        Self {
            occupied: array::from_fn(|_| AtomicU64::new(0)),
            shard,
            slots: (0..SlotId::COUNT).map(empty).collect(),
            linked: AtomicU64::new(0),
            drained: HintU64::default(),
            own_holes: HintU64::default(),
            foreign_holes: AtomicU64::new(0),
        }
    }

    #[inline]
    fn occupied_bit(&self, slot: SlotId) -> (&AtomicU64, u64) {
        (&self.occupied[slot.index() / 64], 1 << (slot.index() % 64))
    }

    #[inline]
    pub(super) fn is_occupied(&self, slot: SlotId) -> bool {
        let (word, bit) = self.occupied_bit(slot);
        // SeqCst: see `announce`.
        word.load(SeqCst) & bit != 0
    }

    /// Which of `level`'s slots may hold entries.
    #[inline]
    pub(super) fn occupied(&self, level: Level) -> Mask {
        let first = level.first_slot().index();
        let words = &self.occupied[first / 64..][..SlotId::PER_LEVEL.div_ceil(64)];
        let join = |high: Mask, word: &AtomicU64| high << 64 | Mask::from(word.load(Relaxed));
        let all = Mask::MAX >> (Mask::BITS as usize - SlotId::PER_LEVEL);
        words.iter().rev().fold(0, join) >> (first % 64) & all
    }

    pub(super) fn earliest(&self, slot: SlotId) -> Nanos {
        self.slots[slot.index()].earliest.load(Relaxed)
    }

    pub(super) fn len(&self, slot: SlotId) -> u32 {
        self.slots[slot.index()].len.get()
    }

    /// Publishes `entry` in slot `id`.
    #[inline(always)]
    pub(super) fn put<O: Owner>(
        &self,
        arena: &Arena<O>,
        id: SlotId,
        entry: Entry<O>,
        deadline: Nanos,
    ) -> Put {
        let slot = &self.slots[id.index()];
        // Acquire, with the swap in `take`: the bit and the deadline that it cleared are seen so.
        let version = SlotVersion::new(self.shard, id, slot.list.load(Acquire));
        match self.fill(arena, version, ChunkId(slot.current.get()), entry) {
            Ok(()) => self.announce(slot, version, deadline, Put::Done),
            Err(entry) => self.put_in_another_chunk(arena, version, entry, deadline),
        }
    }

    /// Makes the driver find an entry that has just been put in a chunk of `version`.
    #[inline(always)]
    fn announce(&self, slot: &Slot, version: SlotVersion, deadline: Nanos, put: Put) -> Put {
        // Every inserter checks both, because the one that linked the chunk may be preempted. SeqCst,
        // with the driver's fences: it reads these writes, or the loads that follow read its own.
        slot.earliest.lower(deadline, SeqCst);
        if !self.is_occupied(version.slot()) {
            let (word, bit) = self.occupied_bit(version.slot());
            word.fetch_or(bit, SeqCst);
        }
        match version.is_current(slot.list.load(SeqCst)) {
            true => put,
            false => Put::Overtaken,
        }
    }

    /// Puts `entry` in the chunk that a hint names, if that is in `slot`'s list and has room.
    #[inline(always)]
    fn fill<O: Owner>(
        &self,
        arena: &Arena<O>,
        slot: SlotVersion,
        id: ChunkId,
        entry: Entry<O>,
    ) -> Result<(), Entry<O>> {
        let Some(chunk) = arena.get(id).filter(|chunk| chunk.serves(slot)) else {
            return Err(entry);
        };
        if chunk.fill(id, entry)? == Filled::Hole {
            self.own_holes.set(self.own_holes.get().wrapping_sub(1));
        }
        Ok(())
    }

    #[inline(never)]
    fn put_in_another_chunk<O: Owner>(
        &self,
        arena: &Arena<O>,
        version: SlotVersion,
        mut entry: Entry<O>,
        deadline: Nanos,
    ) -> Put {
        let slot = &self.slots[version.slot().index()];
        for _ in 0..PARTIAL_TRIES {
            let Some(id) = slot.pop_partial(arena, version) else {
                break;
            };
            slot.current.set(id.0);
            match self.fill(arena, version, id, entry) {
                Ok(()) => return self.announce(slot, version, deadline, Put::Done),
                Err(unplaced) => entry = unplaced,
            }
        }
        loop {
            let id = arena.allocate();
            let (chunk, link) = (arena.owned(id), arena.link(id));
            chunk.open();
            self.linked.fetch_add(1, Relaxed);
            let push = |list| {
                let mut head = Head::unpack(list);
                link.store(head.first, Relaxed);
                head.first = id.0;
                Some(head.pack())
            };
            // Release publishes the link and the open cells to `take`. Acquire: see `put`.
            let (Ok(list) | Err(list)) = slot.list.update_if(AcqRel, Relaxed, push);
            // Only now, so that no stale hint leads another inserter to a chunk that is in no list.
            let version = SlotVersion::new(self.shard, version.slot(), list);
            chunk.set_home(Home::Slot(version));
            slot.current.set(id.0);
            let len = slot.len.get().saturating_add(1);
            slot.len.set(len);
            match chunk.fill(id, entry) {
                Ok(_) => return self.announce(slot, version, deadline, Put::Grew(len)),
                // Other threads have filled it already, or the driver has drained it.
                Err(unplaced) => entry = unplaced,
            }
        }
    }

    /// Offers the cell that an entry has just left to the slot's next one.
    #[inline]
    pub(super) fn note_hole<O: Owner>(
        &self,
        home: SlotVersion,
        chunk: &Chunk<O>,
        cell: CellId,
        remover: Shard,
    ) -> Density {
        let slot = &self.slots[home.slot().index()];
        if !home.is_current(slot.list.load(Relaxed)) {
            // The slot has been taken, so the chunk is about to be drained.
            return Density::Fine;
        }
        chunk.mark_vacant(cell.index);
        if slot.current.get() != cell.chunk.0 && chunk.next_partial.load(Relaxed) == UNLISTED {
            slot.push_partial(cell.chunk, &chunk.next_partial);
        }
        match remover == self.shard {
            true => self.own_holes.set(self.own_holes.get().wrapping_add(1)),
            false => _ = self.foreign_holes.fetch_add(1, Relaxed),
        }
        self.density()
    }

    /// Whether every entry has left slot `id`, as far as a short look can tell.
    pub(super) fn is_abandoned<O: Owner>(&self, arena: &Arena<O>, id: SlotId) -> bool {
        // Acquire, with the inserter that linked the first chunk: the links are written.
        let mut next = Head::unpack(self.slots[id.index()].list.load(Acquire)).first;
        for _ in 0..=MIN_WASTED_CHUNKS {
            if next == END || !arena.owned(ChunkId(next)).looks_empty() {
                break;
            }
            meter::count(1);
            next = arena.link(ChunkId(next)).load(Relaxed);
        }
        next == END
    }

    /// Sparse when half of the cells are holes, so that the cancels pay for the repacking.
    #[inline]
    pub(super) fn density(&self) -> Density {
        let holes = (self.own_holes.get()).wrapping_add(self.foreign_holes.load(Relaxed)) as i64;
        let is_half =
            |holes| holes >= self.linked().saturating_sub(self.drained.get()) * CELLS as u64 / 2;
        match holes >= MIN_WASTED_CHUNKS as i64 * CELLS as i64 && is_half(holes as u64) {
            true => Density::Sparse,
            false => Density::Fine,
        }
    }

    pub(super) fn forget_holes(&self) {
        self.own_holes.set(0);
        self.foreign_holes.store(0, Relaxed);
    }

    #[inline]
    pub(super) fn linked(&self) -> u64 {
        self.linked.load(Relaxed)
    }

    /// For the driver alone.
    pub(super) fn note_drained(&self) {
        self.drained.set(self.drained.get() + 1);
    }

    /// Unlinks every chunk of slot `id`. For the driver alone.
    pub(super) fn take(&self, id: SlotId) -> Option<Taken> {
        meter::count(1);
        let (slot, (word, bit)) = (&self.slots[id.index()], self.occupied_bit(id));
        word.fetch_and(!bit, Relaxed);
        slot.current.set(END);
        slot.partial.store(END, Relaxed);
        slot.len.set(0);
        let before = slot.earliest.swap(Nanos::NEVER, Relaxed);
        let emptied = Head::unpack(slot.list.load(Relaxed)).succeeded_by(END);
        // Acquire: the links are written. Release: see `put`.
        let first = Head::unpack(slot.list.swap(emptied.pack(), AcqRel)).first;
        // With `announce`: this finds a deadline that was lowered since the first look, or its inserter
        // finds the new version.
        fence(SeqCst);
        (first != END).then(|| Taken {
            first: ChunkId(first),
            earliest: before.min(slot.earliest.load(Relaxed)),
        })
    }
}

// The stack is a hint, so it orders nothing and does not guard against ABA.
impl Slot {
    #[cold]
    fn push_partial(&self, id: ChunkId, next: &AtomicU32) {
        if (next.compare_exchange(UNLISTED, END, Relaxed, Relaxed)).is_ok() {
            next.store(self.partial.swap(id.0, Relaxed), Relaxed);
        }
    }

    fn pop_partial<O: Owner>(&self, arena: &Arena<O>, slot: SlotVersion) -> Option<ChunkId> {
        let top = self.partial.load(Relaxed);
        if top == END {
            return None;
        }
        // A chunk that has left the slot says nothing of those below it.
        let chunk = arena.get(ChunkId(top)).filter(|chunk| chunk.serves(slot));
        let next = chunk.as_ref().map(|chunk| chunk.next_partial.load(Relaxed));
        let next = next.filter(|&next| next != UNLISTED).unwrap_or(END);
        if (self.partial.compare_exchange(top, next, Relaxed, Relaxed)).is_ok() {
            chunk?.next_partial.store(UNLISTED, Relaxed);
        }
        Some(ChunkId(top))
    }
}
