//! The way of a task, from submission to its ending. It has no threads of its own.
//!
//! ```text
//!     submit ──▶ wheel ──poll──▶ workers' queue ──step──▶ run ──▶ ending
//!        ╰──── already due ────────────▲                   │
//!                wheel ◀── the next run of a recurring task ╯
//! ```
//!
//! [`Engine`] joins parts that do not know it: the [`Timers`], the [`Queue`], the [`Scope`]s and the
//! [`Runs`]. Whoever supplies the threads is a [`Host`].
//!
//! | File | Job |
//! |---|---|
//! | `submit` | Counts a task in, and sends it on its way |
//! | `room` | What happens when there is no capacity |
//! | `shed` | Ends the tasks that are too late ever to start |
//! | `control` | Cancels and moves |
//! | `dispatch` | One `poll` and one `step`, for all hosts |
//! | `turns` | Takes tasks through the gates of groups that limit their runs |
//! | `run` | Runs a task, and rearms or ends it |
//! | `inspect` | Visits what waits, in slices |
//! | `shutdown` | Shutdown and termination |
//! | `context` | Which scheduler the calling code was called by |

mod context;
mod control;
mod dispatch;
mod inspect;
mod room;
mod run;
mod shed;
mod shutdown;
mod submit;
mod turns;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub use self::context::stop_requested;
pub(crate) use self::context::{Role, become_reserved_worker, enter};
pub(crate) use self::control::Moved;
pub(crate) use self::dispatch::{Step, Wanted};
pub(crate) use self::room::Waiting;
pub use self::room::WhenFull;
pub(crate) use self::run::{Runner, RunnerKind};
use self::shed::Expiries;
pub use self::shutdown::Unstarted;
pub(crate) use self::submit::SubmitMode;
use crate::clock::{Clock, Nanos};
use crate::error::{ConfigError, RejectReason};
use crate::observe::{self, Hooks, Runs};
use crate::queue::{self, Access, LaneId, Layout, Queue, Tier};
use crate::repeat::{Plan, Random, Repeat};
use crate::scope::{self, Phase, Waitlist};
use crate::task::{self, Owner, Reserve};
use crate::util::OutOfMemory;
use crate::util::once_box::OnceBox;
use crate::util::shard::ShardCount;
use crate::util::sync::{Arc, AtomicU64, fence};
use crate::util::trace::Spans;
use crate::wheel::{Notify, Patience, Timers};

pub(crate) type TaskRef = task::TaskRef<ShardRef>;
pub(crate) type RawJoinHandle<T> = task::RawJoinHandle<ShardRef, T>;
pub(crate) type Profile = observe::Profile<ShardRef>;
pub(crate) type Scopes<'a> = scope::Scopes<'a, ShardRef>;
type Scope = scope::Scope<ShardRef>;
type Entry = task::Entry<ShardRef>;
type RunGuard<'a> = task::RunGuard<'a, ShardRef>;
type Item = queue::Item<ShardRef>;
type Gate = queue::Gate<ShardRef>;
type Other = queue::Other<ShardRef>;
type Lane = queue::Lane<ShardRef>;

/// All that the engine knows of whoever supplies its threads. The defaults are those of a host that
/// has none, and never sleeps.
pub(crate) trait Host: Send + Sync {
    /// There is work in this lane, and the caller has fenced since it was pushed.
    fn work_queued(&self, _engine: &Engine, _lane: LaneId) {}

    /// The next poll has become earlier.
    fn wake(&self, _engine: &Engine) {}

    /// The next look for stalls, or for tasks to shed, has become earlier.
    fn wake_timer_thread(&self) {}

    /// A task is about to be accepted.
    fn ensure_worker(&self, _engine: &Arc<Engine>) -> Result<(), RejectReason> {
        Ok(())
    }

    fn workers(&self) -> usize {
        0
    }

    fn set_workers(&self, _engine: &Arc<Engine>, _count: usize) -> Result<(), ConfigError> {
        Ok(())
    }

    /// The last task has ended, and nobody has been told yet.
    fn terminating(&self) {}

    /// The engine has terminated.
    fn terminated(&self, _engine: &Engine) {}
}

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
    pub(crate) patience: Patience,
    pub(crate) urgent_access: Access,
    pub(crate) stall_after: Option<Duration>,
    pub(crate) spans: Spans,
    pub(crate) jitter_seed: u64,
}

pub(crate) struct Engine {
    clock: Clock,
    host: Box<dyn Host>,
    queue: Queue<ShardRef>,
    timers: Timers<ShardRef>,
    /// The wheel of [`Tier::Urgent`]. It is made before the first `High` handle is.
    urgent_timers: OnceBox<Timers<ShardRef>>,
    expiries: Expiries,
    settings: Settings,
    root: Scope,
    waitlist: Waitlist<ShardRef>,
    runs: Runs,
    hooks: Hooks,
    random_streams: CachePadded<AtomicU64>,
    reserve: Option<Reserve>,
}

impl Engine {
    pub(crate) fn new(
        host: Box<dyn Host>,
        clock: Clock,
        settings: Settings,
        hooks: Hooks,
    ) -> Result<Self, OutOfMemory> {
        let Settings {
            shards,
            preallocate,
            ..
        } = settings;
        let reserve = (preallocate > 0).then(|| Reserve::new(preallocate, shards));
        let deferred = match settings.threads {
            Threads::Own => 0,
            Threads::Borrowed => preallocate,
        };
        Ok(Self {
            reserve: reserve.transpose()?,
            timers: Timers::new(shards, preallocate, settings.patience, clock.now())?,
            urgent_timers: OnceBox::default(),
            expiries: Expiries::new(),
            queue: Queue::new(Layout {
                preallocate,
                deferred,
                urgent: settings.urgent_access,
            })?,
            clock,
            host,
            settings,
            root: Scope::new(shards, settings.capacity, None),
            waitlist: Waitlist::new(),
            runs: Runs::new(settings.stall_after),
            hooks,
            random_streams: CachePadded::default(),
        })
    }

    /// Gets ready for the tasks of a new handle.
    pub(crate) fn prepare_for(&self, profile: &Profile) {
        let tier = Tier::of(profile.label.priority);
        if tier == Tier::Ordinary && profile.max_lateness().is_none() {
            return;
        }
        if tier == Tier::Urgent {
            let Settings {
                shards,
                preallocate,
                ..
            } = self.settings;
            let wheel = || Timers::new(shards, preallocate, Patience::default(), self.clock.now());
            (self.queue.add_urgent_lanes())
                .and_then(|()| self.urgent_timers.get_or_try_init(|| wheel().map(Box::new)))
                .unwrap_or_else(|_| panic!("no memory to preallocate {preallocate} High tasks"));
        }
        if let Some(limit) = profile.max_lateness() {
            // The other half is left for waking a worker.
            self.timers_for(profile).limit_patience(limit / 2);
            self.expiries.note_limit(limit);
        }
        // With a shutdown's fence, since an insertion may have none: the shutdown finds the new wheel,
        // or the inserter finds the phase. See also `Timers::limit_patience`.
        fence(SeqCst);
    }

    /// The wheel of a tier, once that is in use.
    #[inline]
    fn timers(&self, tier: Tier) -> Option<&Timers<ShardRef>> {
        match tier {
            Tier::Urgent => self.urgent_timers.get(),
            Tier::Ordinary => Some(&self.timers),
        }
    }

    #[inline]
    fn timers_for(&self, profile: &Profile) -> &Timers<ShardRef> {
        let timers = self.timers(Tier::of(profile.label.priority));
        timers.expect("a handle's wheel is made before it")
    }

    #[inline]
    fn timers_of(&self, task: &TaskRef) -> &Timers<ShardRef> {
        self.timers_for(profile_of(task))
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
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
        self.scopes(profile_of(task).group.as_deref())
    }

    #[inline]
    fn notify(&self, notify: Notify) {
        if notify == Notify::Host {
            self.host.wake(self);
        }
    }

    pub(crate) fn set_workers(this: &Arc<Self>, count: usize) -> Result<(), ConfigError> {
        this.host.set_workers(this, count)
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
        let repeat = repeat.or_run_after_shutdown(self.settings.run_periodic_after_shutdown);
        Plan::new(repeat, self.clock.origin, now, random)
    }
}

// Every panic in a user's code is caught before it can interrupt a change to the engine.
impl UnwindSafe for Engine {}
impl RefUnwindSafe for Engine {}

/// A handle's reference to the engine, for the threads of one shard. Tasks and futures keep the engine
/// alive through it. The alignment gives the count of its `Arc` a cache line of its own.
#[repr(align(64))]
pub(crate) struct ShardRef {
    pub(crate) engine: Arc<Engine>,
    pub(crate) profile: Profile,
}

#[cfg(not(tourbillon_loom))]
const _: () = assert!(size_of::<ShardRef>() == 64);

impl ShardRef {
    #[inline]
    pub(crate) fn scopes(&self) -> Scopes<'_> {
        self.engine.scopes(self.profile.group.as_deref())
    }

    fn gate(&self) -> Option<&Arc<Gate>> {
        self.profile.group.as_ref()?.gate.as_ref()
    }

    /// The owner for a task that no user will hold, if it needs one for its profile or its memory.
    #[inline]
    fn clone_if_needed(this: &Arc<Self>) -> Option<Arc<Self>> {
        (!this.profile.is_plain() || this.engine.reserve.is_some()).then(|| this.clone())
    }
}

impl Owner for ShardRef {
    #[inline]
    fn reserve(&self) -> Option<&Reserve> {
        self.engine.reserve.as_ref()
    }

    #[inline]
    fn max_lateness(&self) -> Option<Duration> {
        self.profile.max_lateness()
    }
}

#[inline]
fn profile_of(task: &TaskRef) -> &Profile {
    static PLAIN: Profile = Profile::PLAIN;
    task.owner().map_or(&PLAIN, |owner| &owner.profile)
}

/// Where `task` waits when it is due, if one of its groups limits its runs.
#[inline]
fn gate_of(task: &TaskRef) -> Option<&Arc<Gate>> {
    (profile_of(task).group.as_ref()?.gate.as_ref()).filter(|_| task.kind().needs_worker)
}
