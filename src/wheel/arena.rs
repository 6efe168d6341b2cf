//! Owns a wheel's chunks, and turns a chunk's number into the chunk (wheel rules 2 and 3).
//!
//! The lowest numbers are *resident*: once allocated, those chunks stay until the wheel is dropped,
//! so using one needs no pin. The rest are *overflow* chunks, which a spike calls for. They are found
//! through a directory, and go back to the allocator in three steps:
//!
//! 1. The driver recycles a chunk to the `surplus` list, where an inserter can have it again.
//! 2. [`Arena::reclaim`] takes a batch from there, and clears their pointers in the directory.
//! 3. After a grace period no thread that read one of those pointers is still pinned, and the batch
//!    is freed. Until then no other batch begins, so a stalled thread cannot make garbage pile up.
//!
//! Each number also has a link, which chains it into whichever list it is on: a slot's, or a free
//! list. Links are never freed, so a list can be walked without a pin.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{array, iter};

use crossbeam_utils::CachePadded;

use super::chunk::{CellId, Chunk, ChunkId};
use crate::task::Owner;
use crate::util::epoch::{self, Grace, GracePeriod, Guard};
use crate::util::once_box::OnceBox;
use crate::util::shard::ShardCount;
use crate::util::stack::{END, IndexStack};
use crate::util::sync::{self, AtomicIsize, AtomicPtr, AtomicU32, Mutex, lock, scaled};
use crate::util::table::Table;
use crate::util::{OutOfMemory, meter, try_boxed};

/// Resident chunks for each shard, 128 KiB, and the most in all unless more are preallocated.
const RESIDENT_PER_SHARD: usize = scaled(256, 4);
const MOST_RESIDENT: usize = 1024;
/// Resident chunks are allocated this many at a time.
const BLOCK: usize = scaled(16, 1);
/// Fewer surplus chunks than this, 32 KiB, are not worth a grace period.
const MIN_BATCH: usize = scaled(64, 1);
/// Freeing more than this would make a long step.
const MAX_BATCH: usize = 256;

const ALLOCATED: &str = "the directory keeps every number that has been allocated";

/// Padded, because neighbours may serve different shards.
type Block<O> = [CachePadded<Chunk<O>>; BLOCK];

/// A chunk, and the pin that keeps it alive if it needs one.
pub(super) struct ChunkRef<'a, O: Owner> {
    chunk: NonNull<Chunk<O>>,
    _arena: &'a Arena<O>,
    _pin: Option<Guard>,
}

impl<O: Owner> Deref for ChunkRef<'_, O> {
    type Target = Chunk<O>;

    #[inline]
    fn deref(&self) -> &Chunk<O> {
        // SAFETY: wheel rule 3: it is resident, or was found in the directory under this pin.
        let chunk = unsafe { self.chunk.as_ref() };
        chunk.canary.check();
        chunk
    }
}

/// An overflow number's place in the directory. Dropping it frees the chunk that it points to.
struct Overflow<O: Owner> {
    link: AtomicU32,
    chunk: AtomicPtr<Chunk<O>>,
}

impl<O: Owner> Default for Overflow<O> {
    fn default() -> Self {
        Self::new(ptr::null_mut())
    }
}

impl<O: Owner> Overflow<O> {
    fn new(chunk: *mut Chunk<O>) -> Self {
        Self {
            link: AtomicU32::new(END),
            chunk: AtomicPtr::new(chunk),
        }
    }
}

impl<O: Owner> Drop for Overflow<O> {
    fn drop(&mut self) {
        if let Some(chunk) = NonNull::new(self.chunk.load(Relaxed)) {
            // SAFETY: wheel rule 3: it came from a box. This is dropped either after a grace period,
            // or with the arena, which every `ChunkRef` borrows.
            unsafe {
                chunk.drop_in_place();
                sync::deallocate(chunk.cast(), Layout::new::<Chunk<O>>());
            }
        }
    }
}

/// Chunks that the directory no longer leads to.
struct Retired<O: Owner> {
    unlinked: Vec<Overflow<O>>,
    grace: GracePeriod,
}

/// Whether [`Arena::reclaim`] has more to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Garbage {
    #[default]
    None,
    Freeable,
    /// A thread has stayed pinned, as a rule because it was preempted in the middle of a call.
    HeldUp,
}

#[derive(Default)]
struct FreeLists {
    resident: IndexStack,
    surplus: IndexStack,
    /// The length of `surplus`. It is briefly negative if a pop is quicker than the count.
    surplus_len: AtomicIsize,
    /// Overflow numbers whose chunks have been retired.
    vacant: IndexStack,
    /// The first number that has never been used.
    unused: AtomicU32,
}

pub(super) struct Arena<O: Owner> {
    blocks: Box<[OnceBox<Block<O>>]>,
    /// One for each resident number.
    links: Box<[AtomicU32]>,
    directory: Table<Overflow<O>>,
    free: CachePadded<FreeLists>,
    /// Only the wheel's driver locks it.
    retired: Mutex<Option<Retired<O>>>,
}

impl<O: Owner> Arena<O> {
    /// An arena with the memory for `preallocate` chunks already taken.
    pub(super) fn new(shards: ShardCount, preallocate: usize) -> Result<Self, OutOfMemory> {
        if preallocate >= CellId::CHUNKS as usize / 2 {
            return Err(OutOfMemory);
        }
        let usual = (shards.get() * RESIDENT_PER_SHARD).min(MOST_RESIDENT);
        let blocks = sync::resident_chunks(usual)
            .max(preallocate)
            .div_ceil(BLOCK);
        let arena = Self {
            blocks: try_boxed((0..blocks).map(|_| OnceBox::default()))?,
            links: try_boxed((0..blocks * BLOCK).map(|_| AtomicU32::new(END)))?,
            directory: Table::default(),
            free: CachePadded::default(),
            retired: Mutex::default(),
        };
        for block in &arena.blocks[..preallocate.div_ceil(BLOCK)] {
            let mut chunks = try_boxed((0..BLOCK).map(|_| Chunk::sealed().into()))?
                .try_into()
                .ok();
            block.get_or_init(|| chunks.take().expect("a new block is set once"));
        }
        Ok(arena)
    }

    /// The chunk that has the number `id` now, if any has.
    #[inline]
    pub(super) fn get(&self, id: ChunkId) -> Option<ChunkRef<'_, O>> {
        let index = id.0 as usize;
        let (chunk, pin) = match self.blocks.get(index / BLOCK) {
            Some(block) => (NonNull::from(&*block.get()?[index % BLOCK]), None),
            None => self.get_overflow(id)?,
        };
        Some(ChunkRef {
            chunk,
            _arena: self,
            _pin: pin,
        })
    }

    #[inline(never)]
    fn get_overflow(&self, id: ChunkId) -> Option<(NonNull<Chunk<O>>, Option<Guard>)> {
        let (overflow, pin) = (self.overflow(id)?, epoch::pin());
        // Acquire, with the store in `allocate`: the chunk is initialised.
        Some((NonNull::new(overflow.chunk.load(Acquire))?, Some(pin)))
    }

    pub(super) fn has_overflowed(&self) -> bool {
        !self.directory.is_empty()
    }

    /// The chunk with a number that the caller allocated, or found on a list that it owns.
    #[inline]
    pub(super) fn owned(&self, id: ChunkId) -> ChunkRef<'_, O> {
        self.get(id).expect("only a surplus chunk is retired")
    }

    /// The link of a number that has been allocated at some time.
    #[inline]
    pub(super) fn link(&self, id: ChunkId) -> &AtomicU32 {
        (self.links.get(id.0 as usize)).unwrap_or_else(|| &self.overflow(id).expect(ALLOCATED).link)
    }

    #[inline]
    fn overflow(&self, id: ChunkId) -> Option<&Overflow<O>> {
        self.directory.get(id.0 as usize - self.links.len())
    }

    /// A sealed chunk that is on no list.
    pub(super) fn allocate(&self) -> ChunkId {
        let free = &*self.free;
        let pop = |list: &IndexStack| list.pop(|id| self.link(ChunkId(id))).map(ChunkId);
        if let Some(id) = pop(&free.resident).or_else(|| self.pop_surplus()) {
            return id;
        }
        let id = pop(&free.vacant).unwrap_or_else(|| ChunkId(free.unused.fetch_add(1, Relaxed)));
        assert!(id.0 < CellId::CHUNKS, "the wheel holds 16 GiB of cells");
        if let Some(block) = self.blocks.get(id.0 as usize / BLOCK) {
            block.get_or_init(|| Box::new(array::from_fn(|_| Chunk::sealed().into())));
            return id;
        }
        let overflow = self.directory.get_or_grow(id.0 as usize - self.links.len());
        // Release: see `get_overflow`.
        (overflow.chunk).store(Box::into_raw(Box::new(Chunk::sealed())), Release);
        id
    }

    fn pop_surplus(&self) -> Option<ChunkId> {
        let id = self.free.surplus.pop(|id| self.link(ChunkId(id)))?;
        self.free.surplus_len.fetch_sub(1, Relaxed);
        Some(ChunkId(id))
    }

    /// Takes back a chunk whose cells have all been sealed.
    pub(super) fn recycle(&self, id: ChunkId) {
        if (id.0 as usize) < self.links.len() {
            self.free.resident.push(id.0, self.link(id));
        } else {
            self.free.surplus.push(id.0, self.link(id));
            self.free.surplus_len.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn has_surplus(&self) -> bool {
        self.free.surplus_len.load(Relaxed) >= MIN_BATCH as isize
    }

    /// Takes one bounded step towards giving the surplus chunks back to the allocator.
    pub(super) fn reclaim(&self) -> Garbage {
        let mut retired = lock(&self.retired);
        let batch = retired.get_or_insert_with(|| {
            let mut unlinked = Vec::new();
            for id in iter::from_fn(|| self.pop_surplus()).take(MAX_BATCH) {
                let chunk = &self.overflow(id).expect(ALLOCATED).chunk;
                unlinked.push(Overflow::new(chunk.swap(ptr::null_mut(), Relaxed)));
                self.free.vacant.push(id.0, self.link(id));
            }
            let grace = GracePeriod::begin();
            Retired { unlinked, grace }
        });
        match batch.grace.poll() {
            Grace::Unfinished => return Garbage::Freeable,
            Grace::HeldUp => return Garbage::HeldUp,
            Grace::Over => meter::count(batch.unlinked.len()),
        }
        *retired = None;
        Garbage::None
    }
}
