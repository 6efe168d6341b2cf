//! Keys, extreme deadlines, destructors and bytes.

use std::fmt::Debug;
use std::hash::Hash;
use std::iter;
use std::marker::PhantomPinned;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use tourbillon::{DelayKey, DelayQueue};

use crate::simulated;
use crate::support::*;

const _: () = {
    const fn queue<T: Send + Sync + Unpin + Default + Debug>() {}
    const fn key<T: Copy + Eq + Hash + Debug>() {}
    queue::<DelayQueue<PhantomPinned>>();
    key::<DelayKey>();
    assert!(size_of::<DelayKey>() == 8);
};

#[test]
fn a_key_finds_nothing_once_its_cell_has_been_freed_and_filled_again() {
    let (_sim, mut queue) = simulated();
    let old = queue.insert("old", HOUR);
    queue.clear();
    queue.shrink_to_fit();
    assert_eq!(queue.remove(old), None);
    let new = queue.insert("new", HOUR);
    assert!(queue.get(old).is_none() && queue.get_mut(old).is_none());
    assert!(queue.deadline(old).is_none() && !queue.reset(old, NOW));
    assert_eq!((queue.remove(old), queue.remove(new)), (None, Some("new")));
}

#[test]
fn the_keys_of_another_queue_find_nothing() {
    let filled = || {
        let (_sim, mut queue) = simulated();
        let keys = Vec::from_iter((0..100).map(|n| queue.insert(n, HOUR)));
        (queue, keys)
    };
    let from_this_thread = filled().1;
    let from_another = thread::spawn(filled).join().unwrap().1;
    let (mut queue, _) = filled();
    for old in [from_this_thread, from_another].concat() {
        assert!(queue.get(old).is_none() && queue.get_mut(old).is_none());
        assert!(queue.deadline(old).is_none() && !queue.reset(old, NOW));
        assert_eq!(queue.remove(old), None);
    }
    assert_eq!(queue.len(), 100);
}

#[test]
#[cfg(target_os = "linux")]
fn deadlines_long_past_stay_exact() {
    let (sim, mut queue) = simulated();
    let deadlines = [200, 2, 1].map(|years| sim.now() - YEAR * years - NANOSECOND);
    for deadline in deadlines.into_iter().rev() {
        queue.insert_at((), deadline);
    }
    for deadline in deadlines {
        assert_eq!(queue.pop_expired(deadline - NANOSECOND), None);
        assert_eq!(queue.next_wake(), Some(deadline));
        assert_eq!(queue.pop_expired(deadline).unwrap().deadline, deadline);
    }
}

#[test]
fn a_deadline_beyond_the_clock_never_comes_until_it_is_reset() {
    let (sim, mut queue) = simulated();
    let key = queue.insert("endless", NEVER);
    queue.insert("distant", YEAR * 280);
    let end = sim.now() + YEAR * 1000;
    assert_eq!(queue.pop_expired(end).unwrap().value, "distant");
    assert_eq!((queue.pop_expired(end), queue.next_wake()), (None, None));
    assert!(queue.reset(key, NOW));
    assert_eq!(queue.pop_expired(sim.now()).unwrap().value, "endless");
}

#[test]
fn each_value_is_dropped_once_even_if_a_destructor_panics_in_clear() {
    let ((sim, mut queue), tally) = (simulated(), Tally::default());
    for delay in distances() {
        queue.insert((tally.token(), None), delay);
    }
    queue.insert((tally.token(), Some(on_drop(boom))), HOUR);
    let inserted = queue.len();
    assert!(panic::catch_unwind(AssertUnwindSafe(|| queue.clear())).is_err());
    assert_eq!((tally.drops(), queue.len()), (inserted, 0));

    queue.insert((tally.token(), None), NOW);
    queue.insert((tally.token(), None), HOUR);
    assert!(queue.pop_expired(sim.now()).is_some());
    drop(queue);
    assert_eq!(tally.drops(), inserted + 2);
}

#[test]
fn iter_visits_entries_that_are_due_waiting_or_endless_and_no_others() {
    let (_sim, mut queue) = simulated();
    let keys = [NOW, SECOND, HOUR, NEVER].map(|delay| queue.insert(delay, delay));
    queue.remove(keys[1]);
    let mut visited = Vec::from_iter(queue.iter());
    visited.sort_by_key(|&(_, delay)| delay);
    let expected = [(keys[0], &NOW), (keys[2], &HOUR), (keys[3], &NEVER)];
    assert_eq!(visited, expected);
}

#[test]
fn a_panic_in_retain_loses_only_the_entries_that_were_refused() {
    for is_in_destructor in [false, true] {
        let ((sim, mut queue), tally) = (simulated(), Tally::default());
        for n in 0..10 {
            queue.insert((n, tally.token(), None), secs(n));
        }
        let (mut kept, mut visits) = (Vec::from_iter(0..10), 0);
        let retain = AssertUnwindSafe(|| {
            queue.retain(|_, (n, _, bomb)| {
                visits += 1;
                if visits == 6 {
                    assert!(is_in_destructor, "the closure panics");
                    *bomb = Some(on_drop(boom));
                }
                kept.retain(|other| visits % 2 == 1 || other != n);
                visits % 2 == 1
            });
        });
        assert!(panic::catch_unwind(retain).is_err());
        let refused = 2 + usize::from(is_in_destructor);
        assert_eq!((tally.drops(), queue.len()), (refused, 10 - refused));

        let expired = iter::from_fn(|| queue.pop_expired(sim.now() + HOUR));
        assert_eq!(Vec::from_iter(expired.map(|entry| entry.value.0)), kept);
        assert_eq!((tally.drops(), queue.next_wake()), (10, None));
    }
}

#[test]
fn reserve_counts_vacant_cells_and_what_it_reserves_needs_no_allocation() {
    let (_sim, mut queue) = simulated();
    let keys = Vec::from_iter((0..1024).map(|n| queue.insert(n, HOUR)));
    keys[..1000].iter().for_each(|&key| _ = queue.remove(key));
    let capacity = queue.capacity();
    queue.reserve(capacity - 24);
    assert_eq!(queue.capacity(), capacity);

    queue.reserve(5000);
    assert!(queue.capacity() >= 5024);
    let allocations = heap::thread_allocations();
    (24..queue.capacity()).for_each(|n| _ = queue.insert(n, HOUR));
    assert_eq!(heap::thread_allocations(), allocations);
}

/// With 32 bits, the address space runs out before the keys do.
#[test]
#[cfg(target_pointer_width = "64")]
#[should_panic = "more entries than its keys can name"]
fn reserving_more_entries_than_keys_can_name_is_refused() {
    let (_sim, mut queue) = simulated();
    queue.insert((), HOUR);
    queue.reserve(usize::MAX);
}

#[test]
fn an_entry_takes_32_bytes_and_no_allocation_and_shrinking_returns_them() {
    const ENTRIES: u64 = 100_000;
    let sim = simulated::<()>().0;
    let _entered = sim.enter();
    let (bytes, allocations) = (heap::thread_bytes(), heap::thread_allocations());
    let mut queue = DelayQueue::with_capacity(ENTRIES as usize);
    for n in 0..ENTRIES {
        queue.insert(n, ms(60_000 + n * 7919 % 60_000));
    }
    assert!(heap::thread_bytes() - bytes <= 32 * ENTRIES as isize + 8192);
    assert!(heap::thread_allocations() - allocations <= 3);

    while queue.pop_expired(sim.now() + HOUR).is_some() {}
    queue.shrink_to_fit();
    assert_eq!(heap::thread_bytes(), bytes);
}

#[test]
#[cfg(target_pointer_width = "64")]
#[should_panic = "more entries than its keys can name"]
fn room_for_more_entries_than_keys_can_name_is_refused() {
    DelayQueue::<()>::with_capacity(1 << 32);
}
