//! Linux's futex takes a timeout.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

use super::Wait;

#[derive(Default)]
pub(crate) struct TimedWait(());

impl Wait for TimedWait {
    fn wait(&self, word: &AtomicU32, timeout: Duration) {
        let timeout = Timespec {
            // An old 32-bit kernel takes no more.
            tv_sec: i32::try_from(timeout.as_secs()).unwrap_or(i32::MAX).into(),
            tv_nsec: timeout.subsec_nanos() as _,
        };
        // The errors are a changed word, a signal and the timeout. The caller looks again anyway.
        let _ = futex::wait(word, Flags::PRIVATE, 0, Some(&timeout));
    }

    fn wake(&self, word: &AtomicU32) {
        let _ = futex::wake(word, Flags::PRIVATE, 1);
    }
}
