//! `Simulation`: how its clock moves.

use std::thread;

use tourbillon::{Simulation, TaskStatus};

use crate::support::*;

#[test]
fn the_clock_moves_only_when_told_and_never_back() {
    let mut sim = Simulation::new();
    let (start, handle) = (sim.now(), sim.handle());
    thread::sleep(ms(2));
    assert_eq!(sim.now(), start);

    sim.advance(ns(1));
    sim.stall(ns(2));
    assert_eq!(handle.now(), start + ns(3));
    sim.advance_to(start + DAY);
    sim.advance_to(start);
    assert!(!sim.step());
    assert_eq!(in_background(read_clock(&handle)).result(), start + DAY);
}

#[test]
fn advance_counts_every_run_up_to_and_including_the_new_time() {
    let mut sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    sim.execute(timeline.task()).unwrap();
    sim.schedule_at_fixed_rate(ms(4), ms(3), timeline.task())
        .unwrap();
    sim.schedule(ms(10), timeline.task()).unwrap();
    sim.schedule(ms(10) + ns(1), timeline.task()).unwrap();
    assert!(sim.schedule(ms(5), timeline.task()).unwrap().cancel());
    assert_eq!(timeline.take(), []);

    assert_eq!(sim.advance(ms(10)), 5);
    assert_eq!(timeline.take(), [0, 4, 7, 10, 10].map(ms));
    assert_eq!(sim.next_deadline(), Some(sim.now() + ns(1)));
}

#[test]
fn advance_runs_what_its_own_tasks_schedule() {
    let mut sim = Simulation::new();
    let (handle, timeline) = (sim.handle(), Timeline::new(&sim));
    let children = timeline.clone();
    sim.schedule(ms(5), move || {
        for delay in [0, 2, 5, 6] {
            handle.schedule(ms(delay), children.task()).unwrap();
        }
    })
    .unwrap();
    assert_eq!(sim.advance(ms(10)), 4);
    assert_eq!(timeline.take(), [5, 7, 10].map(ms));
}

#[test]
fn a_stall_runs_nothing_and_overdue_tasks_see_the_present() {
    let mut sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    let tasks = [0, 1, 9, 12].map(|delay| sim.schedule(secs(delay), timeline.task()).unwrap());
    sim.stall(secs(10));
    assert_eq!(tasks.map(|task| task.status()), [TaskStatus::Pending; 4]);
    assert_eq!(sim.advance(secs(5)), 4);
    assert_eq!(timeline.take(), [10, 10, 10, 12].map(secs));
}

#[test]
fn next_deadline_is_exact_and_moves_nothing() {
    let mut sim = Simulation::new();
    sim.advance(ns(987_654_321));
    let now = sim.now();
    assert_eq!(sim.next_deadline(), None);

    let mut tasks = Vec::new();
    for delay in Vec::from_iter(boundaries()).into_iter().rev() {
        tasks.push((now + delay, sim.schedule(delay, || ()).unwrap()));
        assert_eq!(sim.next_deadline(), Some(now + delay));
    }
    while let Some((deadline, task)) = tasks.pop() {
        assert_eq!(sim.next_deadline(), Some(deadline));
        assert!(task.cancel());
    }
    assert_eq!((sim.next_deadline(), sim.now()), (None, now));
}

#[test]
fn next_deadline_follows_a_task_that_was_moved_later() {
    for from in [NOW, ns(1), ms(1), HOUR] {
        let mut sim = Simulation::new();
        let task = sim.schedule(from, || ()).unwrap();
        sim.schedule(2 * DAY, || ()).unwrap();
        for (to, next) in [(DAY, DAY), (3 * DAY, 2 * DAY), (secs(1), secs(1))] {
            assert!(task.reschedule(to));
            assert_eq!(sim.next_deadline(), Some(sim.now() + next), "{from:?}");
        }
    }
}

#[test]
fn step_runs_one_task_at_a_time() {
    let mut sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    let delays = [NOW, ms(1), ms(1), ms(1), YEAR];
    assert!(sim.schedule(ns(5), boom).unwrap().cancel());
    for delay in delays {
        sim.schedule(delay, timeline.task()).unwrap();
    }
    for delay in delays {
        assert!(sim.step());
        assert_eq!(timeline.take(), [delay]);
    }
    assert!(!sim.step());
}

#[test]
fn step_does_not_go_to_a_deadline_that_never_comes() {
    let mut sim = Simulation::new();
    let now = sim.now();
    sim.schedule(NEVER, boom).unwrap();
    assert_eq!(sim.next_deadline(), None);
    assert!(!sim.step());
    assert_eq!(sim.now(), now);
}
