//! Promise 6: fixed rates, fixed delays and missed runs.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{MissedRuns, RejectReason, Repeat, Scheduler, Simulation, TaskStatus};

use crate::support::*;

const POLICIES: [MissedRuns; 3] = [MissedRuns::Burst, MissedRuns::Skip, MissedRuns::Delay];

/// A simulation with one repeating task, and the times of its runs.
fn repeating(repeat: Repeat) -> (Simulation, Timeline) {
    let sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    let mut mark = timeline.task();
    sim.schedule_repeating(repeat, move |_| mark()).unwrap();
    (sim, timeline)
}

#[test]
fn the_first_run_comes_after_the_initial_delay() {
    let mut sim = Simulation::new();
    let (rate, delay) = (Timeline::new(&sim), Timeline::new(&sim));
    sim.schedule_at_fixed_rate(ms(5), ms(100), rate.task())
        .unwrap();
    sim.schedule_with_fixed_delay(NOW, ms(70), delay.task())
        .unwrap();
    assert_eq!(sim.advance(ms(210)), 7);
    assert_eq!(rate.take(), [5, 105, 205].map(ms));
    assert_eq!(delay.take(), [0, 70, 140, 210].map(ms));
}

#[test]
fn a_fixed_rate_does_not_drift_at_any_period() {
    let periods = boundaries().take_while(|&period| period < 5 * YEAR);
    for period in periods.chain([ns(1), DAY]) {
        let (mut sim, timeline) = repeating(Repeat::fixed_rate(period));
        sim.advance(30 * period);
        assert_eq!(
            timeline.take(),
            Vec::from_iter((1..=30).map(|n| n * period))
        );
    }
}

#[test]
fn a_little_lateness_shifts_a_fixed_delay_but_no_fixed_rate() {
    let rates = POLICIES.map(|policy| {
        (
            Repeat::fixed_rate(ms(100)).missed_runs(policy),
            [103, 200, 300],
        )
    });
    let delay = (Repeat::fixed_delay(ms(100)), [103, 203, 303]);
    for (repeat, expected) in rates.into_iter().chain([delay]) {
        let (mut sim, timeline) = repeating(repeat);
        sim.stall(ms(103));
        sim.advance(ms(200));
        assert_eq!(timeline.take(), expected.map(ms), "{repeat:?}");
    }
}

#[test]
fn after_a_stall_only_burst_makes_up_every_run_and_all_go_on() {
    for period in [ns(1), us(17), secs(1), DAY] {
        for (policy, late_runs) in POLICIES.into_iter().zip([120, 1, 1]) {
            let (mut sim, _) = repeating(Repeat::fixed_rate(period).missed_runs(policy));
            sim.stall(120 * period);
            assert_eq!(sim.advance(NOW), late_runs, "{policy:?}, {period:?}");
            assert_eq!(sim.advance(5 * period), 5, "{policy:?}, {period:?}");
        }
    }
}

#[test]
fn after_a_stall_only_delay_leaves_the_original_grid() {
    let rate = Repeat::fixed_rate(ms(100));
    let cases: [(Repeat, &[u64]); 5] = [
        (rate, &[350, 350, 350, 400, 500]),
        (
            rate.missed_runs(MissedRuns::Burst),
            &[350, 350, 350, 400, 500],
        ),
        (rate.missed_runs(MissedRuns::Skip), &[350, 400, 500]),
        (rate.missed_runs(MissedRuns::Delay), &[350, 450, 550]),
        (Repeat::fixed_delay(ms(100)), &[350, 450, 550]),
    ];
    for (repeat, expected) in cases {
        let (mut sim, timeline) = repeating(repeat);
        sim.stall(ms(350));
        sim.advance(ms(200));
        let expected = Vec::from_iter(expected.iter().copied().map(ms));
        assert_eq!(timeline.take(), expected, "{repeat:?}");
    }
}

#[test]
fn schedule_at_fixed_rate_makes_up_missed_runs() {
    let mut sim = Simulation::new();
    sim.schedule_at_fixed_rate(secs(1), secs(1), || ()).unwrap();
    sim.stall(secs(120));
    assert_eq!(sim.advance(NOW), 120);
}

#[test]
fn skipping_a_century_of_nanoseconds_takes_one_run() {
    let (mut sim, _) = repeating(Repeat::fixed_rate(ns(1)).missed_runs(MissedRuns::Skip));
    sim.stall(100 * YEAR);
    assert_eq!(sim.advance(NOW), 1);
    assert_eq!(sim.next_deadline(), Some(sim.now() + ns(1)));
}

/// When a run was due, began and ended, counted from the first deadline.
#[derive(Clone, Copy, Debug)]
struct Run {
    due: Duration,
    began: Duration,
    ended: Duration,
}

/// Four runs in real time, of which the first takes `first_takes`.
fn overrun(kind: Kind, repeat: Repeat, first_takes: Duration) -> Vec<Run> {
    let mut host = kind.host();
    let (start, mut runs) = (Instant::now() + ms(1), Vec::new());
    let task = host.schedule_loop(repeat.starting_at(start), move |run| {
        let began = start.elapsed();
        if run.index() == 0 {
            thread::sleep(first_takes);
        }
        let (due, ended) = (run.deadline() - start, start.elapsed());
        runs.push(Run { due, began, ended });
        match runs.len() {
            4 => ControlFlow::Break(runs.clone()),
            _ => ControlFlow::Continue(()),
        }
    });
    host.finish(task.unwrap()).unwrap()
}

#[test]
fn after_an_overrun_skip_runs_late_once_and_returns_to_the_grid() {
    let period = ms(100);
    for kind in Kind::REAL_TIME {
        let repeat = Repeat::fixed_rate(period).missed_runs(MissedRuns::Skip);
        let runs = overrun(kind, repeat, ms(350));
        assert!(runs.iter().all(|run| run.began >= run.due), "{runs:?}");
        assert!(
            runs.iter()
                .all(|run| run.due.as_nanos() % period.as_nanos() == 0)
        );
        // On an idle machine: one late run at 350 ms, then 400 and 500 ms.
        assert!(runs[1].due <= runs[0].ended, "{runs:?}");
        assert!(runs[2].due >= ms(400), "{runs:?}");
        assert!(
            runs[2].due <= runs[2].began.min(runs[1].ended + period),
            "{runs:?}"
        );
        assert!(runs[3].due >= runs[2].due + period, "{runs:?}");
    }
}

#[test]
fn after_an_overrun_burst_keeps_every_deadline() {
    for kind in Kind::REAL_TIME {
        let runs = overrun(kind, Repeat::fixed_rate(ms(10)), ms(35));
        let deadlines = Vec::from_iter(runs.iter().map(|run| run.due));
        assert_eq!(deadlines, [0, 10, 20, 30].map(ms));
    }
}

#[test]
fn after_an_overrun_delay_runs_late_once_and_starts_a_new_grid() {
    for kind in Kind::REAL_TIME {
        let repeat = Repeat::fixed_rate(ms(10)).missed_runs(MissedRuns::Delay);
        let runs = overrun(kind, repeat, ms(35));
        assert!(runs[1].due <= runs[0].ended, "{runs:?}");
        assert!(runs[2].due >= runs[0].ended + ms(10), "{runs:?}");
    }
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_the_run() {
    for kind in Kind::REAL_TIME {
        let runs = overrun(kind, Repeat::fixed_delay(ms(10)), ms(35));
        for pair in runs.windows(2) {
            assert!(pair[1].due >= pair[0].ended + ms(10), "{runs:?}");
            assert!(pair[1].began >= pair[1].due, "{runs:?}");
        }
    }
}

#[test]
fn schedule_with_fixed_delay_counts_from_the_end_of_the_run() {
    let scheduler = one_worker().build().unwrap();
    let (gate, pass) = gate();
    let task = scheduler
        .schedule_with_fixed_delay(NOW, HOUR, pass)
        .unwrap();
    gate.await_arrival();
    assert!(!task.wait_timeout(A_WHILE));
    let still_running = Instant::now();
    gate.open();
    eventually(|| task.status() == TaskStatus::Pending);
    let remaining = task.remaining().unwrap();
    assert!(Instant::now() + remaining >= still_running + HOUR);
}

#[test]
fn runs_never_overlap_and_each_sees_the_one_before() {
    let scheduler = Scheduler::new(4).unwrap();
    let tasks = [Repeat::fixed_rate(ns(1)), Repeat::fixed_delay(ns(1))].map(|repeat| {
        let (inside, mut history) = (Arc::new(AtomicBool::new(false)), Vec::new());
        let task = scheduler.schedule_loop(repeat, move |run| {
            assert!(!inside.swap(true, SeqCst));
            history.push(run.index());
            if run.index() % 100 == 0 {
                thread::sleep(ms(1));
            }
            inside.store(false, SeqCst);
            match history.len() {
                3000 => ControlFlow::Break(history.clone()),
                _ => ControlFlow::Continue(()),
            }
        });
        task.unwrap()
    });
    for task in tasks {
        assert!(finish(task).unwrap().into_iter().eq(0..3000));
    }
}

#[test]
fn a_task_that_is_catching_up_takes_turns_with_other_due_tasks() {
    let mut sim = Simulation::new();
    let log = Log::default();
    for name in ["a", "b"] {
        sim.schedule_at_fixed_rate(secs(1), secs(1), log.task(name))
            .unwrap();
    }
    sim.schedule(secs(99), log.task("one-shot")).unwrap();
    sim.stall(secs(100));
    assert_eq!(sim.advance(NOW), 201);

    let runs = log.take();
    assert!(runs[..5].contains(&"one-shot"), "{runs:?}");
    let longest_streak = runs.chunk_by(PartialEq::eq).map(<[_]>::len).max();
    assert!(longest_streak <= Some(2), "{runs:?}");
}

#[test]
fn a_task_that_can_never_catch_up_starves_nothing() {
    for kind in Kind::REAL_TIME {
        let mut host = kind.host();
        let hog = host.schedule_at_fixed_rate(NOW, ns(1), || ()).unwrap();
        host.run_for(ms(10));
        assert_eq!(host.call(|| 7), 7);
        assert!(hog.cancel());
    }
}

#[test]
fn a_zero_period_is_refused_and_the_closure_comes_back() {
    for host in every_host() {
        let tally = Tally::default();
        let rejected = host
            .schedule_at_fixed_rate(HOUR, NOW, tally.task())
            .unwrap_err();
        assert_eq!(rejected.reason(), RejectReason::ZeroPeriod);
        rejected.into_inner()();
        assert_eq!(tally.runs_and_drops(), (1, 1));

        let refusals = [
            refusal(host.schedule_with_fixed_delay(HOUR, NOW, || ())),
            refusal(host.schedule_repeating(Repeat::fixed_rate(NOW), |_| ())),
            refusal(host.schedule_loop(Repeat::fixed_delay(NOW), |_| ControlFlow::Break(()))),
        ];
        assert_eq!(refusals, [Some(RejectReason::ZeroPeriod); 3]);
        assert_eq!(host.metrics().pending, 0);
    }
}
