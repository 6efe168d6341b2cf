//! A `Driver` on a thread that sleeps until `next_wake`, so that a lost wake-up leaves a task stuck.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tourbillon::{Builder, Handle};

/// Small, so that `run_due` often leaves due tasks behind.
const RUNS_A_TURN: usize = 16;

pub struct EventLoop {
    pub handle: Handle,
    thread: JoinHandle<()>,
}

impl EventLoop {
    pub fn start(builder: Builder) -> EventLoop {
        let (wake, woken) = mpsc::sync_channel(1);
        // A full channel holds a wake-up already.
        let mut driver = builder.build_driver(move || _ = wake.try_send(())).unwrap();
        let handle = driver.handle();
        let thread = thread::spawn(move || {
            while !driver.is_terminated() {
                let wait = driver.next_wake().map(|wake| wake - Instant::now());
                let _ = woken.recv_timeout(wait.unwrap_or(Duration::MAX));
                driver.run_due(RUNS_A_TURN);
            }
        });
        EventLoop { handle, thread }
    }

    pub fn stop(self) {
        self.handle.shutdown();
        assert!(self.handle.await_termination(crate::PATIENCE));
        self.thread.join().unwrap();
    }
}
