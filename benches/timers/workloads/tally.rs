//! Counts runs without making the workers share a cache line.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::adapters::WORKERS;

/// A count for each worker. A shared one would cost more than some pools do.
static DONE: [CachePadded<AtomicUsize>; WORKERS] =
    [const { CachePadded::new(AtomicUsize::new(0)) }; WORKERS];
static WORKERS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static DONE_HERE: &'static AtomicUsize = &DONE[WORKERS_SEEN.fetch_add(1, Relaxed) % WORKERS];
}

/// The task that counts. It is zero-sized, like an empty closure.
#[inline]
pub fn count() {
    DONE_HERE.with(|done| done.fetch_add(1, Relaxed));
}

pub fn total() -> usize {
    DONE.iter().map(|done| done.load(Relaxed)).sum()
}
