//! Sleeping on a word with a time limit, which `atomic-wait` lacks.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(any(target_os = "linux", windows))))]
mod portable;
#[cfg(windows)]
mod windows;

use std::sync::atomic::AtomicU32;
use std::time::Duration;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::TimedWait;
#[cfg(not(any(target_os = "linux", windows)))]
pub(crate) use self::portable::TimedWait;
#[cfg(windows)]
pub(crate) use self::windows::TimedWait;

/// Where one thread at a time sleeps. Waking it waits for no other thread.
pub(crate) trait Wait: Default {
    /// Sleeps if `word` is zero, until woken or for `timeout`. It may return early for nothing.
    fn wait(&self, word: &AtomicU32, timeout: Duration);

    /// Wakes the sleeper. The caller has made `word` other than zero.
    fn wake(&self, word: &AtomicU32);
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

    /// Each wait is on a new thread, as a worker's is on one that has taken another's place.
    fn assert_a_wake_ends_a_wait<W: Wait + Send + Sync + 'static>(place: W) {
        let shared = Arc::new((place, AtomicU32::new(0)));
        for timeout in [1 << 32, 1 << 41, u64::MAX].map(Duration::from_millis) {
            let (theirs, (report, waits)) = (shared.clone(), mpsc::channel());
            thread::spawn(move || {
                let ((place, word), mut waits) = (&*theirs, 0);
                while word.swap(0, Relaxed) == 0 {
                    place.wait(word, timeout);
                    waits += 1;
                }
                report.send(waits)
            });
            assert!(waits.recv_timeout(MOMENT).is_err());
            let (place, word) = &*shared;
            word.store(1, Relaxed);
            place.wake(word);
            assert!(waits.recv_timeout(PATIENCE).unwrap() < FEW);
        }
    }

    pub(super) fn assert_works<W: Wait + Send + Sync + 'static>(place: W) {
        let start = Instant::now();
        place.wait(&AtomicU32::new(1), PATIENCE);
        let mut waits = 0;
        while let Some(left) = MOMENT.checked_sub(start.elapsed()) {
            place.wait(&AtomicU32::new(0), left.max(MOMENT / 10));
            waits += 1;
        }
        assert!(waits < FEW && start.elapsed() < PATIENCE);
        assert_a_wake_ends_a_wait(place);
    }

    #[test]
    fn this_systems_waits_time_out_and_are_woken() {
        assert_works(TimedWait::default());
    }

    #[test]
    fn the_portable_waits_time_out_and_are_woken() {
        assert_works(portable::TimedWait::default());
    }
}
