//! `Builder::preallocate`: no thread calls the allocator while the tasks fit.

mod support;

use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use tourbillon::{Builder, ConfigError, Handle, Priority, Repeat, Sleep, TaskHandle, Timer};

use support::heap::{self, MIB};
use support::*;

const TASKS: usize = 6000;

/// A thread that has ended a task may hold on to it for a moment, so a batch is a little smaller.
const BATCH: usize = TASKS - 8;

/// The largest result that is promised to fit.
type Output = [u64; 4];

/// A scheduler's threads free what other schedulers have retired, so the tests take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Each rig has its own, since a thread that is exiting may still count.
fn new_counter() -> &'static AtomicUsize {
    static COUNTERS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];
    static USED: AtomicUsize = AtomicUsize::new(0);
    &COUNTERS[USED.fetch_add(1, SeqCst)]
}

/// A host whose threads count their calls of the allocator, as does the thread that made it.
struct Rig {
    host: Host,
    /// One for each priority.
    handles: [Handle; 3],
    calls: &'static AtomicUsize,
    /// Runs and wake-ups that are still to come.
    expected: &'static AtomicUsize,
    probe: Probe,
}

impl Rig {
    fn new(kind: Kind) -> Rig {
        let [calls, expected] = [(); 2].map(|()| new_counter());
        heap::count_calls_in(calls);
        let builder = one_worker().high_priority_workers(1).preallocate(TASKS);
        let builder = builder
            .around_task(|task| _ = task.run())
            .on_stall(HOUR, |_| ());
        let host = kind.build(builder.thread_factory(move |spec| {
            spec.builder().spawn(move || {
                heap::count_calls_in(calls);
                spec.run();
            })
        }));
        let handles = [Priority::Low, Priority::Normal, Priority::High].map(|priority| {
            host.named("load")
                .with_priority(priority)
                .with_max_lateness(DAY)
        });
        let mut rig = Rig {
            host,
            handles,
            calls,
            expected,
            probe: Probe::default(),
        };
        rig.use_every_thread();
        rig
    }

    /// The promise is for threads that have used the scheduler before.
    fn use_every_thread(&mut self) {
        let gates = (self.host.hold()).map(|gate| (gate, block_worker(&self.handles[2])));
        if gates.is_some() {
            start_async_timer(&self.host, ms(1))();
        }
        drop(gates);
        for handle in &self.handles {
            self.host
                .finish(handle.schedule(ms(1), || ()).unwrap())
                .unwrap();
        }
        wait_until_idle(&self.host);
        thread::sleep(A_WHILE);
    }

    /// A closure of 32 bytes that is expected to run `runs` times.
    fn closure(&self, runs: usize) -> impl FnMut() -> Output + Send + use<> {
        let (expected, ballast) = (self.expected, [1_u64; 3]);
        expected.fetch_add(runs, SeqCst);
        let closure = move || {
            expected.fetch_sub(1, SeqCst);
            [black_box(ballast)[0]; 4]
        };
        assert_eq!(size_of_val(&closure).next_multiple_of(8), 32);
        closure
    }

    /// Starts one of each sort in turn, of one priority after another.
    fn start(&self, index: usize, delay: Duration, fate: Fate) -> Started {
        let handle = &self.handles[index / 5 % 3];
        let runs = |count| if fate == Fate::Runs { count } else { 0 };
        match index % 5 {
            0 if delay.is_zero() => {
                let mut run = self.closure(1);
                handle.execute(move || _ = run()).unwrap();
                Started::Detached
            }
            0 | 1 => Started::Task(handle.schedule(delay, self.closure(runs(1))).unwrap()),
            2 => {
                let mut run = self.closure(runs(2));
                let repeat = Repeat::fixed_rate(us(300))
                    .initial_delay(delay)
                    .jitter(us(10));
                let task =
                    handle.schedule_loop(repeat, move |context| match (run(), context.index()) {
                        (_, 0) => ControlFlow::Continue(()),
                        (output, _) => ControlFlow::Break(output),
                    });
                Started::Task(task.unwrap())
            }
            3 => {
                let mut run = self.closure(runs(1));
                let timer = match index % 2 {
                    0 => handle.timer(move || _ = run()).unwrap(),
                    _ => handle.timer_with(move |_| _ = run()).unwrap(),
                };
                assert!(timer.arm(delay));
                Started::Timer(timer)
            }
            _ => {
                let mut sleep = handle.sleep(delay);
                _ = self.probe.poll(&mut sleep);
                Started::Sleep(sleep)
            }
        }
    }

    fn run_all(&mut self, batch: &mut Vec<Started>) {
        let expected = self.expected;
        self.host.run_until(|| expected.load(SeqCst) == 0);
        for started in batch.drain(..) {
            match started {
                Started::Task(task) => assert_eq!(self.host.finish(task).unwrap(), [1; 4]),
                Started::Sleep(sleep) => {
                    let (sleep, probe) = (Mutex::new(sleep), &self.probe);
                    (self.host).run_until(|| probe.poll(&mut *sleep.lock().unwrap()).is_ready());
                }
                Started::Timer(_) | Started::Detached => {}
            }
        }
    }

    /// Gives a host without threads its turn for chores.
    fn turn(&mut self) {
        match &mut self.host {
            Host::Simulation(sim) => _ = sim.advance(ms(1)),
            Host::Driver(driver) => _ = (driver.run_for(HOUR), driver.next_wake()),
            Host::Scheduler(_) => {}
        }
    }

    #[track_caller]
    fn assert_no_calls(&mut self, what: &str, load: impl FnOnce(&mut Rig)) {
        let before = self.calls.load(SeqCst);
        load(self);
        assert_eq!(
            self.calls.load(SeqCst) - before,
            0,
            "allocator calls for {what}"
        );
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Runs,
    IsCancelled,
}

enum Started {
    Detached,
    Task(TaskHandle<Output>),
    Timer(Timer),
    Sleep(Sleep),
}

impl Started {
    fn move_to(&mut self, clock: &Handle, delay: Duration) {
        match self {
            Started::Detached => {}
            Started::Task(task) => assert!(task.reschedule(delay)),
            Started::Timer(timer) => assert!(timer.arm(delay)),
            Started::Sleep(sleep) => sleep.reset(clock.now() + delay),
        }
    }

    fn cancel(self) {
        if let Started::Task(task) = self {
            assert!(task.cancel());
        }
    }
}

type Delays = (&'static str, fn(usize) -> Duration);

const NEAR: [Delays; 3] = [
    ("tasks that are due", |_| NOW),
    ("crowded deadlines", |_| ms(20)),
    ("scattered deadlines", |index| {
        us(index as u64 * 7919 % 50_000)
    }),
];

const FAR: [Delays; 2] = [
    ("crowded far deadlines", |_| HOUR),
    ("deadlines on every level", |index| {
        secs(100) + (ms(1) * (index as u32 * 7919 % 1009)) * (1 << (index % 29))
    }),
];

fn on_every_host(test: impl Fn(&mut Rig, &mut Vec<Started>)) {
    let _turn = take_turn();
    for kind in Kind::ALL {
        test(&mut Rig::new(kind), &mut Vec::with_capacity(BATCH));
    }
}

#[test]
fn scheduling_and_running_call_no_allocator() {
    on_every_host(|rig, batch| {
        for (what, delay) in [NEAR; 2].concat() {
            rig.assert_no_calls(what, |rig| {
                batch.extend((0..BATCH).map(|index| rig.start(index, delay(index), Fate::Runs)));
                rig.run_all(batch);
            });
        }
    });
}

#[test]
fn moving_calls_no_allocator() {
    on_every_host(|rig, batch| {
        for (what, delay) in NEAR {
            rig.assert_no_calls(what, |rig| {
                batch.extend((0..BATCH).map(|index| rig.start(index, YEAR, Fate::Runs)));
                for delay in [FAR[1].1, FAR[0].1]
                    .into_iter()
                    .cycle()
                    .take(6)
                    .chain([delay])
                {
                    rig.turn();
                    for (index, started) in batch.iter_mut().enumerate() {
                        started.move_to(&rig.host, delay(index));
                    }
                }
                rig.run_all(batch);
            });
        }
    });
}

#[test]
fn cancelling_in_batches_calls_no_allocator() {
    on_every_host(|rig, batch| {
        for (what, delay) in FAR {
            rig.assert_no_calls(what, |rig| {
                for round in 0..20 {
                    let indexes = batch.len()..BATCH;
                    batch
                        .extend(indexes.map(|index| {
                            rig.start(index, delay(index + round), Fate::IsCancelled)
                        }));
                    // The survivors leave chunks part used.
                    fastrand::Rng::with_seed(round as u64).shuffle(batch);
                    batch.drain(BATCH / 20..).for_each(Started::cancel);
                    rig.turn();
                }
                batch.drain(..).for_each(Started::cancel);
            });
        }
    });
}

#[test]
fn one_thread_may_allocate_while_another_frees() {
    const ROUNDS: usize = 20;
    on_every_host(|rig, batch| {
        let (shared, baton) = (Mutex::new(mem::take(batch)), Barrier::new(2));
        let (handle, calls) = (rig.host.clone(), rig.calls);
        let made = thread::scope(|scope| {
            scope.spawn(|| {
                assert!(handle.schedule(HOUR, || ()).unwrap().cancel());
                heap::count_calls_in(calls);
                for _ in 0..ROUNDS {
                    baton.wait();
                    shared.lock().unwrap().drain(..).for_each(Started::cancel);
                    baton.wait();
                }
                baton.wait();
            });
            let before = calls.load(SeqCst);
            for round in 0..ROUNDS {
                let start = |index| rig.start(index, FAR[round % 2].1(index), Fate::IsCancelled);
                shared.lock().unwrap().extend((0..BATCH).map(start));
                baton.wait();
                baton.wait();
                rig.turn();
            }
            let made = calls.load(SeqCst) - before;
            baton.wait();
            made
        });
        assert_eq!(made, 0, "allocator calls");
    });
}

#[test]
fn beyond_it_memory_grows_and_comes_back() {
    on_every_host(|rig, _| {
        let (baseline, calls) = (heap::live_bytes(), rig.calls.load(SeqCst));
        let start = |index| rig.start(index, ms(1), Fate::Runs);
        let mut spike = Vec::from_iter((0..10 * TASKS).map(start));
        assert!(heap::live_bytes() > baseline + 3 * MIB);
        // A page holds fewer than 64 tasks.
        assert!(rig.calls.load(SeqCst) > calls + 8 * TASKS / 64);
        rig.run_all(&mut spike);
        drop(spike);
        eventually(|| {
            rig.turn();
            heap::live_bytes() <= baseline + heap::CACHE_ALLOWANCE
        });
        let large = [7_u8; 500];
        assert_eq!(rig.host.call(move || large), large);
    });
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    let _turn = take_turn();
    let wide = [u64::MAX / 512, 1 << 40].map(|tasks| usize::try_from(tasks).unwrap_or(1 << 26));
    for tasks in [usize::MAX].into_iter().chain(wide) {
        let builder = || one_worker().preallocate(tasks);
        let errors = [
            builder().build().err(),
            builder().build_driver(|| ()).err(),
            builder().build_simulation().err(),
        ];
        for error in errors {
            assert!(matches!(error, Some(ConfigError::OutOfMemory(asked)) if asked == tasks));
        }
    }
}

#[test]
fn it_takes_what_its_documentation_says_and_gives_all_of_it_back() {
    let _turn = take_turn();
    for kind in Kind::ALL {
        let bytes = |builder: Builder| {
            let before = heap::live_bytes();
            let host = kind.build(builder);
            let held = heap::live_bytes().saturating_sub(before);
            drop(host);
            heap::assert_within(before, MIB);
            held
        };
        let [few, some, many] =
            [1, 100_000, 200_000].map(|tasks| bytes(one_worker().preallocate(tasks)));
        let per_task = (many - some) / 100_000;
        println!("{few} bytes, and {per_task} for each task");
        let (slots, more_shards) = match kind {
            Kind::Simulation => (MIB + MIB / 4, 0),
            _ => (7 * MIB, if cores() > 2 { 400 } else { 0 }),
        };
        let least = 450 * size_of::<usize>() / 8;
        assert!(few <= slots && (least..=640 + more_shards).contains(&per_task));
    }
}

#[test]
fn a_thread_that_has_used_it_keeps_none_of_it() {
    let _turn = take_turn();
    let before = heap::live_bytes();
    let scheduler = one_worker().preallocate(200_000).build().unwrap();
    let (handle, (idling, mut idle)) = (scheduler.handle(), gate());
    let user = thread::spawn(move || {
        assert!(handle.schedule(HOUR, || ()).unwrap().cancel());
        drop(handle);
        idle();
    });
    idling.await_arrival();
    drop(scheduler);
    heap::assert_within(before, MIB);
    idling.open();
    user.join().unwrap();
}

#[test]
fn a_steady_load_after_a_spike_calls_no_allocator() {
    /// Each keeps a task in the workers' queue, so that the queue is never empty.
    fn chain(handle: Handle, runs: &'static AtomicUsize) {
        runs.fetch_add(1, SeqCst);
        _ = handle.clone().execute(move || chain(handle, runs));
    }
    const RUNS: usize = 20 * TASKS;
    on_every_host(|rig, _| {
        let (runs, gate) = (new_counter(), rig.host.hold());
        (0..TASKS + TASKS / 10).for_each(|_| rig.host.execute(|| ()).unwrap());
        (0..11).for_each(|_| chain(rig.host.clone(), runs));
        drop(gate);
        let run_many = |rig: &mut Rig| {
            let end = runs.load(SeqCst) + RUNS;
            rig.host.run_until(|| runs.load(SeqCst) > end);
        };
        run_many(rig);
        rig.assert_no_calls("a steady load", run_many);
    });
}
