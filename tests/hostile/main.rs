//! The library in a process that treats it badly.
//!
//! Each test runs in a child process of its own, where it can count threads and bytes, be stopped or
//! limited, and abort or hang without harming the others.

#![cfg(target_os = "linux")]

mod closures;
#[path = "../common/mod.rs"]
mod common;
mod crowds;
mod memory_cap;
mod no_threads;
mod panics;
mod process;
mod stopped;
mod thread_locals;

use std::time::{Duration, Instant};

use tourbillon::{Handle, JoinError, TaskHandle};

use common::PATIENCE;

/// A delay that goes through the wheel and is not worth mentioning otherwise.
const MOMENT: Duration = Duration::from_millis(1);

/// `join`, but a task that is stuck fails the test.
#[track_caller]
fn outcome<T>(task: TaskHandle<T>) -> Result<T, JoinError> {
    assert!(task.wait_timeout(PATIENCE), "stuck: {task:?}");
    task.join()
}

/// Checks that a delayed task still runs, and not early.
#[track_caller]
fn assert_working(handle: &Handle) {
    let deadline = Instant::now() + MOMENT;
    let task = handle.schedule_at(deadline, Instant::now).unwrap();
    assert!(outcome(task).unwrap() >= deadline);
}
