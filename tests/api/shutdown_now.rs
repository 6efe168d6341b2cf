//! Promise 9: `shutdown_now` and the tasks that it returns.

use tourbillon::{Handle, Simulation, TaskStatus, Unstarted, stop_requested};

use crate::support::*;

#[test]
fn one_shots_come_back_in_deadline_order_and_can_be_run() {
    for host in every_host() {
        let (first, log) = (host.now() + HOUR, Log::default());
        let deadlines = Vec::from_iter(distances().map(|distance| first + distance));
        for (index, &deadline) in deadlines.iter().enumerate().rev() {
            let task = host.schedule(DAY, log.task(index)).unwrap();
            assert!(task.reschedule_at(deadline));
        }
        let unstarted = host.shutdown_now();
        assert!(host.await_termination(PATIENCE));
        drop(host);

        assert_eq!(
            Vec::from_iter(unstarted.iter().map(Unstarted::deadline)),
            deadlines
        );
        assert_eq!(log.count(), 0);
        for task in unstarted {
            task.run();
        }
        assert_eq!(log.take(), Vec::from_iter(0..deadlines.len()));
    }
}

#[test]
fn one_shots_come_back_from_the_queue_as_well_as_the_wheel() {
    let mut sim = Simulation::new();
    let log = Log::default();
    for millis in [30, 2, 1, 20, 3] {
        sim.schedule(ms(millis), log.task(millis)).unwrap();
    }
    sim.stall(ms(10));
    assert!(sim.step());
    sim.execute(log.task(10)).unwrap();
    for task in sim.shutdown_now() {
        task.run();
    }
    assert_eq!(log.take(), [1, 2, 3, 10, 20, 30]);
    assert_eq!(sim.advance(HOUR), 0);
}

#[test]
fn a_returned_task_reports_cancelled_and_is_dropped_once_run_or_not() {
    for host in every_host() {
        let (closures, results) = (Tally::default(), Tally::default());
        let tasks = [HOUR, DAY].map(|delay| {
            let (mut count, results) = (closures.task(), results.clone());
            let task = host.schedule(delay, move || {
                count();
                results.token()
            });
            task.unwrap()
        });
        let [run, dropped] = <[_; 2]>::try_from(host.shutdown_now()).unwrap();
        assert_eq!(closures.runs_and_drops(), (0, 0));
        assert!(
            tasks
                .iter()
                .all(|task| task.is_finished() && !task.cancel())
        );

        run.run();
        drop(dropped);
        assert_eq!(closures.runs_and_drops(), (1, 2));
        for task in tasks {
            assert_eq!(task.status(), TaskStatus::Cancelled);
            assert!(task.join().unwrap_err().is_cancelled());
        }
        assert_eq!(results.drops(), 1);
    }
}

#[test]
fn everything_but_one_shots_is_cancelled_whatever_the_settings() {
    for kind in Kind::ALL {
        let host = kind.build(one_worker().run_periodic_after_shutdown(true));
        let tally = Tally::default();
        let periodic = host
            .schedule_at_fixed_rate(HOUR, HOUR, tally.task())
            .unwrap();
        let unarmed = host.timer(tally.task()).unwrap();
        assert!(host.schedule(HOUR, tally.task()).unwrap().cancel());

        assert!(host.shutdown_now().is_empty());
        assert_eq!(periodic.status(), TaskStatus::Cancelled);
        assert!(!unarmed.arm(NOW));
        assert_eq!(tally.runs_and_drops(), (0, 3));
    }
}

#[test]
fn armed_timers_and_tasks_that_would_never_come_end_too() {
    for host in every_host() {
        let tally = Tally::default();
        let never = host.schedule(NEVER, tally.task()).unwrap();
        let armed = host.timer(tally.task()).unwrap();
        assert!(armed.arm(HOUR));

        assert!(host.shutdown_now().is_empty());
        assert!(host.await_termination(PATIENCE));
        assert_eq!(never.status(), TaskStatus::Cancelled);
        assert_eq!(armed.deadline(), None);
        assert_eq!(tally.runs_and_drops(), (0, 2));
    }
}

#[test]
fn shutdown_now_takes_what_shutdown_left_and_takes_it_once() {
    for host in every_host() {
        host.schedule(HOUR, || ()).unwrap();
        host.shutdown();
        assert_eq!(host.shutdown_now().len(), 1);
        assert!(host.shutdown_now().is_empty());
        assert!(host.await_termination(PATIENCE));
    }
}

#[test]
fn every_joiner_of_a_returned_task_wakes() {
    let scheduler = one_worker().build().unwrap();
    let _gate = block_worker(&scheduler);
    let joiners = [NOW, ms(1), secs(100), HOUR, YEAR].map(|delay| {
        let task = scheduler.schedule(delay, || ()).unwrap();
        in_background(move || task.join())
    });
    joiners[4].assert_blocked();

    let unstarted = scheduler.shutdown_now();
    assert_eq!(unstarted.len(), 5);
    for joiner in joiners {
        assert!(joiner.result().unwrap_err().is_cancelled());
    }
}

#[test]
fn running_tasks_are_asked_to_stop_and_not_waited_for() {
    let scheduler = one_worker().workers(2).build().unwrap();
    let (one_shot_gate, one_shot) = start_blocked(&scheduler, stop_requested);
    let (periodic_gate, mut pass) = gate();
    let (stops, seen) = Log::pair();
    let periodic = scheduler.schedule_at_fixed_rate(NOW, ms(1), move || {
        pass();
        seen.push(stop_requested());
    });
    periodic_gate.await_arrival();

    let handle = scheduler.handle();
    assert_eq!(
        in_background(move || handle.shutdown_now().len()).result(),
        0
    );
    assert!(!scheduler.is_terminated());
    drop((one_shot_gate, periodic_gate));
    assert!(finish(one_shot).unwrap());
    assert!(finish(periodic.unwrap()).unwrap_err().is_cancelled());
    assert_eq!(stops.take(), [true]);
    assert!(scheduler.await_termination(PATIENCE));
}

#[test]
fn only_its_own_tasks_are_asked_to_stop() {
    for mut host in every_host() {
        let (own, other) = (Handle::clone(&host), Simulation::new());
        let stops = host.call(move || {
            other.shutdown_now();
            let after_other = stop_requested();
            own.shutdown_now();
            (after_other, stop_requested())
        });
        assert_eq!(stops, (false, true));
    }
}
