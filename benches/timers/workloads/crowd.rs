//! How long one call can hold up an event loop when very many timers have the same deadline.

use std::time::{Duration, Instant};

use tourbillon::Scheduler;

use super::timing::{assert_scheduled_by, sleep_until};
use crate::alarm::alarm;
use crate::sample::{CPU_PER_OPERATION, LONGEST_CALL, Sample};
use crate::usage::{Usage, thread_cpu_nanos};

/// The most tasks that the loop lets one call run.
const LIMIT: usize = 64;

/// Follows `next_wake` until all `timers` have run. They are due `lead` after scheduling begins.
pub fn crowd(timers: usize, lead: Duration) -> Sample {
    let mut driver = Scheduler::builder()
        .build_driver(|| ())
        .expect("the defaults are valid");
    let deadline = Instant::now() + lead;
    for _ in 0..timers {
        driver
            .schedule_at(deadline, || ())
            .expect("the driver has room");
    }
    assert_scheduled_by(deadline);

    let usage = Usage::now();
    let mut longest = LongestCall::default();
    let mut left = timers;
    while left > 0 {
        let wake = longest.time(|| driver.next_wake());
        sleep_until(wake.expect("timers are waiting"));
        left -= longest.time(|| driver.run_due(LIMIT));
        if left < timers && Instant::now() < deadline {
            alarm();
        }
    }
    let cpu = usage.cpu_since().map(|cpu| cpu / timers as f64);
    Sample::default()
        .with(LONGEST_CALL, longest.nanos)
        .with(CPU_PER_OPERATION, cpu)
}

/// In this thread's CPU time, so that a call is not blamed for being preempted.
#[derive(Default)]
struct LongestCall {
    nanos: Option<f64>,
}

impl LongestCall {
    fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let start = thread_cpu_nanos();
        let result = call();
        if let (Some(start), Some(end)) = (start, thread_cpu_nanos()) {
            self.nanos = Some(self.nanos.unwrap_or(0.0).max(end - start));
        }
        result
    }
}
