//! The timer thread: it polls the wheel and wakes async timers when no worker does, starts workers on
//! demand, sheds expired tasks and reports stalls. See [`super`] for how it shares the deadlines with the workers.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::spawner::Spawner;
use super::{AWAKE, AWAY, GRACE, Pool};
use crate::clock::Nanos;
use crate::engine::{Engine, Runner, RunnerKind, Step, Wanted};
use crate::queue::{LaneId, Tier};
use crate::scope::Phase;
use crate::util::sync::{Arc, fence};
use crate::wheel::{Locking, Slice};

struct Plan {
    /// From this time on, this thread polls.
    poll_at: Nanos,
    alarm: Nanos,
}

impl Plan {
    fn new(engine: &Engine, pool: &Pool, now: Nanos) -> Self {
        let next_poll = pool.next_poll(engine);
        let poll_at = next_poll.after(GRACE);
        let alarm = match pool.idle.watched() {
            // A parked worker will wake for `next_poll`, so sleep until our estimate of the poll after
            // it. If the estimate is too late, `Pool::cover` unparks us.
            Some(_) if next_poll > now.after(GRACE) => {
                let following = |tier| match pool.next_poll_of(engine, tier).is_never() {
                    true => Nanos::NEVER,
                    false => engine.following_poll(tier, next_poll),
                };
                (following(Tier::Urgent).min(following(Tier::Ordinary))).after(GRACE)
            }
            // Every worker is busy, so there is none to wait for.
            None if pool.idle.is_empty() => {
                return Self {
                    poll_at: next_poll,
                    alarm: next_poll.before(pool.settings.spin),
                };
            }
            Some(_) | None => poll_at,
        };
        Self { poll_at, alarm }
    }
}

pub(super) fn run(engine: &Arc<Engine>, pool: &Arc<Pool>) {
    let (mut spawner, mut runner) = (
        Spawner::default(),
        engine.register_runner(RunnerKind::Caller),
    );
    while engine.phase() != Phase::Terminated {
        pool.alarm.store(AWAKE, Relaxed);
        let now = engine.clock().now();
        let next_spawn = spawner.meet_demand(engine, pool).unwrap_or(Nanos::NEVER);
        let next_look = engine.report_stalls(now, || pool.go_away(engine));
        let next_look = next_look.min(engine.shed_if_due(now, || pool.go_away(engine)));
        let mut plan = Plan::new(engine, pool, now);
        if plan.poll_at <= now && Tier::ALL.map(|tier| poll(engine, pool, tier, now)) == [false; 2]
        {
            // If the thread that is polling has been preempted, it may not be back for a while.
            plan.alarm = now.after(GRACE);
        }
        if (Tier::ALL.into_iter()).any(|tier| engine.has_work(LaneId::Wakers(tier))) {
            wake_sleeps(engine, pool, &mut runner, now);
        } else if plan.alarm <= now {
            std::hint::spin_loop();
        } else {
            pool.alarm.store(plan.alarm, Relaxed);
            // With the fences before `Pool::cover`: that thread finds this alarm, or this finds why it
            // is too late.
            fence(SeqCst);
            if plan.poll_at <= now || Plan::new(engine, pool, now).alarm >= plan.alarm {
                let until = plan.alarm.min(next_spawn).min(next_look);
                pool.timer_thread.park(engine.clock().wait_limit(until));
            }
        }
    }
    engine.unregister_runner(runner);
}

/// Polls a wheel if that is due and no other thread is at it, and returns whether it did.
fn poll(engine: &Engine, pool: &Pool, tier: Tier, now: Nanos) -> bool {
    let poll = || engine.poll(tier, now, Slice::LARGE, Locking::GiveUp);
    let polled = (pool.next_poll_of(engine, tier) <= now)
        .then(poll)
        .flatten();
    polled.inspect(|_| pool.hand_over(engine)).is_some()
}

/// Wakes async timers for a short while, since the thread has other duties.
fn wake_sleeps(engine: &Engine, pool: &Pool, runner: &mut Runner, mut now: Nanos) {
    let end = now.after(GRACE);
    let mut step = |now| engine.step(runner, now, Wanted::AllWakers, || pool.go_away(engine));
    while now <= end && !matches!(step(now), Step::Idle) {
        now = engine.clock().now();
        poll(engine, pool, Tier::Urgent, now);
    }
}

impl Pool {
    /// Called on the timer thread before it runs a user's code, which may take any time.
    pub(super) fn go_away(&self, engine: &Engine) {
        if self.alarm.load(Relaxed) != AWAY {
            self.alarm.store(AWAY, Relaxed);
            self.hand_over(engine);
        }
    }
}
