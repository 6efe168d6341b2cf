//! What a run costs when very many tasks repeat, and how many of the runs a timer keeps up with.

use std::thread;
use std::time::{Duration, Instant};

use super::tally;
use super::timing::{SETTLE, assert_scheduled_by, sleep_until};
use crate::adapters::Periodic;
use crate::alarm::alarm;
use crate::sample::{GROWTH, Sample, TOOK_PLACE};
use crate::usage::Usage;

const PERIOD: Duration = Duration::from_millis(50);

/// One task in so many checks its deadlines. If all did, reading the clock would be a large part
/// of a run's cost. It is a prime, so that the checks fall on every place in a timer's batches.
const CHECK_ONE_IN: usize = 97;

/// Fixed-rate tasks that are watched for `span`, which begins `lead` after scheduling does.
#[derive(Clone, Copy)]
pub struct Ticks {
    pub tasks: usize,
    pub lead: Duration,
    pub span: Duration,
}

impl Ticks {
    pub fn run(self, timer: &impl Periodic) -> Sample {
        thread::sleep(SETTLE);
        let empty = Usage::now();
        let start = Instant::now() + self.lead;
        schedule_ticks(timer, self.tasks, start);
        assert_scheduled_by(start);

        // Ahead of the first run, after which this thread may have to wait for a core.
        sleep_until(start - SETTLE);
        let usage = Usage::now();
        sleep_until(start + self.span);
        let (runs, wall, cpu) = (tally::total(), start.elapsed(), usage.cpu_since());

        let due = self.tasks as f64 * wall.div_duration_f64(PERIOD);
        Sample::per_operation(runs, wall, cpu)
            .with(TOOK_PLACE, 100.0 * runs as f64 / due)
            .with(GROWTH, empty.peak_growth_since())
    }
}

/// Schedules tasks that count their runs, spread evenly over the period that begins at `start`.
pub fn schedule_ticks(timer: &impl Periodic, tasks: usize, start: Instant) {
    for task in 0..tasks {
        let first = start + PERIOD.mul_f64(task as f64 / tasks as f64);
        if task % CHECK_ONE_IN == 0 {
            timer.run_every(first, PERIOD, count_and_check(first));
        } else {
            timer.run_every(first, PERIOD, tally::count);
        }
    }
}

fn count_and_check(mut deadline: Instant) -> impl FnMut() {
    move || {
        if Instant::now() < deadline {
            alarm();
        }
        deadline += PERIOD;
        tally::count();
    }
}
