//! Promise 7: a panic ends no thread and touches no other task.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use tourbillon::{Builder, Handle, Repeat, Simulation, Task, TaskId, TaskStatus};

use crate::support::*;

/// A builder whose `on_panic` logs the task and the message.
fn reporting() -> (Builder, Log<(TaskId, String)>) {
    let (reports, log) = Log::pair();
    let builder = one_worker().on_panic(move |task, payload| {
        log.push((task.id(), panic_message(payload)));
    });
    (builder, reports)
}

/// Checks that after `mishap` the host still runs tasks, and on the same thread.
#[track_caller]
fn assert_survives(mut host: Host, mishap: impl FnOnce(&mut Host)) {
    let worker = host.call(|| thread::current().id());
    let bystander = host.schedule(HOUR, || thread::current().id()).unwrap();
    mishap(&mut host);
    assert!(bystander.reschedule(ms(1)));
    assert_eq!(host.finish(bystander).unwrap(), worker);
    host.shutdown();
    host.run_to_termination();
}

fn panics_on_third_run(tally: &Tally) -> impl FnMut() + Send + use<> {
    let token = tally.token();
    move || {
        if token.count_run() == 3 {
            boom();
        }
    }
}

#[test]
fn a_panic_goes_to_on_panic_and_to_join() {
    for kind in Kind::ALL {
        let (builder, reports) = reporting();
        assert_survives(kind.build(builder), |host| {
            let task = host.schedule(ms(1), boom).unwrap();
            let id = task.id();
            let error = host.finish(task).unwrap_err();
            assert!(error.is_panic() && !error.is_cancelled());
            assert_eq!(message_of(error), BOOM);
            host.run_until(|| reports.count() == 1);
            assert_eq!(reports.take(), [(id, BOOM.to_owned())]);
        });
    }
}

#[test]
fn a_panic_that_nobody_can_join_is_still_reported() {
    for kind in Kind::ALL {
        let (builder, reports) = reporting();
        assert_survives(kind.build(builder), |host| {
            host.execute(boom).unwrap();
            drop(host.submit(boom).unwrap());
        });
        assert_eq!(reports.count(), 2);
    }
}

#[test]
fn real_hosts_need_no_on_panic_to_survive() {
    for kind in Kind::REAL_TIME {
        assert_survives(kind.build(one_worker()), |host| {
            let task = host.submit(boom).unwrap();
            assert_eq!(message_of(host.finish(task).unwrap_err()), BOOM);
        });
    }
}

#[test]
fn a_panic_ends_a_periodic_task_and_is_reported() {
    for kind in Kind::ALL {
        let (builder, reports) = reporting();
        let tally = Tally::default();
        assert_survives(kind.build(builder), |host| {
            let task = host.schedule_at_fixed_rate(NOW, ms(1), panics_on_third_run(&tally));
            assert_eq!(message_of(host.finish(task.unwrap()).unwrap_err()), BOOM);
            host.run_for(ms(5));
        });
        assert_eq!(tally.runs_and_drops(), (3, 1));
        assert_eq!(reports.count(), 1);
    }
}

#[test]
fn continue_after_panic_decides_whether_the_grid_goes_on() {
    let default = Repeat::fixed_rate(secs(1));
    let cases = [
        (default, 3, TaskStatus::Panicked),
        (default.continue_after_panic(false), 3, TaskStatus::Panicked),
        (default.continue_after_panic(true), 10, TaskStatus::Pending),
    ];
    for (repeat, runs, status) in cases {
        let (builder, reports) = reporting();
        let mut sim = builder.build_simulation().unwrap();
        let (tally, other) = (Tally::default(), Tally::default());
        let mut body = panics_on_third_run(&tally);
        let task = sim.schedule_repeating(repeat, move |_| body()).unwrap();
        sim.schedule_at_fixed_rate(secs(1), secs(1), other.task())
            .unwrap();

        assert_eq!(sim.advance(secs(10)), runs + 10);
        assert_eq!((tally.runs(), other.runs()), (runs, 10));
        assert_eq!(task.status(), status);
        assert_eq!(reports.take(), [(task.id(), BOOM.to_owned())]);
    }
}

#[test]
fn a_panic_leaves_a_timer_usable() {
    for kind in Kind::ALL {
        let (builder, reports) = reporting();
        let tally = Tally::default();
        assert_survives(kind.build(builder), |host| {
            let timer = host.timer(panics_on_third_run(&tally)).unwrap();
            for run in 1..=5 {
                assert!(timer.arm(ms(1)));
                host.run_until(|| tally.runs() == run);
            }
        });
        assert_eq!(reports.count(), 1);
        assert_eq!(tally.runs_and_drops(), (5, 1));
    }
}

#[test]
fn a_panic_in_on_panic_is_contained() {
    for kind in Kind::ALL {
        let builder = one_worker().on_panic(|_, _| panic!("in the hook"));
        assert_survives(kind.build(builder), |host| {
            let task = host.submit(boom).unwrap();
            assert_eq!(message_of(host.finish(task).unwrap_err()), BOOM);
        });
    }
}

#[test]
fn a_panic_in_around_task_still_ends_the_task_once() {
    let hooks: [(fn(Task<'_>), usize); 2] = [
        (|_| boom(), 0),
        (
            |task| {
                task.run();
                boom();
            },
            1,
        ),
    ];
    for (hook, runs) in hooks {
        for kind in Kind::ALL {
            let mut host = kind.build(tolerant().around_task(hook));
            let tally = Tally::default();
            for tasks in 1..=3 {
                let task = host.submit(tally.task()).unwrap();
                assert_eq!(host.finish(task).is_ok(), runs == 1);
                assert_eq!(tally.runs_and_drops(), (tasks * runs, tasks));
            }
            host.shutdown();
            host.run_to_termination();
        }
    }
}

#[test]
fn a_panic_in_on_terminated_does_not_prevent_termination() {
    for kind in Kind::ALL {
        assert_survives(kind.build(tolerant().on_terminated(boom)), |_| ());
    }
}

#[test]
fn a_panic_in_the_destructor_of_an_unwanted_result_is_contained() {
    for host in every_host() {
        assert_survives(host, |host| {
            let task = host.schedule(HOUR, || on_drop(boom)).unwrap();
            let control = task.control();
            // With no handle left at the end of the run, the scheduler drops the result.
            let (gate, pass) = gate();
            host.execute(pass).unwrap();
            drop(task);
            assert!(control.reschedule(ms(1)));
            drop(control);
            gate.open();
            host.run_for(ms(2));
        });
    }
}

#[test]
fn a_panic_in_the_destructor_of_a_finished_loop_is_contained() {
    for host in every_host() {
        assert_survives(host, |host| {
            let mut hold = holding(on_drop(boom));
            let task = host.schedule_loop(Repeat::fixed_rate(ms(1)), move |_| {
                hold();
                ControlFlow::Break(())
            });
            let task = task.unwrap();
            host.run_until(|| task.is_finished());
        });
    }
}

#[test]
fn a_panic_in_a_destructor_does_not_undo_a_cancel() {
    for host in every_host() {
        assert_survives(host, |host| {
            let task = host.schedule(HOUR, holding(on_drop(boom))).unwrap();
            assert!(task.cancel());
            assert!(finish(task).unwrap_err().is_cancelled());
        });
    }
}

#[test]
fn a_panic_in_a_destructor_does_not_cut_a_shutdown_short() {
    let endings: [fn(Host); 3] = [
        |host| host.shutdown(),
        |host| assert!(host.shutdown_now().is_empty()),
        drop,
    ];
    for end in endings {
        for host in every_host() {
            let (handle, tally) = (Handle::clone(&host), Tally::default());
            let tasks = [(); 5].map(|()| {
                let closure = holding((tally.token(), on_drop(boom)));
                host.schedule_at_fixed_rate(HOUR, HOUR, closure).unwrap()
            });
            end(host);
            assert!(handle.is_terminated());
            assert_eq!(tally.drops(), 5);
            assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Cancelled; 5]);
        }
    }
}

#[test]
fn a_simulation_without_on_panic_passes_the_panic_on_and_stays_usable() {
    let advances: [fn(&mut Simulation) -> usize; 3] = [
        |sim| sim.advance(secs(5)),
        |sim| sim.advance_to(sim.now() + secs(5)),
        |sim| usize::from(sim.step()),
    ];
    for advance in advances {
        let mut sim = Simulation::new();
        let task = sim.schedule(secs(1), boom).unwrap();
        let others = [secs(1), secs(2)].map(|delay| sim.schedule(delay, || ()).unwrap());

        let payload = catch_unwind(AssertUnwindSafe(|| advance(&mut sim))).unwrap_err();
        assert_eq!(panic_message(&*payload), BOOM);
        assert_eq!(task.status(), TaskStatus::Panicked);
        assert!(task.join().unwrap_err().is_panic());

        sim.advance(secs(5));
        assert_eq!(others.map(|task| task.status()), [TaskStatus::Completed; 2]);
    }
}

#[test]
fn a_simulation_without_on_panic_passes_on_the_panic_of_every_kind_of_task() {
    let mut sim = Simulation::new();
    let timer = sim.timer(boom).unwrap();
    let persistent = Repeat::fixed_rate(HOUR).continue_after_panic(true);
    sim.execute(boom).unwrap();
    timer.arm(ms(1));
    sim.schedule_at_fixed_rate(ms(2), HOUR, boom).unwrap();
    sim.schedule_repeating(persistent, |_| boom()).unwrap();
    for _ in 0..5 {
        let payload = catch_unwind(AssertUnwindSafe(|| sim.step())).unwrap_err();
        assert_eq!(panic_message(&*payload), BOOM);
    }
}
