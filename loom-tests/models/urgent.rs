//! The wheel of `High` work: who wakes for it, and its shutdown. A lost wake-up shows as a deadlock.

use tourbillon::model::advance_clock;
use tourbillon::{Builder, Priority, TaskStatus};

use crate::pool::{check_pool, explore_then, gate, settle, settle_and_catch_up, slow_task};
use crate::shutdown::Close;
use crate::support::*;

fn with_a_reserved_worker(builder: Builder) -> Builder {
    builder.high_priority_workers(1)
}

/// The ordinary worker is blocked, and the clock stops short of when the timer thread steps in.
#[test]
fn a_deadline_against_the_reserved_worker_going_to_sleep() {
    check_pool(with_a_reserved_worker, |scheduler| {
        let [(block, unblock), (first, end_first), (wait, open)] = [gate(), gate(), gate()];
        let high = scheduler.with_priority(Priority::High);
        scheduler.execute(block).unwrap();
        settle_and_catch_up();
        high.execute(first).unwrap();
        settle_and_catch_up();
        // The timer thread need not be told of the earlier deadline.
        request_poll(scheduler, scheduler.now() + ns(4));
        let race = || {
            end_first();
            high.schedule(ns(5), open).unwrap();
        };
        explore_then(race, || {
            advance_clock(ns(5));
            wait();
            unblock();
        });
    });
}

/// The inserter may leave the deadline to the reserved worker, which must then hand it over.
#[test]
fn a_deadline_against_the_reserved_worker_starting_a_slow_task() {
    check_pool(with_a_reserved_worker, |scheduler| {
        let ((block, unblock), (wait, open)) = (gate(), gate());
        let high = scheduler.with_priority(Priority::High);
        high.execute(block).unwrap();
        explore();
        high.schedule(ns(5), open).unwrap();
        settle();
        stop_exploring();
        advance_clock(ns(5));
        wait();
        unblock();
        explore();
    });
}

/// The reserved worker parks with nothing in the wheel, so the ordinary one has to tell it.
#[test]
fn an_ordinary_worker_rearming_against_the_reserved_worker_going_to_sleep() {
    allow_one_preemption();
    check_pool(with_a_reserved_worker, |scheduler| {
        let [(busy, end_busy), (wait, open)] = [gate(), gate()];
        let (first_run, wait_for_start, end_first_run) = slow_task();
        let high = scheduler.with_priority(Priority::High);
        high.execute(busy).unwrap();
        settle_and_catch_up();
        let mut runs = [
            Box::new(first_run) as Box<dyn FnOnce() + Send>,
            Box::new(open),
        ]
        .into_iter();
        let run = move || runs.next().into_iter().for_each(|run| run());
        high.schedule_at_fixed_rate(ns(0), ns(5), run).unwrap();
        wait_for_start();
        let race = || {
            end_busy();
            end_first_run();
        };
        explore_then(race, || {
            advance_clock(ns(5));
            wait();
        });
    });
}

/// There is no reserved worker.
#[test]
fn the_wheel_being_made_against_the_watcher_going_to_sleep() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let [(block, unblock), (wait, open)] = [gate(), gate()];
            scheduler.execute(block).unwrap();
            let race = || {
                unblock();
                let high = scheduler.with_priority(Priority::High);
                high.schedule(ns(5), open).unwrap();
            };
            explore_then(race, || {
                advance_clock(ns(5));
                wait();
            });
        },
    );
}

#[derive(Clone, Copy, PartialEq)]
enum Made {
    Before,
    InTheRace,
}

fn submit_against_shutdown_now(made: Made, delay: u64) {
    check(move || {
        let ((sim, _), probe) = (simulation(Builder::new()), Probe::default());
        if made == Made::Before {
            drop(sim.with_priority(Priority::High));
        }
        let (handle, task) = (sim.handle(), probe.task());
        let submit = move || {
            (handle
                .with_priority(Priority::High)
                .schedule(ns(delay), task))
            .ok()
        };
        let (task, ()) = race(submit, || Close::Now.call(&sim));
        assert!(task.is_none_or(|task| task.status() == TaskStatus::Cancelled));
        assert!(sim.is_terminated() && probe.drops() == 1);
    });
}

#[test]
fn an_insertion_against_shutdown_now() {
    submit_against_shutdown_now(Made::Before, 5);
}

#[test]
fn the_wheel_being_made_against_shutdown_now() {
    submit_against_shutdown_now(Made::InTheRace, 5);
}

#[test]
fn the_lanes_being_made_against_shutdown_now() {
    submit_against_shutdown_now(Made::InTheRace, 0);
}
