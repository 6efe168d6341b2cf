//! The pages that `Builder::preallocate` sets aside.
//!
//! They stay until the scheduler and its last task have gone, and no thread keeps their free blocks.
//! So that every thread can reach every block, a page with free blocks is always listed or current.
//! A [`List`](super::List) may overlook a page, so these are listed on an [`IndexStack`].

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crossbeam_utils::CachePadded;

use super::{Held, LISTING, PAGE_BYTES, Page, Size, free_page};
use crate::util::OutOfMemory;
use crate::util::platform::asan;
use crate::util::shard::{ShardCount, Sharded};
use crate::util::stack::{END, IndexStack};
use crate::util::sync::{AtomicU32, Update, scaled};

/// A page, which is freed with this, and its link on the stack.
struct Owned {
    page: NonNull<Page>,
    link: AtomicU32,
}

// SAFETY: rule 6: a page's fields are atomic, and its blocks are reached only through their bits.
unsafe impl Send for Owned {}
// SAFETY: rule 6, as for `Send`.
unsafe impl Sync for Owned {}

impl Owned {
    fn fields(&self) -> &Page {
        // SAFETY: rule 6: a reserve's pages live as long as it does.
        unsafe { self.page.as_ref() }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // An allocator may read or write what it is given back.
        asan::unpoison(self.page.cast(), Size::RESERVED.page().size());
        // SAFETY: rule 6: each task keeps its reserve alive, so none is left.
        unsafe { free_page(self.page.as_ptr(), Size::RESERVED) };
    }
}

pub(crate) struct Reserve {
    pages: Vec<Owned>,
    /// The number of the page that each shard takes its blocks from, or [`END`].
    current: Sharded<CachePadded<AtomicU32>>,
    listed: IndexStack,
}

impl Reserve {
    pub(crate) fn new(tasks: usize, shards: ShardCount) -> Result<Self, OutOfMemory> {
        const { assert!(Size::RESERVED.blocks < 63) };
        // A thread that is in the middle of a call may have one page out of the others' sight.
        let count = tasks.div_ceil(Size::RESERVED.blocks) + scaled(shards.get(), 0);
        // Asked for at once, an impossible amount fails before any of it has been touched.
        Vec::<[u8; PAGE_BYTES]>::new().try_reserve_exact(count)?;
        let mut reserve = Self {
            pages: Vec::new(),
            current: Sharded::new(shards, |_| AtomicU32::new(END).into()),
            listed: IndexStack::default(),
        };
        reserve.pages.try_reserve_exact(count)?;
        for number in 0..u32::try_from(count).map_err(|_| OutOfMemory)? {
            let held = Held::new_page(Size::RESERVED).ok_or(OutOfMemory)?;
            let (blocks, _, _) = held.split(Size::RESERVED).expect("a page has blocks");
            let bytes = Size::RESERVED.bytes * Size::RESERVED.blocks;
            // SAFETY: rule 6: every block is held. Not zeroes, which need not touch the memory.
            unsafe { blocks.write_bytes(1, bytes) };
            asan::poison(blocks, bytes);
            let owned = Owned {
                page: NonNull::new(held.page).expect("it has been allocated"),
                link: AtomicU32::new(END),
            };
            owned.fields().place.store(number as usize, Relaxed);
            reserve.pages.push(owned);
            reserve.give_back(number, held.bits);
        }
        Ok(reserve)
    }

    /// The memory of a free block, and its number in its page.
    pub(super) fn take(&self) -> Option<(NonNull<u8>, u8)> {
        let pop = || self.listed.pop(|number| &self.pages[number as usize].link);
        // It repeats only for a page that other threads have used up.
        loop {
            if let Some(taken) = self.claim(self.current.local()) {
                return Some(taken);
            }
            let next = match pop() {
                Some(next) => next,
                None => match self.current.iter().find_map(|other| self.claim(other)) {
                    // Other threads may have used up the current pages, and listed others meanwhile.
                    None => pop()?,
                    taken => return taken,
                },
            };
            // Before the swap: another thread of this shard may replace the page at once, and needs
            // the listing to put it back on the stack.
            let free = &self.pages[next as usize].fields().free;
            free.fetch_or(LISTING, Relaxed);
            // AcqRel, with itself: the thread that replaces the page finds its listing and its blocks.
            match self.current.local().swap(next, AcqRel) {
                END => {}
                replaced => self.give_back(replaced, 0),
            }
        }
    }

    fn claim(&self, current: &AtomicU32) -> Option<(NonNull<u8>, u8)> {
        let owned = self.pages.get(current.load(Relaxed) as usize)?;
        let (page, free) = (owned.page.as_ptr(), &owned.fields().free);
        let without_first = |bits: u64| (bits & !LISTING != 0).then(|| bits & (bits - 1));
        // AcqRel: see `Page::free`.
        let bits = free.update_if(AcqRel, Relaxed, without_first).ok()?;
        let (memory, block, _) = Held { page, bits }.split(Size::RESERVED)?;
        Some((memory, block))
    }

    /// # Safety
    ///
    /// The page is this reserve's, and `held` is not used again.
    pub(super) unsafe fn put(&self, held: Held) {
        // SAFETY: rule 6, by the caller's word: a reserve's pages live as long as it does.
        let number = unsafe { &*held.page }.place.load(Relaxed);
        self.give_back(number as u32, held.bits);
    }

    /// Frees the `blocks`, and lists the page if it has free ones and nobody else has done so.
    fn give_back(&self, number: u32, blocks: u64) {
        let owned = &self.pages[number as usize];
        let give = |bits: u64| Some((bits | blocks) & !LISTING).filter(|&free| free != 0);
        // AcqRel: see `Page::free`.
        let before = owned.fields().free.update_if(AcqRel, Relaxed, give);
        if before.is_ok_and(|before| before & LISTING != 0) {
            self.listed.push(number, &owned.link);
        }
    }
}
