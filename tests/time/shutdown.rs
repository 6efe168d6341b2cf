//! A timer ends at its deadline, whatever becomes of its handle.

use std::future::{pending, poll_fn};
use std::time::Instant;

use futures_executor::block_on;
use tourbillon::{Builder, DelayQueue, Handle, Priority, Scheduler, Simulation, time};

use crate::support::*;

const STOPS: [fn(&Handle); 2] = [Handle::shutdown, |handle| drop(handle.shutdown_now())];

/// Makes two timers of each kind under `handle`, of which one waits while `end` is called. Returns a
/// future that checks that each ends at its deadline.
fn timers_across<E: FnOnce()>(handle: &Handle, end: E) -> impl Future<Output = ()> + use<E> {
    let (entered, deadline) = (handle.enter(), handle.now() + ms(20));
    let make = || {
        let mut queue = DelayQueue::new();
        queue.insert_at((), deadline);
        let timeout = time::timeout_at(deadline, pending::<()>());
        let ticks = time::interval_at(deadline, MILLISECOND);
        (time::sleep_until(deadline), timeout, ticks, queue)
    };
    let mut timers = [make(), make()];
    let (sleep, timeout, ticks, queue) = &mut timers[0];
    let _ = (poll_once(sleep), poll_once(timeout));
    let has_ticked = poll_once(&mut poll_fn(|cx| ticks.poll_tick(cx))).is_ready();
    let has_expired = poll_once(&mut poll_fn(|cx| queue.poll_expired(cx))).is_ready();
    drop(entered);
    end();
    async move {
        for (sleep, timeout, mut ticks, mut queue) in timers {
            assert_eq!(timeout.await, Err(time::Elapsed));
            assert!(time::now() >= deadline);
            sleep.await;
            // In real time, this thread may have been held up for so long that they were due.
            if !(has_ticked || has_expired) {
                assert_eq!(ticks.tick().await, deadline);
                assert_eq!(ticks.tick().await, deadline + MILLISECOND);
                queue.insert((), ms(2));
                assert_eq!(queue.expired().await.deadline, deadline);
                assert!(queue.expired().await.deadline <= time::now());
            }
        }
    }
}

#[test]
fn in_real_time_the_process_timer_takes_over() {
    without_hanging(|| {
        for stop in STOPS {
            let (pool, driver) = (Scheduler::new(1).unwrap(), driver());
            let group = pool.group();
            for handle in [&*group, &pool, &driver] {
                block_on(timers_across(handle, || stop(handle)));
                assert!(handle.await_termination(PATIENCE));
            }
        }
        let (pool, driver) = (Scheduler::new(1).unwrap(), driver());
        let group = pool.group();
        block_on(timers_across(&group.handle(), || drop(group)));
        block_on(timers_across(&pool.handle(), || drop(pool)));
        block_on(timers_across(&driver.handle(), || drop(driver)));
    });
}

fn driver() -> tourbillon::Driver {
    Builder::new().build_driver(|| ()).unwrap()
}

/// The two schedulers start at different times, so a deadline in the terms of one could be off.
#[test]
fn a_deadline_is_the_same_after_the_process_timer_has_taken_over() {
    block_on(time::sleep(ms(5)));
    let (driver, deadline) = (driver(), Instant::now() + HOUR);
    let _entered = driver.enter();
    let mut sleep = time::sleep_until(deadline);
    let probe = Probe::waiting_on(&mut sleep);
    drop(driver);
    assert_eq!(probe.wakes(), 1);
    assert!(probe.poll(&mut sleep).is_pending());
    assert_eq!((sleep.deadline(), probe.wakes()), (deadline, 1));
}

#[test]
fn a_simulation_keeps_time_for_as_long_as_it_is_advanced() {
    for stop in STOPS {
        let mut sim = Simulation::new();
        let (group, urgent) = (sim.group(), sim.with_priority(Priority::High));
        for handle in [group.handle(), urgent, sim.handle()] {
            let timers = timers_across(&handle, || stop(&handle));
            assert!(handle.is_terminated());
            sim.block_on(timers);
        }
        assert_eq!(sim.metrics().sleeping, 0);
    }
}

#[test]
fn each_further_shutdown_leaves_a_timer_on_its_nanosecond() {
    let mut sim = Simulation::new();
    let group = sim.group();
    let _entered = group.enter();
    let mut sleep = time::sleep(HOUR);
    let probe = Probe::waiting_on(&mut sleep);
    drop(group);
    assert!(probe.wakes() == 1 && probe.poll(&mut sleep).is_pending());
    STOPS.iter().for_each(|stop| stop(&sim));
    assert!(sim.is_terminated());
    sleep.reset_after(SECOND);
    probe.expect_wake_at(&mut sim, sleep.deadline());
    probe.woken_with(&mut sleep);
}

#[test]
fn a_dropped_simulation_neither_ends_a_timer_nor_leaks() {
    let outlive = |stall| {
        let mut sim = Simulation::new();
        let entered = sim.enter();
        let (mut due, mut distant) = (time::sleep(HOUR), time::sleep(DAY));
        sim.shutdown();
        let probes = [&mut due, &mut distant].map(Probe::waiting_on);
        sim.stall(stall);
        drop((entered, sim));
        assert!(probes[1].poll(&mut distant).is_pending());
        assert_eq!(probes[1].wakes(), 0);
        drop((due, distant));
        assert_eq!(probes.map(|probe| probe.live_wakers()), [0, 0]);
    };
    let before = heap::thread_bytes();
    let _one = Simulation::new();
    let one = heap::thread_bytes() - before;
    for stall in [NOW, HOUR] {
        // Other threads' tests can put off the freeing of a few.
        let before = heap::thread_bytes();
        (0..100).for_each(|_| outlive(stall));
        assert!(heap::thread_bytes() < before + 50 * one);
    }
}
