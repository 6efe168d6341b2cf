//! What the tests share: hosts, probes, and ways to wait that fail instead of hanging.

mod census;
mod host;
mod probes;
mod waiting;

use std::any::Any;
use std::time::Duration;

use tourbillon::{JoinError, RejectReason, Rejected};

pub use census::*;
pub use host::*;
pub use probes::*;
pub use waiting::*;

pub const NOW: Duration = Duration::ZERO;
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
/// Every tick, slot and turn of the wheel is such a power.
pub fn boundaries() -> impl Iterator<Item = Duration> {
    (2..=62).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1].map(ns))
}

/// Distances from a nanosecond to decades, close enough together to reach every level of the wheel.
pub fn distances() -> impl DoubleEndedIterator<Item = Duration> + Clone {
    (0..=30).map(|step| ns((3 << (2 * step)) / 2))
}

pub const BOOM: &str = "boom";

/// A task that panics with [`BOOM`].
pub fn boom() {
    panic!("{BOOM}");
}

pub fn panic_message(payload: &(dyn Any + Send)) -> String {
    let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal
        .or_else(|| payload.downcast_ref::<String>().cloned())
        .expect("the payload is not a string")
}

#[track_caller]
pub fn message_of(error: JoinError) -> String {
    panic_message(&*error.try_into_panic().expect("not a panic"))
}

/// Why a submission was refused, or `None` if it was accepted.
pub fn refusal<T, F>(submission: Result<T, Rejected<F>>) -> Option<RejectReason> {
    submission.err().map(|rejected| rejected.reason())
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, word: &str) {
    let text = text.to_string();
    assert!(
        text.to_lowercase().contains(word),
        "{text:?} does not mention {word:?}"
    );
}
