//! A submission against the hand, and against another submission.

use tourbillon::Builder;

use crate::support::*;

/// Submits for `deadline` while the clock jumps to `to`, with `neighbours` tasks already there.
fn submit_during_jump(neighbours: usize, deadline: u64, to: u64) {
    check(move || {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(deadline));
        (0..neighbours).for_each(|_| drop(at(&sim, deadline)));

        let (_, ran) = race(
            move || at(&handle, deadline),
            || jump(&mut sim, start + ns(to)),
        );
        assert_eq!(ran + sim.advance_to(deadline), neighbours + 1);
    });
}

#[test]
fn submit_against_the_cursor_passing_an_empty_slot() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(5));
        // With nothing else to sort early, the hand would take the passed slot for the next one.
        at(&sim, start + ns(13));
        book_turn(&sim, start + ns(1));
        sim.advance(ns(1));
        book_turn(&sim, start + ns(2));
        let (_, ran) = race(move || at(&handle, deadline), || jump(&mut sim, deadline));
        assert_eq!(ran + sim.advance_to(deadline), 1);
    });
}

#[test]
fn submit_against_its_slot_being_taken() {
    submit_during_jump(1, 5, 5);
}

#[test]
fn linking_a_chunk_against_its_slot_being_taken() {
    submit_during_jump(2, 5, 5);
}

#[test]
fn submit_against_a_cascade() {
    submit_during_jump(1, 26, 17);
}

#[test]
fn submit_to_the_inbox_against_its_being_taken() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(3));
        book_turn(&sim, start + ns(1));
        race(
            move || at(&handle, deadline),
            || jump(&mut sim, start + ns(1)),
        );
        assert_eq!(sim.advance_to(deadline), 1);
    });
}

/// The cursor stays where it is, so only the seal tells the submitter that it is too late.
#[test]
fn submit_against_its_slot_being_sorted_early() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(9));
        at(&sim, deadline);
        at(&sim, start + ns(4));
        let (_, ran) = race(
            move || at(&handle, deadline),
            || jump(&mut sim, start + ns(4)) + jump(&mut sim, start + ns(5)),
        );
        assert_eq!(ran + sim.advance_to(deadline), 3);
    });
}

#[test]
fn submit_against_another_submitter_linking_a_chunk() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let (handle, deadline) = (sim.handle(), start + ns(5));
        race(
            move || at(&handle, deadline),
            || [at(&sim, deadline), at(&sim, deadline)],
        );
        assert_eq!(sim.advance_to(deadline), 3);
    });
}

#[test]
fn submit_into_a_hole_against_the_chunk_being_freed() {
    check(|| {
        let (mut sim, start) = about_to_free();
        let (handle, deadline) = (sim.handle(), start + ns(5));
        assert!(at(&sim, deadline).cancel());
        let (task, ran) = race(move || at(&handle, deadline), || jump(&mut sim, deadline));
        // A cancel follows the task's address, which must not be that of a freed chunk.
        assert_eq!(ran + usize::from(task.cancel()), 1);
    });
}

#[test]
fn submit_against_a_cancel_leaving_a_hole() {
    check(|| {
        let (mut sim, start) = simulation(Builder::new());
        let deadline = start + ns(5);
        let [first, _] = [(); 2].map(|()| at(&sim, deadline));
        let (cancelled, _) = race(move || first.cancel(), || at(&sim, deadline));
        assert!(cancelled);
        assert_eq!(sim.advance_to(deadline), 2);
    });
}
