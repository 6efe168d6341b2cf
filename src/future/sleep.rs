//! A sleep that hears of a shutdown.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::clock::When;
use crate::error::RejectReason;
use crate::handle::Handle;
use crate::time::{self, OnShutdown, Source};

impl Handle {
    /// A future that is ready `delay` from now. It needs no particular runtime.
    ///
    /// If `delay` is a second or more of real time, the first poll is pending however late it comes.
    /// A sleep that is due by then is woken at once.
    ///
    /// # Errors
    ///
    /// Once the scheduler is shut down, the future gives [`Shutdown`](RejectReason::Shutdown) without
    /// waiting. A loop that ignores this, as a retry library's does, then spins at full speed. Give
    /// such code [`time::sleep`](crate::time::sleep), which never ends early.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let (start, hour) = (sim.now(), Duration::from_secs(3600));
    /// sim.block_on(sim.sleep(hour))?;
    /// assert_eq!(sim.now(), start + hour);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn sleep(&self, delay: Duration) -> Sleep {
        Sleep(time::Sleep::new(Source::of(self), When::After(delay)))
    }

    /// A future that is ready at `deadline`. It needs no particular runtime.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let deadline = sim.now() + Duration::from_secs(5);
    /// sim.block_on(sim.sleep_until(deadline))?;
    /// assert_eq!(sim.now(), deadline);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep(time::Sleep::new(Source::of(self), When::At(deadline)))
    }
}

/// A future that waits for a deadline, from [`Handle::sleep`] or [`Handle::sleep_until`].
///
/// It gives [`Shutdown`](RejectReason::Shutdown) if the scheduler is shut down first. It uses no
/// capacity and waits for no worker: whichever thread advances the wheel wakes it.
///
/// Polling, resetting and dropping it are [lock-free](Handle#blocking).
#[must_use = "futures do nothing unless they are polled"]
pub struct Sleep(time::Sleep);

impl Sleep {
    /// When it is ready.
    pub fn deadline(&self) -> Instant {
        self.0.deadline()
    }

    /// Changes the deadline. A task that is waiting is woken then, without another poll, and a
    /// sleep that was over can be awaited again.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let mut sleep = sim.sleep(Duration::from_secs(1));
    /// sim.block_on(&mut sleep)?;
    ///
    /// let later = sim.now() + Duration::from_secs(30);
    /// sleep.reset(later);
    /// sim.block_on(sleep)?;
    /// assert_eq!(sim.now(), later);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.0.reset(deadline);
    }
}

impl Future for Sleep {
    type Output = Result<(), RejectReason>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_with(cx, OnShutdown::Fail)
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.0.is_terminated()
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
