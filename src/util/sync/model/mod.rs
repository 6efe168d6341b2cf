//! Loom's side of the facade, which only `loom-tests` compiles.

mod atomic;
mod canary;
#[cfg(feature = "unfenced-pin")]
mod collector;
mod local;
mod queue;
mod search;
mod time;

use std::cell::Cell;
use std::{io, thread};

#[cfg(not(feature = "unfenced-pin"))]
pub(crate) use crossbeam_epoch::{Collector, Guard, LocalHandle};
pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::{Arc, MutexGuard, RwLock};
pub(crate) use loom::thread::JoinHandle;

pub(crate) use self::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Mutex, fence,
};
pub(crate) use self::canary::{Canary, deallocate};
#[cfg(feature = "unfenced-pin")]
pub(crate) use self::collector::{Collector, Guard, LocalHandle};
pub(crate) use self::local::{LocalKey, thread_local};
pub(crate) use self::queue::{ArrayQueue, SegQueue};
pub use self::search::{explore, stop_exploring};
pub use self::time::advance_clock;
pub(crate) use self::time::{Parker, is_time_real, now};

#[cfg(not(crossbeam_loom))]
compile_error!("without `--cfg crossbeam_loom` loom cannot see the epochs: run `cargo loom`");

/// Forgets the last execution of a model. Each one calls this first.
pub fn begin_execution() {
    RESIDENT_CHUNKS.set(None);
    ARE_HINTS_FRESH.set(false);
    search::reset();
    time::reset();
    canary::empty_graveyard();
}

pub(crate) const fn scaled(_real: usize, modelled: usize) -> usize {
    modelled
}

std::thread_local! {
    static RESIDENT_CHUNKS: Cell<Option<usize>> = const { Cell::new(None) };
    static ARE_HINTS_FRESH: Cell<bool> = const { Cell::new(false) };
}

/// Makes the wheels of this execution keep no chunk for good, so that all go through the epochs.
pub fn free_every_chunk() {
    RESIDENT_CHUNKS.set(Some(0));
}

/// Makes each read of a hint in this execution find the newest value. A thread can still be
/// preempted on either side of it, and so act on one that is out of date.
pub fn keep_hints_fresh() {
    ARE_HINTS_FRESH.set(true);
}

pub(crate) fn are_hints_fresh() -> bool {
    ARE_HINTS_FRESH.get()
}

pub(crate) fn resident_chunks(usual: usize) -> usize {
    RESIDENT_CHUNKS.get().unwrap_or(usual)
}

pub(crate) fn spawn(
    _builder: thread::Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body)
}

pub(crate) fn join(thread: JoinHandle<()>) -> thread::Result<()> {
    thread.join()
}

pub(crate) fn can_wait_for_threads() -> bool {
    true
}

pub(crate) fn are_other_threads_killed() -> bool {
    false
}

pub(crate) fn try_join(thread: JoinHandle<()>) -> Result<(), JoinHandle<()>> {
    Err(thread)
}
