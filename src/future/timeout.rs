//! A time limit that hears of a shutdown.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::clock::When;
use crate::error::TimeoutError;
use crate::handle::Handle;
use crate::time::{self, OnShutdown, Source};

impl Handle {
    /// Gives `f` until `limit` from now to finish. It needs no particular runtime.
    ///
    /// # Errors
    ///
    /// The future gives [`Elapsed`](TimeoutError::Elapsed) if the time runs out first, and
    /// [`Rejected`](TimeoutError::Rejected) if the scheduler is shut down first.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Simulation, TimeoutError};
    /// let mut sim = Simulation::new();
    /// let slow = sim.schedule(Duration::from_secs(9), || "reply")?;
    /// let outcome = sim.block_on(sim.timeout(Duration::from_secs(2), slow));
    /// assert_eq!(outcome.unwrap_err(), TimeoutError::Elapsed);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn timeout<Fut: IntoFuture>(&self, limit: Duration, f: Fut) -> Timeout<Fut::IntoFuture> {
        Timeout::new(self, When::After(limit), f)
    }

    /// Gives `f` until `deadline` to finish. It needs no particular runtime.
    ///
    /// # Errors
    ///
    /// As for [`timeout`](Self::timeout).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let deadline = sim.now() + Duration::from_secs(2);
    /// assert_eq!(sim.block_on(sim.timeout_at(deadline, async { 7 })), Ok(7));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn timeout_at<Fut: IntoFuture>(
        &self,
        deadline: Instant,
        f: Fut,
    ) -> Timeout<Fut::IntoFuture> {
        Timeout::new(self, When::At(deadline), f)
    }
}

pin_project_lite::pin_project! {
    /// A future with a time limit, from [`Handle::timeout`] or [`Handle::timeout_at`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline. It
    /// treats tokio's cooperative budget as a [`time::Timeout`] does.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Timeout<Fut> {
        #[pin]
        inner: time::Timeout<Fut>,
    }
}

impl<Fut> Timeout<Fut> {
    #[inline]
    fn new(handle: &Handle, when: When, f: impl IntoFuture<IntoFuture = Fut>) -> Self {
        let inner = time::Timeout::new(time::Sleep::new(Source::of(handle), when), f);
        Self { inner }
    }

    /// When it gives up.
    pub fn deadline(&self) -> Instant {
        self.inner.deadline()
    }

    /// Takes the limit off, and gives the future back.
    pub fn into_inner(self) -> Fut {
        self.inner.into_inner()
    }
}

impl<Fut: Future> Future for Timeout<Fut> {
    type Output = Result<Fut::Output, TimeoutError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().inner.poll_with(cx, OnShutdown::Fail)
    }
}

impl<Fut> fmt::Debug for Timeout<Fut> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
