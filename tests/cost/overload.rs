//! A seeded search among loads that ask for several times the runs that there is time for.
//!
//! Their tasks have a lateness limit, and the host must shed the excess and no more: long after the
//! first run has been lost, it still spends its time on runs. Beside a slow job they get their turns.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use tourbillon::{Handle, MissedRuns, Priority, Repeat, Scheduler};

use super::handles::limits_of;
use super::host::Host;
use super::limits::Steps;
use super::search::seeds;
use super::shape::{DriverTurn, Turn, one_of};
use super::support::{NOW, ms, us};
use crate::util::meter;

const PERIOD: Duration = ms(1);
/// How long a run takes, and one of the slow job.
const RUN: Duration = us(250);
const SLOW_RUN: Duration = ms(5);

#[derive(Clone, Copy, Debug)]
enum Work {
    OneShots,
    FixedRate(MissedRuns),
    FixedDelay,
    /// At a fixed rate whose period is above the limit, so a task that is too late has no run left.
    Seldom,
}

#[derive(Debug)]
struct Overload {
    seed: u64,
    turn: Turn,
    work: Work,
    /// How many times too much there is of it.
    factor: u32,
    priority: Priority,
    max_lateness: Duration,
    /// The work is spread over so many groups, each with this limit.
    groups: usize,
    max_running: Option<usize>,
    /// A job of the same priority, with no limit, is due again as soon as it has run.
    has_slow_job: bool,
}

impl Overload {
    fn draw(seed: u64) -> Overload {
        let rng = &mut Rng::with_seed(seed);
        let turns = [
            Turn::Driver(DriverTurn::RunDue { limit: 4 }),
            Turn::Driver(DriverTurn::RunFor { budget: us(100) }),
            Turn::Step,
        ];
        let works = [
            Work::OneShots,
            Work::FixedRate(MissedRuns::Burst),
            Work::FixedRate(MissedRuns::Skip),
            Work::FixedRate(MissedRuns::Delay),
            Work::FixedDelay,
            Work::Seldom,
        ];
        // Any 36 seeds in a row have each combination of these three.
        let (work, has_slow_job) = (works[seed as usize % 6], seed / 6 % 2 == 0);
        let (groups, max_running) = match seed / 12 % 3 {
            0 => (rng.usize(..2), None),
            1 => (1, Some(1)),
            _ => (rng.usize(1..8), Some(rng.usize(1..=3))),
        };
        // A limit below the slow job's run could rightly lose every run.
        let limits = [2 * PERIOD, 12 * PERIOD, 30 * PERIOD];
        Overload {
            seed,
            turn: one_of(rng, &turns),
            work,
            factor: one_of(rng, &[2, 5, 20]),
            priority: one_of(rng, &[Priority::Low, Priority::Normal, Priority::High]),
            max_lateness: one_of(rng, &limits[usize::from(has_slow_job)..]),
            groups,
            max_running,
            has_slow_job,
        }
    }

    /// Submits the work for `length` of time, with its deadlines spread evenly.
    fn submit(
        &self,
        handles: &[Handle],
        length: Duration,
        run: impl Fn() + Clone + Send + 'static,
    ) {
        let (start, spacing) = (handles[0].now(), RUN / self.factor);
        let (span, repeat) = match self.work {
            Work::OneShots => (length, None),
            Work::FixedRate(missed) => {
                (PERIOD, Some(Repeat::fixed_rate(PERIOD).missed_runs(missed)))
            }
            Work::Seldom => (40 * PERIOD, Some(Repeat::fixed_rate(40 * PERIOD))),
            Work::FixedDelay => (PERIOD, Some(Repeat::fixed_delay(PERIOD))),
        };
        for (nth, handle) in (1..=span.div_duration_f64(spacing) as u32).zip(handles.iter().cycle())
        {
            let (deadline, run) = (start + spacing * nth, run.clone());
            match repeat {
                None => drop(handle.schedule_at(deadline, run).unwrap()),
                Some(repeat) => {
                    let body = move |_: &mut _| {
                        run();
                        ControlFlow::<()>::Continue(())
                    };
                    drop(
                        handle
                            .schedule_loop(repeat.starting_at(deadline), body)
                            .unwrap(),
                    );
                }
            }
        }
    }
}

/// A closure that takes `time` on the host's clock, and the count of its runs.
fn taking(host: &Host, time: Duration) -> (impl Fn() + Clone + Send + use<>, Arc<AtomicU32>) {
    let (runs, stall) = (Arc::<AtomicU32>::default(), host.staller());
    let counted = runs.clone();
    let run = move || {
        counted.fetch_add(1, Relaxed);
        stall(time);
    };
    (run, runs)
}

fn run_for(host: &mut Host, span: Duration) {
    let (end, steps) = (host.handle().now() + span, &mut Steps::default());
    while host.handle().now() < end {
        let next = host.next_turn(steps).expect("the load goes on");
        host.turn_after(next.saturating_duration_since(host.handle().now()), steps);
    }
}

fn examine(load: &Overload) {
    let host = &mut Host::build(Scheduler::builder(), load.turn);
    let handle = host.handle().with_priority(load.priority);
    let limited = handle.with_max_lateness(load.max_lateness);
    let limits = limits_of(usize::MAX, load.max_running);
    let groups = Vec::from_iter((0..load.groups).map(|_| limited.group_with(limits)));
    let mut handles = Vec::from_iter(groups.iter().map(|group| group.handle()));
    handles.resize(load.groups.max(1), limited);

    let (warm_up, measured) = (2 * load.max_lateness + 20 * PERIOD, 100 * PERIOD);
    let ((run, runs), (slow_run, slow_runs)) = (taking(host, RUN), taking(host, SLOW_RUN));
    load.submit(&handles, 2 * warm_up + measured, run);
    let slow_job = handle.timer_with(move |run| {
        slow_run();
        run.next_in(NOW);
    });
    let _slow_job = slow_job.inspect(|job| assert!(!load.has_slow_job || job.arm(NOW)));
    run_for(host, warm_up);
    let (start, take) = (handle.now(), || {
        [&runs, &slow_runs].map(|runs| runs.swap(0, Relaxed))
    });
    take();
    run_for(host, measured);

    let [runs, slow_runs] = take();
    let busy = (RUN * runs + SLOW_RUN * slow_runs).div_duration_f64(handle.now() - start);
    println!("seed {}: {runs} runs and {slow_runs} slow ones", load.seed);
    assert!(busy >= 0.9, "runs take {busy:.2} of the time, in {load:?}");
    assert!(
        runs + 2 >= slow_runs,
        "{runs} runs beside {slow_runs} slow ones, in {load:?}"
    );
}

#[test]
fn an_overloaded_host_with_lateness_limits_does_the_runs_that_it_has_time_for() {
    let _turn = meter::take_turn();
    seeds(180..216).for_each(|seed| examine(&Overload::draw(seed)));
}
