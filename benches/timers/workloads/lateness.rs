//! How late timers fire, and the CPU time spent on that.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{iter, thread};

use super::random;
use super::timing::{SETTLE, nanos_after, sleep_until};
use crate::adapters::Fire;
use crate::alarm::alarm;
use crate::sample::{CPU, SWITCHES, Sample};
use crate::usage::Usage;

const PROBE_PERIOD: Duration = Duration::from_millis(1);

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
    pub fn run(self, timer: &impl Fire) -> Sample {
        LazyLock::force(&ORIGIN);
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

fn cascade(timer: &impl Fire, load: usize, span: Duration) -> Sample {
    let end = Instant::now() + span;
    for delay in iter::repeat_with(random::delays(LOAD_DUE)).take(load) {
        let deadline = since_origin(end + delay);
        timer.run_at(end + delay, move || {
            if since_origin(Instant::now()) < deadline {
                alarm();
            }
        });
    }

    let left = end.saturating_duration_since(Instant::now());
    let stamps = Stamp::blanks(left.div_duration_f64(PROBE_PERIOD) as usize);
    assert!(
        !stamps.is_empty(),
        "scheduling the load left no time for the probe"
    );
    let mut blanks = stamps.iter();

    let usage = Usage::now();
    let start = Instant::now();
    timer.run_every(start + PROBE_PERIOD, PROBE_PERIOD, move || {
        if let Some(stamp) = blanks.next() {
            stamp.record();
        }
    });
    sleep_until(end);
    collect(&usage, stamps, (1..).map(|run| start + PROBE_PERIOD * run))
}

/// Waits for every run, and compares its start with its deadline.
fn collect(usage: &Usage, stamps: &[Stamp], deadlines: impl Iterator<Item = Instant>) -> Sample {
    for stamp in stamps {
        stamp.wait();
    }
    let (cpu, switches) = (usage.cpu_since(), usage.switches_since());
    let lateness = stamps
        .iter()
        .zip(deadlines)
        .map(|(stamp, deadline)| stamp.wait() - since_origin(deadline));
    Sample::distribution(lateness.collect())
        .with(CPU, cpu)
        .with(SWITCHES, switches)
}
