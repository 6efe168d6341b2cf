//! Promise 10: dropping a host.

use std::sync::{Arc, Mutex};

use tourbillon::{Builder, Handle, RejectReason, Scheduler, TaskStatus, stop_requested};

use crate::support::*;

#[test]
fn dropping_a_scheduler_cancels_what_is_not_due_whatever_the_settings() {
    let counter = ThreadCounter::default();
    let builder = counter
        .builder()
        .workers(3)
        .run_periodic_after_shutdown(true);
    let scheduler = builder.build().unwrap();
    let (handle, tally) = (scheduler.handle(), Tally::default());
    let timer = scheduler.timer(tally.task()).unwrap();
    timer.arm(HOUR);
    let tasks = [
        scheduler.schedule(12 * HOUR, tally.task()).unwrap(),
        scheduler.schedule(NEVER, tally.task()).unwrap(),
        scheduler
            .schedule_at_fixed_rate(HOUR, HOUR, tally.task())
            .unwrap(),
    ];

    in_background(|| drop(scheduler)).result();
    assert_eq!(counter.live(), 0);
    assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Cancelled; 3]);
    assert_eq!(tally.runs_and_drops(), (0, 4));
    assert!(handle.is_terminated());
    assert!(!timer.arm(NOW));
}

#[test]
fn dropping_a_scheduler_waits_for_running_and_due_tasks() {
    let scheduler = one_worker().build().unwrap();
    let handle = scheduler.handle();
    let (gate, running) = start_blocked(&scheduler, stop_requested);
    let due = [NOW, ms(1)].map(|delay| scheduler.schedule(delay, stop_requested).unwrap());
    let periodic = scheduler.schedule_at_fixed_rate(NOW, HOUR, || ()).unwrap();
    eventually(|| due[1].remaining() == Some(NOW));

    let dropper = in_background(|| drop(scheduler));
    assert!(finish(periodic).unwrap_err().is_cancelled());
    assert_eq!(refusal(handle.submit(|| ())), Some(RejectReason::Shutdown));
    dropper.assert_blocked();
    gate.open();
    dropper.result();
    assert_eq!(due.map(|task| task.join().unwrap()), [true; 2]);
    assert!(running.join().unwrap());
}

#[test]
fn dropping_a_scheduler_cancels_what_an_earlier_shutdown_spared() {
    let scheduler = one_worker()
        .run_periodic_after_shutdown(true)
        .build()
        .unwrap();
    let tasks = [
        scheduler.schedule(HOUR, || ()).unwrap(),
        scheduler.schedule_at_fixed_rate(NOW, ms(1), || ()).unwrap(),
    ];
    scheduler.shutdown();
    in_background(|| drop(scheduler)).result();
    assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Cancelled; 2]);
}

#[test]
fn a_due_task_moved_away_during_the_drop_does_not_hold_it_up() {
    let scheduler = one_worker().build().unwrap();
    let gate = block_worker(&scheduler);
    let due = scheduler.submit(|| ()).unwrap();
    let distant = scheduler.schedule(HOUR, || ()).unwrap();
    let dropper = in_background(|| drop(scheduler));
    assert!(distant.wait_timeout(PATIENCE));
    dropper.assert_blocked();

    let moved = due.reschedule(HOUR);
    gate.open();
    dropper.result();
    assert_eq!(due.join().is_err(), moved);
}

#[test]
fn dropping_a_driver_or_a_simulation_cancels_even_due_tasks() {
    for host in Kind::THREADLESS.map(Kind::host) {
        let tally = Tally::default();
        let tasks =
            [NOW, ns(1), HOUR, NEVER].map(|delay| host.schedule(delay, tally.task()).unwrap());
        host.schedule_at_fixed_rate(NOW, HOUR, tally.task())
            .unwrap();
        host.execute(tally.task()).unwrap();
        drop(host);
        assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Cancelled; 4]);
        assert_eq!(tally.runs_and_drops(), (0, 6));
    }
}

#[test]
fn a_handle_outlives_its_host() {
    for host in every_host() {
        let (handle, before) = (Handle::clone(&host), host.now());
        drop(host);
        assert!(handle.is_shutdown() && handle.is_terminated());
        assert!(handle.await_termination(NOW));
        assert_eq!(refusal(handle.execute(|| ())), Some(RejectReason::Shutdown));
        assert!(handle.shutdown_now().is_empty());
        assert!(handle.now() >= before);
        assert_eq!((handle.metrics().pending, handle.metrics().workers), (0, 0));
    }
}

#[test]
fn dropping_a_handle_stops_nothing() {
    let scheduler = one_worker().build().unwrap();
    let task = scheduler.handle().schedule(ms(5), || 7).unwrap();
    assert_eq!(finish(task).unwrap(), 7);
    assert!(!scheduler.is_shutdown());
}

#[test]
fn hooks_are_dropped_at_termination_while_handles_remain() {
    for kind in Kind::ALL {
        let hooks = Tally::default();
        let (around, on_panic) = (hooks.token(), hooks.token());
        let builder = one_worker()
            .around_task(move |task| {
                around.count_run();
                task.run();
            })
            .on_panic(move |_, _| {
                on_panic.count_run();
            })
            .on_terminated(hooks.task());
        let mut host = kind.build(builder);
        let _task = host.submit(boom).unwrap();
        assert_eq!(hooks.drops(), 0);
        host.shutdown();
        host.run_to_termination();
        eventually(|| hooks.runs_and_drops() == (3, 3));
    }
}

/// The only owner of a scheduler, for code that the scheduler runs to drop it from.
#[derive(Clone, Default)]
struct Owner(Arc<Mutex<Option<Scheduler>>>);

impl Owner {
    fn release(&self) {
        let scheduler = self.0.lock().unwrap().take();
        drop(scheduler);
    }
}

/// Checks that the scheduler winds down when a hook from `configure`, or a task from `trigger`,
/// drops it.
fn assert_drops_itself(configure: fn(Builder, Owner) -> Builder, trigger: fn(&Handle, Owner)) {
    for workers in [1, 3] {
        let (counter, owner) = (ThreadCounter::default(), Owner::default());
        let builder = configure(counter.builder().workers(workers), owner.clone());
        let scheduler = builder.build().unwrap();
        let handle = scheduler.handle();
        let distant = scheduler.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();
        *owner.0.lock().unwrap() = Some(scheduler);

        trigger(&handle, owner.clone());
        assert!(finish(distant).unwrap_err().is_cancelled());
        assert!(handle.await_termination(PATIENCE));
        eventually(|| counter.live() == 0);
        assert!(owner.0.lock().unwrap().is_none());
    }
}

#[test]
fn a_task_can_drop_its_scheduler_and_due_tasks_still_finish() {
    assert_drops_itself(
        |builder, _| builder,
        |handle, owner| {
            let inner = handle.clone();
            let task = handle.submit(move || {
                let due = inner.submit(|| 7).unwrap();
                owner.release();
                due
            });
            assert_eq!(finish(finish(task.unwrap()).unwrap()).unwrap(), 7);
        },
    );
}

#[test]
fn a_periodic_task_can_drop_its_scheduler() {
    assert_drops_itself(
        |builder, _| builder.run_periodic_after_shutdown(true),
        |handle, owner| {
            let task = handle.schedule_at_fixed_rate(NOW, ms(1), move || owner.release());
            assert!(finish(task.unwrap()).unwrap_err().is_cancelled());
        },
    );
}

#[test]
fn around_task_can_drop_its_scheduler() {
    assert_drops_itself(
        |builder, owner| {
            builder.around_task(move |task| {
                owner.release();
                task.run();
            })
        },
        |handle, _| finish(handle.submit(|| ()).unwrap()).unwrap(),
    );
}

#[test]
fn on_panic_can_drop_its_scheduler() {
    assert_drops_itself(
        |builder, owner| builder.on_panic(move |_, _| owner.release()),
        |handle, _| handle.execute(boom).unwrap(),
    );
}

#[test]
fn on_terminated_can_drop_its_scheduler() {
    assert_drops_itself(
        |builder, owner| builder.on_terminated(move || owner.release()),
        |handle, _| {
            let handle = handle.clone();
            in_background(move || handle.shutdown()).result();
        },
    );
}

#[test]
fn the_destructor_of_a_cancelled_closure_can_drop_its_scheduler() {
    assert_drops_itself(
        |builder, _| builder,
        |handle, owner| {
            let task = handle.schedule(HOUR, holding(on_drop(move || owner.release())));
            let task = task.unwrap();
            assert!(in_background(move || task.cancel()).result());
        },
    );
}

#[test]
fn a_destructor_that_shutdown_runs_can_drop_its_scheduler() {
    assert_drops_itself(
        |builder, _| builder,
        |handle, owner| {
            let closure = holding(on_drop(move || owner.release()));
            handle.schedule_at_fixed_rate(HOUR, HOUR, closure).unwrap();
            let handle = handle.clone();
            in_background(move || handle.shutdown()).result();
        },
    );
}

#[test]
fn a_task_can_hold_the_last_arc_of_its_scheduler() {
    let counter = ThreadCounter::default();
    let scheduler = Arc::new(counter.builder().workers(2).build().unwrap());
    let (gate, task) = start_blocked(&scheduler, holding(scheduler.clone()));
    drop(scheduler);
    gate.open();
    finish(task).unwrap();
    eventually(|| counter.live() == 0);
}

#[test]
fn a_task_that_drops_another_scheduler_waits_for_its_threads() {
    let counter = ThreadCounter::default();
    let other = counter.builder().workers(2).build().unwrap();
    let gate = block_worker(&other);
    let scheduler = one_worker().build().unwrap();
    let dropper = scheduler.submit(move || {
        drop(other);
        counter.live()
    });
    let dropper = dropper.unwrap();
    assert!(!dropper.wait_timeout(A_WHILE));
    gate.open();
    assert_eq!(finish(dropper).unwrap(), 0);
}
