//! Leads from an overflow chunk's index to the chunk and to its link (wheel rule 3).
//!
//! It is a tree of three levels, so it grows by a page at a time. Links are never freed, so that a list
//! can be walked without a pin. A page of pointers is freed with its last chunk:
//!
//! 1. An inserter counts its chunk into the page, unless that count has fallen to zero. Zero is final,
//!    so then it installs a new page.
//! 2. The remover that brings the count to zero unlinks the page, if no inserter has replaced it, and
//!    retires it with the chunks.
//!
//! The models are in `loom-tests/models/memory.rs`.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::array;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::util::epoch::{self, Guard};
use crate::util::once_box::OnceBox;
use crate::util::stack::END;
use crate::util::sync::{self, AtomicPtr, AtomicU32, Canary, scaled};

const FAN_OUT: usize = scaled(512, 4);

struct Page<T> {
    canary: Canary,
    count: AtomicU32,
    chunks: [AtomicPtr<T>; FAN_OUT],
}

struct Leaf<T> {
    links: OnceBox<[AtomicU32; FAN_OUT]>,
    page: AtomicPtr<Page<T>>,
}

type Branch<T> = [OnceBox<T>; FAN_OUT];

pub(super) struct Directory<T: Send + Sync>(OnceBox<Branch<[Leaf<T>; FAN_OUT]>>);

/// What the directory no longer leads to. Dropping this leaks it.
pub(super) struct Unlinked<T> {
    chunks: Vec<NonNull<T>>,
    pages: Vec<NonNull<Page<T>>>,
}

// SAFETY: wheel rule 3: it owns the chunks, and the pages hold only atomics.
unsafe impl<T: Send> Send for Unlinked<T> {}

impl<T: Send + Sync> Directory<T> {
    pub(super) fn new() -> Self {
        Self(OnceBox::default())
    }

    pub(super) fn has_been_used(&self) -> bool {
        self.0.get().is_some()
    }

    #[inline]
    fn leaf(&self, index: usize) -> Option<&Leaf<T>> {
        let leaves = self.0.get()?.get(index / FAN_OUT / FAN_OUT)?.get()?;
        Some(&leaves[index / FAN_OUT % FAN_OUT])
    }

    /// The link of an index that has been inserted at some time.
    #[inline]
    pub(super) fn link(&self, index: usize) -> &AtomicU32 {
        let links = self.leaf(index).and_then(|leaf| leaf.links.get());
        &links.expect("links are never freed")[index % FAN_OUT]
    }

    /// The chunk at `index`, which stays for as long as the pin and the directory do.
    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<(NonNull<T>, Guard)> {
        let (leaf, pin) = (self.leaf(index)?, epoch::pin());
        // Acquire, with the store in `insert`: the chunk is initialised.
        let chunk = NonNull::new(leaf.page(&pin)?.chunks[index % FAN_OUT].load(Acquire))?;
        Some((chunk, pin))
    }

    /// Fills an index that is vacant, and that no other thread is filling.
    pub(super) fn insert(&self, index: usize, chunk: Box<T>) {
        let branch = (self.0).get_or_init(|| Box::new(array::from_fn(|_| OnceBox::default())));
        let leaves = branch[index / FAN_OUT / FAN_OUT]
            .get_or_init(|| Box::new(array::from_fn(|_| Leaf::new())));
        let leaf = &leaves[index / FAN_OUT % FAN_OUT];
        (leaf.links).get_or_init(|| Box::new(array::from_fn(|_| AtomicU32::new(END))));
        let pin = epoch::pin();
        // Release: see `get`.
        leaf.count_in(&pin).chunks[index % FAN_OUT].store(Box::into_raw(chunk), Release);
    }

    /// Vacates an index, unless it is vacant.
    pub(super) fn remove(&self, index: usize, unlinked: &mut Unlinked<T>) -> Option<()> {
        let (leaf, pin) = (self.leaf(index)?, epoch::pin());
        let last = leaf.load_page()?;
        // SAFETY: wheel rule 3: it was found under `pin`.
        let page = unsafe { Page::at(last, &pin) };
        let chunk = NonNull::new(page.chunks[index % FAN_OUT].swap(ptr::null_mut(), Relaxed))?;
        unlinked.chunks.push(chunk);
        if page.count.fetch_sub(1, Relaxed) == 1 {
            _ = (leaf.page).compare_exchange(last.as_ptr(), ptr::null_mut(), Relaxed, Relaxed);
            unlinked.pages.push(last);
        }
        Some(())
    }
}

impl<T> Leaf<T> {
    fn new() -> Self {
        Self {
            links: OnceBox::default(),
            page: AtomicPtr::new(ptr::null_mut()),
        }
    }

    #[inline]
    fn load_page(&self) -> Option<NonNull<Page<T>>> {
        // Acquire, with the exchange in `count_in`: the page is initialised.
        NonNull::new(self.page.load(Acquire))
    }

    #[inline]
    fn page<'a>(&'a self, pin: &'a Guard) -> Option<&'a Page<T>> {
        // SAFETY: wheel rule 3: it is found under `pin`.
        Some(unsafe { Page::at(self.load_page()?, pin) })
    }

    /// The page, with one more chunk counted. It repeats only when another thread has changed the leaf.
    fn count_in<'a>(&'a self, pin: &'a Guard) -> &'a Page<T> {
        let one_more = |count| (count > 0).then_some(count + 1);
        loop {
            let seen = self.load_page();
            // SAFETY: wheel rule 3: it was found under `pin`.
            let page = seen.map(|page| unsafe { Page::at(page, pin) });
            if let Some(page) = page {
                if page.count.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
                    return page;
                }
            }
            let fresh = NonNull::from(Box::leak(Box::new(Page {
                canary: Canary::new(),
                count: AtomicU32::new(1),
                chunks: array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
            })));
            let seen = seen.map_or(ptr::null_mut(), NonNull::as_ptr);
            // Release: see `load_page`.
            match (self.page).compare_exchange(seen, fresh.as_ptr(), Release, Relaxed) {
                // SAFETY: wheel rule 3: it has been installed under `pin`.
                Ok(_) => return unsafe { Page::at(fresh, pin) },
                // SAFETY: wheel rule 3: no other thread has seen it.
                Err(_) => unsafe { free(fresh) },
            }
        }
    }
}

impl<T> Page<T> {
    /// # Safety
    ///
    /// A leaf that outlives the result led to `page` after `_pin` began.
    #[inline]
    unsafe fn at(page: NonNull<Self>, _pin: &Guard) -> &Self {
        // SAFETY: wheel rule 3, by the caller's word.
        let page = unsafe { page.as_ref() };
        page.canary.check();
        page
    }
}

impl<T> Unlinked<T> {
    pub(super) fn new() -> Self {
        Self {
            chunks: Vec::new(),
            pages: Vec::new(),
        }
    }

    pub(super) fn chunks(&self) -> usize {
        self.chunks.len()
    }

    /// # Safety
    ///
    /// A grace period has passed since the last removal, or the directory has no other user.
    pub(super) unsafe fn free(self) {
        // SAFETY: wheel rule 3, by the caller's word.
        unsafe {
            self.chunks.into_iter().for_each(|chunk| free(chunk));
            self.pages.into_iter().for_each(|page| free(page));
        }
    }
}

/// # Safety
///
/// `boxed` came from a box, and no thread can reach it or is still using it.
unsafe fn free<T>(boxed: NonNull<T>) {
    // SAFETY: wheel rule 3, by the caller's word.
    unsafe {
        boxed.drop_in_place();
        sync::deallocate(boxed.cast(), Layout::new::<T>());
    }
}

impl<T> Drop for Leaf<T> {
    fn drop(&mut self) {
        let Some(page) = NonNull::new(self.page.load(Relaxed)) else {
            return;
        };
        // SAFETY: wheel rule 3: a leaf is dropped only with its wheel, and owns what it leads to.
        unsafe {
            let chunks = page.as_ref().chunks.iter();
            (chunks.filter_map(|chunk| NonNull::new(chunk.load(Relaxed))))
                .for_each(|chunk| free(chunk));
            free(page);
        }
    }
}

/// Lets a model use a directory with no wheel around it, whose fences would hide its orderings.
#[cfg(tourbillon_loom)]
pub mod model {
    use super::*;
    use crate::util::epoch::{Grace, GracePeriod};

    /// A real directory, of chunks that only watch for their misuse.
    pub struct Chunks(Directory<Canary>);

    /// A chunk that has been removed, and perhaps its page.
    pub struct Removed(Option<Unlinked<Canary>>, GracePeriod);

    impl Default for Chunks {
        fn default() -> Self {
            Self(Directory::new())
        }
    }

    impl Chunks {
        /// Adds a chunk.
        pub fn insert(&self, index: usize) {
            self.0.insert(index, Box::new(Canary::new()));
        }

        /// Uses the chunk, if there is one.
        pub fn touch(&self, index: usize) -> bool {
            // SAFETY: wheel rule 3: the pin is still held.
            let touch = |(chunk, _pin): (NonNull<Canary>, _)| unsafe { chunk.as_ref() }.check();
            self.0.get(index).map(touch).is_some()
        }

        /// Removes a chunk, and frees it unless a pin holds that up.
        pub fn remove(&self, index: usize) -> Removed {
            let mut unlinked = Unlinked::new();
            self.0.remove(index, &mut unlinked).expect("it is there");
            let mut removed = Removed(Some(unlinked), GracePeriod::begin());
            removed.try_free();
            removed
        }
    }

    impl Removed {
        fn try_free(&mut self) {
            if let Some(unlinked) = self.0.take_if(|_| self.1.poll() == Grace::Over) {
                // SAFETY: wheel rule 3: that grace period began after the removal.
                unsafe { unlinked.free() };
            }
        }

        /// Frees it, once no thread is pinned any more.
        pub fn free(mut self) {
            while self.0.is_some() {
                self.try_free();
                loom::thread::yield_now();
            }
        }
    }
}
