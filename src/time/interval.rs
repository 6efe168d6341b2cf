//! Ticks on a timetable.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::{OnShutdown, Sleep, Source};
use crate::error::RejectReason;
use crate::repeat::{MissedRuns, Plan, Random, Repeat, Run};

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
    interval_with(Repeat::fixed_rate(period).initial_delay(Duration::ZERO))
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
    interval_with(Repeat::fixed_rate(period).starting_at(first))
}

/// Ticks on the timetable `repeat`, which can have jitter or a fixed delay.
///
/// The first tick is one period away, unless `repeat` says otherwise. A fixed delay counts from the
/// moment that the previous tick was taken.
///
/// # Panics
///
/// If the period is zero.
///
/// # Examples
///
/// ```
/// # use tourbillon::{Repeat, Simulation, time::{self, Duration}};
/// Simulation::new().block_on(async {
///     let (start, second) = (time::now(), Duration::from_secs(1));
///     let mut ticks = time::interval_with(Repeat::fixed_rate(second * 10).jitter(second));
///     assert!((second * 10..=second * 11).contains(&(ticks.tick().await - start)));
/// });
/// ```
#[track_caller]
pub fn interval_with(repeat: Repeat) -> Interval {
    assert!(!repeat.has_zero_period(), "an interval's period is zero");
    Interval::new(Source::for_new_timer(), repeat)
}

fn plan(source: &Source, repeat: Repeat) -> Plan {
    let random = match repeat.has_jitter() {
        true => source.shard_ref().engine.random(),
        false => Random::default(),
    };
    Plan::new(repeat, source.origin(), source.now(), random)
}

/// Ticks on a timetable, from [`interval`], [`interval_at`] or [`interval_with`].
///
/// With the `futures-core` feature it is a `FusedStream` of what [`tick`](Self::tick) gives, which
/// never ends.
pub struct Interval {
    sleep: Sleep,
    plan: Plan,
    repeat: Repeat,
}

impl Interval {
    pub(crate) fn new(source: Source, repeat: Repeat) -> Self {
        let plan = plan(&source, repeat);
        let mut sleep = Sleep::new(source, repeat.first());
        sleep.aim_at(plan.deadline(), repeat.first());
        Self {
            sleep,
            plan,
            repeat,
        }
    }

    /// Waits for the next tick, and returns its deadline. Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick, as [`tick`](Self::tick) does. It is
    /// [lock-free](crate::Handle#blocking).
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        (self.poll_with(cx, OnShutdown::KeepTime))
            .map(|tick| tick.expect("only the interval of a handle can fail"))
    }

    pub(crate) fn poll_with(
        &mut self,
        cx: &mut Context<'_>,
        on_shutdown: OnShutdown,
    ) -> Poll<Result<Instant, RejectReason>> {
        self.join_simulation();
        ready!(match self.repeat.has_zero_period() {
            true => self.sleep.poll_end(cx, Err(RejectReason::ZeroPeriod)),
            false => self.sleep.poll_with(cx, on_shutdown),
        })?;
        let tick = self.sleep.deadline();
        // If a reset has moved the sleep from the plan's deadline, the plan starts a new grid there.
        let run = Run {
            deadline: self.sleep.due_at(),
            started: self.sleep.source().now(),
        };
        (self.sleep).reset_to(self.plan.advance(run, run.started, None));
        Poll::Ready(Ok(tick))
    }

    /// Puts the next tick one period from now, plus any jitter, and counts the later ones from there.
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
        self.join_simulation();
        self.repeat = self.repeat.initial_delay(self.period());
        self.plan_anew();
    }

    /// Puts the next tick `delay` from now, and counts the later ones from there.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::{Simulation, time::{self, Duration}};
    /// Simulation::new().block_on(async {
    ///     let (start, second) = (time::now(), Duration::from_secs(1));
    ///     let mut ticks = time::interval(second * 10);
    ///     ticks.reset_after(second * 3);
    ///     assert_eq!(ticks.tick().await, start + second * 3);
    ///     assert_eq!(ticks.tick().await, start + second * 13);
    /// });
    /// ```
    pub fn reset_after(&mut self, delay: Duration) {
        self.join_simulation();
        self.sleep.reset_after(delay);
    }

    /// Makes the next tick due now, and counts the later ones from there.
    pub fn reset_immediately(&mut self) {
        self.reset_after(Duration::ZERO);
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
        self.join_simulation();
        self.sleep.reset(next);
    }

    /// The time between two ticks.
    pub fn period(&self) -> Duration {
        self.repeat.period()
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
        (self.repeat, self.plan.missed) = (self.repeat.missed_runs(policy), policy);
    }

    /// Follows the sleep to a simulation's clock, and takes the jitter from the simulation's seed.
    fn join_simulation(&mut self) {
        let was_reset = self.sleep.due_at() != self.plan.deadline();
        if self.sleep.join_simulation() {
            match was_reset {
                true => self.plan = plan(self.sleep.source(), self.repeat),
                false => self.plan_anew(),
            }
        }
    }

    fn plan_anew(&mut self) {
        self.plan = plan(self.sleep.source(), self.repeat);
        self.sleep.aim_at(self.plan.deadline(), self.repeat.first());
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
        f.debug_struct("Interval")
            .field("period", &self.period())
            .field("next", &self.sleep.deadline())
            .finish()
    }
}
