//! A `Scheduler`'s threads: how many there are, and how they start and end.
//!
//! One idle worker waits for the next deadline, advances the wheel and runs what is due, so a timer
//! costs one wake-up on its way. That is only a short cut. The timer thread answers for every
//! deadline, and steps in when no worker has.

mod idle;
mod recruiter;
mod spec;
mod timer_thread;
mod worker;

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::idle::{Help, Idle};
pub use self::spec::ThreadSpec;
use crate::engine::{Engine, Hook, Phase, Role, enter};
use crate::error::{ConfigError, RejectReason};
use crate::util::sync::{
    self, Arc, AtomicU64, AtomicUsize, Futex, JoinHandle, Mutex, Parker, fence, lock, scaled,
};
use crate::util::unwind::Payload;

pub(crate) const MAX_WORKERS: usize = 4096;

/// How long after a deadline the timer thread checks that a worker has seen to it. It is above the
/// time that a worker takes to wake. A slow task on the watcher delays the next by this and a wake-up.
const GRACE: Duration = Duration::from_nanos(scaled(200_000, 1) as u64);

pub(crate) type Factory = dyn Fn(ThreadSpec) -> io::Result<JoinHandle<()>> + Send + Sync;

#[derive(Clone, Debug)]
pub(crate) struct PoolSettings {
    pub(crate) workers: usize,
    pub(crate) name: String,
    pub(crate) stack_size: Option<usize>,
    pub(crate) lazy_start: bool,
    pub(crate) keep_alive: Option<Duration>,
    pub(crate) spin: Duration,
}

pub(crate) fn check_workers(count: usize) -> Result<(), ConfigError> {
    match count {
        0 => Err(ConfigError::ZeroWorkers),
        1..=MAX_WORKERS => Ok(()),
        _ => Err(ConfigError::TooManyWorkers(count)),
    }
}

fn spec_not_run() -> io::Error {
    io::Error::other("the thread factory did not run its ThreadSpec")
}

#[derive(Default)]
struct Roster {
    /// Indexes below the highest that was ever used, and whose workers have left.
    vacant: BTreeSet<usize>,
    /// Workers that have a seat and have not begun to search.
    starting: usize,
    /// How many seats were given up before that.
    forfeited: usize,
    /// A seat has been forfeited since a worker last began.
    failing: bool,
    threads: Vec<JoinHandle<()>>,
}

pub(crate) struct Pool {
    settings: PoolSettings,
    factory: Hook<Factory>,
    /// Both change only under the roster's lock.
    live: AtomicUsize,
    target: AtomicUsize,
    idle: Idle,
    /// The deadline that the watcher is waiting for.
    watched: CachePadded<AtomicU64>,
    timer_thread: CachePadded<Parker>,
    roster: Mutex<Roster>,
}

impl Pool {
    pub(crate) fn new(settings: PoolSettings, factory: Hook<Factory>) -> Self {
        Self {
            factory,
            live: AtomicUsize::new(0),
            target: AtomicUsize::new(settings.workers),
            idle: Idle::new(match settings.keep_alive {
                Some(_) => Futex::timed(),
                None => Futex::untimed(),
            }),
            watched: CachePadded::default(),
            timer_thread: CachePadded::default(),
            roster: Mutex::default(),
            settings,
        }
    }

    #[inline]
    pub(crate) fn live(&self) -> usize {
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

    pub(crate) fn start(&self, engine: &Arc<Engine>) -> Result<(), ConfigError> {
        let timer_thread = ThreadSpec::timer_thread(engine);
        self.spawn(engine, timer_thread)
            .map_err(ConfigError::Spawn)?;
        self.fill(engine)?;
        if engine.phase() != Phase::Running {
            return Err(ConfigError::Spawn(spec_not_run()));
        }
        Ok(())
    }

    /// Starts the workers that are missing, unless that is left to demand.
    fn fill(&self, engine: &Arc<Engine>) -> Result<(), ConfigError> {
        if !self.settings.lazy_start {
            // Counted first: under `keep_alive` they may leave as fast as they start.
            for _ in self.live()..self.target.load(Relaxed) {
                self.start_worker(engine).map_err(ConfigError::Spawn)?;
            }
        }
        Ok(())
    }

    pub(crate) fn set_workers(
        &self,
        engine: &Arc<Engine>,
        count: usize,
    ) -> Result<(), ConfigError> {
        let previous = self.retarget(count);
        self.fill(engine)
            .inspect_err(|_| _ = self.retarget(previous))
    }

    fn retarget(&self, count: usize) -> usize {
        let roster = lock(&self.roster);
        let previous = self.target.swap(count, Relaxed);
        drop(roster);
        self.rouse();
        previous
    }

    /// Makes every thread look again at whether it should leave, or start another.
    fn rouse(&self) {
        // With the fence of a worker that sits down: this finds it seated, or it finds the change.
        fence(SeqCst);
        self.idle.wake_all();
        self.wake_timer_thread();
    }

    /// Starts a worker for a new task, if the pool starts them that way or has none.
    #[inline]
    pub(crate) fn prestart(&self, engine: &Arc<Engine>) -> Result<(), RejectReason> {
        let wanted = self.live() == 0 || (self.settings.lazy_start && self.is_short());
        if wanted && self.start_worker(engine).is_err() && self.live() == 0 {
            return Err(RejectReason::NoWorker);
        }
        Ok(())
    }

    /// Starts a worker, unless there are enough.
    #[cold]
    fn start_worker(&self, engine: &Arc<Engine>) -> io::Result<()> {
        let mut roster = lock(&self.roster);
        if !self.is_short() || engine.phase() >= Phase::Stopped {
            return Ok(());
        }
        let live = self.live.fetch_add(1, Relaxed);
        let index = roster.vacant.pop_first().unwrap_or(live);
        roster.starting += 1;
        let forfeited = roster.forfeited;
        drop(roster);
        self.spawn(engine, ThreadSpec::worker(engine, index))?;
        match lock(&self.roster).forfeited == forfeited || engine.phase() >= Phase::Stopped {
            true => Ok(()),
            false => Err(spec_not_run()),
        }
    }

    fn spawn(&self, engine: &Engine, spec: ThreadSpec) -> io::Result<()> {
        let thread = if self.factory.is_set() {
            match enter(engine, Role::Callback, || {
                self.factory.with(|factory| factory(spec))
            }) {
                Some(Ok(started)) => started?,
                Some(Err(payload)) => {
                    let message = payload.message().unwrap_or("no message");
                    return Err(io::Error::other(format!(
                        "the thread factory panicked: {message}"
                    )));
                }
                None => return Ok(()),
            }
        } else {
            sync::spawn(spec.builder(), || spec.run())?
        };
        let threads = &mut lock(&self.roster).threads;
        threads.retain(|thread| !sync::has_exited(thread));
        threads.push(thread);
        Ok(())
    }

    /// Finds a worker for a ticket in the queue. The caller has fenced since it was pushed.
    #[inline]
    pub(crate) fn call_worker(&self) {
        if self.idle.wake_one() == Help::AllBusy && self.is_short() {
            self.wake_timer_thread();
        }
    }

    /// Finds a worker for whatever is queued, after a change that a pusher may not have seen.
    fn hand_over(&self, engine: &Engine) {
        // With the fence in `Engine::announce_queue`, and with itself: see the `idle` module.
        fence(SeqCst);
        if !engine.ready.is_empty() {
            self.call_worker();
        }
    }

    pub(crate) fn wake_timer_thread(&self) {
        self.timer_thread.unpark();
    }

    pub(crate) fn retire_factory(&self) {
        self.factory.retire();
    }

    /// Waits for every thread to exit, after termination.
    pub(crate) fn join(&self) {
        let next = || lock(&self.roster).threads.pop();
        while let Some(thread) = next() {
            drop(sync::join(thread).map_err(Payload::new));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Builder;

    /// An exited thread keeps its stack for as long as its handle is held.
    #[test]
    fn the_handles_of_workers_that_have_left_do_not_pile_up() {
        let builder = Builder::new().workers(1).keep_alive(Duration::ZERO);
        let scheduler = builder.build().unwrap();
        let pool = scheduler.engine().pool().unwrap();
        for _ in 0..200 {
            scheduler.submit(|| ()).unwrap().join().unwrap();
            while pool.live() > 0 {
                sync::yield_now();
            }
        }
        assert!(lock(&pool.roster).threads.len() < 100);
    }
}
