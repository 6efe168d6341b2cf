//! Watches the allocations that are freed by hand.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr;

use loom::cell::UnsafeCell;

std::thread_local! {
    /// Freed allocations keep their memory until the execution ends, so that a late use is seen.
    static GRAVEYARD: RefCell<Vec<(*mut u8, Layout)>> = const { RefCell::new(Vec::new()) };
}

/// Fails the model if its allocation is leaked, used after it is freed, or freed unordered with a use.
pub(crate) struct Canary {
    is_alive: UnsafeCell<bool>,
    _leak_check: loom::alloc::Track<()>,
}

impl Canary {
    pub(crate) fn new() -> Self {
        Self {
            is_alive: UnsafeCell::new(true),
            _leak_check: loom::alloc::Track::new(()),
        }
    }

    pub(crate) fn check(&self) {
        // SAFETY: `free` keeps the memory, and loom reports a write that races with this read.
        assert!(
            self.is_alive.with(|alive| unsafe { *alive }),
            "use after free"
        );
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        self.check();
        // SAFETY: loom reports any access that races with this write.
        self.is_alive.with_mut(|alive| unsafe { *alive = false });
    }
}

// SAFETY: loom checks each access to the cell.
unsafe impl Sync for Canary {}

pub(crate) fn free<T>(allocation: Box<T>) {
    let memory = Box::into_raw(allocation);
    // SAFETY: the box is ours, and only its canary is looked at again.
    unsafe { ptr::drop_in_place(memory) };
    GRAVEYARD.with_borrow_mut(|graves| graves.push((memory.cast(), Layout::new::<T>())));
}

pub(super) fn empty_graveyard() {
    for (memory, layout) in GRAVEYARD.take() {
        // SAFETY: `free` leaked this box, and the execution that could use it is over.
        unsafe { alloc::dealloc(memory, layout) };
    }
}
