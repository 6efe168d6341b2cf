//! Atomics and a mutex that make up for gaps in loom's own.
//!
//! **Stores are swaps.** Real memory gives all writes to a word one order, but loom leaves a store
//! unordered with an exchange that read the value before it, and then lets either one win. The price
//! is that a plain store continues a release sequence here, which it does not in C++20.
//!
//! **`SeqCst` accesses are ordered.** Loom treats them as `AcqRel`, and knows only `SeqCst` fences. So
//! each atomic keeps a [`History`], which refuses the stale values that C++20 forbids if the single
//! order of `SeqCst` operations is the one in which they ran. That adds no happens-before, so a model
//! notices when either the write or the load of a pair is too weak.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::{Arc, LockResult, TryLockResult};

use loom::sync::{MutexGuard, atomic};

// Loom runs all of a model's threads on one real thread, so they share this.
std::thread_local! {
    /// The time, which is counted in `SeqCst` fences.
    static NOW: Cell<u64> = const { Cell::new(0) };
}

loom::thread_local!(static THREAD: Arc<Thread> = Arc::default());

/// One thread's `SeqCst` fences. These atomics are not loom's, and only make it `Sync`.
#[derive(Default)]
struct Thread {
    last_fence: std::sync::atomic::AtomicU64,
    /// Loom cannot preempt a thread just before a fence. To make up for that, a fence counts only
    /// from the thread's next access, before which it can be preempted.
    is_fence_pending: std::sync::atomic::AtomicBool,
}

impl Thread {
    /// The thread that has just made an access.
    fn after_access() -> Arc<Self> {
        let thread = THREAD.try_with(Arc::clone).unwrap_or_default();
        if thread.is_fence_pending.swap(false, Relaxed) {
            NOW.set(NOW.get() + 1);
            thread.last_fence.store(NOW.get(), Relaxed);
        }
        thread
    }

    fn has_fenced_since(&self, time: u64) -> bool {
        self.last_fence.load(Relaxed) > time
    }
}

pub(crate) fn fence(order: Ordering) {
    if order == SeqCst {
        let _ = THREAD.try_with(|thread| thread.is_fence_pending.store(true, Relaxed));
    }
    atomic::fence(order);
}

struct Write {
    value: u64,
    writer: Arc<Thread>,
    time: u64,
    /// When a `SeqCst` access made it, or first read it on another thread.
    seq_cst_since: Option<u64>,
}

/// The writes to one atomic, oldest first. A load reads nothing older than a write if:
///
/// - the load is `SeqCst`, and so was the write or an earlier load of it;
/// - the load is `SeqCst`, and the writer has fenced since;
/// - the write or a load of it was `SeqCst`, and the loading thread has fenced since.
///
/// C++20 also counts the fences of other threads that happen between. So this may fail a model that
/// is right, but passes none for that reason.
struct History {
    initial: u64,
    writes: Vec<Write>,
}

impl History {
    fn new(initial: u64) -> Self {
        let writes = Vec::new();
        Self { initial, writes }
    }

    fn write(&mut self, value: u64, order: Ordering) {
        let writer = Thread::after_access();
        self.writes.push(Write {
            value,
            writer,
            time: NOW.get(),
            seq_cst_since: (order == SeqCst).then(|| NOW.get()),
        });
    }

    /// Returns whether a load may read `value`.
    fn read(&mut self, value: u64, order: Ordering) -> bool {
        let reader = Thread::after_access();
        let oldest = (self.writes.iter()).rposition(|write| match write.seq_cst_since {
            Some(time) => order == SeqCst || reader.has_fenced_since(time),
            None => order == SeqCst && write.writer.has_fenced_since(write.time),
        });
        if oldest.is_none() && value == self.initial {
            return true;
        }
        let readable = &mut self.writes[oldest.unwrap_or(0)..];
        let Some(write) = readable.iter_mut().find(|write| write.value == value) else {
            return false;
        };
        // A thread can read its own write before any other does.
        if order == SeqCst && !Arc::ptr_eq(&write.writer, &reader) {
            write.seq_cst_since.get_or_insert(NOW.get());
        }
        true
    }
}

/// One of loom's atomics, with its history. Loom switches threads only before an atomic operation,
/// so the two change in step.
pub(crate) struct Atomic<A> {
    inner: A,
    history: std::sync::Mutex<History>,
}

pub(crate) type AtomicBool = Atomic<atomic::AtomicBool>;
pub(crate) type AtomicU8 = Atomic<atomic::AtomicU8>;
pub(crate) type AtomicU32 = Atomic<atomic::AtomicU32>;
pub(crate) type AtomicU64 = Atomic<atomic::AtomicU64>;
pub(crate) type AtomicUsize = Atomic<atomic::AtomicUsize>;
pub(crate) type AtomicIsize = Atomic<atomic::AtomicIsize>;
pub(crate) type AtomicPtr<T> = Atomic<atomic::AtomicPtr<T>>;

impl<A> Atomic<A> {
    fn history(&self) -> std::sync::MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }
}

/// Methods that update a word, each with the value that it leaves there.
macro_rules! updates {
    ($value:ty: $($name:ident => $result:expr),*) => {$(
        pub(crate) fn $name(&self, value: $value, order: Ordering) -> $value {
            let old = self.inner.$name(value, order);
            let result: fn($value, $value) -> $value = $result;
            self.history().write(result(old, value) as u64, order);
            old
        }
    )*};
}

macro_rules! atomic {
    ($name:ident $(<$generic:ident>)?, $value:ty, $default:expr) => {
        impl$(<$generic>)? Default for $name$(<$generic>)? {
            fn default() -> Self {
                Self::new($default)
            }
        }

        #[allow(dead_code, reason = "every type has every method")]
        impl$(<$generic>)? $name$(<$generic>)? {
            pub(crate) fn new(value: $value) -> Self {
                Self {
                    inner: atomic::$name::new(value),
                    history: History::new(value as u64).into(),
                }
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                let value = self.inner.load(order);
                if self.history().read(value as u64, order) {
                    return value;
                }
                super::search::skip_repetition();
                // An exchange that fails reads the newest value.
                let newest = self.inner.compare_exchange(value, value, order, order);
                newest.expect_err("the newest value is never refused")
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.swap(value, order);
            }

            updates!($value: swap => |_, new| new);

            pub(crate) fn compare_exchange(
                &self,
                current: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let result = self.inner.compare_exchange(current, new, success, failure);
                match result {
                    Ok(_) => self.history().write(new as u64, success),
                    Err(newest) => _ = self.history().read(newest as u64, failure),
                }
                result
            }
        }
    };
}

macro_rules! integers {
    ($($name:ident: $value:ty),*) => {$(
        atomic!($name, $value, 0);

        #[allow(dead_code, reason = "every type has every method")]
        impl $name {
            updates!($value:
                fetch_add => <$value>::wrapping_add,
                fetch_sub => <$value>::wrapping_sub,
                fetch_min => Ord::min,
                fetch_max => Ord::max,
                fetch_and => |old, mask| old & mask,
                fetch_or => |old, mask| old | mask
            );
        }
    )*};
}

atomic!(AtomicBool, bool, false);
atomic!(AtomicPtr<T>, *mut T, ptr::null_mut());
integers!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize, AtomicIsize: isize);

/// A mutex that can be found locked. Loom switches threads only at an atomic operation, so with
/// none in a critical section a `try_lock` would always succeed.
#[derive(Default)]
pub(crate) struct Mutex<T> {
    inner: loom::sync::Mutex<T>,
    /// It orders nothing. It is the facade's, so that a fence before the lock counts by then.
    pause: AtomicBool,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            inner: loom::sync::Mutex::new(value),
            pause: Default::default(),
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
