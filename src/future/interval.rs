//! Ticks that hear of a shutdown.

use std::task::{Context, Poll};
use std::time::Instant;
use std::{fmt, future};

use crate::error::RejectReason;
use crate::handle::Handle;
use crate::repeat::Repeat;
use crate::time::{self, OnShutdown, Source};

impl Handle {
    /// Ticks on the timetable `repeat`. It needs no particular runtime.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Repeat, Simulation};
    /// let mut sim = Simulation::new();
    /// let (start, period) = (sim.now(), Duration::from_secs(10));
    /// let mut ticks = sim.interval(Repeat::fixed_rate(period));
    /// assert_eq!(sim.block_on(ticks.tick())?, start + period);
    /// assert_eq!(sim.block_on(ticks.tick())?, start + period * 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn interval(&self, repeat: Repeat) -> Interval {
        Interval {
            inner: time::Interval::new(Source::of(self), repeat),
            #[cfg(feature = "futures-core")]
            stream_has_ended: false,
        }
    }
}

/// Ticks on a timetable, from [`Handle::interval`].
///
/// A fixed delay counts from the moment that the previous tick was taken. With the `futures-core`
/// feature it is a `FusedStream` of what [`tick`](Self::tick) gives, which ends after the first error.
pub struct Interval {
    inner: time::Interval,
    #[cfg(feature = "futures-core")]
    stream_has_ended: bool,
}

impl Interval {
    /// Waits for the next tick, and returns its deadline. Dropping the future loses no tick.
    ///
    /// # Errors
    ///
    /// If the period is [zero](RejectReason::ZeroPeriod), or the scheduler is
    /// [shut down](RejectReason::Shutdown).
    pub async fn tick(&mut self) -> Result<Instant, RejectReason> {
        future::poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick, as [`tick`](Self::tick) does. It is [lock-free](Handle#blocking).
    ///
    /// # Errors
    ///
    /// As for `tick`.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Result<Instant, RejectReason>> {
        self.inner.poll_with(cx, OnShutdown::Fail)
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::Stream for Interval {
    type Item = Result<Instant, RejectReason>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        if self.stream_has_ended {
            return Poll::Ready(None);
        }
        let tick = std::task::ready!(self.poll_tick(cx));
        self.stream_has_ended = tick.is_err();
        Poll::Ready(Some(tick))
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::FusedStream for Interval {
    fn is_terminated(&self) -> bool {
        self.stream_has_ended
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
