//! A block of cells. A cell is empty, holds one entry, or is sealed.
//!
//! Only an empty cell can be filled, by a compare-and-swap. A chunk that serves no slot has every
//! cell sealed. The fields that are hints only say which cell to try.

#![allow(unsafe_code)]

use std::array;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::level::SlotId;
use crate::task::{Entry, Header, Location, Owner, TaskRef};
use crate::util::meter;
use crate::util::shard::Shard;
use crate::util::stack::END;
use crate::util::sync::hint::{HintU8, HintU64};
use crate::util::sync::{AtomicPtr, AtomicU8, AtomicU32, Canary, scaled};

/// With the header, 504 bytes: glibc's 512-byte class, and 8.5 bytes a timer.
pub(super) const CELLS: usize = scaled(60, 2);
const ALL_CELLS: u64 = (1 << CELLS) - 1;

/// In `next_partial`: the chunk is not on its slot's stack of chunks with holes.
pub(super) const UNLISTED: u32 = END - 1;

/// A chunk's number in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChunkId(pub(super) u32);

/// One cell of one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CellId {
    pub(super) chunk: ChunkId,
    pub(super) index: u8,
}

impl CellId {
    const INDEX_BITS: u32 = 6;
    /// The numbers from this one on are left to the other values of a [`Location`].
    pub(super) const CHUNKS: u32 = Location::NOWHERE.0 >> Self::INDEX_BITS;
}

impl From<CellId> for Location {
    #[inline]
    fn from(cell: CellId) -> Self {
        Self(cell.chunk.0 << CellId::INDEX_BITS | u32::from(cell.index))
    }
}

impl From<Location> for CellId {
    #[inline]
    fn from(location: Location) -> Self {
        Self {
            chunk: ChunkId(location.0 >> Self::INDEX_BITS),
            index: (location.0 % (1 << Self::INDEX_BITS)) as u8,
        }
    }
}

/// A slot of a shard, between two of the times that the driver takes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotVersion(u64);

impl SlotVersion {
    /// The version has the bits that it has in a packed [`Head`](crate::util::stack::Head).
    const VERSION: u64 = u64::MAX << 32;

    /// The version that `list`, the slot's packed head, belongs to.
    #[inline]
    pub(super) fn new(shard: Shard, slot: SlotId, list: u64) -> Self {
        Self(list & Self::VERSION | (shard.index() as u64) << 16 | slot.index() as u64)
    }

    #[inline]
    pub(super) fn shard(self) -> Shard {
        Shard::nth((self.0 >> 16) as u8 as usize)
    }

    #[inline]
    pub(super) fn slot(self) -> SlotId {
        SlotId::nth(self.0 as u16)
    }

    /// Whether the slot, whose packed head is `list` now, has not been taken since.
    #[inline]
    pub(super) fn is_current(self, list: u64) -> bool {
        (self.0 ^ list) & Self::VERSION == 0
    }
}

/// What a chunk is being used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    Slot(SlotVersion),
    Expiring,
    None,
}

impl Home {
    const EXPIRING: u64 = u64::MAX - 1;
    const NONE: u64 = u64::MAX;

    #[inline]
    fn pack(self) -> u64 {
        match self {
            Self::Slot(version) => version.0,
            Self::Expiring => Self::EXPIRING,
            Self::None => Self::NONE,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        match word {
            ..Self::EXPIRING => Self::Slot(SlotVersion(word)),
            Self::EXPIRING => Self::Expiring,
            Self::NONE => Self::None,
        }
    }
}

/// Which kind of empty cell an entry went into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filled {
    Hole,
    Fresh,
}

pub(super) struct Chunk<O: Owner> {
    pub(super) canary: Canary,
    home: HintU64,
    /// A bit for each cell that is empty.
    vacant: HintU64,
    /// The first cell that has not been used since the chunk was opened.
    fresh: HintU8,
    /// In an expiring chunk, how many of the driver's keys name its cells. The chunk is reused when
    /// this falls to zero. It is exact, because only the driver touches it.
    pub(super) keys: AtomicU8,
    /// The chunk below this one on its slot's stack of chunks with holes.
    pub(super) next_partial: AtomicU32,
    cells: [AtomicPtr<Header<O>>; CELLS],
}

impl<O: Owner> Chunk<O> {
    /// No task has this address.
    const SEALED: *mut Header<O> = ptr::without_provenance_mut(1);

    pub(super) fn sealed() -> Self {
        const { assert!(size_of::<Self>() <= scaled(504, usize::MAX)) };
        Self {
            canary: Canary::new(),
            home: HintU64::from(Home::NONE),
            vacant: HintU64::default(),
            fresh: HintU8::default(),
            keys: AtomicU8::new(0),
            next_partial: AtomicU32::new(UNLISTED),
            cells: array::from_fn(|_| AtomicPtr::new(Self::SEALED)),
        }
    }

    #[inline]
    pub(super) fn home(&self) -> Home {
        Home::unpack(self.home.get())
    }

    #[inline]
    pub(super) fn serves(&self, slot: SlotVersion) -> bool {
        self.home.get() == Home::Slot(slot).pack()
    }

    pub(super) fn set_home(&self, home: Home) {
        self.home.set(home.pack());
    }

    /// Empties the cells of a sealed chunk that the caller has just allocated.
    pub(super) fn open(&self) {
        (self.cells.iter()).for_each(|cell| cell.store(ptr::null_mut(), Relaxed));
        self.vacant.set(ALL_CELLS);
        self.fresh.set(0);
        self.next_partial.store(UNLISTED, Relaxed);
    }

    /// Publishes `entry`, after which any thread may take it, or gives it back for want of a cell.
    #[inline(always)]
    pub(super) fn fill(&self, chunk: ChunkId, mut entry: Entry<O>) -> Result<Filled, Entry<O>> {
        loop {
            let vacant = self.vacant.get();
            let index = vacant.trailing_zeros() as u8;
            let Some(cell) = self.cells.get(usize::from(index)) else {
                return Err(entry);
            };
            self.vacant.set(vacant & (vacant - 1));
            entry.set_location(CellId { chunk, index }.into());
            let raw = entry.into_raw();
            // It releases the task to `take` and `seal`. SeqCst, with the fence in `Slots::take`: the
            // version that is read after this is that of a list which the driver has yet to take.
            if (cell.compare_exchange(ptr::null_mut(), raw.as_ptr(), SeqCst, Relaxed)).is_ok() {
                if index < self.fresh.get() {
                    return Ok(Filled::Hole);
                }
                self.fresh.set(index + 1);
                return Ok(Filled::Fresh);
            }
            // SAFETY: wheel rule 1: the pointer never reached a cell.
            entry = unsafe { Entry::from_raw(raw) };
        }
    }

    /// Publishes `entry` in a sealed cell of a chunk that only the caller fills.
    #[inline]
    pub(super) fn unseal_with(&self, cell: CellId, entry: Entry<O>) {
        entry.set_location(cell.into());
        // Release, with `take`: whoever takes the entry sets its location after this did.
        self.cells[usize::from(cell.index)].store(entry.into_raw().as_ptr(), Release);
    }

    /// Takes `task`'s entry, if it is in the cell at `index`.
    #[inline]
    pub(super) fn take(&self, index: u8, task: &TaskRef<O>) -> Option<Entry<O>> {
        let cell = self.cells.get(usize::from(index))?;
        // Acquire, with `fill` and `unseal_with`: the last holder has finished with the entry.
        let taken = cell.compare_exchange(task.as_ptr(), ptr::null_mut(), Acquire, Relaxed);
        self.canary.check();
        // SAFETY: wheel rule 1: this exchange took the pointer out of its cell.
        Some(unsafe { Entry::from_raw(NonNull::new(taken.ok()?)?) })
    }

    /// Offers a cell that has just been emptied to the next insertion.
    #[inline]
    pub(super) fn mark_vacant(&self, index: u8) {
        self.vacant.set(self.vacant.get() | 1 << index);
    }

    pub(super) fn looks_empty(&self) -> bool {
        self.vacant.get() == ALL_CELLS
    }

    pub(super) fn is_cell_empty(&self, index: u8) -> bool {
        self.cells[usize::from(index)].load(Relaxed).is_null()
    }

    /// Seals the cell at `index`, and returns the entry that was in it.
    #[inline]
    pub(super) fn seal(&self, index: u8) -> Option<Entry<O>> {
        // Acquire, with `fill`: the task is initialised.
        let raw = self.cells[usize::from(index)].swap(Self::SEALED, Acquire);
        let raw = NonNull::new(raw).filter(|raw| raw.as_ptr() != Self::SEALED)?;
        // SAFETY: wheel rule 1: this swap took the pointer out of its cell.
        Some(unsafe { Entry::from_raw(raw) })
    }

    /// Seals every cell, and moves the entries to `out`.
    pub(super) fn drain(&self, out: &mut Vec<Entry<O>>) {
        meter::count(CELLS / 8);
        self.set_home(Home::None);
        out.extend((0..CELLS as u8).filter_map(|index| self.seal(index)));
    }
}

impl<O: Owner> Drop for Chunk<O> {
    fn drop(&mut self) {
        for (index, cell) in (0..).zip(&self.cells) {
            if cell.load(Relaxed).addr() > Self::SEALED.addr() {
                drop(self.seal(index));
            }
        }
    }
}
