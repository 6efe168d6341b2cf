//! `Driver`: no wake-up is lost, and a loop that follows `next_wake` never spins.

use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Handle, TaskStatus};

use crate::support::*;

/// More turns than the wheel has levels for a deadline to pass through.
const TURNS_PER_DEADLINE: usize = 12;

fn sleep_until(deadline: Instant) {
    thread::sleep(deadline.saturating_duration_since(Instant::now()));
}

#[test]
fn an_empty_driver_has_nothing_to_run_or_wake_for() {
    let mut driver = EventLoop::new().driver;
    assert_eq!(driver.next_wake(), None);
    assert_eq!(driver.run_due(usize::MAX), 0);

    driver.schedule(ms(1), || ()).unwrap();
    eventually(|| driver.run_due(1) == 1);
    assert_eq!(driver.next_wake(), None);
}

#[test]
fn tasks_run_only_inside_run_due_and_on_its_thread() {
    let mut driver = EventLoop::new().driver;
    let task = driver
        .handle()
        .schedule(ms(1), || thread::current().id())
        .unwrap();
    assert!(!task.wait_timeout(A_WHILE));
    driver.next_wake();
    assert_eq!(task.status(), TaskStatus::Pending);

    let runner = in_background(move || (driver.run_due(9), thread::current().id()));
    assert_eq!(runner.result(), (1, task.join().unwrap()));
}

#[test]
fn run_due_keeps_to_its_limit_and_next_wake_shows_the_rest() {
    for delay in [NOW, ms(2)] {
        let mut driver = EventLoop::new().driver;
        let tally = Tally::default();
        for _ in 0..10 {
            assert!(driver.schedule(delay, boom).unwrap().cancel());
            driver.schedule(delay, tally.task()).unwrap();
        }
        thread::sleep(delay);
        for (limit, total) in [(0, 0), (1, 1), (4, 5), (4, 9)] {
            assert_eq!(driver.run_due(limit), limit);
            assert_eq!(tally.runs(), total);
            assert!(driver.next_wake().unwrap() <= Instant::now());
        }
        assert_eq!(driver.run_due(4), 1);
        assert_eq!(driver.next_wake(), None);
    }
}

#[test]
fn one_call_of_run_due_finds_everything_that_is_due() {
    let mut driver = EventLoop::new().driver;
    for step in 0..20_000 {
        driver.schedule(ms(100) + us(step), || ()).unwrap();
    }
    thread::sleep(ms(120));
    assert_eq!(driver.run_due(usize::MAX), 20_000);
}

#[test]
fn the_limit_bounds_a_task_that_is_always_due() {
    let mut driver = EventLoop::new().driver;
    driver.schedule_at_fixed_rate(NOW, ns(1), || ()).unwrap();
    thread::sleep(ms(1));
    for _ in 0..3 {
        assert!((1..=100).contains(&driver.run_due(100)));
    }
}

#[test]
fn next_wake_is_never_later_than_the_next_deadline() {
    let mut driver = one_worker().coalesce(HOUR).build_driver(|| ()).unwrap();
    let start = Instant::now() + secs(100);
    let moved = driver.schedule(NEVER, || ()).unwrap();
    for distance in distances().rev() {
        let deadline = start + distance;
        let task = driver.schedule_at(deadline, || ()).unwrap();
        assert!(driver.next_wake().unwrap() <= deadline, "{distance:?}");
        assert!(task.cancel() && moved.reschedule_at(deadline));
        assert!(driver.next_wake().unwrap() <= deadline, "{distance:?}");
    }
}

#[test]
fn next_timeout_is_the_time_until_next_wake() {
    let mut driver = EventLoop::new().driver;
    assert_eq!(driver.next_timeout(), None);

    let task = driver.schedule(DAY, || ()).unwrap();
    let (before, timeout) = (Instant::now(), driver.next_timeout().unwrap());
    let wake_at = driver.next_wake().unwrap();
    assert!((before + timeout..=Instant::now() + timeout).contains(&wake_at));

    assert!(task.reschedule(NOW));
    assert_eq!(driver.next_timeout(), Some(NOW));
}

#[test]
fn wake_is_called_whenever_the_last_answer_becomes_too_late() {
    /// Lets the loop go to sleep at some point, and then makes a task due after the delay.
    type Way = fn(&Handle, Duration, &mut dyn FnMut());
    let ways: [Way; 4] = [
        |handle, delay, sleep| {
            sleep();
            handle.schedule(delay, || ()).unwrap();
        },
        |handle, delay, sleep| {
            sleep();
            handle.schedule_at_fixed_rate(delay, HOUR, || ()).unwrap();
        },
        |handle, delay, sleep| {
            let task = handle.schedule(YEAR, || ()).unwrap();
            sleep();
            assert!(task.reschedule(delay));
        },
        |handle, delay, sleep| {
            let timer = handle.timer(|| ()).unwrap();
            sleep();
            assert!(timer.arm(delay));
        },
    ];
    for (index, way) in ways.into_iter().enumerate() {
        for delay in [NOW, ns(1), ms(1), secs(1), HOUR] {
            for other in [None, Some(DAY)] {
                let mut event_loop = EventLoop::new();
                let handle = event_loop.driver.handle();
                other.map(|delay| handle.schedule(delay, || ()).unwrap());
                let mut answer = None;
                way(&handle, delay, &mut || {
                    answer = event_loop.prepare_to_sleep()
                });
                let in_time = answer.is_some_and(|wake_at| wake_at <= Instant::now() + delay);
                assert!(in_time || event_loop.was_woken(), "way {index}, {delay:?}");
            }
        }
    }
}

#[test]
fn wake_is_called_again_after_each_new_answer() {
    let mut event_loop = EventLoop::new();
    for _ in 0..100 {
        assert_eq!(event_loop.prepare_to_sleep(), None);
        event_loop.driver.execute(|| ()).unwrap();
        assert!(event_loop.was_woken());
        assert_eq!(event_loop.driver.run_due(9), 1);
    }
}

#[test]
fn a_loop_takes_a_bounded_number_of_turns_to_reach_a_deadline() {
    let mut event_loop = EventLoop::new();
    for delay in distances().take_while(|&delay| delay < ms(500)) {
        let earliest = Instant::now() + delay;
        let task = event_loop.driver.schedule(delay, Instant::now).unwrap();
        let turns = event_loop.run_until(|| task.is_finished());
        assert!(turns <= TURNS_PER_DEADLINE, "{turns} turns for {delay:?}");
        assert!(task.join().unwrap() >= earliest);
    }
}

#[test]
fn next_wake_moves_on_once_it_has_been_obeyed() {
    let mut driver = EventLoop::new().driver;
    let start = Instant::now();
    for step in 0..50 {
        driver.schedule_at(start + us(1009 * step), || ()).unwrap();
    }
    let mut ran = 0;
    for _ in 0..50 * TURNS_PER_DEADLINE {
        let Some(wake_at) = driver.next_wake() else {
            break;
        };
        sleep_until(wake_at);
        ran += driver.run_due(usize::MAX);
    }
    assert_eq!((ran, driver.next_wake()), (50, None));
}

#[test]
fn distant_cancelled_and_postponed_tasks_let_the_loop_sleep() {
    let mut event_loop = EventLoop::new();
    let handle = event_loop.driver.handle();
    let timer = handle.timer(boom).unwrap();
    for delay in distances().take_while(|&delay| delay < ms(10)).chain([NOW]) {
        assert!(handle.schedule(delay, boom).unwrap().cancel());
        assert!(handle.schedule(delay, boom).unwrap().reschedule(DAY));
        assert!(timer.arm(delay) && timer.disarm());
    }
    handle.schedule(NEVER, boom).unwrap();
    thread::sleep(ms(10));

    let last = handle.schedule(ms(100), || ()).unwrap();
    let turns = event_loop.run_until(|| last.is_finished());
    assert!(turns <= TURNS_PER_DEADLINE, "{turns} turns");
    assert_eq!(handle.metrics().panicked, 0);
}

#[test]
fn no_wake_up_is_lost_to_threads_that_wait_for_each_answer() {
    let mut event_loop = EventLoop::new();
    let finished = Tally::default();
    let clients = [(); 2].map(|()| {
        let (handle, sign_off) = (event_loop.driver.handle(), finished.task());
        in_background(move || {
            for round in 0..1500 {
                let delay = ns(round % 5 * 20_000);
                let task = handle.schedule(if round % 2 == 0 { delay } else { HOUR }, || ());
                let task = task.unwrap();
                assert!(round % 2 == 0 || task.reschedule(delay));
                finish(task).unwrap();
            }
            handle.execute(sign_off).unwrap();
        })
    });
    event_loop.run_until(|| finished.runs() == 2);
    clients.into_iter().for_each(Background::result);
}

#[test]
fn a_panic_in_wake_loses_no_task() {
    let mut driver = tolerant().build_driver(boom).unwrap();
    assert_eq!(driver.next_wake(), None);
    let task = driver.submit(|| 7).unwrap();
    assert_eq!(driver.run_due(9), 1);
    assert_eq!(task.join().unwrap(), 7);
}

#[test]
fn wake_is_dropped_with_the_driver_while_handles_remain() {
    let tally = Tally::default();
    let token = tally.token();
    let driver = one_worker().build_driver(move || {
        token.count_run();
    });
    let _handle = driver.unwrap().handle();
    assert_eq!(tally.drops(), 1);
}
