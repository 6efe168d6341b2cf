//! Sleeps, timeouts and intervals, on virtual time.

use std::error::Error;
use std::fmt::Debug;
use std::future::ready;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use tourbillon::{MissedRuns, Repeat, Simulation, time};

use crate::support::*;

const _: () = {
    const fn shareable<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug>() {}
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
fn an_interval_can_be_reset_by_a_delay_or_to_now() {
    Simulation::new().block_on(async {
        let repeat = Repeat::fixed_rate(secs(10));
        let (start, mut ticks) = (time::now(), time::interval_with(repeat));
        assert_eq!(ticks.tick().await, start + secs(10));
        ticks.reset_after(secs(3));
        assert_eq!(ticks.tick().await, start + secs(13));
        assert_eq!(ticks.tick().await, start + secs(23));
        time::sleep(SECOND).await;
        ticks.reset_immediately();
        assert_eq!(ticks.tick().await, start + secs(24));
        assert_eq!(ticks.tick().await, start + secs(34));
    });
}

#[test]
fn a_fixed_delay_counts_from_the_taking_of_a_tick() {
    Simulation::new().block_on(async {
        let repeat = Repeat::fixed_delay(secs(10));
        let (start, mut ticks) = (time::now(), time::interval_with(repeat));
        time::sleep(secs(14)).await;
        assert_eq!(ticks.tick().await, start + secs(10));
        assert_eq!(ticks.tick().await, start + secs(24));
    });
}

#[test]
fn jitter_applies_to_every_tick_but_one_whose_time_was_named() {
    Simulation::new().block_on(async {
        let mut ticks = time::interval_with(Repeat::fixed_rate(secs(10)).jitter(SECOND));
        let is_jittered = |tick, from| tick > from + secs(10) && tick <= from + secs(11);
        ticks.reset_immediately();
        let start = time::now();
        assert_eq!(ticks.tick().await, start);
        assert!(is_jittered(ticks.tick().await, start));
        let start = time::now();
        ticks.reset();
        assert!(is_jittered(ticks.tick().await, start));
    });
}

#[test]
fn elapsed_is_on_the_entered_clock_and_never_negative() {
    let mut sim = Simulation::new();
    let (_entered, start) = (sim.enter(), sim.now());
    sim.advance(DAY);
    assert_eq!([start, start + YEAR].map(time::elapsed), [DAY, NOW]);
}

#[test]
fn a_timeout_lends_its_future_and_gives_it_back() {
    Simulation::new().block_on(async {
        let start = time::now();
        let mut limited = time::timeout(SECOND, time::sleep(HOUR));
        limited.get_mut().reset_after(DAY);
        assert_eq!(limited.get_ref().deadline(), start + DAY);
        assert_eq!((&mut limited).await, Err(time::Elapsed));
        limited.into_inner().await;
        assert_eq!(time::timeout(NOW, ready(7)).await, Ok(7));
        assert_eq!(time::elapsed(start), DAY);
    });
}

#[test]
#[should_panic = "period is zero"]
fn a_zero_fixed_delay_panics() {
    time::interval_with(Repeat::fixed_delay(NOW));
}

#[test]
#[should_panic = "period is zero"]
fn a_zero_period_panics() {
    time::interval(NOW);
}
