//! `interval` under each `Repeat` setting.

use std::collections::HashSet;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Interval, MissedRuns, RejectReason, Repeat, Scheduler, Simulation, TimeoutError};

use crate::support::{HOUR, Probe, ms, simulation};

/// An interval on a simulation of its own. Times are counted from its creation.
struct Ticker {
    sim: Simulation,
    start: Instant,
    interval: Interval,
}

impl Ticker {
    fn new(repeat: Repeat) -> Ticker {
        Ticker::on(Simulation::new(), repeat)
    }

    fn on(sim: Simulation, repeat: Repeat) -> Ticker {
        Ticker {
            start: sim.now(),
            interval: sim.interval(repeat),
            sim,
        }
    }

    /// The next tick's deadline, and the time at which it was delivered.
    fn tick(&mut self) -> (Duration, Duration) {
        let deadline = self.sim.block_on(self.interval.tick()).unwrap();
        (deadline - self.start, self.sim.now() - self.start)
    }

    /// Checks the next ticks against (deadline, delivery) pairs in milliseconds.
    #[track_caller]
    fn expect(&mut self, ticks: &[(u64, u64)]) {
        for &(deadline, delivered) in ticks {
            assert_eq!(self.tick(), (ms(deadline), ms(delivered)));
        }
    }
}

fn every_10_ms() -> Repeat {
    Repeat::fixed_rate(ms(10))
}

/// Takes the tick at 10 ms, and then misses those at 20, 30 and 40.
fn stalled_until_45_ms(repeat: Repeat) -> Ticker {
    let mut ticker = Ticker::new(repeat);
    ticker.expect(&[(10, 10)]);
    ticker.sim.stall(ms(35));
    ticker
}

#[test]
fn the_first_tick_is_one_period_away_unless_set() {
    Ticker::new(every_10_ms()).expect(&[(10, 10), (20, 20)]);
    Ticker::new(Repeat::fixed_delay(ms(10))).expect(&[(10, 10), (20, 20)]);
    Ticker::new(every_10_ms().initial_delay(ms(0))).expect(&[(0, 0), (10, 10)]);
    Ticker::new(every_10_ms().initial_delay(ms(33))).expect(&[(33, 33), (43, 43)]);

    let (sim, _, start) = simulation();
    Ticker::on(sim, every_10_ms().starting_at(start + ms(7))).expect(&[(7, 7), (17, 17)]);
}

#[test]
fn a_fixed_rate_does_not_drift_when_its_consumer_takes_time() {
    let day = HOUR * 24;
    let mut ticker = Ticker::new(Repeat::fixed_rate(day));
    for n in 1..=30 {
        assert_eq!(ticker.tick(), (day * n, day * n));
        ticker.sim.advance(HOUR);
    }
}

#[test]
fn a_fixed_delay_counts_from_the_delivery_of_a_tick() {
    stalled_until_45_ms(Repeat::fixed_delay(ms(10))).expect(&[(20, 45), (55, 55), (65, 65)]);
}

#[test]
fn burst_is_the_default_and_makes_up_every_tick() {
    for repeat in [every_10_ms(), every_10_ms().missed_runs(MissedRuns::Burst)] {
        stalled_until_45_ms(repeat).expect(&[(20, 45), (30, 45), (40, 45), (50, 50)]);
    }
}

#[test]
fn skip_ticks_once_and_returns_to_the_grid() {
    let repeat = every_10_ms().missed_runs(MissedRuns::Skip);
    stalled_until_45_ms(repeat).expect(&[(20, 45), (50, 50), (60, 60)]);
}

#[test]
fn delay_ticks_once_and_starts_a_new_grid() {
    let repeat = every_10_ms().missed_runs(MissedRuns::Delay);
    stalled_until_45_ms(repeat).expect(&[(20, 45), (55, 55), (65, 65)]);
}

fn jitter_of_each_tick(seed: u64) -> Vec<Duration> {
    let sim = Scheduler::builder().jitter_seed(seed).build_simulation();
    let mut ticker = Ticker::on(sim.unwrap(), every_10_ms().jitter(ms(4)));
    let jitter = |n| {
        let (deadline, delivered) = ticker.tick();
        assert_eq!(deadline, delivered);
        deadline.checked_sub(ms(10) * n).expect("never early")
    };
    (1..=500).map(jitter).collect()
}

#[test]
fn jitter_varies_within_its_bound_and_does_not_accumulate() {
    let jitter = jitter_of_each_tick(1);
    assert!(jitter.iter().all(|&added| added <= ms(4)));
    assert!(jitter.iter().any(|&added| added < ms(1)));
    assert!(jitter.iter().any(|&added| added > ms(3)));
}

#[test]
fn jitter_follows_the_seed() {
    assert_eq!(jitter_of_each_tick(1), jitter_of_each_tick(1));
    assert_ne!(jitter_of_each_tick(1), jitter_of_each_tick(2));
}

#[test]
fn intervals_made_together_draw_different_jitter() {
    let (mut sim, handle, _) = simulation();
    let intervals = [(); 20].map(|()| handle.interval(every_10_ms().jitter(ms(10))));
    let first_ticks = intervals.map(|mut interval| sim.block_on(interval.tick()).unwrap());
    assert_eq!(HashSet::from(first_ticks).len(), 20);
}

#[test]
fn abandoning_a_tick_neither_loses_nor_moves_it() {
    for repeat in [every_10_ms(), Repeat::fixed_delay(ms(10))] {
        let mut ticker = Ticker::new(repeat);
        for _ in 0..3 {
            let impatient = ticker.sim.timeout(ms(3), ticker.interval.tick());
            assert_eq!(ticker.sim.block_on(impatient), Err(TimeoutError::Elapsed));
        }
        ticker.expect(&[(10, 10), (20, 20)]);
    }
}

#[test]
fn a_tick_abandoned_after_its_wake_up_is_still_delivered() {
    let mut ticker = Ticker::new(every_10_ms());
    {
        let mut tick = pin!(ticker.interval.tick());
        Probe::waiting_on(&mut tick).expect_wake_at(&mut ticker.sim, ticker.start + ms(10));
    }
    ticker.expect(&[(10, 10), (20, 20)]);
}

#[test]
fn poll_tick_wakes_its_task_for_each_tick() {
    let (mut sim, handle, start) = simulation();
    let mut interval = handle.interval(every_10_ms());
    for deadline in [10, 20, 30].map(|millis| start + ms(millis)) {
        let mut tick = poll_fn(|cx| interval.poll_tick(cx));
        let probe = Probe::waiting_on(&mut tick);
        probe.expect_wake_at(&mut sim, deadline);
        assert_eq!(probe.woken_with(&mut tick), Ok(deadline));
    }
}

#[test]
fn a_zero_period_fails_every_tick() {
    let (mut sim, handle, _) = simulation();
    for repeat in [Repeat::fixed_rate(ms(0)), Repeat::fixed_delay(ms(0))] {
        let mut interval = handle.interval(repeat.initial_delay(HOUR));
        for _ in 0..2 {
            assert_eq!(sim.block_on(interval.tick()), Err(RejectReason::ZeroPeriod));
        }
    }
}

#[test]
fn the_largest_period_ticks_once() {
    let once = Repeat::fixed_rate(Duration::MAX).initial_delay(ms(0));
    for repeat in [once, once.jitter(ms(5))] {
        let mut ticker = Ticker::new(repeat);
        assert!(ticker.tick().0 <= ms(5));
        let second = ticker.sim.timeout(HOUR * 1_000_000, ticker.interval.tick());
        assert_eq!(ticker.sim.block_on(second), Err(TimeoutError::Elapsed));
    }
}

#[cfg(feature = "futures-core")]
#[test]
fn as_a_stream_it_yields_each_deadline_and_ends_after_an_error() {
    use futures_core::Stream;

    let (mut sim, handle, start) = simulation();
    let mut stream = pin!(handle.interval(every_10_ms()));
    let mut next = || sim.block_on(poll_fn(|cx| stream.as_mut().poll_next(cx)));
    assert_eq!(next(), Some(Ok(start + ms(10))));
    assert_eq!(next(), Some(Ok(start + ms(20))));
    handle.shutdown();
    assert_eq!(next(), Some(Err(RejectReason::Shutdown)));
    assert_eq!(next(), None);
}

#[test]
fn an_interval_that_is_behind_yields_after_128_ticks_and_loses_none() {
    const MISSED: u32 = 200;
    let (mut sim, handle, start) = simulation();
    let mut interval = handle.interval(every_10_ms());
    let (mut tick, probe) = (poll_fn(|cx| interval.poll_tick(cx)), Probe::default());
    sim.stall(ms(10) * MISSED);

    let mut in_a_row = 0;
    for index in 1..=MISSED {
        let wakes = probe.wakes();
        let mut polled = probe.poll(&mut tick);
        if polled.is_pending() {
            sim.advance(ms(0));
            assert!(probe.wakes() > wakes, "it yielded, and was not woken");
            (polled, in_a_row) = (probe.poll(&mut tick), 0);
        }
        assert_eq!(polled, Poll::Ready(Ok(start + ms(10) * index)));
        in_a_row += 1;
        assert!(in_a_row <= 128, "it does not yield");
    }
}

#[test]
fn a_timeout_ends_a_loop_that_cannot_keep_up_with_its_interval() {
    let scheduler = Scheduler::new(1).unwrap();
    let mut interval = scheduler.interval(every_10_ms());
    // More than twice as long as the timeout.
    let overloaded = async {
        for _ in 0..200 {
            interval.tick().await.unwrap();
            thread::sleep(ms(11));
        }
    };
    let outcome = futures_executor::block_on(scheduler.timeout(ms(1000), overloaded));
    assert_eq!(outcome, Err(TimeoutError::Elapsed));
}
