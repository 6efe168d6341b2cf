//! What it costs to pass a task to a pool.

use std::thread;
use std::time::{Duration, Instant};

use super::tally;
use super::timing::SETTLE;
use crate::adapters::Execute;
use crate::sample::Sample;
use crate::usage::Usage;

pub fn execute(pool: &impl Execute, tasks: usize) -> Sample {
    thread::sleep(SETTLE);
    let usage = Usage::now();
    let start = Instant::now();
    for _ in 0..tasks {
        pool.execute(tally::count);
    }
    while tally::total() < tasks {
        thread::sleep(Duration::from_micros(500));
    }
    Sample::per_operation(tasks, start.elapsed(), usage.cpu_since())
}
