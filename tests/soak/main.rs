//! Every operation at once, from more threads than cores, on a long-lived `Scheduler`, a long-lived
//! `Driver` and a succession of short-lived schedulers and groups.
//!
//! Each task must have exactly one ending, drop its closure once, and be neither early nor stuck.
//! The run is cut into laps. After each, every task has been audited and the heap must be back where
//! it was. In every second lap many more threads join in and cancel in batches, and the heap must not
//! outgrow their tasks even while they do.
//!
//! `TOURBILLON_SOAK_SECONDS` sets the length (default 2). `TOURBILLON_SOAK_SEED` (default random)
//! fixes each thread's stream of random choices, though not how the threads interleave. Pass
//! `--nocapture` to see the counts.

#[path = "../support/mod.rs"]
mod support;

mod cancelling;
mod crew;
mod groups;
mod lifecycle;
mod stage;
mod waiting;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{Priority, Scheduler};

use crew::Crew;
use stage::{Hooks, Stage};
use support::heap::{self, MIB};
use support::load::client::{Board, Client};
use support::load::counts::Counts;
use support::load::{delay, witness};
use support::{EventLoop, PATIENCE, cores, setting, wait_until, wait_until_idle};

const FEWEST_LAPS: u32 = 4;
const LONGEST_LAP: Duration = Duration::from_secs(5);

/// Each submitter's unaudited tasks. It bounds the load, and so the memory in use.
const WINDOW: usize = 512;

/// Small, so that `run_due` often leaves due tasks behind.
const RUNS_A_TURN: usize = 16;

/// Far fewer than there are, so that tasks come both from the reserve and from the allocator.
const PREALLOCATED: usize = 256;

#[test]
fn soak() {
    let seed = setting("TOURBILLON_SOAK_SEED").unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(setting("TOURBILLON_SOAK_SECONDS").unwrap_or(2));
    println!("TOURBILLON_SOAK_SEED={seed}, for {length:?}");

    let before = heap::live_bytes();
    let [pool_hooks, driver_hooks] = <[Arc<Hooks>; 2]>::default();
    let builder = Scheduler::builder()
        .workers(2)
        .high_priority_workers(1)
        .preallocate(if seed % 2 == 0 { 0 } else { PREALLOCATED })
        .keep_alive(Duration::from_millis(1));
    let scheduler = pool_hooks.install(builder).build().unwrap();
    let mut event_loop = EventLoop::build(driver_hooks.install(Scheduler::builder()));
    let driver = event_loop.driver.handle();
    let driver_thread = thread::spawn(move || {
        let mut rng = Rng::with_seed(seed);
        while !event_loop.driver.is_terminated() {
            match rng.bool() {
                true => event_loop.turn(RUNS_A_TURN),
                false => event_loop.turn_for(delay::brief(&mut rng)),
            }
        }
    });
    // Threads that raced to make the first `High` handle would each preallocate a wheel for a moment.
    drop(scheduler.with_priority(Priority::High));
    let stage = Stage::new(scheduler.handle(), driver.clone());
    let crews = hire(&Arc::new(stage), Rng::with_seed(seed));

    let laps = FEWEST_LAPS.max(length.div_duration_f64(LONGEST_LAP).ceil() as u32);
    let mut counts = Counts::default();
    let mut baseline = None;
    for lap in 1..=laps {
        let working = if lap % 2 == 0 { &crews } else { &crews[..1] };
        let lap_end = Instant::now() + length / laps;
        heap::reset_peak();
        working.iter().for_each(|crew| crew.start_lap(lap_end));
        for crew in working {
            counts.merge(crew.finish_lap(lap_end));
        }
        wait_until_idle(&scheduler);
        wait_until_idle(&driver);
        wait_until("every closure is dropped", || witness::undropped() == 0);
        pool_hooks.audit(&scheduler);
        driver_hooks.audit(&driver);

        let (live, peak) = (heap::live_bytes(), heap::peak_bytes());
        println!("lap {lap} of {laps}: {live} bytes live, and {peak} at the most");
        let baseline = *baseline.get_or_insert(live);
        heap::assert_within(baseline, heap_allowance());
        let most = baseline + peak_allowance();
        assert!(peak <= most, "{peak} bytes were live, not {most} or fewer");
    }
    crews.into_iter().for_each(Crew::dismiss);
    println!("{counts}pool: {:?}", scheduler.metrics());
    println!("driver: {:?}", driver.metrics());
    driver.shutdown();
    assert!(driver.await_termination(PATIENCE));
    driver_thread.join().unwrap();
    assert!(scheduler.shutdown_timeout(PATIENCE));
    println!("at the end: {} bytes live", heap::live_bytes());
    heap::assert_within(before, heap::CACHE_ALLOWANCE);

    for event in [
        "one-shots completed",
        "one-shots cancelled",
        "periodic runs",
        "timer runs",
        "cancelled in batches",
    ] {
        assert!(counts.get(event) > 0, "the run had no {event}");
    }
}

/// How far the heap may be above its size after the first lap, however long the run: the
/// process-wide cache, and a part-used chunk in each slot of the two long-lived wheels. A long run
/// comes to use most of their slots.
fn heap_allowance() -> usize {
    let shards = (4 * cores()).next_power_of_two().min(64);
    heap::CACHE_ALLOWANCE + 2 * shards * MIB / 2
}

/// The same for the middle of a lap, when the submitters' and the cancellers' tasks are live too.
fn peak_allowance() -> usize {
    heap_allowance() + submitters() * MIB + cancelling::heap_allowance()
}

fn submitters() -> usize {
    cores() + 2
}

/// The threads that work in every lap, and those that cancel in batches.
fn hire(stage: &Arc<Stage>, mut rng: Rng) -> [Crew; 2] {
    let board = Arc::<Board>::default();
    let mut add = |crew: &mut Crew, count, name, step: fn(&mut Client, &Stage)| {
        for _ in 0..count {
            let (stage, client) = (stage.clone(), Client::new(rng.fork(), board.clone()));
            crew.add(name, client, move |client| step(client, &stage));
        }
    };
    let mut crews = <[Crew; 2]>::default();
    let [mixed, batch] = &mut crews;
    add(mixed, submitters(), "submitter", submit_or_interfere);
    add(mixed, 4, "waiter", waiting::wait_for_something);
    add(mixed, 2, "owner", lifecycle::live_and_end);
    add(mixed, 2, "group owner", groups::live_and_end);
    add(
        batch,
        cancelling::threads(),
        "canceller",
        cancelling::cancel_a_batch,
    );
    crews
}

fn submit_or_interfere(client: &mut Client, stage: &Stage) {
    let target = stage.pick(&mut client.rng);
    match client.rng.u16(..1024) {
        0 => stage::resize(&target, client),
        1 => stage::check_tasks(&target, client),
        2..8 => stage::check_capacity(&target),
        8..32 => client.interfere(),
        // A far task would hold up the graceful shutdown of a short-lived scheduler.
        32..128 => {
            let target = stage.pick_long_lived(&mut client.rng);
            client.park(target);
        }
        _ => client.submit(&target),
    }
    client.audit_down_to(WINDOW);
}
