//! The memory that tasks are made in: pages of up to 63 equal blocks, from the global allocator.
//!
//! A page has one word, with a bit for each block that is free and one for its *listing*, the right to
//! put the page on a [`List`]. Whoever clears a bit holds what it stands for (rule 6), and so keeps the
//! page alive. Whoever would set the last bit frees the page instead.
//!
//! A thread holds blocks of two pages for each size: the page that it is using up, and the one that it
//! last freed a block of. So as a rule neither making nor freeing a task needs an atomic update. A page
//! is listed once a quarter of it is free, and a thread takes a listed page before it makes a new one.
//!
//! Under loom and AddressSanitizer tasks bypass all but a [`Reserve`]'s pages, so that each has a
//! lifetime of its own which the checker can see. The models are in `loom-tests/models/pages.rs`.

#![allow(unsafe_code)]

#[cfg(any(test, tourbillon_loom))]
pub mod model;
mod reserve;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub(crate) use self::reserve::Reserve;
use super::{Header, Periodic};
use crate::util::platform::{asan, prefetch, tidy_heap};
use crate::util::sync::{self, AtomicPtr, AtomicU64, AtomicUsize, Canary, Update, scaled};
use crate::util::table::Table;

const IS_ENABLED: bool = !cfg!(any(tourbillon_loom, tourbillon_asan));

/// The most that one surviving task keeps from being freed.
const PAGE_BYTES: usize = 4096;
/// A page's blocks are of one of so many sizes, in steps of eight bytes: up to 256.
const SIZES: usize = 33;
const LISTING: u64 = 1 << 63;

#[repr(C, align(16))]
struct Page {
    canary: Canary,
    /// Each update releases and acquires, so a block's last use comes before its next, and every use
    /// of the page before its end.
    free: AtomicU64,
    /// Where on its [`List`] the page was last put, or its number in its [`Reserve`].
    place: AtomicUsize,
}

/// The size of a page's blocks, and how many it has.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    blocks: usize,
}

impl Size {
    /// The largest task whose closure fits in 32 bytes is a periodic one.
    const RESERVED: Self = Self::new(
        size_of::<Header<()>>().next_multiple_of(align_of::<Page>())
            + size_of::<Periodic<[u128; 2]>>().next_multiple_of(align_of::<Page>())
            + scaled(0, 64),
    );

    #[inline(always)]
    fn of(task: Layout) -> Self {
        Self::new(task.size().next_multiple_of(8))
    }

    #[inline(always)]
    const fn new(bytes: usize) -> Self {
        let fitting = (PAGE_BYTES - size_of::<Page>()) / bytes;
        let blocks = scaled(if fitting < 63 { fitting } else { 63 }, 2);
        Self { bytes, blocks }
    }

    #[inline(always)]
    fn offset(self, block: usize) -> usize {
        size_of::<Page>() + block * self.bytes
    }

    fn all_blocks(self) -> u64 {
        (1 << self.blocks) - 1
    }

    fn page(self) -> Layout {
        Layout::from_size_align(self.offset(self.blocks), align_of::<Page>()).expect("it is small")
    }
}

/// Where a task's memory came from: which block of its page it is, and whose page that is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Source(pub(super) u8);

impl Source {
    pub(super) const BITS: u32 = 7;
    /// It is an allocation of its own. The blocks of a reserve's page count from the number after.
    const ALONE: Self = Self(63);
}

/// Some of one page's bits, and so what they stand for. The page may be gone if there are none.
#[derive(Clone, Copy)]
struct Held {
    page: *mut Page,
    bits: u64,
}

impl Held {
    const NOTHING: Self = Self {
        page: ptr::null_mut(),
        bits: 0,
    };

    /// Every block of a new page.
    fn new_page(size: Size) -> Option<Self> {
        // SAFETY: rule 6 begins here, and the size is not zero.
        let page = NonNull::new(unsafe { alloc::alloc(size.page()) })?.cast();
        let fields = Page {
            canary: Canary::new(),
            free: AtomicU64::new(LISTING),
            place: AtomicUsize::new(0),
        };
        // SAFETY: rule 6: the memory is this thread's, and begins with room for a `Page`.
        unsafe { page.write(fields) };
        let (page, bits) = (page.as_ptr(), size.all_blocks());
        Some(Self { page, bits })
    }

    /// # Safety
    ///
    /// `memory` is that `block` of a page of this `size`, and the caller gives it up.
    #[inline(always)]
    unsafe fn block(memory: NonNull<u8>, block: u8, size: Size) -> Self {
        // SAFETY: rule 6, by the caller's word: the page begins so far before the block.
        let page = unsafe { memory.sub(size.offset(block.into())) };
        let (page, bits) = (page.cast().as_ptr(), 1 << block);
        Self { page, bits }
    }

    /// The memory and the number of the first block, which the caller takes over, and the rest.
    #[inline(always)]
    fn split(self, size: Size) -> Option<(NonNull<u8>, u8, Self)> {
        let (bits, block) = (
            self.bits & self.bits.checked_sub(1)?,
            self.bits.trailing_zeros(),
        );
        // SAFETY: rule 6: the block is held, so the page is there, and the block lies within it.
        let memory = unsafe { NonNull::new_unchecked(self.page).byte_add(size.offset(block as _)) };
        Some((memory.cast(), block as u8, Self { bits, ..self }))
    }

    /// Gives the bits back, and frees the page if they were its last. It repeats only when another
    /// thread has changed the page.
    ///
    /// # Safety
    ///
    /// The page is of this `size`, `list` is the one for such pages, and `self` is not used again.
    unsafe fn release(mut self, size: Size, list: &List) {
        let all = size.all_blocks() | LISTING;
        while self.bits != 0 {
            // SAFETY: rule 6: a bit is held until the exchange below, after which this is not used.
            let Page { canary, free, .. } = unsafe { &*self.page };
            canary.check();
            let before = free.load(Acquire);
            let after = before | self.bits;
            if after == all {
                // SAFETY: rule 6: every bit is free or is held here.
                return unsafe { free_page(self.page, size) };
            }
            // SAFETY: rule 6: a bit is still held.
            if after | LISTING == all && unsafe { list.remove(self.page) } {
                self.bits |= LISTING;
                continue;
            }
            let is_worth_listing =
                after & LISTING != 0 && (after - LISTING).count_ones() as usize * 4 >= size.blocks;
            let kept = if is_worth_listing { LISTING } else { 0 };
            if (free.compare_exchange(before, after - kept, AcqRel, Relaxed)).is_ok() {
                // SAFETY: rule 6: the listing is held.
                (kept != 0).then(|| unsafe { list.push(self.page) });
                return;
            }
        }
    }
}

/// # Safety
///
/// The page is of this `size`, and nobody else holds any of its bits.
unsafe fn free_page(page: *mut Page, size: Size) {
    // SAFETY: rule 6 ends here, by the caller's word. `new_page` allocated it with this layout.
    unsafe {
        page.drop_in_place();
        let (memory, layout) = tidy_heap(NonNull::new_unchecked(page).cast(), size.page());
        sync::deallocate(memory, layout);
    }
}

/// Pages with free blocks, as a stack in an array, so that one can be taken out of the middle. A place
/// that names a page holds its listing.
#[derive(Default)]
struct List {
    /// Only a hint. A race can leave a page above it, until later ones are pushed.
    top: AtomicUsize,
    places: Table<AtomicPtr<Page>>,
}

impl List {
    /// How many empty places one pop passes over.
    const LOOKS: usize = 64;

    /// # Safety
    ///
    /// The caller holds the page's listing, and gives it up.
    unsafe fn push(&self, page: *mut Page) {
        loop {
            let index = self.top.fetch_add(1, Relaxed);
            // SAFETY: rule 6: the listing is held until the exchange below.
            let fields = unsafe { &*page };
            fields.place.store(index, Relaxed);
            fields.canary.check();
            let place = self.places.get_or_grow(index);
            // Release, with `pop` and `remove`: the listing passes on as a block does.
            if (place.compare_exchange(ptr::null_mut(), page, Release, Relaxed)).is_ok() {
                return;
            }
        }
    }

    /// A page, whose listing the caller then holds.
    fn pop(&self) -> Option<NonNull<Page>> {
        (0..Self::LOOKS)
            .map_while(|_| {
                let top = self
                    .top
                    .update_if(Relaxed, Relaxed, |top| top.checked_sub(1));
                Some(self.places.get(top.ok()? - 1))
            })
            // Acquire: see `push`.
            .find_map(|place| NonNull::new(place?.swap(ptr::null_mut(), Acquire)))
    }

    /// Returns whether the page was here. If so, the caller now holds its listing.
    ///
    /// # Safety
    ///
    /// The caller holds one of the page's bits.
    unsafe fn remove(&self, page: *mut Page) -> bool {
        // SAFETY: rule 6, by the caller's word.
        let place = self.places.get(unsafe { &*page }.place.load(Relaxed));
        // Acquire: see `push`.
        place.is_some_and(|at| {
            (at.compare_exchange(page, ptr::null_mut(), Acquire, Relaxed)).is_ok()
        })
    }

    /// Every free block of a page from this list, or of a new one.
    #[cold]
    fn refill(&self, size: Size) -> Held {
        let listed = self.pop().map(|page| {
            // SAFETY: rule 6: the listing is held, and is swapped for the blocks that it was taken for.
            let bits = unsafe { page.as_ref() }.free.swap(LISTING, AcqRel);
            let page = page.as_ptr();
            Held { page, bits }
        });
        (listed.or_else(|| Held::new_page(size)))
            .unwrap_or_else(|| alloc::handle_alloc_error(size.page()))
    }
}

#[cfg(not(tourbillon_loom))]
static LISTS: [crossbeam_utils::CachePadded<List>; SIZES] = [const {
    crossbeam_utils::CachePadded::new(List {
        top: AtomicUsize::new(0),
        places: Table::empty(),
    })
}; SIZES];
#[cfg(tourbillon_loom)]
loom::lazy_static!(static ref LISTS: [List; SIZES] = std::array::from_fn(|_| List::default()););

/// The free blocks of one size that one thread holds.
struct Stock {
    fresh: Cell<Held>,
    freed: Cell<Held>,
}

impl Stock {
    const fn new() -> Self {
        Self {
            fresh: Cell::new(Held::NOTHING),
            freed: Cell::new(Held::NOTHING),
        }
    }

    #[inline(always)]
    fn take(&self, size: Size, list: &List) -> (NonNull<u8>, u8) {
        let held = [&self.freed, &self.fresh][usize::from(self.freed.get().bits == 0)];
        let first = held
            .get()
            .split(size)
            .or_else(|| list.refill(size).split(size));
        let (memory, block, rest) = first.expect("a page is listed only with free blocks");
        held.set(rest);
        (memory, block)
    }

    /// # Safety
    ///
    /// As for [`Held::release`], with the `size` and the `list` that this stock is for.
    #[inline(always)]
    unsafe fn put(&self, Held { page, mut bits }: Held, size: Size, list: &List) {
        let last = self.freed.get();
        let is_elsewhere = last.bits != 0 && last.page != page;
        if !is_elsewhere {
            bits |= last.bits;
        }
        self.freed.set(Held { page, bits });
        if is_elsewhere {
            // A thread that only frees is about to do the same with this page.
            prefetch(page);
            // SAFETY: rule 6, by the caller's word. The stock no longer has these bits.
            unsafe { last.release(size, list) };
        }
    }

    /// # Safety
    ///
    /// As for [`Self::put`].
    unsafe fn clear(&self, size: Size, list: &List) {
        for held in [&self.fresh, &self.freed] {
            // SAFETY: rule 6, by the caller's word. The stock no longer has these bits.
            unsafe { held.replace(Held::NOTHING).release(size, list) };
        }
    }
}

struct Stocks([Stock; SIZES]);

impl Drop for Stocks {
    fn drop(&mut self) {
        for (index, stock) in self.0.iter().enumerate().skip(1) {
            // SAFETY: rule 6: a stock and a list are for the size that their index stands for.
            unsafe { stock.clear(Size::new(index * 8), &LISTS[index]) };
        }
    }
}

std::thread_local! {
    static STOCKS: Stocks = const { Stocks([const { Stock::new() }; SIZES]) };
}

/// Memory for a task, from `reserve` if it fits there.
#[inline(always)]
pub(super) fn allocate(task: Layout, reserve: Option<&Reserve>) -> (NonNull<u8>, Source) {
    let (size, is_aligned) = (Size::of(task), task.align() <= align_of::<Page>());
    let reserve = reserve.filter(|_| is_aligned && size.bytes <= Size::RESERVED.bytes);
    if let Some((memory, block)) = reserve.and_then(Reserve::take) {
        asan::unpoison(memory, task.size());
        return (memory, Source(Source::ALONE.0 + 1 + block));
    }
    if IS_ENABLED && is_aligned && size.bytes / 8 < SIZES {
        let take = |stocks: &Stocks| stocks.0[size.bytes / 8].take(size, &LISTS[size.bytes / 8]);
        if let Ok((memory, block)) = STOCKS.try_with(take) {
            return (memory, Source(block));
        }
    }
    // SAFETY: rule 6 begins here, and a task has a header, so the size is not zero.
    let memory = NonNull::new(unsafe { alloc::alloc(task) });
    (
        memory.unwrap_or_else(|| alloc::handle_alloc_error(task)),
        Source::ALONE,
    )
}

/// # Safety
///
/// [`allocate`] gave `memory` and `source` for this `task` and `reserve`, and the caller gives it up.
#[inline(always)]
pub(super) unsafe fn deallocate<'a>(
    (memory, source): (NonNull<u8>, Source),
    task: Layout,
    reserve: impl FnOnce() -> Option<&'a Reserve>,
) {
    let size = Size::of(task);
    // SAFETY: rule 6, by the caller's word: each arm undoes what `allocate` did for its source.
    unsafe {
        match source.0.checked_sub(Source::ALONE.0) {
            None => {
                let (held, list) = (Held::block(memory, source.0, size), &LISTS[size.bytes / 8]);
                let put = STOCKS.try_with(|stocks| stocks.0[size.bytes / 8].put(held, size, list));
                put.unwrap_or_else(|_| held.release(size, list));
            }
            Some(0) => sync::deallocate(memory, task),
            Some(number) => {
                asan::poison(memory, Size::RESERVED.bytes);
                let held = Held::block(memory, number - 1, Size::RESERVED);
                reserve().expect("a task keeps its reserve").put(held);
            }
        }
    }
}
