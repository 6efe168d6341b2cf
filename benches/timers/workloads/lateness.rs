//! How late timers fire, and the CPU time spent on that.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, iter, thread};

use super::random;
use super::timing::{SETTLE, nanos_after, sleep_until};
use crate::adapters::{Execute, Fire, Periodic};
use crate::alarm::alarm;
use crate::sample::{CPU, LATE, SWITCHES, Sample};
use crate::usage::{Usage, thread_cpu_nanos};

const PROBE_PERIOD: Duration = Duration::from_millis(1);
const BUSY_PERIOD: Duration = Duration::from_millis(2);

/// A run that starts later than this has waited for a core, not only for a timed wait to end.
const LATE_AFTER: Duration = Duration::from_micros(500);

/// When a cascade's load is due, from the probe's end: so soon that a wheel has to move the load
/// down while the probe runs.
const LOAD_DUE: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(60);

#[derive(Clone, Copy)]
pub enum Lateness {
    /// Timers due at random within `span`, which begins `lead` after scheduling does.
    Scatter {
        timers: usize,
        lead: Duration,
        span: Duration,
    },
    /// A periodic probe that ends `span` after the scheduling of `load` timers begins.
    Cascade { load: usize, span: Duration },
}

impl Lateness {
    pub fn run(self, timer: &(impl Fire + Periodic)) -> Sample {
        thread::sleep(SETTLE);
        match self {
            Self::Scatter { timers, lead, span } => scatter(timer, timers, lead, span),
            Self::Cascade { load, span } => cascade(timer, load, span),
        }
    }
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

fn since_origin(time: Instant) -> i64 {
    nanos_after(*ORIGIN, time)
}

/// When one run started. Each run has its own, so recording makes no worker wait for another.
struct Stamp(AtomicI64);

impl Stamp {
    const BLANK: i64 = -1;

    fn blanks(count: usize) -> &'static [Self] {
        LazyLock::force(&ORIGIN);
        Vec::from_iter((0..count).map(|_| Self(AtomicI64::new(Self::BLANK)))).leak()
    }

    fn record(&self) {
        self.0.store(since_origin(Instant::now()), Relaxed);
    }

    fn wait(&self) -> i64 {
        loop {
            match self.0.load(Relaxed) {
                Self::BLANK => thread::sleep(Duration::from_millis(10)),
                started => return started,
            }
        }
    }
}

fn scatter(timer: &impl Fire, timers: usize, lead: Duration, span: Duration) -> Sample {
    let stamps = Stamp::blanks(timers);
    let delays = || iter::repeat_with(random::delays(lead..lead + span));

    let usage = Usage::now();
    let start = Instant::now();
    for (stamp, delay) in stamps.iter().zip(delays()) {
        timer.run_at(start + delay, || stamp.record());
    }
    sleep_until(start + lead + span);
    collect(&usage, stamps, delays().map(|delay| start + delay))
}

fn cascade(timer: &(impl Fire + Periodic), load: usize, span: Duration) -> Sample {
    let end = Instant::now() + span;
    for delay in iter::repeat_with(random::delays(LOAD_DUE)).take(load) {
        let deadline = since_origin(end + delay);
        timer.run_at(end + delay, move || {
            if since_origin(Instant::now()) < deadline {
                alarm();
            }
        });
    }

    probe(timer, PROBE_PERIOD, end)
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
        let sample = probe(timer, BUSY_PERIOD, Instant::now() + span);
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
            bulk.execute(move || {
                let end = Instant::now() + job;
                while Instant::now() < end {
                    hint::spin_loop();
                }
            });
        }
        probe(urgent, PROBE_PERIOD, Instant::now() + span)
    }
}

/// The lateness of a fixed-rate task from now until `end`.
fn probe(timer: &impl Periodic, period: Duration, end: Instant) -> Sample {
    let left = end.saturating_duration_since(Instant::now());
    let stamps = Stamp::blanks(left.div_duration_f64(period) as usize);
    assert!(
        !stamps.is_empty(),
        "scheduling the load left no time for the probe"
    );
    let mut blanks = stamps.iter();

    let usage = Usage::now();
    let start = Instant::now();
    timer.run_every(start + period, period, move || {
        if let Some(stamp) = blanks.next() {
            stamp.record();
        }
    });
    sleep_until(end);
    collect(&usage, stamps, (1..).map(|run| start + period * run))
}

/// Waits for every run, and compares its start with its deadline.
fn collect(usage: &Usage, stamps: &[Stamp], deadlines: impl Iterator<Item = Instant>) -> Sample {
    for stamp in stamps {
        stamp.wait();
    }
    let (cpu, switches) = (usage.cpu_since(), usage.switches_since());
    let lateness: Vec<i64> = stamps
        .iter()
        .zip(deadlines)
        .map(|(stamp, deadline)| stamp.wait() - since_origin(deadline))
        .collect();
    let late = lateness
        .iter()
        .filter(|&&nanos| nanos > LATE_AFTER.as_nanos() as i64)
        .count();
    Sample::distribution(lateness)
        .with(LATE, 100.0 * late as f64 / stamps.len() as f64)
        .with(CPU, cpu)
        .with(SWITCHES, switches)
}
