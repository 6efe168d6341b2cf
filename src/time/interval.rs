//! Ticks at a fixed rate that cannot fail.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{pending_if_rejected, with_current};
use crate::clock::When;
use crate::future;
use crate::repeat::{MissedRuns, Repeat};

/// Ticks at once, and then each `period`.
///
/// # Panics
///
/// If `period` is zero.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// Simulation::new().block_on(async {
///     let (start, period) = (time::now(), Duration::from_secs(10));
///     let mut ticks = time::interval(period);
///     assert_eq!(ticks.tick().await, start);
///     assert_eq!(ticks.tick().await, start + period);
/// });
/// ```
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    Interval::new(Repeat::fixed_rate(period).initial_delay(Duration::ZERO))
}

/// Ticks at `first`, and then each `period`.
///
/// # Panics
///
/// If `period` is zero.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// Simulation::new().block_on(async {
///     let first = time::now() + Duration::from_secs(3);
///     let mut ticks = time::interval_at(first, Duration::from_secs(10));
///     assert_eq!(ticks.tick().await, first);
/// });
/// ```
#[track_caller]
pub fn interval_at(first: Instant, period: Duration) -> Interval {
    Interval::new(Repeat::fixed_rate(period).starting_at(first))
}

/// Ticks at a fixed rate, from [`interval`] or [`interval_at`].
///
/// It stays pending once its scheduler has shut down. With the `futures-core` feature it is a
/// `FusedStream` of what [`tick`](Self::tick) gives, which never ends.
pub struct Interval(future::Interval);

impl Interval {
    #[track_caller]
    fn new(repeat: Repeat) -> Self {
        assert!(!repeat.has_zero_period(), "an interval's period is zero");
        Self(with_current(|handle| handle.interval(repeat)))
    }

    /// Waits for the next tick, and returns its deadline. Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick, as [`tick`](Self::tick) does. It is
    /// [lock-free](crate::Handle#blocking).
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        pending_if_rejected(self.0.poll_tick(cx))
    }

    /// Puts the next tick one period from now, and counts the later ones from there.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Simulation, time};
    /// Simulation::new().block_on(async {
    ///     let mut keep_alive = time::interval(Duration::from_secs(10));
    ///     time::sleep(Duration::from_secs(4)).await;
    ///     let last_sent = time::now();
    ///     keep_alive.reset();
    ///     assert_eq!(keep_alive.tick().await, last_sent + keep_alive.period());
    /// });
    /// ```
    pub fn reset(&mut self) {
        self.0.restart(When::After(self.period()));
    }

    /// Puts the next tick at `next`, and counts the later ones from there.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Simulation, time};
    /// Simulation::new().block_on(async {
    ///     let mut ticks = time::interval(Duration::from_secs(10));
    ///     let next = time::now() + Duration::from_secs(3);
    ///     ticks.reset_at(next);
    ///     assert_eq!(ticks.tick().await, next);
    /// });
    /// ```
    pub fn reset_at(&mut self, next: Instant) {
        self.0.restart(When::At(next));
    }

    /// The time between two ticks.
    pub fn period(&self) -> Duration {
        self.0.period()
    }

    /// Sets what becomes of ticks that were not taken in time. The default is
    /// [`Burst`](MissedRuns::Burst).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{MissedRuns, Simulation, time};
    /// Simulation::new().block_on(async {
    ///     let (start, second) = (time::now(), Duration::from_secs(1));
    ///     let mut ticks = time::interval(second * 10);
    ///     ticks.set_missed_runs(MissedRuns::Skip);
    ///     time::sleep(second * 35).await;
    ///     assert_eq!(ticks.tick().await, start);
    ///     assert_eq!(ticks.tick().await, start + second * 40);
    /// });
    /// ```
    pub fn set_missed_runs(&mut self, policy: MissedRuns) {
        self.0.set_missed_runs(policy);
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::Stream for Interval {
    type Item = Instant;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Instant>> {
        self.poll_tick(cx).map(Some)
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::FusedStream for Interval {
    fn is_terminated(&self) -> bool {
        false
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
