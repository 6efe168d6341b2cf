//! Counts the timers that fire although they are not due during the run.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};

static ALARMS: AtomicUsize = AtomicUsize::new(0);

/// The task of a timer that is not due during the run. It is zero-sized, like an empty closure.
pub fn alarm() {
    ALARMS.fetch_add(1, Relaxed);
}

/// How many timers have fired although they were not due.
pub fn early_alarms() -> usize {
    ALARMS.load(Relaxed)
}

/// Registers a sleep that is not due.
#[inline]
pub fn poll_once(sleep: Pin<&mut impl Future>) {
    if sleep
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
    {
        alarm();
    }
}
