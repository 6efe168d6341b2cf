//! What the wheel costs in wake-ups, slices of work and cells, which a `Simulation` does not show.

use std::iter;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::chunk::ChunkId;
use super::driver::{Budget, WheelDriver};
use super::level::Level;
use super::*;
use crate::task::{Metadata, Once, Reserve};
use crate::util::sync::Arc;
use crate::util::trace::Spans;
use crate::util::{epoch, meter};

/// A few fine slots away, and on no boundary.
const SOON: Nanos = Nanos::new(5_000_123);
const SECOND: Nanos = Nanos::new(1_000_000_000);
const HOUR: Nanos = Nanos::new(3600 * SECOND.get());
const UNLIMITED: Budget = Budget(usize::MAX);

#[repr(align(2))]
struct NoOwner;

impl Owner for NoOwner {
    fn reserve(&self) -> Option<&Reserve> {
        None
    }
}

type Task = TaskRef<NoOwner>;

fn entry(deadline: Nanos, closure: impl FnOnce() + Send + 'static) -> Entry<NoOwner> {
    let metadata = Metadata {
        deadline,
        charged_to: None,
        owner: None,
    };
    Entry::detached(Once::new(closure, Spans::Ignore), metadata)
}

fn chunk_of(task: &Task) -> ChunkId {
    CellId::from(task.location()).chunk
}

struct Rig {
    wheel: Wheel<NoOwner>,
    driver: WheelDriver<NoOwner>,
    now: Nanos,
}

impl Rig {
    fn new() -> Self {
        let wheel = Wheel::new(ShardCount::for_cores(NonZeroUsize::MIN), Nanos::ZERO, 0).unwrap();
        Self {
            driver: WheelDriver::new(&wheel, 0).unwrap(),
            wheel,
            now: Nanos::ZERO,
        }
    }

    fn insert_in(&self, shard: Shard, deadline: Nanos) -> Task {
        let entry = entry(deadline, || ());
        let task = Task::clone(&entry);
        let inserted = self.wheel.insert_in(shard, entry, deadline);
        assert!(matches!(inserted, Inserted::PollBy(_)));
        task
    }

    fn insert(&self, deadline: Nanos) -> Task {
        self.insert_in(self.wheel.shards.count().current(), deadline)
    }

    fn fill_chunks(&self, chunks: usize, deadline: Nanos) -> Vec<Task> {
        Vec::from_iter((0..chunks * CELLS).map(|_| self.insert(deadline)))
    }

    fn remove(&self, task: &Task) -> Density {
        self.wheel.remove(task).expect("it is in a cell").1
    }

    fn linked(&self) -> u64 {
        self.wheel.shards.local().linked()
    }

    /// Returns how many entries were due.
    fn poll(&mut self, now: Nanos, chores: Budget) -> usize {
        let (Self { wheel, driver, .. }, mut budget) = (&mut *self, UNLIMITED);
        driver.advance(wheel, now);
        let released = iter::from_fn(|| driver.pop_due(wheel, now, &mut budget)).count();
        driver.do_chores(wheel, now, chores);
        self.now = now;
        released
    }

    fn next_poll(&self) -> Nanos {
        self.driver.next_poll(&self.wheel, self.now, Duration::ZERO)
    }
}

#[test]
fn one_sleep_ends_at_the_earliest_deadline_of_a_fine_slot_or_of_the_inbox() {
    let _turn = meter::take_turn();
    let rig = Rig::new();
    for deadline in [
        Nanos::new(SOON.get() + 7),
        SOON,
        Nanos::new(SOON.get() / 2),
        Nanos::new(1),
    ] {
        rig.insert(deadline);
        assert_eq!(rig.next_poll(), deadline);
    }
    assert_eq!(rig.wheel.following_poll(Nanos::new(SOON.get() / 2)), SOON);
}

#[test]
fn a_slot_that_every_entry_has_left_costs_no_wake_up() {
    let _turn = meter::take_turn();
    let mut rig = Rig::new();
    let tasks = rig.fill_chunks(3, SECOND);
    tasks[1..].iter().for_each(|task| _ = rig.remove(task));
    rig.poll(Nanos::ZERO, UNLIMITED);
    assert!(rig.next_poll() < SECOND);

    let _ = rig.remove(&tasks[0]);
    rig.poll(Nanos::ZERO, UNLIMITED);
    assert_eq!(rig.next_poll(), Nanos::NEVER);
}

/// Otherwise a submitter that marks slots faster than they are cleared could keep a poll going.
#[test]
fn abandoned_slots_are_cleared_in_slices() {
    let _turn = meter::take_turn();
    let mut rig = Rig::new();
    for hours in 1..=50 {
        let _ = rig.remove(&rig.insert(Nanos::new(HOUR.get() * hours)));
    }
    rig.poll(Nanos::ZERO, Budget(32));
    assert!(Level::all().any(|level| rig.wheel.occupied(level) != 0));
    assert_eq!(rig.next_poll(), Nanos::ZERO);

    rig.poll(Nanos::ZERO, UNLIMITED);
    assert_eq!(rig.next_poll(), Nanos::NEVER);
}

#[test]
fn a_cascade_goes_in_slices_and_holds_back_nothing_before_its_earliest_deadline() {
    let _turn = meter::take_turn();
    const CHUNKS: usize = 20;
    let mut rig = Rig::new();
    let tasks = rig.fill_chunks(CHUNKS, SECOND);
    let before = Vec::from_iter(tasks.iter().map(chunk_of));
    let moved = || {
        (tasks.iter().zip(&before))
            .filter(|&(task, &chunk)| chunk_of(task) != chunk)
            .count()
    };
    let taken_at = rig.next_poll();
    assert_eq!(rig.poll(taken_at, Budget(0)), 0);

    let probe = Nanos::new(SECOND.get() - 1);
    let _cancellable = rig.insert(probe);
    assert_eq!((rig.poll(probe, Budget(0)), moved()), (1, 0));
    assert_eq!((rig.poll(probe, Budget(1)), rig.next_poll()), (0, probe));
    assert_eq!(moved(), CELLS);
    assert_eq!(rig.poll(SECOND, Budget(0)), CHUNKS * CELLS);
}

#[test]
fn a_crowded_slot_is_sorted_earlier_in_proportion_to_its_size() {
    let _turn = meter::take_turn();
    let leads = [80, 800].map(|chunks| {
        let mut rig = Rig::new();
        rig.fill_chunks(chunks, SOON.after(Duration::from_millis(25)));
        let lead = SOON.after(Duration::from_millis(25)).since(rig.next_poll());
        rig.poll(rig.next_poll(), UNLIMITED);
        assert_eq!(rig.driver.frontier(), SOON.after(Duration::from_millis(25)));
        lead
    });
    assert_eq!(leads[0] * 10, leads[1]);
}

#[test]
fn the_same_slot_is_taken_from_every_shard() {
    let _turn = meter::take_turn();
    let mut rig = Rig::new();
    let shards = rig.wheel.shards.count();
    (shards.all()).for_each(|shard| _ = rig.insert_in(shard, SECOND));
    assert_eq!(rig.poll(SECOND, UNLIMITED), shards.get());
}

#[test]
fn new_entries_fill_every_hole_before_a_chunk_is_linked() {
    let _turn = meter::take_turn();
    let rig = Rig::new();
    let tasks = rig.fill_chunks(10, SECOND);
    let removed = tasks.iter().step_by(7);
    removed.clone().for_each(|task| _ = rig.remove(task));
    removed.for_each(|_| _ = rig.insert(SECOND));
    assert_eq!(rig.linked(), 10);
    rig.insert(SECOND);
    assert_eq!(rig.linked(), 11);
}

#[test]
fn a_shard_is_repacked_once_half_of_it_and_256_chunks_are_holes() {
    let _turn = meter::take_turn();
    for (chunks, wasted) in [(300, 256), (600, 300)] {
        let mut rig = Rig::new();
        let tasks = rig.fill_chunks(chunks, HOUR);
        let removals = (tasks.iter()).position(|task| rig.remove(task) == Density::Sparse);
        assert_eq!(removals, Some(wasted * CELLS - 1));

        assert_eq!(rig.next_poll(), Nanos::ZERO);
        rig.poll(Nanos::ZERO, UNLIMITED);
        assert!(!rig.wheel.has_sparse_shard());
        assert_eq!(rig.linked(), (2 * chunks - wasted) as u64);
        assert_eq!(rig.poll(HOUR, UNLIMITED), (chunks - wasted) * CELLS);
    }
}

#[test]
fn an_expiring_entry_is_removed_like_any_other_and_its_key_is_swept() {
    let _turn = meter::take_turn();
    let mut rig = Rig::new();
    rig.insert(Nanos::new(1));
    let tasks = rig.fill_chunks(40, Nanos::new(2));
    rig.poll(Nanos::ZERO, UNLIMITED);
    let asked = tasks
        .iter()
        .filter(|task| rig.remove(task) == Density::Sparse);
    assert_eq!((asked.count(), rig.next_poll()), (2, Nanos::ZERO));

    rig.poll(Nanos::ZERO, UNLIMITED);
    let work = crate::util::meter::work();
    assert_eq!(
        (rig.next_poll(), rig.poll(Nanos::new(2), UNLIMITED)),
        (Nanos::new(1), 1)
    );
    assert!(crate::util::meter::work() - work < 100);
}

#[test]
fn a_pinned_thread_puts_off_freeing_and_does_not_make_the_driver_spin() {
    let _turn = meter::take_turn();
    let (mut rig, pinned) = (Rig::new(), epoch::pin());
    rig.fill_chunks(1500, Nanos::ZERO);
    while rig.next_poll() == Nanos::ZERO {
        rig.poll(Nanos::ZERO, UNLIMITED);
    }
    assert!((SOON..SECOND).contains(&rig.next_poll()));

    drop(pinned);
    let start = Instant::now();
    while rig.wheel.arena.has_surplus() || rig.wheel.arena.reclaim() != arena::Garbage::None {
        assert!(start.elapsed() < Duration::from_secs(30), "never freed");
        rig.wheel.arena.reclaim();
    }
}

#[test]
fn a_task_of_another_wheel_is_not_found() {
    let _turn = meter::take_turn();
    let (own, other) = (Rig::new(), Rig::new());
    let tasks = own.fill_chunks(2000, HOUR);
    other.insert(HOUR);
    assert!(tasks.iter().all(|task| other.wheel.remove(task).is_none()));
    assert!(tasks.iter().all(|task| own.wheel.remove(task).is_some()));
}

/// An inserter that a shutdown has overtaken can leave a chunk behind.
#[test]
fn what_is_left_in_a_slot_goes_with_the_wheel() {
    let _turn = meter::take_turn();
    let (rig, captured) = (Rig::new(), Arc::new(()));
    let held = captured.clone();
    let _ = rig.wheel.insert(entry(SECOND, move || drop(held)), SECOND);
    drop(rig);
    assert_eq!(Arc::strong_count(&captured), 1);
}
