//! Frees chunks once no thread can still be looking at them.
//!
//! A deferred call runs on whichever thread pins next, which may be in the middle of a `schedule`.
//! So it only raises a flag, and the thread that turns the wheel does the freeing.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_epoch::{Guard, LocalHandle};

use super::Wheel;
use super::slots::Unlinked;
use crate::util::sync::{Arc, AtomicBool, COLLECTOR, scaled, thread_local};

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

/// The two grace periods of wheel rule 4.
#[derive(Clone, Copy)]
enum Awaiting {
    Writers,
    Readers,
}

struct Generation {
    chunks: Vec<Unlinked>,
    awaiting: Awaiting,
    /// Raised once every thread that was pinned when this grace period began has unpinned.
    expired: Arc<AtomicBool>,
}

impl Generation {
    fn begin(chunks: Vec<Unlinked>, awaiting: Awaiting) -> Self {
        let expired = Arc::new(AtomicBool::new(false));
        let (flag, guard) = (expired.clone(), pin());
        // Release: see `has_expired`.
        guard.defer(move || flag.store(true, Release));
        // Out of this thread's own bag, since another may turn the wheel next.
        guard.flush();
        Self {
            chunks,
            awaiting,
            expired,
        }
    }

    fn has_expired(&self) -> bool {
        // Acquire, with the deferred store: what those threads did while pinned is over.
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
    open: Vec<Unlinked>,
    closed: VecDeque<Generation>,
}

impl Reclaimer {
    /// Takes a chunk that has been drained.
    pub(super) fn retire(&mut self, chunk: Unlinked) {
        self.open.push(chunk);
        if self.open.len() == GENERATION {
            let chunks = mem::take(&mut self.open);
            (self.closed).push_back(Generation::begin(chunks, Awaiting::Writers));
        }
    }

    /// Takes the oldest generation through its grace periods, as far as it can go.
    pub(super) fn collect(&mut self, wheel: &Wheel) {
        while let Some(oldest) = self.closed.front_mut() {
            for _ in 0..FLUSHES {
                if !oldest.has_expired() {
                    pin().flush();
                }
            }
            match oldest.awaiting {
                _ if !oldest.has_expired() => return,
                Awaiting::Writers => {
                    let chunks = mem::take(&mut oldest.chunks);
                    for chunk in &chunks {
                        wheel.shards[chunk.get().shard].unpublish(chunk);
                    }
                    self.closed.pop_front();
                    (self.closed).push_back(Generation::begin(chunks, Awaiting::Readers));
                }
                Awaiting::Readers => {
                    self.closed.pop_front();
                    return self.closed.shrink_to(2 * self.closed.len() + GENERATION);
                }
            }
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
