//! Promise 3: deadline order, and the order of submission among equal deadlines.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use tourbillon::{Handle, Simulation, TaskHandle, Timer};

use crate::support::*;

/// The numbers below `count`, in an order that looks random.
fn shuffled(count: u64) -> impl Iterator<Item = u64> {
    const PRIME: u64 = 7919;
    (0..count).map(move |index| index * PRIME % count)
}

#[test]
fn tasks_start_in_deadline_order_at_every_spacing() {
    for spacing in distances().take_while(|&spacing| spacing < 30 * DAY) {
        for pause in [NOW, 300 * spacing, YEAR] {
            let mut sim = Simulation::new();
            let log = Log::default();
            for rank in shuffled(500) {
                sim.schedule(spacing * (rank as u32 + 1), log.task(rank))
                    .unwrap();
            }
            sim.stall(pause);
            sim.advance(100 * YEAR);
            assert!(log.take().into_iter().eq(0..500), "{spacing:?}, {pause:?}");
        }
    }
}

#[test]
fn tasks_start_in_deadline_then_submission_order_on_every_host() {
    for mut host in every_host() {
        let log = Log::default();
        let first = host.now() + ms(200);
        let mut expected = Vec::new();
        for (index, rank) in shuffled(1000).enumerate() {
            let deadline = first + us(rank / 10 * 97);
            host.schedule_at(deadline, log.task((deadline, index)))
                .unwrap();
            // A slow machine may overshoot, and then this task has no promised place.
            if host.now() < deadline {
                expected.push((deadline, index));
            }
        }
        host.run_until(|| log.count() == 1000);
        expected.sort();
        let mut started = log.take();
        started.retain(|task| expected.binary_search(task).is_ok());
        assert_eq!(started, expected);
    }
}

#[test]
fn thousands_of_equal_deadlines_start_in_submission_order() {
    for delay in [ns(1), ms(1), secs(1), DAY, 50 * YEAR] {
        let mut sim = Simulation::new();
        let log = Log::default();
        for index in 0..10_000 {
            sim.schedule(delay, log.task(index)).unwrap();
        }
        sim.advance(delay);
        assert!(log.take().into_iter().eq(0..10_000), "{delay:?}");
    }
}

/// Schedules a batch for one deadline from ever shorter distances, so that the batches start on
/// different levels, and lets `thin_out` cancel among the waiting tasks after each batch.
fn assert_ties_keep_their_order(
    batch: usize,
    approach: fn(&mut Simulation, Duration),
    thin_out: fn(&mut Vec<(usize, TaskHandle<()>)>),
) {
    for target in [ns(1 << 61), ns((1 << 61) - 1), ns(0x1f3d_5b79_7531_eca9)] {
        let mut sim = Simulation::new();
        let (deadline, log) = (sim.now() + target, Log::default());
        let (mut waiting, mut numbers) = (Vec::new(), 0..);
        for distance in distances().rev() {
            let gap = deadline - distance - sim.now();
            approach(&mut sim, gap);
            for number in numbers.by_ref().take(batch) {
                waiting.push((number, sim.schedule_at(deadline, log.task(number)).unwrap()));
            }
            thin_out(&mut waiting);
        }
        sim.advance_to(deadline);
        let survivors = Vec::from_iter(waiting.iter().map(|&(number, _)| number));
        assert_eq!(log.take(), survivors, "{target:?}");
    }
}

const APPROACHES: [fn(&mut Simulation, Duration); 3] = [
    |sim, gap| assert_eq!(sim.advance(gap), 0),
    |sim, gap| sim.stall(gap),
    |sim, gap| {
        assert!(
            sim.next_deadline()
                .is_none_or(|next| next > sim.now() + gap)
        );
        assert_eq!(sim.advance(gap), 0);
    },
];

#[test]
fn equal_deadlines_filed_from_different_distances_keep_their_order() {
    for approach in APPROACHES {
        for batch in [1, 7, 100] {
            assert_ties_keep_their_order(batch, approach, |_| ());
        }
    }
}

#[test]
fn a_moved_task_keeps_its_place_among_equal_deadlines() {
    for old_delay in distances() {
        let mut sim = Simulation::new();
        let log = Log::default();
        let tasks = [old_delay, secs(1), old_delay, secs(1)]
            .into_iter()
            .zip(0..);
        let tasks = tasks.map(|(delay, index)| sim.schedule(delay, log.task(index)).unwrap());
        let tasks = Vec::from_iter(tasks);
        assert!(tasks[2].reschedule(secs(1)) && tasks[0].reschedule(secs(1)));
        sim.advance(secs(1));
        assert_eq!(log.take(), [0, 1, 2, 3], "{old_delay:?}");
    }
}

#[test]
fn a_queued_task_that_is_moved_keeps_its_place_if_it_is_due_when_reached() {
    let mut sim = Simulation::new();
    let log = Log::default();
    let tasks = [0, 1, 2].map(|index| sim.submit(log.task(index)).unwrap());
    assert!(tasks[0].reschedule(ms(2)) && tasks[1].reschedule(ms(1)));
    sim.stall(ms(1));
    sim.advance(ms(1));
    assert_eq!(log.take(), [1, 2, 0]);
}

#[test]
fn equal_deadlines_keep_their_order_with_cancellations_between() {
    for approach in APPROACHES {
        assert_ties_keep_their_order(50, approach, |waiting| {
            waiting.retain(|(number, task)| number % 3 != 0 || !task.cancel());
        });
    }
}

#[test]
fn equal_deadlines_keep_their_order_when_few_survive() {
    for approach in APPROACHES {
        assert_ties_keep_their_order(900, approach, |waiting| {
            waiting.retain(|(number, task)| number % 30 == 0 || !task.cancel());
        });
    }
}

#[test]
fn equal_deadlines_keep_their_order_across_heavy_churn() {
    let mut sim = Simulation::new();
    let (deadline, log) = (sim.now() + HOUR, Log::default());
    for index in 0..40 {
        sim.schedule_at(deadline, log.task(index)).unwrap();
        for _ in 0..5000 {
            assert!(sim.schedule_at(deadline, || ()).unwrap().cancel());
        }
        sim.advance(ms(1));
    }
    sim.advance_to(deadline);
    assert_eq!(log.take(), Vec::from_iter(0..40));
}

#[test]
fn each_thread_keeps_its_own_order_among_equal_deadlines() {
    const THREADS: usize = 6;
    let mut sim = Simulation::new();
    let (handle, log) = (sim.handle(), Log::default());
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (handle, log) = (&handle, &log);
            scope.spawn(move || {
                for index in 0..1000 {
                    let delay = secs(1) + ns(index % 3);
                    handle
                        .schedule(delay, log.task((thread, delay, index)))
                        .unwrap();
                }
            });
        }
    });
    assert_eq!(sim.advance(secs(2)), THREADS * 1000);

    let started = log.take();
    assert!(started.is_sorted_by_key(|&(_, delay, _)| delay));
    for thread in 0..THREADS {
        assert!(started.iter().filter(|run| run.0 == thread).is_sorted());
    }
}

#[test]
fn a_task_scheduled_by_a_task_takes_its_place_in_the_same_tick() {
    let mut sim = Simulation::new();
    let (handle, log) = (sim.handle(), Log::default());
    let (between, tied) = (log.task("between"), log.task("tied, second"));
    sim.schedule(ns(10), move || {
        handle.schedule(ns(2), tied).unwrap();
        handle.schedule(ns(1), between).unwrap();
    })
    .unwrap();
    sim.schedule(ns(12), log.task("tied, first")).unwrap();
    sim.schedule(ns(13), log.task("last")).unwrap();
    sim.advance(ns(13));
    assert_eq!(
        log.take(),
        ["between", "tied, first", "tied, second", "last"]
    );
}

#[test]
fn a_task_that_is_already_due_joins_the_back_of_the_queue() {
    for mut host in every_host() {
        host.run_for(ms(5));
        let (handle, log) = (Handle::clone(&host), Log::default());
        let tasks = log.clone();
        // From inside a task, so that nothing starts before all are queued.
        host.call(move || {
            let now = handle.now();
            handle.execute(tasks.task(0)).unwrap();
            handle.schedule_at(now - ms(1), tasks.task(1)).unwrap();
            handle.submit(tasks.task(2)).unwrap();
            handle.schedule_at(now - ms(4), tasks.task(3)).unwrap();
            handle.schedule(NOW, tasks.task(4)).unwrap();
        });
        host.run_until(|| log.count() == 5);
        assert_eq!(log.take(), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_backlog_behind_a_blocked_worker_keeps_deadline_order() {
    let scheduler = one_worker().build().unwrap();
    let gate = block_worker(&scheduler);
    let log = Log::default();
    let mut last = scheduler.now();
    for index in 0..200 {
        // Each is further away than the one before, so that a slow machine changes nothing.
        let task = scheduler.schedule(ms(20) + us(50 * index), log.task(index));
        last = scheduler.now() + task.unwrap().remaining().unwrap();
    }
    eventually(|| scheduler.now() > last);
    await_release(&scheduler);
    gate.open();
    eventually(|| log.count() == 200);
    assert_eq!(log.take(), Vec::from_iter(0..200));
}

#[test]
fn a_task_that_came_due_in_a_stall_runs_before_one_submitted_after_it() {
    // The larger count is more than a host takes out of the wheel at a time.
    for (kind, overdue) in Kind::THREADLESS
        .into_iter()
        .flat_map(|kind| [(kind, 1), (kind, 3000)])
    {
        let (mut host, log) = (kind.host(), Log::default());
        for index in 0..overdue {
            host.schedule(ms(10), log.task(index)).unwrap();
        }
        host.stall(ms(50));
        host.execute(log.task(overdue)).unwrap();
        host.run_until(|| log.count() > overdue);
        assert!(log.take().is_sorted(), "with {overdue} overdue");
    }
}

#[test]
fn timers_that_arm_each_other_for_the_past_overtake_no_task() {
    for (kind, back) in Kind::ALL
        .into_iter()
        .flat_map(|kind| [NOW, SECOND].map(|back| (kind, back)))
    {
        let mut host = kind.host();
        let (gate, log, past) = (host.hold(), Log::default(), host.now() - back);
        let timers = Arc::new(OnceLock::<[Timer; 2]>::new());
        let pair = [1, 0].map(|other| {
            let (timers, log, clock) = (Arc::downgrade(&timers), log.clone(), host.clone());
            let arm_other = move || {
                log.push("timer");
                let when = if back.is_zero() { clock.now() } else { past };
                if let Some(timers) = timers.upgrade().filter(|_| log.count() < 1000) {
                    timers.get().unwrap()[other].arm_at(when);
                }
            };
            host.timer(arm_other).unwrap()
        });
        let task = host.submit(log.task("task")).unwrap();
        assert!(timers.get_or_init(|| pair)[0].arm_at(past));
        drop(gate);
        host.finish(task).unwrap();
        assert_eq!(log.take()[0], "task");
    }
}

#[test]
fn a_timer_that_is_armed_for_now_goes_before_a_later_submission() {
    for mut host in Kind::THREADLESS.map(Kind::host) {
        let log = Log::default();
        let timers = [0, 2].map(|index| host.timer(log.task(index)).unwrap());
        assert!(timers[0].arm(NOW));
        host.execute(log.task(1)).unwrap();
        assert!(timers[1].arm_at(host.now() - SECOND));
        host.run_until(|| log.count() == 3);
        assert_eq!(log.take(), [0, 1, 2]);
    }
}

#[test]
fn a_crowd_that_came_due_while_a_driver_was_away_goes_before_what_was_submitted_since() {
    const EACH: usize = 3000;
    let (mut host, log) = (Kind::Driver.host(), Log::default());
    for round in 0..2 {
        let deadline = host.now() + ms(200);
        for index in 0..EACH {
            host.schedule_at(deadline, log.task((2 * round, index)))
                .unwrap();
        }
        host.stall(deadline.saturating_duration_since(host.now()));
        (0..EACH).for_each(|index| host.execute(log.task((2 * round + 1, index))).unwrap());
    }
    host.run_until(|| log.count() == 4 * EACH);
    assert!(log.take().is_sorted());
}

#[test]
fn a_place_that_a_moved_task_has_kept_serves_for_one_run() {
    let (mut sim, log) = (Simulation::new(), Log::default());
    let periodic = sim
        .schedule_at_fixed_rate(NOW, ms(1), log.task("periodic"))
        .unwrap();
    assert!(periodic.reschedule(SECOND) && periodic.reschedule(NOW));
    sim.execute(log.task("one-shot")).unwrap();
    assert!(sim.step());
    sim.stall(ms(1));
    sim.advance(NOW);
    assert_eq!(log.take(), ["periodic", "one-shot", "periodic"]);
}
