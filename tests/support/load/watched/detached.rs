use std::sync::Arc;

use fastrand::Rng;

use super::super::counts::Counts;
use super::super::delay;
use super::super::target::Target;
use super::super::witness::{Record, Witness, nanos_in};
use super::Watched;

/// A one-shot without a handle, so the scheduler holds the last reference to it.
pub struct Detached {
    target: Target,
    record: Arc<Record>,
    deadline: u64,
}

impl Detached {
    /// Uses `execute`, or `schedule` and drops the handle.
    pub fn submit(target: &Target, rng: &mut Rng) -> Option<Detached> {
        let (witness, record) = Witness::new();
        let body = move || {
            witness.run();
        };
        let delay = rng.bool().then(|| delay::near(rng));
        let deadline = nanos_in(delay.unwrap_or_default());
        target.accepted(match delay {
            Some(delay) => target.handle.schedule(delay, body).map(drop),
            None => target.handle.execute(body),
        })?;
        Some(Detached {
            target: target.clone(),
            record,
            deadline,
        })
    }
}

impl Watched for Detached {
    /// Nothing can reach it.
    fn poke(&self, _: &mut Rng) {}

    fn is_over(&self) -> bool {
        self.record.is_dropped()
    }

    fn audit(self: Box<Self>, counts: &mut Counts) {
        self.record.audit(self.deadline);
        counts.count(match self.record.runs() {
            1 => "detached one-shots run",
            0 if self.target.may_cancel() => "detached one-shots discarded or shut down",
            runs => panic!("a detached one-shot ran {runs} times"),
        });
    }
}
