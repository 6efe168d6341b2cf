//! `Timer`: made once, armed many times.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use tourbillon::{Handle, Simulation, Timer};

use crate::support::*;

fn simulated_timer() -> (Simulation, Timer, Timeline) {
    let sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    let timer = sim.timer(timeline.task()).unwrap();
    (sim, timer, timeline)
}

/// A timer whose closure is given the timer itself.
fn self_aware_timer(handle: &Handle, mut run: impl FnMut(&Timer) + Send + 'static) -> Arc<Timer> {
    Arc::new_cyclic(|itself: &Weak<Timer>| {
        let itself = itself.clone();
        handle
            .timer(move || run(&itself.upgrade().unwrap()))
            .unwrap()
    })
}

#[test]
fn a_new_timer_is_unarmed() {
    let (mut sim, timer, _) = simulated_timer();
    assert_eq!(timer.deadline(), None);
    assert!(!timer.disarm());
    assert_eq!(sim.next_deadline(), None);
    assert_eq!(sim.advance(YEAR), 0);
}

#[test]
fn a_timer_fires_once_for_each_arming_at_any_distance() {
    let (mut sim, timer, _) = simulated_timer();
    for delay in distances().chain(distances().rev()) {
        assert!(timer.arm(delay));
        assert_eq!(timer.deadline(), Some(sim.now() + delay));
        assert_eq!(sim.advance(delay - ns(1)), 0, "{delay:?}");
        assert_eq!(sim.advance(ns(1)), 1, "{delay:?}");
        assert_eq!(timer.deadline(), None);
        assert!(!timer.disarm());
    }
}

#[test]
fn a_timer_fires_again_and_again_on_every_host() {
    for mut host in every_host() {
        let (fired, log) = Log::pair();
        let clock = Handle::clone(&host);
        let timer = host.timer(move || log.push(clock.now())).unwrap();
        for delay in [ms(2), NOW, ms(1), NOW] {
            let deadline = host.now() + delay;
            assert!(timer.arm_at(deadline));
            host.run_until(|| fired.count() == 1);
            assert!(fired.take()[0] >= deadline);
        }
    }
}

#[test]
fn arming_replaces_any_deadline_whether_or_not_it_was_disarmed() {
    for from in distances().chain([NOW, NEVER]) {
        for to in distances().chain([NOW]) {
            let (mut sim, timer, timeline) = simulated_timer();
            let disarmed = sim.timer(timeline.task()).unwrap();
            assert!(timer.arm(from) && timer.arm(to));
            assert!(disarmed.arm(from) && disarmed.disarm() && disarmed.arm(to));
            sim.advance(100 * YEAR);
            assert_eq!(timeline.take(), [to, to], "from {from:?}");
        }
    }
}

#[test]
fn arm_no_later_than_keeps_the_earlier_deadline() {
    let (mut sim, timer, timeline) = simulated_timer();
    let start = sim.now();
    for (limit, kept) in [(50, 50), (80, 50), (50, 50), (20, 20), (21, 20)] {
        assert!(timer.arm_no_later_than(start + ms(limit)));
        assert_eq!(timer.deadline(), Some(start + ms(kept)));
    }
    sim.advance(ms(100));
    assert!(timer.arm_no_later_than(start + ms(150)));
    sim.advance(ms(100));
    assert!(timer.arm(ms(1)) && timer.disarm());
    assert!(timer.arm_no_later_than(start + ms(250)));
    sim.advance(HOUR);
    assert_eq!(timeline.take(), [20, 150, 250].map(ms));
}

#[test]
fn disarm_is_true_only_when_it_stops_a_run() {
    let (mut sim, timer, _) = simulated_timer();
    for delay in [NOW, ms(1), HOUR] {
        assert!(timer.arm(delay));
        sim.stall(ms(5));
        assert!(timer.disarm());
        assert!(!timer.disarm());
        assert_eq!(timer.deadline(), None);
        assert_eq!(sim.next_deadline(), None);
        assert_eq!(sim.advance(DAY), 0);
    }
}

#[test]
fn a_timer_armed_during_its_own_run_fires_again() {
    let mut sim = Simulation::new();
    let timeline = Timeline::new(&sim);
    let (mut mark, mut delays) = (timeline.task(), [ms(10), NOW, ms(5)].into_iter());
    let timer = self_aware_timer(&sim, move |timer| {
        mark();
        assert_eq!(timer.deadline(), None);
        if let Some(delay) = delays.next() {
            assert!(timer.arm(delay));
            assert!(timer.deadline().is_some());
        }
    });
    timer.arm(ms(1));
    sim.advance(HOUR);
    assert_eq!(timeline.take(), [1, 11, 11, 16].map(ms));
}

#[test]
fn disarm_during_a_run_stops_only_a_further_run() {
    let mut sim = Simulation::new();
    let timer = self_aware_timer(&sim, |timer| {
        assert!(!timer.disarm());
        assert!(timer.arm(ms(1)));
        assert!(timer.disarm());
    });
    for _ in 0..2 {
        timer.arm(ms(1));
        assert_eq!(sim.advance(HOUR), 1);
    }
}

#[test]
fn a_timer_armed_by_another_thread_during_a_run_waits_for_that_run() {
    let scheduler = one_worker().workers(3).build().unwrap();
    let (gate, mut pass) = gate();
    let tally = Tally::default();
    let mut count = tally.task();
    let timer = scheduler.timer(move || {
        count();
        pass();
    });
    let timer = timer.unwrap();
    timer.arm(NOW);
    gate.await_arrival();

    assert!(timer.arm(NOW) && timer.arm_at(Instant::now()));
    finish(scheduler.schedule(A_WHILE, || ()).unwrap()).unwrap();
    assert_eq!(tally.runs(), 1);
    gate.open();
    eventually(|| tally.runs() == 2);
    drop(scheduler);
    assert_eq!(tally.runs(), 2);
}

#[test]
fn dropping_a_timer_disarms_it_and_frees_its_closure_and_capacity() {
    for host in every_host() {
        for delay in [None, Some(HOUR), Some(NEVER)] {
            let tally = Tally::default();
            let timer = host.timer(tally.task()).unwrap();
            assert!(delay.is_none_or(|delay| timer.arm(delay)));
            assert_eq!(host.metrics().pending, 1);
            drop(timer);
            assert_eq!(tally.runs_and_drops(), (0, 1));
            assert_eq!(host.metrics().pending, 0);
        }
    }
}

#[test]
fn a_timer_dropped_during_its_run_ends_afterwards() {
    for mut host in every_host() {
        let (tally, owner) = (Tally::default(), Log::<Arc<Timer>>::default());
        let (token, owned) = (tally.token(), owner.clone());
        let timer = host.timer(move || {
            let timer = owned.take().pop().unwrap();
            eventually(|| Arc::strong_count(&timer) == 1);
            timer.arm(NOW);
            drop(timer);
            token.count_run();
        });
        let timer = Arc::new(timer.unwrap());
        owner.push(timer.clone());
        timer.arm(NOW);
        drop(timer);

        host.run_until(|| tally.drops() == 1);
        host.run_for(ms(1));
        assert_eq!(tally.runs_and_drops(), (1, 1));
        assert_eq!(host.metrics().pending, 0);
    }
}

#[test]
fn shutdown_ends_an_unarmed_timer() {
    for host in every_host() {
        let tally = Tally::default();
        let [fresh, disarmed] = [(); 2].map(|()| host.timer(tally.task()).unwrap());
        assert!(disarmed.arm(HOUR) && disarmed.disarm());
        host.shutdown();
        assert!(host.await_termination(PATIENCE));
        assert_eq!(tally.runs_and_drops(), (0, 2));
        for timer in [fresh, disarmed] {
            assert!(!timer.arm(NOW));
            assert!(!timer.arm_at(host.now()));
            assert!(!timer.arm_no_later_than(host.now()));
            assert_eq!(timer.deadline(), None);
        }
    }
}

#[test]
fn at_shutdown_an_armed_timer_counts_as_a_delayed_one_shot() {
    for run_delayed in [true, false] {
        let builder = one_worker().run_delayed_after_shutdown(run_delayed);
        let builder = builder.run_periodic_after_shutdown(!run_delayed);
        let mut sim = builder.build_simulation().unwrap();
        let tally = Tally::default();
        let timer = sim.timer(tally.task()).unwrap();
        timer.arm(secs(1));
        sim.shutdown();
        assert_eq!(sim.is_terminated(), !run_delayed);
        sim.advance(secs(1));
        assert_eq!(tally.runs_and_drops(), (usize::from(run_delayed), 1));
        assert!(sim.is_terminated());
        assert!(!timer.arm(secs(1)));
    }
}

#[test]
fn after_shutdown_arm_returns_false_and_still_moves_an_armed_timer() {
    let (mut sim, timer, timeline) = simulated_timer();
    assert!(timer.arm(ms(100)));
    sim.shutdown();
    for _ in 0..10 {
        assert_eq!(sim.advance(ms(20)), 0, "a timer that is in use fired");
        assert!(!timer.arm(ms(100)));
    }
    let now = sim.now();
    assert!(!timer.arm_at(now + ms(300)));
    assert_eq!(timer.deadline(), Some(now + ms(300)));
    assert!(!timer.arm_no_later_than(now + ms(50)));
    assert!(!timer.arm_no_later_than(now + ms(70)));

    sim.advance(HOUR);
    assert_eq!(timeline.take(), [ms(250)]);
    assert!(sim.is_terminated());
}

#[test]
fn after_shutdown_a_timer_cannot_keep_itself_going() {
    let mut sim = Simulation::new();
    let (answers, log) = Log::pair();
    let timer = self_aware_timer(&sim, move |timer| log.push(timer.arm(secs(1))));
    timer.arm(secs(1));
    sim.advance(secs(1));
    sim.shutdown();
    sim.advance(HOUR);
    assert_eq!(answers.take(), [true, false]);
    assert!(sim.is_terminated());
}

#[test]
fn a_timer_that_shuts_its_scheduler_down_ends_after_that_run() {
    for mut host in every_host() {
        let handle = Handle::clone(&host);
        let timer = host.timer(move || handle.shutdown()).unwrap();
        timer.arm(ms(1));
        host.run_to_termination();
        assert!(!timer.arm(NOW));
    }
}

#[test]
fn disarming_or_dropping_the_last_timer_ends_a_scheduler_that_is_shut_down() {
    for host in every_host() {
        let [disarmed, dropped] = [(); 2].map(|()| host.timer(|| ()).unwrap());
        assert!(disarmed.arm(HOUR) && dropped.arm(HOUR));
        host.shutdown();
        drop(dropped);
        assert!(!host.is_terminated());
        assert!(disarmed.disarm());
        assert!(host.await_termination(PATIENCE));
    }
}

#[test]
fn a_timer_that_owns_itself_is_freed_with_its_host() {
    for host in every_host() {
        let tally = Tally::default();
        let slot = Arc::new(OnceLock::new());
        let timer = host.timer(holding((tally.token(), slot.clone())));
        slot.set(timer.unwrap()).unwrap();
        drop((slot, host));
        assert_eq!(tally.drops(), 1);
    }
}
