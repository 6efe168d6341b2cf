//! Tasks are freed a page at a time, so the system's allocator is left with no long job.

// There each task is an allocation of its own.
#![cfg(not(tourbillon_asan))]

use fastrand::Rng;
use tourbillon::{Handle, TaskHandle};

use super::limits::{PAGE, Steps};
use super::support::heap::{KIB, MIB};
use super::support::*;
use super::virtual_driver::VirtualDriver;
use crate::util::meter;

/// What a turn may give back to the allocator of the wheel's chunks and sorted runs.
const WHEELS_SHARE: usize = 256 * KIB;

/// Timers at random within one second, an hour from now, in a random order.
fn scattered(handle: &Handle, count: usize) -> Vec<TaskHandle<()>> {
    let mut rng = Rng::with_seed(1);
    let schedule = |_| handle.schedule(HOUR + ns(rng.u64(..1_000_000_000)), || ());
    let mut tasks = Vec::from_iter((0..count).map(schedule).map(Result::unwrap));
    rng.shuffle(&mut tasks);
    tasks
}

/// Takes turns until the `count` tasks are gone, and checks what each freed. A `turn` returns how many
/// tasks it ended.
#[track_caller]
fn assert_freed_in_pages(count: usize, wheels_share: usize, mut turn: impl FnMut() -> usize) {
    let (held, small_frees) = (heap::thread_bytes(), heap::thread_small_frees());
    let mut left = count;
    while left > 0 {
        let (before, ended) = (heap::thread_bytes(), turn());
        let freed = before - heap::thread_bytes();
        let allowed = (wheels_share + ended * PAGE) as isize;
        assert!(freed <= allowed, "{freed} bytes freed with {ended} tasks");
        left -= ended;
    }
    let freed = held - heap::thread_bytes();
    assert!(freed >= 32 * count as isize, "only {freed} bytes came back");
    let small_frees = heap::thread_small_frees() - small_frees;
    assert!(small_frees <= count / 100, "{small_frees} small frees");
}

#[test]
fn cancelling_in_a_random_order_frees_no_task_by_itself() {
    let _turn = meter::take_turn();
    let count = short_or_full(50_000, 2_000_000);
    let (mut host, mut steps) = (VirtualDriver::new(), Steps::default());
    let mut tasks = scattered(&host.driver, count);
    assert_freed_in_pages(count, WHEELS_SHARE, || {
        let task = tasks.pop().unwrap();
        assert!(steps.take("cancel", || task.cancel()));
        if tasks.len() % 100 == 0 {
            assert_eq!(host.run_for(us(100), &mut steps), 0);
        }
        1
    });
    steps.assert_bounded();
}

#[test]
fn a_driver_that_was_away_keeps_to_its_budget_and_frees_no_task_by_itself() {
    let _turn = meter::take_turn();
    let count = short_or_full(50_000, 2_000_000);
    let (mut host, mut steps) = (VirtualDriver::new(), Steps::default());
    drop(scattered(&host.driver, count));
    host.clock.advance(2 * HOUR);
    // At full size the crowd has so many runs, of 8 KiB each, that a turn can end hundreds.
    let wheels_share = short_or_full(WHEELS_SHARE, 5 * MIB);
    assert_freed_in_pages(count, wheels_share, || {
        assert!(host.is_behind(&mut steps));
        host.run_for(us(200), &mut steps)
    });
    steps.assert_bounded();
}
