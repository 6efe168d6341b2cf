//! Names and priorities on derived handles, and the workers that are kept for `High` tasks.

use std::cmp::Reverse;
use std::thread;

use tourbillon::Priority::{self, High, Low, Normal};
use tourbillon::{Handle, RejectReason, Scheduler, TaskStatus, WhenFull};

use crate::support::*;

#[test]
fn priorities_are_ordered_and_the_default_is_normal() {
    assert!(Low < Normal && Normal < High);
    assert_eq!(Priority::default(), Normal);
}

#[test]
fn the_later_setting_of_a_kind_wins_and_the_others_stay() {
    for kind in Kind::ALL {
        let (seen, log) = Log::pair();
        let mut host = kind.build(one_worker().around_task(move |task| {
            log.push((task.info().name(), task.info().priority()));
            task.run();
        }));
        let first = host.named("first").with_priority(Low);
        let group = first.group();
        let cases = [
            (first.named("second"), (Some("second"), Low)),
            (first.with_priority(High), (Some("first"), High)),
            (first.with_max_lateness(HOUR), (Some("first"), Low)),
            (group.handle(), (Some("first"), Low)),
            (first, (Some("first"), Low)),
            (Handle::clone(&host), (None, Normal)),
        ];
        for (handle, expected) in cases {
            let tally = Tally::default();
            handle.execute(tally.task()).unwrap();
            handle.schedule(us(1), tally.task()).unwrap();
            let timer = handle.timer(tally.task()).unwrap();
            timer.arm(NOW);
            let periodic = handle.schedule_at_fixed_rate(NOW, HOUR, tally.task());
            host.run_until(|| tally.runs() == 4);
            periodic.unwrap().cancel();
            assert_eq!(seen.take(), [expected; 4]);
        }
    }
}

#[test]
fn invoked_closures_carry_the_name() {
    for kind in Kind::ALL {
        let (seen, log) = Log::pair();
        let host = kind.build(one_worker().around_task(move |task| {
            log.push(task.info().name());
            task.run();
        }));
        host.named("batch").invoke_all([|| ()], None);
        assert_eq!(seen.take(), [Some("batch")]);
    }
}

#[test]
fn the_highest_priority_goes_first_and_each_keeps_its_order() {
    for mut host in every_host() {
        let (log, gate) = (Log::default(), host.hold());
        let submitted = Vec::from_iter([Low, High, Normal].repeat(200).into_iter().zip(0..));
        for &(priority, index) in &submitted {
            let handle = host.with_priority(priority);
            handle.execute(log.task((priority, index))).unwrap();
        }
        drop(gate);
        host.run_until(|| log.count() == submitted.len());
        let mut expected = submitted;
        expected.sort_by_key(|&(priority, _)| Reverse(priority));
        assert_eq!(log.take(), expected);
    }
}

#[test]
fn a_timer_that_has_come_due_overtakes_queued_work_of_a_lower_priority() {
    for mut host in every_host() {
        let (log, gate) = (Log::default(), host.hold());
        (0..100).for_each(|_| host.execute(log.task(Normal)).unwrap());
        for priority in [Low, High] {
            let handle = host.with_priority(priority);
            handle.schedule(ms(1), log.task(priority)).unwrap();
        }
        host.stall(ms(2));
        if let Some(gate) = gate {
            await_release(&host);
            gate.open();
        }
        host.run_until(|| log.count() == 102);
        let order = log.take();
        assert_eq!((order[0], order[101]), (High, Low));
    }
}

#[test]
fn a_simulation_takes_the_highest_of_all_that_are_due() {
    let (mut sim, log) = (simulation().0, Log::default());
    for _ in 0..20_000 {
        sim.schedule(SECOND, log.task(Normal)).unwrap();
    }
    let urgent = sim.with_priority(High);
    urgent.schedule(SECOND, log.task(High)).unwrap();
    sim.step();
    assert_eq!(log.take(), [High]);
}

#[test]
fn a_periodic_task_that_is_behind_keeps_its_priority() {
    let (mut sim, log) = (simulation().0, Log::default());
    sim.execute(log.task(Normal)).unwrap();
    let beats = sim.with_priority(High);
    (beats.schedule_at_fixed_rate(SECOND, SECOND, log.task(High))).unwrap();
    sim.stall(secs(5));
    sim.advance(NOW);
    assert_eq!(log.take(), [High, High, High, High, High, Normal]);
}

#[test]
fn discard_oldest_takes_from_the_lowest_priority_and_never_from_above() {
    for kind in Kind::ALL {
        let host = kind.build(one_worker().capacity(4).when_full(WhenFull::DiscardOldest));
        let _gate = host.hold();
        let submit = |priority| host.with_priority(priority).submit(|| ());
        let tasks = [High, Normal, Low, Low].map(|priority| submit(priority).unwrap());
        let discarded = || (tasks.each_ref()).map(|task| task.status() == TaskStatus::Cancelled);

        submit(High).unwrap();
        assert_eq!(discarded(), [false, false, true, false]);
        submit(High).unwrap();
        assert_eq!(refusal(submit(Low)), Some(RejectReason::Full));
        assert_eq!(discarded(), [false, false, true, true]);
        submit(High).unwrap();
        assert_eq!(refusal(submit(Normal)), Some(RejectReason::Full));
        assert_eq!(discarded(), [false, true, true, true]);
        submit(High).unwrap();
        assert_eq!(discarded(), [true; 4]);
    }
}

#[test]
fn high_tasks_run_while_every_other_worker_is_stuck() {
    let pool = one_worker().high_priority_workers(1).build().unwrap();
    let (_gate, urgent) = (block_worker(&pool), pool.with_priority(High));
    let others = [Low, Normal].map(|own| pool.with_priority(own).submit(|| ()).unwrap());
    for delay in [NOW, us(1), ms(1)].repeat(30) {
        let deadline = pool.now() + delay;
        let task = urgent.schedule_at(deadline, read_clock(&pool)).unwrap();
        assert!(finish(task).unwrap() >= deadline);
    }
    let beats = Tally::default();
    (urgent.schedule_at_fixed_rate(NOW, ms(1), beats.task())).unwrap();
    eventually(|| beats.runs() >= 20);
    assert!(others.iter().all(|task| !task.is_finished()));
}

#[test]
fn ordinary_workers_take_high_tasks_too() {
    let pool = one_worker().high_priority_workers(2).build().unwrap();
    let _gates = block_workers(&pool.with_priority(High), 3);
    assert_eq!(pool.metrics().running, 3);
}

#[test]
fn the_settings_for_workers_leave_out_those_for_high_priority() {
    let threads = ThreadCounter::default();
    let builder = threads.builder().workers(1).high_priority_workers(2);
    let pool = builder.lazy_start(true).keep_alive(ms(1)).build().unwrap();
    assert_eq!((threads.live_workers(), pool.metrics().workers), (2, 0));

    finish(pool.submit(|| ()).unwrap()).unwrap();
    pool.set_workers(3).unwrap();
    pool.set_workers(1).unwrap();
    eventually(|| pool.metrics().workers == 0 && threads.live_workers() == 2);
    thread::sleep(A_WHILE);
    assert_eq!(threads.live_workers(), 2);
    drop(pool);
    assert_eq!(threads.live(), 0);
}

#[test]
fn their_indexes_count_from_4096_and_there_may_be_no_more_than_that() {
    let (indexes, log) = Log::pair();
    let builder = one_worker().thread_factory(move |spec| {
        log.push(spec.worker_index());
        spec.builder().spawn(move || spec.run())
    });
    drop(builder.high_priority_workers(2).build().unwrap());
    let mut indexes = Vec::from_iter(indexes.take().into_iter().flatten());
    indexes.sort_unstable();
    assert_eq!(indexes, [0, 4096, 4097]);
    assert!(one_worker().high_priority_workers(4097).build().is_err());
}

#[test]
fn a_host_without_threads_ignores_them() {
    for kind in Kind::THREADLESS {
        let threads = ThreadCounter::default();
        let mut host = kind.build(threads.builder().high_priority_workers(2));
        let task = host.with_priority(High).submit(|| thread::current().id());
        assert_eq!(host.finish(task.unwrap()).unwrap(), thread::current().id());
        assert_eq!(threads.started(), 0);
    }
}

#[test]
fn a_graceful_shutdown_keeps_them_for_the_high_tasks_that_remain() {
    let pool = Scheduler::builder().workers(1).high_priority_workers(1);
    let pool = pool.build().unwrap();
    let gate = block_worker(&pool);
    let task = pool.with_priority(High).schedule(ms(20), || 7).unwrap();
    pool.shutdown();
    assert_eq!(finish(task).unwrap(), 7);
    gate.open();
    assert!(pool.await_termination(PATIENCE));
}
