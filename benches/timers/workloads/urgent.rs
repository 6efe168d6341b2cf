//! Whether a heartbeat stays on time beside far more work of a lower priority.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{iter, thread};

use super::probe::Probe;
use super::stamps::not_before;
use super::ticks::schedule_ticks;
use super::timing::{SETTLE, assert_scheduled_by, sleep_until};
use super::{FAR, random};
use crate::adapters::{Fire, Periodic, Tourbillon};
use crate::alarm::alarm;
use crate::sample::Sample;

/// A timer that is overloaded may never catch up, so the run cannot wait for every beat.
const HEARTBEAT: Probe = Probe {
    patience: Some(Duration::from_secs(1)),
    ..Probe::EVERY_MILLISECOND
};

/// The load comes due one part in so many into the span, so that the heartbeat also meets what a
/// timer does to prepare for the load.
const RUN_UP_ONE_IN: u32 = 10;

#[derive(Clone, Copy)]
pub enum Urgent {
    /// One-shots with one deadline.
    Crowd(Load),
    /// The fixed-rate tasks of `Ticks`.
    Ticks(Load),
    /// A thread that lists these distant `timers` over and over, for a heartbeat of `span`.
    Snapshots { timers: usize, span: Duration },
}

/// `tasks` that come due during a heartbeat of `span`, which begins `lead` after scheduling does.
#[derive(Clone, Copy)]
pub struct Load {
    pub tasks: usize,
    pub lead: Duration,
    pub span: Duration,
}

impl Urgent {
    /// Puts the load on tourbillon, and the heartbeat on `urgent`.
    pub fn run(self, bulk: &Tourbillon, urgent: &impl Periodic) -> Option<Sample> {
        match self {
            Self::Snapshots { timers, span } => Some(snapshots(bulk, urgent, timers, span)),
            _ => self.run_on_any(bulk, urgent),
        }
    }

    /// Puts the load on any timer, unless it needs tourbillon.
    pub fn run_on_any(
        self,
        bulk: &(impl Fire + Periodic),
        urgent: &impl Periodic,
    ) -> Option<Sample> {
        Some(match self {
            Self::Crowd(load) => load.beside(bulk, urgent, |due| {
                for _ in 0..load.tasks {
                    bulk.run_at(due, not_before(due));
                }
            }),
            Self::Ticks(load) => {
                load.beside(bulk, urgent, |due| schedule_ticks(bulk, load.tasks, due))
            }
            Self::Snapshots { .. } => return None,
        })
    }
}

impl Load {
    /// `schedule` is given the time from which the tasks are to be due on `bulk`.
    fn beside(
        self,
        bulk: &impl Fire,
        urgent: &impl Periodic,
        schedule: impl FnOnce(Instant),
    ) -> Sample {
        thread::sleep(SETTLE);
        let start = Instant::now() + bulk.lead(self.tasks, self.lead);
        schedule(start + self.span / RUN_UP_ONE_IN);
        assert_scheduled_by(start);
        sleep_until(start);
        HEARTBEAT.run(urgent, start + self.span)
    }
}

fn snapshots(bulk: &Tourbillon, urgent: &impl Periodic, timers: usize, span: Duration) -> Sample {
    let now = Instant::now();
    for delay in iter::repeat_with(random::delays(FAR)).take(timers) {
        bulk.run_at(now + delay, alarm);
    }
    thread::sleep(SETTLE);

    // Left to end with the process, so that the run does not wait for a slow call.
    let handle = bulk.handle().clone();
    thread::spawn(move || {
        loop {
            black_box(handle.tasks());
        }
    });
    HEARTBEAT.run(urgent, Instant::now() + span)
}
