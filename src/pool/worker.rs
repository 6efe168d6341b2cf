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
use crate::engine::{Engine, RunnerKind, Step, Wanted, become_reserved_worker};
use crate::queue::Tier;
use crate::scope::Phase;
use crate::util::sync::{fence, scaled};
use crate::wheel::{Locking, NAP, Polled, Slice};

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

impl Class {
    fn tiers(self) -> &'static [Tier] {
        match self {
            Self::Ordinary => &Tier::ALL,
            Self::Reserved => &[Tier::Urgent],
        }
    }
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Poll {
    /// Or another thread is at it.
    NotDue,
    Done,
    /// `High` work that is due is still in its wheel, so nothing lower may start.
    UrgentIsBehind,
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
        Class::Reserved => (&pool.reserved, Wanted::Urgent),
    };
    if class == Class::Reserved {
        become_reserved_worker();
    }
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
        let mut now = runner.now(engine);
        let polled = worker.poll(&mut now);
        let wanted = match polled {
            Poll::UrgentIsBehind => Wanted::Urgent,
            Poll::Done | Poll::NotDue => wanted,
        };
        match engine.step(&mut runner, now, wanted, || worker.before_run(now)) {
            Step::Idle if worker.activity != Activity::Searching => {
                worker.activity = Activity::Searching;
                idle.join();
            }
            Step::Idle if polled == Poll::NotDue && worker.rest(now).is_break() => break,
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

    /// When this worker's class must poll a tier's wheel.
    #[inline]
    fn next_poll_of(&self, tier: Tier) -> Nanos {
        match (self.class, tier) {
            (Class::Ordinary, _) => self.pool.next_poll_of(self.engine, tier),
            (Class::Reserved, Tier::Urgent) => self.engine.next_poll_of(tier),
            (Class::Reserved, Tier::Ordinary) => Nanos::NEVER,
        }
    }

    fn next_poll(&self) -> Nanos {
        (self.next_poll_of(Tier::Urgent)).min(self.next_poll_of(Tier::Ordinary))
    }

    /// Polls the wheels if it is time and no other thread is at it, and then brings `now` up to date.
    /// A busy worker does so too, so that a task gets into a queue that is never empty.
    #[inline]
    fn poll(&mut self, now: &mut Nanos) -> Poll {
        let is_free = self.activity == Activity::Searching || self.poll_from <= *now;
        let has_polled =
            is_free && self.next_poll_of(Tier::Ordinary) <= *now && self.poll_ordinary(now);
        let before = *now;
        let is_due = self.next_poll_of(Tier::Urgent) <= before;
        match is_due.then(|| self.poll_tier(Tier::Urgent, now)).flatten() {
            Some(polled) if polled.frontier <= before => Poll::UrgentIsBehind,
            None if !has_polled => Poll::NotDue,
            Some(_) | None => Poll::Done,
        }
    }

    /// Returns whether it got the wheel.
    fn poll_ordinary(&mut self, now: &mut Nanos) -> bool {
        let before = *now;
        let Some(polled) = self.poll_tier(Tier::Ordinary, now) else {
            return false;
        };
        let was_behind = mem::replace(&mut self.is_behind, polled.frontier <= before);
        match self.activity {
            _ if !polled.is_dense => self.alone_until = Nanos::ZERO,
            Activity::Searching if !was_behind => self.alone_until = before.after(ALONE),
            _ => {}
        }
        self.poll_from = now.after(BETWEEN_POLLS);
        true
    }

    fn poll_tier(&mut self, tier: Tier, now: &mut Nanos) -> Option<Polled> {
        let polled = (self.engine).poll(tier, *now, Slice::LARGE, Locking::GiveUp)?;
        if self.activity != Activity::Searching {
            self.activity = Activity::Polled;
        }
        (self.looks, *now) = (0, self.engine.clock().now());
        Some(polled)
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
        if now < self.alone_until && self.engine.next_poll_of(Tier::Ordinary) <= now.after(NAP) {
            self.activity = Activity::Alone;
            self.pool.hand_over_tiers(self.engine, &[Tier::Urgent]);
        } else {
            self.activity = Activity::Running;
            self.pool.hand_over_tiers(self.engine, self.class.tiers());
        }
    }

    /// Waits for a moment, or until there may be work. Breaks if `keep_alive` has run out.
    fn rest(&mut self, now: Nanos) -> ControlFlow<()> {
        if self.spins_for_poll(now) {
            spin_loop();
        } else if self.expiry.is_some_and(|expiry| expiry <= now) {
            return ControlFlow::Break(());
        } else if self.class == Class::Ordinary && self.looks > 0 && self.idle.searchers() == 1 {
            self.looks -= 1;
            (0..PAUSES).for_each(|_| spin_loop());
        } else {
            self.park(now);
            self.looks = LOOKS;
        }
        ControlFlow::Continue(())
    }

    fn spins_for_poll(&self, now: Nanos) -> bool {
        let next_poll = self.next_poll();
        let spin = next_poll.before(self.pool.settings.spin)..next_poll;
        self.parked_as == ParkKind::Watch && spin.contains(&now)
    }

    fn park(&mut self, now: Nanos) {
        let (engine, pool) = (self.engine, self.pool);
        let next_poll = self.next_poll();
        let watch_until = match next_poll <= now {
            // Another thread is polling.
            true => now.after(GRACE),
            false => next_poll.before(pool.settings.spin),
        };
        self.parked_as = self.idle.park(self.index, watch_until);
        // With the fences in `Engine::announce`, before `Pool::cover` and in `Pool::wake_all`: those
        // threads find this worker parked, or it finds what they would have woken it for.
        fence(SeqCst);
        let keep_alive = (pool.settings.keep_alive).filter(|_| self.class == Class::Ordinary);
        let expiry =
            *(self.expiry).get_or_insert(keep_alive.map_or(Nanos::NEVER, |idle| now.after(idle)));
        let until = match self.parked_as {
            _ if engine.has_work_in(self.class.tiers()) || self.is_unwanted() => Nanos::ZERO,
            ParkKind::Watch if self.next_poll() < next_poll => Nanos::ZERO,
            ParkKind::Watch => watch_until.min(expiry),
            ParkKind::Sleep => {
                // Other threads may have left the next poll to this one, while it was searching.
                pool.cover(engine);
                expiry
            }
        };
        (self.idle).wait(self.index, self.parked_as, engine.clock().wait_limit(until));
    }
}
