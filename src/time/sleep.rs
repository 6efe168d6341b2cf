//! A sleep that cannot fail.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{pending_if_rejected, with_current};
use crate::future;

/// A future that is ready `delay` from now.
///
/// # Examples
///
/// ```
/// # use std::time::{Duration, Instant};
/// # use tourbillon::time;
/// let (start, delay) = (Instant::now(), Duration::from_millis(2));
/// futures_executor::block_on(time::sleep(delay));
/// assert!(start.elapsed() >= delay);
/// ```
#[inline]
pub fn sleep(delay: Duration) -> Sleep {
    Sleep::new(with_current(|handle| handle.sleep(delay)))
}

/// A future that is ready at `deadline`.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// let mut sim = Simulation::new();
/// let deadline = sim.now() + Duration::from_secs(5);
/// sim.block_on(async { time::sleep_until(deadline).await });
/// assert_eq!(sim.now(), deadline);
/// ```
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(with_current(|handle| handle.sleep_until(deadline)))
}

/// A future that waits for a deadline, from [`sleep`] or [`sleep_until`].
///
/// It stays pending if its scheduler shuts down first. It is `Send`, `Sync` and `Unpin`, and with
/// the `futures-core` feature a `FusedFuture`.
///
/// Polling, resetting and dropping it are [lock-free](crate::Handle#blocking).
#[must_use = "futures do nothing unless they are polled"]
pub struct Sleep {
    inner: future::Sleep,
    /// The inner sleep also ends at a shutdown, which this one does not.
    has_ended: bool,
}

impl Sleep {
    #[inline]
    pub(crate) fn new(inner: future::Sleep) -> Self {
        Self {
            inner,
            has_ended: false,
        }
    }

    /// When it is ready.
    pub fn deadline(&self) -> Instant {
        self.inner.deadline()
    }

    /// Whether its scheduler's clock has reached the deadline, polled or not.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::time;
    /// assert!(time::sleep(Duration::ZERO).is_elapsed());
    /// assert!(!time::sleep(Duration::from_secs(3600)).is_elapsed());
    /// ```
    pub fn is_elapsed(&self) -> bool {
        self.deadline() <= self.inner.origin().instant(self.inner.now())
    }

    /// Changes the deadline. A task that is waiting is woken then, without another poll, and a
    /// sleep that was over can be awaited again.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Simulation, time};
    /// Simulation::new().block_on(async {
    ///     let mut idle = time::sleep(Duration::from_secs(1));
    ///     let later = time::now() + Duration::from_secs(30);
    ///     idle.reset(later);
    ///     idle.await;
    ///     assert_eq!(time::now(), later);
    /// });
    /// ```
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.has_ended = false;
        self.inner.reset(deadline);
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let poll = pending_if_rejected(Pin::new(&mut self.inner).poll(cx));
        self.has_ended |= poll.is_ready();
        poll
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
