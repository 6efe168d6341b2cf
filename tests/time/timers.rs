//! Sleeps, timeouts and intervals, on virtual time.

use std::error::Error;
use std::fmt::Debug;
use std::future::{pending, ready};
use std::io;
use std::pin::pin;
use std::task::Poll;

use tourbillon::{MissedRuns, Simulation, time};

use crate::support::*;

const _: () = {
    const fn shareable<T: Send + Sync + Unpin + Debug>() {}
    const fn error<T: Error + Send + Sync + Into<io::Error>>() {}
    shareable::<tourbillon::Sleep>();
    shareable::<time::Sleep>();
    shareable::<time::Interval>();
    shareable::<time::Timeout<time::Sleep>>();
    error::<time::Elapsed>();
};

#[test]
fn a_sleep_is_woken_on_its_nanosecond_and_again_after_a_reset() {
    let mut sim = Simulation::new();
    let (_entered, start) = (sim.enter(), sim.now());
    let mut sleep = time::sleep(HOUR);
    assert_eq!(sleep.deadline(), start + HOUR);
    for deadline in [start + SECOND, start + DAY] {
        sleep.reset(start + 2 * DAY);
        let probe = Probe::waiting_on(&mut sleep);
        sleep.reset(deadline);
        probe.expect_wake_at(&mut sim, deadline);
        probe.woken_with(&mut sleep);
    }
}

#[test]
fn is_elapsed_goes_by_the_clock() {
    let mut sim = Simulation::new();
    let _entered = sim.enter();
    let (sleep, endless) = (time::sleep(SECOND), time::sleep(NEVER));
    sim.stall(SECOND - NANOSECOND);
    assert!(!sleep.is_elapsed());
    sim.stall(NANOSECOND);
    assert!(sleep.is_elapsed());
    sim.stall(NEVER);
    assert!(!endless.is_elapsed());
}

#[test]
fn timers_stay_pending_and_quiet_after_a_shutdown() {
    let mut sim = Simulation::new();
    let _entered = sim.enter();
    let (mut filed, mut ticks) = (time::sleep(SECOND), time::interval(SECOND));
    let probe = Probe::waiting_on(&mut filed);
    sim.shutdown();
    let wakes = probe.wakes();
    sim.advance(HOUR);
    assert!(probe.poll(&mut filed).is_pending());
    assert!(probe.poll(&mut time::sleep(SECOND)).is_pending());
    assert!(probe.poll(&mut pin!(ticks.tick())).is_pending());
    let mut stuck = time::timeout(SECOND, pending::<()>());
    assert!(probe.poll(&mut stuck).is_pending());
    assert_eq!(probe.wakes(), wakes, "a task would spin");

    let mut answered = time::timeout(SECOND, ready(7));
    assert_eq!(probe.poll(&mut answered), Poll::Ready(Ok(7)));
}

#[test]
fn a_future_that_is_ready_at_the_limit_wins() {
    Simulation::new().block_on(async {
        assert_eq!(time::timeout(SECOND, time::sleep(SECOND)).await, Ok(()));
        let limit = time::now() + SECOND;
        let slow = time::sleep_until(limit + NANOSECOND);
        assert_eq!(time::timeout_at(limit, slow).await, Err(time::Elapsed));
        assert_eq!(time::now(), limit);
    });
}

#[test]
fn missed_ticks_follow_the_policy_and_burst_by_default() {
    let cases = [
        (None, [0, 10, 20]),
        (Some(MissedRuns::Skip), [0, 40, 50]),
        (Some(MissedRuns::Delay), [0, 45, 55]),
    ];
    for (policy, expected) in cases {
        Simulation::new().block_on(async {
            let (start, mut ticks) = (time::now(), time::interval(secs(10)));
            policy.inspect(|&policy| ticks.set_missed_runs(policy));
            time::sleep(secs(35)).await;
            for offset in expected {
                assert_eq!(ticks.tick().await, start + secs(offset), "{policy:?}");
            }
        });
    }
}

#[test]
fn a_reset_interval_counts_from_the_new_tick() {
    Simulation::new().block_on(async {
        let (start, mut ticks) = (time::now(), time::interval(secs(10)));
        time::sleep(secs(33)).await;
        ticks.reset();
        assert_eq!(ticks.tick().await, start + secs(43));
        assert_eq!(ticks.tick().await, start + secs(53));
        ticks.reset_at(start + secs(54));
        assert_eq!(ticks.tick().await, start + secs(54));
        assert_eq!(ticks.tick().await, start + secs(64));
    });
}

#[test]
#[should_panic = "period is zero"]
fn a_zero_period_panics() {
    time::interval(NOW);
}
