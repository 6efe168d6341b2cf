//! A time limit on a future.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::streak::{self, Grace};
use super::{OnShutdown, Sleep, sleep, sleep_until};
use crate::error::{RejectReason, TimeoutError};

/// How often an overdue timeout yields because tokio's budget was spent before its poll. An executor
/// that is nested in a tokio task never gets a new budget, and there this many polls take about 1 ms.
#[cfg(feature = "tokio")]
const MAX_RETRIES: u16 = 4096;

/// Gives `f` until `limit` from now to finish.
///
/// # Errors
///
/// The future gives [`Elapsed`] if the time runs out first.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// Simulation::new().block_on(async {
///     let slow = time::sleep(Duration::from_secs(9));
///     assert_eq!(time::timeout(Duration::from_secs(2), slow).await, Err(time::Elapsed));
/// });
/// ```
#[inline]
pub fn timeout<F: IntoFuture>(limit: Duration, f: F) -> Timeout<F::IntoFuture> {
    Timeout::new(sleep(limit), f)
}

/// Gives `f` until `deadline` to finish.
///
/// # Errors
///
/// As for [`timeout`].
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// Simulation::new().block_on(async {
///     let deadline = time::now() + Duration::from_secs(2);
///     assert_eq!(time::timeout_at(deadline, async { 7 }).await, Ok(7));
/// });
/// ```
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, f: F) -> Timeout<F::IntoFuture> {
    Timeout::new(sleep_until(deadline), f)
}

pin_project_lite::pin_project! {
    /// A future with a time limit, from [`timeout`] or [`timeout_at`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline.
    ///
    /// Once a task has spent tokio's cooperative budget, tokio's channels and sockets are pending even
    /// if they are ready. So a timeout that is overdue at its first poll yields once, and tries its
    /// future again. With the `tokio` feature it reads the budget, and yields only if that is spent:
    /// at its first poll, or before any other.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
        retries: Retries,
        grace: Grace,
        // How it was about to end when it had to yield.
        put_off: Option<Result<(), RejectReason>>,
    }
}

impl<F> Timeout<F> {
    #[inline]
    pub(crate) fn new(sleep: Sleep, f: impl IntoFuture<IntoFuture = F>) -> Self {
        Self {
            future: f.into_future(),
            sleep,
            retries: Retries::default(),
            grace: Grace::NEW,
            put_off: None,
        }
    }

    /// The inner future.
    pub fn get_ref(&self) -> &F {
        &self.future
    }

    /// The inner future, to change it.
    pub fn get_mut(&mut self) -> &mut F {
        &mut self.future
    }

    /// Takes the limit off, and gives the future back.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::{Simulation, time::{self, Duration}};
    /// Simulation::new().block_on(async {
    ///     let (start, second) = (time::now(), Duration::from_secs(1));
    ///     let mut limited = time::timeout(second, time::sleep(second * 9));
    ///     assert!((&mut limited).await.is_err());
    ///     limited.into_inner().await;
    ///     assert_eq!(time::elapsed(start), second * 9);
    /// });
    /// ```
    pub fn into_inner(self) -> F {
        self.future
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.sleep.deadline()
    }
}

impl<F: Future> Timeout<F> {
    #[inline]
    pub(crate) fn poll_with(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        on_shutdown: OnShutdown,
    ) -> Poll<Result<F::Output, TimeoutError>> {
        let this = self.project();
        this.sleep.settle_clock();
        // One that has only yielded on its way out must not give a late loop another streak.
        let due = if let Some(due) = *this.put_off {
            due
        } else {
            let attempt = this.retries.begin();
            let (polled, yields) = streak::watch(|| this.future.poll(cx));
            if let Poll::Ready(output) = polled {
                return Poll::Ready(Ok(output));
            }
            let due = ready!(this.sleep.poll_due(cx, on_shutdown));
            let deadline = this.sleep.deadline();
            if due.is_ok() && (this.grace.covers(yields, deadline) || this.retries.grant(attempt)) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            due
        };
        let ended = this.sleep.poll_end(cx, due);
        *this.put_off = ended.is_pending().then_some(due);
        Poll::Ready(Err(match ready!(ended) {
            Ok(()) => TimeoutError::Elapsed,
            Err(reason) => TimeoutError::Rejected(reason),
        }))
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with(cx, OnShutdown::KeepTime)
            .map_err(|_| Elapsed)
    }
}

/// Decides whether an overdue future gets another poll, since tokio's budget may have held it up.
#[derive(Default)]
struct Retries {
    has_been_polled: bool,
    #[cfg(feature = "tokio")]
    granted: u16,
}

/// How things stood before one poll of the inner future.
#[derive(Clone, Copy)]
struct Attempt {
    is_first: bool,
    #[cfg(feature = "tokio")]
    had_budget: bool,
}

impl Retries {
    #[inline]
    fn begin(&mut self) -> Attempt {
        Attempt {
            is_first: !std::mem::replace(&mut self.has_been_polled, true),
            #[cfg(feature = "tokio")]
            had_budget: tokio::task::coop::has_budget_remaining(),
        }
    }

    #[cfg(not(feature = "tokio"))]
    fn grant(&mut self, attempt: Attempt) -> bool {
        attempt.is_first
    }

    /// A future that spends the last of the budget itself gets no retry after its first poll, or else
    /// no timeout would end a busy loop.
    #[cfg(feature = "tokio")]
    fn grant(&mut self, attempt: Attempt) -> bool {
        let is_granted = (attempt.is_first || !attempt.had_budget)
            && !tokio::task::coop::has_budget_remaining()
            && self.granted < MAX_RETRIES;
        self.granted += u16::from(is_granted);
        is_granted
    }
}

impl<F> fmt::Debug for Timeout<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeout")
            .field("deadline", &self.sleep.deadline())
            .finish_non_exhaustive()
    }
}

/// The error of a [`Timeout`] whose time ran out.
///
/// # Examples
///
/// ```
/// # use std::{future, io, time::Duration};
/// # use tourbillon::{Simulation, time};
/// async fn read() -> io::Result<u8> {
///     time::timeout(Duration::from_secs(5), future::pending()).await?
/// }
/// let error = Simulation::new().block_on(read()).unwrap_err();
/// assert_eq!(error.kind(), io::ErrorKind::TimedOut);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed;

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TimeoutError::Elapsed.fmt(f)
    }
}

impl Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
