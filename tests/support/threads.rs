//! A thread factory that keeps count of its threads, and fails on request.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use tourbillon::{Builder, Scheduler, ThreadSpec};

use super::on_drop;

/// The text of the error that a [`ThreadCounter`] gives for a thread beyond its allowance.
pub const OUT_OF_THREADS: &str = "out of threads";

#[derive(Clone, Default)]
pub struct ThreadCounter(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    started: usize,
    live: usize,
    live_workers: usize,
    limit: Option<usize>,
}

impl ThreadCounter {
    pub fn builder(&self) -> Builder {
        let counter = self.clone();
        Scheduler::builder().thread_factory(move |spec| counter.spawn(spec))
    }

    /// Lets only `more` further threads start.
    pub fn allow(&self, more: usize) {
        let mut counts = self.counts();
        counts.limit = Some(counts.started + more);
    }

    pub fn started(&self) -> usize {
        self.counts().started
    }

    pub fn live(&self) -> usize {
        self.counts().live
    }

    pub fn live_workers(&self) -> usize {
        self.counts().live_workers
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap()
    }

    fn spawn(&self, spec: ThreadSpec) -> io::Result<JoinHandle<()>> {
        let workers = usize::from(spec.worker_index().is_some());
        let mut counts = self.counts();
        if counts.limit == Some(counts.started) {
            return Err(io::Error::other(OUT_OF_THREADS));
        }
        counts.started += 1;
        counts.live += 1;
        counts.live_workers += workers;

        let counter = self.clone();
        Ok(thread::spawn(move || {
            let _leave = on_drop(|| {
                let mut counts = counter.counts();
                counts.live -= 1;
                counts.live_workers -= workers;
            });
            spec.run();
        }))
    }
}
