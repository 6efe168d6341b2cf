//! `scheduled-thread-pool`: a binary heap under a mutex.

use std::time::{Duration, Instant};

use scheduled_thread_pool::{JobHandle, ScheduledThreadPool};

use super::{Enter, Execute, Fire, Periodic, Schedule, WORKERS};

pub struct Heap(ScheduledThreadPool);

impl Heap {
    pub fn new() -> Self {
        Self(ScheduledThreadPool::new(WORKERS))
    }
}

impl Enter for Heap {}

impl Schedule for Heap {
    type Handle = JobHandle;

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> JobHandle {
        self.0.execute_after(delay, task)
    }

    #[inline]
    fn cancel(&self, handle: JobHandle) {
        handle.cancel();
    }
}

impl Fire for Heap {
    fn run_at(&self, deadline: Instant, task: impl FnOnce() + Send + 'static) {
        self.0
            .execute_after(deadline.saturating_duration_since(Instant::now()), task);
    }
}

impl Periodic for Heap {
    fn run_every(&self, first: Instant, period: Duration, task: impl FnMut() + Send + 'static) {
        let delay = first.saturating_duration_since(Instant::now());
        self.0.execute_at_fixed_rate(delay, period, task);
    }
}

impl Execute for Heap {
    #[inline]
    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task);
    }
}
