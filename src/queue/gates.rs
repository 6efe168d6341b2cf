//! Finds the gate that holds the most overdue task, or the first to expire, however many there are.
//!
//! Each gate's lane is listed with bounds that none of its items is before. Tasks come due more or less
//! in order, so a push seldom has to lower them. A search that finds them too low raises them:
//!
//! ```text
//!     pusher:    push the item                fence    if it is before the bounds: lower them
//!     searcher:  raise the bounds to never    fence    look through the lane, and lower them again
//! ```

use std::array;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::backlog::Bounds;
use super::gate::Gate;
use super::{By, Item, Priority};
use crate::clock::Nanos;
use crate::task::{Owner, TaskId};
use crate::util::fair::FairMutex;
use crate::util::index::Index;
use crate::util::sync::{Arc, fence};

const NEVER: Bounds = [Nanos::NEVER; By::ALL.len()];

/// The gates at which tasks of one priority may be waiting.
pub(crate) struct Gates<O: Owner> {
    priority: Priority,
    /// It is held for one update at a time, and no other lock is taken under it.
    index: FairMutex<Index<TaskId, Arc<Gate<O>>, Nanos, { By::ALL.len() }>>,
    /// One search at a time raises bounds.
    searching: FairMutex<()>,
}

fn min(left: Bounds, right: Bounds) -> Bounds {
    array::from_fn(|by| left[by].min(right[by]))
}

impl<O: Owner> Gates<O> {
    pub(super) fn new(priority: Priority) -> Self {
        Self {
            priority,
            index: FairMutex::default(),
            searching: FairMutex::default(),
        }
    }

    /// Lists an item with these ranks. The caller has fenced since it pushed that.
    pub(crate) fn note(&self, gate: &Arc<Gate<O>>, ranks: Bounds) {
        let mut bounds = ranks.iter().zip(&gate.line(self.priority).listed);
        if bounds.any(|(&rank, listed)| !rank.is_never() && rank < listed.load(Relaxed)) {
            self.lower(gate, ranks, |in_index| in_index);
        }
    }

    /// Lowers the lane's own copy of its bounds. The index gets that, or what `keep` leaves of its own.
    fn lower(&self, gate: &Arc<Gate<O>>, to: Bounds, keep: impl FnOnce(Bounds) -> Bounds) {
        let (line, mut index) = (gate.line(self.priority), self.index.lock());
        let bounds = min(line.listed(), to);
        (line.listed.iter().zip(bounds)).for_each(|(listed, bound)| listed.store(bound, Relaxed));
        let bounds = min(bounds, keep(index.bounds(gate.id).unwrap_or(NEVER)));
        // Under the lock, which `remove` takes after the gate has been closed.
        match bounds == NEVER || gate.is_closed() {
            true => drop(index.remove(gate.id)),
            false => index.insert(gate.id, bounds, gate.clone()),
        }
    }

    /// Forgets a gate that has been closed.
    pub(crate) fn remove(&self, gate: &Gate<O>) {
        self.index.lock().remove(gate.id);
    }

    /// A rank that no listed item is before.
    pub(crate) fn least(&self, by: By) -> Nanos {
        (self.index.lock().least(by as usize)).map_or(Nanos::NEVER, |(bound, _)| bound)
    }

    /// One step of a search, as in [`Lane::look`](super::Lane::look). Returns the gate that it looked
    /// at, or `None` if no item is before `limit`.
    pub(crate) fn look(
        &self,
        by: By,
        limit: &Cell<Nanos>,
        take: impl FnMut(Nanos) -> bool,
        taken: &mut Vec<Item<O>>,
    ) -> Option<Arc<Gate<O>>> {
        let _searching = self.searching.lock_in_turn();
        let mut index = self.index.lock_in_turn();
        let (_, id) = (index.least(by as usize)).filter(|&(bound, _)| bound < limit.get())?;
        let gate = index.first_from(id)?.1.clone();
        let line = gate.line(self.priority);
        (line.listed.iter()).for_each(|bound| bound.store(Nanos::NEVER, Relaxed));
        drop(index);
        // With the fence of a pusher: see the module's protocol.
        fence(SeqCst);
        self.lower(&gate, line.lane.look(by, limit, take, taken), |_| NEVER);
        Some(gate)
    }

    /// The least rank of any item, if that is before `limit`, and the gate that it is at.
    pub(crate) fn first(&self, by: By, limit: Nanos) -> Option<(Nanos, Arc<Gate<O>>)> {
        let (limit, mut first) = (Cell::new(limit), None);
        loop {
            let before = limit.get();
            let note = |rank: Nanos| {
                limit.set(limit.get().min(rank));
                false
            };
            match self.look(by, &limit, note, &mut Vec::new()) {
                Some(gate) if limit.get() < before => first = Some((limit.get(), gate)),
                Some(_) => {}
                None => return first,
            }
        }
    }
}
