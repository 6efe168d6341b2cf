//! A worker's loop: run what is queued, advance the wheel if it is time, and otherwise wait.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::idle::Bench;
use super::spec::{Seat, pool_of};
use super::{GRACE, Pool};
use crate::clock::Nanos;
use crate::engine::{Engine, Panics, Phase, Turn};
use crate::task::Ticket;
use crate::util::sync::{Backoff, fence};

enum Found<'a> {
    Task(Ticket),
    Turn(Turn<'a>),
    /// The worker has no more to do, and may have left the roster already.
    Nothing,
}

struct Worker<'a> {
    engine: &'a Engine,
    pool: &'a Pool,
    /// The clock, when it was last read.
    now: Nanos,
    /// When `keep_alive` runs out, from the first wait since the last task.
    expiry: Option<Nanos>,
    /// Where it last waited. Only the watcher spins for a deadline.
    bench: Bench,
}

pub(super) fn run(engine: &Engine, seat: &mut Seat) {
    let pool = pool_of(engine);
    let mut worker = Worker {
        engine,
        pool,
        now: Nanos::ZERO,
        expiry: None,
        bench: Bench::Sleep,
    };
    seat.begin();
    loop {
        let found = worker.search(seat);
        pool.idle.stop_searching();
        match found {
            Found::Task(ticket) => worker.run_tasks(ticket),
            Found::Turn(turn) => worker.advance(turn),
            Found::Nothing => return,
        }
        pool.idle.start_searching();
    }
}

impl<'a> Worker<'a> {
    #[inline]
    fn is_unwanted(&self) -> bool {
        self.engine.phase() >= Phase::Stopped || self.pool.has_surplus()
    }

    #[inline]
    fn pop(&self) -> Option<Ticket> {
        match self.pool.live() {
            1 => self.engine.ready.pop_in_order(),
            _ => self.engine.ready.pop(),
        }
    }

    fn search(&mut self, seat: &mut Seat) -> Found<'a> {
        let Self { engine, pool, .. } = *self;
        let mut backoff = Backoff::new();
        loop {
            if engine.phase() >= Phase::Stopped
                || (pool.has_surplus() && seat.leave_if(Pool::has_surplus))
            {
                return Found::Nothing;
            }
            if let Some(ticket) = self.pop() {
                return Found::Task(ticket);
            }
            self.now = engine.clock.now();
            let next_turn = engine.next_turn();
            if next_turn <= self.now {
                if let Some(turn) = engine.try_turn() {
                    return Found::Turn(turn);
                }
            } else if self.bench == Bench::Watch && next_turn.before(pool.settings.spin) <= self.now
            {
                std::hint::spin_loop();
                continue;
            }
            if self.expiry.is_some_and(|expiry| expiry <= self.now) {
                return Found::Nothing;
            } else if backoff.is_completed() {
                self.wait();
                backoff = Backoff::new();
            } else {
                backoff.snooze();
            }
        }
    }

    fn wait(&mut self) {
        let Self { engine, pool, .. } = *self;
        let keep_alive = pool.settings.keep_alive;
        let expiry = keep_alive.map_or(Nanos::NEVER, |idle| self.now.after(idle));
        let mut until = *self.expiry.get_or_insert(expiry);

        self.bench = pool.idle.sit();
        // With the fences in `Engine::announce_queue`, `hand_over` and `rouse`: they find this
        // worker on its bench, or it finds what they would have woken it for.
        fence(SeqCst);
        if !engine.ready.is_empty() || self.is_unwanted() {
            until = Nanos::ZERO;
        } else if self.bench == Bench::Watch {
            let watched = match engine.next_turn() {
                // Another thread is advancing the wheel.
                overdue if overdue <= self.now => self.now.after(GRACE),
                next_turn => next_turn.before(pool.settings.spin),
            };
            pool.watched.store(watched.0, Relaxed);
            until = until.min(watched);
        }
        pool.idle.wait(self.bench, engine.clock.wait_limit(until));
    }

    fn run_tasks(&mut self, first: Ticket) {
        self.pool.hand_over(self.engine);
        self.expiry = None;
        let mut next = Some(first);
        while let Some(ticket) = next {
            self.engine.run(ticket, &mut self.now, Panics::Keep);
            next = (!self.is_unwanted()).then(|| self.pop()).flatten();
        }
    }

    fn advance(&mut self, turn: Turn<'_>) {
        self.pool.hand_over(self.engine);
        let released = turn.advance(self.now);
        // This worker takes the first task itself, unless it has wakers to call, which may be slow.
        if !released.alarms.is_empty() {
            self.pool.hand_over(self.engine);
            self.engine.fire(released.alarms, self.now);
        }
    }
}
