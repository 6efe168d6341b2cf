//! The operations that wait: futures, `invoke_*`, permits, and periodic tasks and timers followed run by run.
//!
//! A lost wake-up hangs the thread, which the crew reports at the end of the lap.

use std::future;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::task::Poll;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_executor::block_on;
use tourbillon::{InvokeAnyError, JoinError, RejectReason, Repeat, RunContext, TimeoutError};

use crate::stage::{MAX_LATENESS, PERISHABLE, Stage};
use crate::support::load::client::Client;
use crate::support::load::delay;
use crate::support::load::target::Target;
use crate::support::load::witness::{Witness, nanos_in};
use crate::support::{HOUR, PATIENCE, poll_once};

type Operation = fn(&Target, &mut Rng);

const OPERATIONS: [(&str, Operation); 11] = [
    ("waits on sleeps", sleeps),
    ("waits on a timeout", timeout),
    ("waits on an interval", interval),
    ("waits on an awaited task", awaited_task),
    ("waits on invoke_all", invoke_all),
    ("waits on invoke_any", invoke_any),
    ("waits on a periodic task", periodic_runs),
    ("waits on a timer", timer_runs),
    ("waits on a timer that arms itself", self_arming_runs),
    ("waits on tasks that may expire", perishable_tasks),
    ("waits for room", permits),
];

pub fn wait_for_something(client: &mut Client, stage: &Stage) {
    let (name, operation) = client.rng.choice(OPERATIONS).unwrap();
    operation(&stage.pick(&mut client.rng), &mut client.rng);
    client.counts.count(name);
}

#[track_caller]
fn assert_reached(deadline: Instant) {
    let now = Instant::now();
    assert!(deadline <= now, "early by {:?}", deadline - now);
}

#[track_caller]
fn assert_excused(target: &Target, error: &JoinError) {
    match error.reject_reason() {
        Some(reason) => target.assert_may_reject(reason),
        None => assert!(error.is_cancelled() && target.may_cancel(), "{error:?}"),
    }
}

/// Starts some sleeps, resets half of them, and awaits some while it drops the others.
fn sleeps(target: &Target, rng: &mut Rng) {
    let mut started = Vec::new();
    for _ in 0..16 {
        let mut deadline = Instant::now() + delay::brief(rng);
        let mut sleep = target.handle.sleep_until(deadline);
        let _ = poll_once(&mut sleep);
        if rng.bool() {
            sleep.reset(Instant::now() + HOUR);
            deadline = Instant::now() + delay::brief(rng);
            sleep.reset(deadline);
        }
        started.push((deadline, sleep));
    }
    started.sort_by_key(|&(deadline, _)| deadline);
    for (deadline, sleep) in started.into_iter().filter(|_| rng.bool()) {
        match block_on(sleep) {
            Ok(()) => assert_reached(deadline),
            Err(reason) => target.assert_may_reject(reason),
        }
    }
}

fn timeout(target: &Target, rng: &mut Rng) {
    let limit = delay::brief(rng);
    let deadline = Instant::now() + limit;
    match block_on(target.handle.timeout(limit, future::pending::<()>())) {
        Err(TimeoutError::Elapsed) => assert_reached(deadline),
        Err(TimeoutError::Rejected(reason)) => target.assert_may_reject(reason),
        other => panic!("a pending future gave {other:?}"),
    }
}

fn interval(target: &Target, rng: &mut Rng) {
    let (first, period) = (Instant::now(), delay::brief(rng));
    let mut interval = target
        .handle
        .interval(Repeat::fixed_rate(period).starting_at(first));
    for tick in 0..3 {
        match block_on(interval.tick()) {
            Ok(deadline) => {
                assert_eq!(deadline, first + tick * period);
                assert_reached(deadline);
            }
            Err(reason) => return target.assert_may_reject(reason),
        }
    }
}

/// Awaits a task whose result is a witness, or lets its guard cancel it.
fn awaited_task(target: &Target, rng: &mut Rng) {
    let (witness, record) = Witness::new();
    let delay = delay::brief(rng);
    let deadline = nanos_in(delay);
    let scheduled = target.handle.schedule(delay, move || {
        witness.run();
        witness
    });
    let guard = target.accepted(scheduled).map(|task| task.cancel_on_drop());
    match guard.filter(|_| rng.bool()).map(block_on) {
        Some(Ok(_)) => assert_eq!(record.runs(), 1),
        Some(Err(error)) => assert_excused(target, &error),
        None => {}
    }
    record.audit(deadline);
}

/// Closures that each give `result` of their position.
fn numbered<T>(
    count: usize,
    result: impl Fn(usize) -> T + Copy + Send,
) -> Vec<impl FnOnce() -> T + Send> {
    let closure = |position| {
        let (witness, _) = Witness::new();
        move || {
            witness.run();
            result(position)
        }
    };
    (0..count).map(closure).collect()
}

fn invoke_all(target: &Target, rng: &mut Rng) {
    let count = rng.usize(..8);
    let timeout = rng.bool().then(|| delay::brief(rng));
    let start = Instant::now();
    let results = target
        .handle
        .invoke_all(numbered(count, |position| position), timeout);
    let timed_out = timeout.is_some_and(|timeout| start.elapsed() >= timeout);
    assert_eq!(results.len(), count);
    for (position, result) in results.into_iter().enumerate() {
        match result {
            Ok(value) => assert_eq!(value, position),
            Err(error) if timed_out && error.is_cancelled() => {}
            Err(error) => assert_excused(target, &error),
        }
    }
}

fn invoke_any(target: &Target, rng: &mut Rng) {
    let (count, winner) = (rng.usize(..8), rng.usize(..8));
    let timeout = rng.bool().then(|| delay::brief(rng));
    let tasks = numbered(count, move |position| {
        (position == winner).then_some(position).ok_or(())
    });
    let start = Instant::now();
    match target.handle.invoke_any(tasks, timeout) {
        Ok(position) => assert_eq!(position, winner),
        Err(InvokeAnyError::Empty) => assert_eq!(count, 0),
        Err(InvokeAnyError::TimedOut) => assert_reached(start + timeout.unwrap()),
        Err(InvokeAnyError::Join(error)) => assert_excused(target, &error),
        Err(InvokeAnyError::Failed(())) => {
            let may_lose_winner = target.limit.is_some() || target.may_cancel();
            assert!(winner >= count || may_lose_winner, "the success was lost");
        }
        Err(other) => panic!("{other:?}"),
    }
}

/// A closure that reports when each of its runs starts.
fn reporter() -> (impl FnMut() + Send, Receiver<Instant>) {
    let (witness, _) = Witness::new();
    let (report, starts) = mpsc::channel();
    let body = move || {
        witness.run();
        // The receiver leaves when it has seen enough.
        let _ = report.send(Instant::now());
    };
    (body, starts)
}

/// Waits for a reporter's next run. False if the scheduler ended the task, as it was allowed to.
#[track_caller]
fn runs_after(deadline: Instant, starts: &Receiver<Instant>, target: &Target) -> bool {
    let start = starts.recv_timeout(PATIENCE);
    match start {
        Ok(start) => assert!(deadline <= start, "early by {:?}", deadline - start),
        Err(RecvTimeoutError::Disconnected) => assert!(target.may_cancel(), "the task vanished"),
        Err(RecvTimeoutError::Timeout) => panic!("the next run never came"),
    }
    start.is_ok()
}

fn periodic_runs(target: &Target, rng: &mut Rng) {
    let (mut body, starts) = reporter();
    let (first, period, handle) = (Instant::now(), delay::brief(rng), &target.handle);
    let task = match rng.u8(..3) {
        0 => target.accepted(handle.schedule_at_fixed_rate(Duration::ZERO, period, body)),
        1 => target.accepted(handle.schedule_with_fixed_delay(Duration::ZERO, period, body)),
        _ => {
            let repeat = Repeat::fixed_rate(period).starting_at(first);
            target.accepted(handle.schedule_repeating(repeat, move |_: &mut RunContext| body()))
        }
    };
    let Some(task) = task else { return };
    let went_on = (0..3).all(|run| runs_after(first + run * period, &starts, target));
    let cancelled = task.cancel();
    assert!((went_on && cancelled) || target.may_cancel());
    assert!(task.join().unwrap_err().is_cancelled());
}

/// With one thread arming it, each deadline of a timer is known exactly.
fn timer_runs(target: &Target, rng: &mut Rng) {
    let (body, starts) = reporter();
    let Some(timer) = target.accepted(target.handle.timer(body)) else {
        return;
    };
    for _ in 0..3 {
        let deadline = Instant::now() + delay::brief(rng);
        if !(timer.arm(HOUR) && timer.arm_at(deadline) && runs_after(deadline, &starts, target)) {
            return assert!(
                target.handle.is_shutdown(),
                "the timer ended before shutdown"
            );
        }
    }
    assert!(
        starts.try_recv().is_err(),
        "the timer ran without being armed"
    );
}

fn self_arming_runs(target: &Target, rng: &mut Rng) {
    let ((mut body, starts), pause) = (reporter(), delay::brief(rng));
    let timer = target.handle.timer_with(move |run| {
        body();
        if run.index() < 2 {
            run.next_in(pause);
        }
    });
    let Some(timer) = target.accepted(timer) else {
        return;
    };
    let first = Instant::now();
    let went_on =
        timer.arm_at(first) && (0..3).all(|run| runs_after(first + run * pause, &starts, target));
    assert!(went_on || target.handle.is_shutdown());
    assert_eq!(timer.deadline().filter(|_| went_on), None);
}

/// The hooks check that none of these starts too late.
fn perishable_tasks(target: &Target, rng: &mut Rng) {
    let handle = (target.handle.named(PERISHABLE)).with_max_lateness(MAX_LATENESS);
    let ticker = handle.schedule_at_fixed_rate(Duration::ZERO, MAX_LATENESS, reporter().0);
    let _ticker = target.accepted(ticker).map(|task| task.cancel_on_drop());
    let tasks = Vec::from_iter((0..8).filter_map(|_| {
        let ((witness, record), deadline) = (Witness::new(), Instant::now() + delay::brief(rng));
        let task = target.accepted(handle.schedule_at(deadline, move || witness.run()))?;
        Some((task, record, deadline))
    }));
    for (task, record, deadline) in tasks {
        let outcome = task.join();
        match &outcome {
            Ok(_) => {}
            Err(error) if error.is_expired() => assert_reached(deadline + MAX_LATENESS),
            Err(error) => assert_excused(target, error),
        }
        record.audit(0);
        assert_eq!(record.runs(), outcome.is_ok().into());
    }
}

/// Feeds tasks through a narrow group, past waiters that give up.
fn permits(target: &Target, rng: &mut Rng) {
    let capacity = rng.usize(1..=2);
    let group = target.handle.group_with_capacity(capacity);
    let assert_shut_down =
        |reason| assert!(reason == RejectReason::Shutdown && group.is_shutdown());
    let mut tasks = Vec::new();
    for _ in 0..6 {
        let mut quitter = group.reserve();
        drop(poll_once(&mut quitter));
        let mut reserve = group.reserve();
        let early = poll_once(&mut reserve);
        drop(quitter);
        let room = match early {
            Poll::Ready(room) => room,
            Poll::Pending if rng.bool() => block_on(reserve),
            Poll::Pending => {
                drop(reserve);
                group.reserve_blocking(PATIENCE)
            }
        };
        assert!(group.metrics().pending <= capacity);
        let (witness, _) = Witness::new();
        let task =
            room.and_then(|room| Ok(room.schedule(delay::brief(rng), move || witness.run())?));
        tasks.extend(task.map_err(assert_shut_down));
    }
    for error in tasks.into_iter().filter_map(|task| task.join().err()) {
        assert_excused(target, &error);
    }
}
