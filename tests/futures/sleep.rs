//! `sleep`, `sleep_until` and `Sleep::reset`.

use std::task::Poll::{Pending, Ready};
use std::time::Duration;

use tourbillon::Scheduler;

use crate::support::{HOUR, NANOSECOND, Probe, ms, simulation, without_hanging};

#[test]
fn ends_on_its_nanosecond_at_every_scale() {
    let (mut sim, handle, _) = simulation();
    for power in 0..=17 {
        let delay = Duration::from_nanos(10u64.pow(power) + 7);
        let deadline = sim.now() + delay;
        let mut sleep = handle.sleep(delay);
        assert_eq!(sleep.deadline(), deadline);
        let probe = Probe::waiting_on(&mut sleep);
        probe.expect_wake_at(&mut sim, deadline);
        assert_eq!(probe.poll(&mut sleep), Ready(Ok(())));
    }
}

#[test]
fn polling_again_does_not_end_it_early() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep_until(start + ms(10));
    let probe = Probe::waiting_on(&mut sleep);
    sim.advance(ms(10) - NANOSECOND);
    assert_eq!(probe.poll(&mut sleep), Pending);
    probe.expect_wake_at(&mut sim, start + ms(10));
}

#[test]
fn counts_from_the_call_and_not_from_the_first_poll() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(ms(10));
    sim.advance(ms(7));
    Probe::waiting_on(&mut sleep).expect_wake_at(&mut sim, start + ms(10));
}

#[test]
fn a_deadline_that_has_come_takes_no_time() {
    let (mut sim, handle, start) = simulation();
    sim.advance(HOUR);
    for sleep in [handle.sleep(Duration::ZERO), handle.sleep_until(start)] {
        assert_eq!(sim.block_on(sleep), Ok(()));
        assert_eq!(sim.now(), start + HOUR);
    }
}

#[test]
fn a_huge_delay_never_ends_but_can_be_reset() {
    let (mut sim, handle, _) = simulation();
    let century = HOUR * 24 * 365 * 100;
    for delay in [Duration::MAX, ms(u64::MAX - 1)] {
        let mut sleep = handle.sleep(delay);
        let probe = Probe::waiting_on(&mut sleep);
        sim.advance(century);
        assert!(sleep.deadline() > sim.now());
        assert_eq!((probe.wakes(), probe.poll(&mut sleep)), (0, Pending));

        let soon = sim.now() + ms(1);
        sleep.reset(soon);
        probe.expect_wake_at(&mut sim, soon);
    }
}

#[test]
fn only_the_latest_waker_is_kept_and_woken() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(ms(10));
    let first = Probe::waiting_on(&mut sleep);
    let second = Probe::waiting_on(&mut sleep);
    assert_eq!((first.live_wakers(), second.live_wakers()), (0, 1));
    second.expect_wake_at(&mut sim, start + ms(10));
    assert_eq!(first.wakes(), 0);
}

#[test]
fn reset_moves_the_wake_up_either_way_without_a_poll() {
    for moved_to in [NANOSECOND * 2, ms(5), ms(200), ms(201), HOUR] {
        let (mut sim, handle, start) = simulation();
        let mut sleep = handle.sleep(ms(200));
        let probe = Probe::waiting_on(&mut sleep);
        sleep.reset(start + moved_to);
        assert_eq!(sleep.deadline(), start + moved_to);
        probe.expect_wake_at(&mut sim, start + moved_to);
        assert_eq!(probe.poll(&mut sleep), Ready(Ok(())));
        sim.advance(HOUR);
        assert_eq!(probe.wakes(), 1, "the old deadline fired too");
    }
}

#[test]
fn reset_into_the_past_wakes_the_waiting_task() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(HOUR);
    let probe = Probe::waiting_on(&mut sleep);
    sim.advance(ms(10));
    sleep.reset(start);
    sim.advance(Duration::ZERO);
    assert_eq!(probe.woken_with(&mut sleep), Ok(()));
}

#[test]
fn reset_before_the_first_poll_replaces_the_deadline() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(ms(1));
    sleep.reset(start + ms(50));
    Probe::waiting_on(&mut sleep).expect_wake_at(&mut sim, start + ms(50));
}

#[test]
fn reset_revives_a_finished_sleep() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(ms(10));
    for round in 1..=5 {
        assert_eq!(sim.block_on(&mut sleep), Ok(()));
        assert_eq!(sim.now(), start + ms(10) * round);
        sleep.reset(sim.now() + ms(10));
    }
}

#[test]
fn reset_takes_back_a_firing_that_no_poll_has_seen() {
    let (mut sim, handle, start) = simulation();
    let mut sleep = handle.sleep(ms(10));
    let probe = Probe::waiting_on(&mut sleep);
    probe.expect_wake_at(&mut sim, start + ms(10));
    sleep.reset(start + ms(30));
    assert_eq!(probe.poll(&mut sleep), Pending);
    probe.expect_wake_at(&mut sim, start + ms(30));
}

#[test]
fn a_sleep_that_keeps_being_pushed_back_stays_quiet() {
    let (mut sim, handle, _) = simulation();
    let mut sleep = handle.sleep(ms(10));
    let probe = Probe::waiting_on(&mut sleep);
    for _ in 0..1_000 {
        sim.advance(ms(9));
        sleep.reset(sim.now() + ms(10));
    }
    assert_eq!(probe.wakes(), 0);
    probe.expect_wake_at(&mut sim, sleep.deadline());
}

#[test]
fn a_long_sleep_that_is_first_polled_after_its_deadline_is_woken() {
    let scheduler = Scheduler::new(1).unwrap();
    let sleep = scheduler.sleep(Duration::from_secs(1));
    let later = scheduler.schedule_at(sleep.deadline(), || ());
    later.unwrap().join().unwrap();
    without_hanging(|| assert_eq!(futures_executor::block_on(sleep), Ok(())));
}

#[test]
fn a_long_sleep_that_is_reset_to_the_past_is_ready_at_once() {
    let scheduler = Scheduler::new(1).unwrap();
    let mut sleep = scheduler.sleep(HOUR);
    sleep.reset(scheduler.now());
    assert_eq!(Probe::default().poll(&mut sleep), Ready(Ok(())));
}

#[test]
fn on_a_simulation_a_late_first_poll_is_ready() {
    let (mut sim, handle, _) = simulation();
    let mut sleep = handle.sleep(HOUR);
    sim.advance(HOUR);
    assert_eq!(Probe::default().poll(&mut sleep), Ready(Ok(())));
}

#[test]
fn only_a_long_sleep_skips_the_clock_at_its_first_poll() {
    let driver = Scheduler::builder().build_driver(|| ()).unwrap();
    let mut sleeps = [ms(999), ms(1000)].map(|delay| driver.sleep(delay));
    std::thread::sleep(ms(1000));
    let polls = sleeps.each_mut().map(|sleep| Probe::default().poll(sleep));
    assert_eq!(polls, [Ready(Ok(())), Pending]);
}

#[test]
fn a_sleep_that_has_ended_keeps_its_answer_through_a_shutdown() {
    let (mut sim, handle, _) = simulation();
    let mut sleep = handle.sleep(ms(1));
    assert_eq!(sim.block_on(&mut sleep), Ok(()));
    sim.shutdown();
    assert_eq!(Probe::default().poll(&mut sleep), Ready(Ok(())));
}
