//! Has the timer thread start the workers that other threads want.
//!
//! A new thread inherits its spawner's cores, nice value and scheduling policy. Whichever thread happens
//! to submit must not pass those on to a worker, so it leaves an *order* and sleeps until the reply.
//! Whoever takes an order off the list starts its worker. That is the thread that left the order only
//! if the timer thread is held up, since a worker with the wrong settings is better than none.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem, ptr};

use super::{AWAY, Pool, ThreadSpec};
use crate::engine::Engine;
use crate::scope::Phase;
use crate::util::sync::{self, Arc, AtomicBool, Mutex, Parker, lock, thread_local};
use crate::util::unwind::contain;

/// How long to wait for a timer thread that is in a user's code, which may be waiting for the caller.
/// Starting a thread takes about a thousandth of this.
pub(super) const PATIENCE: Duration = Duration::from_millis(100);
/// A timer thread that only lacks a core gets this many times as long.
const ROUNDS: u32 = 20;

thread_local! {
    /// The pool whose timer thread this is, or null. It is only compared.
    static TIMER_THREAD_OF: Cell<*const Pool> = const { Cell::new(ptr::null()) };
}

#[derive(Default)]
pub(super) struct Orders {
    list: Mutex<Vec<(ThreadSpec, Arc<Reply>)>>,
    /// Spares the timer thread the lock. It is set under the lock, and an `unpark` publishes it.
    has_any: AtomicBool,
}

#[derive(Default)]
struct Reply {
    outcome: Mutex<Option<io::Result<()>>>,
    orderer: Parker,
}

impl Reply {
    fn wait(&self, timeout: Duration) -> Option<io::Result<()>> {
        self.orderer.park(sync::now().checked_add(timeout));
        lock(&self.outcome).take()
    }
}

impl Pool {
    /// Calls `work` as this pool's timer thread.
    pub(super) fn as_timer_thread(&self, work: impl FnOnce()) {
        let outer = TIMER_THREAD_OF.with(|pool| pool.replace(self));
        work();
        TIMER_THREAD_OF.with(|pool| pool.set(outer));
    }

    /// Has the timer thread start the worker of `spec`. A factory that takes longer than about
    /// `factory_limit` is taken to succeed.
    pub(super) fn order(
        &self,
        engine: &Engine,
        spec: ThreadSpec,
        factory_limit: Duration,
    ) -> io::Result<()> {
        if ptr::eq(TIMER_THREAD_OF.with(Cell::get), self) {
            return self.spawn(engine, spec);
        }
        let reply = Arc::new(Reply::default());
        let mut list = lock(&self.orders.list);
        list.push((spec, reply.clone()));
        self.orders.has_any.store(true, Relaxed);
        drop(list);
        self.timer_thread.unpark();

        for _ in 0..ROUNDS {
            match reply.wait(PATIENCE) {
                Some(outcome) => return outcome,
                // Once the scheduler has stopped, the timer thread may have left.
                None if self.alarm.load(Relaxed) == AWAY || engine.phase() >= Phase::Stopped => {
                    break;
                }
                None => {}
            }
        }
        if let Some(spec) = self.withdraw(&reply) {
            return self.spawn(engine, spec);
        }
        let outcome = reply.wait(factory_limit).unwrap_or(Ok(()));
        // A late error is a thread factory's own, with a destructor that may panic.
        contain(|| drop(reply));
        outcome
    }

    fn withdraw(&self, reply: &Arc<Reply>) -> Option<ThreadSpec> {
        let mut list = lock(&self.orders.list);
        let place = (list.iter()).position(|(_, other)| Arc::ptr_eq(other, reply))?;
        Some(list.remove(place).0)
    }

    /// For the timer thread: starts the workers that have been ordered so far.
    pub(super) fn serve_orders(&self, engine: &Engine) {
        if !self.orders.has_any.load(Relaxed) {
            return;
        }
        let mut list = lock(&self.orders.list);
        self.orders.has_any.store(false, Relaxed);
        let orders = mem::take(&mut *list);
        drop(list);
        for (spec, reply) in orders {
            self.go_away(engine);
            let outcome = self.spawn(engine, spec);
            *lock(&reply.outcome) = Some(outcome);
            reply.orderer.unpark();
            // If the orderer has stopped waiting, this drops a thread factory's error.
            engine.callback(|| drop(reply));
        }
    }
}
