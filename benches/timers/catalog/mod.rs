//! Which workloads there are, how big each is, and which timers take part in it.

mod control;
mod firing;
mod others;
mod timeouts;

use std::time::Duration;

use crate::sample::Metric;
use crate::timer::Timer;
use crate::workloads::Work;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Full,
    Quick,
}

impl Size {
    fn count(self, full: usize) -> usize {
        match self {
            Self::Full => full,
            Self::Quick => full / 100,
        }
    }

    fn millis(self, full: u64) -> Duration {
        Duration::from_millis(match self {
            Self::Full => full,
            Self::Quick => full / 10,
        })
    }
}

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    /// Describes the workload at its full size.
    pub summary: &'static str,
    pub work: Work,
    /// Ratios compare the first with each of the others.
    pub timers: &'static [Timer],
    /// Timers that run only on request, to keep a default run short. Each is so far behind the
    /// best peer, or so far from any target, that it decides nothing.
    pub extra_timers: &'static [Timer],
    /// The columns of its table. Ratios compare the first.
    pub columns: &'static [Metric],
    pub runs: usize,
    /// Whether it runs only on request. No target depends on such a workload.
    pub is_extra: bool,
}

impl Workload {
    fn new(
        name: &'static str,
        summary: &'static str,
        work: Work,
        timers: &'static [Timer],
        columns: &'static [Metric],
    ) -> Self {
        Self {
            name,
            summary,
            work,
            timers,
            extra_timers: &[],
            columns,
            runs: 3,
            is_extra: false,
        }
    }

    fn extra(self) -> Self {
        Self {
            is_extra: true,
            ..self
        }
    }

    fn extra_timers(self, extra_timers: &'static [Timer]) -> Self {
        Self {
            extra_timers,
            ..self
        }
    }

    fn runs(self, runs: usize) -> Self {
        Self { runs, ..self }
    }
}

pub fn workloads(size: Size) -> Vec<Workload> {
    [
        timeouts::timeouts,
        timeouts::futures,
        firing::lateness,
        firing::storm_shapes,
        firing::periodic,
        control::control,
        control::urgent,
        control::tenants,
        others::queues,
        others::others,
        others::floors,
    ]
    .iter()
    .flat_map(|section| section(size))
    .collect()
}
