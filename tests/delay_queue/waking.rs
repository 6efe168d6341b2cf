//! When the task that waits on a queue is woken.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Instant;

use tourbillon::DelayQueue;

use crate::simulated;
use crate::support::*;

fn waiting_on<T>(queue: &mut DelayQueue<T>) -> Probe {
    Probe::waiting_on(&mut pin!(queue.expired()))
}

#[test]
fn a_lone_entry_costs_one_wake_up_on_its_nanosecond() {
    for delay in distances() {
        let (mut sim, mut queue) = simulated();
        let key = queue.insert((), delay);
        let (probe, deadline) = (waiting_on(&mut queue), sim.now() + delay);
        probe.expect_wake_at(&mut sim, deadline);
        let expired = probe.woken_with(&mut pin!(queue.expired()));
        assert_eq!((expired.key, expired.deadline), (key, deadline));
    }
}

#[test]
fn any_insertion_wakes_a_task_that_waits_on_an_empty_queue() {
    for delay in [NOW, HOUR, NEVER] {
        let (_sim, mut queue) = simulated();
        let (replaced, probe) = (waiting_on(&mut queue), waiting_on(&mut queue));
        queue.insert((), delay);
        assert_eq!((replaced.wakes(), probe.wakes()), (0, 1));
    }
}

#[test]
fn only_an_earlier_deadline_wakes_a_task_that_waits_for_one() {
    let (_sim, mut queue) = simulated();
    queue.insert((), HOUR);
    let probe = waiting_on(&mut queue);
    let later = queue.insert((), DAY);
    queue.reset(later, HOUR);
    assert_eq!(probe.wakes(), 0);
    queue.reset(later, HOUR - NANOSECOND);
    assert_eq!(probe.wakes(), 1);

    let probe = waiting_on(&mut queue);
    queue.insert((), SECOND);
    assert_eq!(probe.wakes(), 1);
}

#[test]
fn a_task_that_was_woken_for_a_removed_entry_waits_for_the_next() {
    let (mut sim, mut queue) = simulated();
    let start = sim.now();
    let removed = queue.insert("removed", SECOND);
    queue.insert("kept", HOUR);
    waiting_on(&mut queue);
    queue.remove(removed);
    assert_eq!(sim.block_on(queue.expired()).value, "kept");
    assert_eq!(sim.now(), start + HOUR);
}

#[test]
fn a_crowd_comes_out_in_order_at_its_deadline() {
    let (mut sim, mut queue) = simulated();
    let deadline = sim.now() + HOUR;
    for n in 0..5000 {
        queue.insert_at(n, deadline);
    }
    for n in 0..5000 {
        assert_eq!(sim.block_on(queue.expired()).value, n);
        assert_eq!(sim.now(), deadline);
    }
}

#[test]
fn a_task_is_woken_to_sort_a_crowd_when_the_one_before_it_is_removed() {
    let (mut sim, mut queue) = simulated();
    let deadline = sim.now() + SECOND;
    let first = Vec::from_iter((0..20_000).map(|_| queue.insert_at((), deadline)));
    (0..20_000).for_each(|_| _ = queue.insert_at((), deadline + ms(10)));
    while let Some(wake) = queue.next_wake().filter(|&wake| wake < deadline) {
        sim.advance_to(wake);
        assert_eq!(queue.pop_expired(wake), None);
    }
    let probe = waiting_on(&mut queue);
    assert_eq!(probe.wakes(), 0);
    first.into_iter().for_each(|key| _ = queue.remove(key));
    assert_eq!(probe.wakes(), 1);
}

#[test]
fn a_large_queue_wakes_its_task_once_a_millisecond_in_real_time() {
    without_hanging(|| {
        let mut queue = DelayQueue::new();
        (0..10_000).for_each(|_| _ = queue.insert((), NEVER));
        let (start, mut waits) = (Instant::now(), 0);
        for n in 0..1000 {
            queue.insert_at((), start + us(100) * n);
        }
        for _ in 0..1000 {
            let expired = futures_executor::block_on(poll_fn(|cx| {
                let poll = queue.poll_expired(cx);
                waits += u128::from(poll.is_pending());
                poll
            }));
            assert!(expired.deadline <= Instant::now());
        }
        // Twice, for spurious wake-ups.
        assert!(waits <= 2 * start.elapsed().as_millis(), "{waits} waits");
    });
}

#[test]
fn after_a_shutdown_a_value_still_expires_at_its_deadline() {
    let (mut sim, mut queue) = simulated();
    queue.insert((), HOUR);
    sim.shutdown();
    let (probe, deadline) = (waiting_on(&mut queue), sim.now() + HOUR);
    assert_eq!(probe.wakes(), 0);
    probe.expect_wake_at(&mut sim, deadline);
    probe.woken_with(&mut pin!(queue.expired()));
}

#[test]
fn dropping_the_queue_lets_go_of_the_waker() {
    let (mut sim, mut queue) = simulated();
    queue.insert((), HOUR);
    let probe = waiting_on(&mut queue);
    drop(queue);
    assert_eq!((probe.live_wakers(), sim.next_deadline()), (0, None));
}
