//! A scheduler that is kept until its owner's thread exits.

use std::cell::Cell;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use tourbillon::Scheduler;

use crate::support::*;

thread_local!(static KEPT: Cell<Option<Scheduler>> = const { Cell::new(None) });

/// Windows runs the destructor under the loader lock, which a thread needs to exit.
#[test]
fn a_scheduler_in_a_thread_local_finishes_its_tasks_and_its_threads_end() {
    let (threads, tally) = (ThreadCounter::default(), Tally::default());
    let scheduler = threads.builder().workers(1).build().unwrap();
    let handle = scheduler.handle();
    // So that the drop has something to wait for.
    handle.execute(|| thread::sleep(A_WHILE)).unwrap();
    handle.execute(tally.task()).unwrap();
    without_hanging(|| thread::spawn(|| KEPT.set(Some(scheduler))).join().unwrap());
    if cfg!(windows) {
        assert!(handle.is_shutdown());
        eventually(|| threads.live() == 0);
    }
    assert_eq!((tally.runs(), threads.live()), (1, 0));
}

#[test]
fn a_scheduler_dropped_by_its_own_thread_after_run_does_not_join_that_thread() {
    let (exited, has_exited) = mpsc::channel();
    let slot = Arc::new(Mutex::new(None));
    let shared = slot.clone();
    let builder = one_worker().thread_factory(move |spec| {
        let (slot, exited) = (shared.clone(), exited.clone());
        spec.builder().spawn(move || {
            let is_worker = spec.worker_index().is_some();
            spec.run();
            if is_worker {
                drop::<Option<Scheduler>>(slot.lock().unwrap().take());
                exited.send(()).unwrap();
            }
        })
    });
    let scheduler = builder.build().unwrap();
    let handle = scheduler.handle();
    *slot.lock().unwrap() = Some(scheduler);
    handle.shutdown();
    has_exited.recv_timeout(PATIENCE).unwrap();
}

#[cfg(target_os = "linux")]
mod after_std_has_cleaned_up {
    use std::ffi::c_void;

    use super::*;

    struct LastCall {
        key: libc::pthread_key_t,
        rounds_to_wait: u8,
        call: Box<dyn FnOnce()>,
    }

    fn set(last: Box<LastCall>) {
        let key = last.key;
        // SAFETY: the key was created and is never deleted.
        let result = unsafe { libc::pthread_setspecific(key, Box::into_raw(last).cast()) };
        assert_eq!(result, 0);
    }

    unsafe extern "C" fn destructor(value: *mut c_void) {
        // SAFETY: `set` made the value from such a box, and each value is destroyed once.
        let mut last = unsafe { Box::from_raw(value.cast::<LastCall>()) };
        if last.rounds_to_wait == 0 {
            return (last.call)();
        }
        last.rounds_to_wait -= 1;
        set(last);
    }

    /// Has a pthread key's destructor call `call`, in a later round than std's own destructor.
    /// A panic there aborts the process.
    fn at_the_very_end(call: impl FnOnce() + Send + 'static) {
        let exiting = thread::spawn(|| {
            let mut key = 0;
            // SAFETY: `key` outlives the call.
            let result = unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
            assert_eq!(result, 0);
            set(Box::new(LastCall {
                key,
                rounds_to_wait: 2,
                call: Box::new(call),
            }));
        });
        exiting.join().unwrap();
    }

    #[test]
    fn a_scheduler_can_be_dropped() {
        let threads = ThreadCounter::default();
        let scheduler = threads.builder().workers(1).build().unwrap();
        // So that the drop has something to wait for.
        scheduler.execute(|| thread::sleep(A_WHILE)).unwrap();
        at_the_very_end(|| drop(scheduler));
        assert_eq!((threads.started(), threads.live()), (2, 0));
    }

    #[test]
    fn a_wait_can_time_out() {
        let scheduler = Scheduler::new(1).unwrap();
        let task = scheduler.schedule(HOUR, || ()).unwrap();
        at_the_very_end(|| assert!(!scheduler.shutdown_timeout(ms(1))));
        assert!(finish(task).is_err());
    }
}

/// Windows kills the other threads first, and then calls the exiting thread's destructors.
#[cfg(windows)]
mod at_the_exit_of_the_process {
    use std::env;
    use std::ffi::c_void;
    use std::process::{self, Command};

    use windows_sys::Win32::System::Threading::{FlsAlloc, FlsSetValue};

    use super::*;

    const CHILD_MARK: &str = "TOURBILLON_TEST_CHILD";
    const CODE: i32 = 42;

    /// Runs this test again in a child, which has `keep` store a busy scheduler and then exits.
    fn assert_exits_cleanly(keep: fn(Scheduler)) {
        if env::var_os(CHILD_MARK).is_some() {
            let scheduler = Scheduler::new(1).unwrap();
            let _gate = block_worker(&scheduler);
            keep(scheduler);
            process::exit(CODE);
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact"]);
        let mut child = command.env(CHILD_MARK, "1").spawn().unwrap();
        let start = std::time::Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
            thread::sleep(ms(10));
        }
        let _ = child.kill();
        assert_eq!(child.wait().unwrap().code(), Some(CODE));
    }

    #[test]
    fn a_scheduler_in_a_thread_local_is_no_obstacle() {
        assert_exits_cleanly(|scheduler| KEPT.set(Some(scheduler)));
    }

    /// From Rust 1.98 on, that is where std destroys thread-locals.
    #[test]
    fn nor_is_one_in_fiber_local_storage() {
        unsafe extern "system" fn destructor(value: *const c_void) {
            // SAFETY: the value was made from such a box, and is destroyed once.
            drop(unsafe { Box::from_raw(value.cast::<Scheduler>().cast_mut()) });
        }
        assert_exits_cleanly(|scheduler| {
            let value = Box::into_raw(Box::new(scheduler)).cast();
            // SAFETY: the destructor takes such a value.
            assert_ne!(unsafe { FlsSetValue(FlsAlloc(Some(destructor)), value) }, 0);
        });
    }
}
