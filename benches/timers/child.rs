//! One run of one workload on one Rust timer, in this process.

use crate::Result;
use crate::adapters::*;
use crate::alarm::early_alarms;
use crate::catalog::{self, Size};
use crate::sample::{EARLY, Sample};
use crate::timer::Timer;
use crate::workloads::{Heartbeat, Timeouts, Urgent, Work, busy, crowd, execute, expire, sleep};

pub fn measure(workload: &str, timer: &str, size: Size) -> Result<Sample> {
    let sample = catalog::workloads(size)
        .into_iter()
        .find(|candidate| candidate.name == workload)
        .zip(
            Timer::NAMED
                .iter()
                .find(|candidate| candidate.name() == timer),
        )
        .and_then(|(workload, &timer)| dispatch(workload.work, timer))
        .ok_or(format!(
            "this program cannot run `{workload}` on `{timer}`; see --help"
        ))?;
    let early = sample.get(EARLY.key).unwrap_or(0.0) + early_alarms() as f64;
    Ok(sample.with(EARLY, early))
}

/// Each arm compiles its own copy of the workload, so no call in a timed loop is indirect.
fn dispatch(work: Work, timer: Timer) -> Option<Sample> {
    Some(match (work, timer) {
        (Work::Timeouts(work), Timer::Tourbillon) => work.run(leak(Tourbillon::new()))?,
        (Work::Timeouts(work @ Timeouts::Hold { timers }), Timer::Preallocated) => {
            work.run(leak(Tourbillon::preallocated(timers)))?
        }
        (Work::Timeouts(work), Timer::Named) => work.run(leak(Tourbillon::new().urgent()))?,
        (Work::Timeouts(work), Timer::Grouped) => work.run(leak(Tourbillon::new().grouped()))?,
        (Work::Timeouts(work), Timer::Heap) => work.run(leak(Heap::new()))?,
        (Work::Timeouts(work), Timer::TokioTask) => work.run(leak(TokioTask::new()))?,
        (Work::Timeouts(work), Timer::TokioSleep) => work.run(leak(TokioSleep::new()))?,
        (Work::Timeouts(work), Timer::Queue) => work.run_alone(leak(OwnQueue::default()))?,
        (Work::Timeouts(work), Timer::Nexus) => work.run_alone(leak(Nexus::new()))?,
        (Work::Timeouts(work), Timer::TokioUtil) => work.run_alone(leak(TokioUtil::new()))?,

        (Work::Guarded(work), Timer::Tourbillon) => work.run(leak(Tourbillon::new())),
        (Work::Guarded(work), Timer::ProcessWide) => work.run(&ProcessTimer),
        (Work::Guarded(work), Timer::TokioSleep) => work.run(&TokioTimeout::Shared),
        #[cfg(tokio_unstable)]
        (Work::Guarded(work), Timer::TokioAlt) => work.run(&TokioTimeout::PerWorker),

        (Work::Lateness(work), Timer::Tourbillon) => work.run(leak(Tourbillon::new())),
        (Work::Lateness(work), Timer::Spinning) => work.run(leak(Tourbillon::spinning())),
        (Work::Lateness(work), Timer::Coalescing) => work.run(leak(Tourbillon::coalescing())),
        (Work::Lateness(work), Timer::Heap) => work.run(leak(Heap::new())),
        (Work::Lateness(work), Timer::TokioTask) => work.run(leak(TokioTask::new())),

        (Work::Shaped(shape, scatter), Timer::Tourbillon) => shape.run(scatter),

        (Work::Ticks(work), Timer::Tourbillon) => work.run(leak(Tourbillon::new())),
        (Work::Ticks(work), Timer::Heap) => work.run(leak(Heap::new())),
        (Work::Ticks(work), Timer::TokioTask) => work.run(leak(TokioTask::new())),

        (Work::Busy { span }, Timer::Tourbillon) => busy(leak(Tourbillon::new()), span),
        (Work::Busy { span }, Timer::Heap) => busy(leak(Heap::new()), span),
        (Work::Busy { span }, Timer::SleepLoop) => busy(&SleepLoop, span),

        (Work::Heartbeat(work), Timer::Tourbillon) => heartbeat(work, Tourbillon::new()),
        (Work::Heartbeat(work), Timer::Reserved) => {
            heartbeat(work, Tourbillon::with_reserved_worker())
        }

        (Work::Urgent(work), Timer::Tourbillon) => {
            let timer = Tourbillon::with_reserved_worker();
            work.run(&timer.background(), &timer.urgent())?
        }
        (Work::Urgent(work), Timer::SleepLoop) => {
            work.run(&Tourbillon::with_reserved_worker().background(), &SleepLoop)?
        }
        (Work::Urgent(work), Timer::Heap) => without_priorities(work, leak(Heap::new()))?,
        (Work::Urgent(work), Timer::TokioTask) => without_priorities(work, leak(TokioTask::new()))?,

        (Work::Tenants(work), Timer::Tourbillon) => {
            let timer = Tourbillon::new();
            work.run(&timer.serial(), &timer.grouped())
        }
        (Work::Serial { tasks, groups }, Timer::Tourbillon) => {
            execute(leak(SerialGroups::new(groups)), tasks)
        }

        (Work::Groups(work), Timer::Tourbillon) => work.run(Tourbillon::new().handle()),

        (Work::Crowd { timers, lead }, Timer::Tourbillon) => crowd(timers, lead),

        (Work::Execute { tasks }, Timer::Tourbillon) => execute(leak(Tourbillon::new()), tasks),
        (Work::Execute { tasks }, Timer::Heap) => execute(leak(Heap::new()), tasks),
        (Work::Execute { tasks }, Timer::TokioTask) => execute(leak(TokioTask::new()), tasks),
        (Work::Execute { tasks }, Timer::Rayon) => execute(leak(Rayon::new()), tasks),

        (Work::Sleep { threads, span }, Timer::Tourbillon) => {
            sleep(leak(Tourbillon::new()), threads, span)
        }
        (Work::Sleep { threads, span }, Timer::TokioSleep) => {
            sleep(leak(TokioSleep::new()), threads, span)
        }

        (
            Work::Expire {
                entries,
                lead,
                span,
            },
            Timer::Queue,
        ) => expire(tourbillon::DelayQueue::new(), entries, lead, span),
        (
            Work::Expire {
                entries,
                lead,
                span,
            },
            Timer::TokioUtil,
        ) => expire(tokio_util::time::DelayQueue::new(), entries, lead, span),

        (Work::Floor { floor, span }, Timer::Bare) => floor.run(span),
        _ => return None,
    })
}

fn heartbeat(work: Heartbeat, timer: Tourbillon) -> Sample {
    work.run(&timer, &timer.urgent())
}

fn without_priorities(work: Urgent, timer: &(impl Fire + Periodic)) -> Option<Sample> {
    work.run_on_any(timer, timer)
}

/// Tearing down millions of timers would only lengthen the run and clutter its profile.
fn leak<T>(timer: T) -> &'static T {
    Box::leak(Box::new(timer))
}
