//! A worker's loop: poll the wheel if it is time, run what is queued, and otherwise park.
//!
//! The watcher never calls `sched_yield`, which on a busy core gives away a whole time slice.

use std::hint::spin_loop;
use std::mem;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::idle::{Idle, ParkKind};
use super::spec::WorkerGuard;
use super::{GRACE, Pool};
use crate::clock::Nanos;
use crate::engine::{Engine, RunnerKind, Step, Wanted};
use crate::queue::{LaneId, Priority};
use crate::scope::Phase;
use crate::util::sync::{fence, scaled};
use crate::wheel::{Locking, NAP, Slice};

/// A lone searcher looks this many times before it parks, with so many pauses between. That is a few
/// microseconds, less than a sleep and a wake-up cost. Looking seldom lets a producer get ahead,
/// instead of passing the queue's cache lines to and fro for each task.
const LOOKS: u32 = scaled(4, 0) as u32;
const PAUSES: u32 = 48;
/// A worker that has tasks to run gives them this long between two polls. It is below [`GRACE`], so
/// the timer thread need not step in.
const BETWEEN_POLLS: Duration = Duration::from_micros(scaled(100, 0) as u64);
/// A worker that has released a dense batch runs it alone for this long, and only then calls another.
const ALONE: Duration = Duration::from_micros(scaled(100, 1) as u64);

/// Which tasks a worker runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Ordinary,
    /// Only `High` ones.
    Reserved,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    /// It counts as idle, even in a poll, which is short and runs none of a user's code.
    Searching,
    /// It is busy, and has released work that no other thread has been told of.
    Polled,
    /// It is running a dense batch, which no other worker has been called for.
    Alone,
    Running,
}

struct Worker<'a> {
    engine: &'a Engine,
    pool: &'a Pool,
    class: Class,
    idle: &'a Idle,
    /// Its place among the workers of its class.
    index: usize,
    activity: Activity,
    /// While it is busy, it does not poll before this.
    poll_from: Nanos,
    alone_until: Nanos,
    /// Its last poll left due entries in the wheel.
    is_behind: bool,
    /// When `keep_alive` runs out, from the first time that it parked since the last task.
    expiry: Option<Nanos>,
    /// How it last parked. Only the watcher spins for a deadline.
    parked_as: ParkKind,
    /// How many more looks it takes before it parks: none after a poll, since the wheel says when more
    /// will come.
    looks: u32,
}

pub(super) fn run(
    engine: &Engine,
    pool: &Pool,
    class: Class,
    index: usize,
    guard: &mut WorkerGuard,
) {
    let (idle, wanted) = match class {
        Class::Ordinary => (&pool.idle, Wanted::Anything),
        Class::Reserved => (&pool.reserved, Wanted::HighOnly),
    };
    let mut runner = engine.register_runner(RunnerKind::Worker);
    let mut worker = Worker {
        engine,
        pool,
        class,
        idle,
        index,
        activity: Activity::Searching,
        poll_from: Nanos::ZERO,
        alone_until: Nanos::ZERO,
        is_behind: false,
        expiry: None,
        parked_as: ParkKind::Sleep,
        looks: LOOKS,
    };
    idle.join();
    guard.begin();
    while !worker.is_unwanted()
        || (engine.phase() < Phase::Stopped && !guard.leave_if(Pool::has_surplus))
    {
        let (now, has_polled) = worker.poll(runner.now(engine));
        match engine.step(&mut runner, now, wanted, || worker.before_run(now)) {
            Step::Idle if worker.activity != Activity::Searching => {
                worker.activity = Activity::Searching;
                idle.join();
            }
            Step::Idle if !has_polled && worker.rest(now).is_break() => break,
            // Async timers go first, so the tasks need their time after those.
            Step::Woke => worker.poll_from = now.after(BETWEEN_POLLS),
            _ => {}
        }
    }
    if worker.activity == Activity::Searching {
        idle.leave();
    }
    engine.unregister_runner(runner);
}

impl Worker<'_> {
    #[inline]
    fn is_unwanted(&self) -> bool {
        self.engine.phase() >= Phase::Stopped
            || (self.class == Class::Ordinary && self.pool.has_surplus())
    }

    /// Polls the wheel if it is time and no other thread is at it. A busy worker does so too, so that
    /// an urgent task gets into a queue that is never empty. Returns the time, and whether it polled.
    #[inline]
    fn poll(&mut self, now: Nanos) -> (Nanos, bool) {
        let engine = self.engine;
        let is_free = self.activity == Activity::Searching || self.poll_from <= now;
        let is_time = self.class == Class::Ordinary && engine.next_poll() <= now && is_free;
        let polled = is_time.then(|| engine.poll(now, Slice::LARGE, Locking::GiveUp));
        let Some(polled) = polled.flatten() else {
            return (now, false);
        };
        let was_behind = mem::replace(&mut self.is_behind, polled.frontier <= now);
        match self.activity {
            _ if !polled.is_dense => self.alone_until = Nanos::ZERO,
            Activity::Searching if !was_behind => self.alone_until = now.after(ALONE),
            _ => {}
        }
        if self.activity != Activity::Searching {
            self.activity = Activity::Polled;
        }
        let now = engine.clock().now();
        (self.looks, self.poll_from) = (0, now.after(BETWEEN_POLLS));
        (now, true)
    }

    #[inline]
    fn before_run(&mut self, now: Nanos) {
        match self.activity {
            Activity::Running => return,
            Activity::Alone if now < self.alone_until => return,
            Activity::Searching => self.idle.leave(),
            Activity::Alone | Activity::Polled => {}
        }
        self.expiry = None;
        // If a task blocks, the thread that covers the next poll finds the rest of the batch.
        if now < self.alone_until && self.engine.next_poll() <= now.after(NAP) {
            self.activity = Activity::Alone;
            (self.pool).hand_over_lanes(self.engine, &[LaneId::Tasks(Priority::High)]);
        } else {
            self.activity = Activity::Running;
            self.pool.hand_over(self.engine);
        }
    }

    /// Waits for a moment, or until there may be work. Breaks if `keep_alive` has run out.
    fn rest(&mut self, now: Nanos) -> ControlFlow<()> {
        if self.spins_for_poll(now) {
            spin_loop();
        } else if self.expiry.is_some_and(|expiry| expiry <= now) {
            return ControlFlow::Break(());
        } else if self.looks > 0 && self.idle.searchers() == 1 {
            self.looks -= 1;
            (0..PAUSES).for_each(|_| spin_loop());
        } else {
            self.park(now);
            self.looks = LOOKS;
        }
        ControlFlow::Continue(())
    }

    fn spins_for_poll(&self, now: Nanos) -> bool {
        let next_poll = self.engine.next_poll();
        let spin = next_poll.before(self.pool.settings.spin)..next_poll;
        self.class == Class::Ordinary && self.parked_as == ParkKind::Watch && spin.contains(&now)
    }

    fn park(&mut self, now: Nanos) {
        let (engine, pool) = (self.engine, self.pool);
        let next_poll = engine.next_poll();
        let watch_until = match self.class {
            Class::Reserved => Nanos::NEVER,
            // Another thread is polling.
            Class::Ordinary if next_poll <= now => now.after(GRACE),
            Class::Ordinary => next_poll.before(pool.settings.spin),
        };
        self.parked_as = self.idle.park(self.index, watch_until);
        // With the fences in `Engine::announce`, before `Pool::cover` and in `Pool::wake_all`: those
        // threads find this worker parked, or it finds what they would have woken it for.
        fence(SeqCst);
        let (has_work, keep_alive) = match self.class {
            Class::Ordinary => (
                engine.lanes_with_work().next().is_some(),
                pool.settings.keep_alive,
            ),
            Class::Reserved => (engine.has_work(LaneId::Tasks(Priority::High)), None),
        };
        let expiry =
            *(self.expiry).get_or_insert(keep_alive.map_or(Nanos::NEVER, |idle| now.after(idle)));
        let until = match (self.class, self.parked_as) {
            _ if has_work || self.is_unwanted() => Nanos::ZERO,
            (Class::Ordinary, ParkKind::Watch) if engine.next_poll() < next_poll => Nanos::ZERO,
            (Class::Ordinary, ParkKind::Watch) => watch_until.min(expiry),
            _ => {
                // Other threads may have left the next poll to this one, while it was searching.
                pool.cover(engine);
                expiry
            }
        };
        (self.idle).wait(self.index, self.parked_as, engine.clock().wait_limit(until));
    }
}
