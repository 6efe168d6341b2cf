//! The entries whose tick has begun, in exact order.
//!
//! A fixed delay, or one deadline for many, brings entries out of the levels already sorted. Those
//! join a list, at constant cost. The others go to a binary heap, which tells each entry its position
//! so that it can be removed at once.

use std::ops::IndexMut;

use super::clock::Time;
use super::list::List;
use super::pages::Pages;
use super::slab::{Index, Location, Slab};
use crate::util::meter;

#[derive(Clone, Copy)]
struct Key {
    deadline: Time,
    /// Orders equal deadlines.
    rank: u64,
    index: Index,
}

impl Key {
    /// One number, which is compared without a branch.
    #[inline]
    fn order(&self) -> i128 {
        i128::from(self.deadline.0) << 64 | i128::from(self.rank)
    }
}

pub(super) struct Near {
    sorted: List,
    /// The latest deadline that has joined `sorted`. It never falls, so no entry joins after one with
    /// its deadline was turned away: of equal deadlines, those in `sorted` are the older.
    sorted_to: Time,
    heap: Pages<Key>,
    ranks_given: u64,
}

impl Near {
    pub(super) const EMPTY: Self = Self {
        sorted: List::EMPTY,
        sorted_to: Time::MIN,
        heap: Pages::EMPTY,
        ranks_given: 0,
    };

    pub(super) fn len(&self) -> usize {
        self.sorted.len() as usize + self.heap.len()
    }

    /// The entry that expires first, and its deadline.
    #[inline]
    pub(super) fn first<T>(&self, slab: &Slab<T>) -> Option<(Time, Index)> {
        let listed = (self.sorted.first()).map(|index| (slab[index].deadline, index));
        match self.heap.first() {
            Some(key) if listed.is_none_or(|(deadline, _)| key.deadline < deadline) => {
                Some((key.deadline, key.index))
            }
            _ => listed,
        }
    }

    /// Adds an entry, behind all others with its deadline.
    #[inline]
    pub(super) fn push<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        let entry = &mut slab[index];
        if entry.deadline < self.sorted_to {
            return self.push_heap(slab, index);
        }
        (self.sorted_to, entry.location) = (entry.deadline, Location::Sorted);
        self.sorted.push_back(slab, index);
    }

    #[inline]
    pub(super) fn remove_sorted<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        self.sorted.remove(slab, index);
    }

    pub(super) fn remove_from_heap<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        let gap = slab[index].previous.get();
        let last = self.heap.pop().expect("the entry is in the heap");
        let len = self.heap.len();
        if gap < len {
            match self.heap.as_mut_slice() {
                Some(keys) => fill_gap(keys, keys.len(), slab, gap, last),
                None => fill_gap(&mut self.heap, len, slab, gap, last),
            }
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.heap.shrink_to_fit();
    }

    /// Lets `sorted` take early deadlines again. There must be no entries.
    pub(super) fn rewind(&mut self) {
        self.sorted_to = Time::MIN;
    }

    #[inline]
    fn push_heap<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        self.ranks_given += 1;
        let entry = &mut slab[index];
        entry.location = Location::Heap;
        let key = Key {
            deadline: entry.deadline,
            rank: self.ranks_given,
            index,
        };
        let gap = self.heap.len();
        self.heap.push(key);
        match self.heap.as_mut_slice() {
            Some(keys) => sift_up(keys, slab, gap, key),
            None => sift_up(&mut self.heap, slab, gap, key),
        }
    }
}

/// The heap's keys, in pages or in a slice.
trait Keys: IndexMut<usize, Output = Key> {}

impl Keys for Pages<Key> {}
impl Keys for [Key] {}

/// `key` most likely belongs near the bottom, so the gap goes all the way down first.
#[inline]
fn fill_gap<T>(
    keys: &mut (impl Keys + ?Sized),
    len: usize,
    slab: &mut Slab<T>,
    mut gap: usize,
    key: Key,
) {
    let mut right = 2 * gap + 2;
    while right < len {
        let child = right - usize::from(keys[right - 1].order() < keys[right].order());
        set(keys, slab, gap, keys[child]);
        (gap, right) = (child, 2 * child + 2);
    }
    if right == len {
        set(keys, slab, gap, keys[right - 1]);
        gap = right - 1;
    }
    sift_up(keys, slab, gap, key);
}

#[inline(always)]
fn sift_up<T>(keys: &mut (impl Keys + ?Sized), slab: &mut Slab<T>, mut gap: usize, key: Key) {
    while gap > 0 {
        let parent = (gap - 1) / 2;
        if keys[parent].order() < key.order() {
            break;
        }
        set(keys, slab, gap, keys[parent]);
        gap = parent;
    }
    set(keys, slab, gap, key);
}

#[inline]
fn set<T>(keys: &mut (impl Keys + ?Sized), slab: &mut Slab<T>, position: usize, key: Key) {
    meter::count(1);
    keys[position] = key;
    slab[key.index].previous = Index::position(position);
}
