//! Watches the allocations that are freed by hand.
//!
//! The access rule is that memory stays until the execution ends, and that loom checks every access.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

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
        // SAFETY: the access rule: the graveyard keeps the memory, and loom reports a write that races with this read.
        assert!(
            self.is_alive.with(|alive| unsafe { *alive }),
            "use after free"
        );
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        self.check();
        // SAFETY: the access rule: loom reports any access that races with this write.
        self.is_alive.with_mut(|alive| unsafe { *alive = false });
    }
}

// SAFETY: the access rule: loom checks each access to the cell.
unsafe impl Sync for Canary {}

/// # Safety
///
/// As for [`alloc::dealloc`].
pub(crate) unsafe fn deallocate(memory: NonNull<u8>, layout: Layout) {
    GRAVEYARD.with_borrow_mut(|graves| graves.push((memory.as_ptr(), layout)));
}

pub(super) fn empty_graveyard() {
    for (memory, layout) in GRAVEYARD.take() {
        // SAFETY: the access rule: `deallocate` was given this memory, and the execution that could use it is over.
        unsafe { alloc::dealloc(memory, layout) };
    }
}
