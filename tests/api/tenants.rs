//! Groups that limit how many of their runs are in progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use tourbillon::{
    Group, Handle, InvokeAnyError, Limits, Priority, RejectReason, Scheduler, WhenFull,
};

use crate::support::*;

fn limited(parent: &Handle, runs: usize) -> Group {
    parent.group_with(Limits::new().max_running(runs))
}

/// Counts the runs that are in progress, and keeps the most that it has seen.
#[derive(Clone, Default)]
struct Overlap(Arc<(AtomicUsize, AtomicUsize)>);

impl Overlap {
    fn during(&self, run: impl FnOnce()) {
        let (now, most) = &*self.0;
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        run();
        now.fetch_sub(1, SeqCst);
    }

    fn most(&self) -> usize {
        self.0.1.load(SeqCst)
    }
}

#[test]
fn the_default_limits_nothing_and_zero_runs_are_refused() {
    assert_eq!(Limits::default(), Limits::new());
    assert_ne!(Limits::new().max_running(1), Limits::new().capacity(1));
    let panic = catch_unwind(|| Limits::new().max_running(0)).unwrap_err();
    assert!(
        panic
            .downcast_ref::<&str>()
            .unwrap()
            .contains("max_running")
    );
}

#[test]
fn a_tenant_takes_as_many_workers_as_it_may_and_no_more() {
    let pool = Scheduler::new(4).unwrap();
    let (tenant, tally) = (limited(&pool, 3), Tally::default());
    let blocked = block_workers(&tenant, 3);
    (0..50).for_each(|_| tenant.execute(tally.task()).unwrap());
    assert_eq!(finish(pool.submit(|| 42).unwrap()).unwrap(), 42);
    assert_eq!(tally.runs(), 0);
    assert_eq!((tenant.metrics().queued, pool.metrics().queued), (50, 50));
    assert_eq!(tenant.tasks().len(), 53);
    drop(blocked);
    eventually(|| tally.runs() == 50);
    assert_eq!((tenant.metrics().queued, pool.metrics().queued), (0, 0));
}

#[test]
fn a_serial_group_runs_in_order_on_a_pool() {
    let pool = Scheduler::new(4).unwrap();
    let (serial, overlap, log) = (limited(&pool, 1), Overlap::default(), Log::default());
    let (inner, start) = (serial.group(), pool.now() + ms(200));
    let job = |n: u64| {
        let (overlap, mut note) = (overlap.clone(), log.task(n));
        move || overlap.during(&mut note)
    };
    for n in 0..2000 {
        [&serial, &inner][n as usize % 2].execute(job(n)).unwrap();
    }
    eventually(|| log.count() == 2000);
    let start = start.max(pool.now() + ms(200));
    let timers = (2000..3000).map(|n| serial.schedule_at(start + us(n), job(n)));
    timers.for_each(|timer| drop(timer.unwrap()));
    eventually(|| log.count() == 3000);
    assert!(log.take().into_iter().eq(0..3000));
    assert_eq!(overlap.most(), 1);
}

#[test]
fn nested_limits_all_hold() {
    let pool = Scheduler::builder().workers(5).high_priority_workers(1);
    let pool = pool.build().unwrap();
    let (outer, in_outer) = (limited(&pool, 3), Overlap::default());
    let inners = [1, 2, 4].map(|runs| (limited(&outer, runs), Overlap::default()));
    for n in 0..1500 {
        let (group, in_inner) = &inners[n % 3];
        let (in_inner, in_outer) = (in_inner.clone(), in_outer.clone());
        let priority = [Priority::Low, Priority::Normal, Priority::High][n / 3 % 3];
        let job = move || in_outer.during(|| in_inner.during(thread::yield_now));
        let task = group
            .with_priority(priority)
            .schedule(us(n as u64 % 7 * 100), job);
        if n % 5 == 0 {
            task.unwrap().cancel();
        }
    }
    outer.shutdown();
    assert!(outer.await_termination(PATIENCE));
    assert!(in_outer.most() <= 3 && inners[0].1.most() == 1 && inners[1].1.most() <= 2);
    let metrics = pool.metrics();
    assert_eq!(metrics.completed + metrics.cancelled, 1500);
    assert_eq!((metrics.queued, pool.lag()), (0, NOW));
}

#[test]
fn waiting_tasks_go_by_priority_and_then_in_order() {
    let pool = Scheduler::builder().workers(3).high_priority_workers(1);
    let pool = pool.build().unwrap();
    let (serial, log) = (limited(&pool, 1), Log::default());
    let blocked = block_worker(&serial);
    for (priority, n) in [
        (Priority::Low, 4),
        (Priority::Normal, 2),
        (Priority::High, 0),
    ] {
        let handle = serial.with_priority(priority);
        (n..n + 2).for_each(|n| handle.execute(log.task(n)).unwrap());
    }
    blocked.open();
    eventually(|| log.count() == 6);
    assert_eq!(log.take(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_busy_group_takes_turns_with_the_rest() {
    for mut host in every_host() {
        let (held, log) = (host.hold(), Log::default());
        let (a, b) = (limited(&host, 1), limited(&host, 1));
        (0..3).for_each(|_| a.execute(log.task('a')).unwrap());
        (0..2).for_each(|_| b.execute(log.task('b')).unwrap());
        host.execute(log.task('x')).unwrap();
        drop(held);
        host.run_until(|| log.count() == 6);
        assert_eq!(String::from_iter(log.take()), "abxaba");
    }
}

#[test]
fn a_waiting_task_can_be_cancelled_moved_expired_and_handed_back() {
    let pool = Scheduler::new(2).unwrap();
    let serial = limited(&pool, 1);
    let blocked = block_worker(&serial);
    let [cancelled, moved, kept] = [(); 3].map(|()| serial.submit(|| ()).unwrap());
    let late = serial.with_max_lateness(MILLISECOND).submit(|| ()).unwrap();
    assert!(cancelled.cancel() && moved.reschedule(HOUR));
    assert!(finish(late).unwrap_err().is_expired());
    assert_eq!((serial.metrics().queued, pool.metrics().queued), (1, 1));
    assert!(pool.lag() >= MILLISECOND);
    let returned = Vec::from_iter(serial.shutdown_now().iter().map(|task| task.id()));
    assert_eq!(returned, [kept.id(), moved.id()]);
    assert_eq!((pool.metrics().queued, pool.lag()), (0, NOW));
    blocked.open();
    assert!(serial.await_termination(PATIENCE));
}

#[test]
fn a_turn_passes_any_number_of_cancelled_tasks() {
    for mut host in every_host() {
        let (held, serial, tally) = (host.hold(), limited(&host, 1), Tally::default());
        let first = Vec::from_iter((0..500).map(|_| serial.submit(|| ()).unwrap()));
        (0..600).for_each(|_| serial.execute(tally.task()).unwrap());
        assert!(first.iter().all(|task| task.cancel()));
        assert_eq!(host.metrics().queued, 600);
        drop(held);
        host.run_until(|| tally.runs() == 600);
    }
}

#[test]
fn periodic_tasks_take_turns_and_async_timers_do_not_wait() {
    let pool = Scheduler::new(3).unwrap();
    let (serial, overlap) = (limited(&pool, 1), Overlap::default());
    let tallies = [(); 3].map(|()| Tally::default());
    for tally in &tallies {
        let (overlap, mut count) = (overlap.clone(), tally.task());
        let run = move || overlap.during(&mut count);
        serial.schedule_at_fixed_rate(NOW, us(100), run).unwrap();
    }
    eventually(|| tallies.iter().all(|tally| tally.runs() > 50));
    assert_eq!(overlap.most(), 1);
    let _blocked = block_worker(&serial);
    start_async_timer(&serial, MILLISECOND)();
}

#[test]
fn the_caller_runs_a_task_only_within_the_limit() {
    let pool = Scheduler::builder().workers(1).capacity(1);
    let pool = pool.when_full(WhenFull::CallerRuns).build().unwrap();
    let (outer, idle) = (limited(&pool, 1), limited(&pool, 1));
    let (inner, here) = (limited(&outer, 2), thread::current().id());
    let blocked = block_worker(&outer);
    let filler = pool.schedule(HOUR, || ()).unwrap();
    assert_eq!(
        inner.execute(|| ()).unwrap_err().reason(),
        RejectReason::Full
    );
    assert!(inner.invoke_all([|| ()], None)[0].is_err());
    let again = idle.handle();
    let ran = idle.submit(move || (thread::current().id(), again.execute(|| ()).is_err()));
    assert_eq!(ran.unwrap().join().unwrap(), (here, true));
    filler.cancel();
    blocked.open();
    // No slot was lost on the way.
    assert_eq!(block_workers(&inner, 1).len(), 1);
    finish(idle.submit(|| ()).unwrap()).unwrap();
}

#[test]
fn discarding_takes_the_oldest_task_even_at_a_gate() {
    let pool = Scheduler::builder().workers(1).capacity(3);
    let pool = pool.when_full(WhenFull::DiscardOldest).build().unwrap();
    let serial = limited(&pool, 1);
    let _blocked = block_worker(&serial);
    let oldest = pool.now() - SECOND;
    let handles: [&Handle; 3] = [&serial, &pool, &serial];
    let mut ages = (0..).map(|n| oldest + ms(n));
    let tasks = handles.map(|own| own.schedule_at(ages.next().unwrap(), || ()).unwrap());
    for gone in 1..=3 {
        pool.schedule(HOUR, || ()).unwrap();
        let finished = tasks.each_ref().map(|task| task.is_finished());
        assert_eq!(finished, [0, 1, 2].map(|n| n < gone));
    }
}

#[test]
fn a_serial_run_does_not_wait_for_its_own_group() {
    let pool = Scheduler::new(2).unwrap();
    let serial = pool.group_with(Limits::new().max_running(1).capacity(3));
    let (inner, sibling) = (limited(&serial, 2), limited(&pool, 1));
    let (own, other) = (serial.handle(), sibling.handle());
    let run = inner.submit(move || {
        assert_eq!(other.submit(|| 7).unwrap().join().unwrap(), 7);
        assert!(
            own.invoke_all([|| ()], None)[0]
                .as_ref()
                .unwrap_err()
                .is_cancelled()
        );
        let any = own.invoke_any([|| Ok::<(), ()>(())], None);
        assert!(matches!(any, Err(InvokeAnyError::TimedOut)));
        let [waited, joined, _] = [(); 3].map(|()| own.submit(|| ()).unwrap());
        assert!(!waited.wait_timeout(HOUR));
        assert_eq!(own.reserve_blocking(HOUR).unwrap_err(), RejectReason::Full);
        let panic = catch_unwind(AssertUnwindSafe(|| joined.join())).unwrap_err();
        assert!(
            panic
                .downcast_ref::<String>()
                .unwrap()
                .contains("max_running(1)")
        );
    });
    finish(run.unwrap()).unwrap();
}

#[test]
fn a_drain_finishes_the_waiting_tasks_and_a_stop_frees_them() {
    for mut host in every_host() {
        let (held, tally) = (host.hold(), Tally::default());
        let (kept, dropped) = (limited(&host, 1), limited(&host, 2));
        for group in [&kept, &limited(&dropped, 1), &dropped] {
            (0..10).for_each(|_| group.execute(tally.task()).unwrap());
        }
        drop(dropped);
        assert_eq!((tally.drops(), host.metrics().queued), (20, 10));
        host.shutdown();
        drop(held);
        host.run_to_termination();
        assert_eq!(tally.runs_and_drops(), (10, 30));
    }
}

#[test]
fn an_advance_runs_the_waiting_tasks_that_were_due_within_its_span() {
    let (mut sim, _, start) = simulation();
    let (outer, other, log) = (limited(&sim, 1), limited(&sim, 1), Log::default());
    let inner = limited(&outer, 1);
    for (group, name) in [(&inner, 'a'), (&other, 'b')] {
        for delay in [1, 2, 3, 11] {
            let (clock, mut note) = (sim.clock(), log.task(name));
            let job = move || (note(), clock.stall(secs(20)));
            group.schedule(secs(delay), job).unwrap();
        }
    }
    assert_eq!(sim.advance(secs(10)), 6);
    assert_eq!(String::from_iter(log.take()), "ababab");
    assert_eq!(
        (sim.next_deadline(), sim.lag()),
        (Some(start + secs(11)), secs(110))
    );
    assert_eq!(sim.advance(NOW), 2);
}

/// No other task keeps the lane going, so the outer group's turn has to stand for the inner's tasks.
#[test]
fn an_advance_finds_the_waiting_tasks_of_a_lone_subgroup() {
    let (mut sim, _, _) = simulation();
    let outer = limited(&sim, 1);
    let inner = limited(&outer, 1);
    for delay in [1, 2, 3, 11] {
        let clock = sim.clock();
        (inner.schedule(secs(delay), move || clock.stall(secs(20)))).unwrap();
    }
    assert_eq!(sim.advance(secs(10)), 3);
    assert_eq!(sim.advance(NOW), 1);
}

#[test]
fn an_async_timer_is_woken_after_the_waiting_tasks_that_were_due_before_it() {
    let (mut sim, handle, _) = simulation();
    let (serial, clock) = (limited(&sim, 1), sim.clock());
    serial.execute(move || clock.stall(secs(5))).unwrap();
    serial.execute(|| ()).unwrap();
    let reply = serial.submit(|| 42).unwrap();
    let outcome = sim.block_on(handle.timeout(SECOND, reply));
    assert_eq!(outcome.unwrap().unwrap(), 42);
}
