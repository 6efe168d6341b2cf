//! `enter_tokio_clock`, on tokio's paused clock.

use std::future::pending;
use std::pin::pin;
use std::time::Instant;

use tokio::task::coop;
use tokio::time::{advance, pause};
use tourbillon::{DelayQueue, Simulation, time};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_kind_of_timer_follows_it() {
    let _clock = time::enter_tokio_clock();
    let start = time::now();
    time::sleep(DAY).await;
    assert!(time::timeout(DAY, pending::<()>()).await.is_err());
    let mut ticks = time::interval(DAY);
    assert_eq!(ticks.tick().await, start + DAY * 2);
    assert_eq!(ticks.tick().await, start + DAY * 3);
    let mut queue = DelayQueue::new();
    queue.insert((), DAY);
    assert_eq!(queue.expired().await.deadline, start + DAY * 4);
    assert_eq!(time::elapsed(start), DAY * 4);
    assert_eq!(time::now(), tokio::time::Instant::now().into_std());
}

#[tokio::test(start_paused = true)]
async fn advance_wakes_a_sleep_at_the_deadline_of_its_last_reset() {
    let _clock = time::enter_tokio_clock();
    let mut sleep = time::sleep(SECOND);
    let probe = Probe::waiting_on(&mut sleep);
    sleep.reset_after(HOUR);
    advance(HOUR - MILLISECOND).await;
    assert!(probe.wakes() == 0 && !sleep.is_elapsed());
    advance(MILLISECOND).await;
    probe.woken_with(&mut sleep);
}

#[tokio::test]
async fn timers_that_were_made_before_follow_from_their_next_poll() {
    let (mut unpolled, mut polled) = (time::sleep(HOUR), time::sleep(HOUR));
    let mut queue = DelayQueue::new();
    queue.insert((), HOUR);
    let probe = Probe::waiting_on(&mut polled);

    pause();
    let _clock = time::enter_tokio_clock();
    assert!(probe.poll(&mut polled).is_pending());
    advance(DAY).await;
    probe.woken_with(&mut polled);
    assert!(poll_once(&mut unpolled).is_ready());
    assert!(poll_once(&mut pin!(queue.expired())).is_ready());
}

#[tokio::test(start_paused = true)]
async fn real_time_comes_back_when_the_guard_is_dropped() {
    let (clock, mut queue) = (time::enter_tokio_clock(), DelayQueue::new());
    queue.insert((), DAY);
    queue.expired().await;
    drop(clock);
    assert!(time::now() <= Instant::now());
    queue.insert((), HOUR);
    assert!(poll_once(&mut pin!(queue.expired())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn a_sleep_without_end_does_not_move_the_clock_but_can_be_reset() {
    let _clock = time::enter_tokio_clock();
    let (start, mut sleep) = (time::now(), time::sleep(NEVER));
    let probe = Probe::waiting_on(&mut sleep);
    // The runtime is idle until another thread answers, and would jump to any timer meanwhile.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| {
        std::thread::sleep(ms(10));
        sender.send(())
    });
    answer.await.unwrap();
    assert_eq!((time::now(), probe.wakes()), (start, 0));
    sleep.reset_after(HOUR);
    assert_eq!(probe.wakes(), 1);
    sleep.await;
    assert_eq!(time::elapsed(start), HOUR);
}

#[tokio::test(start_paused = true)]
async fn it_nests_with_a_simulation_and_spends_no_budget() {
    let _clock = time::enter_tokio_clock();
    let (start, mut sim) = (time::now(), Simulation::new());
    sim.block_on(time::sleep(DAY));
    assert!(time::now() == start && sim.now() >= start + DAY);

    while coop::has_budget_remaining() {
        coop::consume_budget().await;
    }
    let mut sleep = time::sleep(HOUR);
    let probe = Probe::waiting_on(&mut sleep);
    advance(SECOND).await;
    assert_eq!(probe.wakes(), 0);
    advance(HOUR).await;
    probe.woken_with(&mut sleep);
}

#[test]
#[should_panic = "outside a tokio runtime"]
fn it_panics_outside_a_runtime() {
    let _clock = time::enter_tokio_clock();
}
