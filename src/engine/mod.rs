//! The way of a task, from submission to its ending. It has no threads of its own.
//!
//! ```text
//!     submit ──file──▶ wheel ──advance──▶ ready queue ──run──▶ ending
//!        ╰───────── already due ──────────────▲          │
//!                      wheel ◀── the next run of a recurring task
//! ```

mod advance;
mod context;
mod control;
pub(crate) mod counts;
mod home;
mod hooks;
mod phase;
pub(crate) mod queue;
mod route;
mod run;
mod shutdown;
mod submit;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub(crate) use self::advance::{MOST_RELEASED, Turn};
pub use self::context::stop_requested;
pub(crate) use self::context::{Role, enter};
pub(crate) use self::control::Moved;
pub(crate) use self::home::{Home, HomeRef};
pub(crate) use self::hooks::{Hook, Hooks};
pub use self::hooks::{Task, TaskInfo};
pub(crate) use self::phase::Phase;
use self::phase::PhaseCell;
pub(crate) use self::run::{Panics, Ran};
pub use self::shutdown::Unstarted;
pub(crate) use self::submit::Manner;
pub use self::submit::WhenFull;
use crate::clock::{Clock, Nanos};
use crate::engine::counts::{Ledger, Metrics};
use crate::engine::queue::Ready;
use crate::pool::Pool;
use crate::repeat::{Plan, Random, Repeat};
use crate::task::Waiters;
use crate::util::shard::ShardCount;
use crate::util::sync::{AtomicU64, Mutex};
use crate::wheel::{Hand, Wheel};

/// Who supplies the threads and the time.
pub(crate) enum Host {
    Pool(Box<Pool>),
    /// With the callback that wakes the application's loop.
    Driver(Hook<dyn Fn() + Send + Sync>),
    Simulation,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) capacity: usize,
    pub(crate) when_full: WhenFull,
    pub(crate) run_delayed_after_shutdown: bool,
    pub(crate) run_periodic_after_shutdown: bool,
    pub(crate) coalesce: Duration,
    pub(crate) jitter_seed: u64,
}

pub(crate) struct Engine {
    pub(crate) clock: Clock,
    pub(crate) host: Host,
    pub(crate) ready: Ready,
    wheel: Wheel,
    /// The calls of promise 13 never take this lock, and it is never held across a user's code.
    hand: CachePadded<Mutex<Hand>>,
    /// The host calls `advance` by this time. Whoever lowers it tells the host.
    next_turn: CachePadded<AtomicU64>,
    ledger: Ledger,
    phase: PhaseCell,
    settings: Settings,
    hooks: Hooks,
    termination: Waiters,
    random_streams: CachePadded<AtomicU64>,
}

impl Engine {
    pub(crate) fn new(host: Host, shards: ShardCount, settings: Settings, hooks: Hooks) -> Self {
        let clock = match host {
            Host::Simulation => Clock::simulated(),
            _ => Clock::real(),
        };
        Self {
            wheel: Wheel::new(shards, clock.now()),
            clock,
            host,
            ready: Ready::default(),
            hand: CachePadded::default(),
            next_turn: AtomicU64::new(Nanos::NEVER.0).into(),
            ledger: Ledger::new(shards, settings.capacity),
            phase: PhaseCell::default(),
            settings,
            hooks,
            termination: Waiters::default(),
            random_streams: CachePadded::default(),
        }
    }

    #[inline]
    pub(crate) fn pool(&self) -> Option<&Pool> {
        match &self.host {
            Host::Pool(pool) => Some(pool),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase.get()
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let pool = self.pool().filter(|_| self.phase() != Phase::Terminated);
        self.ledger.metrics(pool.map_or(0, Pool::live))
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
