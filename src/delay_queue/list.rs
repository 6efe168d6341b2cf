//! A doubly linked list through the slab's entries.

use super::slab::{Index, Slab};
use crate::util::meter;

#[derive(Clone, Copy)]
pub(super) struct List {
    first: Index,
    last: Index,
    len: u32,
}

impl List {
    pub(super) const EMPTY: Self = Self {
        first: Index::NONE,
        last: Index::NONE,
        len: 0,
    };

    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Index> {
        (self.len > 0).then_some(self.first)
    }

    #[inline]
    pub(super) fn last(&self) -> Option<Index> {
        (self.len > 0).then_some(self.last)
    }

    #[inline]
    pub(super) fn push_front<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        let entry = &mut slab[index];
        (entry.previous, entry.next) = (Index::NONE, self.first);
        self.set_previous(slab, self.first, index);
        self.first = index;
        self.len += 1;
    }

    #[inline]
    pub(super) fn push_back<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        let entry = &mut slab[index];
        (entry.previous, entry.next) = (self.last, Index::NONE);
        self.set_next(slab, self.last, index);
        self.last = index;
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove<T>(&mut self, slab: &mut Slab<T>, index: Index) {
        meter::count(1);
        let (previous, next) = (slab[index].previous, slab[index].next);
        self.set_next(slab, previous, next);
        self.set_previous(slab, next, previous);
        self.len -= 1;
    }

    #[inline]
    fn set_next<T>(&mut self, slab: &mut Slab<T>, of: Index, next: Index) {
        match of {
            Index::NONE => self.first = next,
            _ => slab[of].next = next,
        }
    }

    #[inline]
    fn set_previous<T>(&mut self, slab: &mut Slab<T>, of: Index, previous: Index) {
        match of {
            Index::NONE => self.last = previous,
            _ => slab[of].previous = previous,
        }
    }
}
