//! Async timers on a `Driver` fire from `run_due`, and tell the loop when to wake.

use std::thread;
use std::time::Instant;

use futures_executor::block_on;
use tourbillon::Repeat;

use crate::support::{EventLoop, HOUR, Probe, ms, without_hanging};

const RUNS_A_TURN: usize = 16;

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
            event_loop.turn(RUNS_A_TURN);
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
            event_loop.turn(RUNS_A_TURN);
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
