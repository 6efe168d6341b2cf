//! A priority queue for items that come in batches: each batch is sorted once, into a *run*.
//!
//! Items are pushed to the open run, which is sorted when its least item is wanted. A full run is
//! closed, and a small heap merges the closed ones. No step sorts or copies more than one run.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, TryReserveError};
use std::mem;

use super::meter;
use super::sync::scaled;

/// Sorting so many items takes about 5 µs, and a slot of a million timers a second has about as many.
const RUN: usize = scaled(256, 2);

/// A value that is ordered by one number, so that a comparison needs no branch.
pub(crate) struct Ranked<V>(pub(crate) u128, pub(crate) V);

impl<V> Ord for Ranked<V> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<V> PartialOrd for Ranked<V> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<V> PartialEq for Ranked<V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<V> Eq for Ranked<V> {}

/// Items in falling order, so that the least is the cheapest to take. It is never empty.
#[derive(PartialEq, Eq)]
struct Run<T>(Vec<T>);

impl<T: Ord> Ord for Run<T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        meter::count(1);
        other.0.last().cmp(&self.0.last())
    }
}

impl<T: Ord> PartialOrd for Run<T> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The memory of runs that have been used up.
pub(crate) struct Spares<T> {
    buffers: Vec<Vec<T>>,
    most: usize,
}

impl<T> Spares<T> {
    /// Takes and touches the memory for `items`, and keeps it for good.
    pub(crate) fn new(items: usize, filler: impl Fn() -> T) -> Result<Self, TryReserveError> {
        let (most, mut buffers) = (items.div_ceil(RUN), Vec::new());
        buffers.try_reserve_exact(most)?;
        for _ in 0..most {
            let mut buffer = Vec::new();
            buffer.try_reserve_exact(RUN)?;
            buffer.resize_with(RUN, &filler);
            std::hint::black_box(&mut buffer).clear();
            buffers.push(buffer);
        }
        Ok(Self { buffers, most })
    }
}

pub(crate) struct Runs<T> {
    /// In falling order up to `sorted`. The least of the items after that is the last.
    open: Vec<T>,
    sorted: usize,
    closed: BinaryHeap<Run<T>>,
    len: usize,
}

impl<T: Ord> Runs<T> {
    pub(crate) fn new(spares: &mut Spares<T>) -> Self {
        Self {
            open: spares.buffers.pop().unwrap_or_default(),
            sorted: 0,
            closed: BinaryHeap::with_capacity(spares.most),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// How many items the closed runs have room for.
    pub(crate) fn capacity(&self) -> usize {
        self.closed.len() * RUN
    }

    #[inline]
    fn least_open(&self) -> Option<&T> {
        let (last, least_sorted) = (self.open.last()?, self.open[..self.sorted].last());
        Some(least_sorted.map_or(last, |sorted| sorted.min(last)))
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<&T> {
        let closed = self.closed.peek().and_then(|run| run.0.last());
        match (self.least_open(), closed) {
            (Some(open), Some(closed)) => Some(open.min(closed)),
            (open, closed) => open.or(closed),
        }
    }

    /// Returns how many items that made it sort.
    #[inline]
    pub(crate) fn push(&mut self, item: T, spares: &mut Spares<T>) -> usize {
        self.len += 1;
        self.open.push(item);
        if let [.., least, new] = &mut self.open[self.sorted..] {
            if *least < *new {
                mem::swap(least, new);
            }
        }
        match self.open.len() {
            RUN => self.close(spares),
            _ => 0,
        }
    }

    fn close(&mut self, spares: &mut Spares<T>) -> usize {
        let sorted = self.sort();
        let fresh = (spares.buffers.pop()).unwrap_or_else(|| Vec::with_capacity(RUN));
        self.closed.push(Run(mem::replace(&mut self.open, fresh)));
        self.sorted = 0;
        sorted
    }

    /// Sorts the open run, and returns how many items were out of order.
    fn sort(&mut self) -> usize {
        let (sorted, len) = (self.sorted, self.open.len());
        meter::count((len - sorted) * RUN.ilog2() as usize);
        if len - sorted > sorted / 2 {
            self.open.sort_unstable_by(|a, b| b.cmp(a));
        } else {
            // A few stragglers must not cost a sort of the whole run each.
            for next in sorted..len {
                let place = self.open[..next].partition_point(|item| *item > self.open[next]);
                self.open[place..=next].rotate_right(1);
            }
        }
        self.sorted = len;
        len - sorted
    }

    /// Removes the least item.
    #[inline]
    pub(crate) fn pop(&mut self, spares: &mut Spares<T>) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let open = self.least_open();
        let is_first = |run: &Run<T>| open.is_none_or(|open| run.0.last() < Some(open));
        if !self.closed.peek().is_some_and(is_first) {
            if self.sorted < self.open.len() {
                self.sort();
            }
            self.sorted -= 1;
            return self.open.pop();
        }
        let mut first = self.closed.peek_mut()?;
        if first.0.len() > 1 {
            return first.0.pop();
        }
        let Run(mut buffer) = PeekMut::pop(first);
        let last = buffer.pop();
        if spares.buffers.len() < spares.most {
            spares.buffers.push(buffer);
        }
        if self.closed.is_empty() {
            self.closed.shrink_to(spares.most.max(RUN));
        }
        last
    }

    /// Moves every item of `other` here. It takes a step for each run, and not for each item.
    pub(crate) fn append(&mut self, other: &mut Self, spares: &mut Spares<T>) {
        if self.len == 0 {
            return mem::swap(self, other);
        }
        if !other.open.is_empty() {
            other.close(spares);
        }
        self.closed.append(&mut other.closed);
        self.len += mem::take(&mut other.len);
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    #[test]
    fn it_agrees_with_a_binary_heap_and_gives_its_memory_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let spares = &mut Spares::new(2 * RUN, || 0).unwrap();
        let (mut runs, mut others) = (Runs::new(spares), Runs::new(spares));
        let mut oracle = BinaryHeap::new();
        for pushes_in_ten in [10, 8, 5, 1, 5, 0, 0, 0] {
            for _ in 0..random.usize(..2 * RUN) {
                let item = random.u16(..5000);
                others.push(item, spares);
                oracle.push(Reverse(item));
            }
            runs.append(&mut others, spares);
            for _ in 0..20 * RUN {
                if random.u8(..10) < pushes_in_ten {
                    let item = random.u16(..5000);
                    runs.push(item, spares);
                    oracle.push(Reverse(item));
                } else {
                    assert_eq!(runs.pop(spares).map(Reverse), oracle.pop());
                }
                assert_eq!(runs.peek().copied().map(Reverse), oracle.peek().copied());
                assert_eq!(runs.len(), oracle.len());
            }
        }
        assert_eq!((runs.capacity(), spares.buffers.len()), (0, 2));
    }
}
