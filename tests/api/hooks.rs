//! `around_task`, and the `TaskInfo` that hooks are given.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use tourbillon::{Builder, TaskInfo, TaskStatus};

use crate::support::*;

/// A builder whose `around_task` logs what it is told before each run.
fn observing() -> (Builder, Log<TaskInfo>) {
    let (infos, log) = Log::pair();
    let builder = tolerant().around_task(move |task| {
        log.push(task.info());
        task.run();
    });
    (builder, infos)
}

/// A builder whose `around_task` skips the run with the given index.
fn skipping(skipped: usize) -> Builder {
    let runs = AtomicUsize::new(0);
    one_worker().around_task(move |task| {
        if runs.fetch_add(1, SeqCst) != skipped {
            task.run();
        }
    })
}

#[test]
fn around_task_wraps_the_run_on_its_thread_and_learns_how_it_went() {
    for kind in Kind::ALL {
        let (events, log) = Log::pair();
        let note = move |event: String| log.push((event, thread::current().id()));
        let hook_note = note.clone();
        let mut host = kind.build(tolerant().around_task(move |task| {
            hook_note("before".into());
            hook_note(format!("{:?}", task.run()));
        }));
        host.execute(move || note("run".into())).unwrap();
        let panicking = host.submit(boom).unwrap();
        assert_eq!(message_of(host.finish(panicking).unwrap_err()), BOOM);
        host.run_until(|| events.count() == 5);

        let (events, mut threads): (Vec<_>, Vec<_>) = events.take().into_iter().unzip();
        assert_eq!(events, ["before", "run", "Completed", "before", "Panicked"]);
        threads.dedup();
        assert_eq!(threads.len(), 1);
    }
}

#[test]
fn task_info_describes_each_run() {
    let (builder, infos) = observing();
    let mut sim = builder.build_simulation().unwrap();
    let start = sim.now();
    let late = sim.schedule(ms(10), || ()).unwrap();
    let moved = sim.schedule(ms(1), || ()).unwrap();
    let periodic = sim.schedule_at_fixed_rate(ms(20), ms(30), || ()).unwrap();
    assert!(moved.reschedule(ms(40)));
    assert!(sim.schedule(ms(30), || ()).unwrap().cancel());
    sim.stall(ms(25));
    sim.advance(ms(25));

    let describe = |info: TaskInfo| {
        (
            info.id(),
            info.deadline() - start,
            info.lateness(),
            info.is_periodic(),
        )
    };
    let expected = [
        (late.id(), ms(10), ms(15), false),
        (periodic.id(), ms(20), ms(5), true),
        (moved.id(), ms(40), NOW, false),
        (periodic.id(), ms(50), NOW, true),
    ];
    assert_eq!(
        Vec::from_iter(infos.take().into_iter().map(describe)),
        expected
    );
}

#[test]
fn the_lateness_of_an_immediate_task_is_its_time_in_the_queue() {
    let (builder, infos) = observing();
    let mut sim = builder.build_simulation().unwrap();
    sim.advance(HOUR);
    let submitted = sim.now();
    sim.execute(|| ()).unwrap();
    sim.submit(|| ()).unwrap();
    sim.stall(ms(3));
    assert_eq!(sim.advance(NOW), 2);
    let seen = infos
        .take()
        .into_iter()
        .map(|info| (info.deadline(), info.lateness()));
    assert_eq!(Vec::from_iter(seen), [(submitted, ms(3)); 2]);
}

#[test]
fn lateness_is_measured_in_real_time_on_a_scheduler() {
    let (builder, infos) = observing();
    let scheduler = builder.build().unwrap();
    let gate = block_worker(&scheduler);
    let submitted = scheduler.now();
    let task = scheduler.submit(|| ()).unwrap();
    assert!(!task.wait_timeout(A_WHILE));
    gate.open();
    finish(task).unwrap();
    let lateness = infos.take()[1].lateness();
    assert!(
        (A_WHILE..=submitted.elapsed()).contains(&lateness),
        "{lateness:?}"
    );
}

#[test]
fn each_firing_of_a_timer_goes_through_around_task() {
    let (builder, infos) = observing();
    let mut sim = builder.build_simulation().unwrap();
    let timer = sim.timer(|| ()).unwrap();
    for _ in 0..3 {
        timer.arm(ms(5));
        sim.advance(ms(5));
        assert_eq!(
            Vec::from_iter(infos.take().iter().map(TaskInfo::deadline)),
            [sim.now()]
        );
    }
}

#[test]
fn on_panic_is_told_which_run_it_was() {
    let (infos, log) = Log::pair();
    let builder = one_worker().on_panic(move |info, _| log.push(*info));
    let mut sim = builder.build_simulation().unwrap();
    let deadline = sim.now() + ms(5);
    let task = sim.schedule_at_fixed_rate(ms(5), HOUR, boom).unwrap();
    sim.stall(ms(7));
    sim.advance(NOW);
    let info = infos.take()[0];
    assert_eq!(
        (info.id(), info.deadline(), info.lateness()),
        (task.id(), deadline, ms(2))
    );
    assert!(info.is_periodic());
}

#[test]
fn a_skipped_one_shot_ends_as_cancelled() {
    for kind in Kind::ALL {
        let mut host = kind.build(skipping(0));
        let tally = Tally::default();
        let task = host.submit(tally.task()).unwrap();
        let control = task.control();
        assert!(host.finish(task).unwrap_err().is_cancelled());
        assert_eq!(control.status(), TaskStatus::Cancelled);
        assert_eq!(tally.runs_and_drops(), (0, 1));
        let metrics = host.metrics();
        assert_eq!(
            (metrics.cancelled, metrics.completed, metrics.pending),
            (1, 0, 0)
        );
        assert_eq!(host.call(|| 7), 7);
    }
}

#[test]
fn a_periodic_task_goes_on_after_a_skipped_run() {
    let mut sim = skipping(1).build_simulation().unwrap();
    let timeline = Timeline::new(&sim);
    sim.schedule_at_fixed_rate(secs(1), secs(1), timeline.task())
        .unwrap();
    sim.advance(secs(4));
    assert_eq!(timeline.take(), [1, 3, 4].map(secs));
    assert_eq!(sim.metrics().completed, 3);
}

#[test]
fn a_timer_stays_usable_after_a_skipped_run() {
    let mut sim = skipping(0).build_simulation().unwrap();
    let timeline = Timeline::new(&sim);
    let timer = sim.timer(timeline.task()).unwrap();
    for _ in 0..2 {
        assert!(timer.arm(secs(1)));
        sim.advance(secs(5));
    }
    assert_eq!(timeline.take(), [secs(6)]);
}

#[test]
fn on_panic_by_itself_is_told_a_one_shots_lateness() {
    let (latenesses, log) = Log::pair();
    let builder = one_worker().on_panic(move |info, _| log.push(info.lateness()));
    let mut sim = builder.build_simulation().unwrap();
    sim.execute(boom).unwrap();
    sim.stall(ms(7));
    sim.advance(NOW);
    assert_eq!(latenesses.take(), [ms(7)]);
}
