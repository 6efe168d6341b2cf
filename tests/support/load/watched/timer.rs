use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::Timer;

use super::super::counts::Counts;
use super::super::delay;
use super::super::target::Target;
use super::super::witness::{Record, Witness, nanos_in};
use super::super::{planned_panic, wait_until};
use super::Watched;

/// A `Timer`, which pokes arm and disarm. Some of them panic on every run.
pub struct Rearmed {
    timer: Timer,
    target: Target,
    record: Arc<Record>,
    arms: AtomicU64,
    runs_stopped: AtomicU64,
    earliest_deadline: AtomicU64,
}

impl Rearmed {
    pub fn arm_new(target: &Target, rng: &mut Rng) -> Option<Rearmed> {
        let (witness, record) = Witness::new();
        let panics = rng.u8(..64) == 0;
        let timer = target.accepted(target.handle.timer(move || {
            witness.run();
            if panics {
                planned_panic();
            }
        }))?;
        let rearmed = Rearmed {
            timer,
            target: target.clone(),
            record,
            arms: AtomicU64::new(0),
            runs_stopped: AtomicU64::new(0),
            earliest_deadline: AtomicU64::new(u64::MAX),
        };
        rearmed.arm_with(delay::near(rng), Timer::arm);
        Some(rearmed)
    }

    fn arm_with(&self, delay: Duration, arm: impl FnOnce(&Timer, Duration) -> bool) {
        self.earliest_deadline.fetch_min(nanos_in(delay), Relaxed);
        if arm(&self.timer, delay) {
            self.arms.fetch_add(1, Relaxed);
        } else {
            assert!(
                self.target.handle.is_shutdown(),
                "arm failed before shutdown"
            );
            // If it was armed it has still been moved, and a far deadline would hold up termination.
            self.disarm();
        }
    }

    fn disarm(&self) {
        self.runs_stopped
            .fetch_add(self.timer.disarm().into(), Relaxed);
    }

    /// How many times it went from armed to unarmed.
    fn outcomes(&self) -> u64 {
        self.record.runs() + self.runs_stopped.load(Relaxed)
    }
}

impl Watched for Rearmed {
    fn poke(&self, rng: &mut Rng) {
        if rng.bool() {
            self.arm_with(delay::far(rng), Timer::arm);
        }
        let near = delay::near(rng);
        match rng.u8(..4) {
            0 => self.disarm(),
            1 => self.arm_with(near, |timer, delay| timer.arm_at(Instant::now() + delay)),
            2 => self.arm_with(near, |timer, delay| {
                timer.arm_no_later_than(Instant::now() + delay)
            }),
            _ => self.arm_with(near, Timer::arm),
        }
    }

    fn is_over(&self) -> bool {
        self.timer.deadline().is_none() && (self.outcomes() > 0 || self.target.handle.is_shutdown())
    }

    fn audit(self: Box<Self>, counts: &mut Counts) {
        wait_until(format_args!("{:?} has fired", self.timer), || {
            self.is_over()
        });
        drop(self.timer);
        self.record.audit(self.earliest_deadline.into_inner());

        let (arms, runs) = (self.arms.into_inner(), self.record.runs());
        let stopped = self.runs_stopped.into_inner();
        assert!(
            runs + stopped <= arms,
            "{arms} arms gave {runs} runs and {stopped} disarms"
        );
        counts.add("timer arms", arms);
        counts.add("timer runs", runs);
        counts.add("timer runs stopped", stopped);
    }
}
