//! Windows counts a timeout in 32 bits of milliseconds, and std makes a longer one infinite.

use std::time::Instant;

use tourbillon::Scheduler;

use crate::support::*;

/// A pool's threads take their limits from the same place as a driver.
#[test]
#[cfg(windows)]
fn no_wait_for_a_distant_task_is_too_long_for_windows() {
    for delay in [60 * DAY, YEAR, 100 * YEAR] {
        let mut driver = Scheduler::builder().build_driver(|| ()).unwrap();
        driver.schedule(delay, || ()).unwrap();
        let timeout = driver.next_timeout().unwrap();
        assert!((DAY..ms(u32::MAX.into())).contains(&timeout), "{timeout:?}");
    }
}

#[test]
fn a_wait_of_any_length_lasts_until_it_is_woken() {
    let scheduler = Scheduler::new(1).unwrap();
    for timeout in [ms(1 << 32), secs(1 << 31), secs(1 << 32), secs(1 << 62)] {
        let task = scheduler.schedule(timeout, || ()).unwrap();
        let watched = task.control();
        let wait = in_background(move || task.wait_timeout(timeout));
        wait.assert_blocked();
        assert!(watched.cancel() && wait.result());
    }
}

#[test]
fn a_wait_shorter_than_a_tick_is_not_cut_short() {
    let scheduler = Scheduler::new(1).unwrap();
    let task = scheduler.schedule(HOUR, || ()).unwrap();
    for timeout in [ns(1), ns(150), us(30), us(1500)] {
        let deadline = Instant::now() + timeout;
        assert!(!task.wait_timeout(timeout) && Instant::now() >= deadline);
    }
}
