//! Loom's side of the facade, which only `loom-tests` compiles.
//!
//! Loom has no clock and no timed wait. Here time stands still until a model calls
//! [`advance_clock`], which is also the only thing that ends a timed wait.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::{LockResult, TryLockResult};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use loom::sync::{Condvar, atomic};
use loom::thread::AccessError;

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize, fence};
pub(crate) use loom::sync::{Arc, MutexGuard, RwLock};
pub(crate) use loom::thread::{JoinHandle, yield_now};

#[cfg(not(crossbeam_loom))]
compile_error!("without `--cfg crossbeam_loom` loom cannot see the epochs: run `cargo loom`");

macro_rules! modelled_thread_local {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;) => {
        static $name: $crate::sync::LocalKey<$type> = $crate::sync::LocalKey(|| $value);
    };
}
pub(crate) use modelled_thread_local as thread_local;

/// A thread-local. Loom's own are destroyed in random order, so a model could not be replayed.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

impl<T> LocalKey<T> {
    pub(crate) fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        loom::thread_local!(static LOCALS: RefCell<Vec<(usize, Rc<dyn Any>)>> = RefCell::default());
        let key = ptr::from_ref(self).addr();
        LOCALS.try_with(|locals| {
            if locals.borrow().iter().all(|(other, _)| *other != key) {
                let value = Rc::new(self.0());
                locals.borrow_mut().push((key, value));
            }
            let found = (locals.borrow().iter())
                .find(|(other, _)| *other == key)
                .cloned();
            f(found.unwrap().1.downcast_ref().unwrap())
        })
    }

    pub(crate) fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.try_with(f).unwrap()
    }
}

/// An atomic that makes up for two gaps in loom.
///
/// Its stores are swaps. Real memory gives all writes to a word one order, but loom leaves a store
/// unordered with an exchange that read the value before it, and then lets either one win.
///
/// A `SeqCst` write is followed by a fence, since loom treats the ordering itself as `AcqRel`. So a
/// model notices when such a write is weakened, but not when the load after it is.
#[derive(Default)]
pub(crate) struct Coherent<A>(A);

pub(crate) type AtomicU8 = Coherent<atomic::AtomicU8>;
pub(crate) type AtomicU64 = Coherent<atomic::AtomicU64>;
pub(crate) type AtomicPtr<T> = Coherent<atomic::AtomicPtr<T>>;

fn written<R>(order: Ordering, result: R) -> R {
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
            written(order, self.swap(value, order));
        }

        $(pub(crate) fn $update(&self, value: $value, order: Ordering) -> $value {
            written(order, self.0.$update(value, order))
        })*

        #[allow(dead_code)]
        pub(crate) fn compare_exchange(
            &self,
            old: $value,
            new: $value,
            success: Ordering,
            failure: Ordering,
        ) -> Result<$value, $value> {
            let result = self.0.compare_exchange(old, new, success, failure);
            result.map(|old| written(success, old))
        }
    };
}

impl AtomicU8 {
    coherent!(u8);
}

impl AtomicU64 {
    coherent!(u64, fetch_add, fetch_or);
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

pub(crate) const fn scaled(_real: usize, modelled: usize) -> usize {
    modelled
}

loom::lazy_static! {
    pub(crate) static ref COLLECTOR: crossbeam_epoch::Collector = crossbeam_epoch::Collector::new();
}

/// Somewhere to sleep.
type Bed = std::sync::Arc<(loom::sync::Mutex<()>, Condvar)>;

// Loom runs all of a model's threads on one real thread, so they share these.
std::thread_local! {
    static START: Instant = Instant::now();
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// Tells loom that reading the clock and moving it do not commute. It orders nothing.
    static TICKS: RefCell<Option<Rc<AtomicBool>>> = const { RefCell::new(None) };
    static BEDS: RefCell<Vec<Bed>> = const { RefCell::new(Vec::new()) };
    /// Freed allocations keep their memory until the execution ends, so that a late use is seen.
    static GRAVEYARD: RefCell<Vec<(*mut u8, std::alloc::Layout)>> = const { RefCell::new(Vec::new()) };
}

/// Resets the clock. Each execution of a model calls this first.
#[allow(unsafe_code)]
pub fn begin_execution() {
    ELAPSED.set(Duration::ZERO);
    TICKS.set(Some(AtomicBool::new(false).into()));
    BEDS.take();
    for (memory, layout) in GRAVEYARD.take() {
        // SAFETY: `free` leaked this box, and the execution that could use it is over.
        unsafe { std::alloc::dealloc(memory, layout) };
    }
}

fn ticks() -> Rc<AtomicBool> {
    TICKS
        .with_borrow(Clone::clone)
        .expect("`begin_execution` was called")
}

/// Moves real time on, and ends the timed waits whose limit has come.
pub fn advance_clock(by: Duration) {
    ticks().store(true, Relaxed);
    ELAPSED.set(ELAPSED.get() + by);
    BEDS.with_borrow(Clone::clone).iter().for_each(wake_all);
}

pub(crate) fn now() -> Instant {
    ticks().load(Relaxed);
    untracked_now()
}

fn untracked_now() -> Instant {
    START.with(|start| *start + ELAPSED.get())
}

fn wake_all(bed: &Bed) {
    drop(bed.0.lock().unwrap());
    bed.1.notify_all();
}

/// Sleeps until `awake` or `until`. Unlike a real wait it never returns for nothing, so a lost
/// wake-up shows as a deadlock.
fn sleep(bed: &Bed, until: Option<Instant>, awake: impl Fn() -> bool) {
    if until.is_some() {
        BEDS.with_borrow_mut(|beds| beds.push(bed.clone()));
    }
    let mut guard = bed.0.lock().unwrap();
    while !awake() && until.is_none_or(|until| now() < until) {
        guard = bed.1.wait(guard).unwrap();
    }
    if until.is_some() {
        BEDS.with_borrow_mut(|beds| {
            let own = beds.iter().position(|other| Bed::ptr_eq(bed, other));
            own.map(|index| beds.swap_remove(index))
        });
    }
}

pub(crate) struct Futex {
    pub(crate) word: AtomicU32,
    is_timed: bool,
    bed: Bed,
}

impl Futex {
    pub(crate) fn untimed() -> Self {
        Self {
            word: AtomicU32::new(0),
            is_timed: false,
            bed: Bed::default(),
        }
    }

    pub(crate) fn timed() -> Self {
        Self {
            is_timed: true,
            ..Self::untimed()
        }
    }

    pub(crate) fn wait(&self, until: Option<Instant>) {
        let until = until.filter(|_| self.is_timed);
        sleep(&self.bed, until, || self.word.load(Relaxed) != 0);
    }

    pub(crate) fn wake_one(&self) {
        drop(self.bed.0.lock().unwrap());
        self.bed.1.notify_one();
    }
}

#[derive(Default)]
pub(crate) struct Parker {
    notified: AtomicBool,
    bed: Bed,
}

impl Parker {
    pub(crate) fn park(&self, until: Option<Instant>) {
        sleep(&self.bed, until, || self.notified.swap(false, AcqRel));
    }

    pub(crate) fn unpark(&self) {
        if !self.notified.swap(true, AcqRel) {
            wake_all(&self.bed);
        }
    }
}

/// Stands in for `SegQueue`, which loom cannot see into. It orders each item's push before its pop
/// and nothing else, so a pop may miss a push that it is not ordered after.
pub(crate) struct Queue<T> {
    pushed: AtomicUsize,
    popped: AtomicUsize,
    /// Each push releases one of these, and the pop of its item acquires it.
    flags: [AtomicBool; 8],
    flags_used: std::sync::atomic::AtomicUsize,
    items: std::sync::Mutex<VecDeque<(usize, T)>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            pushed: AtomicUsize::new(0),
            popped: AtomicUsize::new(0),
            flags: Default::default(),
            flags_used: Default::default(),
            items: Default::default(),
        }
    }
}

// Loom switches threads only before an atomic operation, so `items` changes in step with the counts.
impl<T> Queue<T> {
    pub(crate) fn push(&self, item: T) {
        let flag = self.flags_used.fetch_add(1, Relaxed);
        self.flags[flag].store(true, Release);
        self.pushed.fetch_add(1, Relaxed);
        self.items.lock().unwrap().push_back((flag, item));
    }

    pub(crate) fn pop(&self) -> Option<T> {
        let next = |popped| (popped < self.pushed.load(Relaxed)).then_some(popped + 1);
        self.popped.fetch_update(Relaxed, Relaxed, next).ok()?;
        let (flag, item) = self.items.lock().unwrap().pop_front().unwrap();
        self.flags[flag].swap(true, Acquire);
        Some(item)
    }

    pub(crate) fn len(&self) -> usize {
        let popped = self.popped.load(Relaxed);
        self.pushed.load(Relaxed).saturating_sub(popped)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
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

/// Fails the model if its allocation is leaked, used after it is freed, or freed unordered with a use.
pub(crate) struct Canary {
    is_alive: UnsafeCell<bool>,
    _leak_check: loom::alloc::Track<()>,
}

#[allow(unsafe_code)]
impl Canary {
    pub(crate) fn new() -> Self {
        Self {
            is_alive: UnsafeCell::new(true),
            _leak_check: loom::alloc::Track::new(()),
        }
    }

    pub(crate) fn check(&self) {
        // SAFETY: `free` keeps the memory, and loom reports a write that races with this read.
        assert!(
            self.is_alive.with(|alive| unsafe { *alive }),
            "use after free"
        );
    }
}

#[allow(unsafe_code)]
impl Drop for Canary {
    fn drop(&mut self) {
        self.check();
        // SAFETY: loom reports any access that races with this write.
        self.is_alive.with_mut(|alive| unsafe { *alive = false });
    }
}

// SAFETY: loom checks each access to the cell.
#[allow(unsafe_code)]
unsafe impl Sync for Canary {}

#[allow(unsafe_code)]
pub(crate) fn free<T>(allocation: Box<T>) {
    let memory = Box::into_raw(allocation);
    // SAFETY: the box is ours, and only its canary is looked at again.
    unsafe { ptr::drop_in_place(memory) };
    GRAVEYARD
        .with_borrow_mut(|graves| graves.push((memory.cast(), std::alloc::Layout::new::<T>())));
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
