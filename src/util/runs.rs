//! A priority queue for items that come in batches: each batch is sorted once, into a *run*.
//!
//! Items are pushed to the open run, which is sorted when its least item is wanted. A full run is
//! closed, and a small heap merges the closed ones. No step sorts or copies more than one run.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, TryReserveError, VecDeque};
use std::mem;

use super::meter;
use super::platform::prefetch;
use super::sync::scaled;

/// Sorting so many items takes about 5 µs, and a slot of a million timers a second has about as many.
const RUN: usize = scaled(256, 2);
/// A cache miss takes about as long as releasing four timers.
const LOOK_AHEAD: usize = scaled(6, 2);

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

/// The least item, which is kept apart so that the heap compares without a cache miss, and the rest in
/// falling order.
struct Run<T>(T, Vec<T>);

impl<T: Ord> Ord for Run<T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        meter::count(1);
        other.0.cmp(&self.0)
    }
}

impl<T: Ord> PartialOrd for Run<T> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> PartialEq for Run<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: Ord> Eq for Run<T> {}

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
    /// The next few items, in order. No run has a lesser one.
    front: VecDeque<T>,
    /// In falling order up to `sorted`. The least of the items after that is the last.
    open: Vec<T>,
    sorted: usize,
    closed: BinaryHeap<Run<T>>,
    len: usize,
}

impl<T: Ord> Runs<T> {
    pub(crate) fn new(spares: &mut Spares<T>) -> Self {
        Self {
            front: VecDeque::with_capacity(LOOK_AHEAD),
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
        self.front.front().or_else(|| {
            let closed = self.closed.peek().map(|run| &run.0);
            self.least_open().into_iter().chain(closed).min()
        })
    }

    /// Returns how many items that made it sort.
    #[inline]
    pub(crate) fn push(&mut self, mut item: T, spares: &mut Spares<T>) -> usize {
        self.len += 1;
        if self.front.back().is_some_and(|last| item < *last) {
            (self.front).insert(self.front.partition_point(|less| *less < item), item);
            item = self.front.pop_back().expect("it has just grown");
        }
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
        let mut rest = mem::replace(&mut self.open, fresh);
        self.closed.extend(rest.pop().map(|least| Run(least, rest)));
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

    /// Removes the least item, if it is `wanted`. `upcoming` is shown each item a little before that.
    #[inline]
    pub(crate) fn pop_if(
        &mut self,
        spares: &mut Spares<T>,
        wanted: impl FnOnce(&T) -> bool,
        upcoming: impl Fn(&T),
    ) -> Option<T> {
        if !wanted(self.peek()?) {
            return None;
        }
        while self.front.len() < LOOK_AHEAD {
            let Some(next) = self.merge(spares) else {
                break;
            };
            upcoming(&next);
            self.front.push_back(next);
        }
        self.len -= 1;
        self.front.pop_front()
    }

    /// Takes the least item of all the runs.
    #[inline]
    fn merge(&mut self, spares: &mut Spares<T>) -> Option<T> {
        let is_first = |run: &Run<T>| self.least_open().is_none_or(|open| run.0 < *open);
        if !self.closed.peek().is_some_and(is_first) {
            if self.sorted < self.open.len() {
                self.sort();
            }
            self.sorted = self.sorted.checked_sub(1)?;
            return self.open.pop();
        }
        let mut first = self.closed.peek_mut()?;
        if let Some(next) = first.1.pop() {
            prefetch(first.1.as_ptr().wrapping_add(first.1.len()).wrapping_sub(1));
            return Some(mem::replace(&mut first.0, next));
        }
        let Run(last, buffer) = PeekMut::pop(first);
        if spares.buffers.len() < spares.most {
            spares.buffers.push(buffer);
        }
        if self.closed.is_empty() {
            self.closed.shrink_to(spares.most.max(RUN));
        }
        Some(last)
    }

    /// Moves every item of `other` here. It takes a step for each run, and not for each item.
    pub(crate) fn append(&mut self, other: &mut Self, spares: &mut Spares<T>) {
        if self.len == 0 {
            return mem::swap(self, other);
        }
        for runs in [&mut *self, &mut *other] {
            while let Some(item) = runs.front.pop_back() {
                runs.len -= 1;
                // The rest of the front is less, so this goes to the open run.
                runs.push(item, spares);
            }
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
                    assert_eq!(
                        runs.pop_if(spares, |_| true, |_| ()).map(Reverse),
                        oracle.pop()
                    );
                }
                assert_eq!(runs.peek().copied().map(Reverse), oracle.peek().copied());
                assert_eq!(runs.len(), oracle.len());
            }
        }
        assert_eq!((runs.capacity(), spares.buffers.len()), (0, 2));
    }
}
