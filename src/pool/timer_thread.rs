//! The timer thread: it polls the wheel when no worker has, starts workers on demand, and reports
//! stalls. See [`super`] for how it shares the deadlines with the workers.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::idle::ParkKind;
use super::spawner::Spawner;
use super::{GRACE, Pool, Watch};
use crate::clock::Nanos;
use crate::engine::{Engine, Phase, Slice};
use crate::util::sync::{Arc, fence};

struct Plan {
    /// From this time on, this thread polls.
    poll_at: Nanos,
    alarm: Nanos,
}

impl Plan {
    fn new(engine: &Engine, pool: &Pool, now: Nanos) -> Self {
        let next_poll = engine.timers.next_poll();
        let poll_at = next_poll.after(GRACE);
        let alarm = match pool.watch_of(next_poll) {
            // The watcher keeps this deadline, and a worker will ask if the one after comes sooner
            // than guessed. Where deadlines are dense it would have to ask each time.
            Watch::InTime if next_poll > now.after(GRACE) => {
                engine.timers.following_poll(next_poll).after(GRACE)
            }
            Watch::TooLate => {
                pool.idle.wake(ParkKind::Watch);
                poll_at
            }
            // Every worker is busy, so there is none to wait for.
            Watch::None if pool.idle.is_empty() => {
                return Self {
                    poll_at: next_poll,
                    alarm: next_poll.before(pool.settings.spin),
                };
            }
            Watch::InTime | Watch::None => poll_at,
        };
        Self { poll_at, alarm }
    }
}

pub(super) fn run(engine: &Arc<Engine>, pool: &Arc<Pool>) {
    let mut spawner = Spawner::new();
    while engine.phase() != Phase::Terminated {
        let now = engine.clock.now();
        let other_work = (spawner.meet_demand(engine, pool, now)).min(engine.report_stalls(now));
        let plan = Plan::new(engine, pool, now);
        if plan.poll_at <= now {
            let mut poller = engine.timers.lock();
            engine.release_due(&mut poller, now, Slice::LARGE);
            // This thread reads the new time itself.
            let _ = poller.finish(now);
            pool.hand_over(engine);
            engine.wake_sleeps();
        } else if plan.alarm <= now {
            std::hint::spin_loop();
        } else {
            pool.alarm.store(plan.alarm.0, Relaxed);
            // With the fence in `hand_over`: that worker finds this alarm, or this finds it gone.
            fence(SeqCst);
            if Plan::new(engine, pool, now).alarm >= plan.alarm {
                (pool.timer_thread).park(engine.clock.wait_limit(plan.alarm.min(other_work)));
            }
            pool.alarm.store(0, Relaxed);
        }
    }
}
