//! The timer thread: it advances the wheel when no worker has, and starts workers on demand.

use std::sync::atomic::Ordering::Relaxed;

use super::idle::Bench;
use super::recruiter::Recruiter;
use super::{GRACE, Pool};
use crate::engine::{Engine, Phase};
use crate::util::sync::Arc;

pub(super) fn run(engine: &Arc<Engine>, pool: &Pool) {
    let mut recruiter = Recruiter::new();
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
