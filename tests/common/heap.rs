//! A global allocator that counts live bytes, knows when a thread is inside it, and can hold one up.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

pub const MIB: usize = 1 << 20;

/// Room for the library's process-wide cache, which stays under about 1 MiB, and for the harness.
pub const CACHE_ALLOWANCE: usize = 2 * MIB;

// Relaxed throughout, so that counting gives the code under test no ordering.
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    // Constant and without a destructor, so a signal handler can read it at any time.
    static IN_ALLOCATOR: AtomicBool = const { AtomicBool::new(false) };
    static INTERRUPTION: Cell<Option<Interruption>> = const { Cell::new(None) };
}

type Interruption = ManuallyDrop<Box<dyn FnMut()>>;

/// Runs `work`, and stops to call `interruption` each time that it allocates.
pub fn interrupting(interruption: impl FnMut() + 'static, work: impl FnOnce()) {
    INTERRUPTION.set(Some(ManuallyDrop::new(Box::new(interruption))));
    work();
    drop(INTERRUPTION.take().map(ManuallyDrop::into_inner));
}

/// The bytes that the whole process has allocated and not freed.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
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
        // Taken out for the call, which may allocate too.
        if let Some(mut interruption) = INTERRUPTION.take() {
            interruption();
            INTERRUPTION.set(Some(interruption));
        }
        // SAFETY: the caller's promises are the ones that `System` needs.
        let block = flagged(|| unsafe { System.alloc(layout) });
        if !block.is_null() {
            LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` got this block from `System`, with this layout.
        flagged(|| unsafe { System.dealloc(block, layout) });
    }
}
