//! What the freeze, soak and hostile tests share.

#![allow(dead_code, reason = "each test binary uses a different part")]

pub mod client;
pub mod delay;
pub mod heap;
pub mod tally;
pub mod target;
pub mod watched;
pub mod witness;

use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{panic, thread};

use tourbillon::Handle;

/// How long anything may take before it counts as stuck, even on a busy machine under a sanitizer.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A delay that no test waits out.
pub const HOUR: Duration = Duration::from_secs(3600);

/// Waits for a condition that gives no signal of its own.
#[track_caller]
pub fn eventually(what: impl Display, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "stuck waiting until {what}");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Waits until no task is waiting or running.
#[track_caller]
pub fn wait_until_idle(handle: &Handle) {
    eventually("the scheduler is idle", || {
        let metrics = handle.metrics();
        metrics.pending == 0 && metrics.running == 0
    });
}

/// Polls with a waker that does nothing.
pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// The payload of a panic that a test raises on purpose.
pub struct Planned;

/// Panics without calling the panic hook, so that a million of these print nothing.
pub fn planned_panic() -> ! {
    panic::resume_unwind(Box::new(Planned))
}
