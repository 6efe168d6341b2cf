//! Timers that are made with no handle entered, and then used inside a simulation.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::time::Instant;

use tourbillon::{DelayQueue, MissedRuns, Repeat, Simulation, time};

use crate::support::*;

/// Far from the real clock, so that a deadline on that one shows.
fn simulation_ahead() -> (Simulation, Instant) {
    let mut sim = Simulation::new();
    sim.advance(YEAR);
    let start = sim.now();
    (sim, start)
}

#[test]
fn a_timeout_elapses_on_virtual_time() {
    let (mut sim, start) = simulation_ahead();
    let reply = sim.schedule(secs(60), || ()).unwrap();
    assert!(sim.block_on(time::timeout(SECOND, reply)).is_err());
    assert_eq!(sim.now(), start + SECOND);
}

#[test]
fn a_delay_counts_from_the_first_poll() {
    for delay in [NOW, MILLISECOND, DAY] {
        let (plain, mut reset) = (time::sleep(delay), time::sleep(HOUR));
        reset.reset_after(delay);
        let (mut sim, start) = simulation_ahead();
        sim.block_on(plain);
        sim.block_on(reset);
        assert_eq!(sim.now(), start + delay * 2);
    }
}

#[test]
fn it_stays_with_the_simulation() {
    let (mut sim, start) = simulation_ahead();
    let mut sleep = time::sleep(HOUR);
    sim.block_on(async { assert!(poll_once(&mut sleep).is_pending()) });
    Probe::waiting_on(&mut sleep).expect_wake_at(&mut sim, start + HOUR);
}

#[test]
fn a_reset_inside_is_on_virtual_time() {
    let (mut sim, start) = simulation_ahead();
    let (mut sleep, mut ticks) = (time::sleep(NOW), time::interval(HOUR));
    sim.block_on(async {
        sleep.reset(start + SECOND);
        ticks.reset_at(start + DAY);
        sleep.await;
        assert_eq!(time::elapsed(start), SECOND);
        assert_eq!(ticks.tick().await, start + DAY);
        assert_eq!(ticks.tick().await, start + DAY + HOUR);
    });
}

#[test]
fn an_interval_keeps_its_settings() {
    type Change = fn(&mut time::Interval);
    let changes: [(Change, u64); 3] = [
        (|_| (), 0),
        (time::Interval::reset, 10),
        (|ticks| ticks.reset_after(secs(3)), 3),
    ];
    for (change, first) in changes {
        let mut ticks = time::interval(secs(10));
        ticks.set_missed_runs(MissedRuns::Skip);
        change(&mut ticks);
        let (mut sim, start) = simulation_ahead();
        let first = start + secs(first);
        assert_eq!(sim.block_on(ticks.tick()), first);
        sim.stall(secs(35));
        assert_eq!(sim.block_on(ticks.tick()), first + secs(10));
        assert_eq!(sim.block_on(ticks.tick()), first + secs(40));
    }
}

#[test]
fn an_interval_has_the_same_jitter_as_one_that_is_made_inside() {
    let make = || time::interval_with(Repeat::fixed_rate(HOUR).jitter(SECOND));
    let [outside, inside] = [Some(make()), None].map(|made| {
        let (mut sim, start) = simulation_ahead();
        sim.block_on(async {
            let mut ticks = made.unwrap_or_else(make);
            [ticks.tick().await - start, ticks.tick().await - start]
        })
    });
    assert!(outside == inside && inside[0] > HOUR);
}

#[test]
fn a_queue_takes_its_clock_at_its_first_insertion() {
    for has_waited in [false, true] {
        let mut queues = [DelayQueue::new(), DelayQueue::new()];
        let (mut sim, start) = simulation_ahead();
        sim.block_on(async {
            let probe = has_waited.then(|| Probe::waiting_on(&mut pin!(queues[0].expired())));
            queues[0].insert((), HOUR);
            queues[1].insert_at((), start + DAY);
            assert!(probe.is_none_or(|probe| probe.wakes() == 1));
        });
        for (mut queue, delay) in queues.into_iter().zip([HOUR, DAY]) {
            assert_eq!(sim.block_on(queue.expired()).deadline, start + delay);
            assert_eq!(sim.now(), start + delay);
        }
    }
}

#[track_caller]
fn panics_inside(future: impl Future) {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        drop(Simulation::new().block_on(future))
    }));
    let message = *outcome.unwrap_err().downcast::<&str>().unwrap();
    assert!(message.contains("real clock"), "{message}");
}

#[test]
fn any_other_timer_of_the_process_panics_and_names_the_cause() {
    let deadline = Instant::now() + HOUR;
    panics_inside(time::sleep_until(deadline));
    panics_inside(time::timeout_at(deadline, async {}));
    panics_inside(time::interval_at(deadline, HOUR).tick());

    let (mut polled, mut reset) = (time::timeout(HOUR, pending::<()>()), time::sleep(HOUR));
    Probe::waiting_on(&mut polled);
    panics_inside(polled);
    reset.reset(deadline);
    panics_inside(reset);

    let mut queue = DelayQueue::new();
    queue.insert((), NOW);
    panics_inside(queue.expired());
}
