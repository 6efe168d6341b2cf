//! The clock and the timer that a queue is bound to.

use std::time::{Duration, Instant};

use crate::clock::{Clock, Nanos};
use crate::handle::Handle;
use crate::time::{Sleep, process_timer};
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

/// What [`time`](crate::time) would have used where the queue was made.
pub(super) enum Source {
    Entered(Handle),
    /// With a clock of its own, since to ask the process's timer would start it.
    Process(Clock),
}

impl Source {
    pub(super) fn current() -> Self {
        Handle::with_entered(|entered| entered.cloned())
            .map_or_else(|| Self::Process(Clock::real()), Self::Entered)
    }

    #[inline]
    fn clock(&self) -> &Clock {
        match self {
            Self::Entered(handle) => handle.engine().clock(),
            Self::Process(clock) => clock,
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        self.clock().now()
    }

    pub(super) fn is_real(&self) -> bool {
        self.clock().is_real()
    }

    #[inline]
    pub(super) fn time(&self, instant: Instant) -> Time {
        let origin = self.clock().origin;
        match origin.nanos(instant) {
            Nanos::ZERO => {
                let before = (origin.instant(Nanos::ZERO)).saturating_duration_since(instant);
                Time(-Time::from(Nanos::ZERO.after(before)).0)
            }
            after => after.into(),
        }
    }

    #[inline]
    pub(super) fn instant(&self, time: Time) -> Instant {
        let instant = self.clock().origin.instant(time.nanos());
        match time.0 {
            0.. => instant,
            before => saturating_sub(instant, Duration::from_nanos(before.unsigned_abs())),
        }
    }

    pub(super) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let handle = match self {
            Self::Entered(handle) => handle,
            Self::Process(_) => process_timer(),
        };
        Sleep::new(handle.sleep_until(deadline))
    }
}
