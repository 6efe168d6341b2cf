//! A service that is offered more work than it can do, and stays in control.
//!
//! One of its two workers is stuck throughout, and a producer floods the other:
//!
//! - heartbeats have a high priority and a worker of their own, so they stay on time;
//! - the producer waits for room in its group, so nothing is rejected;
//! - jobs that have waited too long expire, instead of running for nobody;
//! - the stuck task is reported by name.
//!
//! `cargo run --release --example overload`

use std::error::Error;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use tourbillon::{Handle, Priority, RejectReason, Repeat, Scheduler, TaskHandle};

const HEARTBEAT: Duration = Duration::from_millis(5);
const STUCK_AFTER: Duration = Duration::from_millis(500);

const JOBS: usize = 1000;
const JOB_TAKES: Duration = Duration::from_millis(5);
/// A full queue is half a second of work, and a job is wanted for only half as long.
const QUEUE: usize = 100;
const STALE_AFTER: Duration = Duration::from_millis(250);

/// For nine heartbeats in ten. It allows for a busy machine, and is still far less than jobs wait.
const ON_TIME: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(60);

/// Submits every job, as fast as there is room. Each gives the time that it waited for a worker.
fn produce(jobs: &Handle) -> Result<Vec<TaskHandle<Duration>>, RejectReason> {
    let submit = |_| {
        let permit = jobs.reserve_blocking(PATIENCE)?;
        assert!(jobs.metrics().pending <= QUEUE);
        let submitted = Instant::now();
        Ok(permit.submit(move || {
            let waited = submitted.elapsed();
            thread::sleep(JOB_TAKES);
            waited
        })?)
    };
    (0..JOBS).map(submit).collect()
}

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100]
}

fn main() -> Result<(), Box<dyn Error>> {
    let (report_stall, stalls) = mpsc::channel();
    let service = Scheduler::builder()
        .workers(2)
        .high_priority_workers(1)
        .on_stall(STUCK_AFTER, move |task| _ = report_stall.send(task.clone()))
        .build()?;

    let (report_beat, beats) = mpsc::channel();
    let urgent = service.named("heartbeat").with_priority(Priority::High);
    let rhythm = Repeat::fixed_rate(HEARTBEAT);
    let heartbeat =
        urgent.schedule_repeating(rhythm, move |run| _ = report_beat.send(run.lateness()))?;

    let (hang_up, silent_peer) = mpsc::channel::<()>();
    let upload = service
        .named("upload")
        .submit(move || _ = silent_peer.recv())?;

    let perishable = service.named("job").with_max_lateness(STALE_AFTER);
    let jobs = perishable.group_with_capacity(QUEUE);
    let start = Instant::now();
    let submitted = produce(&jobs)?;
    let producing = start.elapsed();
    println!(
        "the producer took {producing:.2?}, and left {} jobs queued",
        jobs.metrics().queued
    );

    jobs.shutdown();
    assert!(jobs.await_termination(PATIENCE));
    heartbeat.cancel();
    let mut waits = Vec::new();
    for job in submitted {
        match job.join() {
            Ok(waited) => waits.push(waited),
            Err(error) => assert!(error.is_expired(), "{error}"),
        }
    }
    let (ran, expired) = (waits.len(), JOBS - waits.len());
    let usual_wait = percentile(&mut waits, 50);
    println!("{ran} jobs ran, half of them within {usual_wait:.2?}, and {expired} expired");
    assert!(ran > 0 && expired > 0);
    assert_eq!(jobs.metrics().expired, expired as u64);
    assert_eq!(service.metrics().rejected, 0);
    assert!(producing >= STALE_AFTER, "the producer did not wait");

    let mut lateness = Vec::from_iter(beats);
    let (most, worst) = (
        percentile(&mut lateness, 90),
        percentile(&mut lateness, 100),
    );
    println!(
        "{} heartbeats, 90% within {most:.2?} and all within {worst:.2?}",
        lateness.len()
    );
    assert!(most <= ON_TIME, "the heartbeats were late");

    // A machine that pauses can make other runs stall too.
    let mut reports = iter::from_fn(|| stalls.recv_timeout(PATIENCE).ok());
    let stuck = reports
        .find(|task| task.id() == upload.id())
        .expect("it is reported");
    println!("stuck: {stuck}");
    assert_eq!(stuck.name(), Some("upload"));
    assert!(stuck.running_for() >= Some(STUCK_AFTER));

    drop(hang_up);
    Ok(upload.join()?)
}
