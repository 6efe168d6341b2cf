//! One first-in, first-out line of due tasks.
//!
//! Items are pushed to an MPMC queue, and as a rule workers pop them from there with no lock. But that
//! queue cannot be looked into. So whoever has to look takes the lane's lock, and moves items from
//! the queue to a [`Backlog`], which comes before the queue.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::backlog::{BLOCK, Backlog, BlockId, Bounds, UNKNOWN};
use super::gate::Spent;
use super::item::Work;
use super::{By, Item, Other};
use crate::clock::Nanos;
use crate::task::{Entry, Owner, TaskRef};
use crate::util::OutOfMemory;
use crate::util::fair::FairMutex;
use crate::util::sync::{ArrayQueue, AtomicIsize, AtomicUsize, MutexGuard, SegQueue, fence};

/// A `SegQueue` allocates for every 31 pushes, so a scheduler that preallocates has a ring instead.
enum Mpmc<T> {
    List(SegQueue<T>),
    Ring(ArrayQueue<T>),
}

macro_rules! either {
    ($queue:expr, $method:ident) => {
        match $queue {
            Mpmc::List(list) => list.$method(),
            Mpmc::Ring(ring) => ring.$method(),
        }
    };
}

struct Head<O: Owner> {
    backlog: Backlog<O>,
    /// Where the sweep for dead items goes on.
    swept: BlockId,
}

/// Whether so many of a lane's items are dead that it should be swept.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Sweep {
    Wanted,
    NotNeeded,
}

/// How threads get at a lane's MPMC queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// With no lock. A pop then spins or yields behind a push that was preempted.
    Shared,
    /// Under the lane's lock, so that a thread which has to wait sleeps.
    Exclusive,
}

pub(crate) struct Lane<O: Owner> {
    queue: Mpmc<Item<O>>,
    access: Access,
    head: FairMutex<Head<O>>,
    /// At least the backlog's length, and exactly that while the lock is free.
    backlog_len: AtomicUsize,
    /// Items whose tickets have been taken back. It is briefly negative if a pop beats the count.
    dead: AtomicIsize,
    /// So many dead items are never worth a sweep.
    min_dead: usize,
}

impl<O: Owner> Lane<O> {
    /// A lane that holds `preallocate` items without calling the allocator.
    pub(super) fn new(
        preallocate: usize,
        min_dead: usize,
        access: Access,
    ) -> Result<Self, OutOfMemory> {
        // `ArrayQueue::new` aborts if there is no memory, so ask for as much first.
        Vec::<(usize, Item<O>)>::new().try_reserve_exact(preallocate)?;
        let mut lane = Self::growing(min_dead, access);
        if preallocate > 0 {
            lane.queue = Mpmc::Ring(ArrayQueue::new(preallocate));
            lane.head.lock().backlog = Backlog::with_capacity(preallocate);
            // Sweeping allocates, and would give no preallocated memory back.
            lane.min_dead = min_dead.max(preallocate);
        }
        Ok(lane)
    }

    /// A lane that allocates as it needs to.
    pub(super) fn growing(min_dead: usize, access: Access) -> Self {
        Self {
            queue: Mpmc::List(SegQueue::default()),
            access,
            head: FairMutex::new(Head {
                backlog: Backlog::with_capacity(0),
                swept: 0,
            }),
            backlog_len: AtomicUsize::new(0),
            dead: AtomicIsize::new(0),
            min_dead,
        }
    }

    #[inline]
    fn try_push(&self, item: Item<O>) -> Result<(), Item<O>> {
        match &self.queue {
            Mpmc::List(list) => list.push(item),
            Mpmc::Ring(ring) => ring.push(item)?,
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn push(&self, item: Item<O>) {
        match (&self.queue, self.access) {
            (Mpmc::List(list), Access::Shared) => list.push(item),
            _ => self.push_or_lock(item),
        }
    }

    fn push_or_lock(&self, item: Item<O>) {
        let refused = match self.access {
            Access::Shared => self.try_push(item).err(),
            Access::Exclusive => Some(item),
        };
        if let Some(item) = refused {
            self.lock().push(item);
        }
    }

    /// Puts an item ahead of those in the MPMC queue. It waits for other threads only by sleeping.
    pub(crate) fn push_ahead(&self, item: Item<O>) {
        self.lock().head.backlog.push(item);
    }

    /// Puts an item before all the others. It too waits only by sleeping.
    pub(crate) fn push_front(&self, item: Item<O>) {
        self.lock().head.backlog.push_front(item);
    }

    /// For one of several consumers. It may overtake items that are being looked at just then.
    #[inline]
    pub(crate) fn pop(&self) -> Option<Item<O>> {
        match self.backlog_len.load(Relaxed) {
            0 if self.access == Access::Shared => either!(&self.queue, pop),
            _ => self.lock().pop(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        either!(&self.queue, is_empty) && {
            // With the fence in `Locked::fill`: an item that has left the queue is counted here.
            fence(Acquire);
            // Acquire, with the drop of a `Locked`: what its holder did with an item is over.
            self.backlog_len.load(Acquire) == 0
        }
    }

    /// How many items there are, dead ones included. It is too high while the lane is being looked at.
    pub(super) fn len(&self) -> usize {
        let queued = either!(&self.queue, len);
        // As in `is_empty`.
        fence(Acquire);
        queued + self.backlog_len.load(Relaxed)
    }

    pub(super) fn live(&self) -> usize {
        (self.len()).saturating_add_signed(-self.dead.load(Relaxed).max(0))
    }

    /// The entry of an item that has left this lane.
    #[inline]
    pub(crate) fn redeem(&self, item: Item<O>) -> Result<Entry<O>, Other<O>> {
        let dead = match item.work {
            Work::Task(ticket, task) => match task.redeem(ticket) {
                Ok(entry) => return Ok(entry),
                Err(task) => Other::Dead(task),
            },
            Work::Turn(priority, gate) => match gate.spend(priority) {
                Spent::Entered => return Err(Other::Entered(gate, priority)),
                Spent::Full => return Err(Other::Wasted(gate)),
                Spent::Closed => Other::DeadTurn,
            },
        };
        self.dead.fetch_sub(1, Relaxed);
        Err(dead)
    }

    /// Counts an item whose ticket the caller has taken back, or whose gate it has closed.
    pub(crate) fn note_dead(&self) -> Sweep {
        self.dead.fetch_add(1, Relaxed);
        self.wants_sweep()
    }

    /// Sweeping at half makes the cancels pay for it.
    #[inline]
    pub(crate) fn wants_sweep(&self) -> Sweep {
        let dead = self.dead.load(Relaxed).max(0) as usize;
        match dead > self.min_dead && dead > self.len() / 2 {
            true => Sweep::Wanted,
            false => Sweep::NotNeeded,
        }
    }

    /// Drops the dead items of one block. Successive calls go round the lane.
    pub(crate) fn sweep(&self) {
        let mut dead = Vec::new();
        let mut locked = self.lock_in_turn();
        let from = locked.head.swept;
        if from >= locked.head.backlog.last_block() {
            locked.fill(BLOCK);
        }
        let (id, _) = locked.head.backlog.first_from(from);
        (locked.head.backlog).visit(id, |item, _| item.is_dead(), &mut dead);
        locked.head.swept = match id < locked.head.backlog.last_block() {
            true => id + 1,
            false if either!(&self.queue, is_empty) => 0,
            false => id,
        };
        drop(locked);
        self.dead.fetch_sub(dead.len() as isize, Relaxed);
    }

    /// Shows `visit` the task of each live item that is here now, with the lock free.
    pub(crate) fn walk(&self, mut visit: impl FnMut(TaskRef<O>)) {
        if self.is_empty() {
            return;
        }
        for _ in 0..either!(&self.queue, len).div_ceil(BLOCK) {
            self.lock_in_turn().fill(BLOCK);
        }
        let (mut from, last) = (0, self.lock().head.backlog.last_block());
        let mut tasks = Vec::new();
        while from <= last {
            let mut locked = self.lock_in_turn();
            let (id, block) = locked.head.backlog.first_from(from);
            block.iter().for_each(Item::prefetch);
            tasks.extend(block.iter().filter_map(Item::live_task).cloned());
            drop(locked);
            tasks.drain(..).for_each(&mut visit);
            from = id + 1;
        }
    }

    /// One step of a search: shows `take` the ranks in a block or two that may hold one before `limit`,
    /// and moves the items that it wants to `taken`. It may lower the limit.
    ///
    /// Returns ranks that none of the other items is before, apart from those pushed meanwhile.
    pub(crate) fn look(
        &self,
        by: By,
        limit: &Cell<Nanos>,
        mut take: impl FnMut(Nanos) -> bool,
        taken: &mut Vec<Item<O>>,
    ) -> Bounds {
        if self.is_empty() {
            return By::ALL.map(|_| Nanos::NEVER);
        }
        let mut locked = self.lock_in_turn();
        let has_seen_queue =
            locked.head.backlog.least(by).0 >= limit.get() && locked.fill(BLOCK) < BLOCK;
        let backlog = &mut locked.head.backlog;
        // What was moved just now is in two blocks at most.
        for _ in 0..2 {
            let (bound, id) = backlog.least(by);
            if bound < limit.get() {
                backlog.visit(id, |_, ranks| take(ranks[by as usize]), taken);
            }
        }
        match has_seen_queue {
            true => By::ALL.map(|by| backlog.least(by).0),
            false => UNKNOWN,
        }
    }

    /// Looks until `take` wants an item, or none is left before `limit`. A look outruns the pushes,
    /// since those have a task to make.
    fn search(
        &self,
        by: By,
        limit: &Cell<Nanos>,
        mut take: impl FnMut(Nanos) -> bool,
    ) -> Vec<Item<O>> {
        let mut taken = Vec::new();
        while self.look(by, limit, &mut take, &mut taken)[by as usize] < limit.get()
            && taken.is_empty()
        {}
        taken
    }

    /// The least rank of an item, if that is before `limit`, and otherwise `limit`.
    pub(crate) fn least(&self, by: By, limit: Nanos) -> Nanos {
        let limit = Cell::new(limit);
        let note = |rank: Nanos| limit.set(limit.get().min(rank));
        // As a rule the first is the least, and then no block has to be looked at again.
        if !self.is_empty() {
            (self.lock().front()).inspect(|first| note(first.ranks()[by as usize]));
        }
        self.search(by, &limit, |rank| {
            note(rank);
            false
        });
        limit.get()
    }

    /// Whether a live item has a deadline before `limit`.
    #[cold]
    pub(crate) fn has_any_before(&self, limit: Nanos) -> bool {
        self.least(By::Start, limit) < limit
    }

    /// Pops the first item, unless it is live and not due before `limit`. Then it takes one that is:
    /// a task that was queued after its deadline may stand behind tasks with later ones.
    #[cold]
    pub(crate) fn pop_before(&self, limit: Nanos) -> Option<Item<O>> {
        let mut locked = self.lock();
        let deadline = locked.front()?.ranks()[By::Start as usize];
        if deadline < limit || deadline.is_never() {
            return locked.pop();
        }
        drop(locked);
        self.take_first(By::Start, limit)
    }

    /// Takes the first item that a search by `by` finds before `limit`.
    pub(crate) fn take_first(&self, by: By, limit: Nanos) -> Option<Item<O>> {
        let mut is_first = true;
        let take = |rank| rank < limit && mem::take(&mut is_first);
        self.search(by, &Cell::new(limit), take).pop()
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, O> {
        let head = self.head.lock();
        Locked { lane: self, head }
    }

    fn lock_in_turn(&self) -> Locked<'_, O> {
        let head = self.head.lock_in_turn();
        Locked { lane: self, head }
    }
}

/// A lane that is open to being looked into. It is not found empty for an item that the holder has
/// popped, until the holder lets go.
pub(crate) struct Locked<'a, O: Owner> {
    lane: &'a Lane<O>,
    head: MutexGuard<'a, Head<O>>,
}

impl<O: Owner> Locked<'_, O> {
    /// Moves up to `most` items from the queue to the backlog, and returns how many it moved.
    fn fill(&mut self, most: usize) -> usize {
        let (lane, before) = (self.lane, self.head.backlog.len());
        lane.backlog_len.store(before + most, Relaxed);
        // With the fence in `Lane::is_empty`, so that no worker sleeps while an item is in transit.
        fence(Release);
        let items = std::iter::from_fn(|| either!(&lane.queue, pop));
        (items.take(most)).for_each(|item| self.head.backlog.push(item));
        self.head.backlog.len() - before
    }

    /// A full ring is emptied from its front, so that it is in use again as soon as the spike is over.
    fn push(&mut self, mut item: Item<O>) {
        while let Err(refused) = self.lane.try_push(item) {
            item = refused;
            self.fill(BLOCK);
        }
    }

    #[inline]
    pub(crate) fn front(&mut self) -> Option<&Item<O>> {
        if self.head.backlog.len() == 0 {
            self.fill(1);
        }
        self.head.backlog.front()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Item<O>> {
        match self.head.backlog.len() {
            0 => either!(&self.lane.queue, pop),
            _ => self.head.backlog.pop(),
        }
    }
}

impl<O: Owner> Drop for Locked<'_, O> {
    #[inline]
    fn drop(&mut self) {
        // Release: see `Lane::is_empty`.
        (self.lane.backlog_len).store(self.head.backlog.len(), Release);
    }
}
