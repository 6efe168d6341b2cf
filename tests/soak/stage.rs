//! The schedulers and groups that are in use at the moment, and checks on a scheduler as a whole.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{Builder, Handle, Priority};

use crate::support::load::client::Client;
use crate::support::load::target::Target;
use crate::support::{Planned, wait_until};

/// How many short-lived schedulers and groups are in use at a time.
const SHORT_LIVED: usize = 3;

/// The name of the tasks that have [`MAX_LATENESS`], by which a hook knows them.
pub const PERISHABLE: &str = "perishable";
pub const MAX_LATENESS: Duration = Duration::from_micros(200);

/// A longer list would show in the peak of the heap.
const MOST_LISTED: usize = 2000;

pub struct Stage {
    long_lived: [Target; 2],
    /// Each stays here until it is replaced, so it is also used during and after its end.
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

    /// Any scheduler or group, now and then with another priority.
    pub fn pick(&self, rng: &mut Rng) -> Target {
        let mut target = match self
            .short_lived
            .get(rng.usize(..SHORT_LIVED + self.long_lived.len()))
        {
            Some(place) => place.read().unwrap().clone(),
            None => self.pick_long_lived(rng).clone(),
        };
        if let Some(&priority) = [Priority::Low, Priority::High].get(rng.usize(..8)) {
            target.handle = target.handle.with_priority(priority);
        }
        target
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

/// Listing looks through the wheel and the queue while they are in use, and must lose no task there.
pub fn check_tasks(target: &Target, client: &mut Client) {
    if target.handle.metrics().pending <= MOST_LISTED {
        let tasks = target.handle.tasks();
        assert!(tasks.is_sorted_by_key(|task| (task.running_for().is_none(), task.deadline())));
        let ids = HashSet::<_>::from_iter(tasks.iter().map(|task| task.id()));
        assert_eq!(ids.len(), tasks.len(), "a task is listed twice");
        client.counts.add("tasks listed", tasks.len() as u64);
    }
}

/// What one scheduler's hooks saw.
#[derive(Default)]
pub struct Hooks {
    early_runs: AtomicU64,
    stale_runs: AtomicU64,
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
                let stale =
                    task.info().name() == Some(PERISHABLE) && task.info().lateness() > MAX_LATENESS;
                around.stale_runs.fetch_add(stale.into(), Relaxed);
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
        assert_eq!(self.stale_runs.load(Relaxed), 0, "runs did not expire");
        wait_until("nothing counts as queued or sleeping", || {
            let metrics = handle.metrics();
            (metrics.queued, metrics.sleeping) == (0, 0)
        });
        assert_eq!(
            self.terminations.load(Relaxed),
            handle.is_terminated().into()
        );
        wait_until("every panic is a planned one, and reported", || {
            self.planned_panics.load(Relaxed) == handle.metrics().panicked
        });
    }
}
