//! Atomics and a mutex that make up for gaps in loom's own.

use std::ops::Deref;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::{LockResult, TryLockResult};

use loom::sync::MutexGuard;
use loom::sync::atomic::{self, AtomicBool, fence};

/// An atomic that makes up for two gaps in loom.
///
/// Its stores are swaps. Real memory gives all writes to a word one order, but loom leaves a store
/// unordered with an exchange that read the value before it, and then lets either one win.
///
/// A `SeqCst` `fetch_or` is followed by a fence, since loom treats the ordering itself as `AcqRel`. So
/// a model notices when that write is weakened, but not when the load after it is.
#[derive(Default)]
pub(crate) struct Coherent<A>(A);

pub(crate) type AtomicU8 = Coherent<atomic::AtomicU8>;
pub(crate) type AtomicU64 = Coherent<atomic::AtomicU64>;
pub(crate) type AtomicPtr<T> = Coherent<atomic::AtomicPtr<T>>;

macro_rules! coherent {
    ($value:ty) => {
        pub(crate) fn new(value: $value) -> Self {
            Self(value.into())
        }

        pub(crate) fn store(&self, value: $value, order: Ordering) {
            self.swap(value, order);
        }
    };
}

impl AtomicU8 {
    coherent!(u8);
}

impl AtomicU64 {
    coherent!(u64);

    /// The one write that the source makes with `SeqCst`: a slot's mark.
    pub(crate) fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        let before = self.0.fetch_or(bits, order);
        if order == SeqCst {
            fence(SeqCst);
        }
        before
    }
}

impl<T> AtomicPtr<T> {
    coherent!(*mut T);
}

impl<A> Deref for Coherent<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

/// A mutex that can be found locked. Loom switches threads only at an atomic operation, so with
/// none in a critical section a `try_lock` would always succeed.
#[derive(Default)]
pub(crate) struct Mutex<T> {
    inner: loom::sync::Mutex<T>,
    /// It orders nothing.
    pause: AtomicBool,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            inner: loom::sync::Mutex::new(value),
            pause: AtomicBool::default(),
        }
    }

    pub(crate) fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        let guard = self.inner.lock();
        self.pause.swap(true, Relaxed);
        guard
    }

    pub(crate) fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        self.pause.swap(true, Relaxed);
        self.inner.try_lock()
    }
}
