//! A worker's loop: run what is queued, poll the wheel if it is time, and otherwise park.
//!
//! The watcher never calls `sched_yield`, which on a busy core gives away a whole time slice.

use std::hint::spin_loop;
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::idle::{Idle, ParkKind};
use super::spec::WorkerGuard;
use super::{GRACE, Pool, Watch};
use crate::clock::Nanos;
use crate::engine::{Engine, Entry, Phase, Priority, Runner, RunnerKind, Slice};
use crate::util::sync::{fence, scaled};

/// A lone searcher looks this many times before it parks, with so many pauses between. That is a few
/// microseconds, less than a sleep and a wake-up cost. Looking seldom lets a producer get ahead,
/// instead of passing the queue's cache lines to and fro for each task.
const LOOKS: u32 = scaled(4, 0) as u32;
const PAUSES: u32 = 48;
/// A sleep for a deadline this near would cost as much as spinning, and end late.
const NEAR: Duration = Duration::from_micros(scaled(10, 0) as u64);
/// About how long a poll takes. If one takes longer, its thread may have been preempted.
const POLL: Duration = Duration::from_micros(scaled(50, 0) as u64);
/// How many workers may spin through dense deadlines: one polls while the other runs a task.
const SPINNERS: u64 = 2;

enum Found {
    Task(Entry),
    Wakers,
    /// The worker has no more to do, and may have left the registry already.
    Nothing,
}

/// Which tasks a worker runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// Any. It also polls the wheel.
    Ordinary,
    /// Only `High` ones.
    Reserved,
}

struct Worker<'a> {
    engine: &'a Engine,
    pool: &'a Pool,
    class: Class,
    idle: &'a Idle,
    runner: Runner<'a>,
    /// When `keep_alive` runs out, from the first time that it parked since the last task.
    expiry: Option<Nanos>,
    /// How it last parked. Only the watcher spins for a deadline.
    parked_as: ParkKind,
    /// How many looks its next search has: none after a poll, since the wheel says when more will come.
    looks: u32,
}

pub(super) fn run(engine: &Engine, pool: &Pool, class: Class, guard: &mut WorkerGuard) {
    let slot = engine.register_runner();
    let mut worker = Worker {
        engine,
        pool,
        class,
        idle: match class {
            Class::Ordinary => &pool.idle,
            Class::Reserved => &pool.reserved,
        },
        runner: Runner {
            engine,
            slot: &slot,
            kind: RunnerKind::Worker,
        },
        expiry: None,
        parked_as: ParkKind::Sleep,
        looks: LOOKS,
    };
    worker.idle.start_searching();
    guard.begin();
    loop {
        let found = worker.search(guard);
        worker.idle.stop_searching();
        match found {
            Found::Task(entry) => worker.run_tasks(entry),
            Found::Wakers => worker.wake_sleeps(),
            Found::Nothing => return engine.unregister_runner(&slot),
        }
        worker.idle.start_searching();
    }
}

impl Worker<'_> {
    #[inline]
    fn is_unwanted(&self) -> bool {
        self.engine.phase() >= Phase::Stopped
            || (self.class == Class::Ordinary && self.pool.has_surplus())
    }

    #[inline]
    fn pop(&self) -> Option<Entry> {
        match (self.class, self.pool.live()) {
            (Class::Reserved, _) => self.engine.queue.pop_task(Priority::High),
            (Class::Ordinary, 1) => self.engine.queue.pop_task_in_order(),
            (Class::Ordinary, _) => self.engine.queue.pop_task(Priority::Low),
        }
    }

    /// Polls the wheel if it is time and no other thread is at it. Returns whether it did.
    #[inline]
    fn poll(&self, now: Nanos, slice: Slice) -> bool {
        let timers = &self.engine.timers;
        let is_time = self.class == Class::Ordinary && timers.next_poll() <= now;
        let Some(mut poller) = is_time.then(|| timers.try_lock()).flatten() else {
            return false;
        };
        self.engine.release_due(&mut poller, now, slice);
        // This worker will wait for the new time itself, or check the alarm against it.
        let _ = poller.finish(now);
        true
    }

    /// A poll is short and runs no user's code, so the worker counts as searching all through it.
    fn search(&mut self, guard: &mut WorkerGuard) -> Found {
        let engine = self.engine;
        let mut looks = mem::replace(&mut self.looks, LOOKS);
        loop {
            if self.is_unwanted()
                && (engine.phase() >= Phase::Stopped || guard.leave_if(Pool::has_surplus))
            {
                return Found::Nothing;
            }
            if let Some(entry) = self.pop() {
                return Found::Task(entry);
            }
            let now = engine.clock.now();
            if self.poll(now, Slice::LARGE) {
                (looks, self.looks) = (0, 0);
                if engine.queue.has_waker() {
                    return Found::Wakers;
                }
                continue;
            }
            if self.spins_for_poll(now) {
                spin_loop();
            } else if self.expiry.is_some_and(|expiry| expiry <= now) {
                return Found::Nothing;
            } else if looks > 0 && self.idle.searchers() == 1 {
                looks -= 1;
                (0..PAUSES).for_each(|_| spin_loop());
            } else {
                self.park(now);
                (looks, self.looks) = (LOOKS, LOOKS);
            }
        }
    }

    /// Whether the next poll is about to be due, or another thread is about to finish it.
    fn spins_for_poll(&self, now: Nanos) -> bool {
        let next_poll = self.engine.timers.next_poll();
        let is_watcher = self.parked_as == ParkKind::Watch;
        let spin = next_poll.before(self.pool.settings.spin)..next_poll;
        let near = next_poll.before(NEAR)..next_poll.after(POLL);
        self.class == Class::Ordinary
            && ((is_watcher && spin.contains(&now))
                || (near.contains(&now) && self.idle.searchers() <= SPINNERS))
    }

    fn park(&mut self, now: Nanos) {
        let (engine, pool) = (self.engine, self.pool);
        self.parked_as = self.idle.park();
        // With the fences in `Engine::announce`, `hand_over` and `wake_all`: they find this worker
        // parked, or it finds what they would have woken it for.
        fence(SeqCst);
        let has_task = match self.class {
            Class::Ordinary => engine.queue.has_any_task(),
            Class::Reserved => engine.queue.has_task(Priority::High),
        };
        let until = match (self.class, self.parked_as) {
            _ if has_task || self.is_unwanted() => Nanos::ZERO,
            (Class::Ordinary, ParkKind::Watch) => self.watch(now).min(self.expiry(now)),
            (class, _) => {
                // The last task that this worker ran may have made the next poll earlier.
                match pool.watch_of(engine.timers.next_poll()) {
                    Watch::TooLate => pool.idle.wake(ParkKind::Watch),
                    Watch::InTime | Watch::None => pool.check_alarm(engine),
                }
                if class == Class::Ordinary {
                    self.expiry(now)
                } else {
                    Nanos::NEVER
                }
            }
        };
        self.idle
            .wait(self.parked_as, engine.clock.wait_limit(until));
    }

    fn expiry(&mut self, now: Nanos) -> Nanos {
        let keep_alive = self.pool.settings.keep_alive;
        *(self.expiry).get_or_insert(keep_alive.map_or(Nanos::NEVER, |idle| now.after(idle)))
    }

    /// Publishes when the watcher will wake, and returns that time.
    fn watch(&self, now: Nanos) -> Nanos {
        let (timers, next_poll) = (&self.engine.timers, self.engine.timers.next_poll());
        let watched = match next_poll <= now {
            // Another thread is polling.
            true => now.after(GRACE),
            false => next_poll.before(self.pool.settings.spin),
        };
        self.pool.watched.store(watched.0, Relaxed);
        // With the timer thread's fence, and that of a worker that parks: whoever has been told of an
        // earlier poll finds this time too late, or this finds the earlier poll.
        fence(SeqCst);
        if timers.next_poll() < next_poll {
            Nanos::ZERO
        } else {
            watched
        }
    }

    fn run_tasks(&mut self, first: Entry) {
        let (engine, pool) = (self.engine, self.pool);
        pool.hand_over(engine);
        self.expiry = None;
        self.runner.run(first, engine.clock.now());
        while !self.is_unwanted() {
            let mut now = engine.clock.now();
            // Between tasks too, so that an urgent one gets into a queue that is never empty.
            if self.poll(now, Slice::SMALL) {
                self.wake_sleeps();
                now = engine.clock.now();
            }
            let Some(entry) = self.pop() else { return };
            pool.check_alarm(engine);
            self.runner.run(entry, now);
        }
    }

    /// Wakers are a user's code, and may be slow.
    fn wake_sleeps(&self) {
        self.pool.hand_over(self.engine);
        if self.engine.queue.has_waker() {
            self.engine.wake_sleeps();
        }
    }
}
