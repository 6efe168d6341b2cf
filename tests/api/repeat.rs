//! `Repeat`'s settings, `RunContext` and `schedule_loop`.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Builder, MissedRuns, Repeat, RunContext, Simulation, TaskStatus};

use crate::support::*;

/// Schedules `repeat`, and logs what `read` makes of each run's context.
fn observe<T: Clone + Send + 'static>(
    sim: &Simulation,
    repeat: Repeat,
    mut read: impl FnMut(&mut RunContext) -> T + Send + 'static,
) -> Log<T> {
    let (log, writer) = Log::pair();
    sim.schedule_repeating(repeat, move |run| writer.push(read(run)))
        .unwrap();
    log
}

/// The times of the first `count` runs, after each of which `steer` may choose the next.
fn first_runs(
    count: usize,
    builder: Builder,
    repeat: impl FnOnce(Instant) -> Repeat,
    steer: fn(&mut RunContext),
) -> Vec<Duration> {
    let mut sim = builder.build_simulation().unwrap();
    let timeline = Timeline::new(&sim);
    let mut mark = timeline.task();
    observe(&sim, repeat(sim.now()), move |run| {
        mark();
        steer(run);
    });
    assert!((0..count).all(|_| sim.step()));
    timeline.take()
}

fn unsteered_runs(count: usize, builder: Builder, repeat: Repeat) -> Vec<Duration> {
    first_runs(count, builder, |_| repeat, |_| ())
}

const EVERY_100_MS: [fn() -> Repeat; 2] = [
    || Repeat::fixed_rate(ms(100)),
    || Repeat::fixed_delay(ms(100)),
];

#[test]
fn the_first_run_is_one_period_away_unless_set() {
    for repeat in EVERY_100_MS.map(|make| make()) {
        let runs = |repeat| unsteered_runs(2, one_worker(), repeat);
        assert_eq!(runs(repeat), [100, 200].map(ms));
        assert_eq!(runs(repeat.initial_delay(NOW)), [0, 100].map(ms));
        assert_eq!(runs(repeat.initial_delay(ms(250))), [250, 350].map(ms));

        let starting = |now| repeat.starting_at(now + ms(7));
        assert_eq!(
            first_runs(2, one_worker(), starting, |_| ()),
            [7, 107].map(ms)
        );
    }
}

#[test]
fn an_initial_delay_counts_from_the_submission() {
    let mut sim = Simulation::new();
    let repeat = Repeat::fixed_rate(secs(1)).initial_delay(ms(5));
    sim.advance(HOUR);
    sim.schedule_repeating(repeat, |_| ()).unwrap();
    assert_eq!(sim.next_deadline(), Some(sim.now() + ms(5)));
}

#[test]
fn a_start_in_the_past_is_due_now() {
    let mut sim = Simulation::new();
    let repeat = Repeat::fixed_delay(secs(1)).starting_at(sim.now());
    sim.advance(HOUR);
    sim.schedule_repeating(repeat, |_| ()).unwrap();
    assert_eq!(sim.advance(NOW), 1);
}

#[test]
fn the_context_gives_index_deadline_and_lateness() {
    let mut sim = Simulation::new();
    let start = sim.now();
    let runs = observe(&sim, Repeat::fixed_rate(ms(100)), move |run| {
        (
            run.index(),
            run.deadline() - start,
            run.lateness(),
            run.skipped(),
        )
    });
    sim.advance(ms(100));
    sim.stall(ms(230));
    sim.advance(ms(70));
    let expected = [
        (0, ms(100), NOW, 0),
        (1, ms(200), ms(130), 0),
        (2, ms(300), ms(30), 0),
        (3, ms(400), NOW, 0),
    ];
    assert_eq!(runs.take(), expected);
}

#[test]
fn every_grid_point_is_run_or_reported_as_skipped() {
    for stalled_periods in [1, 2, 3, 120, 1_000_000] {
        let mut sim = Simulation::new();
        let repeat = Repeat::fixed_rate(secs(1)).missed_runs(MissedRuns::Skip);
        let runs = observe(&sim, repeat, |run| (run.index(), run.skipped()));
        sim.advance(secs(1));
        sim.stall(secs(stalled_periods) + ms(500));
        sim.advance(secs(2));

        let (indexes, skipped): (Vec<_>, Vec<_>) = runs.take().into_iter().unzip();
        assert_eq!(indexes, [0, 1, 2, 3]);
        assert_eq!(skipped[1] + skipped[2], stalled_periods - 1);
        assert_eq!((skipped[0], skipped[3]), (0, 0));
    }
}

#[test]
fn next_in_and_next_at_start_a_new_grid() {
    let steerings: [fn(&mut RunContext); 2] = [
        |run| {
            if run.index() == 1 {
                run.next_in(ms(30));
            }
        },
        |run| {
            if run.index() == 1 {
                run.next_in(HOUR);
                run.next_at(run.deadline() + ms(30));
            }
        },
    ];
    for repeat in EVERY_100_MS {
        for steer in steerings {
            let runs = first_runs(5, one_worker(), |_| repeat(), steer);
            assert_eq!(runs, [100, 200, 230, 330, 430].map(ms));
        }
    }
}

#[test]
fn next_in_makes_a_backoff() {
    let repeat = Repeat::fixed_delay(secs(1)).initial_delay(NOW);
    let double = |run: &mut RunContext| run.next_in(secs(1 << run.index()));
    assert_eq!(
        first_runs(5, one_worker(), |_| repeat, double),
        [0, 1, 3, 7, 15].map(secs)
    );
}

#[test]
fn next_in_counts_from_the_end_of_the_run() {
    for kind in Kind::REAL_TIME {
        let mut host = kind.host();
        let mut ended = None::<Instant>;
        let task = host.schedule_loop(Repeat::fixed_rate(ms(1)), move |run| {
            if let Some(ended) = ended {
                return ControlFlow::Break(run.deadline() - ended);
            }
            run.next_in(ms(20));
            thread::sleep(ms(30));
            ended = Some(Instant::now());
            ControlFlow::Continue(())
        });
        assert!(host.finish(task.unwrap()).unwrap() >= ms(20));
    }
}

#[test]
fn a_loop_ends_with_the_value_it_breaks_with() {
    for mut host in every_host() {
        let tally = Tally::default();
        let token = tally.token();
        let task = host.schedule_loop(Repeat::fixed_rate(ms(1)), move |run| {
            run.next_in(ms(2));
            match token.count_run() {
                3 => ControlFlow::Break(format!("run {}", run.index())),
                _ => ControlFlow::Continue(()),
            }
        });
        let task = task.unwrap();
        let control = task.control();
        assert_eq!(host.finish(task).unwrap(), "run 2");
        assert_eq!(control.status(), TaskStatus::Completed);
        assert_eq!(tally.runs_and_drops(), (3, 1));
        assert_eq!((host.metrics().pending, host.metrics().completed), (0, 3));
    }
}

#[test]
fn a_loop_cancelled_during_its_last_run_reports_cancelled_and_drops_the_value() {
    let mut sim = Simulation::new();
    let results = Tally::default();
    let task = start_self_aware(|delay, itself| {
        let results = results.clone();
        let task = sim.schedule_loop(Repeat::fixed_rate(delay), move |_| {
            assert!(itself.cancel());
            ControlFlow::Break(results.token())
        });
        task.unwrap()
    });
    sim.advance(NOW);
    assert!(task.join().unwrap_err().is_cancelled());
    assert_eq!(results.drops(), 1);
}

#[test]
fn jitter_is_added_to_each_run_and_does_not_accumulate() {
    for policy in [MissedRuns::Burst, MissedRuns::Skip, MissedRuns::Delay] {
        let repeat = Repeat::fixed_rate(ms(100))
            .missed_runs(policy)
            .jitter(ms(40));
        let runs = unsteered_runs(2000, one_worker(), repeat);
        let offsets = runs
            .iter()
            .zip(1..)
            .map(|(&run, n)| run.checked_sub(ms(100) * n));
        let offsets: Vec<_> = offsets.collect::<Option<_>>().expect("a run was early");
        assert!(offsets.iter().all(|&offset| offset <= ms(40)), "{policy:?}");

        for quarter in 0..4 {
            let range = ms(10) * quarter..ms(10) * (quarter + 1);
            let hits = offsets.iter().filter(|offset| range.contains(offset));
            assert!((350..650).contains(&hits.count()), "{policy:?}, {range:?}");
        }
    }
}

#[test]
fn jitter_lengthens_each_fixed_delay() {
    let runs = unsteered_runs(
        500,
        one_worker(),
        Repeat::fixed_delay(ms(100)).jitter(ms(40)),
    );
    let gaps: HashSet<_> = runs.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.iter().all(|gap| (ms(100)..=ms(140)).contains(gap)));
    assert!(gaps.len() > 400);
}

#[test]
fn jitter_wider_than_the_period_keeps_the_rate() {
    let runs = unsteered_runs(
        1000,
        one_worker(),
        Repeat::fixed_rate(ms(10)).jitter(ms(100)),
    );
    for (run, n) in runs.into_iter().zip(1..) {
        assert!(
            (ms(10) * n..=ms(10) * n + ms(100)).contains(&run),
            "run {n} at {run:?}"
        );
    }
}

#[test]
fn jitter_spreads_tasks_that_start_together() {
    let mut sim = Simulation::new();
    let repeat = Repeat::fixed_rate(secs(10)).jitter(secs(1));
    let logs = [(); 100].map(|()| observe(&sim, repeat, |run| run.deadline()));
    assert_eq!(sim.advance(secs(11)), 100);
    let deadlines: HashSet<_> = logs.iter().flat_map(Log::take).collect();
    assert!(deadlines.len() > 90);
}

#[test]
fn the_seed_decides_the_jitter_and_a_simulation_fixes_it() {
    let runs = |builder| unsteered_runs(20, builder, Repeat::fixed_rate(secs(1)).jitter(ms(500)));
    let seeded = move |seed| runs(one_worker().jitter_seed(seed));
    assert_eq!(runs(one_worker()), runs(one_worker()));
    assert_eq!(seeded(1), seeded(1));
    assert_ne!(seeded(1), seeded(2));
    assert_eq!(seeded(0), in_background(move || seeded(0)).result());

    let offsets: HashSet<_> = seeded(0).iter().map(Duration::subsec_nanos).collect();
    assert!(offsets.len() > 10, "a seed of zero gives no jitter");
}

#[test]
fn real_hosts_draw_their_own_seed_unless_given_one() {
    let first_offset = |kind: Kind, builder| {
        let mut host = kind.build(builder);
        let start = Instant::now() + ms(1);
        let repeat = Repeat::fixed_rate(HOUR).starting_at(start).jitter(ms(5));
        let task = host.schedule_loop(repeat, |run| ControlFlow::Break(run.deadline()));
        host.finish(task.unwrap()).unwrap() - start
    };
    for kind in Kind::REAL_TIME {
        let distinct = |builder: fn() -> Builder| {
            HashSet::from([(); 4].map(|()| first_offset(kind, builder()))).len()
        };
        assert!(distinct(one_worker) > 1);
        assert_eq!(distinct(|| one_worker().jitter_seed(9)), 1);
    }
}

#[test]
fn one_off_jitter_covers_its_range_and_follows_the_seed() {
    let draws = |seed, up_to| {
        let sim = one_worker().jitter_seed(seed).build_simulation().unwrap();
        Vec::from_iter((0..200).map(|_| sim.jitter(up_to)))
    };
    assert_eq!(
        HashSet::from_iter(draws(1, ns(3))),
        HashSet::from([0, 1, 2, 3].map(ns))
    );
    assert_eq!(draws(1, NOW), [NOW; 200]);
    assert_eq!(draws(1, NEVER), draws(1, NEVER));
    assert_ne!(draws(1, HOUR), draws(2, HOUR));
}

#[test]
fn a_run_that_is_exactly_a_period_late_has_missed_one() {
    let mut sim = Simulation::new();
    let repeat = Repeat::fixed_rate(ms(10)).starting_at(sim.now());
    let repeat = repeat.missed_runs(MissedRuns::Skip);
    sim.schedule_repeating(repeat, |_| ()).unwrap();
    sim.stall(ms(10));
    assert_eq!((sim.advance(NOW), sim.advance(ms(10))), (1, 1));
}

#[test]
fn delay_begins_a_new_grid_at_a_run_or_tick_that_is_over_5_ms_late() {
    let cases = [
        (ms(5), ms(2_000)),
        (ms(5) + ns(1), ms(2_005) + ns(1)),
        (ms(990), ms(2_990)),
    ];
    for (lateness, next) in cases {
        let (mut sim, _, start) = simulation();
        let timeline = Timeline::new(&sim);
        let repeat = Repeat::fixed_rate(SECOND).missed_runs(MissedRuns::Delay);
        let (mut ticks, mut mark) = (sim.interval(repeat), timeline.task());
        sim.schedule_repeating(repeat, move |_| mark()).unwrap();
        sim.stall(SECOND + lateness);
        sim.advance(NOW);
        assert_eq!(sim.block_on(ticks.tick()), Ok(start + SECOND));
        assert_eq!(sim.block_on(ticks.tick()), Ok(start + next));
        sim.advance(NOW);
        assert_eq!(timeline.take(), [SECOND + lateness, next]);
    }
}
