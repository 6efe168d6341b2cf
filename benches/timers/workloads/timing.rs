//! Timed loops, on one thread or on several at once.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::sample::{BYTES, GROWTH, Sample};
use crate::usage::Usage;

/// Operations between two reads of the clock, so that a read adds about 0.1 ns to each.
const BATCH: usize = 256;

/// Long enough for threads that have just been started or woken to go back to sleep.
pub const SETTLE: Duration = Duration::from_millis(50);

pub fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

pub fn spin_for(span: Duration) {
    let end = Instant::now() + span;
    while Instant::now() < end {
        hint::spin_loop();
    }
}

/// Fails the run if timers that are due from `first` on were still being scheduled then.
pub fn assert_scheduled_by(first: Instant) {
    assert!(Instant::now() < first, "scheduling outlasted the lead");
}

/// Nanoseconds from `deadline` to `time`, negative if `time` is earlier.
pub fn nanos_after(deadline: Instant, time: Instant) -> i64 {
    match time.checked_duration_since(deadline) {
        Some(late) => late.as_nanos() as i64,
        None => -((deadline - time).as_nanos() as i64),
    }
}

/// The time and memory for each of the `count` things that `make` makes and never frees.
pub fn cost_of_holding(count: usize, make: impl FnOnce()) -> Sample {
    let usage = Usage::now();
    let start = Instant::now();
    make();
    let wall = start.elapsed();
    // Work that a timer has left to its own threads counts towards CPU time and memory.
    thread::sleep(SETTLE);
    let bytes = usage.growth_since().map(|bytes| bytes / count as f64);
    Sample::per_operation(count, wall, usage.cpu_since()).with(BYTES, bytes)
}

/// The cost of `operation`, repeated on this thread for `span`.
pub fn repeat_for(span: Duration, operation: impl FnMut()) -> Sample {
    let usage = Usage::now();
    let start = Instant::now();
    let operations = repeat_until(start + span, operation);
    Sample::per_operation(operations, start.elapsed(), usage.cpu_since())
}

#[inline(never)] // Marks the timed part in a profile.
fn repeat_until(end: Instant, mut operation: impl FnMut()) -> usize {
    let mut operations = 0;
    loop {
        for _ in 0..BATCH {
            operation();
        }
        operations += BATCH;
        if Instant::now() >= end {
            return operations;
        }
    }
}

/// Threads that each prepare on their own and then start at the same moment.
pub struct Race {
    threads: usize,
    prepared: Barrier,
    start: OnceLock<(Usage, Instant)>,
}

/// What one thread of a race has done.
pub struct Lap {
    operations: usize,
    end: Instant,
}

impl Race {
    pub fn new(threads: usize) -> Self {
        Self {
            threads,
            prepared: Barrier::new(threads),
            start: OnceLock::new(),
        }
    }

    /// Runs `racer` on each thread. It must call `wait_for_start` or `repeat_for` once.
    pub fn run<T: Send>(&self, racer: impl Fn() -> T + Sync) -> Vec<T> {
        thread::scope(|scope| {
            let racers: Vec<_> = (0..self.threads).map(|_| scope.spawn(&racer)).collect();
            racers
                .into_iter()
                .map(|racer| racer.join().expect("no racer panics"))
                .collect()
        })
    }

    /// Runs `racer` on each thread, and scores the laps.
    pub fn measure(&self, racer: impl Fn() -> Lap + Sync) -> Sample {
        self.score(&self.run(racer))
    }

    /// The wall time, over all threads, of each operation in `laps`.
    pub fn score(&self, laps: &[Lap]) -> Sample {
        let (usage, start) = self.start.get().expect("the race has started");
        let end = laps
            .iter()
            .map(|lap| lap.end)
            .max()
            .expect("there is a racer");
        let operations = laps.iter().map(|lap| lap.operations).sum();
        Sample::per_operation(operations, end - *start, usage.cpu_since())
            .with(GROWTH, usage.peak_growth_since())
    }

    pub fn wait_for_start(&self) -> Instant {
        self.prepared.wait();
        // A barrier lets threads out one by one, and the first would keep the rest off the cores.
        let (_, start) = self
            .start
            .get_or_init(|| (Usage::now(), Instant::now() + SETTLE));
        sleep_until(*start);
        *start
    }

    pub fn repeat_for(&self, span: Duration, operation: impl FnMut()) -> Lap {
        let operations = repeat_until(self.wait_for_start() + span, operation);
        Lap {
            operations,
            end: Instant::now(),
        }
    }
}
