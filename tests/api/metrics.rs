//! `Handle::metrics`.

use tourbillon::{Handle, Metrics, Repeat, Scheduler, Simulation};

use crate::support::*;

/// Pending, completed, cancelled, panicked and rejected.
fn counters(metrics: Metrics) -> [u64; 5] {
    let pending = metrics.pending as u64;
    [
        pending,
        metrics.completed,
        metrics.cancelled,
        metrics.panicked,
        metrics.rejected,
    ]
}

#[test]
fn a_new_host_has_counted_nothing() {
    for host in every_host() {
        let metrics = host.metrics();
        assert_eq!(counters(metrics), [0; 5]);
        assert_eq!(
            (metrics.running, metrics.caller_ran, metrics.discarded),
            (0, 0, 0)
        );
    }
}

#[test]
fn each_event_moves_its_own_counter() {
    let mut sim = tolerant().capacity(4).build_simulation().unwrap();
    let assert_counters =
        |sim: &Simulation, expected| assert_eq!(counters(sim.metrics()), expected);
    let periodic = sim.schedule_at_fixed_rate(secs(1), secs(1), || ()).unwrap();
    let moved = sim.schedule(HOUR, || ()).unwrap();
    sim.execute(|| ()).unwrap();
    sim.execute(boom).unwrap();
    assert_counters(&sim, [4, 0, 0, 0, 0]);

    assert!(sim.execute(|| ()).is_err());
    assert_counters(&sim, [4, 0, 0, 0, 1]);
    sim.advance(NOW);
    assert_counters(&sim, [2, 1, 0, 1, 1]);
    assert!(moved.reschedule(DAY));
    sim.advance(secs(3));
    assert_counters(&sim, [2, 4, 0, 1, 1]);
    assert!(moved.cancel() && !moved.cancel());
    assert_counters(&sim, [1, 4, 1, 1, 1]);
    sim.shutdown();
    assert!(periodic.is_finished() && sim.execute(|| ()).is_err());
    assert_counters(&sim, [0, 4, 2, 1, 2]);
}

#[test]
fn completed_leaves_out_the_runs_that_panicked() {
    let mut sim = tolerant().build_simulation().unwrap();
    let repeat = Repeat::fixed_rate(secs(1)).continue_after_panic(true);
    sim.schedule_repeating(repeat, |run| assert!(run.index() % 3 != 0))
        .unwrap();
    sim.advance(secs(9));
    assert_eq!(counters(sim.metrics()), [1, 6, 0, 3, 0]);
}

#[test]
fn a_task_counts_itself_as_running_and_not_as_pending() {
    for mut host in every_host() {
        let handle = Handle::clone(&host);
        let inside = host.call(move || handle.metrics());
        assert_eq!(
            (inside.running, inside.pending, inside.completed),
            (1, 0, 0)
        );
    }
}

#[test]
fn running_counts_the_busy_workers() {
    let scheduler = Scheduler::new(3).unwrap();
    let gates = block_workers(&scheduler, 3);
    scheduler.execute(|| ()).unwrap();
    let busy = scheduler.metrics();
    assert_eq!((busy.workers, busy.running, busy.pending), (3, 3, 1));

    drop(gates);
    eventually(|| scheduler.metrics().completed == 4 && scheduler.metrics().running == 0);
}

#[test]
fn counts_from_many_threads_add_up() {
    let mut sim = Simulation::new();
    let submitters = [(); 12].map(|()| {
        let handle = sim.handle();
        in_background(move || [(); 10].map(|()| handle.schedule(secs(1), || ()).unwrap()))
    });
    for tasks in submitters.map(Background::result) {
        assert!(tasks[..3].iter().all(|task| task.cancel()));
    }
    assert_eq!(counters(sim.metrics()), [84, 0, 36, 0, 0]);
    sim.advance(secs(1));
    assert_eq!(counters(sim.metrics()), [0, 84, 36, 0, 0]);
}
