//! Keeps the memory of freed tasks for the next ones (rule 6).
//!
//! Each thread has two lists for each size class, after Bonwick's magazines (2001). It allocates from
//! and frees to the first. A full list becomes the second, and if that place is taken, the older list
//! goes to a depot that all threads share, from which a thread that only allocates takes it. What
//! the depot has no room for goes back to the allocator, so the cache has a fixed size. Every block
//! is an allocation of its own, so a task that lives long keeps nothing else from being freed.
//!
//! Under loom and AddressSanitizer tasks bypass the cache, so that each has a lifetime of its own
//! which the checker can see. The depot has a model to itself.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::util::sync::{self, AtomicPtr, scaled};

const IS_ENABLED: bool = !cfg!(any(tourbillon_loom, tourbillon_asan));

/// Sizes go up from a bare header in glibc's steps, so that no class wastes any of its block.
const SMALLEST: usize = 40;
const STEP: usize = 16;
const CLASSES: usize = 7;
/// That of a header's state word. On 32-bit x86 it is more than a `u64`'s.
const ALIGN: usize = align_of::<std::sync::atomic::AtomicU64>();
/// Blocks in a full list. A thread keeps at most two for each class that it uses: 2.5 to 8.5 KiB.
const BATCH: usize = scaled(32, 1);
/// Full lists in the depot for each class: 20 to 68 KiB.
const DEPOT: usize = scaled(16, 2);

#[derive(Clone, Copy)]
struct Class(usize);

impl Class {
    #[inline(always)]
    fn of(layout: Layout) -> Option<Self> {
        let index = layout.size().saturating_sub(SMALLEST).div_ceil(STEP);
        (index < CLASSES && layout.align() <= ALIGN).then_some(Self(index))
    }

    #[inline(always)]
    fn layout(self) -> Layout {
        Layout::from_size_align(SMALLEST + self.0 * STEP, ALIGN).expect("it is small")
    }
}

/// The first word of a block that is free.
struct Block {
    next: *mut Block,
}

/// Free blocks of one class. Whoever holds the list owns them.
struct List {
    first: Cell<*mut Block>,
    len: Cell<usize>,
}

impl List {
    const fn new(first: *mut Block, len: usize) -> Self {
        Self {
            first: Cell::new(first),
            len: Cell::new(len),
        }
    }

    const fn empty() -> Self {
        Self::new(ptr::null_mut(), 0)
    }

    /// Moves the blocks out, and those of `other` in.
    fn replace(&self, other: Self) -> Self {
        let first = self.first.replace(other.first.get());
        Self::new(first, self.len.replace(other.len.get()))
    }

    #[inline]
    fn pop(&self) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.first.get())?;
        // SAFETY: rule 6: the list owns the block, and `push` wrote its link.
        self.first.set(unsafe { block.as_ref() }.next);
        self.len.set(self.len.get() - 1);
        Some(block.cast())
    }

    /// # Safety
    ///
    /// `memory` is a block of this list's class, which the caller gives up.
    #[inline]
    unsafe fn push(&self, memory: NonNull<u8>) {
        let block = memory.cast::<Block>();
        let next = self.first.replace(block.as_ptr());
        // SAFETY: rule 6, by the caller's word.
        unsafe { block.write(Block { next }) };
        self.len.set(self.len.get() + 1);
    }

    /// # Safety
    ///
    /// `class` is this list's.
    unsafe fn release(&self, class: Class) {
        while let Some(block) = self.pop() {
            // SAFETY: rule 6: the list owned the block, which was allocated with this layout.
            unsafe { alloc::dealloc(block.as_ptr(), class.layout()) };
        }
    }
}

/// Full lists of one class. An exchange moves a whole list, so no thread follows another's links.
struct Depot([AtomicPtr<Block>; DEPOT]);

impl Depot {
    fn take(&self) -> Option<List> {
        let mut taken = (self.0.iter())
            .filter(|place| !place.load(Relaxed).is_null())
            // Acquire, with `put`: the links are written, and the blocks' last use is over.
            .map(|place| place.swap(ptr::null_mut(), Acquire));
        (taken.find(|first| !first.is_null())).map(|first| List::new(first, BATCH))
    }

    /// Gives the list back if there is no room.
    fn put(&self, full: List) -> Result<(), List> {
        let (empty, first) = (ptr::null_mut(), full.first.get());
        let mut vacant = self.0.iter().filter(|place| place.load(Relaxed).is_null());
        // Release: see `take`.
        match vacant.any(|place| (place.compare_exchange(empty, first, Release, Relaxed)).is_ok()) {
            true => Ok(()),
            false => Err(full),
        }
    }
}

#[cfg(not(tourbillon_loom))]
static DEPOTS: [Depot; CLASSES] =
    [const { Depot([const { AtomicPtr::new(ptr::null_mut()) }; DEPOT]) }; CLASSES];
#[cfg(tourbillon_loom)]
loom::lazy_static!(static ref DEPOTS: [Depot; CLASSES] = std::array::from_fn(|_| model::depot()););

/// One thread's lists for one class.
struct Magazines {
    class: Class,
    active: List,
    /// Full or empty.
    spare: List,
    /// How many more allocations pass the depot by, since it was empty at the last look.
    patience: Cell<usize>,
}

impl Magazines {
    #[inline]
    fn allocate(&self) -> Option<NonNull<u8>> {
        self.active.pop().or_else(|| self.reload())
    }

    #[cold]
    fn reload(&self) -> Option<NonNull<u8>> {
        let full = match self.spare.len.get() {
            0 if self.patience.replace(self.patience.get().saturating_sub(1)) > 0 => return None,
            0 => DEPOTS[self.class.0].take().or_else(|| {
                self.patience.set(BATCH);
                None
            })?,
            _ => self.spare.replace(List::empty()),
        };
        self.active.replace(full);
        self.active.pop()
    }

    /// # Safety
    ///
    /// As for [`List::push`].
    #[inline]
    unsafe fn deallocate(&self, memory: NonNull<u8>) {
        if self.active.len.get() == BATCH {
            self.unload();
        }
        // SAFETY: rule 6, by the caller's word.
        unsafe { self.active.push(memory) };
    }

    #[cold]
    fn unload(&self) {
        let older = self.spare.replace(self.active.replace(List::empty()));
        if older.len.get() == BATCH {
            if let Err(surplus) = DEPOTS[self.class.0].put(older) {
                // SAFETY: rule 6: these magazines hold only their own class.
                unsafe { surplus.release(self.class) };
            }
        }
    }
}

impl Drop for Magazines {
    fn drop(&mut self) {
        for list in [&self.active, &self.spare] {
            // SAFETY: rule 6: these magazines hold only their own class.
            unsafe { list.release(self.class) };
        }
    }
}

const fn magazines(class: usize) -> Magazines {
    Magazines {
        class: Class(class),
        active: List::empty(),
        spare: List::empty(),
        patience: Cell::new(0),
    }
}

std::thread_local! {
    static CACHE: [Magazines; CLASSES] = const {
        [magazines(0), magazines(1), magazines(2), magazines(3), magazines(4), magazines(5), magazines(6)]
    };
}

/// Memory for a task.
#[inline(always)]
pub(super) fn allocate(layout: Layout) -> NonNull<u8> {
    let class = Class::of(layout).filter(|_| IS_ENABLED);
    let cached = class.and_then(|class| CACHE.try_with(|cache| cache[class.0].allocate()).ok()?);
    cached.unwrap_or_else(|| {
        let layout = class.map_or(layout, Class::layout);
        assert!(layout.size() > 0);
        // SAFETY: rule 6 begins here, and the size is not zero.
        let memory = unsafe { alloc::alloc(layout) };
        NonNull::new(memory).unwrap_or_else(|| alloc::handle_alloc_error(layout))
    })
}

/// # Safety
///
/// `memory` came from [`allocate`] with this `layout`, and the caller gives it up.
#[inline(always)]
pub(super) unsafe fn deallocate(memory: NonNull<u8>, layout: Layout) {
    let class = Class::of(layout).filter(|_| IS_ENABLED);
    // SAFETY: rule 6: by the caller's word it is a block of this class.
    let keep = |class: Class| CACHE.try_with(|cache| unsafe { cache[class.0].deallocate(memory) });
    if class.is_none_or(|class| keep(class).is_err()) {
        // SAFETY: rule 6: `allocate` asked the allocator for this same layout.
        unsafe { sync::deallocate(memory, class.map_or(layout, Class::layout)) };
    }
}

/// Lets a model pass boxes through a real depot, as lists of one block.
#[cfg(tourbillon_loom)]
pub mod model {
    use super::*;

    pub(super) fn depot() -> super::Depot {
        super::Depot(std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())))
    }

    /// A depot of `T`s. It leaks those that are left in it.
    pub struct Depot<T>(super::Depot, std::marker::PhantomData<std::sync::Mutex<T>>);

    impl<T> Default for Depot<T> {
        fn default() -> Self {
            Self(depot(), Default::default())
        }
    }

    impl<T> Depot<T> {
        /// Returns whether there was room. If not, the value is leaked.
        pub fn put(&self, value: T) -> bool {
            let first = Box::into_raw(Box::new(value)).cast();
            self.0.put(List::new(first, BATCH)).is_ok()
        }

        /// Takes any value.
        pub fn take(&self) -> Option<T> {
            // SAFETY: rule 6: `put` made it from a box, and the exchange gave it to this thread.
            (self.0.take()).map(|list| *unsafe { Box::from_raw(list.first.get().cast()) })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// No other test makes tasks of the largest class in such numbers that the depot fills.
    #[test]
    fn blocks_that_one_cache_frees_reach_another_and_none_is_given_out_twice() {
        let class = Class(CLASSES - 1);
        let (freeing, allocating) = (magazines(class.0), magazines(class.0));
        for _ in 0..(DEPOT + 5) * BATCH {
            // SAFETY: rule 6: the size is not zero, and the block is of this class.
            unsafe { freeing.deallocate(NonNull::new(alloc::alloc(class.layout())).unwrap()) };
        }
        assert_eq!(
            freeing.active.len.get() + freeing.spare.len.get(),
            2 * BATCH
        );

        let blocks = Vec::from_iter(std::iter::from_fn(|| allocating.allocate()));
        assert!(blocks.len() >= BATCH);
        assert_eq!(HashSet::<_>::from_iter(&blocks).len(), blocks.len());
        for block in blocks {
            // SAFETY: rule 6: it has just been taken from these magazines.
            unsafe { allocating.deallocate(block) };
        }
    }
}
