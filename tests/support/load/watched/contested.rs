//! Cancelling and moving one task from several threads, and what must then be true of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{JoinError, TaskHandle, TaskStatus};

use super::super::delay;
use super::super::target::Target;
use super::super::witness::nanos_in;
use super::super::{PATIENCE, Planned};

#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    Panicked,
    CancelledByCaller,
    CancelledByScheduler,
}

pub struct Contested {
    task: TaskHandle<()>,
    target: Target,
    cancels_won: AtomicU64,
    moved: AtomicBool,
    /// Pokes race, so the deadline that stands is the last of some poke. This is the least of them.
    earliest_move: AtomicU64,
}

impl Contested {
    pub fn new(task: TaskHandle<()>, target: &Target) -> Contested {
        Contested {
            task,
            target: target.clone(),
            cancels_won: AtomicU64::new(0),
            moved: AtomicBool::new(false),
            earliest_move: AtomicU64::new(u64::MAX),
        }
    }

    /// Perhaps moves the task far away, then cancels it or moves it near. True if it won a cancel.
    pub fn poke(&self, rng: &mut Rng) -> bool {
        let mut deadline = None;
        if rng.bool() {
            deadline = self.reschedule(delay::far(rng));
        }
        let cancels = rng.u8(..3) == 0;
        if !cancels {
            deadline = self.reschedule(delay::near(rng)).or(deadline);
        }
        if let Some(deadline) = deadline {
            self.moved.store(true, Relaxed);
            self.earliest_move.fetch_min(deadline, Relaxed);
        }
        cancels && self.cancel()
    }

    fn reschedule(&self, delay: Duration) -> Option<u64> {
        let deadline = nanos_in(delay);
        self.task.reschedule(delay).then_some(deadline)
    }

    pub fn cancel(&self) -> bool {
        let won = self.task.cancel();
        self.cancels_won.fetch_add(won.into(), Relaxed);
        won
    }

    pub fn earliest_move(&self) -> Option<u64> {
        self.moved
            .load(Relaxed)
            .then(|| self.earliest_move.load(Relaxed))
    }

    pub fn cancel_was_won(&self) -> bool {
        self.cancels_won.load(Relaxed) > 0
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    pub fn join(self) -> Ending {
        let start = Instant::now();
        // A waiter that is never woken also finds the task finished, but only after the timeout.
        let woken = self.task.wait_timeout(PATIENCE) && start.elapsed() < PATIENCE;
        assert!(
            woken,
            "stuck: {:?}, due in {:?}",
            self.task,
            self.task.remaining()
        );

        let cancels_won = self.cancels_won.into_inner();
        assert!(cancels_won <= 1, "cancel returned true {cancels_won} times");
        match (
            self.task.status(),
            self.task.join().map_err(JoinError::try_into_panic),
        ) {
            (TaskStatus::Completed, Ok(())) if cancels_won == 0 => Ending::Completed,
            (TaskStatus::Panicked, Err(Ok(payload))) if payload.is::<Planned>() => Ending::Panicked,
            (TaskStatus::Cancelled, Err(Err(_))) if cancels_won == 1 => Ending::CancelledByCaller,
            (TaskStatus::Cancelled, Err(Err(_))) if self.target.may_cancel() => {
                Ending::CancelledByScheduler
            }
            (status, joined) => panic!("{status:?} and {joined:?} after {cancels_won} cancels"),
        }
    }
}
