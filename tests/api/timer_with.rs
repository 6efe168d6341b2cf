//! A `Timer` whose closure can arm it.

use std::sync::{Arc, OnceLock, Weak};

use tourbillon::{Handle, RejectReason, RunContext, Timer};

use crate::support::*;

/// A timer that is due, and whose closure is given the timer itself.
fn due_timer(
    handle: &Handle,
    mut run: impl FnMut(&Timer, &mut RunContext) + Send + 'static,
) -> Arc<Timer> {
    let itself = Arc::new(OnceLock::<Weak<Timer>>::new());
    let own = itself.clone();
    let closure =
        move |context: &mut RunContext| run(&own.get().unwrap().upgrade().unwrap(), context);
    let timer = Arc::new(handle.timer_with(closure).unwrap());
    itself.set(Arc::downgrade(&timer)).unwrap();
    assert!(timer.arm(NOW));
    timer
}

#[test]
fn next_in_and_next_at_arm_it_for_one_run() {
    for mut host in every_host() {
        let (runs, log) = Log::pair();
        let timer = due_timer(&host, move |_, run| {
            log.push((run.index(), run.deadline()));
            match run.index() {
                0 => run.next_in(ms(2)),
                1 => run.next_at(run.deadline() + ms(3)),
                _ => {}
            }
        });
        host.run_until(|| runs.count() == 3);
        host.run_for(ms(10));
        assert_eq!(timer.deadline(), None);
        timer.arm(NOW);
        host.run_until(|| runs.count() == 4);
        let (indexes, deadlines): (Vec<_>, Vec<_>) = runs.take().into_iter().unzip();
        assert_eq!(indexes, [0, 1, 2, 3]);
        assert!(deadlines[1] >= deadlines[0] + ms(2));
        assert_eq!(deadlines[2], deadlines[1] + ms(3));
    }
}

#[test]
fn an_arm_or_a_disarm_during_the_run_wins() {
    for mut host in every_host() {
        let start = host.now();
        for armed in [Some(start + HOUR), Some(start + YEAR), None] {
            let timer = due_timer(&host, move |timer, run| {
                match armed {
                    Some(deadline) => timer.arm_at(deadline),
                    None => timer.disarm(),
                };
                run.next_in(DAY);
            });
            host.run_for(ms(1));
            assert_eq!(timer.deadline(), armed);
        }
    }
}

#[test]
fn a_panic_voids_the_request_and_the_timer_lives_on() {
    for mut host in every_host() {
        let timer = due_timer(&host, |_, run| {
            if run.index() == 0 {
                run.next_in(HOUR);
                planned_panic();
            }
        });
        for _ in 0..2 {
            host.run_for(ms(1));
            assert_eq!((timer.deadline(), host.metrics().panicked), (None, 1));
            assert!(timer.arm(NOW));
        }
    }
}

#[test]
fn a_shutdown_voids_the_request() {
    for mut host in every_host() {
        let group = host.group();
        for handle in [group.handle(), host.clone()] {
            let own = handle.clone();
            let timer = due_timer(&handle, move |_, run| {
                run.next_in(HOUR);
                own.shutdown();
            });
            host.run_until(|| handle.is_terminated());
            assert_eq!((timer.deadline(), handle.metrics().panicked), (None, 0));
        }
        let refused = host.timer_with(|_| ());
        assert_eq!(refusal(refused), Some(RejectReason::Shutdown));
    }
}

#[test]
fn a_lost_run_leaves_it_unarmed_and_is_not_counted_in_the_index() {
    let (mut sim, (indexes, log)) = (simulation().0, Log::pair());
    let timer = due_timer(&sim.with_max_lateness(NOW), move |_, run| {
        log.push(run.index());
        run.next_in(SECOND);
    });
    sim.advance(NOW);
    sim.stall(HOUR);
    assert_eq!((sim.advance(HOUR), timer.deadline()), (0, None));
    timer.arm(NOW);
    sim.advance(NOW);
    assert_eq!(indexes.take(), [0, 1]);
}
