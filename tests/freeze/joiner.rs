//! Freezes a thread that is waiting for a task, and may be half-way into its list of waiters.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use tourbillon::{Scheduler, TaskControl};

use crate::freezer::{Freezer, Progress, Victim};
use crate::support::{HOUR, PATIENCE};

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

#[test]
fn a_frozen_joiner_blocks_no_cancel_and_loses_no_wake_up() {
    let mut freezer = Freezer::new(PATIENCE / 3);
    let scheduler = Scheduler::new(1).unwrap();
    let (hand_over, tasks) = mpsc::sync_channel::<TaskControl>(0);
    let joiner = thread::spawn(move || {
        for task in tasks {
            // So short that the thread does little but join the waiters and leave them again.
            while !task.wait_timeout(Duration::from_nanos(1)) {}
        }
    });
    // SAFETY: it runs until `hand_over` is dropped, after the last freeze.
    let victim = unsafe { Victim::new(&joiner) };
    let (bell, rung) = mpsc::channel();
    let other_waiter = Waker::from(Arc::new(Bell(bell)));

    for _ in 0..crate::FREEZES {
        let mut task = scheduler.schedule(HOUR, || ()).unwrap();
        let polled = Pin::new(&mut task).poll(&mut Context::from_waker(&other_waiter));
        assert!(polled.is_pending());
        hand_over.send(task.control()).unwrap();

        let progress = freezer.while_frozen(victim, || assert!(task.cancel()));
        assert_eq!(
            progress,
            Progress::Independent,
            "cancel waited for the frozen joiner"
        );
        rung.recv_timeout(PATIENCE)
            .expect("the other waiter is woken");
    }
    drop(hand_over);
    joiner.join().unwrap();
}
