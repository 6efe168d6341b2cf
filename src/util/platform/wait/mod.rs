//! Sleeping on a word with a time limit, which `atomic-wait` lacks.
//!
//! Each system has two types, which may be the same. Any number of threads sleep in a `Queue`. Only
//! one ever sleeps in a `Single`, and waking it takes no lock.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(any(target_os = "linux", windows))))]
mod portable;
#[cfg(windows)]
mod windows;

use std::sync::atomic::AtomicU32;
use std::time::Duration;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::{Queue, Queue as Single};
#[cfg(not(any(target_os = "linux", windows)))]
pub(crate) use self::portable::{Queue, Single};
#[cfg(windows)]
pub(crate) use self::windows::{Queue, Queue as Single};

/// Where the threads sleep that wait for one word.
pub(crate) trait Wait: Default {
    /// Sleeps if `word` is zero, until woken or for `timeout`. It may return early for nothing.
    fn wait(&self, word: &AtomicU32, timeout: Option<Duration>);

    /// Wakes a sleeper. The caller has made `word` other than zero.
    fn wake_one(&self, word: &AtomicU32);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Arc, mpsc};
    use std::thread;
    use std::time::Instant;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);
    const MOMENT: Duration = Duration::from_millis(20);
    /// Far more returns for nothing than a system gives, and far fewer than a busy loop.
    const FEW: usize = 50;

    /// Each sleeper takes one permit from the word.
    fn assert_each_wake_ends_a_wait<W: Wait + Send + Sync + 'static>(
        make: fn() -> W,
        sleepers: usize,
    ) {
        let long = [1 << 32, 1 << 41, u64::MAX].map(Duration::from_millis);
        for timeout in long.map(Some).into_iter().chain([None]) {
            let shared = Arc::new((make(), AtomicU32::new(0)));
            let (report, waits) = mpsc::channel();
            for _ in 0..sleepers {
                let (shared, report) = (shared.clone(), report.clone());
                thread::spawn(move || {
                    let ((place, word), mut waits) = (&*shared, 0);
                    while (word.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1))).is_err() {
                        place.wait(word, timeout);
                        waits += 1;
                    }
                    report.send(waits)
                });
            }
            assert!(waits.recv_timeout(MOMENT).is_err());
            let (place, word) = &*shared;
            for _ in 0..sleepers {
                word.fetch_add(1, Relaxed);
                place.wake_one(word);
            }
            assert!((0..sleepers).all(|_| waits.recv_timeout(PATIENCE).unwrap() < FEW));
        }
    }

    pub(super) fn assert_works<W: Wait + Send + Sync + 'static>(make: fn() -> W, sleepers: usize) {
        let (place, start) = (make(), Instant::now());
        place.wait(&AtomicU32::new(1), Some(PATIENCE));
        let mut waits = 0;
        while let Some(left) = MOMENT.checked_sub(start.elapsed()) {
            place.wait(&AtomicU32::new(0), Some(left.max(MOMENT / 10)));
            waits += 1;
        }
        assert!(waits < FEW && start.elapsed() < PATIENCE);
        assert_each_wake_ends_a_wait(make, sleepers);
    }

    #[test]
    fn this_systems_waits_time_out_and_are_woken() {
        assert_works(Queue::default, 4);
        assert_works(Single::default, 1);
    }

    #[test]
    fn the_portable_waits_time_out_and_are_woken() {
        assert_works(portable::Queue::default, 4);
        assert_works(portable::Single::default, 1);
    }
}
