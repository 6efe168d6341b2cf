//! The lateness of one-shot timers that are due at random.

use std::iter;
use std::time::{Duration, Instant};

use super::random;
use super::stamps::{Stamp, collect};
use super::timing::sleep_until;
use crate::adapters::Fire;
use crate::sample::Sample;
use crate::usage::Usage;

/// Timers due at random within `span`, which begins `lead` after scheduling does.
#[derive(Clone, Copy)]
pub struct Scatter {
    pub timers: usize,
    pub lead: Duration,
    pub span: Duration,
}

impl Scatter {
    pub fn run(self, timer: &impl Fire) -> Sample {
        let lead = timer.lead(self.timers, self.lead);
        Self { lead, ..self }.measure(|deadline, stamp| timer.run_at(deadline, || stamp.record()))
    }

    /// `schedule` must have the stamp recorded at the deadline.
    pub fn measure(self, schedule: impl FnMut(Instant, &'static Stamp)) -> Sample {
        self.measure_with(self.delays(), schedule, sleep_until)
    }

    /// As `measure`, with these `delays`. `pass_time` is given the end of the span.
    pub fn measure_with(
        self,
        delays: impl Iterator<Item = Duration> + Clone,
        mut schedule: impl FnMut(Instant, &'static Stamp),
        pass_time: impl FnOnce(Instant),
    ) -> Sample {
        let stamps = Stamp::blanks(self.timers);

        let usage = Usage::now();
        let start = Instant::now();
        let deadlines = delays.map(|delay| start + delay);
        for (stamp, deadline) in stamps.iter().zip(deadlines.clone()) {
            schedule(deadline, stamp);
        }
        pass_time(start + self.lead + self.span);
        collect(&usage, stamps, deadlines)
    }

    pub fn delays(self) -> impl Iterator<Item = Duration> + Clone {
        iter::repeat_with(random::delays(self.lead..self.lead + self.span)).take(self.timers)
    }
}
