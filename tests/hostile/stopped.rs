//! The process is stopped and continued, as by a debugger, a shell or a container runtime.

use std::io::{self, Read};
use std::process::Child;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use fastrand::Rng;
use futures_executor::block_on;
use tourbillon::{MissedRuns, Repeat, RunContext, Scheduler};

use crate::process::supervised;
use crate::support::load::client::Client;
use crate::support::load::target::Target;
use crate::support::load::{delay, witness};
use crate::support::{HOUR, PATIENCE, block_worker, finish, wait_until_idle};

const PAUSE: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_millis(10);

fn stop_this_process() {
    // SAFETY: `raise` has no preconditions.
    assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0);
}

fn signal(child: &Child, signal: libc::c_int) {
    // SAFETY: `kill` has no preconditions. The child has not been reaped, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
}

/// Waits until the child has stopped or ended, and lets it go on after `pause`.
fn resume_after(child: &Child, pause: Duration) {
    // `WNOWAIT` leaves a child that has ended for `Child` to reap.
    let events = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
    // SAFETY: all zeroes is a valid `siginfo_t`, and it outlives the call.
    let status = unsafe { libc::waitid(libc::P_PID, child.id(), &mut mem::zeroed(), events) };
    assert_eq!(status, 0);
    thread::sleep(pause);
    signal(child, libc::SIGCONT);
}

/// Runs a test that calls `stop_this_process` once.
fn paused_once(test: impl FnOnce()) {
    supervised(test, |child| resume_after(child, PAUSE));
}

/// The deadlines of a fixed-rate task, counted from its first, up to a few runs after a pause.
fn deadlines_across_a_pause(policy: MissedRuns) -> Vec<Duration> {
    let scheduler = Scheduler::new(1).unwrap();
    let (report, runs) = mpsc::channel();
    let repeat = Repeat::fixed_rate(PERIOD).missed_runs(policy);
    let body = move |run: &mut RunContext| report.send((run.deadline(), Instant::now())).unwrap();
    scheduler.schedule_repeating(repeat, body).unwrap();
    let next_deadline = || {
        let (deadline, started) = runs.recv_timeout(PATIENCE).unwrap();
        assert!(started >= deadline);
        deadline
    };

    let first = next_deadline();
    stop_this_process();
    let enough = first.elapsed() + 3 * PERIOD;
    let mut deadlines = vec![Duration::ZERO];
    while deadlines.last() < Some(&enough) {
        deadlines.push(next_deadline() - first);
    }
    drop(scheduler);
    deadlines
}

fn gaps(deadlines: &[Duration]) -> impl Iterator<Item = Duration> {
    deadlines.windows(2).map(|pair| pair[1] - pair[0])
}

#[test]
fn burst_makes_up_every_run() {
    paused_once(|| {
        let deadlines = deadlines_across_a_pause(MissedRuns::Burst);
        assert!(gaps(&deadlines).all(|gap| gap == PERIOD), "{deadlines:?}");
    });
}

#[test]
fn skip_drops_the_missed_runs_and_keeps_its_grid() {
    paused_once(|| {
        let deadlines = deadlines_across_a_pause(MissedRuns::Skip);
        assert!(
            gaps(&deadlines).any(|gap| gap >= PAUSE - 2 * PERIOD),
            "{deadlines:?}"
        );
        let on_grid = |gap: Duration| gap >= PERIOD && gap.as_nanos() % PERIOD.as_nanos() == 0;
        assert!(gaps(&deadlines).all(on_grid), "{deadlines:?}");
    });
}

#[test]
fn delay_drops_the_missed_runs() {
    paused_once(|| {
        let deadlines = deadlines_across_a_pause(MissedRuns::Delay);
        assert!(
            gaps(&deadlines).any(|gap| gap >= PAUSE - PERIOD),
            "{deadlines:?}"
        );
        assert!(gaps(&deadlines).all(|gap| gap >= PERIOD), "{deadlines:?}");
    });
}

#[test]
fn tasks_due_in_and_after_a_pause_run_in_order_and_never_early() {
    paused_once(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let origin = Instant::now() + PAUSE / 2;
        let deadlines = (0..100).map(|step| origin + PAUSE * step / 100);
        let schedule = |deadline| {
            (
                deadline,
                scheduler.schedule_at(deadline, Instant::now).unwrap(),
            )
        };
        let tasks: Vec<_> = deadlines.map(schedule).collect();
        let distant = scheduler.schedule(HOUR, || ()).unwrap();
        stop_this_process();

        let mut previous_start = origin;
        for (deadline, task) in tasks {
            let start = finish(task).unwrap();
            assert!(start >= deadline && start >= previous_start);
            previous_start = start;
        }
        assert!(
            distant.remaining().unwrap() <= HOUR - PAUSE,
            "the pause did not count as time"
        );
    });
}

#[test]
fn a_pause_cuts_no_wait_short() {
    paused_once(|| {
        let limit = 2 * PAUSE;
        let scheduler = Scheduler::new(1).unwrap();
        let distant = scheduler.schedule(HOUR, || ()).unwrap();
        let waits: [&(dyn Fn() + Sync); 3] = [
            &|| assert!(!distant.wait_timeout(limit)),
            &|| assert!(!scheduler.await_termination(limit)),
            &|| block_on(scheduler.sleep(limit)).unwrap(),
        ];
        thread::scope(|scope| {
            for wait in waits {
                scope.spawn(move || {
                    let start = Instant::now();
                    wait();
                    assert!(start.elapsed() >= limit);
                });
            }
            scheduler.schedule(PAUSE / 5, stop_this_process).unwrap();
        });
    });
}

/// With the shorter limit the pause outlasts it. With the longer, the pause is over before the limit.
#[test]
fn a_pause_is_not_taken_for_a_stall_and_hides_none() {
    paused_once(|| {
        let limits = [PAUSE * 4 / 5, PAUSE * 6 / 5];
        let watched = limits.map(|limit| {
            let (report, reports) = mpsc::channel();
            let builder = Scheduler::builder().workers(1);
            let builder = builder.on_stall(limit, move |_| _ = report.send(Instant::now()));
            (builder.build().unwrap(), reports)
        });
        let start = Instant::now();
        let _gates = watched.each_ref().map(|(pool, _)| block_worker(pool));
        stop_this_process();
        for ((_, reports), limit) in watched.iter().zip(limits) {
            let lasted = reports.recv_timeout(PATIENCE).unwrap() - start;
            assert!(lasted >= PAUSE + limit * 3 / 4, "{lasted:?} of {limit:?}");
        }
    });
}

#[test]
fn hundreds_of_pauses_under_load_lose_nothing() {
    let work_until_input_closes = || {
        let scheduler = Scheduler::builder()
            .workers(2)
            .on_panic(|_, _| {})
            .build()
            .unwrap();
        let target = Target::roomy(scheduler.handle());
        let working = AtomicBool::new(true);
        thread::scope(|scope| {
            let client = Client::new(Rng::new(), Arc::default());
            let churn = scope.spawn(|| client.churn(&target, 1024, || working.load(Relaxed)));
            stop_this_process();
            io::stdin().read_to_end(&mut Vec::new()).unwrap();
            working.store(false, Relaxed);
            assert!(churn.join().unwrap().get("one-shots completed") > 0);
        });
        wait_until_idle(&scheduler);
        assert_eq!(witness::undropped(), 0);
    };
    supervised(work_until_input_closes, |child| {
        // The child stops itself once, to say that it is ready.
        resume_after(child, Duration::ZERO);
        let mut rng = Rng::new();
        for _ in 0..200 {
            thread::sleep(delay::near(&mut rng));
            signal(child, libc::SIGSTOP);
            resume_after(child, delay::near(&mut rng));
        }
    });
}
