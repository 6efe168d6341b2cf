//! A time limit on a future.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::Sleep;
use crate::error::TimeoutError;
use crate::handle::Handle;

impl Handle {
    /// Gives `f` until `limit` from now to finish. It works on any async runtime.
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
        Timeout {
            sleep: self.sleep(limit),
            future: f.into_future(),
        }
    }

    /// Gives `f` until `deadline` to finish. It works on any async runtime.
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
        Timeout {
            sleep: self.sleep_until(deadline),
            future: f.into_future(),
        }
    }
}

pin_project_lite::pin_project! {
    /// A future with a time limit, from [`Handle::timeout`] or [`Handle::timeout_at`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Timeout<Fut> {
        #[pin]
        future: Fut,
        sleep: Sleep,
    }
}

impl<Fut> Timeout<Fut> {
    /// When it gives up.
    pub fn deadline(&self) -> Instant {
        self.sleep.deadline()
    }

    /// Takes the limit off, and gives the future back.
    pub fn into_inner(self) -> Fut {
        self.future
    }
}

impl<Fut: Future> Future for Timeout<Fut> {
    type Output = Result<Fut::Output, TimeoutError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Ok(output));
        }
        let slept = Pin::new(this.sleep).poll(cx);
        slept
            .map(|slept| Err(slept.map_or_else(TimeoutError::Rejected, |()| TimeoutError::Elapsed)))
    }
}

impl<Fut> fmt::Debug for Timeout<Fut> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeout")
            .field("deadline", &self.deadline())
            .finish_non_exhaustive()
    }
}
