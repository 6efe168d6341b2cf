//! Particular loads that are hard for a timer.
//!
//! Batch cancellation from many threads needs the whole process's bytes, so `tests/memory.rs` has it.

use std::hint::black_box;
use std::sync::{RwLock, mpsc};
use std::time::Duration;
use std::{mem, thread};

use fastrand::Rng;
use tourbillon::{Driver, Handle, Scheduler, Simulation, WhenFull};

use super::limits::{Steps, allowed_bytes, allowed_mean, work_of};
use super::support::*;
use super::virtual_driver::VirtualDriver;
use crate::util::meter;

const BUDGETS: [Duration; 2] = [NOW, us(100)];

/// At least enough tasks that one look at each is more than a step may do.
fn crowd(full: usize) -> usize {
    short_or_full(50_000, full)
}

#[test]
fn cancelling_in_batches_on_a_driver_keeps_memory_flat() {
    const BATCH: usize = 1000;
    let _turn = meter::take_turn();
    let turns: [fn(&mut Driver) -> usize; 2] =
        [|driver| driver.run_due(64), |driver| driver.run_for(NOW)];
    for turn in turns {
        let baseline = heap::thread_bytes();
        let (mut host, mut steps) = (VirtualDriver::new(), Steps::default());
        let mut previous = Vec::new();
        for round in 1..=short_or_full(400, 20_000) {
            let batch = (0..BATCH).map(|_| host.driver.schedule(HOUR, || ()).unwrap());
            for task in mem::replace(&mut previous, batch.collect()) {
                assert!(steps.take("cancel", || task.cancel()));
            }
            assert_eq!(turn(&mut host.driver), 0);
            host.next_wake(&mut steps);

            let held = heap::thread_bytes() - baseline;
            let allowed = allowed_bytes(BATCH) as isize;
            assert!(held <= allowed, "{held} bytes after {round} batches");
        }
        steps.assert_bounded();
    }
}

#[test]
fn restarting_a_timer_during_a_burst_costs_no_more_than_the_burst() {
    let _turn = meter::take_turn();
    let count = crowd(1_000_000);
    let work_with = |restarts: usize| {
        let mut host = VirtualDriver::new();
        let deadline = host.driver.now() + secs(10);
        let timers = Vec::from_iter((0..count).map(|_| host.driver.timer(|| ()).unwrap()));
        assert!(timers.iter().all(|timer| timer.arm_at(deadline)));
        host.sleep_until(deadline);

        let burst = || {
            for timer in timers.iter().rev().take(restarts) {
                assert_eq!(host.driver.run_due(1), 1);
                assert!(timer.disarm() && timer.arm_at(deadline));
            }
            assert_eq!(host.driver.run_due(usize::MAX), count - restarts);
        };
        work_of(burst).1
    };
    let (undisturbed, disturbed) = (work_with(0), work_with(count / 1024));
    assert!(
        disturbed <= undisturbed + undisturbed / 4,
        "{disturbed} units of work, against {undisturbed}"
    );
}

#[test]
fn a_crowd_with_one_deadline_makes_no_long_call_in_a_loop_that_follows_next_wake() {
    let _turn = meter::take_turn();
    let count = crowd(4_000_000);
    for delay in [secs(10), HOUR] {
        let (mut host, mut steps) = (VirtualDriver::new(), Steps::default());
        let deadline = host.driver.now() + delay;
        for _ in 0..count {
            steps.take("schedule", || {
                host.driver.schedule_at(deadline, || ()).unwrap()
            });
        }
        let mut ran = 0;
        while let Some(wake_at) = host.next_wake(&mut steps) {
            host.sleep_until(wake_at);
            ran += steps.take("run_due(64)", || host.driver.run_due(64));
        }
        assert_eq!(ran, count);
        steps.assert_bounded();
    }
}

/// Lets `load` leave a backlog while a driver is away, and works it off within each budget.
/// `check` gets what `load` returned, and the number of runs.
#[track_caller]
fn assert_run_for_keeps_to_its_budget<T>(load: impl Fn(&Handle) -> T, check: impl Fn(T, usize)) {
    for budget in BUDGETS {
        let (mut host, mut steps) = (VirtualDriver::new(), Steps::default());
        let backlog = load(&host.driver);
        host.clock.advance(HOUR);
        let mut ran = host.run_for(budget, &mut steps);
        while host.is_behind(&mut steps) {
            ran += host.run_for(budget, &mut steps);
        }
        check(backlog, ran);
        steps.assert_bounded();
    }
}

#[test]
fn run_for_keeps_to_its_budget_after_scattered_deadlines_have_passed() {
    let _turn = meter::take_turn();
    let count = crowd(2_000_000);
    let load = |handle: &Handle| {
        let mut rng = Rng::with_seed(1);
        for _ in 0..count {
            let delay = secs(10) + ns(rng.u64(..1_000_000_000));
            handle.schedule(delay, || ()).unwrap();
        }
    };
    assert_run_for_keeps_to_its_budget(load, |(), ran| assert_eq!(ran, count));
}

#[test]
fn run_for_keeps_to_its_budget_with_a_crowd_of_due_sleeps() {
    let _turn = meter::take_turn();
    let count = crowd(1_000_000);
    let load = |handle: &Handle| {
        let probe = Probe::default();
        let mut sleeps = Vec::from_iter((0..count).map(|_| handle.sleep(secs(10))));
        assert!(
            sleeps
                .iter_mut()
                .all(|sleep| probe.poll(sleep).is_pending())
        );
        (probe, sleeps)
    };
    assert_run_for_keeps_to_its_budget(load, |(probe, _sleeps), ran| {
        assert_eq!((probe.wakes(), ran), (count, 0));
    });
}

#[test]
fn run_for_keeps_to_its_budget_with_a_queue_of_cancelled_tasks() {
    let _turn = meter::take_turn();
    let load = |handle: &Handle| {
        for _ in 0..crowd(1_000_000) {
            assert!(handle.submit(|| ()).unwrap().cancel());
        }
        handle.execute(|| ()).unwrap();
    };
    assert_run_for_keeps_to_its_budget(load, |(), ran| assert_eq!(ran, 1));
}

#[test]
fn run_for_keeps_to_its_budget_in_a_loop_that_polls_once_a_frame() {
    const FRAME: Duration = ms(16);
    let _turn = meter::take_turn();
    let count = crowd(1_000_000);
    let (mut host, mut steps) = (VirtualDriver::new(), Steps::default());
    let start = host.driver.now();
    for index in 0..count {
        let deadline = start + secs(10) + ms(100) * index as u32 / count as u32;
        host.driver.schedule_at(deadline, || ()).unwrap();
    }
    let mut ran = 0;
    while ran < count {
        assert!(host.driver.now() < start + HOUR, "only {ran} tasks ran");
        host.clock.advance(FRAME);
        ran += host.run_for(us(200), &mut steps);
    }
    steps.assert_bounded();
}

#[test]
fn asking_for_the_next_deadline_before_each_step_costs_about_as_much_as_stepping() {
    const LOOK_AT_EACH_LEVEL: f64 = 40.0;
    let _turn = meter::take_turn();
    let count = short_or_full(2000, 20_000);
    let runs = 2 * count;
    let mean_work = |before_step: fn(&mut Simulation)| {
        let mut sim = Simulation::new();
        for _ in 0..count {
            sim.schedule_at_fixed_rate(SECOND, SECOND, || ()).unwrap();
        }
        let two_periods = || {
            for _ in 0..runs {
                before_step(&mut sim);
                assert!(sim.step());
            }
        };
        work_of(two_periods).1 as f64 / runs as f64
    };
    let alone = mean_work(|_| ());
    let asking = mean_work(|sim| assert!(sim.next_deadline().is_some()));
    assert!(
        asking <= 2.0 * alone + LOOK_AT_EACH_LEVEL,
        "{asking} units of work a step, against {alone}"
    );
}

#[test]
fn discarding_the_oldest_does_not_search_through_queued_periodic_tasks() {
    const SUBMISSIONS: u64 = 100;
    let _turn = meter::take_turn();
    let mean_work = |periodic: usize| {
        let builder = one_worker().when_full(WhenFull::DiscardOldest);
        let scheduler = builder.capacity(periodic + 1).build().unwrap();
        let _gate = block_worker(&scheduler);
        for _ in 0..periodic {
            scheduler.schedule_at_fixed_rate(NOW, HOUR, || ()).unwrap();
        }
        scheduler.execute(|| ()).unwrap();
        // Each queued periodic task is passed once, by the first search that meets it.
        let ((), first) = work_of(|| scheduler.execute(|| ()).unwrap());
        assert!(first <= periodic as u64 + 100, "{first} units of work");

        let mut steps = Steps::default();
        let mut execute = || steps.take("execute", || scheduler.execute(|| ()).unwrap());
        let ((), work) = work_of(|| (0..SUBMISSIONS).for_each(|_| execute()));
        assert_eq!(scheduler.metrics().discarded, SUBMISSIONS + 1);
        steps.assert_bounded();
        work as f64 / SUBMISSIONS as f64
    };
    let count = crowd(100_000);
    let (few, many) = (mean_work(count / 10), mean_work(count));
    assert!(
        many <= allowed_mean(few),
        "{many} units of work an execute, against {few}"
    );
}

/// An epoch collector keeps a record of 2 KB for each thread that has used it, and walks them all
/// now and then. The counter of work cannot see that walk, so this also checks that no
/// record is made.
#[test]
fn parked_threads_that_once_scheduled_a_task_cost_the_others_nothing() {
    let _turn = meter::take_turn();
    let count = short_or_full(400, 4000);
    let scheduler = Scheduler::new(1).unwrap();
    // Too large for a page, of which each thread would keep one.
    let ballast = [0_u8; 300];
    let closure = move || _ = black_box(&ballast);
    let pair = || assert!(scheduler.schedule(HOUR, closure).unwrap().cancel());
    let work_of_pairs = || work_of(|| (0..10_000).for_each(|_| pair())).1;
    let alone = work_of_pairs();

    let parking = RwLock::new(());
    let (bytes_kept, in_company) = thread::scope(|scope| {
        let _closed = parking.write().unwrap();
        let (report, reports) = mpsc::channel();
        let mut bytes_kept = 0;
        for _ in 0..count {
            let (report, pair, parking) = (report.clone(), &pair, &parking);
            let use_once_and_park = move || {
                let before = heap::thread_bytes();
                pair();
                report.send(heap::thread_bytes() - before).unwrap();
                drop(parking.read());
            };
            let builder = thread::Builder::new().stack_size(256 * heap::KIB);
            builder.spawn_scoped(scope, use_once_and_park).unwrap();
            bytes_kept += reports.recv_timeout(PATIENCE).unwrap();
        }
        (bytes_kept, work_of_pairs())
    });

    assert!(
        in_company <= 2 * alone,
        "{in_company} units of work, against {alone}"
    );
    let each = bytes_kept / count as isize;
    assert!(each < heap::KIB as isize, "each thread keeps {each} bytes");
}

#[test]
fn nested_groups_around_a_running_task_are_dropped_in_linear_work() {
    const DEPTH: usize = 10_000;
    let _turn = meter::take_turn();
    let mut sim = Simulation::new();
    let mut groups = vec![sim.group()];
    (1..DEPTH).for_each(|depth| groups.push(groups[depth - 1].group()));
    let (outermost, innermost) = (groups[0].handle(), groups[DEPTH - 1].handle());
    innermost.execute(move || drop(groups)).unwrap();
    let (runs, work) = work_of(|| sim.advance(NOW));
    assert!(runs == 1 && outermost.is_terminated());
    assert!((DEPTH..30 * DEPTH).contains(&(work as usize)), "{work}");
}
