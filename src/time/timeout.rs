//! A time limit whose only error is that the time ran out.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{Sleep, sleep, sleep_until};
use crate::error::TimeoutError;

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
    Timeout {
        sleep: sleep(limit),
        future: f.into_future(),
    }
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
    Timeout {
        sleep: sleep_until(deadline),
        future: f.into_future(),
    }
}

pin_project_lite::pin_project! {
    /// A future with a time limit, from [`timeout`] or [`timeout_at`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline. If the
    /// scheduler shuts down, the inner future goes on without a limit.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(this.sleep).poll(cx).map(|()| Err(Elapsed)),
        }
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
