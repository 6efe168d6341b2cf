//! How late timers fire, and the CPU time spent on that.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, iter, thread};

use super::probe::Probe;
use super::stamps::not_before;
use super::timing::{SETTLE, spin_for};
use super::{Scatter, random};
use crate::adapters::{Execute, Fire, Periodic};
use crate::sample::{CPU, Sample};
use crate::usage::{Usage, thread_cpu_nanos};

const BUSY_PERIOD: Duration = Duration::from_millis(2);

/// When a cascade's load is due, from the probe's end: so soon that a wheel has to move the load
/// down while the probe runs.
const LOAD_DUE: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(60);

#[derive(Clone, Copy)]
pub enum Lateness {
    Scatter(Scatter),
    /// A periodic probe that ends `span` after the scheduling of `load` timers begins.
    Cascade {
        load: usize,
        span: Duration,
    },
}

impl Lateness {
    pub fn run(self, timer: &(impl Fire + Periodic)) -> Sample {
        thread::sleep(SETTLE);
        match self {
            Self::Scatter(scatter) => scatter.run(timer),
            Self::Cascade { load, span } => cascade(timer, load, span),
        }
    }
}

fn cascade(timer: &(impl Fire + Periodic), load: usize, span: Duration) -> Sample {
    let end = Instant::now() + span;
    for delay in iter::repeat_with(random::delays(LOAD_DUE)).take(load) {
        timer.run_at(end + delay, not_before(end + delay));
    }

    Probe::EVERY_MILLISECOND.run(timer, end)
}

/// A periodic probe while a thread spins on every core.
pub fn busy(timer: &impl Periodic, span: Duration) -> Sample {
    let done = AtomicBool::new(false);
    let spin = || {
        while !done.load(Relaxed) {
            hint::spin_loop();
        }
        thread_cpu_nanos()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);

    let usage = Usage::now();
    thread::scope(|scope| {
        let spinners = Vec::from_iter((0..cores).map(|_| scope.spawn(spin)));
        thread::sleep(SETTLE);
        let sample = Probe::every(BUSY_PERIOD).run(timer, Instant::now() + span);
        done.store(true, Relaxed);

        // The spinners' CPU time is not the timer's.
        let spun: Option<f64> = spinners
            .into_iter()
            .map(|spinner| spinner.join().expect("no spinner panics"))
            .sum();
        let cpu = usage.cpu_since().zip(spun).map(|(all, spun)| all - spun);
        sample.with(CPU, cpu)
    })
}

/// A periodic probe that starts once `jobs` are queued, each of which spins for `job`.
#[derive(Clone, Copy)]
pub struct Heartbeat {
    pub jobs: usize,
    pub job: Duration,
    pub span: Duration,
}

impl Heartbeat {
    pub fn run(self, bulk: &impl Execute, urgent: &impl Periodic) -> Sample {
        let Self { jobs, job, span } = self;
        thread::sleep(SETTLE);
        for _ in 0..jobs {
            bulk.execute(move || spin_for(job));
        }
        Probe::EVERY_MILLISECOND.run(urgent, Instant::now() + span)
    }
}
