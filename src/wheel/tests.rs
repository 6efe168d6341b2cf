//! What the wheel costs in wake-ups, slices of work and cells, which a `Simulation` does not show.

use std::iter;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chunk::CELLS;
use super::*;
use crate::task::{Label, Once, TaskId};

/// A few fine slots away, and on no boundary.
const SOON: Nanos = Nanos(5_000_123);
const SECOND: Nanos = Nanos(1_000_000_000);

struct Rig {
    wheel: Wheel,
    hand: Hand,
    now: Nanos,
}

impl Rig {
    fn new() -> Self {
        Self {
            wheel: Wheel::new(ShardCount::for_cores(NonZeroUsize::MIN), Nanos::ZERO),
            hand: Hand::default(),
            now: Nanos::ZERO,
        }
    }

    fn file_in(&self, shard: Shard, deadline: Nanos) -> Task {
        let ticket = Ticket::detached(Once::new(|| ()), label(deadline));
        let task = Task::clone(&ticket);
        let inserted = self.wheel.insert(shard, ticket, deadline);
        assert!(matches!(inserted, Inserted::InTime(_)));
        task
    }

    fn file(&self, deadline: Nanos) -> Task {
        self.file_in(self.wheel.local_shard(), deadline)
    }

    fn fill_chunks(&self, chunks: usize, deadline: Nanos) -> Vec<Task> {
        Vec::from_iter((0..chunks * CELLS).map(|_| self.file(deadline)))
    }

    fn remove(&self, task: &Task) -> Density {
        self.wheel.remove(task).expect("it is in a cell").1
    }

    /// Returns how many tickets were due.
    fn advance_to(&mut self, now: Nanos) -> usize {
        self.now = now;
        self.hand.turn(&self.wheel, now);
        let released = iter::from_fn(|| self.hand.pop_due(&self.wheel, now)).count();
        self.hand.tidy(&self.wheel, released);
        released
    }

    fn next_turn(&self) -> Nanos {
        self.hand.next_turn(&self.wheel, self.now, Duration::ZERO)
    }

    /// Turns until nothing is left to do for now, and returns how many turns that took.
    fn do_chores(&mut self) -> usize {
        let mut turns = 0;
        while self.next_turn() <= self.now {
            assert_eq!(self.advance_to(self.now), 0);
            turns += 1;
        }
        turns
    }
}

pub(super) fn label(deadline: Nanos) -> Label {
    let (id, unit) = (TaskId::next(), None);
    Label { id, deadline, unit }
}

fn chunk_of(task: &Task) -> *mut () {
    task.address().chunk.load(Relaxed)
}

#[test]
fn only_the_next_fine_slot_is_sorted_early_so_that_one_sleep_ends_at_its_deadline() {
    let mut rig = Rig::new();
    let [next, later] = [SOON, Nanos(2 * SOON.0)].map(|deadline| rig.file(deadline));
    assert_eq!((rig.do_chores(), rig.next_turn()), (1, SOON));
    assert!(chunk_of(&next).is_null() && !chunk_of(&later).is_null());

    let earlier = Nanos(SOON.0 / 2);
    rig.file(earlier);
    assert_eq!((rig.do_chores(), rig.next_turn()), (1, earlier));
}

#[test]
fn a_slot_that_every_ticket_has_left_costs_no_wake_up() {
    let mut rig = Rig::new();
    let tasks = rig.fill_chunks(3, SECOND);
    tasks[1..].iter().for_each(|task| _ = rig.remove(task));
    rig.advance_to(Nanos::ZERO);
    assert!(rig.next_turn() < SECOND);

    let _ = rig.remove(&tasks[0]);
    rig.advance_to(Nanos::ZERO);
    assert_eq!(rig.next_turn(), Nanos::NEVER);
}

#[test]
fn the_inbox_and_a_stray_move_each_ask_for_a_turn() {
    let mut rig = Rig::new();
    rig.file(Nanos(1));
    assert_eq!((rig.do_chores(), rig.next_turn()), (1, Nanos(1)));
    rig.wheel.note_stray_move();
    assert_eq!((rig.do_chores(), rig.next_turn()), (1, Nanos(1)));
}

#[test]
fn a_coarse_slot_moves_down_early_and_in_slices_that_keep_ahead_of_the_releases() {
    const CHUNKS: usize = 20;
    for (due_chunks, moved) in [(0, 1), (1, 5), (3, 13)] {
        let mut rig = Rig::new();
        let tasks = rig.fill_chunks(CHUNKS, SECOND);
        let before = Vec::from_iter(tasks.iter().map(chunk_of));
        let taken_at = rig.next_turn();
        rig.fill_chunks(due_chunks, taken_at);
        assert_eq!(rig.advance_to(taken_at), due_chunks * CELLS);

        let waiting = tasks
            .iter()
            .zip(&before)
            .filter(|&(task, &chunk)| chunk_of(task) == chunk);
        assert_eq!(waiting.count(), (CHUNKS - moved) * CELLS);
        assert_eq!(rig.next_turn(), taken_at);
    }
}

#[test]
fn the_same_slot_is_taken_from_every_shard() {
    let mut rig = Rig::new();
    let shards = rig.wheel.shards.count();
    shards
        .all()
        .for_each(|shard| _ = rig.file_in(shard, SECOND));
    assert_eq!(rig.advance_to(SECOND), shards.get());
}

#[test]
fn new_tickets_fill_the_cells_that_others_have_left() {
    let rig = Rig::new();
    let tasks = rig.fill_chunks(2, SECOND);
    let leavers = [&tasks[3], &tasks[7]];
    let chunk = chunk_of(leavers[0]);
    for task in leavers {
        let _ = rig.remove(task);
        assert!(chunk_of(task).is_null());
    }
    let homes = [(); 3].map(|()| chunk_of(&rig.file(SECOND)));
    assert_eq!(homes.map(|home| home == chunk), [true, true, false]);
}

#[test]
fn a_shard_is_repacked_once_half_of_it_and_256_chunks_are_holes() {
    for (chunks, wasted) in [(300, 256), (600, 300)] {
        let mut rig = Rig::new();
        let tasks = rig.fill_chunks(chunks, SECOND);
        let removals = tasks
            .iter()
            .position(|task| rig.remove(task) == Density::Sparse);
        assert_eq!(removals, Some(wasted * CELLS - 1));

        assert_eq!(rig.next_turn(), Nanos::ZERO);
        rig.advance_to(Nanos::ZERO);
        assert!(rig.wheel.shards[rig.wheel.local_shard()].density() == Density::Fine);
        assert_eq!(rig.advance_to(SECOND), (chunks - wasted) * CELLS);
    }
}

#[test]
fn a_pinned_thread_puts_off_freeing_and_does_not_make_the_hand_spin() {
    let (mut rig, pinned) = (Rig::new(), reclaim::pin());
    rig.fill_chunks(100, Nanos::ZERO);
    rig.advance_to(Nanos::ZERO);
    assert!((SOON..SECOND).contains(&rig.next_turn()));

    drop(pinned);
    let start = Instant::now();
    let is_patient = || start.elapsed() < Duration::from_secs(30);
    while rig.next_turn() != Nanos::ZERO {
        assert!(is_patient(), "the grace period never ends");
        reclaim::pin().flush();
    }
    while rig.next_turn() != Nanos::NEVER {
        assert!(is_patient(), "the chunks are never freed");
        rig.advance_to(Nanos::ZERO);
    }
}

/// A filer that a shutdown has overtaken can leave a chunk behind.
#[test]
fn what_is_left_in_a_slot_goes_with_the_wheel() {
    let (rig, captured) = (Rig::new(), Arc::new(()));
    let held = captured.clone();
    let ticket = Ticket::detached(Once::new(move || drop(held)), label(SECOND));
    let _ = rig.wheel.insert(rig.wheel.local_shard(), ticket, SECOND);
    drop(rig);
    assert_eq!(Arc::strong_count(&captured), 1);
}
