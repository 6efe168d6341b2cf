//! A thread that sleeps until each deadline: as punctual as the operating system is by default.

use std::thread;
use std::time::{Duration, Instant};

use super::Periodic;

pub struct SleepLoop;

impl Periodic for SleepLoop {
    fn run_every(&self, first: Instant, period: Duration, mut task: impl FnMut() + Send + 'static) {
        thread::spawn(move || {
            let mut deadline = first;
            loop {
                thread::sleep(deadline.saturating_duration_since(Instant::now()));
                task();
                deadline += period;
            }
        });
    }
}
