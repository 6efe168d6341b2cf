//! Windows rounds a timeout up to its tick, as a rule 15.6 ms, but not a high-resolution timer's due
//! time. So a sleeper waits for such a timer and a semaphore at once.
//!
//! The semaphore keeps each wake-up until a sleeper takes it. So none is lost between the look at
//! the word and the wait, and one that was not needed only makes a later wait return for nothing.
//!
//! # Rule for the calls
//!
//! Each handle is open while its `OwnedHandle` lives. Each pointer is null where the call allows
//! that, or else points to a value that outlives the call.

#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CreateSemaphoreW, CreateWaitableTimerExW, INFINITE,
    ReleaseSemaphore, SetWaitableTimer, TIMER_ALL_ACCESS, WaitForMultipleObjects,
    WaitForSingleObject, WaitOnAddress,
};

use super::Wait;

pub(crate) struct TimedWait {
    /// `None` if the system had no handle to spare. The waits are then on the word, and coarse.
    semaphore: Option<OwnedHandle>,
}

impl Default for TimedWait {
    fn default() -> Self {
        // SAFETY: the module's rule. The result is null, or a new handle.
        let semaphore =
            unsafe { HandleOrNull::from_raw_handle(CreateSemaphoreW(null(), 0, i32::MAX, null())) };
        Self {
            semaphore: semaphore.try_into().ok(),
        }
    }
}

impl Wait for TimedWait {
    fn wait(&self, word: &AtomicU32, timeout: Duration) {
        let Some(semaphore) = self.semaphore.as_ref().map(AsRawHandle::as_raw_handle) else {
            let (word, zero) = (word.as_ptr().cast(), 0_u32);
            // SAFETY: the module's rule. Both words have four bytes.
            unsafe { WaitOnAddress(word, (&raw const zero).cast(), 4, milliseconds(timeout)) };
            return;
        };
        if word.load(Relaxed) != 0 {
            return;
        }
        if let Some(timer) = start_timer(timeout) {
            let either = [semaphore, timer.as_raw_handle()];
            // SAFETY: the module's rule. The array has two handles.
            unsafe { WaitForMultipleObjects(2, either.as_ptr(), false.into(), INFINITE) };
        } else {
            // SAFETY: the module's rule.
            unsafe { WaitForSingleObject(semaphore, milliseconds(timeout)) };
        }
    }

    fn wake(&self, word: &AtomicU32) {
        let Some(semaphore) = &self.semaphore else {
            return atomic_wait::wake_one(word);
        };
        // SAFETY: the module's rule.
        unsafe { ReleaseSemaphore(semaphore.as_raw_handle(), 1, null_mut()) };
    }
}

/// A timer that fires after `timeout`. There is none before Windows 10, version 1803.
fn start_timer(timeout: Duration) -> Option<OwnedHandle> {
    let (flags, access) = (CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    // SAFETY: the module's rule. The result is null, or a new handle.
    let timer = unsafe {
        HandleOrNull::from_raw_handle(CreateWaitableTimerExW(null(), null(), flags, access))
    };
    let timer = OwnedHandle::try_from(timer).ok()?;
    // In units of 100 ns, and negative to count from now.
    let due = -(capped(timeout).as_nanos().div_ceil(100) as i64);
    // SAFETY: the module's rule.
    let is_set = unsafe { SetWaitableTimer(timer.as_raw_handle(), &due, 0, None, null(), 0) };
    (is_set != 0).then_some(timer)
}

/// Rounds up, and keeps a finite timeout finite.
fn milliseconds(timeout: Duration) -> u32 {
    capped(timeout).as_nanos().div_ceil(1_000_000) as u32
}

fn capped(timeout: Duration) -> Duration {
    timeout.min(Duration::from_millis((INFINITE - 1).into()))
}

#[cfg(test)]
mod tests {
    use super::super::tests::assert_works;
    use super::*;

    #[test]
    fn a_timeout_is_rounded_up_and_never_becomes_infinite() {
        assert_eq!(milliseconds(Duration::from_nanos(1)), 1);
        for long in [Duration::from_secs(60 * 24 * 3600), Duration::MAX] {
            assert_eq!(milliseconds(long), INFINITE - 1);
        }
    }

    #[test]
    fn a_high_resolution_timer_fires_and_a_distant_one_does_not() {
        use windows_sys::Win32::Foundation::{WAIT_OBJECT_0, WAIT_TIMEOUT};

        let wait = |timeout, patience| {
            let timer = start_timer(timeout).unwrap();
            // SAFETY: the module's rule.
            unsafe { WaitForSingleObject(timer.as_raw_handle(), patience) }
        };
        assert_eq!(wait(Duration::from_micros(100), 30_000), WAIT_OBJECT_0);
        assert_eq!(wait(Duration::MAX, 50), WAIT_TIMEOUT);
    }

    #[test]
    fn waits_work_without_a_semaphore() {
        assert_works(TimedWait { semaphore: None });
    }
}
