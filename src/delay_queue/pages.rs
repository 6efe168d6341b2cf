//! A vector that grows and shrinks by pages, so that no step copies or frees all of it.

use std::ops::{Index, IndexMut};

/// Items in a page: 24 KiB of the heap's keys.
const PAGE: usize = 1024;

pub(super) struct Pages<T> {
    /// Most heaps fit in here. It keeps its room, so that it is not freed and grown at each tick.
    first: Vec<T>,
    rest: Vec<Box<[T; PAGE]>>,
    len: usize,
}

impl<T: Copy> Pages<T> {
    pub(super) const EMPTY: Self = Self {
        first: Vec::new(),
        rest: Vec::new(),
        len: 0,
    };

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&T> {
        self.first.first()
    }

    /// All the items, if they fit in one page. A slice is faster to index.
    #[inline]
    pub(super) fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        (self.len == self.first.len()).then_some(&mut self.first)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, item: T) {
        let position = self.len;
        self.len += 1;
        if position < PAGE {
            self.first.push(item);
        } else if position / PAGE > self.rest.len() {
            self.add_page(item);
        } else {
            self[position] = item;
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        if self.rest.is_empty() {
            return self.first.pop();
        }
        let item = self[self.len];
        self.first.truncate(self.len);
        // Half a page late, so that a length which hovers at a page's edge allocates nothing.
        self.rest.truncate((self.len + PAGE / 2) / PAGE);
        if self.rest.is_empty() {
            self.rest = Vec::new();
        }
        Some(item)
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.first.shrink_to_fit();
        self.rest.truncate(self.len.saturating_sub(1) / PAGE);
        self.rest.shrink_to_fit();
    }

    /// Not inlined, since the page is built on the stack.
    #[inline(never)]
    fn add_page(&mut self, item: T) {
        self.rest.push(Box::new([item; PAGE]));
    }
}

impl<T> Index<usize> for Pages<T> {
    type Output = T;

    #[inline]
    fn index(&self, position: usize) -> &T {
        match position / PAGE {
            0 => &self.first[position],
            page => &self.rest[page - 1][position % PAGE],
        }
    }
}

impl<T> IndexMut<usize> for Pages<T> {
    #[inline]
    fn index_mut(&mut self, position: usize) -> &mut T {
        match position / PAGE {
            0 => &mut self.first[position],
            page => &mut self.rest[page - 1][position % PAGE],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_vector_across_the_edges_of_pages() {
        let (mut pages, mut vector) = (Pages::EMPTY, Vec::new());
        let edges = [
            3 * PAGE + 1,
            3 * PAGE,
            PAGE + 1,
            PAGE - 1,
            2 * PAGE,
            PAGE,
            0,
        ];
        for (round, len) in edges.repeat(2).into_iter().enumerate() {
            while vector.len() < len {
                pages.push((round, vector.len()));
                vector.push((round, vector.len()));
            }
            while vector.len() > len {
                assert_eq!(pages.pop(), vector.pop());
            }
            if round >= edges.len() {
                pages.shrink_to_fit();
            }
            assert!((0..pages.len()).map(|at| &pages[at]).eq(&vector));
            assert_eq!(pages.as_mut_slice().is_some(), len <= PAGE);
        }
        assert_eq!((pages.pop(), pages.rest.capacity()), (None, 0));
    }
}
