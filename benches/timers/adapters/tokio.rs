//! tokio, twice: as tasks that run closures, and as bare `Sleep`s that run nothing.

use std::pin::Pin;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time;

use super::{Execute, Fire, Periodic, Schedule, Shared, Sleep, WORKERS};
use crate::alarm::poll_once;

/// Without the I/O driver, which would add a system call to each sleep and each wake-up.
fn runtime() -> Runtime {
    Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .enable_time()
        .build()
        .expect("threads can start")
}

/// A task that sleeps and then runs the closure.
pub struct TokioTask(Runtime);

impl TokioTask {
    pub fn new() -> Self {
        Self(runtime())
    }

    #[inline]
    fn spawn_at(&self, deadline: Instant, task: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        self.0.spawn(async move {
            time::sleep_until(deadline.into()).await;
            task();
        })
    }
}

impl Shared for TokioTask {}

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
        Self(runtime())
    }
}

impl Shared for TokioSleep {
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
