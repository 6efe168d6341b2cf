//! rayon: a pool with no timers, the bar for `execute`.

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Execute, WORKERS};

pub struct Rayon(ThreadPool);

impl Rayon {
    pub fn new() -> Self {
        Self(
            ThreadPoolBuilder::new()
                .num_threads(WORKERS)
                .build()
                .expect("threads can start"),
        )
    }
}

impl Execute for Rayon {
    #[inline]
    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(task);
    }
}
