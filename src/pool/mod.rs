//! A `Scheduler`'s threads.
//!
//! One idle worker, the *watcher*, sleeps until the next deadline, polls the wheel and runs what is
//! due, so a timer costs one wake-up. The timer thread is the backstop for when that worker is busy.
//! It publishes its *alarm*, the time at which it will wake by itself, and may set that far off while
//! there is a watcher. So a worker that is about to run a user's code first checks the alarm:
//!
//! ```text
//!     worker:        stop watching      fence    if the alarm is too late for the next poll: unpark
//!     timer thread:  store the alarm    fence    if the watcher has gone: choose another alarm
//! ```
//!
//! One of the fences comes first, so no deadline is left to a thread that will not wake for it.

mod idle;
mod registry;
mod spawner;
mod spec;
mod timer_thread;
mod worker;

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

#[cfg(tourbillon_loom)]
pub use self::idle::model as idle_model;
use self::idle::{Help, Idle};
use self::registry::Registry;
pub(crate) use self::registry::check_workers;
pub use self::spec::ThreadSpec;
use crate::clock::Nanos;
use crate::engine::{Engine, Hook, Host, Priority};
use crate::error::{ConfigError, RejectReason};
use crate::util::platform::Inherited;
use crate::util::sync::{
    Arc, AtomicU64, AtomicUsize, Futex, JoinHandle, Mutex, Parker, fence, scaled,
};

/// How long after a deadline the timer thread steps in. It is above the time that a worker takes to
/// wake. A slow task on the watcher delays the next by this and a wake-up.
const GRACE: Duration = Duration::from_nanos(scaled(200_000, 1) as u64);

pub(crate) type Factory = dyn Fn(ThreadSpec) -> io::Result<JoinHandle<()>> + Send + Sync;

#[derive(Clone, Debug)]
pub(crate) struct PoolSettings {
    pub(crate) workers: usize,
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
    /// What each thread starts with: the settings of the one that built the pool.
    inherited: Inherited,
    /// How many ordinary workers there are, and should be. Both change under the registry's lock.
    live: AtomicUsize,
    target: AtomicUsize,
    idle: Idle,
    /// The idle workers among those that are reserved for `High` tasks.
    reserved: Idle,
    /// When the watcher will wake by itself.
    watched: CachePadded<AtomicU64>,
    /// When the timer thread will. It is zero while that thread is awake.
    alarm: CachePadded<AtomicU64>,
    timer_thread: CachePadded<Parker>,
    registry: Mutex<Registry>,
}

impl Pool {
    pub(crate) fn new(settings: PoolSettings, factory: Hook<Factory>) -> Self {
        Self {
            factory,
            inherited: Inherited::of_this_thread(),
            live: AtomicUsize::new(0),
            target: AtomicUsize::new(settings.workers),
            idle: Idle::new(match settings.keep_alive {
                Some(_) => Futex::timed(),
                None => Futex::untimed(),
            }),
            reserved: Idle::new(Futex::untimed()),
            watched: CachePadded::default(),
            alarm: CachePadded::default(),
            timer_thread: CachePadded::default(),
            registry: Mutex::default(),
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

    /// Finds a worker for a queued task. The caller has fenced since that was pushed.
    #[inline]
    fn call_worker(&self, priority: Priority) {
        if priority == Priority::High && self.reserved.wake_one() == Help::Coming {
            return;
        }
        if self.idle.wake_one() == Help::AllBusy && self.is_short() {
            self.timer_thread.unpark();
        }
    }

    /// Leaves the queue and the next deadline to other threads, because this one is about to be busy.
    fn hand_over(&self, engine: &Engine) {
        // With the fence in `Engine::announce`, and with itself: see the `idle` module. With the
        // timer thread's: see this one.
        fence(SeqCst);
        for priority in Priority::DESCENDING {
            if engine.queue.has_task(priority) {
                self.call_worker(priority);
            }
        }
        self.check_alarm(engine);
    }

    /// Unparks the timer thread if no thread would wake in time for the next poll.
    #[inline]
    fn check_alarm(&self, engine: &Engine) {
        let next_poll = engine.timers.next_poll();
        // SeqCst, with the timer thread's fence: this worker may have just made the poll earlier.
        if self.alarm.load(SeqCst) > next_poll.after(GRACE).0
            && self.watch_of(next_poll) != Watch::InTime
        {
            self.timer_thread.unpark();
        }
    }

    fn watch_of(&self, next_poll: Nanos) -> Watch {
        match self.idle.is_watching() {
            false => Watch::None,
            true if self.watched.load(Relaxed) > next_poll.0 => Watch::TooLate,
            true => Watch::InTime,
        }
    }
}

/// Whether a worker will wake for the next poll.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    InTime,
    TooLate,
    None,
}

impl Host for Arc<Pool> {
    #[inline]
    fn task_queued(&self, _: &Engine, priority: Priority) {
        self.call_worker(priority);
    }

    fn wake(&self, _: &Engine) {
        self.timer_thread.unpark();
    }

    /// Starts a worker, if the pool starts them on demand or has none.
    fn ensure_worker(&self, engine: &Arc<Engine>) -> Result<(), RejectReason> {
        let wanted = self.live() == 0 || (self.settings.lazy_start && self.is_short());
        if wanted && !Pool::try_start_worker(self, engine) && self.live() == 0 {
            return Err(RejectReason::NoWorker);
        }
        Ok(())
    }

    fn workers(&self) -> usize {
        self.live()
    }

    fn set_workers(&self, engine: &Arc<Engine>, count: usize) -> Result<(), ConfigError> {
        let previous = self.retarget(count);
        Pool::fill(self, engine).inspect_err(|_| _ = self.retarget(previous))
    }

    fn terminating(&self) {
        self.factory.retire();
    }

    fn terminated(&self, _: &Engine) {
        self.timer_thread.unpark();
    }
}
