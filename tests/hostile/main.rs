//! The library in a process that treats it badly.
//!
//! Each test runs in a child process of its own, where it can count threads and bytes, be stopped or
//! limited, and abort or hang without harming the others.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod affinity;
mod closures;
mod crowds;
mod fork;
mod memory_cap;
mod no_threads;
mod panics;
mod process;
mod process_timer;
mod stopped;
mod thread_locals;

use std::time::{Duration, Instant};

use tourbillon::Handle;

use support::{finish, ms};

/// A delay that goes through the wheel and is not worth mentioning otherwise.
const MOMENT: Duration = ms(1);

/// Checks that a delayed task still runs, and not early.
#[track_caller]
fn assert_working(handle: &Handle) {
    let deadline = Instant::now() + MOMENT;
    let task = handle.schedule_at(deadline, Instant::now).unwrap();
    assert!(finish(task).unwrap() >= deadline);
}
