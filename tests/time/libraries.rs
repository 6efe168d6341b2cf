//! One async function under four executors, and `backon`'s retries.

use std::future::pending;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use tourbillon::{DelayQueue, Simulation, time};

use crate::support::*;

/// Uses every kind of timer, and checks that none is early.
async fn application() {
    let start = time::now();
    time::sleep(ms(5)).await;
    assert!(time::now() >= start + ms(5));

    let limit = time::now() + ms(5);
    let stuck = time::timeout_at(limit, pending::<()>()).await;
    assert!(stuck == Err(time::Elapsed) && time::now() >= limit);
    assert_eq!(time::timeout(HOUR, time::sleep(ms(1))).await, Ok(()));

    let first = time::now() + ms(2);
    let mut ticks = time::interval_at(first, ms(2));
    for deadline in (0..5).map(|n| first + ms(2) * n) {
        assert!(ticks.tick().await == deadline && time::now() >= deadline);
    }

    let (mut queue, now) = (DelayQueue::new(), time::now());
    for millis in [6, 2, 4] {
        queue.insert_at(millis, now + ms(millis));
    }
    for millis in [2, 4, 6] {
        assert!(queue.expired().await.value == millis && time::now() >= now + ms(millis));
    }
}

#[test]
fn the_application_runs_on_tokio_without_its_time_driver() {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    without_hanging(move || runtime.block_on(runtime.spawn(application())).unwrap());
}

#[test]
fn the_application_runs_on_futures_executor() {
    without_hanging(|| futures_executor::block_on(application()));
}

#[test]
fn the_application_runs_on_the_executor_of_smol() {
    without_hanging(|| {
        let executor = async_executor::Executor::new();
        futures_executor::block_on(executor.run(executor.spawn(application())));
    });
}

#[test]
fn the_application_runs_on_a_simulation() {
    let mut sim = Simulation::new();
    let start = sim.now();
    sim.block_on(application());
    assert_eq!(sim.now() - start, ms(5 + 5 + 1 + 10 + 6));
}

/// Fails three times, with pauses of 1, 2 and 4 units, and returns how long it all took.
async fn retry(unit: Duration) -> Duration {
    let (start, mut attempts) = (time::now(), 0);
    let attempt = || {
        attempts += 1;
        std::future::ready(if attempts > 3 { Ok(attempts) } else { Err(()) })
    };
    let backoff = ExponentialBuilder::new().with_min_delay(unit);
    let retrying = attempt.retry(backoff.without_max_delay());
    assert_eq!(retrying.sleep(time::sleep).await, Ok(4));
    time::now() - start
}

#[test]
fn backon_retries_in_real_time() {
    without_hanging(|| {
        let start = Instant::now();
        futures_executor::block_on(retry(ms(8)));
        // Its delays are computed in `f32`.
        assert!(start.elapsed() >= ms(56) - us(1));
    });
}

#[test]
fn backon_retries_on_a_simulation_in_no_time() {
    without_hanging(|| assert_eq!(Simulation::new().block_on(retry(HOUR)), 7 * HOUR));
}
