//! Promise 11: tasks, hooks and destructors that call their own scheduler.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use tourbillon::{Builder, Handle, Scheduler, Simulation, TaskHandle, TaskStatus};

use crate::support::*;

/// Makes every kind of call that does not block, and shuts the scheduler down last.
fn call_everything(handle: &Handle) {
    if let Ok(task) = handle.schedule(DAY, || ()) {
        assert!(task.reschedule(HOUR) && task.cancel());
        assert!(task.join().unwrap_err().is_cancelled());
        let timer = handle.timer(|| ()).unwrap();
        assert!(timer.arm(HOUR) && timer.disarm());
    } else {
        assert!(handle.is_shutdown());
    }
    assert!(handle.metrics().pending <= 3);
    assert!(format!("{handle:?}").contains("Handle"));
    handle.shutdown();
    handle.shutdown_now();
}

/// Calls everything on a host that may not be built yet, and counts that it got through.
#[derive(Clone, Default)]
struct Reentry {
    handle: Arc<OnceLock<Handle>>,
    completed: Tally,
}

impl Reentry {
    fn enter(&self) {
        call_everything(self.handle.get().unwrap());
        self.completed.token().count_run();
    }

    /// A task that re-enters when it is dropped.
    fn in_destructor(self) -> impl FnMut() + Send {
        holding(on_drop(move || self.enter()))
    }
}

fn assert_reentrant(configure: fn(Builder, Reentry) -> Builder, trigger: fn(&Handle, Reentry)) {
    for kind in Kind::ALL {
        let reentry = Reentry::default();
        let mut host = kind.build(configure(tolerant(), reentry.clone()));
        reentry.handle.set(Handle::clone(&host)).unwrap();
        in_background(move || {
            trigger(&host, reentry.clone());
            host.run_to_termination();
            eventually(|| reentry.completed.runs() == 1);
        })
        .result();
    }
}

#[test]
fn a_task_can_call_anything() {
    assert_reentrant(
        |builder, _| builder,
        |handle, reentry| drop(handle.schedule(ms(1), move || reentry.enter())),
    );
}

#[test]
fn a_periodic_task_can_call_anything() {
    assert_reentrant(
        |builder, _| builder,
        |handle, reentry| drop(handle.schedule_at_fixed_rate(NOW, ms(1), move || reentry.enter())),
    );
}

#[test]
fn around_task_can_call_anything() {
    assert_reentrant(
        |builder, reentry| {
            builder.around_task(move |task| {
                reentry.enter();
                task.run();
            })
        },
        |handle, _| handle.execute(|| ()).unwrap(),
    );
}

#[test]
fn on_panic_can_call_anything() {
    assert_reentrant(
        |builder, reentry| builder.on_panic(move |_, _| reentry.enter()),
        |handle, _| handle.execute(boom).unwrap(),
    );
}

#[test]
fn on_terminated_can_call_anything() {
    assert_reentrant(
        |builder, reentry| builder.on_terminated(move || reentry.enter()),
        |handle, _| handle.shutdown(),
    );
}

#[test]
fn a_destructor_run_by_cancel_can_call_anything() {
    assert_reentrant(
        |builder, _| builder,
        |handle, reentry| {
            assert!(
                handle
                    .schedule(HOUR, reentry.in_destructor())
                    .unwrap()
                    .cancel()
            )
        },
    );
}

#[test]
fn a_destructor_run_by_either_shutdown_can_call_anything() {
    fn file(handle: &Handle, reentry: Reentry) -> &Handle {
        handle
            .schedule_at_fixed_rate(HOUR, HOUR, reentry.in_destructor())
            .unwrap();
        handle.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();
        handle
    }
    assert_reentrant(
        |builder, _| builder,
        |handle, reentry| file(handle, reentry).shutdown(),
    );
    assert_reentrant(
        |builder, _| builder,
        |handle, reentry| drop(file(handle, reentry).shutdown_now()),
    );
}

#[test]
fn a_destructor_run_by_dropping_the_host_can_call_anything() {
    for host in every_host() {
        let reentry = Reentry::default();
        reentry.handle.set(Handle::clone(&host)).unwrap();
        host.schedule(HOUR, reentry.clone().in_destructor())
            .unwrap();
        in_background(|| drop(host)).result();
        assert_eq!(reentry.completed.runs(), 1);
    }
}

#[test]
fn a_one_shot_sees_itself_running() {
    for mut host in every_host() {
        let task = start_self_aware(|delay, itself| {
            let task = host.schedule(delay, move || {
                assert_eq!(itself.status(), TaskStatus::Running);
                assert_eq!(itself.remaining(), None);
                assert!(!itself.is_finished() && !itself.reschedule(NOW) && !itself.cancel());
                itself.id()
            });
            task.unwrap()
        });
        assert_eq!(task.id(), host.finish(task).unwrap());
    }
}

#[test]
fn a_periodic_task_can_cancel_itself() {
    for mut host in every_host() {
        let tally = Tally::default();
        let task = start_self_aware(|delay, itself| {
            let token = tally.token();
            let task = host.schedule_at_fixed_rate(delay, ms(1), move || {
                assert!(token.count_run() < 3 || itself.cancel());
            });
            task.unwrap()
        });
        assert!(host.finish(task).unwrap_err().is_cancelled());
        assert_eq!(tally.runs_and_drops(), (3, 1));
    }
}

#[test]
fn a_destructor_can_use_the_handle_of_its_own_task() {
    let mut sim = Simulation::new();
    let (answers, log) = Log::pair();
    let task = start_self_aware(|delay, itself| {
        let probe = on_drop(move || log.push((itself.cancel(), itself.reschedule(NOW))));
        sim.schedule(delay, holding(probe)).unwrap()
    });
    assert!(task.cancel());
    assert_eq!(answers.take(), [(false, false)]);
    assert_eq!(sim.advance(DAY), 0);
}

#[test]
fn a_long_chain_of_tasks_does_not_grow_the_stack() {
    fn chain(handle: Handle, links: Token) {
        if links.count_run() < 50_000 {
            handle.clone().execute(|| chain(handle, links)).unwrap();
        }
    }
    for mut host in every_host() {
        let tally = Tally::default();
        chain(Handle::clone(&host), tally.token());
        host.run_until(|| tally.drops() == 1);
        assert_eq!(tally.runs(), 50_000);
    }
}

#[test]
fn a_task_that_joins_itself_panics_with_the_cause() {
    for mut host in every_host() {
        let (own_handle, received) = mpsc::channel::<TaskHandle<()>>();
        let (messages, log) = Log::pair();
        let task = host.schedule(HOUR, move || {
            let itself = received.recv().unwrap();
            let joined = catch_unwind(AssertUnwindSafe(|| itself.join()));
            log.push(panic_message(&*joined.unwrap_err()));
        });
        let task = task.unwrap();
        let control = task.control();
        own_handle.send(task).unwrap();
        assert!(control.reschedule(NOW));
        in_background(move || host.run_until(|| control.is_finished())).result();
        assert_mentions(&messages.take()[0], "join");
    }
}

#[test]
fn a_task_that_joins_an_unfinished_task_of_its_threadless_host_panics() {
    for mut host in Kind::THREADLESS.map(Kind::host) {
        let other = host.schedule(HOUR, || ()).unwrap();
        let control = other.control();
        let joiner = host.submit(move || other.join()).unwrap();
        let (error, _host) = in_background(move || (host.finish(joiner), host)).result();
        assert_mentions(message_of(error.unwrap_err()), "join");
        assert_eq!(control.status(), TaskStatus::Pending);
    }
}

#[test]
fn a_task_can_join_a_finished_task_of_its_own_host() {
    for mut host in every_host() {
        let earlier = host.submit(|| 7).unwrap();
        assert_eq!(host.call(move || earlier.join().unwrap()), 7);
    }
}

#[test]
fn a_task_can_join_a_task_that_another_thread_will_run() {
    let pool = Scheduler::new(2).unwrap();
    let own_pool = pool.handle();
    let nested = move || own_pool.schedule(ms(5), || 7).unwrap().join().unwrap();
    assert_eq!(finish(pool.submit(nested.clone()).unwrap()).unwrap(), 7);
    for mut host in every_host() {
        assert_eq!(host.call(nested.clone()), 7);
    }
}

#[test]
fn await_termination_inside_a_task_is_false_without_waiting() {
    for mut host in every_host() {
        let handle = Handle::clone(&host);
        let inside = move || {
            handle.shutdown();
            handle.await_termination(NEVER)
        };
        assert!(!in_background(move || host.call(inside)).result());
    }
}

#[test]
fn await_termination_inside_on_terminated_is_false_without_waiting() {
    for kind in Kind::ALL {
        let (slot, (answers, log)) = (Arc::new(OnceLock::<Handle>::new()), Log::pair());
        let handle = slot.clone();
        let hook = move || log.push(handle.get().unwrap().await_termination(NEVER));
        let host = kind.build(one_worker().on_terminated(hook));
        slot.set(Handle::clone(&host)).unwrap();
        in_background(|| drop(host)).result();
        assert_eq!(answers.take(), [false]);
    }
}

#[test]
fn shutdown_timeout_inside_a_task_is_false_without_waiting() {
    let scheduler = one_worker().build().unwrap();
    let handle = scheduler.handle();
    let task = handle.submit(|| scheduler.shutdown_timeout(NEVER)).unwrap();
    assert!(!finish(task).unwrap());
    assert!(handle.await_termination(PATIENCE));
}

#[test]
fn blocking_calls_wait_in_real_time_and_advance_no_host() {
    for host in Kind::THREADLESS.map(Kind::host) {
        let task = host.submit(|| ()).unwrap();
        host.shutdown();
        let called = Instant::now();
        assert!(!task.wait_timeout(ms(10)));
        assert!(!host.await_termination(ms(10)));
        assert!(called.elapsed() >= ms(20));
        assert_eq!(task.status(), TaskStatus::Pending);
    }

    let sim = Simulation::new();
    let before = sim.now();
    assert!(!sim.schedule(ms(1), || ()).unwrap().wait_timeout(ms(10)));
    assert_eq!(sim.now(), before);
}
