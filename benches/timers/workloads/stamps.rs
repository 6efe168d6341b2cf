//! Records when runs start, and works out how late they were.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use super::timing::nanos_after;
use crate::alarm::alarm;
use crate::sample::{CPU, LATE, SWITCHES, Sample};
use crate::usage::Usage;

/// A run that starts later than this has waited for a core, not only for a timed wait to end.
const LATE_AFTER: Duration = Duration::from_micros(500);

/// How long to sleep while a run has yet to come.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

fn since_origin(time: Instant) -> i64 {
    nanos_after(*ORIGIN, time)
}

/// A task that only raises the alarm if it runs before `deadline`.
pub fn not_before(deadline: Instant) -> impl FnOnce() + Send + 'static {
    let deadline = since_origin(deadline);
    move || {
        if since_origin(Instant::now()) < deadline {
            alarm();
        }
    }
}

/// When one run started. Each run has its own, so recording makes no worker wait for another.
pub struct Stamp(AtomicI64);

impl Stamp {
    const BLANK: i64 = -1;

    pub fn blanks(count: usize) -> &'static [Self] {
        LazyLock::force(&ORIGIN);
        Vec::from_iter((0..count).map(|_| Self(AtomicI64::new(Self::BLANK)))).leak()
    }

    pub fn record(&self) {
        self.0.store(since_origin(Instant::now()), Relaxed);
    }

    /// A waker that records. An `Arc` would add an allocation and a count to the timer's cost.
    pub fn waker(&'static self) -> Waker {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|stamp| RawWaker::new(stamp, &VTABLE), wake, wake, |_| ());

        unsafe fn wake(stamp: *const ()) {
            // SAFETY: every waker with this table points to a `&'static Stamp`'s target.
            unsafe { &*stamp.cast::<Stamp>() }.record();
        }

        // SAFETY: a stamp is `Sync` and this one is never freed, so a clone may copy the pointer,
        // any thread may wake it, and a drop has nothing to release.
        unsafe { Waker::new(ptr::from_ref(self).cast(), &VTABLE) }
    }

    fn is_blank(&self) -> bool {
        self.0.load(Relaxed) == Self::BLANK
    }

    fn wait(&self) -> i64 {
        loop {
            match self.0.load(Relaxed) {
                Self::BLANK => thread::sleep(LOOK_AGAIN),
                started => return started,
            }
        }
    }
}

/// Waits for every run, but only until `limit`. Those that have not come by then are recorded as
/// if they just had, so each is late by the time waited for it. Returns their number.
pub fn give_up_at(limit: Instant, stamps: &[Stamp]) -> usize {
    while stamps.iter().any(Stamp::is_blank) && Instant::now() < limit {
        thread::sleep(LOOK_AGAIN);
    }
    let missing = Vec::from_iter(stamps.iter().filter(|stamp| stamp.is_blank()));
    for stamp in &missing {
        stamp.record();
    }
    missing.len()
}

/// Waits for every run, and compares its start with its deadline.
pub fn collect(
    usage: &Usage,
    stamps: &[Stamp],
    deadlines: impl Iterator<Item = Instant>,
) -> Sample {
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
