//! A `Scheduler`'s threads.
//!
//! One idle worker, the *watcher*, sleeps until the next poll, polls the wheel and runs what is due, so
//! a timer costs one wake-up. While no worker watches, the timer thread keeps the deadlines. It
//! publishes its *alarm*, the time at which it will wake by itself.
//!
//! The next poll must always be *covered*: some thread that is not in a user's code will be awake for
//! it. Three things can uncover it, and whoever does one of them calls [`Pool::cover`]:
//!
//! ```text
//!     an inserter:       makes the poll earlier            fence    cover
//!     a worker:          stops searching or watching       fence    cover
//!     the timer thread:  sets its alarm to "away"          fence    cover
//! ```
//!
//! A thread that goes to sleep publishes when it will wake, fences, and reads the next poll again. The
//! last of all these fences sees what the other threads wrote, so no poll is left to a sleeper.
//!
//! The reserved workers have a watcher of their own, for the wheel of `High` work. While they are all
//! busy that wheel is covered like the other, and the last to stop being idle sees to it in `cover`.

mod idle;
mod orders;
mod registry;
mod spawner;
mod spec;
mod timer_thread;
mod worker;

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::WaitGroup;

use self::idle::{Help, Idle};
use self::orders::Orders;
use self::registry::Registry;
pub(crate) use self::registry::check_workers;
pub use self::spec::ThreadSpec;
use crate::clock::{AtomicNanos, Nanos};
use crate::engine::{Engine, Host};
use crate::error::{ConfigError, RejectReason};
use crate::observe::Hook;
use crate::queue::{LaneId, Tier};
use crate::util::sync::{Arc, AtomicUsize, JoinHandle, Mutex, Parker, fence, scaled};

/// How long after a deadline the timer thread steps in. It is above the time that a worker takes to
/// wake. A slow task on the watcher delays the next by this and a wake-up.
const GRACE: Duration = Duration::from_nanos(scaled(200_000, 1) as u64);

/// The alarm of a timer thread that is about to plan its sleep.
const AWAKE: Nanos = Nanos::ZERO;
/// The alarm of a timer thread that has yet to start, or is in a user's code.
const AWAY: Nanos = Nanos::UNARMED;

pub(crate) type Factory = dyn Fn(ThreadSpec) -> io::Result<JoinHandle<()>> + Send + Sync;

#[derive(Clone, Debug)]
pub(crate) struct PoolSettings {
    pub(crate) reserved_workers: usize,
    pub(crate) name: String,
    pub(crate) stack_size: Option<usize>,
    pub(crate) lazy_start: bool,
    pub(crate) keep_alive: Option<Duration>,
    pub(crate) spin: Duration,
}

pub(crate) struct Pool {
    settings: PoolSettings,
    factory: Hook<Factory>,
    /// How many ordinary workers there are, and should be. Both change under the registry's lock.
    live: AtomicUsize,
    target: AtomicUsize,
    idle: Idle,
    /// The idle workers among those that are reserved for `High` tasks.
    reserved: Idle,
    /// When the timer thread will wake by itself.
    alarm: CachePadded<AtomicNanos>,
    timer_thread: CachePadded<Parker>,
    registry: Mutex<Registry>,
    orders: Orders,
    /// The threads that have not been joined.
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// A thread holds a clone while it starts one that is not listed yet. [`Pool::join`] takes it.
    spawning: Mutex<Option<WaitGroup>>,
}

impl Pool {
    pub(crate) fn new(workers: usize, settings: PoolSettings, factory: Hook<Factory>) -> Self {
        Self {
            factory,
            live: AtomicUsize::new(0),
            target: AtomicUsize::new(workers),
            idle: Idle::new(),
            reserved: Idle::new(),
            alarm: AtomicNanos::new(AWAY).into(),
            timer_thread: CachePadded::default(),
            registry: Mutex::default(),
            orders: Orders::default(),
            threads: Mutex::default(),
            spawning: Mutex::new(Some(WaitGroup::new())),
            settings,
        }
    }

    #[inline]
    fn live(&self) -> usize {
        self.live.load(Relaxed)
    }

    #[inline]
    fn is_short(&self) -> bool {
        self.live() < self.target.load(Relaxed)
    }

    #[inline]
    fn has_surplus(&self) -> bool {
        self.live() > self.target.load(Relaxed)
    }

    /// Makes every thread look again at whether it should leave, or start another.
    fn wake_all(&self) {
        // With the fence of a worker that parks: this finds it parked, or it finds the change.
        fence(SeqCst);
        self.idle.wake_all();
        self.reserved.wake_all();
        self.timer_thread.unpark();
    }

    /// Finds a thread for the work in a lane. The caller has fenced since that was pushed.
    #[inline]
    fn call_worker(&self, lane: LaneId) {
        if lane.tier() == Tier::Urgent && self.reserved.wake_one() == Help::Coming {
            return;
        }
        // The timer thread can wake async timers itself, and start a worker for tasks.
        if self.idle.wake_one() == Help::None && (!lane.needs_worker() || self.is_short()) {
            self.timer_thread.unpark();
        }
    }

    /// Leaves the queue and the next polls to other threads, because this one is about to be busy.
    fn hand_over(&self, engine: &Engine) {
        self.hand_over_tiers(engine, &Tier::ALL);
    }

    /// The same for the lanes of some tiers only.
    fn hand_over_tiers(&self, engine: &Engine, tiers: &[Tier]) {
        // With the fence in `Engine::announce`, and with itself: see this module and `idle`.
        fence(SeqCst);
        (engine.lanes_with_work(tiers)).for_each(|lane| self.call_worker(lane));
        self.cover(engine);
    }

    /// When the ordinary workers and the timer thread must poll a tier's wheel. They leave the urgent
    /// one to an idle reserved worker, which would otherwise wait whenever they are preempted in it.
    #[inline]
    fn next_poll_of(&self, engine: &Engine, tier: Tier) -> Nanos {
        match engine.next_poll_of(tier) {
            time if tier == Tier::Ordinary || time.is_never() || self.reserved.is_empty() => time,
            _ => Nanos::NEVER,
        }
    }

    #[inline]
    fn next_poll(&self, engine: &Engine) -> Nanos {
        let [urgent, ordinary] = Tier::ALL.map(|tier| self.next_poll_of(engine, tier));
        urgent.min(ordinary)
    }

    /// Wakes a thread if none would be awake for the next polls. The caller has just fenced.
    fn cover(&self, engine: &Engine) {
        let spin = self.settings.spin;
        let urgent = engine.next_poll_of(Tier::Urgent);
        if !urgent.is_never() && self.reserved.watch_for(urgent.before(spin)) == Help::None {
            // The sleeper that this wakes parks again as the watcher.
            let _ = self.reserved.wake_one();
        }
        let next_poll = self.next_poll(engine);
        if next_poll.is_never() || self.idle.watch_for(next_poll.before(spin)) == Help::Coming {
            return;
        }
        match self.alarm.load(Relaxed) {
            // Likewise.
            AWAY => _ = self.idle.wake_one(),
            alarm if alarm > next_poll.after(GRACE) => self.timer_thread.unpark(),
            _ => {}
        }
    }
}

impl Host for Arc<Pool> {
    #[inline]
    fn work_queued(&self, _: &Engine, lane: LaneId) {
        self.call_worker(lane);
    }

    fn wake(&self, engine: &Engine) {
        // With the fence of a thread that goes to sleep or to work: see the module's protocol.
        fence(SeqCst);
        self.cover(engine);
    }

    fn wake_timer_thread(&self) {
        self.timer_thread.unpark();
    }

    /// Starts a worker if there is none, or if each submission is to add one. Under `keep_alive` none
    /// is: timeouts that never come due would keep starting workers that only retire again.
    fn ensure_worker(&self, engine: &Arc<Engine>) -> Result<(), RejectReason> {
        let adds_one = self.settings.lazy_start && self.settings.keep_alive.is_none();
        let wanted = self.live() == 0 || (adds_one && self.is_short());
        if wanted && !Pool::try_start_worker(self, engine) && self.live() == 0 {
            return Err(RejectReason::NoWorker);
        }
        Ok(())
    }

    fn workers(&self) -> usize {
        self.live()
    }

    fn set_workers(&self, engine: &Arc<Engine>, count: usize) -> Result<(), ConfigError> {
        Pool::resize(self, engine, count)
    }

    fn terminating(&self) {
        self.factory.retire();
    }

    fn terminated(&self, _: &Engine) {
        self.timer_thread.unpark();
    }
}
