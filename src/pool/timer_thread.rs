//! The timer thread: it advances the wheel when no worker has, and starts workers on demand.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::idle::Bench;
use super::{GRACE, Pool};
use crate::engine::{Engine, Phase};
use crate::sync::{Arc, lock};
use crate::time::Nanos;

/// How often, and how many times, to try for a worker before giving up the tasks that need one.
const RETRY_AFTER: Duration = Duration::from_millis(10);
const RETRIES: u32 = 100;

pub(super) fn run(engine: &Arc<Engine>, pool: &Pool) {
    let mut recruiter = Recruiter {
        failures: 0,
        next_try: Nanos::ZERO,
    };
    // What this thread last planned. While that stands and no worker watches, all are busy.
    let mut own_plan = None;
    while engine.phase() != Phase::Terminated {
        let now = engine.clock.now();
        let retry = recruiter.meet_demand(engine, pool, now);
        let next_turn = engine.next_turn();
        if pool.idle.is_watching() {
            own_plan = None;
            if pool.watched.load(Relaxed) > next_turn.0 {
                pool.idle.wake(Bench::Watch);
            }
        }
        let (act_at, wake_at) = match own_plan >= Some(next_turn) {
            true => (next_turn, next_turn.before(pool.settings.spin)),
            false => (next_turn.after(GRACE), next_turn.after(GRACE)),
        };
        if act_at <= now {
            let released = engine.turn().advance(now);
            own_plan = Some(engine.next_turn());
            pool.hand_over(engine);
            engine.fire(released.alarms, now);
        } else if wake_at <= now {
            std::hint::spin_loop();
        } else {
            pool.timer_thread
                .park(engine.clock.wait_limit(wake_at.min(retry)));
        }
    }
}

struct Recruiter {
    failures: u32,
    next_try: Nanos,
}

impl Recruiter {
    /// Starts a worker if a task is waiting for one. Returns when to look again.
    fn meet_demand(&mut self, engine: &Arc<Engine>, pool: &Pool, now: Nanos) -> Nanos {
        // Under the lock, so that no worker goes from starting to searching between the looks. One
        // that is starting will call for the next, whether it gets to run or not.
        let roster = pool.is_short().then(|| lock(&pool.roster));
        if roster.as_ref().is_some_and(|roster| roster.starting > 0) {
            return Nanos::NEVER;
        }
        if roster.is_none() || !pool.idle.is_empty() || engine.ready.is_empty() {
            self.failures = 0;
            return Nanos::NEVER;
        }
        drop(roster);
        if !pool.failing.load(Relaxed) {
            self.failures = 0;
        } else if now < self.next_try {
            return self.next_try;
        } else if self.failures < RETRIES {
            self.failures += 1;
        } else if pool.live() == 0 {
            self.failures = 0;
            engine.abandon_queue();
            return Nanos::NEVER;
        }
        self.next_try = now.after(RETRY_AFTER);
        // A failure shows in `failing`, and the seat that it frees wakes this thread.
        let _ = pool.start_worker(engine);
        Nanos::NEVER
    }
}
