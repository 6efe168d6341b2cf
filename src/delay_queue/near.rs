//! The entries whose tick has begun, in exact order.
//!
//! A fixed delay, or one deadline for many, brings entries out of the levels already sorted. Those
//! join a list, at constant cost. The others go to a binary heap, which tells each entry its position
//! so that it can be removed at once.

use super::clock::Time;
use super::list::List;
use super::slab::{Index, Location, Slab};
use crate::util::meter;

/// The heap keeps room for this many keys, so that a small one is not freed and grown at each tick.
const KEPT_KEYS: usize = 1024;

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
    heap: Vec<Key>,
    ranks_given: u64,
}

impl Near {
    pub(super) const EMPTY: Self = Self {
        sorted: List::EMPTY,
        sorted_to: Time::MIN,
        heap: Vec::new(),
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
        let mut gap = slab[index].previous.get();
        let last = self.heap.pop().expect("the entry is in the heap");
        if gap < self.heap.len() {
            // The last key most likely belongs near the bottom, so the gap goes all the way down first.
            while let Some(child) = self.least_child(gap) {
                self.set(slab, gap, self.heap[child]);
                gap = child;
            }
            self.sift_up(slab, gap, last);
        }
        if self.heap.capacity() > KEPT_KEYS.max(4 * self.heap.len()) {
            self.heap.shrink_to(KEPT_KEYS.max(2 * self.heap.len()));
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.heap.shrink_to_fit();
    }

    /// Lets `sorted` take early deadlines again. There must be no entries.
    pub(super) fn rewind(&mut self) {
        self.sorted_to = Time::MIN;
    }

    fn push_heap<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        self.ranks_given += 1;
        let entry = &mut slab[index];
        entry.location = Location::Heap;
        let key = Key {
            deadline: entry.deadline,
            rank: self.ranks_given,
            index,
        };
        self.heap.push(key);
        self.sift_up(slab, self.heap.len() - 1, key);
    }

    #[inline]
    fn least_child(&self, parent: usize) -> Option<usize> {
        let left = 2 * parent + 1;
        match self.heap.get(left..)? {
            [] => None,
            [_] => Some(left),
            [first, second, ..] => Some(left + usize::from(second.order() < first.order())),
        }
    }

    #[inline]
    fn sift_up<T>(&mut self, slab: &mut Slab<T>, mut gap: usize, key: Key) {
        while gap > 0 {
            let parent = (gap - 1) / 2;
            if self.heap[parent].order() < key.order() {
                break;
            }
            self.set(slab, gap, self.heap[parent]);
            gap = parent;
        }
        self.set(slab, gap, key);
    }

    #[inline]
    fn set<T>(&mut self, slab: &mut Slab<T>, position: usize, key: Key) {
        meter::count(1);
        self.heap[position] = key;
        slab[key.index].previous = Index::new(position);
    }
}
