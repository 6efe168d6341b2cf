//! Promise 1: never early, to the nanosecond, and nothing overflows.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Repeat, Simulation, TaskStatus};

use crate::support::*;

const OFFSETS: [Duration; 5] = [
    ns(0),
    ns(1),
    ns(999_983),
    ns((1 << 32) - 1),
    ns(0x0012_3456_789a_bcdf),
];

/// How long before a simulation's start its wheel counts from. Slots are aligned to that zero.
const CLOCK_AGE: Duration = YEAR;

const BEYOND_REACH: [Duration; 8] = [
    secs(u64::MAX / 10),
    ms(u64::MAX - 1),
    ns(i64::MAX as u64),
    ns(u64::MAX),
    secs(i64::MAX as u64),
    secs(u64::MAX),
    // 2^64 ns and one second: only a second, if truncated.
    Duration::new(18_446_744_074, 709_551_616),
    NEVER,
];

fn simulation_after(uptime: Duration) -> Simulation {
    let mut sim = Simulation::new();
    sim.advance(uptime);
    sim
}

#[track_caller]
fn assert_runs_after_exactly(sim: &mut Simulation, delay: Duration) {
    let deadline = sim.now() + delay;
    let task = sim.schedule(delay, read_clock(sim)).unwrap();
    assert_eq!(sim.advance(delay - ns(1)), 0, "{delay:?} ran early");
    assert_eq!(task.remaining(), Some(ns(1)), "{delay:?}");
    assert_eq!(sim.advance(ns(1)), 1, "{delay:?} did not run on time");
    assert_eq!(task.join().unwrap(), deadline, "{delay:?}");
}

#[test]
fn a_lone_task_at_each_boundary_runs_at_its_nanosecond() {
    for offset in OFFSETS {
        for delay in boundaries() {
            assert_runs_after_exactly(&mut simulation_after(offset), delay);
        }
    }
}

#[test]
fn tasks_at_all_boundaries_together_each_run_at_their_own_deadline() {
    for offset in OFFSETS {
        let mut sim = simulation_after(offset);
        let timeline = Timeline::new(&sim);
        for delay in boundaries() {
            sim.schedule(delay, timeline.task()).unwrap();
        }
        sim.advance(200 * YEAR);
        assert_eq!(timeline.take(), Vec::from_iter(boundaries()), "{offset:?}");
    }
}

#[test]
fn deadlines_on_the_boundaries_of_the_clock_itself_are_exact() {
    for offset in OFFSETS {
        let mut sim = Simulation::new();
        sim.advance(offset);
        let (start, timeline) = (sim.now(), Timeline::new(&sim));
        let reading = (CLOCK_AGE + offset).as_nanos() as u64;
        let to_next_multiple = (2..=62).map(|power| (1 << power) - reading % (1 << power));
        let around = to_next_multiple.flat_map(|time| [time - 1, time, time + 1].map(ns));
        let times = Vec::from_iter(BTreeSet::from_iter(around.filter(|&time| time > NOW)));
        for &time in times.iter().rev() {
            sim.schedule_at(start + time, timeline.task()).unwrap();
        }
        for &time in &times {
            assert_eq!(sim.advance_to(start + time - ns(1)), 0, "{time:?}");
            assert_eq!(sim.advance_to(start + time), 1, "{time:?}");
        }
        assert_eq!(timeline.take(), times);
    }
}

/// The test above and the random scripts aim at the wheel's slots, and would miss if this changed.
#[test]
#[cfg(target_os = "linux")]
fn a_deadline_older_than_the_clock_is_kept_as_its_zero() {
    let sim = Simulation::new();
    let timer = sim.timer(|| ()).unwrap();
    assert!(timer.arm_at(sim.now() - 1000 * YEAR));
    assert_eq!(timer.deadline(), Some(sim.now() - CLOCK_AGE));
}

#[test]
fn a_wheel_that_has_turned_many_times_stays_exact() {
    let mut sim = Simulation::new();
    for _ in 0..3 {
        for delay in boundaries().take_while(|&delay| delay < 10 * YEAR) {
            assert_runs_after_exactly(&mut sim, delay);
        }
    }
}

#[test]
fn spans_of_years_and_centuries_are_exact() {
    for span in [secs(99_999_999), 100 * YEAR, 250 * YEAR, 285 * YEAR] {
        assert_runs_after_exactly(&mut simulation_after(ms(7)), span);
    }
}

#[test]
fn a_delay_counts_from_the_call_after_any_uptime() {
    for uptime in boundaries().chain([ms(1 << 36), 280 * YEAR]) {
        assert_runs_after_exactly(&mut simulation_after(uptime), secs(10));

        let mut stalled = Simulation::new();
        stalled.stall(uptime);
        assert_runs_after_exactly(&mut stalled, secs(10));
    }
}

#[test]
fn a_delay_counts_from_the_call_after_idling_in_real_time() {
    let hosts = Kind::REAL_TIME.map(Kind::host);
    thread::sleep(secs(5));
    let called = Instant::now();
    let tasks = hosts.each_ref().map(|host| {
        let task = host.schedule(secs(5), Instant::now);
        task.unwrap()
    });
    for (mut host, task) in hosts.into_iter().zip(tasks) {
        assert!(host.finish(task).unwrap() >= called + secs(5));
    }
}

#[test]
fn close_deadlines_far_away_stay_apart() {
    let mut sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    sim.schedule(secs(10), timeline.task()).unwrap();
    sim.advance(ms(5));
    sim.schedule(secs(10), timeline.task()).unwrap();
    while sim.step() {}
    assert_eq!(timeline.take(), [ms(10_000), ms(10_005)]);
}

#[test]
fn a_deadline_in_the_past_is_due_now() {
    for mut host in every_host() {
        host.run_for(ms(1));
        let now = host.now();
        // The longer ones lie before the scheduler was built, where the platform has such instants.
        let ages = [NOW, ns(1), ms(1), HOUR, 1000 * YEAR];
        for past in ages.into_iter().filter_map(|age| now.checked_sub(age)) {
            let task = host.schedule_at(past, read_clock(&host)).unwrap();
            assert_eq!(task.remaining().unwrap_or(NOW), NOW);
            assert!(host.finish(task).unwrap() >= now);
        }
    }
}

#[test]
fn a_delay_beyond_reach_is_accepted_and_can_be_cancelled() {
    for mut host in every_host() {
        host.run_for(ms(1));
        for delay in BEYOND_REACH {
            let tally = Tally::default();
            let moved = host.schedule(HOUR, tally.task()).unwrap();
            assert!(moved.reschedule(delay));
            let tasks = [
                moved,
                host.schedule(delay, tally.task()).unwrap(),
                host.schedule_at_fixed_rate(delay, delay, tally.task())
                    .unwrap(),
                host.schedule_with_fixed_delay(delay, delay, tally.task())
                    .unwrap(),
            ];
            host.run_for(ms(1));
            for task in tasks {
                assert!(task.remaining().unwrap() > 280 * YEAR, "{delay:?}");
                assert!(task.cancel(), "{delay:?}");
            }
            assert_eq!(tally.runs_and_drops(), (0, 4), "{delay:?}");
        }
    }
}

#[test]
fn a_delay_beyond_reach_never_comes() {
    let mut sim = simulation_after(DAY);
    let mut tasks = Vec::new();
    let mut timers = Vec::new();
    for delay in BEYOND_REACH {
        let moved = sim.schedule(ms(10), || ()).unwrap();
        assert!(moved.reschedule(delay));
        tasks.extend([moved, sim.schedule(delay, || ()).unwrap()]);

        let timer = sim.timer(|| ()).unwrap();
        assert!(timer.arm(delay));
        timers.push(timer);
    }
    assert_eq!(sim.advance(280 * YEAR), 0);
    for task in tasks {
        assert_eq!(task.status(), TaskStatus::Pending);
    }
    assert!(timers.iter().all(|timer| timer.disarm()));
}

#[test]
fn an_instant_beyond_reach_never_comes() {
    let mut sim = Simulation::new();
    let now = sim.now();
    let spans = BEYOND_REACH.into_iter().chain([600 * YEAR, 10_000 * YEAR]);
    for far in spans.filter_map(|span| now.checked_add(span)) {
        sim.schedule_at(far, || ()).unwrap();
        assert!(sim.schedule(ms(10), || ()).unwrap().reschedule_at(far));
        let repeat = Repeat::fixed_rate(ms(1)).starting_at(far);
        sim.schedule_repeating(repeat, |_| ()).unwrap();
    }
    assert_eq!(sim.advance(280 * YEAR), 0);
    assert!(sim.metrics().pending >= 6);
}

#[test]
fn a_task_that_would_never_come_can_be_moved_within_reach() {
    for mut host in every_host() {
        for delay in BEYOND_REACH {
            let task = host.schedule(delay, read_clock(&host)).unwrap();
            let deadline = host.now() + ms(1);
            assert!(task.reschedule_at(deadline));
            assert!(host.finish(task).unwrap() >= deadline);
        }
    }
}

#[test]
fn a_period_beyond_reach_runs_once_while_other_tasks_go_on() {
    for period in BEYOND_REACH {
        for repeat in [Repeat::fixed_rate(period), Repeat::fixed_delay(period)] {
            for jitter in [NOW, ms(10)] {
                let mut sim = simulation_after(secs(1));
                let repeat = repeat.initial_delay(NOW).jitter(jitter);
                let task = sim.schedule_repeating(repeat, |_| ()).unwrap();
                assert_eq!(sim.advance(ms(10)), 1, "{repeat:?}");
                assert_runs_after_exactly(&mut sim, 100 * YEAR);
                assert!(task.cancel(), "{repeat:?}");
            }
        }
    }
}

#[test]
fn jitter_and_next_in_beyond_reach_do_not_wrap_around() {
    let mut sim = simulation_after(secs(1));
    for span in BEYOND_REACH {
        let jittered = Repeat::fixed_rate(DAY).jitter(span);
        sim.schedule_repeating(jittered, |_| ()).unwrap();
        let repeat = Repeat::fixed_rate(ms(1));
        sim.schedule_repeating(repeat, move |run| run.next_in(span))
            .unwrap();
    }
    assert_eq!(sim.advance(DAY - ns(1)), BEYOND_REACH.len());
    assert_eq!(sim.metrics().pending, 2 * BEYOND_REACH.len());
}

#[test]
fn the_clock_survives_being_run_to_its_end() {
    let mut sim = Simulation::new();
    let reachable = sim.schedule(YEAR, || ()).unwrap();
    let never = sim.schedule(NEVER, || ()).unwrap();
    for span in BEYOND_REACH {
        let before = sim.now();
        sim.advance(span);
        sim.stall(span);
        assert!(sim.now() >= before);
    }
    assert_eq!(reachable.status(), TaskStatus::Completed);
    assert_eq!(never.status(), TaskStatus::Pending);
    assert!(sim.schedule(secs(1), || ()).unwrap().cancel());
}

#[test]
fn timeouts_beyond_reach_wait_as_long_as_it_takes() {
    for timeout in BEYOND_REACH {
        let scheduler = one_worker().keep_alive(timeout).build().unwrap();
        let task = scheduler.schedule(ms(2), || ()).unwrap();
        assert!(task.wait_timeout(timeout));
        assert_eq!(
            scheduler.invoke_all([|| 1], Some(timeout))[0].as_ref().ok(),
            Some(&1)
        );
        assert_eq!(
            scheduler
                .invoke_any([|| Ok::<_, ()>(2)], Some(timeout))
                .ok(),
            Some(2)
        );

        scheduler.schedule(ms(2), || ()).unwrap();
        scheduler.shutdown();
        assert!(scheduler.await_termination(timeout));
        assert!(scheduler.shutdown_timeout(timeout));
    }
}

#[test]
fn nothing_is_early_in_real_time_under_any_tuning() {
    let tunings = [(NOW, NOW), (us(200), NOW), (NOW, ms(100)), (us(200), ms(3))];
    let rounded_down_by_coalescing = [101, 149, 199].map(ms);
    for (spin, coalesce) in tunings {
        for kind in Kind::REAL_TIME {
            let mut host = kind.build(one_worker().workers(2).spin(spin).coalesce(coalesce));
            let delays = (0..200).map(|step| ns(step * 100_003));
            let tasks = delays.chain(rounded_down_by_coalescing).map(|delay| {
                let earliest = Instant::now() + delay;
                (earliest, host.schedule(delay, Instant::now).unwrap())
            });
            for (earliest, task) in Vec::from_iter(tasks) {
                let started = host.finish(task).unwrap();
                assert!(started >= earliest, "spin {spin:?}, coalesce {coalesce:?}");
            }
        }
    }
}

#[test]
fn tunings_beyond_reach_neither_overflow_nor_fire_early() {
    for builder in [one_worker().spin(NEVER), one_worker().coalesce(NEVER)] {
        let mut host = Kind::Scheduler.build(builder);
        let distant = host.schedule(HOUR, || ()).unwrap();
        assert!(!distant.wait_timeout(A_WHILE));
        assert_eq!(host.call(|| 7), 7);
        in_background(move || drop(host)).result();
        assert_eq!(distant.status(), TaskStatus::Cancelled);
    }
}
