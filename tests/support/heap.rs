//! A global allocator that counts, and knows when a thread is inside it.
//!
//! It counts for the whole process, and for each thread so that tests can run side by side.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Room for the library's process-wide cache, which stays under about 1 MiB, and for the harness.
pub const CACHE_ALLOWANCE: usize = 2 * MIB;

/// glibc's default for `M_MXFAST`.
const FAST_BIN: usize = 128;

// Relaxed throughout, so that counting gives the code under test no ordering.
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    // Constant and without a destructor, so a signal handler can read it at any time.
    static IN_ALLOCATOR: AtomicBool = const { AtomicBool::new(false) };
    static THREAD_BYTES: Cell<isize> = const { Cell::new(0) };
    static THREAD_ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static THREAD_SMALL_FREES: Cell<usize> = const { Cell::new(0) };
    static CALLS: Cell<Option<&'static AtomicUsize>> = const { Cell::new(None) };
}

/// From now on, adds each allocation and each free on this thread to `calls`.
pub fn count_calls_in(calls: &'static AtomicUsize) {
    CALLS.set(Some(calls));
}

/// The bytes that the whole process has allocated and not freed.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

/// The most that [`live_bytes`] has been since [`reset_peak`].
pub fn peak_bytes() -> usize {
    PEAK_BYTES.load(Relaxed)
}

pub fn reset_peak() {
    PEAK_BYTES.store(live_bytes(), Relaxed);
}

/// How often the whole process has allocated.
pub fn allocations() -> usize {
    ALLOCATIONS.load(Relaxed)
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn thread_bytes() -> isize {
    THREAD_BYTES.get()
}

/// How often this thread has allocated.
pub fn thread_allocations() -> usize {
    THREAD_ALLOCATIONS.get()
}

/// How many blocks this thread has freed that glibc would put in its fast bins. It merges all of those
/// in one later call, however many there are.
pub fn thread_small_frees() -> usize {
    THREAD_SMALL_FREES.get()
}

/// Whether this thread may hold one of the allocator's locks. Safe to call from a signal handler.
pub fn in_allocator() -> bool {
    IN_ALLOCATOR.with(|flag| flag.load(Relaxed))
}

#[track_caller]
pub fn assert_within(baseline: usize, allowance: usize) {
    let live = live_bytes();
    assert!(
        live <= baseline + allowance,
        "the heap grew from {baseline} to {live} bytes, and {allowance} more were allowed"
    );
}

fn flagged<T>(call: impl FnOnce() -> T) -> T {
    if let Some(calls) = CALLS.get() {
        calls.fetch_add(1, Relaxed);
    }
    IN_ALLOCATOR.with(|flag| {
        flag.store(true, Relaxed);
        // The fences keep the call between the stores, as this thread's signal handler sees them.
        compiler_fence(SeqCst);
        let result = call();
        compiler_fence(SeqCst);
        flag.store(false, Relaxed);
        result
    })
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        let block = flagged(|| unsafe { System.alloc(layout) });
        if !block.is_null() {
            let size = layout.size();
            PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(size, Relaxed) + size, Relaxed);
            ALLOCATIONS.fetch_add(1, Relaxed);
            THREAD_BYTES.set(THREAD_BYTES.get() + size as isize);
            THREAD_ALLOCATIONS.set(THREAD_ALLOCATIONS.get() + 1);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        THREAD_BYTES.set(THREAD_BYTES.get() - layout.size() as isize);
        THREAD_SMALL_FREES.set(THREAD_SMALL_FREES.get() + usize::from(layout.size() <= FAST_BIN));
        // SAFETY: `alloc` got this block from `System`, with this layout.
        flagged(|| unsafe { System.dealloc(block, layout) });
    }
}
