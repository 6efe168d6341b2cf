//! A fixed-rate task whose lateness is measured beside some load.

use std::time::{Duration, Instant};

use super::stamps::{Stamp, collect, give_up_at};
use super::timing::sleep_until;
use crate::adapters::Periodic;
use crate::sample::{MISSING, Sample};
use crate::usage::Usage;

#[derive(Clone, Copy)]
pub struct Probe {
    pub period: Duration,
    /// How long after its end it waits for runs that have not come. `None` waits for them all.
    pub patience: Option<Duration>,
}

impl Probe {
    pub const EVERY_MILLISECOND: Self = Self::every(Duration::from_millis(1));

    pub const fn every(period: Duration) -> Self {
        Self {
            period,
            patience: None,
        }
    }

    /// The lateness of its runs from now until `end`.
    pub fn run(self, timer: &impl Periodic, end: Instant) -> Sample {
        let Self { period, patience } = self;
        let left = end.saturating_duration_since(Instant::now());
        let stamps = Stamp::blanks(left.div_duration_f64(period) as usize);
        assert!(
            !stamps.is_empty(),
            "scheduling the load left no time for the probe"
        );
        let mut blanks = stamps.iter();

        let usage = Usage::now();
        let start = Instant::now();
        timer.run_every(start + period, period, move || {
            if let Some(stamp) = blanks.next() {
                stamp.record();
            }
        });
        sleep_until(end);
        let missing = patience.map(|patience| give_up_at(end + patience, stamps));
        collect(&usage, stamps, (1..).map(|run| start + period * run)).with(
            MISSING,
            missing.map(|missing| 100.0 * missing as f64 / stamps.len() as f64),
        )
    }
}
