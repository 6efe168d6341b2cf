//! The head of a lane: the items that have been taken out of its MPMC queue to be looked at.
//!
//! They stay in order, in blocks. A look takes one block, so none is long, and an [`Index`] of the
//! blocks spares a search the ones that cannot hold what it wants.

use std::collections::VecDeque;
use std::mem;

use super::{By, Item};
use crate::clock::Nanos;
use crate::task::Owner;
use crate::util::index::Index;
use crate::util::sync::scaled;

/// Looking at so many tasks takes a few microseconds.
pub(super) const BLOCK: usize = scaled(64, 2);

/// For each [`By`], a rank that no item of a block is before. It is not raised when an item leaves. A
/// search that finds it too low corrects it, so each item pays for a bounded number of looks.
pub(crate) type Bounds = [Nanos; By::ALL.len()];
/// Of a block that has not been looked at since an item was added.
pub(super) const UNKNOWN: Bounds = [Nanos::ZERO; By::ALL.len()];

/// Blocks are numbered from the front of the lane.
pub(super) type BlockId = u64;

pub(super) struct Backlog<O: Owner> {
    closed: Index<BlockId, VecDeque<Item<O>>, Nanos, { By::ALL.len() }>,
    /// The last block, which is not in the index. So a short backlog never allocates.
    open: VecDeque<Item<O>>,
    open_id: BlockId,
    open_bounds: Bounds,
    len: usize,
}

impl<O: Owner> Backlog<O> {
    pub(super) fn with_capacity(items: usize) -> Self {
        Self {
            closed: Index::default(),
            open: VecDeque::with_capacity(items.min(BLOCK)),
            open_id: 0,
            open_bounds: UNKNOWN,
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn last_block(&self) -> BlockId {
        self.open_id
    }

    pub(super) fn push(&mut self, item: Item<O>) {
        if self.open.len() >= BLOCK {
            let full = mem::replace(&mut self.open, VecDeque::with_capacity(BLOCK));
            self.closed.insert(self.open_id, self.open_bounds, full);
            self.open_id += 1;
        }
        self.open.push_back(item);
        (self.len, self.open_bounds) = (self.len + 1, UNKNOWN);
    }

    /// For an item that takes the place of one just popped, so that no block grows much.
    pub(super) fn push_front(&mut self, item: Item<O>) {
        let (id, block) = self.first_from(0);
        block.push_front(item);
        match self.closed.remove(id) {
            Some(block) => self.closed.insert(id, UNKNOWN, block),
            None => self.open_bounds = UNKNOWN,
        }
        self.len += 1;
    }

    /// The first block from `id` on, or else the last.
    #[inline]
    pub(super) fn first_from(&mut self, id: BlockId) -> (BlockId, &mut VecDeque<Item<O>>) {
        (self.closed.first_from(id)).unwrap_or((self.open_id, &mut self.open))
    }

    #[inline]
    pub(super) fn front(&mut self) -> Option<&Item<O>> {
        self.first_from(0).1.front()
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Item<O>> {
        let (id, block) = self.first_from(0);
        let item = block.pop_front()?;
        if block.is_empty() && id != self.open_id {
            self.closed.remove(id);
        }
        self.len -= 1;
        Some(item)
    }

    /// The block with the least bound, and that bound.
    pub(super) fn least(&self, by: By) -> (Nanos, BlockId) {
        let open = (self.open_bounds[by as usize], self.open_id);
        self.closed
            .least(by as usize)
            .map_or(open, |closed| closed.min(open))
    }

    /// Moves the items of a block that `take` wants to `taken`, and corrects the block's bounds. `take`
    /// is shown each with its ranks.
    pub(super) fn visit(
        &mut self,
        id: BlockId,
        mut take: impl FnMut(&Item<O>, Bounds) -> bool,
        taken: &mut Vec<Item<O>>,
    ) {
        let closed = self.closed.remove(id);
        let mut block = closed.unwrap_or_else(|| mem::take(&mut self.open));
        let mut bounds = By::ALL.map(|_| Nanos::NEVER);
        block.iter().for_each(Item::prefetch);
        for _ in 0..block.len() {
            let Some(item) = block.pop_front() else { break };
            let ranks = item.ranks();
            if take(&item, ranks) {
                self.len -= 1;
                taken.push(item);
            } else {
                bounds = By::ALL.map(|by| bounds[by as usize].min(ranks[by as usize]));
                block.push_back(item);
            }
        }
        if id == self.open_id {
            (self.open, self.open_bounds) = (block, bounds);
        } else if !block.is_empty() {
            block.shrink_to(2 * block.len());
            self.closed.insert(id, bounds, block);
        }
    }
}
