//! The entries, in one vector, and the keys that name them.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;
use std::{mem, ops};

use super::clock::Time;

/// An entry's place in the slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Index(u32);

impl Index {
    /// Ends a list. No entry has it.
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline]
    #[track_caller]
    pub(super) fn new(index: usize) -> Self {
        assert!(
            index < Self::NONE.get(),
            "a DelayQueue cannot hold more entries than its keys can name: 2^32 - 1"
        );
        Self(index as u32)
    }

    /// A position in the heap, which needs no check: the heap is no longer than the slab.
    #[inline]
    pub(super) fn position(position: usize) -> Self {
        Self(position as u32)
    }

    #[inline]
    pub(super) fn get(self) -> usize {
        self.0 as usize
    }
}

/// Names an entry of a [`DelayQueue`](crate::DelayQueue), in 8 bytes.
///
/// Once the entry has expired or been removed, the key finds nothing, for at least 2³¹ further
/// insertions. In another queue it finds nothing, but for a chance of about one in 2³¹.
/// For that each queue's keys begin at random, so they differ from one run to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DelayKey {
    index: Index,
    generation: NonZeroU32,
}

impl DelayKey {
    #[inline]
    pub(super) fn index(self) -> Index {
        self.index
    }
}

/// Which part of the wheel holds an entry.
#[derive(Clone, Copy, Debug)]
pub(super) enum Location {
    /// The slot at `offset` on the level with this index.
    Slot {
        level: u8,
        offset: u8,
    },
    /// The list of those that came out of the levels in deadline order.
    Sorted,
    Heap,
    /// It is not filed, or its deadline never comes.
    Nowhere,
}

/// Flat, so that it takes 32 bytes with a value of 8, whether its cell is vacant or not.
pub(super) struct Entry<T> {
    pub(super) value: T,
    pub(super) deadline: Time,
    pub(super) location: Location,
    /// In the heap, this is the entry's position there.
    pub(super) previous: Index,
    pub(super) next: Index,
    generation: NonZeroU32,
}

enum Cell<T> {
    Occupied(Entry<T>),
    Vacant { next: Index },
}

pub(super) struct Slab<T> {
    cells: Vec<Cell<T>>,
    first_vacant: Index,
    len: usize,
    /// Counts insertions. One in each cell would be lost with the cell in `shrink_to_fit`.
    /// It starts at random, so that another queue's keys do not match.
    generation: NonZeroU32,
}

impl<T> Slab<T> {
    pub(super) fn with_capacity(entries: usize) -> Self {
        Index::new(entries.saturating_sub(1));
        let random = RandomState::new().hash_one(()) as u32;
        Self {
            cells: Vec::with_capacity(entries),
            first_vacant: Index::NONE,
            len: 0,
            generation: NonZeroU32::new(random).unwrap_or(NonZeroU32::MIN),
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.cells.capacity().min(Index::NONE.get())
    }

    pub(super) fn reserve(&mut self, more: usize) {
        let entries = self.len.saturating_add(more);
        Index::new(entries.saturating_sub(1));
        // Vacant cells are room too.
        self.cells.reserve(entries.saturating_sub(self.cells.len()));
    }

    /// The entries from the cell at `start` on.
    pub(super) fn iter_from(&self, start: usize) -> impl Iterator<Item = (DelayKey, &T)> {
        (self.cells[start..].iter().zip(start..)).filter_map(|(cell, index)| match cell {
            Cell::Occupied(entry) => Some((self.key(Index::new(index)), &entry.value)),
            Cell::Vacant { .. } => None,
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T, deadline: Time) -> DelayKey {
        let generation = self.generation;
        self.generation = generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        let occupied = Cell::Occupied(Entry {
            value,
            deadline,
            location: Location::Nowhere,
            previous: Index::NONE,
            next: Index::NONE,
            generation,
        });
        let mut index = self.first_vacant;
        if let Some(cell @ &mut Cell::Vacant { next }) = self.cells.get_mut(index.get()) {
            (*cell, self.first_vacant) = (occupied, next);
        } else {
            index = Index::new(self.cells.len());
            self.cells.push(occupied);
        }
        self.len += 1;
        DelayKey { index, generation }
    }

    #[inline]
    pub(super) fn get(&self, key: DelayKey) -> Option<&Entry<T>> {
        match self.cells.get(key.index.get())? {
            Cell::Occupied(entry) if entry.generation == key.generation => Some(entry),
            _ => None,
        }
    }

    /// The index of the entry that `key` names, if that is still here.
    #[inline]
    pub(super) fn find(&self, key: DelayKey) -> Option<Index> {
        self.get(key).map(|_| key.index)
    }

    /// Follows the link of whatever is at `index` now.
    #[inline]
    pub(super) fn next_after(&self, index: Index) -> Option<Index> {
        match self.cells.get(index.get())? {
            Cell::Occupied(entry) => Some(entry.next),
            Cell::Vacant { .. } => None,
        }
    }

    #[inline]
    pub(super) fn key(&self, index: Index) -> DelayKey {
        let generation = self[index].generation;
        DelayKey { index, generation }
    }

    #[inline]
    pub(super) fn remove(&mut self, index: Index) -> Entry<T> {
        let next = mem::replace(&mut self.first_vacant, index);
        self.len -= 1;
        match mem::replace(&mut self.cells[index.get()], Cell::Vacant { next }) {
            Cell::Occupied(entry) => entry,
            Cell::Vacant { .. } => no_entry(),
        }
    }

    pub(super) fn clear(&mut self) {
        // The values go last, since their destructors may panic.
        (self.first_vacant, self.len) = (Index::NONE, 0);
        self.cells.clear();
    }

    /// Frees the cells after the last entry, and has the others filled from the front.
    pub(super) fn shrink_to_fit(&mut self) {
        while let Some(Cell::Vacant { .. }) = self.cells.last() {
            self.cells.pop();
        }
        self.cells.shrink_to_fit();
        self.first_vacant = Index::NONE;
        for (index, cell) in self.cells.iter_mut().enumerate().rev() {
            if let Cell::Vacant { next } = cell {
                *next = mem::replace(&mut self.first_vacant, Index::new(index));
            }
        }
    }
}

impl<T> ops::Index<Index> for Slab<T> {
    type Output = Entry<T>;

    #[inline]
    fn index(&self, index: Index) -> &Entry<T> {
        match self.cells.get(index.get()) {
            Some(Cell::Occupied(entry)) => entry,
            _ => no_entry(),
        }
    }
}

impl<T> ops::IndexMut<Index> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, index: Index) -> &mut Entry<T> {
        match self.cells.get_mut(index.get()) {
            Some(Cell::Occupied(entry)) => entry,
            _ => no_entry(),
        }
    }
}

#[cold]
fn no_entry() -> ! {
    unreachable!("the wheel links only to occupied cells")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_u64_takes_32_bytes_and_its_key_8() {
        assert_eq!(size_of::<Cell<u64>>(), 32);
        assert_eq!(size_of::<Option<DelayKey>>(), 8);
    }

    #[test]
    #[should_panic = "more entries than its keys can name"]
    fn the_index_after_the_last_is_refused() {
        Index::new(u32::MAX as usize);
    }

    #[test]
    fn keys_differ_across_the_wrap_of_the_generation() {
        let mut slab = Slab::with_capacity(1);
        slab.generation = NonZeroU32::MAX;
        let old = slab.insert((), Time::LAST);
        slab.remove(old.index);
        let new = slab.insert((), Time::LAST);
        assert_eq!((slab.find(old), slab.find(new)), (None, Some(old.index)));
    }
}
