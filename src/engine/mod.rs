//! The way of a task, from submission to its ending. It has no threads of its own.
//!
//! ```text
//!     admission ──▶ timers ──poll──▶ run queue ──▶ runner ──▶ ending
//!         ╰────── already due ──────────▲            │
//!                   timers ◀── the next run of a recurring task
//! ```
//!
//! [`Engine`] holds the parts, each of which has one job and does not know the others:
//!
//! | Part | Job |
//! |---|---|
//! | [`Scope`] | Capacity, metrics, phase and termination, of the scheduler or of one group |
//! | [`Timers`] | The wheel, and when it must next be polled |
//! | [`RunQueue`] | Due tasks, by priority |
//! | [`Waitlist`] | Who waits for capacity |
//! | [`Runs`] | What is running now |
//! | [`Host`] | Threads, or an application's loop |
//!
//! The other files are the operations that use them: `admission` and `route` take a task in, `control`
//! cancels and moves it, `run` runs it, and `shutdown` and `termination` end it all.

mod admission;
mod context;
mod control;
mod counts;
mod hooks;
mod host;
mod inline;
mod phase;
mod profile;
mod queue;
mod room;
mod route;
mod run;
mod run_slot;
mod runs;
mod scope;
mod shard_ref;
mod shutdown;
mod snapshot;
mod termination;
mod timers;
mod waitlist;
mod when_full;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub(crate) use self::admission::SubmitMode;
pub use self::context::stop_requested;
pub(crate) use self::context::{Role, enter};
pub(crate) use self::control::Moved;
pub use self::counts::Metrics;
pub(crate) use self::hooks::{Hook, Hooks};
pub use self::hooks::{Task, TaskInfo};
pub(crate) use self::host::Host;
pub(crate) use self::inline::{Next, Wanted};
pub(crate) use self::phase::Phase;
pub use self::profile::Priority;
pub(crate) use self::profile::Profile;
pub(crate) use self::queue::RunQueue;
pub(crate) use self::room::Waiting;
pub(crate) use self::run::{Ran, Runner, RunnerKind};
pub(crate) use self::run_slot::RunSlot;
#[cfg(tourbillon_loom)]
pub use self::run_slot::model as run_slot_model;
use self::runs::Runs;
pub(crate) use self::scope::{Scope, Scopes};
pub(crate) use self::shard_ref::{CachedRef, ShardRef};
pub use self::shutdown::Unstarted;
pub use self::snapshot::TaskSnapshot;
pub(crate) use self::timers::{Notify, Poller, Slice, Timers};
use self::waitlist::Waitlist;
pub use self::when_full::WhenFull;
use crate::clock::{Clock, Nanos};
use crate::repeat::{Plan, Random, Repeat};
use crate::task::{self, BlockPool};
use crate::util::OutOfMemory;
use crate::util::shard::ShardCount;
use crate::util::sync::AtomicU64;
use crate::util::trace::Spans;

pub(crate) type TaskRef = task::TaskRef<ShardRef>;
pub(crate) type Entry = task::Entry<ShardRef>;
pub(crate) type RawJoinHandle<T> = task::RawJoinHandle<ShardRef, T>;
type RunGuard<'a> = task::RunGuard<'a, ShardRef>;

/// Who runs the tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Threads {
    /// The scheduler's own workers.
    Own,
    /// Whoever calls the `Driver` or the `Simulation`.
    Borrowed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) threads: Threads,
    pub(crate) shards: ShardCount,
    pub(crate) capacity: usize,
    pub(crate) preallocate: usize,
    pub(crate) when_full: WhenFull,
    pub(crate) run_delayed_after_shutdown: bool,
    pub(crate) run_periodic_after_shutdown: bool,
    pub(crate) coalesce: Duration,
    pub(crate) stall_after: Option<Duration>,
    pub(crate) spans: Spans,
    pub(crate) jitter_seed: u64,
}

pub(crate) struct Engine {
    pub(crate) clock: Clock,
    pub(crate) host: Box<dyn Host>,
    pub(crate) queue: RunQueue,
    pub(crate) timers: Timers,
    pub(crate) settings: Settings,
    root: Scope,
    waitlist: Waitlist,
    runs: Runs,
    hooks: Hooks,
    random_streams: CachePadded<AtomicU64>,
    reserve: Option<BlockPool>,
}

impl Engine {
    pub(crate) fn new(
        host: Box<dyn Host>,
        clock: Clock,
        settings: Settings,
        hooks: Hooks,
    ) -> Result<Self, OutOfMemory> {
        let reserve = (settings.preallocate > 0)
            .then(|| BlockPool::new(settings.preallocate, settings.shards));
        Ok(Self {
            reserve: reserve.transpose()?,
            timers: Timers::new(&settings, clock.now())?,
            queue: RunQueue::new(settings.threads, settings.preallocate)?,
            clock,
            host,
            settings,
            root: Scope::new(settings.shards, settings.capacity, None),
            waitlist: Waitlist::default(),
            runs: Runs::default(),
            hooks,
            random_streams: CachePadded::default(),
        })
    }

    /// The phase of the scheduler as a whole.
    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.root.phase()
    }

    /// `group`, the groups around it, and the scheduler.
    #[inline]
    pub(crate) fn scopes<'a>(&'a self, group: Option<&'a Scope>) -> Scopes<'a> {
        Scopes::new(group, &self.root)
    }

    /// The scopes that `task` counts in.
    #[inline]
    pub(crate) fn scopes_of<'a>(&'a self, task: &'a TaskRef) -> Scopes<'a> {
        self.scopes(Profile::of(task).group.as_deref())
    }

    pub(crate) fn metrics(&self, scope: &Scope) -> Metrics {
        let workers = match self.phase() {
            Phase::Terminated => 0,
            _ => self.host.workers(),
        };
        let queue_len = match scope.id == self.root.id {
            true => self.queue.task_count(),
            false => 0,
        };
        scope.counts.metrics(workers, queue_len)
    }

    pub(crate) fn random(&self) -> Random {
        let nth = self.random_streams.fetch_add(1, Relaxed);
        Random::stream(self.settings.jitter_seed, nth)
    }

    pub(crate) fn plan(&self, repeat: Repeat, now: Nanos) -> Plan {
        let random = match repeat.has_jitter() {
            true => self.random(),
            false => Random::default(),
        };
        Plan::new(repeat, self.clock.origin, now, random)
    }
}

// Every panic in a user's code is caught before it can interrupt a change to the engine.
impl UnwindSafe for Engine {}
impl RefUnwindSafe for Engine {}
