//! A first look, in three parts: delayed and periodic tasks on a small pool, a thousand tasks on
//! one deadline, and a million timeouts that never fire. It takes about 15 seconds.
//!
//! `cargo run --release --example tour`

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tourbillon::{Repeat, Scheduler, WhenFull};

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    now_later_and_repeatedly()?;
    one_deadline()?;
    cancelled_timeouts()
}

fn now_later_and_repeatedly() -> Outcome {
    println!("Three workers: a task now, one after 2 s, and one after 10 s and then every 3 s");
    let pool = Scheduler::builder()
        .workers(3)
        .thread_name("test-schedule-pool")
        .thread_factory(|spec| {
            // The place to set a priority, an affinity or thread-local state.
            spec.builder().spawn(move || spec.run())
        })
        .when_full(WhenFull::CallerRuns)
        .build()?;

    let start = pool.now();
    pool.execute(move || announce("immediate task", start))?;

    let delay = Duration::from_secs(2);
    let delayed = pool.schedule(delay, move || announce("delayed task", start + delay))?;

    let (ran, runs) = mpsc::channel();
    let repeat = Repeat::fixed_delay(Duration::from_secs(3)).initial_delay(Duration::from_secs(10));
    let periodic = pool.schedule_repeating(repeat, move |run| {
        announce(&format!("periodic run {}", run.index() + 1), run.deadline());
        ran.send(()).expect("the receiver outlives the pool");
    })?;

    delayed.join()?;
    runs.recv()?;
    runs.recv()?;

    // Shutting down cancels the periodic task, so nothing is left to wait for.
    pool.shutdown();
    assert!(pool.await_termination(Duration::from_secs(10)));
    assert!(periodic.join().is_err_and(|error| error.is_cancelled()));
    let completed = pool.metrics().completed;
    assert_eq!(completed, 4);
    println!("  {}  shut down after {completed} runs", time_of_day());
    Ok(())
}

fn one_deadline() -> Outcome {
    const TASKS: usize = 1_000;
    println!("\nFive workers: {TASKS} tasks with one deadline");
    let pool = Scheduler::builder()
        .workers(5)
        .thread_name("burst")
        .build()?;

    let deadline = pool.now() + Duration::from_millis(500);
    let tasks = (0..TASKS)
        .map(|_| pool.schedule_at(deadline, move || (lateness(deadline), thread_name())))
        .collect::<Result<Vec<_>, _>>()?;

    let mut late = Vec::with_capacity(TASKS);
    let mut share = BTreeMap::<String, usize>::new();
    for task in tasks {
        let (by, worker) = task.join()?;
        late.push(by);
        *share.entry(worker).or_default() += 1;
    }
    late.sort_unstable();
    println!(
        "  lateness: first {:.1?}, median {:.1?}, last {:.1?}",
        late[0],
        late[TASKS / 2],
        late[TASKS - 1]
    );
    for (worker, count) in share {
        println!("  {worker} ran {count}");
    }
    Ok(())
}

fn cancelled_timeouts() -> Outcome {
    const TIMEOUTS: u32 = 1_000_000;
    println!("\nOne thread: {TIMEOUTS} timeouts of 60 to 120 s, scheduled and then cancelled");
    let pool = Scheduler::new(2)?;
    let mut timeouts = Vec::with_capacity(TIMEOUTS as usize);
    let report = |verb: &str, took: Duration| {
        let (each, pending) = (took / TIMEOUTS, pool.metrics().pending);
        println!("  {verb} in {took:.1?}, {each:?} each; {pending} pending");
    };

    let start = Instant::now();
    for n in 0..TIMEOUTS {
        let delay = Duration::from_secs(60) + Duration::from_micros(60) * n;
        timeouts.push(pool.schedule(delay, || ())?);
    }
    report("scheduled", start.elapsed());

    let start = Instant::now();
    for timeout in timeouts {
        assert!(timeout.cancel());
    }
    report("cancelled", start.elapsed());

    let metrics = pool.metrics();
    assert_eq!((metrics.pending, metrics.completed), (0, 0));
    assert_eq!(metrics.cancelled, u64::from(TIMEOUTS));
    Ok(())
}

fn announce(what: &str, deadline: Instant) {
    let late = lateness(deadline);
    let (time, worker) = (time_of_day(), thread_name());
    println!("  {time}  {worker}  {what}, {late:.1?} late");
}

fn lateness(deadline: Instant) -> Duration {
    Instant::now()
        .checked_duration_since(deadline)
        .expect("no task starts early")
}

fn thread_name() -> String {
    thread::current().name().unwrap_or("unnamed").to_owned()
}

fn time_of_day() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (secs, millis) = (now.as_secs(), now.subsec_millis());
    let (hour, minute, second) = (secs / 3600 % 24, secs / 60 % 60, secs % 60);
    format!("{hour:02}:{minute:02}:{second:02}.{millis:03} UTC")
}
