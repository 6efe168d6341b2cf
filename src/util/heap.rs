//! A min-heap whose every operation is bounded.
//!
//! `BinaryHeap` copies all of its items when it grows, and keeps its memory when it empties. This
//! one keeps them in pages, which it takes and gives back one at a time.

use std::collections::TryReserveError;

use super::meter;

/// Items in a page. For keys of 24 bytes that is 12 KiB.
const PAGE: usize = 512;
/// Four children halve the depth of a binary heap, and lie in two cache lines. The root has only
/// three, so that no item's children straddle two pages.
const ARITY: usize = 4;

pub(crate) struct Heap<T> {
    pages: Vec<Vec<T>>,
    len: usize,
    /// Pages that are kept even while they are empty.
    reserved: usize,
}

impl<T> Default for Heap<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            len: 0,
            reserved: 0,
        }
    }
}

impl<T: Copy + Ord> Heap<T> {
    /// Takes and touches the memory for `items`, and keeps it for good.
    pub(crate) fn reserve(&mut self, items: usize, filler: T) -> Result<(), TryReserveError> {
        self.reserved = items.div_ceil(PAGE);
        self.pages.try_reserve(self.reserved)?;
        while self.pages.len() < self.reserved {
            let mut page = Vec::new();
            page.try_reserve_exact(PAGE)?;
            page.resize(PAGE, filler);
            std::hint::black_box(&mut page).clear();
            self.pages.push(page);
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<T> {
        self.pages.first()?.first().copied()
    }

    pub(crate) fn push(&mut self, item: T) {
        if self.len / PAGE == self.pages.len() {
            self.pages.push(Vec::new());
        }
        self.pages[self.len / PAGE].push(item);
        self.len += 1;
        self.sift_up(self.len - 1, item);
    }

    /// Removes the least item.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let (least, last) = (self.peek()?, self.pop_leaf()?);
        // The last item most likely belongs near the bottom, so the gap goes all the way down first.
        let mut gap = 0;
        while let Some((child, item)) = self.least_child(gap) {
            self.set(gap, item);
            gap = child;
        }
        if !self.is_empty() {
            self.sift_up(gap, last);
        }
        Some(least)
    }

    /// Removes an item in constant time. It is the least only if it is the last.
    pub(crate) fn pop_leaf(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let item = self.pages[self.len / PAGE].pop();
        // One page is spare, so that a length which hovers at an edge allocates nothing.
        if self.pages.len() > self.reserved.max(self.len / PAGE + 2) {
            self.pages.pop();
            if self.pages.len() < self.pages.capacity() / 4 {
                self.pages.shrink_to(2 * self.pages.len());
            }
        }
        meter::count(1);
        item
    }

    #[inline]
    fn least_child(&self, parent: usize) -> Option<(usize, T)> {
        let first = (parent * ARITY).max(1);
        let count = self.len.min((parent + 1) * ARITY).checked_sub(first)?;
        let children = &self.pages.get(first / PAGE)?[first % PAGE..][..count];
        // By arithmetic, since no branch on which is less could be predicted.
        let lesser = |a: usize, b: usize| a + (b - a) * usize::from(children[b] < children[a]);
        let least = match count {
            0 => return None,
            ARITY => lesser(lesser(0, 1), lesser(2, 3)),
            _ => (1..count).fold(0, lesser),
        };
        Some((first + least, children[least]))
    }

    #[inline]
    fn sift_up(&mut self, mut gap: usize, item: T) {
        while gap > 0 {
            let parent = gap / ARITY;
            let above = self.get(parent);
            if above <= item {
                break;
            }
            self.set(gap, above);
            gap = parent;
        }
        self.set(gap, item);
    }

    #[inline]
    fn get(&self, index: usize) -> T {
        self.pages[index / PAGE][index % PAGE]
    }

    #[inline]
    fn set(&mut self, index: usize, item: T) {
        meter::count(1);
        self.pages[index / PAGE][index % PAGE] = item;
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BinaryHeap;

    use super::*;

    #[test]
    fn it_agrees_with_a_binary_heap_and_gives_its_pages_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut heap, mut oracle) = (Heap::default(), BinaryHeap::new());
        for pushes_in_ten in [8, 5, 1] {
            for _ in 0..20 * PAGE {
                if random.u8(..10) < pushes_in_ten {
                    let item = random.u16(..5000);
                    heap.push(item);
                    oracle.push(Reverse(item));
                } else {
                    assert_eq!(heap.pop().map(Reverse), oracle.pop());
                }
                assert!(heap.len() == oracle.len() && heap.pages.len() <= heap.len() / PAGE + 2);
            }
        }
    }

    #[test]
    fn removing_leaves_keeps_the_least_item_to_the_last() {
        let mut heap = Heap::default();
        heap.reserve(3 * PAGE, 0).unwrap();
        (1..2000).rev().for_each(|item| heap.push(item));
        while !heap.is_empty() {
            assert_eq!(heap.peek(), Some(1));
            heap.pop_leaf();
        }
        assert_eq!(heap.pages.len(), 3);
    }
}
