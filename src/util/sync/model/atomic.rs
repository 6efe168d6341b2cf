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
/// A `SeqCst` update is followed by a fence, since loom treats the ordering itself as `AcqRel`. So a
/// model notices when that write is weakened, but not when the load after it is.
#[derive(Default)]
pub(crate) struct Coherent<A>(A);

pub(crate) type AtomicU8 = Coherent<atomic::AtomicU8>;
pub(crate) type AtomicU32 = Coherent<atomic::AtomicU32>;
pub(crate) type AtomicU64 = Coherent<atomic::AtomicU64>;
pub(crate) type AtomicUsize = Coherent<atomic::AtomicUsize>;
pub(crate) type AtomicPtr<T> = Coherent<atomic::AtomicPtr<T>>;

fn fenced<R>(order: Ordering, result: R) -> R {
    if order == SeqCst {
        fence(SeqCst);
    }
    result
}

macro_rules! coherent {
    ($value:ty $(, $update:ident)*) => {
        pub(crate) fn new(value: $value) -> Self {
            Self(value.into())
        }

        pub(crate) fn store(&self, value: $value, order: Ordering) {
            self.swap(value, order);
        }

        $(pub(crate) fn $update(&self, value: $value, order: Ordering) -> $value {
            fenced(order, self.0.$update(value, order))
        })*
    };
}

impl AtomicU8 {
    coherent!(u8);
}

impl AtomicU32 {
    coherent!(u32);
}

impl AtomicU64 {
    coherent!(u64, fetch_add, fetch_min, fetch_or);
}

impl AtomicUsize {
    coherent!(usize);
}

impl<T> AtomicPtr<T> {
    coherent!(*mut T);

    pub(crate) fn compare_exchange(
        &self,
        current: *mut T,
        new: *mut T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<*mut T, *mut T> {
        (self.0.compare_exchange(current, new, success, failure)).map(|old| fenced(success, old))
    }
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
