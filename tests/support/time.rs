//! Durations, briefly written.

use std::time::Duration;

pub const NOW: Duration = Duration::ZERO;
pub const NANOSECOND: Duration = ns(1);
pub const MILLISECOND: Duration = ms(1);
pub const SECOND: Duration = secs(1);
pub const HOUR: Duration = secs(3600);
pub const DAY: Duration = secs(24 * 3600);
pub const YEAR: Duration = secs(365 * 24 * 3600);
pub const NEVER: Duration = Duration::MAX;

pub const fn ns(nanos: u64) -> Duration {
    Duration::from_nanos(nanos)
}

pub const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// One below, at and one above each power of two in nanoseconds, up to 146 years.
/// Every tick, slot and revolution of the wheel is such a power.
pub fn boundaries() -> impl Iterator<Item = Duration> {
    (2..=62).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1].map(ns))
}

/// Distances from a nanosecond to decades, close enough together to reach every level of the wheel.
pub fn distances() -> impl DoubleEndedIterator<Item = Duration> + Clone {
    (0..=30).map(|step| ns((3 << (2 * step)) / 2))
}
