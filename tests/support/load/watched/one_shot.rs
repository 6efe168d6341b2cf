use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::super::counts::Counts;
use super::super::planned_panic;
use super::super::target::Target;
use super::super::witness::{Record, Witness, nanos_in};
use super::Watched;
use super::contested::{Contested, Ending};

/// A one-shot with a handle. Some of them panic.
pub struct OneShot {
    task: Contested,
    record: Arc<Record>,
    deadline: u64,
    panics: bool,
}

impl OneShot {
    /// With a delay above zero this is one of the lock-free calls.
    pub fn schedule(target: &Target, delay: Duration, rng: &mut Rng) -> Option<OneShot> {
        let (witness, record) = Witness::new();
        let panics = rng.u8(..64) == 0;
        let body = move || {
            witness.run();
            if panics {
                planned_panic();
            }
        };
        let deadline = nanos_in(delay);
        let task = target.accepted(match delay {
            Duration::ZERO if rng.bool() => target.handle.submit(body),
            Duration::ZERO => target.handle.schedule_at(Instant::now(), body),
            _ => target.handle.schedule(delay, body),
        })?;
        Some(OneShot {
            task: Contested::new(task, target),
            record,
            deadline,
            panics,
        })
    }
}

impl Watched for OneShot {
    fn poke(&self, rng: &mut Rng) {
        let cancelled = self.task.poke(rng);
        assert!(
            !cancelled || self.record.is_dropped(),
            "cancel left the closure alive"
        );
    }

    fn is_over(&self) -> bool {
        self.task.is_finished()
    }

    fn audit(self: Box<Self>, counts: &mut Counts) {
        let not_before = self.task.earliest_move().unwrap_or(self.deadline);
        let cancel_was_won = self.task.cancel_was_won();
        let ending = self.task.join();
        self.record.audit(not_before);
        counts.count(
            match (ending, self.record.runs(), self.record.was_returned()) {
                (Ending::Completed, 1, _) if !self.panics => "one-shots completed",
                (Ending::Panicked, 1, _) if self.panics && !cancel_was_won => "one-shots panicked",
                (Ending::CancelledByCaller, 0, false) => "one-shots cancelled",
                (Ending::CancelledByScheduler, 0, false) => "one-shots discarded or shut down",
                (Ending::CancelledByScheduler, 0, true) => "one-shots returned and run",
                (ending, ..) => panic!("{ending:?} does not fit {:?}", self.record),
            },
        );
    }
}
