//! Promise 13 by experiment: while any one thread is frozen at any instruction, other threads still
//! schedule, cancel, reschedule, arm and disarm, and nothing is lost once it goes on. `urgent` tries
//! promise 16 in the same way.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod control;
mod freezer;
mod joiner;
mod rig;
mod urgent;

use rig::{Rig, Role};

/// For each kind of thread.
const FREEZES: usize = 1000;

#[test]
fn a_frozen_submitter_blocks_no_call() {
    let mut rig = Rig::start(1);
    for _ in 0..FREEZES {
        rig.freeze(Role::Submitter);
    }
    rig.finish();
}

#[test]
fn a_frozen_worker_blocks_no_call() {
    let mut rig = Rig::start(2);
    for round in 0..FREEZES {
        rig.freeze(Role::Worker(round % 2));
    }
    rig.finish();
}

#[test]
fn a_frozen_timer_thread_blocks_no_call() {
    const STRETCH: usize = 20;

    let mut rig = Rig::start(1);
    let stretch = |rig: &mut Rig| (0..STRETCH).for_each(|_| rig.freeze(Role::TimerThread));
    for _ in 0..FREEZES / (2 * STRETCH) {
        stretch(&mut rig);
        rig.with_workers_blocked(stretch);
    }
    rig.finish();
}
