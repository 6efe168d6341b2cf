//! Memory that is freed or used again: overflow chunks, free lists, a reserve and the ring.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tourbillon::model::free_every_chunk;
use tourbillon::{Builder, Simulation, TaskHandle};

use crate::support::*;

/// A task at 5 ns, in a chunk that is freed by the poll that releases it.
fn in_overflow_chunk() -> (Simulation, Instant, TaskHandle<()>) {
    free_every_chunk();
    let (mut sim, start) = simulation(Builder::new());
    // The expiring entries keep this task's chunk, and so will not take the other.
    at(&sim, start + ns(1));
    assert_eq!(sim.advance(ns(1)), 1);
    let task = at(&sim, start + ns(5));
    (sim, start + ns(5), task)
}

#[test]
fn cancel_against_its_chunk_being_freed() {
    check(|| {
        let (mut sim, deadline, task) = in_overflow_chunk();
        let ((_, mut sim), cancelled) = race(move || (sim.stall(ns(4)), sim), || task.cancel());
        assert!(cancelled);
        assert_eq!(sim.advance_to(deadline), 0);
    });
}

/// Each thread has a collector of its own, which its first pin makes.
#[test]
fn cancel_with_a_new_collector_against_its_chunk_being_freed() {
    check_with_fresh_hints(|| {
        let (mut sim, deadline, task) = in_overflow_chunk();
        assert!(race(move || task.cancel(), || sim.stall(ns(4))).0);
        assert_eq!(sim.advance_to(deadline), 0);
    });
}

/// The poll finds that every task has left the slot, and frees its chunk.
#[test]
fn submit_against_its_chunk_being_freed() {
    check_with_fresh_hints(|| {
        free_every_chunk();
        let (driver, _, start) = driver();
        let deadline = start + ns(5);
        request_poll(&driver, deadline);
        let (mut driver, _) = race_a_poll(driver, |handle| at(handle, deadline));
        assert_eq!(run_at(&mut driver, deadline), 1);
    });
}

/// One thread takes the first two free chunks and frees the first, which the other has just read.
#[test]
fn taking_a_free_chunk_against_its_being_taken_and_freed() {
    check_with_fresh_hints(|| {
        let (mut sim, start) = simulation(Builder::new());
        let time = move |time| start + ns(time);
        for deadline in [1, 5, 9] {
            at(&sim, time(deadline));
        }
        assert_eq!(sim.advance(ns(9)), 3);
        let handle = sim.handle();
        let take_two_and_free_one = || {
            assert!(at(&sim, time(10)).cancel());
            at(&sim, time(13));
            sim.stall(ns(1));
        };
        race(move || at(&handle, time(17)), take_two_and_free_one);
        at(&sim, time(21));
        assert_eq!([13, 17, 21].map(|to| sim.advance_to(time(to))), [1; 3]);
    });
}

/// The same for the blocks that tasks are made in.
#[test]
fn taking_a_preallocated_block_against_its_being_taken_and_freed() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new().preallocate(3));
        let handle = sim.handle();
        let take_two_and_free_one = || {
            let first = sim.schedule(ns(5), || 0).unwrap();
            let second = sim.schedule(ns(5), || 1).unwrap();
            assert!(first.cancel());
            second
        };
        let (theirs, ours) = race(
            move || handle.schedule(ns(9), || 2).unwrap(),
            take_two_and_free_one,
        );
        let last = sim.schedule(ns(9), || 3).unwrap();
        assert_eq!(sim.advance(ns(9)), 3);
        assert_eq!(
            [ours, theirs, last].map(|task| task.join().unwrap()),
            [1, 2, 3]
        );
    });
}

/// The ring has room for one.
#[test]
fn overflowing_the_preallocated_ring_against_a_pop() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new().preallocate(1));
        let (handle, order) = (sim.handle(), Arc::new(Mutex::new(Vec::new())));
        let log = order.clone();
        let execute = move |number| {
            let log = log.clone();
            handle
                .execute(move || log.lock().unwrap().push(number))
                .unwrap();
        };
        execute(0);
        race(move || (1..4).for_each(execute), || sim.advance(ns(0)));
        sim.advance(ns(0));
        assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3]);
    });
}
