//! No loop on timers starves its executor, and the yields that see to that change no result.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Instant;

use futures_executor::block_on;
use tourbillon::{DelayQueue, Repeat, Simulation, time};

use crate::support::*;

const ROUNDS: u32 = 1000;

/// Checks that a loop on `wait` is pending at least once in 128 rounds, and not far more often.
#[track_caller]
fn yields(mut wait: impl AsyncFnMut()) {
    let in_a_row = std::cell::Cell::new(0);
    let mut looping = pin!(async {
        for _ in 0..ROUNDS {
            wait().await;
            in_a_row.set(in_a_row.get() + 1);
            assert!(in_a_row.get() <= 128, "it does not yield");
        }
    });
    let (probe, mut polls) = (Probe::default(), 0);
    while probe.poll(&mut looping).is_pending() {
        polls += 1;
        assert!(probe.wakes() >= polls, "it yielded, and was not woken");
        assert!(polls <= ROUNDS as usize / 32, "it yields too often");
        in_a_row.set(0);
    }
}

#[test]
fn every_kind_of_loop_yields() {
    yields(async || time::sleep(NOW).await);

    let mut sim = Simulation::new();
    let (_entered, start) = (sim.enter(), sim.now());
    let (mut ticks, mut queue) = (time::interval(SECOND), DelayQueue::new());
    let mut fallible = sim.interval(Repeat::fixed_rate(SECOND));
    (0..ROUNDS).for_each(|n| _ = queue.insert(n, SECOND * n));
    sim.stall(DAY);

    yields(async || time::sleep_until(start).await);
    yields(async || sim.sleep(NOW).await.unwrap());
    yields(async || _ = ticks.tick().await);
    yields(async || _ = fallible.tick().await.unwrap());
    let mut values = 0..;
    yields(async || assert_eq!(Some(queue.expired().await.value), values.next()));
    yields(async || _ = time::timeout_at(start, time::sleep(NOW)).await);
    let mut over = time::sleep(NOW);
    yields(async || (&mut over).await);
    let mut invalid = sim.interval(Repeat::fixed_rate(NOW));
    yields(async || _ = invalid.tick().await.unwrap_err());
    sim.shutdown();
    yields(async || _ = sim.sleep(HOUR).await.unwrap_err());
}

#[test]
fn a_select_yields_whatever_its_other_timers_do() {
    let sim = Simulation::new();
    let _entered = sim.enter();
    let mut distant = time::sleep(HOUR);
    yields(async || {
        tokio::select! {
            () = &mut distant => unreachable!(),
            () = time::sleep(NOW) => {}
            () = time::sleep(NOW) => {}
            () = time::sleep(NOW) => {}
        }
    });
}

#[test]
fn timers_that_are_dropped_when_they_yield_do_not_keep_the_next_ones_pending() {
    let is_ready = |_: &u32| poll_once(&mut time::sleep(NOW)).is_ready();
    let ready = (0..ROUNDS).filter(is_ready).count();
    assert!((900..1000).contains(&ready), "{ready}");
}

#[test]
fn a_timeout_ends_a_loop_that_never_waits() {
    without_hanging(|| {
        let spinning = async {
            loop {
                time::sleep(NOW).await;
            }
        };
        assert!(block_on(time::timeout(ms(5), spinning)).is_err());

        let pacing = async {
            let mut next = Instant::now();
            loop {
                time::sleep_until(next).await;
                next += us(1);
                std::thread::sleep(us(2));
            }
        };
        assert!(block_on(time::timeout(ms(1), pacing)).is_err());
    });
}

#[test]
fn a_timeout_ends_a_loop_that_stays_at_a_deadline_before_its_own() {
    let mut sim = Simulation::new();
    let (start, mut rounds) = (sim.now(), 0);
    sim.advance(HOUR);
    let stuck = async {
        let mut sleep = time::sleep_until(start);
        while rounds < 2_000_000 {
            (&mut sleep).await;
            rounds += 1;
        }
    };
    assert!(sim.block_on(time::timeout(NOW, stuck)).is_err());
    assert!(rounds > 1_000_000);
}

#[test]
fn a_yield_does_not_make_a_timeout_elapse_over_a_timer_that_was_due_first() {
    let mut sim = Simulation::new();
    let (handle, start) = (sim.handle(), sim.now());
    sim.advance(HOUR);
    sim.block_on(async {
        for limit in [start, start + SECOND] {
            let mut queue = DelayQueue::new();
            (0..ROUNDS).for_each(|_| _ = queue.insert_at((), start));
            let work = async {
                for _ in 0..ROUNDS {
                    time::sleep_until(start).await;
                }
                while !queue.is_empty() {
                    queue.expired().await;
                }
            };
            // The one in the middle is not due, and must pass on what it hears.
            let nested = time::timeout(DAY, time::timeout_at(limit, work));
            assert_eq!(handle.timeout_at(limit, nested).await, Ok(Ok(Ok(()))));
        }
        for _ in 0..ROUNDS {
            let reply = time::timeout(SECOND, time::sleep(SECOND));
            assert_eq!(reply.await, Ok(()));
            let inner = time::timeout_at(start, pending::<()>());
            assert!(time::timeout(SECOND, inner).await.unwrap().is_err());
        }
    });
}

#[test]
fn a_yield_outside_a_timeout_does_not_put_it_off() {
    let mut sim = Simulation::new();
    let (_entered, start) = (sim.enter(), sim.now());
    let mut timeout = time::timeout(SECOND, poll_fn(|_| Poll::<()>::Pending));
    let probe = Probe::waiting_on(&mut timeout);
    sim.advance(SECOND);
    let mut sleep = time::sleep_until(start);
    while poll_once(&mut sleep).is_ready() {}
    assert!(poll_once(&mut sleep).is_ready());
    assert_eq!(probe.woken_with(&mut timeout), Err(time::Elapsed));
}
