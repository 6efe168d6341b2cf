//! The entries that are about to be due, in the order in which they will be released.
//!
//! They stay in cells, of chunks that only the driver fills, so that a cancel or a move takes them
//! out as it would anywhere else and has nothing to tell the driver. The order is kept beside them,
//! in a heap of keys that name the cells. A key whose cell has been emptied is dropped when it comes
//! to the top, or by a sweep once half of the keys are like that.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::Density;
use super::arena::Arena;
use super::chunk::{CELLS, CellId, Home};
use crate::clock::Nanos;
use crate::task::{Entry, Location, Owner, TaskId};
use crate::util::OutOfMemory;
use crate::util::heap::Heap;
use crate::util::sync::{AtomicUsize, scaled};

/// Fewer stale keys than this, 32 KiB with their cells, are not worth a sweep.
const MIN_STALE_KEYS: usize = scaled(1024, 2);

/// Counts an entry that has been removed, and now and then asks the driver to consider a sweep.
pub(super) fn note_hole(holes: &AtomicUsize) -> Density {
    match (holes.fetch_add(1, Relaxed) + 1) % MIN_STALE_KEYS {
        0 => Density::Sparse,
        _ => Density::Fine,
    }
}

/// Equal deadlines go by id, which is one thread's order of submission.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    deadline: Nanos,
    id: TaskId,
    location: u32,
}

impl Key {
    fn cell(self) -> CellId {
        Location(self.location).into()
    }
}

/// What a key led to.
pub(super) struct Popped<O: Owner> {
    /// The deadline that the key was made for. The task may have been moved later since.
    pub(super) deadline: Nanos,
    pub(super) entry: Option<Entry<O>>,
}

#[derive(Default)]
pub(super) struct Expiring {
    keys: Heap<Key>,
    /// The keys from before a sweep began, which it has yet to get to.
    unswept: Heap<Key>,
    /// The next cell to fill.
    open: Option<CellId>,
}

impl Expiring {
    pub(super) fn reserve(&mut self, entries: usize) -> Result<(), OutOfMemory> {
        let filler = Key {
            deadline: Nanos::NEVER,
            id: TaskId::next(),
            location: 0,
        };
        // As many keys again may be stale before a sweep begins, and the two heaps trade places.
        let keys = entries.saturating_add(MIN_STALE_KEYS).saturating_mul(2);
        self.keys.reserve(keys, filler)?;
        Ok(self.unswept.reserve(keys, filler)?)
    }

    /// The heap that has the first key.
    #[inline]
    fn leading(&mut self) -> &mut Heap<Key> {
        match (self.unswept.peek(), self.keys.peek()) {
            (Some(old), new) if new.is_none_or(|new| old < new) => &mut self.unswept,
            _ => &mut self.keys,
        }
    }

    /// No entry here is due earlier.
    #[inline]
    pub(super) fn earliest(&self) -> Nanos {
        let first = |heap: &Heap<Key>| heap.peek().map_or(Nanos::NEVER, |key| key.deadline);
        first(&self.keys).min(first(&self.unswept))
    }

    pub(super) fn push<O: Owner>(&mut self, arena: &Arena<O>, entry: Entry<O>, deadline: Nanos) {
        let cell = self.open.unwrap_or_else(|| {
            let chunk = arena.allocate();
            arena.owned(chunk).set_home(Home::Expiring);
            CellId { chunk, index: 0 }
        });
        let index = cell.index + 1;
        self.open = (usize::from(index) < CELLS).then_some(CellId { index, ..cell });
        self.keys.push(Key {
            deadline,
            id: entry.id(),
            location: Location::from(cell).0,
        });
        let chunk = arena.owned(cell.chunk);
        chunk.keys.set(chunk.keys.get() + 1);
        chunk.unseal_with(cell, entry);
    }

    /// Takes the first key.
    pub(super) fn pop<O: Owner>(&mut self, arena: &Arena<O>) -> Option<Popped<O>> {
        let key = self.leading().pop()?;
        Some(self.redeem(arena, key))
    }

    /// Takes any key, in constant time.
    pub(super) fn pop_any<O: Owner>(&mut self, arena: &Arena<O>) -> Option<Popped<O>> {
        let key = self.unswept.pop_leaf().or_else(|| self.keys.pop_leaf())?;
        Some(self.redeem(arena, key))
    }

    /// Whether the entry of the first key has been removed.
    pub(super) fn is_first_stale<O: Owner>(&mut self, arena: &Arena<O>) -> bool {
        let cell = self.leading().peek().map(Key::cell);
        cell.is_some_and(|cell| arena.owned(cell.chunk).is_cell_empty(cell.index))
    }

    /// Begins a sweep if the `holes` pay for it. It goes on with `pop_any`, while `is_sweeping`.
    pub(super) fn consider_sweep(&mut self, holes: &AtomicUsize) {
        if self.wants_sweep(holes) {
            holes.store(0, Relaxed);
            mem::swap(&mut self.keys, &mut self.unswept);
        }
    }

    pub(super) fn wants_sweep(&self, holes: &AtomicUsize) -> bool {
        !self.is_sweeping() && holes.load(Relaxed) >= MIN_STALE_KEYS.max(self.keys.len() / 2)
    }

    pub(super) fn is_sweeping(&self) -> bool {
        !self.unswept.is_empty()
    }

    /// Seals the key's cell, and lets the chunk go if that was its last key.
    fn redeem<O: Owner>(&mut self, arena: &Arena<O>, key: Key) -> Popped<O> {
        let cell = key.cell();
        let chunk = arena.owned(cell.chunk);
        let entry = chunk.seal(cell.index);
        let keys = chunk.keys.get() - 1;
        chunk.keys.set(keys);
        match &mut self.open {
            _ if keys > 0 => {}
            Some(open) if open.chunk == cell.chunk => open.index = 0,
            _ => {
                chunk.set_home(Home::None);
                arena.recycle(cell.chunk);
            }
        }
        let deadline = key.deadline;
        Popped { deadline, entry }
    }
}
