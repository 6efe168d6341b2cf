//! Stands in for `crossbeam-epoch`, and orders no more than the library may count on.
//!
//! The real one fences in every pin and flush, which can hide a weak ordering nearby. This fences only
//! when a thread joins a collector, as the real one does in that thread's first pin. A deferred call
//! runs as soon as it may, on the thread that drops the last guard that it waits for.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};

use super::{AtomicUsize, fence};

struct Deferred {
    /// The numbers of the guards that it waits for.
    guards: Vec<usize>,
    call: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct Shared {
    /// It orders a `defer` before later pins, and an unpin before the calls that waited for it. Loom
    /// switches threads only before an atomic operation, so the lists change in step with it.
    events: AtomicUsize,
    guards: Mutex<Vec<usize>>,
    deferred: Mutex<Vec<Deferred>>,
}

pub(crate) struct Collector(Arc<Shared>);

impl Collector {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn register(&self) -> LocalHandle {
        fence(SeqCst);
        LocalHandle(self.0.clone())
    }
}

pub(crate) struct LocalHandle(Arc<Shared>);

impl LocalHandle {
    pub(crate) fn pin(&self) -> Guard {
        let (shared, number) = (self.0.clone(), self.0.events.fetch_add(1, Acquire));
        shared.guards.lock().unwrap().push(number);
        Guard { shared, number }
    }
}

pub(crate) struct Guard {
    shared: Arc<Shared>,
    number: usize,
}

impl Guard {
    pub(crate) fn defer(&self, call: impl FnOnce() + Send + 'static) {
        self.shared.events.fetch_add(1, Release);
        let guards = self.shared.guards.lock().unwrap().clone();
        let call = Box::new(call);
        (self.shared.deferred.lock().unwrap()).push(Deferred { guards, call });
    }

    pub(crate) fn flush(&self) {}
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (shared, is_other) = (&self.shared, |guard: &usize| *guard != self.number);
        shared.events.fetch_add(1, AcqRel);
        shared.guards.lock().unwrap().retain(is_other);
        let mut deferred = shared.deferred.lock().unwrap();
        (deferred.iter_mut()).for_each(|each| each.guards.retain(is_other));
        let ready: Vec<_>;
        (ready, *deferred) = deferred.drain(..).partition(|each| each.guards.is_empty());
        drop(deferred);
        ready.into_iter().for_each(|each| (each.call)());
    }
}
