//! The least that an application does with a `Driver`.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use tourbillon::{Builder, Driver};

use super::{NEVER, PATIENCE, one_worker};

/// A loop that sleeps until `next_wake` or until `wake` is called, so that a lost wake-up shows.
pub struct EventLoop {
    pub driver: Driver,
    wakes: Receiver<()>,
}

impl EventLoop {
    pub fn new() -> EventLoop {
        EventLoop::build(one_worker())
    }

    pub fn build(builder: Builder) -> EventLoop {
        let (wake, wakes) = mpsc::sync_channel(1);
        // A full channel holds a wake-up already.
        let driver = builder.build_driver(move || _ = wake.try_send(())).unwrap();
        EventLoop { driver, wakes }
    }

    /// Forgets earlier calls of `wake`, and asks how long to sleep.
    pub fn prepare_to_sleep(&mut self) -> Option<Instant> {
        self.was_woken();
        self.driver.next_wake()
    }

    pub fn was_woken(&self) -> bool {
        self.wakes.try_iter().count() > 0
    }

    /// Checks that `change`, made while the loop is asleep, calls `wake`.
    #[track_caller]
    pub fn is_woken_by<T>(&mut self, change: impl FnOnce() -> T) -> T {
        self.driver.next_wake();
        self.was_woken();
        let output = change();
        self.wakes.recv_timeout(PATIENCE).expect("wake is called");
        output
    }

    /// Sleeps, and then runs up to `limit` tasks.
    #[track_caller]
    pub fn turn(&mut self, limit: usize) {
        self.sleep();
        self.driver.run_due(limit);
    }

    /// Sleeps, and then works for up to `budget`.
    #[track_caller]
    pub fn turn_for(&mut self, budget: Duration) {
        self.sleep();
        self.driver.run_for(budget);
    }

    #[track_caller]
    fn sleep(&mut self) {
        let wake_at = self.driver.next_wake();
        let sleep = wake_at.map_or(NEVER, |at| at.saturating_duration_since(Instant::now()));
        let woken = self.wakes.recv_timeout(sleep.min(PATIENCE)).is_ok();
        assert!(woken || sleep < PATIENCE, "a wake-up was lost");
    }

    /// Turns until `done` holds, and counts the turns.
    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn() -> bool) -> usize {
        let mut turns = 0;
        while !done() {
            self.was_woken();
            self.turn(usize::MAX);
            turns += 1;
        }
        turns
    }
}
