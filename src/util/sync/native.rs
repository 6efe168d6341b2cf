//! The platform's side of the facade. `model` has the same items for loom.

use std::alloc::Layout;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::thread;
use std::time::Instant;

use crate::util::platform::exit;
use crate::util::platform::wait::{TimedWait, Wait};

pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
};
pub(crate) use std::sync::{Arc, Mutex, MutexGuard, RwLock};
pub(crate) use std::thread::JoinHandle;
pub(crate) use std::thread_local;

pub(crate) use crossbeam_epoch::{Collector, Guard, LocalHandle};
pub(crate) use crossbeam_queue::{ArrayQueue, SegQueue};

pub(crate) use exit::{are_other_threads_killed, can_wait_for_threads, try_join};

/// The size that users get. Loom takes the second, to reach the same edges in a few steps.
pub(crate) const fn scaled(real: usize, _modelled: usize) -> usize {
    real
}

/// How many chunks a wheel keeps for good. A model may ask for none, to explore freeing them.
pub(crate) fn resident_chunks(usual: usize) -> usize {
    usual
}

#[inline]
pub(crate) fn now() -> Instant {
    #[cfg(test)]
    if let Some(now) = crate::util::meter::virtual_now() {
        return now;
    }
    Instant::now()
}

/// False where a test has put a clock of its own behind [`now`].
pub(crate) fn is_time_real() -> bool {
    #[cfg(test)]
    if crate::util::meter::virtual_now().is_some() {
        return false;
    }
    true
}

/// Loom's interface to a cell, which tells it where each access begins and ends.
#[repr(transparent)]
pub(crate) struct UnsafeCell<T: ?Sized>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }
}

impl<T: ?Sized> UnsafeCell<T> {
    #[inline]
    pub(crate) fn with_mut<R>(&self, f: impl FnOnce(*mut T) -> R) -> R {
        f(self.0.get())
    }
}

/// A field of each allocation that is freed by hand. Under loom it reports leaks and late uses.
pub(crate) struct Canary;

impl Canary {
    pub(crate) fn new() -> Self {
        Self
    }

    #[inline]
    pub(crate) fn check(&self) {}
}

/// Frees memory that held a [`Canary`].
///
/// # Safety
///
/// As for [`std::alloc::dealloc`].
#[inline]
#[allow(unsafe_code)]
pub(crate) unsafe fn deallocate(memory: NonNull<u8>, layout: Layout) {
    // SAFETY: this function's own rule, by the caller's word.
    unsafe { std::alloc::dealloc(memory.as_ptr(), layout) };
}

/// Lets one thread sleep until another, which takes no lock, tells it to go on.
///
/// The thread's own token would not do: a user's code on that thread may consume it, and it is gone
/// before the last destructors run.
pub(crate) struct Parker {
    state: AtomicU32,
    timed: TimedWait,
}

impl Default for Parker {
    fn default() -> Self {
        Self {
            state: AtomicU32::new(Self::AWAKE),
            timed: TimedWait::default(),
        }
    }
}

impl Parker {
    /// `atomic-wait` has no timeout, so a thread that needs one sleeps in another way.
    const PARKED_TIMED: u32 = 0;
    const PARKED: u32 = 1;
    const AWAKE: u32 = 2;
    const NOTIFIED: u32 = 3;

    /// Sleeps until notified or until `until`. One thread at a time calls it.
    pub(crate) fn park(&self, until: Option<Instant>) {
        let parked = until.map_or(Self::PARKED, |_| Self::PARKED_TIMED);
        // An `unpark` from here on finds this thread parked, or stays in the state.
        let _ = (self.state).compare_exchange(Self::AWAKE, parked, Relaxed, Relaxed);
        while self.state.load(Relaxed) == parked {
            match until.map(|until| until.saturating_duration_since(now())) {
                None => atomic_wait::wait(&self.state, parked),
                Some(left) if left.is_zero() => break,
                Some(left) => self.timed.wait(&self.state, left),
            }
        }
        // AcqRel, with `unpark`: this sees what was written before each one that it consumes.
        self.state.swap(Self::AWAKE, AcqRel);
    }

    pub(crate) fn unpark(&self) {
        // AcqRel: see `park`.
        match self.state.swap(Self::NOTIFIED, AcqRel) {
            Self::PARKED => atomic_wait::wake_one(&self.state),
            Self::PARKED_TIMED => self.timed.wake(&self.state),
            _ => {}
        }
    }
}

pub(crate) fn spawn(
    builder: thread::Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    builder.spawn(body)
}

/// Waits for `thread` to exit, unless it is this one. Returns what it panicked with, if it did.
pub(crate) fn join(thread: JoinHandle<()>) -> thread::Result<()> {
    if exit::is_current(&thread) {
        return Ok(());
    }
    thread.join()
}
