//! Hints about memory, for the processor, the allocator and AddressSanitizer. None changes what a
//! program does.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::hint::black_box;
use std::ptr::NonNull;

/// Starts to load the cache line at `address`, which may be any.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Takes a block that is about to be freed, and returns the block to free in its place.
///
/// glibc leaves freed blocks unsorted until the next allocation from their arena, which then sorts up
/// to 10,000: that took 10 ms after a spike. So this grows every 32nd block, which allocates from that
/// block's arena whichever thread it belongs to.
///
/// # Safety
///
/// `block` is from the global allocator, has this `layout`, and holds nothing that is used again.
pub(crate) unsafe fn tidy_heap(block: NonNull<u8>, layout: Layout) -> (NonNull<u8>, Layout) {
    const IS_GLIBC: bool = cfg!(all(target_os = "linux", target_env = "gnu"));
    const EVERY: u8 = 32;
    /// More than a block can usually gain from a free neighbour, which would need no allocation.
    const GROWN: usize = 32 << 10;
    std::thread_local!(static FREED: Cell<u8> = const { Cell::new(0) });

    if !IS_GLIBC || cfg!(tourbillon_loom) || FREED.replace((FREED.get() + 1) % EVERY) != EVERY - 1 {
        return (block, layout);
    }
    let grown = Layout::from_size_align(GROWN, layout.align()).expect("it is small");
    // SAFETY: rule 6 of `task`, by the caller's word. The new size makes a valid layout.
    let moved = black_box(unsafe { alloc::realloc(block.as_ptr(), layout, GROWN) });
    NonNull::new(moved).map_or((block, layout), |moved| (moved, grown))
}

/// Tells AddressSanitizer which blocks are free, so that it reports a task that is used after its end.
#[cfg(tourbillon_asan)]
pub(crate) mod asan {
    use std::ptr::NonNull;

    unsafe extern "C" {
        #[link_name = "__asan_poison_memory_region"]
        pub(crate) safe fn poison(memory: NonNull<u8>, size: usize);
        #[link_name = "__asan_unpoison_memory_region"]
        pub(crate) safe fn unpoison(memory: NonNull<u8>, size: usize);
    }
}

#[cfg(not(tourbillon_asan))]
pub(crate) mod asan {
    use std::ptr::NonNull;

    pub(crate) fn poison(_memory: NonNull<u8>, _size: usize) {}
    pub(crate) fn unpoison(_memory: NonNull<u8>, _size: usize) {}
}
