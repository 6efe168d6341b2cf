//! What the workloads need from a timer, and how each Rust timer gives it.

mod heap;
mod queues;
mod rayon;
mod sleep_loop;
mod tokio;
mod tourbillon;

use std::mem;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ::tokio::runtime::{Builder, Runtime};

pub use self::heap::Heap;
pub use self::queues::{Nexus, OwnQueue, TokioUtil};
pub use self::rayon::Rayon;
pub use self::sleep_loop::SleepLoop;
pub use self::tokio::{TokioSleep, TokioTask, TokioTimeout};
pub use self::tourbillon::{ProcessTimer, SerialGroups, Tourbillon};

pub const WORKERS: usize = 2;

/// Without the I/O driver, which would add a system call to each sleep and each wake-up.
fn runtime(workers: usize, configure: impl FnOnce(&mut Builder)) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    configure(builder.worker_threads(workers).enable_time());
    builder.build().expect("threads can start")
}

/// A timer that may need a context on the thread that uses it.
pub trait Enter {
    /// Readies this thread to use the timer, until the result is dropped.
    fn enter(&self) -> impl Sized {}
}

/// Timeouts that are cancelled or moved, and never meant to fire.
pub trait Schedule: Enter {
    type Handle;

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
    /// How long before the first deadline to begin scheduling so many tasks.
    fn lead(&self, _tasks: usize, usual: Duration) -> Duration {
        usual
    }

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

/// A queue whose values an async task takes as they expire.
pub trait Expire {
    fn insert_at(&mut self, value: u64, deadline: Instant);

    /// The queue must not be empty.
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<u64>;
}

/// Timers as futures.
pub trait Sleep: Enter + Sync {
    fn sleep(&self, delay: Duration) -> impl Future;
}

/// Time limits on futures that a tokio runtime polls.
pub trait Timeout: Sync {
    type Error;

    fn runtime(&self, workers: usize) -> Runtime {
        runtime(workers, |_| ())
    }

    fn timeout(
        &self,
        limit: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}
