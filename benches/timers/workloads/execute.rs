//! What it costs to pass a task to a pool.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::timing::SETTLE;
use crate::adapters::{Execute, WORKERS};
use crate::sample::Sample;
use crate::usage::Usage;

/// A count for each worker. A shared one would cost more than some pools do.
static DONE: [CachePadded<AtomicUsize>; WORKERS] =
    [const { CachePadded::new(AtomicUsize::new(0)) }; WORKERS];
static WORKERS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static DONE_HERE: &'static AtomicUsize = &DONE[WORKERS_SEEN.fetch_add(1, Relaxed) % WORKERS];
}

pub fn execute(pool: &impl Execute, tasks: usize) -> Sample {
    thread::sleep(SETTLE);
    let usage = Usage::now();
    let start = Instant::now();
    for _ in 0..tasks {
        pool.execute(|| {
            DONE_HERE.with(|done| done.fetch_add(1, Relaxed));
        });
    }
    while DONE.iter().map(|done| done.load(Relaxed)).sum::<usize>() < tasks {
        thread::sleep(Duration::from_micros(500));
    }
    Sample::per_operation(tasks, start.elapsed(), usage.cpu_since())
}
