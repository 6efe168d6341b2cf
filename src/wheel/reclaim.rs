//! Frees chunks once no thread can still be looking at them.
//!
//! A deferred call runs on whichever thread pins next, which may be in the middle of a `schedule`.
//! So it only raises a flag, and the thread that turns the wheel does the freeing.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_epoch::{Guard, LocalHandle};

use super::slots::Unreachable;
use crate::sync::{Arc, AtomicBool, COLLECTOR, scaled, thread_local};

/// How many chunks share a grace period: 32 KiB, which is also the most that is kept while idle.
const GENERATION: usize = scaled(64, 3);
/// The epoch must advance twice before a deferred call runs, and each flush advances it once.
const FLUSHES: usize = 3;

/// Keeps every chunk that this thread can find from being freed, until the guard is dropped.
#[inline]
pub(super) fn pin() -> Guard {
    thread_local! {
        static HANDLE: LocalHandle = COLLECTOR.register();
    }
    // The destructor of another thread-local may call in after this one's has run.
    (HANDLE.try_with(LocalHandle::pin)).unwrap_or_else(|_| COLLECTOR.register().pin())
}

struct Generation {
    chunks: Vec<Unreachable>,
    /// Raised once every thread that was pinned when the generation closed has unpinned.
    expired: Arc<AtomicBool>,
}

impl Generation {
    fn has_expired(&self) -> bool {
        // Acquire, with the deferred store: those threads' uses of the chunks are over.
        self.expired.load(Acquire)
    }
}

/// What is left to free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Garbage {
    Little,
    Freeable,
    /// A thread has stayed pinned: it was preempted in the middle of a call.
    HeldUp,
}

#[derive(Default)]
pub(super) struct Reclaimer {
    open: Vec<Unreachable>,
    closed: VecDeque<Generation>,
}

impl Reclaimer {
    pub(super) fn retire(&mut self, chunk: Unreachable) {
        self.open.push(chunk);
        if self.open.len() < GENERATION {
            return;
        }
        let expired = Arc::new(AtomicBool::new(false));
        self.closed.push_back(Generation {
            chunks: mem::take(&mut self.open),
            expired: expired.clone(),
        });
        let guard = pin();
        // Release: see `has_expired`.
        guard.defer(move || expired.store(true, Release));
        // Out of this thread's own bag, since another may turn the wheel next.
        guard.flush();
    }

    /// Frees the oldest generation, if it can be.
    pub(super) fn collect(&mut self) {
        let Some(oldest) = self.closed.front_mut() else {
            return;
        };
        for _ in 0..FLUSHES {
            if !oldest.has_expired() {
                pin().flush();
            }
        }
        if oldest.has_expired() {
            oldest.chunks.clear();
            self.closed.pop_front();
            self.closed.shrink_to(2 * self.closed.len() + GENERATION);
        }
    }

    pub(super) fn garbage(&self) -> Garbage {
        match self.closed.front() {
            None => Garbage::Little,
            Some(oldest) if oldest.has_expired() => Garbage::Freeable,
            Some(_) => Garbage::HeldUp,
        }
    }
}
