//! A 1 kHz speed controller on workers that `thread_factory` pins to cores. `around_task` records
//! the lateness of every run in a histogram, which is printed as a chart.
//!
//! `cargo run --release --example control_loop`

use std::error::Error;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use core_affinity::CoreId;
use hdrhistogram::Histogram;
use tourbillon::{Repeat, Scheduler, ThreadSpec};

const PERIOD: Duration = Duration::from_millis(1);
const STEPS: u32 = 2_000;
const TARGET_SPEED: f64 = 100.0;
/// Spinning this long before each deadline costs up to a tenth of a core, and hides most of the
/// time that the operating system takes to wake a thread.
const SPIN: Duration = Duration::from_micros(100);

/// A motor with a 50 ms time constant, under proportional-integral control.
#[derive(Default)]
struct Motor {
    speed: f64,
    error_integral: f64,
}

impl Motor {
    fn step(&mut self, seconds: f64) {
        let error = TARGET_SPEED - self.speed;
        self.error_integral += error * seconds;
        let drive = 2.0 * error + 40.0 * self.error_integral;
        self.speed += (drive - self.speed) * seconds / 0.05;
    }
}

/// Gives each worker a core, and leaves the timer thread free to run on any.
fn spawn_pinned(spec: ThreadSpec, cores: &[CoreId]) -> io::Result<thread::JoinHandle<()>> {
    let core = spec.worker_index().map(|index| cores[index % cores.len()]);
    spec.builder().spawn(move || {
        if core.is_some_and(|core| !core_affinity::set_for_current(core)) {
            eprintln!("{} could not be pinned", spec.name());
        }
        spec.run();
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let cores = core_affinity::get_core_ids().ok_or("cannot list this machine's cores")?;
    let lateness = Arc::new(Mutex::new(Histogram::<u64>::new(3)?));
    let scheduler = Scheduler::builder()
        .workers(2)
        .thread_name("control")
        .thread_factory(move |spec| spawn_pinned(spec, &cores))
        .spin(SPIN)
        .around_task({
            let lateness = lateness.clone();
            move |task| {
                let nanos = task.info().lateness().as_nanos() as u64;
                let recorded = lateness.lock().unwrap().record(nanos);
                recorded.expect("the histogram grows to fit");
                task.run();
            }
        })
        .build()?;

    let first = scheduler.now() + PERIOD;
    let mut motor = Motor::default();
    // By default a fixed rate makes up the runs that it missed, so the model never loses a step.
    let repeat = Repeat::fixed_rate(PERIOD).starting_at(first);
    let control = scheduler.schedule_loop(repeat, move |run| {
        let step = run.index() as u32;
        assert_eq!(run.deadline(), first + PERIOD * step, "the loop drifted");
        assert!(Instant::now() >= run.deadline(), "a run started early");
        motor.step(PERIOD.as_secs_f64());
        if step + 1 < STEPS {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break((motor.speed, core_affinity::get_core_ids()))
    })?;
    let (speed, allowed_cores) = control.join()?;

    let lateness = lateness.lock().unwrap();
    println!("{STEPS} steps in {:.3?}; speed {speed:.3}", first.elapsed());
    print_chart(&lateness);

    assert!((speed - TARGET_SPEED).abs() < 0.01, "it did not settle");
    assert_eq!(lateness.len(), u64::from(STEPS));
    // Generous, because other programs may be using these cores.
    assert!(percentile(&lateness, 50.0) < PERIOD * 20, "it fell behind");
    // Only on Linux does `get_core_ids` give the calling thread's own set.
    if cfg!(target_os = "linux") {
        assert_eq!(allowed_cores.map(|cores| cores.len()), Some(1));
    }
    Ok(())
}

fn percentile(nanos: &Histogram<u64>, percent: f64) -> Duration {
    Duration::from_nanos(nanos.value_at_percentile(percent))
}

fn print_chart(nanos: &Histogram<u64>) {
    const FULL_BAR: u64 = 60;
    println!("\nlateness up to   runs");
    for bucket in nanos.iter_log(1_000, 2.0) {
        let limit = Duration::from_nanos(bucket.value_iterated_to() + 1);
        let runs = bucket.count_since_last_iteration();
        let bar = "#".repeat((runs * FULL_BAR).div_ceil(nanos.len()) as usize);
        println!("{limit:>14?}  {runs:5}  {bar}");
    }
    let [p50, p99, p999, max] = [50.0, 99.0, 99.9, 100.0].map(|p| percentile(nanos, p));
    println!("\np50 {p50:.1?}, p99 {p99:.1?}, p99.9 {p999:.1?}, max {max:.1?}");
}
