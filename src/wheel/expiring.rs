//! The entries that are about to be due, in the order in which they will be released.
//!
//! The order is kept in sorted [`Runs`] of keys. An entry that nobody can cancel or move is in its
//! key. Any other stays in a cell, of a chunk that only the driver fills, so that a cancel or a move
//! takes it out as it would anywhere else and has nothing to tell the driver. A key whose cell has
//! been emptied is dropped when it comes first, or by a sweep once half of the keys are like that.

use std::sync::atomic::Ordering::Relaxed;

use super::Density;
use super::arena::Arena;
use super::chunk::{CELLS, CellId, Home};
use crate::clock::Nanos;
use crate::task::{Address, Entry, Location, Owner};
use crate::util::OutOfMemory;
use crate::util::runs::{Ranked, Runs, Spares};
use crate::util::sync::{AtomicUsize, scaled};

/// Fewer stale keys than this, 40 KiB with their cells, are not worth a sweep.
const MIN_STALE_KEYS: usize = scaled(1024, 2);

/// Counts an entry that has been removed, and now and then asks the driver to consider a sweep.
pub(super) fn note_hole(holes: &AtomicUsize) -> Density {
    match (holes.fetch_add(1, Relaxed) + 1) % MIN_STALE_KEYS {
        0 => Density::Sparse,
        _ => Density::Fine,
    }
}

enum Held<O: Owner> {
    Here(Entry<O>),
    In(CellId, Address),
}

/// Ranked by the deadline and then by the id, which is one thread's order of submission.
type Key<O> = Ranked<Held<O>>;

#[inline]
fn deadline_of<O: Owner>(key: &Key<O>) -> Nanos {
    Nanos::new((key.0 >> 64) as u64)
}

#[inline]
fn prefetch_task<O: Owner>(key: &Key<O>) {
    match &key.1 {
        Held::Here(entry) => entry.address().prefetch(),
        Held::In(_, address) => address.prefetch(),
    }
}

/// What a key led to: the deadline that it was made for, and the entry unless that has been removed.
/// The task may have been moved later since.
pub(super) type Popped<O> = (Nanos, Option<Entry<O>>);

pub(super) struct Expiring<O: Owner> {
    keys: Runs<Key<O>>,
    /// The keys from before a sweep began, which it has yet to get to.
    unswept: Runs<Key<O>>,
    spares: Spares<Key<O>>,
    /// The next cell to fill.
    open: Option<CellId>,
}

impl<O: Owner> Expiring<O> {
    /// It holds `preallocate` entries without calling the allocator.
    pub(super) fn new(preallocate: usize) -> Result<Self, OutOfMemory> {
        let filler = || Ranked(0, Held::In(Location::NOWHERE.into(), Address::default()));
        // Half of the keys may be stale, and a sweep copies the rest.
        let keys = match preallocate {
            0 => 0,
            _ => preallocate.saturating_add(MIN_STALE_KEYS).saturating_mul(4),
        };
        let mut spares = Spares::new(keys, filler)?;
        Ok(Self {
            keys: Runs::new(&mut spares),
            unswept: Runs::new(&mut spares),
            spares,
            open: None,
        })
    }

    #[inline]
    fn is_unswept_first(&self) -> bool {
        (self.unswept.peek()).is_some_and(|old| self.keys.peek().is_none_or(|new| old < new))
    }

    #[inline]
    fn first(&self) -> Option<&Key<O>> {
        match self.is_sweeping() && self.is_unswept_first() {
            true => self.unswept.peek(),
            false => self.keys.peek(),
        }
    }

    /// No entry here is due earlier.
    #[inline]
    pub(super) fn earliest(&self) -> Nanos {
        self.first().map_or(Nanos::NEVER, deadline_of)
    }

    /// Returns how many keys that made it sort.
    #[inline]
    pub(super) fn push(&mut self, arena: &Arena<O>, entry: Entry<O>, deadline: Nanos) -> usize {
        let rank = u128::from(deadline.get()) << 64 | u128::from(entry.id().get());
        let held = match entry.is_unique() {
            true => Held::Here(entry),
            false => {
                let address = entry.address();
                Held::In(self.put_in_cell(arena, entry), address)
            }
        };
        self.keys.push(Ranked(rank, held), &mut self.spares)
    }

    fn put_in_cell(&mut self, arena: &Arena<O>, entry: Entry<O>) -> CellId {
        let cell = self.open.unwrap_or_else(|| {
            let chunk = arena.allocate();
            arena.owned(chunk).set_home(Home::Expiring);
            CellId { chunk, index: 0 }
        });
        let index = cell.index + 1;
        self.open = (usize::from(index) < CELLS).then_some(CellId { index, ..cell });
        let chunk = arena.owned(cell.chunk);
        chunk.keys.store(chunk.keys.load(Relaxed) + 1, Relaxed);
        chunk.unseal_with(cell, entry);
        cell
    }

    /// Takes the first key, if its deadline is before `limit`.
    #[inline]
    pub(super) fn pop(&mut self, arena: &Arena<O>, limit: Nanos) -> Option<Popped<O>> {
        let runs = match self.is_sweeping() && self.is_unswept_first() {
            true => &mut self.unswept,
            false => &mut self.keys,
        };
        let key = runs.pop_if(
            &mut self.spares,
            |key| deadline_of(key) < limit,
            prefetch_task,
        )?;
        Some(self.redeem(arena, key))
    }

    /// Takes the next key of the sweep.
    pub(super) fn pop_unswept(&mut self, arena: &Arena<O>) -> Option<Popped<O>> {
        let key = self
            .unswept
            .pop_if(&mut self.spares, |_| true, prefetch_task)?;
        Some(self.redeem(arena, key))
    }

    /// Whether the entry of the first key has been removed.
    pub(super) fn is_first_stale(&self, arena: &Arena<O>) -> bool {
        matches!(self.first(), Some(Ranked(_, Held::In(cell, _)))
            if arena.owned(cell.chunk).is_cell_empty(cell.index))
    }

    /// Whether the `holes`, or the keys that have left their runs mostly empty, pay for a sweep.
    pub(super) fn wants_sweep(&self, holes: &AtomicUsize) -> bool {
        let keys = self.keys.len();
        !self.is_sweeping()
            && (holes.load(Relaxed) >= MIN_STALE_KEYS.max(keys / 2)
                || self.keys.capacity() > 4 * (keys + MIN_STALE_KEYS))
    }

    /// The sweep goes on with [`Self::pop_unswept`], for as long as [`Self::is_sweeping`].
    pub(super) fn begin_sweep(&mut self, holes: &AtomicUsize) {
        holes.store(0, Relaxed);
        self.unswept.append(&mut self.keys, &mut self.spares);
    }

    #[inline]
    pub(super) fn is_sweeping(&self) -> bool {
        self.unswept.len() > 0
    }

    #[inline]
    fn redeem(&mut self, arena: &Arena<O>, key: Key<O>) -> Popped<O> {
        let deadline = deadline_of(&key);
        let entry = match key.1 {
            Held::Here(entry) => Some(entry),
            Held::In(cell, _) => self.take_from_cell(arena, cell),
        };
        (deadline, entry)
    }

    /// Seals the cell, and lets its chunk go if no other key names that.
    fn take_from_cell(&mut self, arena: &Arena<O>, cell: CellId) -> Option<Entry<O>> {
        let chunk = arena.owned(cell.chunk);
        let entry = chunk.seal(cell.index);
        let keys = chunk.keys.load(Relaxed) - 1;
        chunk.keys.store(keys, Relaxed);
        match &mut self.open {
            _ if keys > 0 => {}
            Some(open) if open.chunk == cell.chunk => open.index = 0,
            _ => {
                chunk.set_home(Home::None);
                arena.recycle(cell.chunk);
            }
        }
        entry
    }
}
