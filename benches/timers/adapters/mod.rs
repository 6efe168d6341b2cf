//! What the workloads need from a timer, and how each Rust timer gives it.

mod heap;
mod rayon;
mod sleep_loop;
mod tokio;
mod tourbillon;

use std::mem;
use std::time::{Duration, Instant};

pub use self::heap::Heap;
pub use self::rayon::Rayon;
pub use self::sleep_loop::SleepLoop;
pub use self::tokio::{TokioSleep, TokioTask};
pub use self::tourbillon::Tourbillon;

pub const WORKERS: usize = 2;

/// A timer that several threads can use.
pub trait Shared: Sync {
    /// Readies this thread to use the timer, until the result is dropped.
    fn enter(&self) -> impl Sized {}
}

/// Timeouts that are cancelled or moved, and never meant to fire.
pub trait Schedule: Shared {
    type Handle: Send;

    /// Where the sweep over the number of pending timers stops, to keep the run short.
    const MOST_PENDING: usize = usize::MAX;

    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle;

    fn cancel(&self, handle: Self::Handle);

    /// Puts a new timeout in the place of an old one.
    #[inline]
    fn replace(
        &self,
        handle: &mut Self::Handle,
        delay: Duration,
        task: impl FnOnce() + Send + 'static,
    ) {
        self.cancel(mem::replace(handle, self.schedule(delay, task)));
    }

    /// Moves a timeout to `delay` from now. Only a timer that has to replace it needs `task`.
    #[inline]
    fn reset(
        &self,
        handle: &mut Self::Handle,
        delay: Duration,
        task: impl FnOnce() + Send + 'static,
    ) {
        self.replace(handle, delay, task);
    }
}

/// Tasks that are left to run on time.
pub trait Fire {
    fn run_at(&self, deadline: Instant, task: impl FnOnce() + Send + 'static);
}

/// Tasks that repeat.
pub trait Periodic {
    /// Runs `task` at a fixed rate, from `first`, and makes up for missed runs.
    fn run_every(&self, first: Instant, period: Duration, task: impl FnMut() + Send + 'static);
}

/// Tasks that run as soon as a worker is free.
pub trait Execute {
    fn execute(&self, task: impl FnOnce() + Send + 'static);
}

/// Timers as futures.
pub trait Sleep: Shared {
    fn sleep(&self, delay: Duration) -> impl Future;
}
