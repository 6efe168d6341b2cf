//! What the scheduler allocates and when it gives it back, seen through a counting allocator.

mod support;

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Handle, RejectReason, Scheduler, Simulation, TaskHandle, Timer};

use support::heap::{self, KIB, MIB};
use support::*;

/// What a live scheduler may keep for reuse.
const CACHE: usize = MIB + MIB / 4;

/// A generous share of the wheel for one timer, whose own cell is 8 bytes.
const CELL: usize = 16;

/// A generous size for a task with a small closure.
const TASK: usize = 160;

/// Enough timers for their cells alone to be about twice the cache.
const CROWD: usize = 300_000;

/// Measures from its creation. The counts are the whole process's, so tests take turns to hold one.
struct Meter {
    bytes: usize,
    allocations: usize,
    _turn: MutexGuard<'static, ()>,
}

impl Meter {
    fn start() -> Meter {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = heap::live_bytes();
        heap::reset_peak();
        let allocations = heap::allocations();
        Meter {
            bytes,
            allocations,
            _turn,
        }
    }

    fn held(&self) -> usize {
        heap::live_bytes().saturating_sub(self.bytes)
    }

    fn allocations(&self) -> usize {
        heap::allocations() - self.allocations
    }

    #[track_caller]
    fn assert_holds_at_most(&self, limit: usize) {
        let held = self.held();
        assert!(held <= limit, "{held} bytes are held, not {limit} or fewer");
    }

    #[track_caller]
    fn assert_peaked_at_most(&self, limit: usize) {
        let peak = heap::peak_bytes().saturating_sub(self.bytes);
        assert!(
            peak <= limit,
            "{peak} bytes were held, not {limit} or fewer"
        );
    }

    /// Gives a scheduler's own threads time to tidy the wheel.
    #[track_caller]
    fn assert_falls_to(&self, limit: usize) {
        let start = Instant::now();
        while self.held() > limit && start.elapsed() < PATIENCE {
            thread::sleep(MILLISECOND);
        }
        self.assert_holds_at_most(limit);
    }
}

/// A closure that holds 1 KiB in the task's own allocation.
fn heavy() -> impl FnMut() + Send + 'static {
    let ballast = [0_u8; KIB];
    move || {
        black_box(&ballast);
    }
}

/// Delays that scatter tasks over many slots and several levels, all an hour or more away.
fn scattered(index: usize) -> Duration {
    HOUR + MILLISECOND * (index as u32 * 7919 % 100_003) * (1 << (index % 12))
}

fn schedule_many(
    handle: &Handle,
    count: usize,
    task: impl Fn(&Handle, usize) -> TaskHandle<()>,
) -> Vec<TaskHandle<()>> {
    (0..count).map(|index| task(handle, index)).collect()
}

fn heavy_in_an_hour(handle: &Handle, _: usize) -> TaskHandle<()> {
    handle.schedule(HOUR, heavy()).unwrap()
}

fn light_and_scattered(handle: &Handle, index: usize) -> TaskHandle<()> {
    handle.schedule(scattered(index), || ()).unwrap()
}

fn cancel_all(tasks: Vec<TaskHandle<()>>) {
    assert!(tasks.into_iter().all(|task| task.cancel()));
}

/// Schedules and cancels 100,000 heavy tasks, and checks that only their cells can be left.
#[track_caller]
fn assert_cancel_frees_tasks_at_once(handle: &Handle, meter: &Meter) {
    const TASKS: usize = 100_000;
    let tasks = schedule_many(handle, TASKS, heavy_in_an_hour);
    assert!(meter.held() >= TASKS * KIB);
    cancel_all(tasks);
    meter.assert_holds_at_most(TASKS * CELL + CACHE);
}

#[test]
fn cancelled_tasks_give_their_memory_back_on_a_simulation() {
    let meter = Meter::start();
    let mut sim = Simulation::new();
    assert_cancel_frees_tasks_at_once(&sim, &meter);

    cancel_all(schedule_many(&sim, CROWD, light_and_scattered));
    sim.advance(MILLISECOND);
    meter.assert_holds_at_most(CACHE);
}

#[test]
fn cancelled_tasks_give_their_memory_back_on_a_scheduler() {
    let meter = Meter::start();
    let scheduler = Scheduler::new(2).unwrap();
    assert_cancel_frees_tasks_at_once(&scheduler, &meter);
    meter.assert_falls_to(CACHE);
}

#[test]
fn cancelled_tasks_give_their_memory_back_with_every_worker_blocked() {
    let meter = Meter::start();
    let scheduler = Scheduler::new(2).unwrap();
    let _blocked = [block_worker(&scheduler), block_worker(&scheduler)];
    assert_cancel_frees_tasks_at_once(&scheduler, &meter);

    cancel_all(schedule_many(&scheduler, CROWD, light_and_scattered));
    meter.assert_falls_to(CACHE);
}

#[test]
fn a_driver_that_follows_its_wake_ups_gets_its_memory_back() {
    let meter = Meter::start();
    let (wake, wakes) = mpsc::sync_channel(1);
    let builder = Scheduler::builder();
    let mut driver = builder
        .build_driver(move || wake.try_send(()).unwrap_or(()))
        .unwrap();
    let tasks = schedule_many(&driver, CROWD, light_and_scattered);
    driver.run_due(usize::MAX);
    wakes.try_iter().count();
    driver.next_wake();

    cancel_all(tasks);
    let mut due = wakes.try_recv().is_ok();
    while due {
        driver.run_due(usize::MAX);
        due = driver
            .next_wake()
            .is_some_and(|wake_at| wake_at <= Instant::now());
    }
    meter.assert_holds_at_most(CACHE);
}

#[test]
fn what_a_cancelled_closure_owns_is_freed_while_its_handle_lives() {
    const TASKS: usize = 10_000;
    let meter = Meter::start();
    let sim = Simulation::new();
    let tasks = schedule_many(&sim, TASKS, |handle, _| {
        let buffer = vec![0_u8; KIB];
        handle.schedule(HOUR, move || drop(buffer)).unwrap()
    });
    assert!(tasks.iter().all(|task| task.cancel()));
    meter.assert_holds_at_most(TASKS * TASK + CACHE);
}

#[test]
fn one_survivor_in_thirty_does_not_pin_the_cells_of_the_rest() {
    const ROUNDS: usize = 30;
    const BATCH: usize = 18_000;
    let meter = Meter::start();
    let mut sim = Simulation::new();
    let one_task = {
        let before = meter.held();
        let _tasks = schedule_many(&sim, BATCH, |sim, _| sim.schedule(HOUR, || ()).unwrap());
        (meter.held() - before) / BATCH
    };
    assert_eq!(sim.advance(HOUR), BATCH);

    for _ in 0..ROUNDS {
        for index in 0..BATCH {
            let task = sim.schedule(HOUR, || ()).unwrap();
            assert!(index % 30 == 0 || task.cancel());
        }
        sim.advance(MILLISECOND);
    }
    // Without compaction each survivor would keep thirty cells.
    let survivors = ROUNDS * BATCH / 30;
    meter.assert_holds_at_most(survivors * (one_task + 3 * CELL) + CACHE);
    assert_eq!(sim.advance(HOUR), survivors);
}

#[test]
fn replacing_timeouts_nonstop_keeps_memory_flat() {
    const WINDOW: usize = 1000;
    let meter = Meter::start();
    let scheduler = Scheduler::new(2).unwrap();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut window =
                    VecDeque::from(schedule_many(&scheduler, WINDOW, heavy_in_an_hour));
                for _ in 0..500_000 {
                    window.push_back(scheduler.schedule(HOUR, || ()).unwrap());
                    assert!(window.pop_front().unwrap().cancel());
                }
            });
        }
    });
    // A million cells would be 8 MiB. The margin is for a timer thread that has to wait for a core.
    meter.assert_peaked_at_most(6 * MIB);
    meter.assert_falls_to(2 * WINDOW * TASK + CACHE);
}

#[test]
fn cancelling_in_batches_from_many_threads_keeps_memory_flat() {
    const THREADS: usize = 32;
    const BATCH: usize = 1000;
    let pairs = short_or_full(2_000_000, 20_000_000);
    let meter = Meter::start();
    let scheduler = Scheduler::new(2).unwrap();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for _ in 0..pairs / (THREADS * BATCH) {
                    let in_an_hour = |handle: &Handle, _| handle.schedule(HOUR, || ()).unwrap();
                    cancel_all(schedule_many(&scheduler, BATCH, in_an_hour));
                }
            });
        }
    });
    meter.assert_peaked_at_most(THREADS * BATCH * (TASK + 4 * CELL) + CACHE);
}

#[test]
fn an_overloaded_scheduler_rejects_the_surplus_and_keeps_memory_flat() {
    const CAPACITY: usize = 1000;
    let meter = Meter::start();
    let scheduler = Scheduler::builder()
        .workers(2)
        .capacity(CAPACITY)
        .build()
        .unwrap();
    let (start, mut accepted, mut rejected) = (Instant::now(), 0, 0);
    while accepted < 50 * CAPACITY {
        assert!(
            start.elapsed() < 4 * PATIENCE,
            "capacity does not come back"
        );
        match scheduler.schedule(10 * MILLISECOND, heavy()) {
            Ok(_) => accepted += 1,
            Err(refused) => {
                assert_eq!(refused.reason(), RejectReason::Full);
                rejected += 1;
            }
        }
    }
    assert_eq!(scheduler.metrics().rejected, rejected);
    meter.assert_peaked_at_most(CAPACITY * (KIB + TASK) + CACHE);
}

#[test]
fn refusing_a_task_keeps_no_memory() {
    let meter = Meter::start();
    let sim = Scheduler::builder()
        .capacity(1000)
        .build_simulation()
        .unwrap();
    let accepted = (0..200_000).filter(|_| sim.schedule(10 * MILLISECOND, heavy()).is_ok());
    assert_eq!(accepted.count(), 1000);
    meter.assert_peaked_at_most(1000 * (KIB + TASK) + CACHE);
}

#[test]
fn a_timer_is_armed_again_without_allocating_a_task() {
    const ARMINGS: u32 = 200_000;
    let patterns: [fn(&Timer, u32) -> bool; 4] = [
        |timer, turn| timer.arm(HOUR + MILLISECOND * turn),
        |timer, turn| timer.arm(2 * HOUR - MILLISECOND * turn),
        |timer, turn| timer.arm(HOUR * (1 + turn % 2 * 100)),
        |timer, _| timer.arm(HOUR) && timer.disarm(),
    ];
    for (index, rearm) in patterns.into_iter().enumerate() {
        let meter = Meter::start();
        let mut sim = Simulation::new();
        let timer = sim.timer(heavy()).unwrap();
        for turn in 0..ARMINGS {
            assert!(rearm(&timer, turn));
            if turn % 1000 == 0 {
                sim.advance(MILLISECOND);
            }
        }
        // Only the wheel may allocate, once for a whole chunk of cells.
        let allocations = meter.allocations();
        assert!(
            allocations < ARMINGS as usize / 10,
            "pattern {index}: {allocations}"
        );
        meter.assert_peaked_at_most(CACHE);
    }
}

#[test]
fn a_timer_and_a_periodic_task_fire_again_and_again_in_flat_memory() {
    const RUNS: usize = 50_000;
    let meter = Meter::start();
    let mut sim = Simulation::new();
    let timer = sim.timer(heavy()).unwrap();
    sim.schedule_at_fixed_rate(MILLISECOND, MILLISECOND, heavy())
        .unwrap();
    for _ in 0..RUNS {
        assert!(timer.arm(MILLISECOND));
        assert_eq!(sim.advance(MILLISECOND), 2);
    }
    meter.assert_peaked_at_most(CACHE);
}

#[test]
fn the_memory_of_a_burst_comes_back_once_it_has_run() {
    const TASKS: usize = 300_000;
    let meter = Meter::start();
    let mut sim = Simulation::new();
    schedule_many(&sim, TASKS, |sim, _| sim.schedule(HOUR, || ()).unwrap());
    assert_eq!(sim.advance(HOUR), TASKS);
    sim.advance(MILLISECOND);
    meter.assert_holds_at_most(CACHE);
}

/// Leaves tasks of every kind and in every state behind.
fn litter(handle: &Handle) -> (Vec<TaskHandle<()>>, Timer) {
    let tasks = schedule_many(handle, 2000, light_and_scattered);
    assert!(tasks.iter().step_by(2).all(|task| task.cancel()));
    assert!(
        tasks
            .iter()
            .skip(1)
            .step_by(4)
            .all(|task| task.reschedule(MILLISECOND))
    );
    handle.execute(heavy()).unwrap();
    handle.schedule(Duration::MAX, heavy()).unwrap();
    handle
        .schedule_at_fixed_rate(Duration::ZERO, MILLISECOND, heavy())
        .unwrap();
    let timer = handle.timer(heavy()).unwrap();
    assert!(timer.arm(HOUR));
    (tasks, timer)
}

#[test]
fn nothing_is_left_after_a_host_and_its_handles_are_dropped() {
    let lifetimes: [fn(); 4] = [
        || {
            let mut sim = Simulation::new();
            let _outlives_the_host = litter(&sim);
            sim.advance(2 * HOUR / 1000);
            drop(sim);
        },
        || {
            let mut driver = Scheduler::builder().build_driver(|| ()).unwrap();
            let _dropped_before_the_host = litter(&driver);
            driver.run_due(10);
        },
        || drop(litter(&Scheduler::new(2).unwrap())),
        || {
            let scheduler = Scheduler::new(2).unwrap();
            let _dropped_before_the_host = litter(&scheduler);
            assert!(!scheduler.shutdown_now().is_empty());
        },
    ];
    for lifetime in lifetimes {
        let meter = Meter::start();
        // On a thread of its own, so that what the library keeps for each thread goes too.
        thread::spawn(move || (0..20).for_each(|_| lifetime()))
            .join()
            .unwrap();
        // The test harness and the process-wide epoch collector account for the margin.
        meter.assert_falls_to(64 * KIB);
    }
}

#[test]
fn asking_a_simulation_for_its_next_deadline_keeps_memory_flat() {
    let meter = Meter::start();
    let mut sim = Simulation::new();
    for _ in 0..600 {
        sim.schedule(HOUR, || ()).unwrap();
    }
    for _ in 0..1000 {
        assert_eq!(sim.next_deadline(), Some(sim.now() + HOUR));
    }
    meter.assert_peaked_at_most(CACHE);
}

/// The memory of a spike, whose tasks `free` gets on a thread of its own that then lives on.
fn assert_spike_comes_back(free: fn(TaskHandle<()>)) {
    let meter = Meter::start();
    let scheduler = Scheduler::new(2).unwrap();
    let (spikes, received) = mpsc::sync_channel::<Vec<TaskHandle<()>>>(0);
    thread::scope(|scope| {
        scope.spawn(move || received.iter().flatten().for_each(free));
        for _ in 0..2 {
            let spike = schedule_many(&scheduler, CROWD / 2, light_and_scattered);
            assert!(meter.held() > 4 * CACHE);
            spikes.send(spike).unwrap();
            meter.assert_falls_to(CACHE);
        }
        drop(spikes);
    });
}

#[test]
fn a_spike_that_another_thread_cancels_comes_back() {
    assert_spike_comes_back(|task| assert!(task.cancel()));
}

#[test]
fn a_spike_that_the_workers_run_and_free_comes_back() {
    assert_spike_comes_back(|task| assert!(task.reschedule(MILLISECOND)));
}

/// The most that one task with a small closure keeps from being freed.
const PAGE: usize = 4 * KIB;

#[test]
#[cfg_attr(tourbillon_asan, ignore = "each task is an allocation of its own")]
fn a_spikes_survivors_pin_a_page_each_and_later_tasks_fill_those() {
    const SURVIVORS: usize = CROWD / 1000;
    let meter = Meter::start();
    let mut sim = Simulation::new();
    let mut spike = schedule_many(&sim, CROWD, |sim, _| sim.schedule(HOUR, || ()).unwrap());
    assert!(meter.held() > 4 * (SURVIVORS * PAGE + CACHE));
    fastrand::Rng::with_seed(1).shuffle(&mut spike);
    let survivors = spike.split_off(CROWD - SURVIVORS);
    cancel_all(spike);
    sim.advance(MILLISECOND);
    meter.assert_holds_at_most(SURVIVORS * PAGE + CACHE);

    // Were they given pages of their own, each would take at least three cells' worth.
    let (held, later) = (meter.held(), 20 * SURVIVORS);
    (0..later).for_each(|_| drop(sim.schedule(HOUR, || ()).unwrap()));
    meter.assert_holds_at_most(held + later * 2 * CELL);

    cancel_all(survivors);
    assert_eq!(sim.advance(2 * HOUR), later);
    sim.advance(MILLISECOND);
    meter.assert_holds_at_most(CACHE);
}

#[test]
fn a_thread_keeps_at_most_two_pages_of_a_size_and_none_once_it_has_ended() {
    const THREADS: usize = 200;
    let meter = Meter::start();
    let sim = Simulation::new();
    let handle = sim.handle();
    // Unarmed timers stay out of the wheel, which has a cache of its own.
    let make_and_free = || drop(Vec::from_iter((0..500).map(|_| handle.timer(|| ()))));
    let kept_by_a_thread = || {
        let before = heap::thread_bytes();
        make_and_free();
        heap::thread_bytes() - before
    };
    thread::scope(|scope| scope.spawn(make_and_free).join().unwrap());
    let held = meter.held();
    for _ in 0..THREADS {
        let kept = thread::scope(|scope| scope.spawn(kept_by_a_thread).join().unwrap());
        assert!(kept <= 2 * PAGE as isize, "it keeps {kept} bytes");
    }
    // The margin is for the test harness.
    meter.assert_holds_at_most(held + THREADS * PAGE / 8);
}

/// Makes groups with three armed timers each, as a server does for its connections.
fn assert_connections_are_small(count: usize) {
    let meter = Meter::start();
    let mut sim = Simulation::new();
    let connections = Vec::from_iter((0..count).map(|_| {
        let group = sim.group();
        let timers = [1, 2, 3].map(|hours| {
            let timer = group.timer(|| ()).unwrap();
            assert!(timer.arm(HOUR * hours));
            timer
        });
        (group, timers)
    }));
    println!("{} bytes for each", meter.held() / count);
    // With `tracing`, every task has room for a span.
    let spans = if cfg!(feature = "tracing") { 3 * 64 } else { 0 };
    meter.assert_holds_at_most(count * (1000 + spans));
    assert_eq!(sim.advance(HOUR), count);
    drop(connections);
    assert_eq!(sim.advance(HOUR * 3), 0);
    meter.assert_holds_at_most(CACHE);
}

#[test]
fn a_group_with_three_timers_takes_under_a_kilobyte() {
    assert_connections_are_small(20_000);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation")]
fn a_million_groups_may_exist() {
    assert_connections_are_small(1_000_000);
}

#[test]
fn a_long_lived_group_keeps_nothing_of_what_has_ended() {
    let meter = Meter::start();
    let mut sim = Simulation::new();
    let group = sim.group_with_capacity(2);
    let mut live_through = |rounds| {
        for _ in 0..rounds {
            let inner = group.group();
            inner.schedule(MILLISECOND, heavy()).unwrap();
            let cancelled = group.schedule(HOUR, heavy()).unwrap();
            let (mut sleep, mut room, mut end) =
                (group.sleep(HOUR), inner.reserve(), group.terminated());
            let _probes = [
                Probe::waiting_on(&mut sleep),
                Probe::waiting_on(&mut room),
                Probe::waiting_on(&mut end),
            ];
            assert!(cancelled.cancel());
            assert_eq!(sim.advance(MILLISECOND), 1);
            group.timer(heavy()).unwrap().arm(HOUR);
        }
    };
    live_through(5000);
    let warm = meter.held();
    live_through(30_000);
    // Less than a pointer for each round.
    meter.assert_holds_at_most(warm + 128 * KIB);
}

#[test]
fn cancelled_tasks_do_not_pile_up_in_the_workers_queue() {
    for kind in Kind::ALL {
        let meter = Meter::start();
        let host = kind.build(one_worker());
        let _blocked = host.hold();
        for _ in 0..100_000 {
            assert!(host.submit(heavy()).unwrap().cancel());
        }
        meter.assert_peaked_at_most(4096 * (KIB + TASK) + CACHE);
    }
}

#[test]
fn a_backlog_that_is_cancelled_gives_its_memory_back_while_every_worker_is_blocked() {
    let meter = Meter::start();
    let scheduler = Scheduler::new(1).unwrap();
    let _blocked = block_worker(&scheduler);
    for delay in [NOW, ms(1)] {
        let backlog = schedule_many(&scheduler, CROWD, |pool, _| {
            pool.schedule(delay, || ()).unwrap()
        });
        eventually(|| scheduler.metrics().queued == CROWD);
        cancel_all(backlog);
        meter.assert_falls_to(CACHE);
    }
}
