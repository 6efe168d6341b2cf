//! What differs between operating systems.

#[cfg(not(tourbillon_loom))]
pub(super) mod exit;
mod memory;
mod settings;
mod stopwatch;
#[cfg(not(tourbillon_loom))]
pub(super) mod wait;

use std::time::{Duration, Instant};

pub(crate) use self::memory::{asan, prefetch, tidy_heap};
pub(crate) use self::settings::*;
pub(crate) use self::stopwatch::Stopwatch;

/// The longest timeout that std honours. On Windows it makes one of 2³² ms, or 49.7 days, infinite.
pub(crate) const LONGEST_TIMEOUT: Option<Duration> = match cfg!(windows) {
    true => Some(Duration::from_secs(49 * 24 * 3600)),
    false => None,
};

/// The instant `span` before this one, or else the earliest that there is. Windows has none from
/// before the machine started.
pub(crate) fn saturating_sub(instant: Instant, span: Duration) -> Instant {
    instant.checked_sub(span).unwrap_or_else(|| {
        let (mut earliest, mut step) = (instant, span);
        while !step.is_zero() {
            match earliest.checked_sub(step) {
                Some(earlier) => earliest = earlier,
                None => step /= 2,
            }
        }
        earliest
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtraction_stops_at_the_earliest_instant() {
        let (now, nanosecond) = (Instant::now(), Duration::from_nanos(1));
        assert_eq!(saturating_sub(now, nanosecond) + nanosecond, now);
        let earliest = saturating_sub(now, Duration::MAX);
        assert!(earliest < now && earliest.checked_sub(nanosecond).is_none());
    }
}
