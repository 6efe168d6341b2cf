//! Async timers that need no set-up and work on any executor, in the shapes of `tokio::time`.
//!
//! A timer belongs to the scheduler that its thread has [entered](Handle::enter) when it is made.
//! Otherwise it belongs to the process's timer: one thread, which starts at its first use, never
//! shuts down, and does not keep the process from exiting.
//!
//! A [`Simulation`](crate::Simulation) is entered while it runs a task or polls in `block_on`, so
//! the same code is tested on virtual time. Make the timers *inside* the future that it is given. A
//! task that [`CallerRuns`](crate::WhenFull::CallerRuns) sees what its caller has entered.
//!
//! These timers never end early. If their scheduler shuts down they stay pending, whereas
//! [`Handle::sleep`] and its kin give an error.
//!
//! # Panics
//!
//! If the system refuses the process's timer its thread, the call that needed it panics, as
//! [`std::thread::spawn`] does. The next call tries again.
//!
//! # Examples
//!
//! ```
//! use std::time::Duration;
//! use tourbillon::{Simulation, time};
//!
//! async fn pause(length: Duration) -> Duration {
//!     let start = time::now();
//!     time::sleep(length).await;
//!     time::now() - start
//! }
//!
//! let (moment, day) = (Duration::from_millis(2), Duration::from_secs(24 * 3600));
//! assert!(futures_executor::block_on(pause(moment)) >= moment);
//! assert_eq!(Simulation::new().block_on(pause(day)), day);
//! ```

#[cfg(feature = "hyper")]
mod hyper;
mod interval;
mod sleep;
mod timeout;

use std::sync::OnceLock;
use std::task::Poll;
use std::time::Instant;

#[cfg(feature = "hyper")]
pub use self::hyper::HyperTimer;
pub use self::interval::{Interval, interval, interval_at};
pub use self::sleep::{Sleep, sleep, sleep_until};
pub use self::timeout::{Elapsed, Timeout, timeout, timeout_at};
use crate::error::RejectReason;
use crate::handle::Handle;
use crate::host::Scheduler;
use crate::util::sync;

/// The time on the clock that a timer made here would use. It starts no thread.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// let mut sim = Simulation::new();
/// sim.advance(Duration::from_secs(3600));
/// assert_eq!(sim.block_on(async { time::now() }), sim.now());
/// ```
pub fn now() -> Instant {
    Handle::with_entered(|entered| entered.map_or_else(sync::now, Handle::now))
}

/// The process's timer. It is never given a task, so its worker never starts.
#[inline]
pub(crate) fn process_timer() -> &'static Handle {
    static TIMER: OnceLock<Scheduler> = OnceLock::new();
    let timer: &Scheduler = TIMER.get_or_init(|| {
        let builder = Scheduler::builder().workers(1).lazy_start(true);
        builder.build().expect("cannot start the process's timer")
    });
    timer
}

/// Calls `make` with the handle that a timer made here belongs to.
#[inline]
fn with_current<R>(make: impl FnOnce(&Handle) -> R) -> R {
    Handle::with_entered(|entered| make(entered.unwrap_or_else(|| process_timer())))
}

/// A scheduler that has shut down wakes nobody again, so this waits for ever.
#[inline]
fn pending_if_rejected<T>(poll: Poll<Result<T, RejectReason>>) -> Poll<T> {
    match poll {
        Poll::Ready(Ok(output)) => Poll::Ready(output),
        Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
    }
}
