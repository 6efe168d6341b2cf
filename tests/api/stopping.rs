//! What outlasts a shutdown, and how soon a stop takes hold.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use tourbillon::{Group, Handle, Repeat, Scheduler, TaskHandle, TaskStatus, stop_requested};

use crate::support::*;

/// Succeeds at its fourth attempt, of which the first is due.
fn retry(handle: &Handle) -> TaskHandle<u64> {
    let attempts = Repeat::fixed_delay(ms(1)).initial_delay(NOW);
    let retry = handle.schedule_loop(attempts.run_after_shutdown(true), |run| {
        assert!(!stop_requested());
        run.next_in(ms(1 << run.index()));
        match run.index() {
            3 => ControlFlow::Break(run.index()),
            _ => ControlFlow::Continue(()),
        }
    });
    retry.unwrap()
}

#[test]
fn a_retry_finishes_in_a_drain_that_stops_the_heartbeats() {
    for (kind, is_group) in Kind::ALL
        .into_iter()
        .flat_map(|kind| [(kind, false), (kind, true)])
    {
        let mut host = kind.build(one_worker().run_delayed_after_shutdown(false));
        let (gate, group) = (host.hold(), host.group());
        let scope = if is_group {
            group.handle()
        } else {
            host.clone()
        };
        let heartbeat = scope.schedule_at_fixed_rate(NOW, ms(1), boom).unwrap();
        let retry = retry(&scope);
        scope.shutdown();
        assert_eq!(heartbeat.status(), TaskStatus::Cancelled);
        drop(gate);
        assert_eq!(host.finish(retry).unwrap(), 3);
        host.run_until(|| scope.is_terminated());
    }
}

#[test]
fn a_task_can_opt_out_of_the_builders_run_periodic_after_shutdown() {
    let builder = one_worker().run_periodic_after_shutdown(true);
    let sim = builder.build_simulation().unwrap();
    let hourly = Repeat::fixed_rate(HOUR);
    let tasks = [hourly, hourly.run_after_shutdown(false)]
        .map(|repeat| sim.schedule_repeating(repeat, |_| ()).unwrap());
    sim.shutdown();
    let expected = [TaskStatus::Pending, TaskStatus::Cancelled];
    assert_eq!(tasks.map(|task| task.status()), expected);
}

#[test]
fn shutdown_now_and_drops_cancel_a_task_that_runs_after_shutdown() {
    for host in every_host() {
        let kept = Repeat::fixed_rate(HOUR).run_after_shutdown(true);
        let [stopped, dropped] = [(); 2].map(|()| host.group());
        let tasks = [&*stopped, &*dropped, &*host]
            .map(|handle| handle.schedule_repeating(kept, |_| ()).unwrap());
        host.shutdown();
        assert!(tasks.iter().all(|task| !task.is_finished()));
        assert!(stopped.shutdown_now().is_empty() && tasks[0].is_finished());
        drop(dropped);
        assert!(tasks[1].is_finished());
        drop(host);
        assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Cancelled; 3]);
    }
}

/// Occupies a worker until it is asked to stop.
fn start_until_stopped(handle: &Handle) -> TaskHandle<()> {
    let (started, has_started) = mpsc::channel();
    let task = handle.submit(move || {
        started.send(()).unwrap();
        while !stop_requested() {
            thread::yield_now();
        }
    });
    has_started.recv_timeout(PATIENCE).unwrap();
    task.unwrap()
}

#[test]
fn a_panic_that_drops_a_scheduler_stops_its_long_tasks() {
    without_hanging(|| {
        let pool = Scheduler::new(2).unwrap();
        let group = pool.group();
        let tasks = [&*pool, &*group].map(start_until_stopped);
        let main = move || {
            let _pool = pool;
            planned_panic()
        };
        assert!(catch_unwind(AssertUnwindSafe(main)).is_err());
        assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Completed; 2]);
    });
}

/// The workers come free only when the stop has begun, so none of the queued tasks may start.
#[test]
fn a_group_that_is_stopped_starts_none_of_its_queued_tasks() {
    const QUEUED: usize = 50_000;
    let stops: [fn(Group); 2] = [|group| assert_eq!(group.shutdown_now().len(), QUEUED), drop];
    for stop in stops {
        let (pool, tally) = (Scheduler::new(2).unwrap(), Tally::default());
        let group = pool.group();
        let (handle, inner) = (group.handle(), group.group());
        let _running = [&group, &inner].map(|group| start_until_stopped(group));
        for group in [&group, &inner].into_iter().cycle().take(QUEUED) {
            group.execute(tally.task()).unwrap();
        }
        let outside = pool.submit(|| ()).unwrap();
        stop(group);
        assert!(handle.await_termination(PATIENCE));
        assert_eq!(tally.runs_and_drops(), (0, QUEUED));
        finish(outside).unwrap();
        assert_eq!([handle.metrics().queued, pool.metrics().queued], [0; 2]);
    }
}
