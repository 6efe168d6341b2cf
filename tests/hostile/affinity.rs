//! A thread that is pinned to one core makes the pool start a worker.

use std::{fs, mem, thread};

use tourbillon::{Handle, Scheduler};

use crate::process::isolated;
use crate::support::{block_worker, finish, one_worker};

/// The cores that this thread may run on, as the kernel lists them.
fn allowed_cores() -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let list = (status.lines()).find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap().trim().to_owned()
}

fn pin_to_current_core() {
    // SAFETY: all zeros is an empty set, the core's number is within it, and it outlives the call.
    let result = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().try_into().unwrap(), &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    assert_eq!(result, 0);
}

/// Has a pinned thread call `prepare` and submit a task, and compares its worker with this thread.
fn assert_worker_is_not_pinned(handle: &Handle, prepare: fn(&Handle)) {
    let handle = handle.clone();
    let submitter = thread::spawn(move || {
        pin_to_current_core();
        let pinned = allowed_cores();
        prepare(&handle);
        let task = handle.submit(allowed_cores).unwrap();
        assert_eq!(allowed_cores(), pinned, "the submitter lost its own core");
        finish(task).unwrap()
    });
    assert_eq!(submitter.join().unwrap(), allowed_cores());
}

#[test]
fn a_worker_started_for_a_pinned_submitter_has_the_builders_cores() {
    isolated(|| {
        let scheduler = one_worker().lazy_start(true).build().unwrap();
        assert_worker_is_not_pinned(&scheduler, |_| ());
    });
}

#[test]
fn a_worker_added_by_a_pinned_thread_has_the_builders_cores() {
    isolated(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let _first_worker = block_worker(&scheduler);
        assert_worker_is_not_pinned(&scheduler, |handle| handle.set_workers(2).unwrap());
    });
}
