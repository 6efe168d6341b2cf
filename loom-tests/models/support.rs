//! The runner, and the probes that models watch their tasks with.

use std::cell::Cell;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Once};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use loom::cell::UnsafeCell;
use loom::sync::mpsc;
use tourbillon::model::advance_clock;
pub use tourbillon::model::{explore, stop_exploring};
use tourbillon::{Builder, Driver, Handle, Simulation, TaskHandle};

/// `LOOM_MAX_PREEMPTIONS` overrides it.
const PREEMPTIONS: usize = 2;

thread_local! {
    static BOUND: Cell<usize> = const { Cell::new(PREEMPTIONS) };
    static PANICKED: Cell<bool> = const { Cell::new(false) };
    static LEADER: Cell<Leader> = const { Cell::new(Leader::Here) };
    static HAS_RACED: Cell<bool> = const { Cell::new(false) };
}

/// Which side of a [`race`] runs first in loom's first execution. Loom remembers only the last
/// access to a word, so it overlooks a load that the other side follows with a load and then a
/// write. Exploring from both ends finds those.
#[derive(Clone, Copy, PartialEq)]
enum Leader {
    Here,
    There,
}

/// Explores `model` to the end, and prints how many interleavings that was.
pub fn check(model: impl Fn() + Send + Sync + 'static) {
    // The library contains the panics of tasks and destructors, and would hide loom's among them.
    static WATCH_PANICS: Once = Once::new();
    WATCH_PANICS.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICKED.set(true);
            report(info);
        }));
    });

    let mut loom = loom::model::Builder::new();
    let bound = *loom.preemption_bound.get_or_insert(BOUND.get());
    loom.max_branches = 20_000;
    // With either limit, loom would report success for a model that it had cut short.
    loom.max_duration = None;
    loom.max_permutations = None;

    let (model, executions) = (Arc::new(model), Arc::new(AtomicU64::new(0)));
    for leader in [Leader::Here, Leader::There] {
        LEADER.set(leader);
        let (model, executions) = (model.clone(), executions.clone());
        loom.check(move || {
            executions.fetch_add(1, Relaxed);
            tourbillon::model::begin_execution();
            // Loom's first thread has too small a stack to build a scheduler on.
            let model = model.clone();
            spawn(move || model()).join().unwrap();
            assert!(!PANICKED.get(), "a panic was contained");
        });
        if !HAS_RACED.take() {
            break;
        }
    }

    let executions = executions.load(Relaxed);
    assert!(executions > 2, "the model has no race in it");
    let name = thread::current().name().unwrap_or_default().to_owned();
    // Past the test harness, which would show it only for a failure.
    let line = format!("{name}: {executions} interleavings, at most {bound} preemptions\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// For a model whose sides are too long for more. Either side can still run whole at any point of the other.
pub fn allow_one_preemption() {
    BOUND.set(1);
}

/// Like [`check`], for a model in which a thread inserts into a wheel that another is changing. Each
/// hint that may be stale multiplies its interleavings, so none is, unless `LOOM_STALE_HINTS` is set.
pub fn check_with_fresh_hints(model: impl Fn() + Send + Sync + 'static) {
    let are_fresh = env::var_os("LOOM_STALE_HINTS").is_none();
    check(move || {
        if are_fresh {
            tourbillon::model::keep_hints_fresh();
        }
        model();
    });
}

pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    let builder = loom::thread::Builder::new().stack_size(1 << 16);
    builder.spawn(body).unwrap()
}

/// Runs `there` on a new thread against `here` on this one, and returns both results. What comes
/// after, the thread's exit included, follows one schedule.
pub fn race<A: Send + 'static, B>(
    there: impl FnOnce() -> A + Send + 'static,
    here: impl FnOnce() -> B,
) -> (A, B) {
    HAS_RACED.set(true);
    let ((finish, finished), (release, released)) = (mpsc::channel(), mpsc::channel());
    let thread = spawn(move || {
        finish.send(there()).unwrap();
        released.recv().unwrap()
    });
    if LEADER.get() == Leader::There {
        loom::thread::yield_now();
    }
    let second = here();
    let first = finished.recv().unwrap();
    stop_exploring();
    release.send(()).unwrap();
    thread.join().unwrap();
    (first, second)
}

pub fn ns(nanos: u64) -> Duration {
    Duration::from_nanos(nanos)
}

/// A simulation, and its time 0.
pub fn simulation(builder: Builder) -> (Simulation, Instant) {
    let sim = builder.build_simulation().unwrap();
    let start = sim.now();
    (sim, start)
}

/// A driver, the counter of its `wake` calls, and its time 0.
pub fn driver() -> (Driver, Arc<WakeCount>, Instant) {
    let wakes = WakeCount::new();
    let waker = wakes.clone();
    let driver = Builder::new()
        .build_driver(move || waker.wake_by_ref())
        .unwrap();
    let start = driver.now();
    (driver, wakes, start)
}

/// So many tasks take three chunks, which makes their slot crowded.
pub const CROWD: usize = 5;

/// A simulation with a crowd at 26 ns that is to be sorted at 2 ns, its time 0, and the last task.
pub fn crowd() -> (Simulation, Instant, TaskHandle<()>) {
    let (sim, start) = simulation(Builder::new());
    let [.., last] = [(); CROWD].map(|()| sim.schedule(ns(26), || ()).unwrap());
    (sim, start, last)
}

/// Has the wheel polled at `time`, though nothing is due then.
pub fn request_poll(handle: &Handle, time: Instant) {
    assert!(at(handle, time).cancel());
}

/// Races `act` with one poll of the wheel, which takes and cascades slots but releases nothing.
pub fn race_a_poll<T>(mut driver: Driver, act: impl FnOnce(&Handle) -> T) -> (Driver, T) {
    let handle = driver.handle();
    let ((_, driver), result) = race(move || (driver.next_wake(), driver), || act(&handle));
    (driver, result)
}

/// Moves the clock to `time`, and returns how many tasks a loop then runs.
pub fn run_at(driver: &mut Driver, time: Instant) -> usize {
    advance_clock(time - driver.now());
    driver.run_due(usize::MAX)
}

/// Jumps to `time` with no poll of the wheel on the way, and returns the number of runs.
pub fn jump(sim: &mut Simulation, time: Instant) -> usize {
    sim.stall(time - sim.now());
    sim.advance(Duration::ZERO)
}

/// Schedules a task that fails the model if it runs early.
pub fn at(handle: &Handle, deadline: Instant) -> TaskHandle<()> {
    let clock = handle.clone();
    let task = move || assert!(clock.now() >= deadline, "early");
    handle.schedule_at(deadline, task).unwrap()
}

/// Counts what happens to closures. Its counts are invisible to loom, so they order nothing.
#[derive(Clone, Default)]
pub struct Probe(Arc<Counts>);

#[derive(Default)]
struct Counts {
    runs: AtomicUsize,
    drops: AtomicUsize,
}

/// State that a closure owns. Loom reports any two uses of it that are not ordered.
pub struct Captured(Probe, UnsafeCell<()>);

impl Captured {
    pub fn touch(&self) {
        self.1.with_mut(|_| ());
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        self.touch();
        self.0.0.drops.fetch_add(1, Relaxed);
    }
}

impl Probe {
    pub fn captured(&self) -> Captured {
        Captured(self.clone(), UnsafeCell::new(()))
    }

    pub fn task(&self) -> impl FnMut() + Send + use<> {
        let captured = self.captured();
        move || {
            captured.touch();
            captured.0.0.runs.fetch_add(1, Relaxed);
        }
    }

    pub fn runs(&self) -> usize {
        self.0.runs.load(Relaxed)
    }

    pub fn drops(&self) -> usize {
        self.0.drops.load(Relaxed)
    }
}

/// A waker that counts its calls, and orders nothing.
#[derive(Default)]
pub struct WakeCount(AtomicUsize);

impl WakeCount {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }
}

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}
