//! Timed waits from std, for the systems that have no module of their own.

use std::sync::RwLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::thread::{self, Thread};
use std::time::Duration;

use super::Wait;

/// The thread that last slept here.
#[derive(Default)]
pub(crate) struct TimedWait(RwLock<Option<Thread>>);

impl Wait for TimedWait {
    fn wait(&self, word: &AtomicU32, timeout: Duration) {
        *self.0.write().expect("nothing panics under the lock") = Some(thread::current());
        // With the fence in `wake`: the waker finds this thread, or this finds the word changed.
        fence(SeqCst);
        if word.load(Relaxed) == 0 {
            thread::park_timeout(timeout);
        }
    }

    fn wake(&self, _: &AtomicU32) {
        // With the fence in `wait`. A sleeper that holds the lock has yet to look at the word.
        fence(SeqCst);
        if let Ok(Some(sleeper)) = self.0.try_read().as_deref() {
            sleeper.unpark();
        }
    }
}
