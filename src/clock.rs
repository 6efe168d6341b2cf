//! A scheduler's clock, and arithmetic on it that cannot overflow.

use std::ops::{Add, Mul, Sub};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::{Duration, Instant};

use crate::util::platform::{self, Stopwatch};
use crate::util::sync::{self, AtomicU64};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A point in time, as nanoseconds from a [`Clock`]'s origin. It fits in 63 bits: 292 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(u64);

impl Nanos {
    pub(crate) const ZERO: Self = Self(0);
    /// Where every sum saturates, and no clock arrives. The values above it name task states.
    pub(crate) const NEVER: Self = Self((1 << 63) - 16);
    /// The deadline of a `Timer` that is not armed.
    pub(crate) const UNARMED: Self = Self(Self::NEVER.0 + 1);
    /// The latest time that a clock can show.
    pub(crate) const LAST: Self = Self(Self::NEVER.0 - 1);

    /// Saturates, so that a task's state word can hold any `Nanos` beside its other values.
    #[inline]
    pub(crate) const fn new(nanos: u64) -> Self {
        match nanos < Self::UNARMED.0 {
            true => Self(nanos),
            false => Self::UNARMED,
        }
    }

    #[inline]
    pub(crate) const fn get(self) -> u64 {
        self.0
    }

    /// One nanosecond later.
    #[inline]
    pub(crate) fn next(self) -> Self {
        Self::new(self.0 + 1)
    }

    #[inline]
    pub(crate) fn after(self, delay: Duration) -> Self {
        // Seconds beyond this lead past `NEVER` from anywhere, and up to it the sum cannot overflow.
        const MOST_SECONDS: u64 = Nanos::NEVER.0 / NANOS_PER_SECOND + 1;
        let whole = delay.as_secs().min(MOST_SECONDS) * NANOS_PER_SECOND;
        let sum = self
            .0
            .saturating_add(whole + u64::from(delay.subsec_nanos()));
        Self(sum.min(Self::NEVER.0))
    }

    #[inline]
    pub(crate) fn before(self, lead: Duration) -> Self {
        match self.is_never() {
            true => self,
            false => Self(u128::from(self.0).saturating_sub(lead.as_nanos()) as u64),
        }
    }

    /// The time from `earlier` to this, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    #[inline]
    pub(crate) fn is_never(self) -> bool {
        self >= Self::NEVER
    }
}

/// A length of time in nanoseconds. It saturates at the length that leads from any time to never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Delta(u64);

impl Delta {
    /// It leads to [`Nanos::NEVER`] from any time.
    pub(crate) const FOREVER: Self = Self(Nanos::NEVER.0);

    #[inline]
    pub(crate) fn new(nanos: u64) -> Self {
        Self(nanos.min(Nanos::NEVER.0))
    }

    #[inline]
    pub(crate) fn get(self) -> u64 {
        self.0
    }
}

impl From<Duration> for Delta {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(Nanos::ZERO.after(duration).0)
    }
}

impl From<Delta> for Duration {
    fn from(delta: Delta) -> Self {
        Self::from_nanos(delta.0)
    }
}

impl Mul<u64> for Delta {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self::new(self.0.saturating_mul(times))
    }
}

impl Add<Delta> for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, delta: Delta) -> Self {
        Self((self.0 + delta.0).min(Self::NEVER.0))
    }
}

/// The time from an earlier point to this one, or zero.
impl Sub for Nanos {
    type Output = Delta;

    #[inline]
    fn sub(self, earlier: Self) -> Delta {
        Delta::new(self.0.saturating_sub(earlier.0))
    }
}

/// A [`Nanos`] that threads share.
pub(crate) struct AtomicNanos(AtomicU64);

impl AtomicNanos {
    pub(crate) fn new(time: Nanos) -> Self {
        Self(AtomicU64::new(time.0))
    }

    #[inline]
    pub(crate) fn load(&self, order: Ordering) -> Nanos {
        Nanos(self.0.load(order))
    }

    #[inline]
    pub(crate) fn store(&self, time: Nanos, order: Ordering) {
        self.0.store(time.0, order);
    }

    pub(crate) fn swap(&self, time: Nanos, order: Ordering) -> Nanos {
        Nanos(self.0.swap(time.0, order))
    }

    /// Brings the time forward to `time`, and returns whether that changed it. It writes only then.
    #[inline]
    pub(crate) fn lower(&self, time: Nanos, order: Ordering) -> bool {
        time < self.load(order) && time.0 < self.0.fetch_min(time.0, order)
    }
}

/// Converts between instants and [`Nanos`].
///
/// It keeps the instant at which the clock started, since the origin itself may be no `Instant`:
/// Windows has none from before the machine started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    start: Instant,
}

impl Origin {
    /// What every clock shows at its start: a year, so that past deadlines keep their value.
    const START: Nanos = Nanos(sync::scaled(365 * 24 * 3600, 0) as u64 * NANOS_PER_SECOND);

    #[inline]
    pub(crate) fn nanos(self, instant: Instant) -> Nanos {
        // Not `checked_duration_since`, which on Windows takes a slightly earlier instant for equal.
        match instant >= self.start {
            true => Self::START.after(instant.saturating_duration_since(self.start)),
            false => Self::START.before(self.start.saturating_duration_since(instant)),
        }
    }

    pub(crate) fn instant(self, time: Nanos) -> Instant {
        match time >= Self::START {
            true => self.start + time.since(Self::START),
            false => platform::saturating_sub(self.start, Self::START.since(time)),
        }
    }
}

pub(crate) struct Clock {
    pub(crate) origin: Origin,
    stopwatch: Stopwatch,
    /// The time, if it is virtual.
    simulated: Option<AtomicU64>,
}

impl Clock {
    /// All real clocks have one origin, so a [`Nanos`] of one holds on every other.
    pub(crate) fn real() -> Self {
        Self::on(match sync::is_time_real() {
            true => Self::process().stopwatch,
            false => Stopwatch::start(),
        })
    }

    /// A real clock that belongs to no scheduler.
    #[inline]
    pub(crate) fn process() -> &'static Self {
        static CLOCK: OnceLock<Clock> = OnceLock::new();
        CLOCK.get_or_init(|| Self::on(Stopwatch::start()))
    }

    fn on(stopwatch: Stopwatch) -> Self {
        Self {
            origin: Origin {
                start: stopwatch.start,
            },
            stopwatch,
            simulated: None,
        }
    }

    pub(crate) fn simulated() -> Self {
        // A fixed start, so that a simulation meets the wheel's slots alike in every run.
        Self {
            simulated: Some(AtomicU64::new(Origin::START.0)),
            ..Self::on(Stopwatch::start())
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        match &self.simulated {
            Some(time) => Nanos(time.load(Relaxed)),
            None => Nanos(Origin::START.0 + self.stopwatch.nanos()),
        }
    }

    #[inline]
    pub(crate) fn is_real(&self) -> bool {
        self.simulated.is_none()
    }

    /// Reads the clock only if `when` counts from now.
    #[inline]
    pub(crate) fn deadline(&self, when: When) -> Nanos {
        match when {
            When::After(delay) => self.now().after(delay),
            When::At(instant) => self.origin.nanos(instant),
        }
    }

    /// Moves a virtual clock to `time`, unless it is already past that.
    pub(crate) fn skip_to(&self, time: Nanos) {
        if let Some(simulated) = &self.simulated {
            simulated.fetch_max(time.min(Nanos::LAST).0, Relaxed);
        }
    }

    /// The instant at which a wait for `time` ends, if it ever does. That is before `time` if the
    /// system could not wait for so long.
    pub(crate) fn wait_limit(&self, time: Nanos) -> Option<Instant> {
        let latest = platform::LONGEST_TIMEOUT.map_or(time, |longest| self.now().after(longest));
        (!time.is_never()).then(|| self.origin.instant(time.min(latest)))
    }
}

/// When a task should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    After(Duration),
    At(Instant),
}

impl When {
    pub(crate) const NOW: Self = Self::After(Duration::ZERO);

    #[inline]
    pub(crate) fn deadline(self, origin: Origin, now: Nanos) -> Nanos {
        match self {
            Self::After(delay) => now.after(delay),
            Self::At(instant) => origin.nanos(instant),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise an endless `spin` would keep a worker busy with nothing scheduled.
    #[test]
    fn no_lead_brings_never_closer() {
        assert_eq!(Nanos::NEVER.before(Duration::MAX), Nanos::NEVER);
        assert_eq!(Nanos::LAST.before(Duration::MAX), Nanos::ZERO);
    }
}
