//! Promise 5: moving a deadline.

use std::time::Instant;

use tourbillon::{Repeat, Simulation, TaskStatus};

use crate::support::*;

#[test]
fn a_task_moves_between_any_two_distances_and_runs_once() {
    for from in distances().chain([NOW, NEVER]) {
        for to in distances().chain([NOW]) {
            let mut sim = Simulation::new();
            sim.advance(ns(12_345));
            let timeline = Timeline::new(&sim);
            let task = sim.schedule(from, timeline.task()).unwrap();
            assert!(task.reschedule(to));
            assert_eq!(task.remaining(), Some(to));
            sim.advance(100 * YEAR);
            assert_eq!(timeline.take(), [to], "from {from:?}");
        }
    }
}

#[test]
fn a_task_moves_from_every_distance_on_the_way_to_its_deadline() {
    for left in distances() {
        for to in [left / 2, left, 2 * left] {
            let mut sim = Simulation::new();
            let task = sim.schedule(60 * YEAR, read_clock(&sim)).unwrap();
            sim.advance(60 * YEAR - left);
            let deadline = sim.now() + to;
            assert!(task.reschedule(to));
            assert_eq!(sim.next_deadline(), Some(deadline));
            assert_eq!(sim.advance(120 * YEAR), 1);
            assert_eq!(task.join().unwrap(), deadline);
        }
    }
}

#[test]
fn the_last_of_many_moves_wins() {
    let mut sim = Simulation::new();
    let (start, timeline) = (sim.now(), Timeline::new(&sim));
    let task = sim.schedule(secs(1), timeline.task()).unwrap();
    for (near, far) in distances().zip(distances().rev()) {
        assert!(task.reschedule(far));
        assert!(task.control().reschedule_at(start + near));
    }
    assert!(task.reschedule(secs(3)));
    assert_eq!(sim.metrics().pending, 1);
    sim.advance(100 * YEAR);
    assert_eq!(timeline.take(), [secs(3)]);
}

#[test]
fn a_timeout_that_keeps_being_pushed_back_does_not_fire() {
    let mut sim = Simulation::new();
    let task = sim.schedule(secs(30), || ()).unwrap();
    for _ in 0..1000 {
        assert_eq!(sim.advance(secs(30) - ns(1)), 0);
        assert!(task.reschedule(secs(30)));
    }
    assert_eq!(sim.advance(secs(30)), 1);
}

#[test]
fn moved_tasks_start_in_the_order_of_their_new_deadlines() {
    for pause in [NOW, secs(1)] {
        let mut sim = Simulation::new();
        let log = Log::default();
        for (from, to) in [(10, 50), (20, 20), (30, 5), (40, 45), (900, 30)] {
            let task = sim.schedule(ms(from), log.task(to)).unwrap();
            assert!(task.reschedule(ms(to)));
        }
        sim.stall(pause);
        sim.advance(secs(1));
        assert_eq!(log.take(), [5, 20, 30, 45, 50], "{pause:?}");
    }
}

#[test]
fn a_move_into_the_past_makes_a_task_due_now() {
    let mut sim = Simulation::new();
    let start = sim.now();
    let task = sim.schedule(HOUR, read_clock(&sim)).unwrap();
    sim.advance(secs(1));
    assert!(task.reschedule_at(start));
    assert_eq!(sim.advance(NOW), 1);
    assert_eq!(task.join().unwrap(), start + secs(1));
}

#[test]
fn moving_earlier_wakes_a_sleeping_scheduler() {
    for from in [secs(60), HOUR, NEVER] {
        let scheduler = one_worker().build().unwrap();
        let task = scheduler.schedule(from, Instant::now).unwrap();
        assert!(!task.wait_timeout(A_WHILE));
        let earliest = Instant::now() + ms(5);
        assert!(task.reschedule(ms(5)));
        assert!(finish(task).unwrap() >= earliest);
    }
}

#[test]
fn a_task_moved_earlier_does_not_run_again_at_its_old_deadline() {
    for mut host in every_host() {
        let tally = Tally::default();
        let task = host.schedule(ms(200), tally.task()).unwrap();
        assert!(task.reschedule(ms(5)) || task.status() != TaskStatus::Pending);
        host.run_for(ms(201));
        assert_eq!(tally.runs_and_drops(), (1, 1));
    }
}

#[test]
fn a_due_task_behind_a_blocked_worker_can_be_moved_later() {
    let mut host = Kind::Scheduler.host();
    let gate = block_worker(&host);
    let task = host.schedule(ms(1), Instant::now).unwrap();
    assert!(!task.wait_timeout(A_WHILE));
    assert!(task.reschedule(HOUR));
    gate.open();
    host.run_for(ms(1));

    let deadline = Instant::now() + ms(20);
    assert!(task.reschedule_at(deadline));
    assert!(finish(task).unwrap() >= deadline);
}

#[test]
fn a_one_shot_that_has_started_cannot_be_moved() {
    let scheduler = one_worker().build().unwrap();
    let (gate, task) = start_blocked(&scheduler, || 7);
    assert!(!task.reschedule(HOUR));
    assert!(!task.reschedule_at(Instant::now()));
    gate.open();
    assert_eq!(finish(task).unwrap(), 7);
}

#[test]
fn moving_a_periodic_task_starts_a_new_grid() {
    for (delay, expected) in [(5, [125, 225, 325]), (130, [250, 350, 450])] {
        let mut sim = Simulation::new();
        let timeline = Timeline::new(&sim);
        let task = sim.schedule_at_fixed_rate(ms(100), ms(100), timeline.task());
        sim.advance(ms(120));
        assert_eq!(timeline.take(), [ms(100)]);
        assert!(task.unwrap().reschedule(ms(delay)));
        sim.advance(ms(delay + 200));
        assert_eq!(timeline.take(), expected.map(ms));
    }
}

#[test]
fn moving_a_periodic_task_forgives_the_runs_that_it_missed() {
    let mut sim = Simulation::new();
    let task = sim.schedule_at_fixed_rate(secs(1), secs(1), || ()).unwrap();
    sim.stall(secs(100));
    assert!(task.reschedule(ms(1)));
    assert_eq!(sim.advance(secs(1)), 1);
}

#[test]
fn a_move_during_a_run_wins_over_next_in_whichever_comes_first() {
    for repeat in [Repeat::fixed_rate(ms(100)), Repeat::fixed_delay(ms(100))] {
        for (before, after) in [(Some(ms(7)), None), (None, Some(ms(7))), (None, Some(HOUR))] {
            let mut sim = Simulation::new();
            let timeline = Timeline::new(&sim);
            let mut mark = timeline.task();
            start_self_aware(|delay, itself| {
                let task = sim.schedule_repeating(repeat.initial_delay(delay), move |run| {
                    mark();
                    if run.index() == 0 {
                        before.inspect(|&delay| run.next_in(delay));
                        assert!(itself.reschedule(ms(30)));
                        after.inspect(|&delay| run.next_in(delay));
                    }
                });
                task.unwrap()
            });
            sim.advance(ms(230));
            assert_eq!(timeline.take(), [0, 30, 130, 230].map(ms));
        }
    }
}

#[test]
fn a_move_from_another_thread_during_a_run_sets_the_next_run() {
    let scheduler = one_worker().workers(2).build().unwrap();
    let (gate, pass) = gate();
    let task = scheduler.schedule_at_fixed_rate(NOW, ms(1), pass).unwrap();
    gate.await_arrival();
    assert!(task.reschedule(HOUR));
    assert_eq!(task.status(), TaskStatus::Running);
    gate.open();
    eventually(|| task.remaining().is_some());
    assert!(task.remaining().unwrap() > HOUR - PATIENCE);
    assert_eq!(scheduler.metrics().completed, 1);
}
