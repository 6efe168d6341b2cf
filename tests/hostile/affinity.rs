//! A thread that is pinned to one core, or has a low priority, is the one that needs a new thread.

use std::path::{Path, PathBuf};
use std::{fs, mem, thread};

use futures_executor::block_on;
use tourbillon::{Handle, Scheduler, time};

use crate::process::isolated;
use crate::support::{block_worker, eventually, finish, ms, one_worker};

/// A field of the status of the thread whose directory is `thread`.
fn field(thread: impl AsRef<Path>, name: &str) -> String {
    let status = fs::read_to_string(thread.as_ref().join("status")).unwrap();
    let value = (status.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim().to_owned()
}

/// The cores that this thread may run on, as the kernel lists them.
fn allowed_cores() -> String {
    field("/proc/thread-self", "Cpus_allowed_list")
}

fn all_threads() -> impl Iterator<Item = PathBuf> {
    (fs::read_dir("/proc/self/task").unwrap()).map(|entry| entry.unwrap().path())
}

/// Pins the thread with this id, or the caller for 0, to the core that the caller is on.
fn pin(thread: libc::pid_t) {
    // SAFETY: all zeros is an empty set, the core's number is within it, and it outlives the call.
    let result = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().try_into().unwrap(), &mut set);
        libc::sched_setaffinity(thread, size_of_val(&set), &set)
    };
    assert_eq!(result, 0);
}

fn pin_to_current_core() {
    pin(0);
}

/// On Linux each thread has its own.
fn nice_value() -> libc::c_int {
    // SAFETY: `getpriority` has no preconditions.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

fn be_nicest() {
    // SAFETY: `setpriority` has no preconditions.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) }, 0);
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

#[test]
fn a_worker_does_not_take_the_nice_value_of_the_thread_that_needs_it() {
    isolated(|| {
        let lazy = one_worker().lazy_start(true).build().unwrap();
        let retired = one_worker().keep_alive(ms(1)).build().unwrap();
        eventually(|| retired.metrics().workers == 0);
        let grown = Scheduler::new(1).unwrap();
        let _first_worker = block_worker(&grown);
        let handles = [&lazy, &retired, &grown].map(|scheduler| scheduler.handle());
        let submitter = thread::spawn(|| {
            be_nicest();
            handles[2].set_workers(2).unwrap();
            handles.map(|handle| finish(handle.submit(nice_value).unwrap()).unwrap())
        });
        assert_eq!(submitter.join().unwrap(), [nice_value(); 3]);
    });
}

/// As `taskset -a -p` does.
#[test]
fn a_new_worker_stays_within_a_mask_that_every_thread_was_given() {
    isolated(|| {
        let scheduler = one_worker().lazy_start(true).build().unwrap();
        pin_to_current_core();
        all_threads().for_each(|thread| pin(field(thread, "Pid").parse().unwrap()));
        let worker = finish(scheduler.submit(allowed_cores).unwrap()).unwrap();
        assert_eq!(worker, allowed_cores());
    });
}

#[test]
fn a_pinned_thread_that_comes_first_narrows_neither_later_pools_nor_the_processs_timer() {
    isolated(|| {
        let default_workers = || Scheduler::builder().build().unwrap().metrics().workers;
        let first = thread::spawn(move || {
            pin_to_current_core();
            let pinned = allowed_cores();
            block_on(time::sleep(ms(1)));
            let workers = default_workers();
            assert_eq!(allowed_cores(), pinned, "the thread lost its own core");
            workers
        });
        let cores = thread::available_parallelism().unwrap().get();
        assert_eq!([first.join().unwrap(), default_workers()], [cores; 2]);

        let is_timer = |thread: &PathBuf| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.contains("tourbillon"))
        };
        eventually(|| {
            let timers = Vec::from_iter(all_threads().filter(is_timer));
            timers.len() == 1 && field(&timers[0], "Cpus_allowed_list") == allowed_cores()
        });
    });
}
