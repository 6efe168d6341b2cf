//! A queue's measure of time.

use std::time::{Duration, Instant};

use crate::clock::{Nanos, Origin};
use crate::util::platform::saturating_sub;

/// Like [`Nanos`], but signed, so that a deadline from before the clock's origin stays exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time(pub(super) i64);

impl Time {
    pub(super) const MIN: Self = Self(i64::MIN);
    pub(super) const LAST: Self = Self(Nanos::LAST.get() as i64);

    /// The origin stands for all earlier times.
    #[inline]
    pub(super) fn nanos(self) -> Nanos {
        Nanos::new(self.0.max(0) as u64)
    }

    #[inline]
    pub(super) fn of(instant: Instant, origin: Origin) -> Self {
        match origin.nanos(instant) {
            Nanos::ZERO => {
                let before = (origin.instant(Nanos::ZERO)).saturating_duration_since(instant);
                Self(-Self::from(Nanos::ZERO.after(before)).0)
            }
            after => after.into(),
        }
    }

    #[inline]
    pub(super) fn instant(self, origin: Origin) -> Instant {
        let instant = origin.instant(self.nanos());
        match self.0 {
            0.. => instant,
            before => saturating_sub(instant, Duration::from_nanos(before.unsigned_abs())),
        }
    }

    /// One nanosecond later.
    pub(super) fn successor(self) -> Self {
        Self(self.0 + 1)
    }
}

impl From<Nanos> for Time {
    #[inline]
    fn from(time: Nanos) -> Self {
        Self(time.get() as i64)
    }
}
