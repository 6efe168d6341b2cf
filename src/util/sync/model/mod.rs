//! Loom's side of the facade, which only `loom-tests` compiles.

mod atomic;
mod canary;
mod local;
mod queue;
mod time;

use std::{io, thread};

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize, fence};
pub(crate) use loom::sync::{Arc, MutexGuard, RwLock};
pub(crate) use loom::thread::{JoinHandle, yield_now};

pub(crate) use self::atomic::{AtomicPtr, AtomicU8, AtomicU64, Mutex};
pub(crate) use self::canary::{Canary, free};
pub(crate) use self::local::{LocalKey, thread_local};
pub(crate) use self::queue::Queue;
pub use self::time::advance_clock;
pub(crate) use self::time::{Futex, Parker, now};

#[cfg(not(crossbeam_loom))]
compile_error!("without `--cfg crossbeam_loom` loom cannot see the epochs: run `cargo loom`");

/// Forgets the last execution of a model. Each one calls this first.
pub fn begin_execution() {
    time::reset();
    canary::empty_graveyard();
}

pub(crate) const fn scaled(_real: usize, modelled: usize) -> usize {
    modelled
}

loom::lazy_static! {
    pub(crate) static ref COLLECTOR: crossbeam_epoch::Collector = crossbeam_epoch::Collector::new();
}

/// Spinning adds only repeats of the same loads, so a modelled worker does none.
pub(crate) struct Backoff;

impl Backoff {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn is_completed(&self) -> bool {
        true
    }

    pub(crate) fn snooze(&self) {}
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

pub(crate) fn has_exited(_thread: &JoinHandle<()>) -> bool {
    false
}

pub(crate) fn sharpen_timed_waits() {}
