//! The clock, and sleeping.
//!
//! Loom has no clock and no timed wait. Here time stands still until a model calls
//! [`advance_clock`], which is also the only thing that ends a timed wait.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::{Duration, Instant};

use loom::sync::Condvar;
use loom::sync::atomic::AtomicBool;

/// Somewhere to sleep.
type Bed = std::sync::Arc<(loom::sync::Mutex<()>, Condvar)>;

// Loom runs all of a model's threads on one real thread, so they share these.
std::thread_local! {
    static START: Instant = Instant::now();
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// Tells loom that reading the clock and moving it do not commute. It orders nothing.
    static TICKS: RefCell<Option<Rc<AtomicBool>>> = const { RefCell::new(None) };
    /// The timed waits, each with its limit.
    static BEDS: RefCell<Vec<(Bed, Instant)>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn reset() {
    ELAPSED.set(Duration::ZERO);
    TICKS.set(Some(AtomicBool::new(false).into()));
    BEDS.take();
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
    for (bed, until) in BEDS.with_borrow(Clone::clone) {
        if until <= untracked_now() {
            wake_all(&bed);
        }
    }
}

pub(crate) fn now() -> Instant {
    ticks().load(Relaxed);
    untracked_now()
}

pub(crate) fn is_time_real() -> bool {
    false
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
    if let Some(until) = until {
        BEDS.with_borrow_mut(|beds| beds.push((bed.clone(), until)));
    }
    let mut guard = bed.0.lock().unwrap();
    while !awake() && until.is_none_or(|until| now() < until) {
        guard = bed.1.wait(guard).unwrap();
    }
    if let Some(until) = until {
        let is_own = |(other, limit): &(Bed, Instant)| Bed::ptr_eq(bed, other) && *limit == until;
        BEDS.with_borrow_mut(|beds| beds.iter().position(is_own).map(|at| beds.swap_remove(at)));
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
