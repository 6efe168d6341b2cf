//! The memory that `Builder::preallocate` sets aside for tasks (rule 6).
//!
//! It is one array of equal blocks, with a free list for each shard. A thread frees to its own
//! shard's list and takes from any, so no block is out of reach while the reserve is not used up.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crossbeam_utils::CachePadded;

use super::{Header, Periodic};
use crate::util::shard::{ShardCount, Sharded};
use crate::util::stack::{END, IndexStack};
use crate::util::sync::{AtomicU32, UnsafeCell, scaled};
use crate::util::{OutOfMemory, try_boxed};

/// The largest task whose closure fits in 32 bytes is a periodic one.
const BLOCK: usize =
    size_of::<Header<()>>().next_multiple_of(16) + size_of::<Periodic<[u128; 2]>>() + scaled(0, 64);

#[repr(align(16))]
struct Bytes(#[expect(dead_code, reason = "it is only memory")] [MaybeUninit<u8>; BLOCK]);

pub(crate) struct BlockPool {
    blocks: Box<[UnsafeCell<Bytes>]>,
    links: Box<[AtomicU32]>,
    free: Sharded<CachePadded<IndexStack>>,
}

// SAFETY: rule 6: a block is used only by the thread that popped its index, or by a task.
unsafe impl Sync for BlockPool {}

impl BlockPool {
    pub(crate) fn new(tasks: usize, shards: ShardCount) -> Result<Self, OutOfMemory> {
        let count = u32::try_from(tasks).ok().filter(|&count| count < END);
        let indexes = 0..count.ok_or(OutOfMemory)?;
        // Not zeroes, which the allocator could supply without touching the pages.
        let block = |_| UnsafeCell::new(Bytes([MaybeUninit::new(1); BLOCK]));
        let reserve = Self {
            blocks: try_boxed(indexes.clone().map(block))?,
            links: try_boxed(indexes.clone().map(|_| AtomicU32::new(END)))?,
            free: Sharded::new(shards, |_| CachePadded::default()),
        };
        let first = &reserve.free[shards.wrap(0)];
        (indexes.rev()).for_each(|index| first.push(index, &reserve.links[index as usize]));
        Ok(reserve)
    }

    /// A block for `layout`, if that fits in one and one is free.
    pub(super) fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        if layout.size() > size_of::<Bytes>() || layout.align() > align_of::<Bytes>() {
            return None;
        }
        let shards = self.free.count();
        // Twice round, since a block may be freed behind the search while the last one ahead goes.
        let mut lists = shards.all_from(shards.current()).chain(shards.all());
        let index = lists.find_map(|shard| self.free[shard].pop(|at| &self.links[at as usize]))?;
        let memory = self.blocks[index as usize].with_mut(|bytes| bytes.cast::<u8>());
        asan::unpoison(memory, layout.size());
        NonNull::new(memory)
    }

    #[inline]
    fn index_of(&self, memory: NonNull<u8>) -> usize {
        let offset = (memory.addr().get()).wrapping_sub(self.blocks.as_ptr().addr());
        offset / size_of::<UnsafeCell<Bytes>>()
    }

    #[inline]
    pub(super) fn contains(&self, memory: NonNull<u8>) -> bool {
        self.index_of(memory) < self.blocks.len()
    }

    /// # Safety
    ///
    /// `memory` came from [`take`](Self::take), and the caller gives it up.
    pub(super) unsafe fn give_back(&self, memory: NonNull<u8>) {
        let index = self.index_of(memory);
        // The access also tells loom where this use of the block ends.
        self.blocks[index].with_mut(|bytes| asan::poison(bytes.cast(), BLOCK));
        self.free.local().push(index as u32, &self.links[index]);
    }
}

/// Tells AddressSanitizer which blocks are free, so that it reports a task that is used after its end.
#[cfg(tourbillon_asan)]
mod asan {
    unsafe extern "C" {
        #[link_name = "__asan_poison_memory_region"]
        pub(super) safe fn poison(memory: *mut u8, size: usize);
        #[link_name = "__asan_unpoison_memory_region"]
        pub(super) safe fn unpoison(memory: *mut u8, size: usize);
    }
}

#[cfg(not(tourbillon_asan))]
mod asan {
    pub(super) fn poison(_memory: *mut u8, _size: usize) {}
    pub(super) fn unpoison(_memory: *mut u8, _size: usize) {}
}
