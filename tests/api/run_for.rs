//! `Driver::run_for`. What it costs under a large backlog is counted in `tests/cost`.

use std::thread;
use std::time::Instant;

use tourbillon::{Driver, Sleep};

use crate::support::*;

fn driver() -> Driver {
    tolerant().build_driver(|| ()).unwrap()
}

/// An async timer that is due, and calls `on_wake` when the driver gets to it.
fn due_timer(driver: &Driver, on_wake: impl Fn() + Send + Sync + 'static) -> Sleep {
    sleep_calling(driver, driver.now(), on_wake)
}

fn counting(tally: &Tally) -> impl Fn() + Send + Sync + use<> {
    let token = tally.token();
    move || _ = token.count_run()
}

#[track_caller]
fn assert_has_work(driver: &mut Driver) {
    assert!(driver.next_wake().unwrap() <= Instant::now());
}

#[test]
fn it_runs_what_is_due_in_order_and_waits_for_nothing_else() {
    for budget in [HOUR, NEVER] {
        without_hanging(move || {
            let (mut driver, log) = (driver(), Log::default());
            assert_eq!(driver.run_for(budget), 0);
            driver.schedule(HOUR / 2, log.task(0)).unwrap();
            for index in 0..3000 {
                assert!(driver.schedule(ms(1), boom).unwrap().cancel());
                driver.schedule(ms(1), log.task(index)).unwrap();
            }
            thread::sleep(ms(1));
            assert_eq!(driver.run_for(budget), 3000);
            assert_eq!(log.take(), Vec::from_iter(0..3000));
            assert!(driver.next_wake().unwrap() > Instant::now());
        });
    }
}

#[test]
fn it_wakes_async_timers_and_does_not_count_them() {
    let (mut driver, wakes) = (driver(), Tally::default());
    let _sleeps = Vec::from_iter((0..3000).map(|_| due_timer(&driver, counting(&wakes))));
    driver.execute(|| ()).unwrap();
    assert_eq!((driver.run_for(HOUR), wakes.runs()), (1, 3000));
    assert_eq!(driver.next_wake(), None);
}

#[test]
fn it_runs_what_its_tasks_submit_and_keeps_their_panics() {
    let mut driver = driver();
    let handle = driver.handle();
    let outer = driver.submit(move || handle.submit(boom).unwrap()).unwrap();
    assert_eq!(driver.run_for(HOUR), 2);
    assert_eq!(message_of(outer.join().unwrap().join().unwrap_err()), BOOM);
}

#[test]
fn a_zero_budget_makes_progress_and_next_wake_shows_the_rest() {
    const EACH: usize = 100;
    let (mut driver, tally) = (driver(), Tally::default());
    let _sleeps = Vec::from_iter((0..EACH).map(|_| due_timer(&driver, counting(&tally))));
    for _ in 0..EACH {
        driver.execute(tally.task()).unwrap();
    }
    let (mut calls, mut ran) = (0, 0);
    while tally.runs() < 2 * EACH {
        assert_has_work(&mut driver);
        ran += driver.run_for(NOW);
        calls += 1;
        assert!(calls <= 3 * EACH, "{calls} calls ran {tally:?}");
    }
    assert_eq!(ran, EACH);
}

#[test]
fn no_task_starts_after_one_that_has_spent_the_budget() {
    let mut driver = driver();
    for _ in 0..10 {
        driver.execute(|| thread::sleep(ms(2))).unwrap();
    }
    for _ in 0..5 {
        assert!(driver.run_for(ms(1)) <= 1);
        assert_has_work(&mut driver);
    }
}

#[test]
fn no_waker_is_called_after_one_that_has_spent_the_budget() {
    let (mut driver, wakes) = (driver(), Tally::default());
    let _sleeps = [(); 10].map(|()| {
        let count = counting(&wakes);
        due_timer(&driver, move || {
            count();
            thread::sleep(ms(2));
        })
    });
    for calls in 1..=5 {
        assert_eq!(driver.run_for(ms(1)), 0);
        assert!(wakes.runs() <= calls, "{calls} calls woke {wakes:?}");
        assert_has_work(&mut driver);
    }
}

#[test]
fn only_the_budget_ends_a_call_while_a_task_is_always_due() {
    without_hanging(|| {
        let mut driver = driver();
        driver.schedule_at_fixed_rate(NOW, ns(1), || ()).unwrap();
        thread::sleep(ms(1));
        let start = Instant::now();
        driver.run_for(ms(20));
        assert!(start.elapsed() >= ms(20));
        assert_has_work(&mut driver);
    });
}

#[test]
fn a_stream_of_tasks_does_not_starve_a_waker() {
    let (mut driver, wakes) = (driver(), Tally::default());
    driver.schedule_at_fixed_rate(NOW, ns(1), || ()).unwrap();
    let _sleep = due_timer(&driver, counting(&wakes));
    for _ in 0..100 {
        (0..10).for_each(|_| driver.execute(|| ()).unwrap());
        driver.run_for(NOW);
    }
    assert_eq!(wakes.runs(), 1);
}

#[test]
fn a_stream_of_wakers_does_not_starve_a_task() {
    let (mut driver, mut sleeps) = (driver(), Vec::new());
    let tasks = [NOW, ns(1)].map(|delay| driver.schedule(delay, || ()).unwrap());
    thread::sleep(ms(1));
    for _ in 0..100 {
        sleeps.extend((0..10).map(|_| due_timer(&driver, || ())));
        driver.run_for(NOW);
    }
    assert!(tasks.iter().all(|task| task.is_finished()));
}
