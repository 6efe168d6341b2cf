//! Ordering real threads, and waiting for them with a limit.

use std::fmt::Display;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tourbillon::{Handle, JoinError, TaskHandle};

use super::{HOUR, ms, secs, sleep_calling, us};

/// How long a test waits for something that should happen at once. Only a failing test uses it up.
pub const PATIENCE: Duration = secs(30);

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = ms(50);

/// Waits for a condition that gives no signal of its own.
#[track_caller]
pub fn wait_until(what: impl Display, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "stuck waiting until {what}");
        thread::sleep(us(200));
    }
}

/// Like [`wait_until`], where the caller's line says enough about the condition.
#[track_caller]
pub fn eventually(holds: impl FnMut() -> bool) {
    wait_until("the condition holds", holds);
}

/// Waits until no task is waiting or running.
#[track_caller]
pub fn wait_until_idle(handle: &Handle) {
    wait_until("the scheduler is idle", || {
        let metrics = handle.metrics();
        metrics.pending == 0 && metrics.running == 0
    });
}

/// Waits until what is due has joined the workers' queue, even with every worker blocked.
#[track_caller]
pub fn await_release(handle: &Handle) {
    start_async_timer(handle, us(1))();
}

/// Starts an async timer, and returns a closure that waits for it and says which thread fired it.
pub fn start_async_timer(handle: &Handle, delay: Duration) -> impl FnOnce() -> Thread + use<> {
    let (report, woken_on) = mpsc::channel();
    let on_wake = move || report.send(thread::current()).unwrap();
    let sleep = sleep_calling(handle, handle.now() + delay, on_wake);
    move || {
        let _still_registered = sleep;
        woken_on
            .recv_timeout(PATIENCE)
            .expect("the wheel stands still")
    }
}

/// Joins a task that other threads run.
#[track_caller]
pub fn finish<T>(task: TaskHandle<T>) -> Result<T, JoinError> {
    assert!(task.wait_timeout(PATIENCE), "{task:?} never finished");
    task.join()
}

/// A call on a thread of its own, so that a test can fail where the call would hang.
pub struct Background<T>(Receiver<T>);

pub fn in_background<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> Background<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(call()).is_ok());
    Background(receiver)
}

/// Runs `test` on a thread of its own, so that a lost wake-up fails it instead of hanging it.
#[track_caller]
pub fn without_hanging(test: impl FnOnce() + Send + 'static) {
    in_background(test).result();
}

impl<T> Background<T> {
    #[track_caller]
    pub fn result(self) -> T {
        let result = self.0.recv_timeout(PATIENCE);
        result.expect("the call hung or panicked")
    }

    #[track_caller]
    pub fn assert_blocked(&self) {
        assert!(self.0.recv_timeout(A_WHILE).is_err(), "the call returned");
    }
}

/// Holds up the closure that came with it, until opened or dropped.
pub struct Gate {
    arrivals: Receiver<()>,
    _closed: Sender<()>,
}

pub fn gate() -> (Gate, impl FnMut() + Send) {
    let (arrive, arrivals) = mpsc::channel();
    let (_closed, opening) = mpsc::channel();
    let pass = move || {
        // Both calls fail once the gate is gone, which is how it opens.
        let _ = arrive.send(());
        let _ = opening.recv_timeout(HOUR);
    };
    (Gate { arrivals, _closed }, pass)
}

impl Gate {
    #[track_caller]
    pub fn await_arrival(&self) {
        let arrival = self.arrivals.recv_timeout(PATIENCE);
        arrival.expect("nothing reached the gate");
    }

    pub fn open(self) {}
}

/// Starts a one-shot that occupies a worker until the gate opens, and then calls `afterwards`.
#[track_caller]
pub fn start_blocked<T: Send + 'static>(
    handle: &Handle,
    afterwards: impl FnOnce() -> T + Send + 'static,
) -> (Gate, TaskHandle<T>) {
    let (gate, mut pass) = gate();
    let task = handle.submit(move || {
        pass();
        afterwards()
    });
    let task = task.unwrap();
    gate.await_arrival();
    (gate, task)
}

#[track_caller]
pub fn block_worker(handle: &Handle) -> Gate {
    start_blocked(handle, || ()).0
}

#[track_caller]
pub fn block_workers(handle: &Handle, count: usize) -> Vec<Gate> {
    (0..count).map(|_| block_worker(handle)).collect()
}
