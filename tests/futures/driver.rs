//! Async timers on a `Driver` fire from `run_due`, and tell the loop when to wake.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use futures_executor::block_on;
use tourbillon::{Driver, Repeat, Scheduler};

use crate::support::{HOUR, PATIENCE, Probe, ms, without_hanging};

/// The least that an application's loop does: sleep until `next_wake` or `wake`, then `run_due`.
struct EventLoop {
    driver: Driver,
    wakes: Receiver<()>,
}

impl EventLoop {
    fn new() -> EventLoop {
        let (wake, wakes) = mpsc::channel();
        let driver = Scheduler::builder().build_driver(move || _ = wake.send(()));
        EventLoop {
            driver: driver.unwrap(),
            wakes,
        }
    }

    fn turn(&mut self) {
        let wake_at = self.driver.next_wake();
        let timeout = wake_at.map_or(HOUR, |at| at.saturating_duration_since(Instant::now()));
        _ = self.wakes.recv_timeout(timeout);
        self.driver.run_due(16);
    }

    /// Checks that `change`, made while the loop is asleep, calls `wake`.
    fn is_woken_by<T>(&mut self, change: impl FnOnce() -> T) -> T {
        self.driver.next_wake();
        self.wakes.try_iter().for_each(drop);
        let output = change();
        self.wakes.recv_timeout(PATIENCE).expect("wake is called");
        output
    }
}

#[test]
fn nothing_fires_until_the_loop_calls_run_due() {
    let mut driver = EventLoop::new().driver;
    let mut sleep = driver.sleep(HOUR);
    let probe = Probe::waiting_on(&mut sleep);
    sleep.reset(driver.now() + ms(200));
    assert!(driver.next_wake().is_some_and(|at| at <= sleep.deadline()));

    thread::sleep(ms(210));
    assert_eq!(probe.wakes(), 0);
    driver.run_due(usize::MAX);
    assert_eq!(probe.woken_with(&mut sleep), Ok(()));
    assert_eq!(driver.next_wake(), None);
}

#[test]
fn a_new_or_earlier_deadline_wakes_the_loop() {
    let mut event_loop = EventLoop::new();
    let mut sleep = event_loop.driver.sleep(HOUR * 100);
    event_loop.is_woken_by(|| Probe::waiting_on(&mut sleep));
    let sooner = Instant::now() + ms(100);
    event_loop.is_woken_by(|| sleep.reset(sooner));
    assert!(event_loop.driver.next_wake().is_some_and(|at| at <= sooner));
}

#[test]
fn a_loop_that_follows_next_wake_reaches_a_deadline_in_a_few_turns() {
    without_hanging(|| {
        let mut event_loop = EventLoop::new();
        let mut sleep = event_loop.driver.sleep(HOUR);
        let probe = Probe::waiting_on(&mut sleep);
        sleep.reset(Instant::now() + ms(100));
        let mut turns = 0;
        while probe.wakes() == 0 {
            event_loop.turn();
            turns += 1;
        }
        assert!(Instant::now() >= sleep.deadline());
        assert!(turns <= 20, "{turns} turns");
    });
}

#[test]
fn the_loop_serves_futures_on_another_thread() {
    without_hanging(|| {
        let mut event_loop = EventLoop::new();
        let handle = event_loop.driver.handle();
        let client = thread::spawn(move || {
            let mut interval = handle.interval(Repeat::fixed_delay(ms(1)));
            for _ in 0..50 {
                let deadline = block_on(interval.tick()).unwrap();
                assert!(Instant::now() >= deadline);
            }
            let last = handle.clone();
            let task = handle.submit(move || {
                last.shutdown();
                thread::current().id()
            });
            block_on(task.unwrap()).unwrap()
        });
        while !event_loop.driver.is_shutdown() {
            event_loop.turn();
        }
        assert_eq!(client.join().unwrap(), thread::current().id());
    });
}

#[test]
fn one_call_of_run_due_gets_past_a_crowd_of_timers_to_the_task_behind_them() {
    let mut driver = EventLoop::new().driver;
    let mut sleeps = Vec::from_iter((0..5000).map(|_| driver.sleep(HOUR)));
    let probes = Vec::from_iter(sleeps.iter_mut().map(Probe::waiting_on));
    let task = driver.schedule(HOUR, || ()).unwrap();
    let now = driver.now();
    sleeps.iter_mut().for_each(|sleep| sleep.reset(now));
    assert!(task.reschedule_at(now));
    assert_eq!(driver.run_due(1), 1);
    assert!(probes.iter().all(|probe| probe.wakes() == 1));
}
