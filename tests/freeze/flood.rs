//! The other way round: a submitter that is always ahead must not keep a turn of the wheel going.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tourbillon::{Handle, Scheduler};

use crate::support::heap;

/// Leaves a hundred slots marked and empty, more than a turn clears between two allocations.
fn abandon_slots(handle: &Handle) {
    for minutes in 10..130 {
        let task = handle.schedule(Duration::from_secs(60 * minutes), || ());
        assert!(task.unwrap().cancel());
    }
}

#[test]
fn a_turn_ends_though_slots_are_marked_faster_than_it_clears_them() {
    const ROUNDS: usize = 5000;

    let mut driver = Scheduler::builder().build_driver(|| ()).unwrap();
    let handle = driver.handle();
    abandon_slots(&handle);
    let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
    let submitter = thread::spawn(move || {
        let round = |()| {
            abandon_slots(&handle);
            answer.send(()).unwrap();
        };
        asked.into_iter().take(ROUNDS).map(round).count()
    });
    // Both calls fail once the submitter has given up.
    let let_it_flood = move || _ = (ask.send(()), answered.recv());
    heap::interrupting(let_it_flood, || _ = driver.next_wake());

    let rounds = submitter.join().unwrap();
    assert!((1..ROUNDS).contains(&rounds), "{rounds} rounds");
}
