//! What a timeout adds to a future that finishes in time, on a tokio runtime.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tokio::task::yield_now;

use super::TIMEOUT;
use super::timing::SETTLE;
use crate::adapters::Timeout;
use crate::alarm::alarm;
use crate::sample::Sample;
use crate::usage::Usage;

static STOP: AtomicBool = AtomicBool::new(false);

/// `tasks` loop on a timeout for `span`, on a runtime with this many `workers`.
#[derive(Clone, Copy)]
pub struct Guarded {
    pub workers: usize,
    pub tasks: usize,
    pub span: Duration,
}

impl Guarded {
    pub fn run(self, timer: &'static impl Timeout) -> Sample {
        let runtime = timer.runtime(self.workers);
        thread::sleep(SETTLE);

        let usage = Usage::now();
        let start = Instant::now();
        let tasks =
            Vec::from_iter((0..self.tasks).map(|_| runtime.spawn(yield_until_stopped(timer))));
        thread::sleep(self.span);
        STOP.store(true, Relaxed);
        let timeouts = tasks
            .into_iter()
            .map(|task| runtime.block_on(task).expect("no task panics"))
            .sum();
        Sample::per_operation(timeouts, start.elapsed(), usage.cpu_since())
    }
}

/// Returns the number of timeouts. The yield makes each one register its timer.
async fn yield_until_stopped(timer: &impl Timeout) -> usize {
    let mut timeouts = 0;
    while !STOP.load(Relaxed) {
        if timer.timeout(TIMEOUT, yield_now()).await.is_err() {
            alarm();
        }
        timeouts += 1;
    }
    timeouts
}
