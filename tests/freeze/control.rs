//! Shows that the freezer finds a lock where there is one.

use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::freezer::{Freezer, Progress, Victim};

/// The usual timer: a heap of deadlines behind a mutex.
#[derive(Default)]
struct LockedTimer(Mutex<BinaryHeap<u64>>);

impl LockedTimer {
    fn schedule_and_cancel(&self) {
        self.0.lock().unwrap().push(fastrand::u64(..));
        self.0.lock().unwrap().pop();
    }
}

#[test]
fn a_timer_behind_a_mutex_is_caught() {
    let mut freezer = Freezer::new(Duration::from_millis(500));
    let timer = Arc::<LockedTimer>::default();
    let submitter = thread::spawn({
        let timer = Arc::downgrade(&timer);
        move || {
            while let Some(timer) = timer.upgrade() {
                timer.schedule_and_cancel();
            }
        }
    });
    // SAFETY: it runs until `timer` is dropped, after the last freeze.
    let victim = unsafe { Victim::new(&submitter) };

    // A slow machine could also look blocked, so the verdict counts only if the lock was held.
    let caught = (0..crate::FREEZES).any(|_| {
        let mut held = false;
        let progress = freezer.while_frozen(victim, || {
            held = timer.0.try_lock().is_err();
            timer.schedule_and_cancel();
        });
        assert!(
            !held || progress == Progress::Blocked,
            "a held lock went unnoticed"
        );
        held
    });
    drop(timer);
    submitter.join().unwrap();
    assert!(caught, "no freeze landed inside the lock");
}
