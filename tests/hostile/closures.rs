//! Closures and results that are very large, zero-sized or over-aligned, through every ending.

use std::alloc::Layout;
use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::{ptr, thread};

use tourbillon::{Handle, Repeat, RunContext, Scheduler, Unstarted};

use crate::MOMENT;
use crate::process::isolated;
use crate::support::heap::MIB;
use crate::support::{HOUR, finish, wait_until};

/// A build without optimisation copies a closure into every frame that passes it on.
const STACK: usize = 128 * MIB;
const FILLING: u8 = 0xA5;

// Statics, because a zero-sized value has no room for a pointer to them.
static ALIVE: AtomicIsize = AtomicIsize::new(0);
static DAMAGED: AtomicUsize = AtomicUsize::new(0);
static USES: AtomicUsize = AtomicUsize::new(0);

#[repr(align(4096))]
struct Page;

/// `SIZE` bytes with the alignment of `Align`, which check themselves when used and dropped.
struct Cargo<Align, const SIZE: usize> {
    bytes: [u8; SIZE],
    _align: [Align; 0],
}

impl<Align, const SIZE: usize> Cargo<Align, SIZE> {
    fn new() -> Self {
        ALIVE.fetch_add(1, Relaxed);
        Cargo {
            bytes: [FILLING; SIZE],
            _align: [],
        }
    }

    /// A closure with exactly this size and alignment.
    fn closure() -> impl FnMut() {
        let cargo = Self::new();
        let closure = move || cargo.use_in_place();
        assert_eq!(Layout::for_value(&closure), Layout::new::<Self>());
        closure
    }

    fn use_in_place(&self) {
        self.inspect();
        USES.fetch_add(1, Relaxed);
    }

    fn inspect(&self) {
        // Without `black_box` the compiler would take the alignment for granted.
        let intact = black_box(ptr::from_ref(self)).is_aligned() && self.bytes == [FILLING; SIZE];
        DAMAGED.fetch_add((!intact).into(), Relaxed);
    }
}

impl<Align, const SIZE: usize> Drop for Cargo<Align, SIZE> {
    fn drop(&mut self) {
        self.inspect();
        ALIVE.fetch_sub(1, Relaxed);
    }
}

/// Checks that `case` uses its cargo `uses` times and that all of it is then dropped, undamaged.
#[track_caller]
fn check(uses: usize, case: impl FnOnce(&Handle)) {
    let scheduler = Scheduler::builder()
        .workers(1)
        .stack_size(STACK)
        .build()
        .unwrap();
    case(&scheduler);
    drop(scheduler);
    assert_eq!(USES.swap(0, Relaxed), uses);
    assert_eq!(ALIVE.load(Relaxed), 0);
    assert_eq!(DAMAGED.load(Relaxed), 0);
}

fn as_a_closure<F: FnMut() + Send + 'static>(closure: fn() -> F) {
    check(1, |handle| handle.execute(closure()).unwrap());
    check(1, |handle| {
        finish(handle.schedule(MOMENT, closure()).unwrap()).unwrap()
    });
    check(0, |handle| {
        assert!(handle.schedule(HOUR, closure()).unwrap().cancel())
    });
    check(0, |handle| drop(handle.schedule(HOUR, closure())));
    check(1, |handle| {
        handle.schedule(HOUR, closure()).unwrap();
        handle.shutdown_now().into_iter().for_each(Unstarted::run);
    });
    check(1, |handle| {
        handle.shutdown();
        handle.submit(closure()).unwrap_err().into_inner()();
    });
    check(1, |handle| {
        handle
            .schedule_with_fixed_delay(MOMENT, HOUR, closure())
            .unwrap();
        wait_until("the periodic task runs", || USES.load(Relaxed) == 1);
    });
    check(2, |handle| {
        let timer = handle.timer(closure()).unwrap();
        for run in 1..=2 {
            assert!(timer.arm(MOMENT));
            wait_until("the timer runs", || USES.load(Relaxed) == run);
        }
    });
}

/// The closures here are the size of a pointer, so the result decides the task's layout.
fn as_a_result<T: FnMut() + Send + 'static>(result: fn() -> T) {
    check(1, |handle| {
        finish(handle.schedule(MOMENT, result).unwrap()).unwrap()()
    });
    check(0, |handle| drop(handle.submit(result)));
    check(1, |handle| {
        let body = move |_: &mut RunContext| ControlFlow::Break(result());
        finish(
            handle
                .schedule_loop(Repeat::fixed_delay(MOMENT), body)
                .unwrap(),
        )
        .unwrap()();
    });
    check(2, |handle| {
        for returned in handle.invoke_all([result; 2], None) {
            returned.unwrap()();
        }
    });
}

fn carries<Align: Send + 'static, const SIZE: usize>() {
    isolated(|| {
        let cases = || {
            as_a_closure(Cargo::<Align, SIZE>::closure);
            as_a_result(Cargo::<Align, SIZE>::closure);
        };
        thread::Builder::new()
            .stack_size(STACK)
            .spawn(cases)
            .unwrap()
            .join()
            .unwrap();
    });
}

#[test]
fn zero_sized() {
    carries::<u8, 0>();
}

#[test]
fn zero_sized_and_over_aligned() {
    carries::<Page, 0>();
}

#[test]
fn of_an_odd_size() {
    carries::<u8, 13>();
}

#[test]
fn over_aligned() {
    carries::<Page, 13>();
}

#[test]
fn very_large() {
    carries::<u8, MIB>();
}
