//! The schedulers that are in use at the moment, and checks on a scheduler as a whole.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::Instant;

use fastrand::Rng;
use tourbillon::{Builder, Handle};

use crate::support::load::client::Client;
use crate::support::load::target::Target;
use crate::support::{Planned, wait_until};

/// How many short-lived schedulers there are at a time.
pub const SHORT_LIVED: usize = 2;

pub struct Stage {
    long_lived: [Target; 2],
    /// A scheduler stays here until it is replaced, so it is also used during and after its end.
    short_lived: [RwLock<Target>; SHORT_LIVED],
}

impl Stage {
    pub fn new(pool: Handle, driver: Handle) -> Stage {
        let long_lived = [pool, driver].map(Target::roomy);
        Stage {
            short_lived: std::array::from_fn(|_| RwLock::new(long_lived[0].clone())),
            long_lived,
        }
    }

    pub fn pick(&self, rng: &mut Rng) -> Target {
        match self
            .short_lived
            .get(rng.usize(..SHORT_LIVED + self.long_lived.len()))
        {
            Some(place) => place.read().unwrap().clone(),
            None => self.pick_long_lived(rng).clone(),
        }
    }

    pub fn pick_long_lived(&self, rng: &mut Rng) -> &Target {
        &self.long_lived[rng.usize(..self.long_lived.len())]
    }

    pub fn introduce(&self, target: Target, rng: &mut Rng) {
        *self.short_lived[rng.usize(..SHORT_LIVED)].write().unwrap() = target;
    }
}

pub fn resize(target: &Target, client: &mut Client) {
    match target.handle.set_workers(client.rng.usize(1..=4)) {
        Ok(()) => client.counts.count("calls of set_workers"),
        Err(error) => assert!(target.handle.is_shutdown(), "set_workers failed: {error}"),
    }
}

pub fn check_capacity(target: &Target) {
    let pending = target.handle.metrics().pending;
    if let Some(limit) = target.limit {
        assert!(
            pending <= limit.capacity,
            "{pending} tasks wait under {limit:?}"
        );
    }
}

/// What one scheduler's hooks saw.
#[derive(Default)]
pub struct Hooks {
    early_runs: AtomicU64,
    planned_panics: AtomicU64,
    terminations: AtomicU64,
}

impl Hooks {
    pub fn install(self: &Arc<Self>, builder: Builder) -> Builder {
        let [around, panicked, terminated] = [self; 3].map(Arc::clone);
        builder
            .around_task(move |task| {
                let early = Instant::now() < task.info().deadline();
                around.early_runs.fetch_add(early.into(), Relaxed);
                task.run();
            })
            .on_panic(move |_, payload| {
                panicked
                    .planned_panics
                    .fetch_add(payload.is::<Planned>().into(), Relaxed);
            })
            .on_terminated(move || {
                terminated.terminations.fetch_add(1, Relaxed);
            })
    }

    /// The scheduler must be idle or terminated.
    pub fn audit(&self, handle: &Handle) {
        assert_eq!(self.early_runs.load(Relaxed), 0, "runs started early");
        assert_eq!(
            self.terminations.load(Relaxed),
            handle.is_terminated().into()
        );
        wait_until("every panic is a planned one, and reported", || {
            self.planned_panics.load(Relaxed) == handle.metrics().panicked
        });
    }
}
