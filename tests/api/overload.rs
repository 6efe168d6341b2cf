//! Promise 16, shedding and `lag`: what holds when there is more to do than there is time for.

use std::pin::pin;
use std::task::{Context, Waker};

use tourbillon::{Limits, Priority, RejectReason, Scheduler, WhenFull};

use crate::support::*;

#[test]
fn a_high_timer_goes_before_a_crowd_that_was_due_earlier() {
    for mut host in Kind::THREADLESS.map(Kind::host) {
        let (low, tally) = (host.with_priority(Priority::Low), Tally::default());
        let deadline = host.now() + ms(300);
        (0..20_000).for_each(|_| drop(low.schedule_at(deadline, tally.task()).unwrap()));
        let (high, seen) = (host.with_priority(Priority::High), tally.clone());
        let urgent = high.schedule_at(deadline + us(1), move || seen.runs());
        host.stall(ms(301));
        assert_eq!(host.finish(urgent.unwrap()).unwrap(), 0);
    }
}

#[test]
fn a_crowd_of_high_timers_is_all_run_before_anything_lower() {
    for mut host in Kind::THREADLESS.map(Kind::host) {
        let (high, tally) = (host.with_priority(Priority::High), Tally::default());
        let seen = tally.clone();
        let normal = host.submit(move || seen.runs()).unwrap();
        (0..2000).for_each(|n| drop(high.schedule(ms(5) + us(n), tally.task()).unwrap()));
        host.stall(ms(8));
        assert_eq!(host.finish(normal).unwrap(), 2000);
    }
}

#[test]
fn a_high_async_timer_goes_before_lower_work_that_was_due_earlier() {
    for mut host in Kind::THREADLESS.map(Kind::host) {
        let high = host.with_priority(Priority::High);
        let mut sleep = pin!(high.sleep(ms(100)));
        let poll = sleep.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_pending());
        let handle = high.clone();
        let sleeping = host.submit(move || handle.metrics().sleeping).unwrap();
        host.stall(ms(100));
        assert_eq!(host.finish(sleeping).unwrap(), 0);
    }
}

/// With every other thread stuck, only the reserved worker can have polled the wheel.
#[test]
fn a_reserved_worker_keeps_high_deadlines_alone() {
    let (hook, stick) = gate();
    let stick = std::sync::Mutex::new(stick);
    let pool = (one_worker().high_priority_workers(1))
        .on_stall(MILLISECOND, move |_| stick.lock().unwrap()());
    let pool = pool.build().unwrap();
    let blocked = block_worker(&pool);
    hook.await_arrival();
    let (high, beats) = (pool.with_priority(Priority::High), Tally::default());
    high.schedule_at_fixed_rate(NOW, MILLISECOND, beats.task())
        .unwrap();
    eventually(|| beats.runs() >= 10);
    start_async_timer(&high, MILLISECOND)();
    // Its own submissions of a lower priority get to the other workers.
    let normal = pool.handle();
    let inner = finish(high.submit(move || normal.submit(|| 42)).unwrap());
    drop((hook, blocked));
    assert_eq!(finish(inner.unwrap().unwrap()).unwrap(), 42);
}

#[test]
fn high_deadlines_are_kept_while_the_reserved_workers_are_busy() {
    let pool = one_worker().high_priority_workers(1).build().unwrap();
    let high = pool.with_priority(Priority::High);
    let ordinary = block_worker(&pool);
    let _reserved = block_worker(&high);
    start_async_timer(&high, MILLISECOND)();
    ordinary.open();
    finish(high.schedule(MILLISECOND, || ()).unwrap()).unwrap();
}

#[test]
fn coalescing_spares_high_tasks_and_lateness_limits() {
    let pool = one_worker().coalesce(HOUR).build().unwrap();
    let high = pool.with_priority(Priority::High);
    finish(high.schedule(MILLISECOND, || ()).unwrap()).unwrap();
    start_async_timer(&high, MILLISECOND)();
    let limited = pool.with_max_lateness(secs(2));
    finish(limited.schedule(MILLISECOND, || ()).unwrap()).unwrap();
}

#[test]
fn cancelled_tasks_of_a_starved_lane_keep_nothing_out() {
    let pool = one_worker().capacity(1000).build().unwrap();
    let _blocked = block_worker(&pool);
    let tenant = pool.with_priority(Priority::Low).group_with_capacity(1);
    assert!((0..66_000).all(|_| tenant.submit(|| ()).unwrap().cancel()));
    assert!(pool.with_priority(Priority::High).execute(|| ()).is_ok());
}

#[test]
fn tasks_that_are_too_late_keep_no_live_one_out() {
    let places = [Limits::new(), Limits::new().max_running(1)];
    for (kind, limits) in Kind::ALL
        .into_iter()
        .flat_map(|kind| places.map(|own| (kind, own)))
    {
        for delay in [NOW, MILLISECOND] {
            let mut host = kind.build(one_worker().capacity(201).when_full(WhenFull::Discard));
            let (_held, group) = (host.hold(), host.group_with(limits));
            let live = group.submit(|| ()).unwrap();
            let (limited, tally) = (group.with_max_lateness(ms(5)), Tally::default());
            (0..200).for_each(|_| drop(limited.schedule(delay, tally.task()).unwrap()));
            host.stall(ms(8));
            (0..200).for_each(|_| drop(host.schedule(HOUR, || ()).unwrap()));
            let metrics = host.metrics();
            assert_eq!((metrics.pending, metrics.discarded), (201, 0));
            eventually(|| host.metrics().expired == 200 && tally.runs_and_drops() == (0, 200));
            assert!(!live.is_finished());
        }
    }
}

#[test]
fn a_queued_task_that_is_moved_too_far_back_keeps_no_live_one_out() {
    let (mut sim, _, start) = simulation();
    let group = sim.group_with_capacity(1);
    sim.stall(secs(5));
    let task = group.with_max_lateness(secs(1)).submit(|| ()).unwrap();
    assert!(group.execute(|| ()).is_err() && task.reschedule_at(start));
    assert!(group.execute(|| ()).is_ok());
    assert_eq!(sim.metrics().expired, 1);
}

#[test]
fn a_task_that_is_moved_too_far_back_is_shed_although_a_search_has_passed_it() {
    for limits in [Limits::new(), Limits::new().max_running(1)] {
        let (mut sim, _, start) = simulation();
        let group = sim.group_with(limits.capacity(2));
        let limited = group.with_max_lateness(SECOND);
        limited.execute(|| ()).unwrap();
        sim.stall(secs(5));
        let passed = limited.submit(|| ()).unwrap();
        assert!(group.execute(|| ()).is_ok() && passed.reschedule_at(start));
        assert!(group.execute(|| ()).is_ok());
        assert_eq!(sim.metrics().expired, 2);
    }
}

#[test]
fn a_full_group_and_a_reserve_shed_too() {
    let (mut sim, _, _) = simulation();
    let group = sim.with_max_lateness(SECOND).group_with_capacity(1);
    let first = group.submit(|| ()).unwrap();
    sim.stall(SECOND);
    assert_eq!(
        group.execute(|| ()).unwrap_err().reason(),
        RejectReason::Full
    );
    sim.stall(NANOSECOND);
    group.execute(|| ()).unwrap();
    assert!(first.join().unwrap_err().is_expired());

    let mut reserve = pin!(group.reserve());
    let mut poll = || {
        reserve
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
    };
    assert!(poll().is_pending());
    sim.stall(secs(2));
    assert!(poll().is_ready());
}

#[test]
fn a_waiter_gets_the_room_of_a_task_that_expires_while_every_worker_is_blocked() {
    let pool = one_worker().capacity(1).build().unwrap();
    let _blocked = block_worker(&pool);
    pool.with_max_lateness(ms(20)).execute(|| ()).unwrap();
    assert!(pool.reserve_blocking(PATIENCE).is_ok());
}

#[test]
fn a_lane_that_starves_keeps_few_expired_tasks() {
    let (mut sim, _, _) = simulation();
    let (clock, tally) = (sim.clock(), Tally::default());
    let hog = move || clock.stall(MILLISECOND);
    sim.schedule_at_fixed_rate(NOW, MILLISECOND, hog).unwrap();
    let starved = sim
        .with_priority(Priority::Low)
        .with_max_lateness(MILLISECOND);
    for _ in 0..1000 {
        (0..20).for_each(|_| starved.execute(tally.task()).unwrap());
        sim.step();
        assert!(sim.metrics().pending < 4000);
    }
    assert_eq!(tally.runs(), 0);
}

#[test]
fn lag_is_the_age_of_the_most_overdue_task_wherever_it_waits() {
    for mut host in every_host() {
        let _held = host.hold();
        let serial = host.group_with(Limits::new().max_running(1));
        let places = [Priority::Low, Priority::High].map(|own| host.with_priority(own));
        host.schedule(HOUR, || ()).unwrap();
        for place in places.iter().chain([&*serial]) {
            assert_eq!(host.lag(), NOW);
            let deadline = host.now() + MILLISECOND;
            let task = place.schedule_at(deadline, || ()).unwrap();
            host.stall(ms(20));
            eventually(|| serial.lag() >= ms(18));
            assert!(host.lag() <= host.now() - deadline + MILLISECOND);
            task.cancel();
        }
    }
}

#[test]
fn lag_finds_an_old_deadline_behind_newer_ones() {
    let (sim, _, start) = simulation();
    let groups = Vec::from_iter((0..100).map(|_| sim.group_with(Limits::new().max_running(1))));
    let mut tasks = Vec::from_iter((0..1000).map(|n| {
        let place = if n % 2 == 0 {
            &*sim
        } else {
            &*groups[n as usize % 100]
        };
        place.schedule_at(start - secs(n + 1), || ()).unwrap()
    }));
    while let Some(oldest) = tasks.pop() {
        assert_eq!(sim.lag(), secs(tasks.len() as u64 + 1));
        oldest.cancel();
    }
    assert_eq!(sim.lag(), NOW);
}

#[test]
fn a_scheduler_that_keeps_up_has_no_lag() {
    let pool = Scheduler::new(1).unwrap();
    finish(pool.schedule(MILLISECOND, || ()).unwrap()).unwrap();
    assert_eq!(pool.lag(), NOW);
}
