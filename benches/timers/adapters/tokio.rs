//! tokio: as tasks that run closures, as bare `Sleep`s that run nothing, and as timeouts.

use std::pin::Pin;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time;

use super::{Enter, Execute, Fire, Periodic, Schedule, Sleep, Timeout, WORKERS, runtime};
use crate::alarm::poll_once;

/// A task that sleeps and then runs the closure.
pub struct TokioTask(Runtime);

impl TokioTask {
    pub fn new() -> Self {
        Self(runtime(WORKERS, |_| ()))
    }

    #[inline]
    fn spawn_at(&self, deadline: Instant, task: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        self.0.spawn(async move {
            time::sleep_until(deadline.into()).await;
            task();
        })
    }
}

impl Enter for TokioTask {}

impl Schedule for TokioTask {
    type Handle = JoinHandle<()>;

    const MOST_PENDING: usize = 1_000_000;

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        self.spawn_at(Instant::now() + delay, task)
    }

    #[inline]
    fn cancel(&self, handle: Self::Handle) {
        handle.abort();
    }
}

impl Fire for TokioTask {
    /// Spawning takes up to 3 µs on a slow machine, which for millions outlasts the usual leads.
    fn lead(&self, tasks: usize, usual: Duration) -> Duration {
        if tasks > 1_000_000 {
            usual.max(Duration::from_micros(4) * tasks as u32)
        } else {
            usual
        }
    }

    fn run_at(&self, deadline: Instant, task: impl FnOnce() + Send + 'static) {
        self.spawn_at(deadline, task);
    }
}

impl Periodic for TokioTask {
    fn run_every(&self, first: Instant, period: Duration, mut task: impl FnMut() + Send + 'static) {
        self.0.spawn(async move {
            let mut interval = time::interval_at(first.into(), period);
            loop {
                interval.tick().await;
                task();
            }
        });
    }
}

impl Execute for TokioTask {
    #[inline]
    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(async move { task() });
    }
}

/// A `Sleep` that one poll has put in tokio's wheel. It is boxed only where it has to be kept.
pub struct TokioSleep(Runtime);

impl TokioSleep {
    pub fn new() -> Self {
        Self(runtime(WORKERS, |_| ()))
    }
}

impl Enter for TokioSleep {
    fn enter(&self) -> impl Sized {
        self.0.enter()
    }
}

impl Schedule for TokioSleep {
    type Handle = Pin<Box<time::Sleep>>;

    #[inline]
    fn schedule(&self, delay: Duration, _: impl FnOnce()) -> Self::Handle {
        let mut sleep = Box::pin(time::sleep(delay));
        poll_once(sleep.as_mut());
        sleep
    }

    #[inline]
    fn cancel(&self, handle: Self::Handle) {
        drop(handle);
    }

    #[inline]
    fn reset(&self, handle: &mut Self::Handle, delay: Duration, _: impl FnOnce()) {
        handle.as_mut().reset(time::Instant::now() + delay);
    }
}

impl Sleep for TokioSleep {
    #[inline]
    fn sleep(&self, delay: Duration) -> impl Future {
        time::sleep(delay)
    }
}

/// `tokio::time::timeout`, on either of tokio's timers.
pub enum TokioTimeout {
    /// One wheel for the whole runtime, which is the default.
    Shared,
    #[cfg(tokio_unstable)]
    PerWorker,
}

impl Timeout for TokioTimeout {
    type Error = time::error::Elapsed;

    fn runtime(&self, workers: usize) -> Runtime {
        match self {
            Self::Shared => runtime(workers, |_| ()),
            #[cfg(tokio_unstable)]
            Self::PerWorker => runtime(workers, |builder| _ = builder.enable_alt_timer()),
        }
    }

    #[inline]
    fn timeout(
        &self,
        limit: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        time::timeout(limit, future)
    }
}
