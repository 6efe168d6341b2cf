//! Linux lets a thread's timed waits end late by its timer slack, which new threads inherit.

use std::ffi::{c_int, c_ulong};
use std::sync::mpsc;
use std::thread;

use tourbillon::{Builder, Handle};

use crate::support::*;

const OWN_SLACK: c_int = 70_000;

fn slack() -> c_int {
    // SAFETY: this request takes no argument.
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }
}

/// Calls `start` on a scheduler of `builder`'s, and checks the slack of each thread that it starts.
fn assert_slack_comes_back(builder: Builder, start: fn(&Handle)) {
    // SAFETY: this request takes one number.
    let result = unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, OWN_SLACK as c_ulong) };
    assert_eq!(result, 0);

    let (report, afterwards) = mpsc::channel();
    let builder = builder.thread_factory(move |spec| {
        let report = report.clone();
        Ok(thread::spawn(move || {
            spec.run();
            report.send(slack()).unwrap();
        }))
    });
    let scheduler = builder.build().unwrap();
    start(&scheduler);
    drop(scheduler);
    let afterwards = Vec::from_iter(afterwards);
    assert!(afterwards.len() > 1 && afterwards.iter().all(|&slack| slack == OWN_SLACK));
}

#[test]
fn a_factorys_thread_has_its_own_slack_again_after_run() {
    assert_slack_comes_back(one_worker(), |handle| {
        assert_eq!(finish(handle.submit(slack).unwrap()).unwrap(), 1);
    });
}

#[test]
fn a_worker_that_another_starts_does_not_keep_that_ones_slack() {
    assert_slack_comes_back(one_worker(), |handle| {
        let inner = handle.clone();
        let grow = move || inner.set_workers(2).map(|()| slack()).unwrap();
        assert_eq!(finish(handle.submit(grow).unwrap()).unwrap(), 1);
    });
}

#[test]
fn a_thread_that_a_task_starts_inherits_the_workers_slack() {
    let scheduler = one_worker().build().unwrap();
    let task = scheduler.submit(|| thread::spawn(slack).join().unwrap());
    assert_eq!(finish(task.unwrap()).unwrap(), 1);
}
