//! Calls from the destructor of a thread-local, when the library's own may already be gone.
//!
//! A panic in such a destructor aborts the process, which fails the test.

use std::cell::RefCell;
use std::sync::mpsc;
use std::task::Poll;
use std::thread;

use tourbillon::{Handle, RejectReason, Scheduler, Simulation, stop_requested};

use crate::process::{isolated, leaving_no_thread};
use crate::support::{
    HOUR, OnDrop, PATIENCE, finish, on_drop, poll_once, wait_until, wait_until_idle,
};
use crate::{MOMENT, assert_working};

type Destructor = OnDrop<Box<dyn FnOnce()>>;

/// Has a thread-local's destructor call `call`. The receiver hears when it has returned.
fn at_thread_exit(call: impl FnOnce() + 'static) -> mpsc::Receiver<()> {
    thread_local!(static AT_EXIT: RefCell<Option<Destructor>> = const { RefCell::new(None) });
    let (report, returned) = mpsc::channel();
    AT_EXIT.set(Some(on_drop(Box::new(move || {
        call();
        report.send(()).unwrap();
    }))));
    returned
}

/// Runs `call` at the exit of three threads: one that has not used the library, one that did before
/// it set the destructor, and one that did after. So each side's thread-locals go first once.
fn in_each_order_of_destruction(call: fn(&Handle)) {
    let scheduler = Scheduler::new(1).unwrap();
    let [unused, used]: [fn(&Handle); 2] = [|_| {}, use_everything];
    for (before, after) in [(unused, unused), (used, unused), (unused, used)] {
        let (handle, at_exit) = (scheduler.handle(), scheduler.handle());
        let thread = thread::spawn(move || {
            before(&handle);
            let returned = at_thread_exit(move || call(&at_exit));
            after(&handle);
            returned
        });
        thread.join().unwrap().recv_timeout(PATIENCE).unwrap();
    }
    wait_until_idle(&scheduler);
}

fn use_everything(handle: &Handle) {
    assert!(!stop_requested());
    assert_working(handle);

    let moved = handle.schedule(HOUR, || 1).unwrap();
    assert!(moved.reschedule(2 * HOUR) && moved.reschedule(MOMENT));
    assert_eq!(moved.join().unwrap(), 1);

    // Enough to fill and give up many of the wheel's chunks.
    for _ in 0..10_000 {
        assert!(handle.schedule(HOUR, || ()).unwrap().cancel());
    }

    let (fire, fired) = mpsc::channel();
    let timer = handle.timer(move || fire.send(()).unwrap()).unwrap();
    assert!(timer.arm(HOUR) && timer.disarm() && timer.arm(MOMENT));
    fired.recv_timeout(PATIENCE).unwrap();

    assert_eq!(handle.invoke_any([|| Ok::<_, ()>(2)], None).unwrap(), 2);

    // Polled by hand, because an executor has thread-locals of its own.
    let mut sleep = handle.sleep(MOMENT);
    wait_until("the sleep ends", || {
        poll_once(&mut sleep) == Poll::Ready(Ok(()))
    });
}

#[test]
fn a_destructor_can_use_a_scheduler() {
    isolated(|| in_each_order_of_destruction(use_everything));
}

#[test]
fn a_destructor_can_build_and_drop_a_scheduler() {
    isolated(|| {
        leaving_no_thread(|| {
            in_each_order_of_destruction(|_| use_everything(&Scheduler::new(1).unwrap()));
        });
    });
}

#[test]
fn a_destructor_can_run_tasks_on_a_simulation() {
    isolated(|| {
        in_each_order_of_destruction(|_| {
            let mut simulation = Simulation::new();
            let task = simulation.schedule(HOUR, stop_requested).unwrap();
            assert_eq!(simulation.advance(HOUR), 1);
            assert!(!task.join().unwrap());
        });
    });
}

fn with_a_retiring_worker() -> Scheduler {
    let builder = Scheduler::builder().workers(1).keep_alive(MOMENT);
    builder.build().unwrap()
}

/// Has one of the scheduler's workers call `call` as its thread exits.
fn at_worker_exit(handle: &Handle, call: impl FnOnce() + Send + 'static) -> mpsc::Receiver<()> {
    finish(handle.submit(|| at_thread_exit(call)).unwrap()).unwrap()
}

#[test]
fn a_retiring_worker_can_use_its_scheduler() {
    isolated(|| {
        let scheduler = with_a_retiring_worker();
        let handle = scheduler.handle();
        let returned = at_worker_exit(&scheduler, move || use_everything(&handle));
        returned.recv_timeout(PATIENCE).unwrap();
    });
}

#[test]
fn a_worker_that_exits_at_shutdown_is_refused() {
    isolated(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let handle = scheduler.handle();
        let returned = at_worker_exit(&scheduler, move || {
            let refused = handle.schedule(MOMENT, || ()).unwrap_err();
            assert_eq!(refused.reason(), RejectReason::Shutdown);
        });
        drop(scheduler);
        returned.try_recv().expect("dropping joins the threads");
    });
}

#[test]
fn a_retiring_worker_can_drop_its_own_scheduler() {
    isolated(|| {
        leaving_no_thread(|| {
            let scheduler = with_a_retiring_worker();
            let handle = scheduler.handle();
            at_worker_exit(&handle, || drop(scheduler))
                .recv_timeout(PATIENCE)
                .unwrap();
            assert!(handle.await_termination(PATIENCE));
        });
    });
}
