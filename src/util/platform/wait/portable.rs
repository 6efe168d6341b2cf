//! Timed waits from std, for the systems that have no module of their own.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Condvar, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use super::Wait;

/// Nothing can panic under its lock, so that is never poisoned.
#[derive(Default)]
pub(crate) struct Queue(Mutex<()>, Condvar);

impl Wait for Queue {
    fn wait(&self, word: &AtomicU32, timeout: Option<Duration>) {
        let Self(mutex, condvar) = self;
        let guard = mutex.lock().unwrap();
        if word.load(Relaxed) == 0 {
            match timeout {
                Some(timeout) => drop(condvar.wait_timeout(guard, timeout)),
                None => drop(condvar.wait(guard)),
            }
        }
    }

    fn wake_one(&self, _: &AtomicU32) {
        drop(self.0.lock());
        self.1.notify_one();
    }
}

/// Only a timed wait parks the thread. That needs `thread::current`, which panics late in a
/// thread's exit, where a scheduler's drop must still be able to wait.
#[derive(Default)]
pub(crate) struct Single(OnceLock<Thread>);

impl Wait for Single {
    fn wait(&self, word: &AtomicU32, timeout: Option<Duration>) {
        let Some(timeout) = timeout else {
            return atomic_wait::wait(word, 0);
        };
        self.0.get_or_init(thread::current);
        // With the fence in `wake_one`: that finds this thread, or this finds the word changed.
        fence(SeqCst);
        if word.load(Relaxed) == 0 {
            thread::park_timeout(timeout);
        }
    }

    fn wake_one(&self, word: &AtomicU32) {
        atomic_wait::wake_one(word);
        // See `wait`.
        fence(SeqCst);
        if let Some(sleeper) = self.0.get() {
            sleeper.unpark();
        }
    }
}
