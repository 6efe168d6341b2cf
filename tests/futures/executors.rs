//! The same async code in real time, under tokio's two runtimes and under `futures-executor`.
//! No tokio runtime here has a time driver.

use std::future::pending;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tourbillon::{Handle, RejectReason, Repeat, Scheduler, TimeoutError};

use crate::support::{HOUR, Probe, ms, without_hanging};

async fn sleeps_and_resets(handle: Handle) {
    let start = Instant::now();
    handle.sleep(ms(10)).await.unwrap();
    assert!(start.elapsed() >= ms(10));

    let mut sleep = handle.sleep(HOUR);
    assert!(handle.timeout(ms(1), &mut sleep).await.is_err());
    for _ in 0..2 {
        let deadline = Instant::now() + ms(5);
        sleep.reset(deadline);
        (&mut sleep).await.unwrap();
        assert!(Instant::now() >= deadline);
    }
}

async fn times_out(handle: Handle) {
    let deadline = Instant::now() + ms(10);
    let stuck = handle.timeout_at(deadline, pending::<()>()).await;
    assert_eq!(stuck, Err(TimeoutError::Elapsed));
    assert!(Instant::now() >= deadline);
    assert_eq!(handle.timeout(HOUR, handle.sleep(ms(1))).await, Ok(Ok(())));
}

async fn ticks_on_a_grid(handle: Handle) {
    let first = Instant::now() + ms(2);
    let mut interval = handle.interval(Repeat::fixed_rate(ms(2)).starting_at(first));
    for deadline in (0..10).map(|n| first + ms(2) * n) {
        assert_eq!(interval.tick().await, Ok(deadline));
        assert!(Instant::now() >= deadline);
    }
}

async fn awaits_tasks(handle: Handle) {
    for n in 0..200 {
        assert_eq!(handle.submit(move || n).unwrap().await.unwrap(), n);
    }
    let guard = handle.schedule(ms(2), || 7).unwrap().cancel_on_drop();
    assert_eq!(guard.await.unwrap(), 7);
}

async fn is_woken_by_shutdown(handle: Handle) {
    let stopper = handle.clone();
    handle.schedule(ms(5), move || stopper.shutdown()).unwrap();
    assert_eq!(handle.sleep(HOUR).await, Err(RejectReason::Shutdown));
}

async fn application() {
    let scheduler = Scheduler::new(2).unwrap();
    sleeps_and_resets(scheduler.handle()).await;
    times_out(scheduler.handle()).await;
    ticks_on_a_grid(scheduler.handle()).await;
    awaits_tasks(scheduler.handle()).await;
    is_woken_by_shutdown(scheduler.handle()).await;
}

fn work_stealing() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(3).build().unwrap()
}

#[test]
fn under_futures_executor() {
    without_hanging(|| futures_executor::block_on(application()));
}

#[test]
fn under_tokio_on_one_thread() {
    let runtime = Builder::new_current_thread().build().unwrap();
    without_hanging(move || runtime.block_on(application()));
}

#[test]
fn under_tokio_on_several_threads() {
    let runtime = work_stealing();
    without_hanging(move || runtime.block_on(runtime.spawn(application())).unwrap());
}

#[test]
fn a_sleep_can_move_from_one_waker_to_another_executor() {
    without_hanging(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let mut sleep = scheduler.sleep(HOUR);
        let first = Probe::waiting_on(&mut sleep);
        sleep.reset(Instant::now() + ms(20));
        let runtime = work_stealing();
        assert_eq!(runtime.block_on(runtime.spawn(sleep)).unwrap(), Ok(()));
        drop(scheduler);
        assert_eq!(first.live_wakers(), 0);
    });
}

/// Keeps two timers within microseconds of each other, so that polls, resets and drops all race
/// with firing.
async fn race_timers(handle: Handle, seed: u64) {
    let mut reused = handle.sleep(HOUR);
    for round in 0..100 {
        let micros = |step| Duration::from_micros((seed + round) * step % 300);
        let start = Instant::now();
        reused.reset(start + micros(37));
        let waited = match handle.timeout(micros(53), &mut reused).await {
            Ok(Ok(())) => micros(37),
            Err(TimeoutError::Elapsed) => micros(53),
            failed => panic!("{failed:?}"),
        };
        assert!(start.elapsed() >= waited);
    }
}

#[test]
fn racing_timers_lose_no_wake_up_and_are_never_early() {
    without_hanging(|| {
        let (scheduler, runtime) = (Scheduler::new(2).unwrap(), work_stealing());
        let spawn = |seed| runtime.spawn(race_timers(scheduler.handle(), seed));
        for task in (0..200).map(spawn).collect::<Vec<_>>() {
            runtime.block_on(task).unwrap();
        }
    });
}
