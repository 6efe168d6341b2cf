use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{MissedRuns, Repeat, RunContext};

use super::super::counts::Counts;
use super::super::delay;
use super::super::target::Target;
use super::super::witness::{Record, Witness, nanos_in};
use super::super::{planned_panic, wait_until};
use super::Watched;
use super::contested::{Contested, Ending};

/// After this many runs a task slows down. One that is always due would starve the lower priorities,
/// and so perhaps a task that its owner audits before it cancels this one.
const BUSY_RUNS: u64 = 100;
const IDLE_PERIOD: Duration = Duration::from_millis(10);

/// What a periodic task does on the last run that the test waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LastRun {
    Breaks,
    Panics,
    PanicsAndGoesOn,
    GoesOn,
}

pub struct Periodic {
    task: Contested,
    record: Arc<Record>,
    first_deadline: u64,
    runs_wanted: u64,
    last_run: LastRun,
}

impl Periodic {
    pub fn schedule(target: &Target, rng: &mut Rng) -> Option<Periodic> {
        use LastRun::*;

        let (witness, record) = Witness::new();
        let period = delay::brief(rng);
        let first_deadline = nanos_in(period);
        let runs_wanted = rng.u64(1..=12);
        let last_run = match rng.u8(..16) {
            0 => Panics,
            1 => PanicsAndGoesOn,
            2 => GoesOn,
            _ => Breaks,
        };
        let repeat = random_repeat(period, rng).continue_after_panic(last_run == PanicsAndGoesOn);
        let detour = (rng.u8(..8) == 0).then(|| delay::brief(rng));

        // Not atomic: it matches the witness only if each run sees the writes of the one before.
        let mut runs = 0;
        let body = move |run: &mut RunContext| {
            witness.expect(run.deadline() <= Instant::now() && run.index() == runs);
            witness.expect(witness.run() == runs);
            runs += 1;
            if runs > BUSY_RUNS {
                run.next_in(IDLE_PERIOD);
            } else if let Some(delay) = detour {
                run.next_in(delay);
            }
            match last_run {
                Breaks if runs == runs_wanted => ControlFlow::Break(()),
                Panics | PanicsAndGoesOn if runs == runs_wanted => planned_panic(),
                _ => ControlFlow::Continue(()),
            }
        };
        let task = target.accepted(target.handle.schedule_loop(repeat, body))?;
        let task = Contested::new(task, target);
        Some(Periodic {
            task,
            record,
            first_deadline,
            runs_wanted,
            last_run,
        })
    }
}

fn random_repeat(period: Duration, rng: &mut Rng) -> Repeat {
    match rng.u8(..5) {
        0 => Repeat::fixed_rate(period),
        1 => Repeat::fixed_rate(period).missed_runs(MissedRuns::Skip),
        2 => Repeat::fixed_rate(period).missed_runs(MissedRuns::Delay),
        3 => Repeat::fixed_rate(period).jitter(delay::brief(rng)),
        _ => Repeat::fixed_delay(period),
    }
}

impl Watched for Periodic {
    fn poke(&self, rng: &mut Rng) {
        self.task.poke(rng);
    }

    fn is_over(&self) -> bool {
        self.record.runs() >= self.runs_wanted || self.task.is_finished()
    }

    fn audit(self: Box<Self>, counts: &mut Counts) {
        wait_until(format_args!("{:?} has repeated", self.record), || {
            self.is_over()
        });
        let ends_itself = matches!(self.last_run, LastRun::Breaks | LastRun::Panics);
        if !ends_itself {
            self.task.cancel();
        }
        // The first run may have come before any move.
        let not_before = self
            .first_deadline
            .min(self.task.earliest_move().unwrap_or(u64::MAX));
        let ending = self.task.join();
        self.record.audit(not_before);

        let runs = self.record.runs();
        assert!(
            !ends_itself || runs <= self.runs_wanted,
            "ran after its end: {:?}",
            self.record
        );
        counts.add("periodic runs", runs);
        counts.count(match (ending, self.last_run, runs == self.runs_wanted) {
            (Ending::Completed, LastRun::Breaks, true) => "periodic tasks completed",
            (Ending::Panicked, LastRun::Panics, true) => "periodic tasks panicked",
            (Ending::CancelledByCaller, ..) => "periodic tasks cancelled",
            (Ending::CancelledByScheduler, ..) => "periodic tasks discarded or shut down",
            unexpected => panic!("{unexpected:?} does not fit {:?}", self.record),
        });
    }
}
