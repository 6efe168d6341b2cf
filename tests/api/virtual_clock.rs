//! `VirtualClock`: tasks that take time on a `Simulation`.

use std::time::Duration;

use tourbillon::{Priority, Simulation};

use crate::support::*;

/// A task that marks its start and then takes `time`.
fn slow(sim: &Simulation, timeline: &Timeline, time: Duration) -> impl FnMut() + Send + use<> {
    let (clock, timeline) = (sim.clock(), timeline.clone());
    move || {
        timeline.mark();
        clock.stall(time);
    }
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_a_run() {
    let (mut sim, _, start) = simulation();
    let timeline = Timeline::new(&sim);
    let task = slow(&sim, &timeline, secs(3));
    sim.schedule_with_fixed_delay(NOW, secs(2), task).unwrap();
    assert_eq!(sim.advance(secs(11)), 3);
    assert_eq!(timeline.take(), [0, 5, 10].map(secs));
    assert_eq!([sim.now(), sim.clock().now()], [start + secs(13); 2]);
}

#[test]
fn advance_runs_in_order_just_what_was_due_within_its_span() {
    let (mut sim, log) = (Simulation::new(), Log::default());
    let clock = sim.clock();
    sim.execute(move || clock.stall(HOUR)).unwrap();
    let tasks = Vec::from_iter((1..=600).map(|at| sim.schedule(secs(at), log.task(at)).unwrap()));
    assert!(tasks[0].cancel());
    assert_eq!(sim.advance(secs(300)), 300);
    assert_eq!(log.take(), Vec::from_iter(2..=300));
    assert_eq!(sim.metrics().queued, 300);
    assert_eq!(sim.advance(NOW), 300);
    assert_eq!(log.take(), Vec::from_iter(301..=600));
}

#[test]
fn what_is_due_after_the_span_waits_even_if_it_is_urgent_or_an_async_timer() {
    let (mut sim, log) = (Simulation::new(), Log::default());
    let (clock, urgent) = (sim.clock(), sim.with_priority(Priority::High));
    sim.execute(move || clock.stall(HOUR)).unwrap();
    sim.schedule(secs(1), log.task("normal")).unwrap();
    urgent.schedule(secs(2), log.task("high")).unwrap();
    urgent.schedule(secs(4), log.task("later")).unwrap();
    let mut sleeps = [3, 4].map(|at| sim.sleep(secs(at)));
    let probes = sleeps.each_mut().map(Probe::waiting_on);
    sim.advance(secs(3));
    assert_eq!(log.take(), ["high", "normal"]);
    assert_eq!(probes.each_ref().map(Probe::wakes), [1, 0]);
    sim.advance(NOW);
    assert_eq!((log.take(), probes[1].wakes()), (vec!["later"], 1));
}

#[test]
fn a_burst_makes_up_the_runs_of_the_span_from_behind_later_tasks() {
    let (mut sim, _, start) = simulation();
    let timeline = Timeline::new(&sim);
    let task = slow(&sim, &timeline, secs(10));
    sim.schedule_at_fixed_rate(SECOND, SECOND, task).unwrap();
    (0..200).for_each(|_| drop(sim.schedule(secs(5), boom).unwrap()));
    assert_eq!(sim.advance(secs(4)), 4);
    assert_eq!(timeline.take(), [1, 11, 21, 31].map(secs));
    assert_eq!(sim.now(), start + secs(41));
}

#[test]
fn a_run_that_follows_lost_ones_waits_if_it_is_due_after_the_span() {
    let mut sim = Simulation::new();
    let (clock, strict) = (sim.clock(), sim.with_max_lateness(SECOND));
    sim.execute(move || clock.stall(secs(10))).unwrap();
    strict
        .schedule_at_fixed_rate(SECOND, SECOND, || ())
        .unwrap();
    assert_eq!((sim.advance(secs(2)), sim.metrics().expired), (1, 8));
    assert_eq!(sim.advance(NOW), 2);
}

#[test]
fn a_stall_outside_a_task_runs_nothing_and_outlives_the_simulation() {
    let (sim, _, start) = simulation();
    let clock = sim.clock();
    sim.schedule(SECOND, boom).unwrap();
    clock.stall(HOUR);
    assert_eq!((sim.now(), sim.metrics().queued), (start + HOUR, 1));
    drop(sim);
    clock.stall(HOUR);
    assert_eq!(clock.now(), start + 2 * HOUR);
}
