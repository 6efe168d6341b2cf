//! Async timers that need no set-up, in the shapes of `tokio::time`.
//!
//! They work on any executor whose wakers work from another thread, which monoio's by default do not.
//!
//! A timer ends at its deadline and never early, whatever becomes of its scheduler. Code that wants to
//! hear of a shutdown uses [`Handle::sleep`] and its kin, which then give an error.
//!
//! # Clocks
//!
//! 1. A timer that is made while a handle is [entered](Handle::enter) has that handle's clock, wherever
//!    it is polled. A [`Simulation`](crate::Simulation) is entered while it runs a task or polls in
//!    `block_on`. A task that [`CallerRuns`](crate::WhenFull::CallerRuns) sees what its caller entered.
//! 2. Any other has the real clock and the process's timer: one thread, which starts at its first use,
//!    never shuts down, and does not keep the process from exiting. Under the guard of
//!    `enter_tokio_clock`, from the feature `tokio`, it follows tokio's clock instead.
//! 3. But if such a timer was made from a delay, and is first polled while a simulation is entered, it
//!    becomes the simulation's, and its delay counts from then. Any other that is polled there panics.
//! 4. A [`DelayQueue`](crate::DelayQueue) that was made with no handle entered takes its clock at its
//!    first insertion, by the first two rules.
//! 5. Once its scheduler or group has shut down, a timer keeps time on the process's timer, or on its
//!    simulation for as long as that is advanced. It holds up no termination.
//!
//! # Yielding
//!
//! No loop on timers starves its executor. After at most 128 sleeps, ticks or entries of a queue have
//! been ready on one thread, the next wakes its task and is pending, although it is due. That does not
//! make a [`Timeout`] around it elapse over a timer that was due first. The exception is a loop that
//! stays at one deadline for over a million timers, which no timeout could end otherwise.
//!
//! # Panics
//!
//! If the system refuses the process's timer its thread, the call that needed it panics, as
//! [`std::thread::spawn`] does. The next call tries again.
//!
//! A poll panics by the third rule of [clocks](#clocks).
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
mod source;
mod streak;
mod timeout;
#[cfg(feature = "tokio")]
mod tokio;

use std::sync::OnceLock;
pub use std::time::Duration;
use std::time::Instant;

#[cfg(feature = "hyper")]
pub use self::hyper::HyperTimer;
pub use self::interval::{Interval, interval, interval_at, interval_with};
pub(crate) use self::sleep::OnShutdown;
pub use self::sleep::{Sleep, sleep, sleep_until};
pub(crate) use self::source::Source;
pub(crate) use self::streak::Turn;
pub use self::timeout::{Elapsed, Timeout, timeout, timeout_at};
#[cfg(feature = "tokio")]
pub use self::tokio::enter_tokio_clock;
use crate::handle::{Entered, Handle};
use crate::host::Scheduler;
use crate::pool::ThreadSpec;
use crate::util::{platform, sync};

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
    Entered::with(|entered| match entered {
        Some(Entered::Handle(handle)) => handle.now(),
        #[cfg(feature = "tokio")]
        Some(Entered::TokioClock) => ::tokio::time::Instant::now().into_std(),
        None => sync::now(),
    })
}

/// The time from `since` to [`now`], or zero if `since` is later.
///
/// [`Instant::elapsed`] reads the real clock, even in a simulation.
///
/// # Examples
///
/// ```
/// # use tourbillon::{Simulation, time::{self, Duration}};
/// Simulation::new().block_on(async {
///     let (start, hour) = (time::now(), Duration::from_secs(3600));
///     time::sleep(hour).await;
///     assert_eq!(time::elapsed(start), hour);
/// });
/// ```
pub fn elapsed(since: Instant) -> Duration {
    now().saturating_duration_since(since)
}

/// The process's timer. It is never given a task, so its worker never starts.
#[inline]
fn process_timer() -> &'static Handle {
    static TIMER: OnceLock<Scheduler> = OnceLock::new();
    let timer: &Scheduler = TIMER.get_or_init(|| {
        let builder = Scheduler::builder().workers(1).lazy_start(true);
        let timer = builder.thread_factory(spawn_on_main_threads_cores).build();
        timer.expect("cannot start the process's timer")
    });
    timer
}

/// The thread that first needs the process's timer may be pinned.
fn spawn_on_main_threads_cores(spec: ThreadSpec) -> std::io::Result<sync::JoinHandle<()>> {
    sync::spawn(spec.builder(), || {
        platform::move_to_main_threads_cores();
        spec.run();
    })
}
