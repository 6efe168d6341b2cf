//! The run queue: due tasks, in lanes that are each first in, first out.
//!
//! A pool uses one lane for each priority. A host without threads is not always there to release a
//! task when it comes due, so it keeps those from the wheel in a second set of lanes, and merges the
//! two by time. Async timers have a lane to themselves.
//!
//! A lane is an MPMC queue, which can be neither looked into nor pushed at its head. Whoever has to
//! look takes a lock, pops, and leaves what it does not want in a buffer that comes before the queue.

use std::array;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Priority, Threads};
use crate::clock::Nanos;
use crate::task::Kind;
use crate::util::sync::{ArrayQueue, AtomicUsize, Mutex, MutexGuard, SegQueue, lock};
use crate::util::{OutOfMemory, meter};

const LANES: usize = 7;
/// Room for this many entries is kept in a buffer that has emptied.
const KEPT_ROOM: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// Every task of a pool, and those that were due when they were submitted to another host.
    Main(Priority),
    /// The tasks that a host without threads has released from the wheel.
    Released(Priority),
    Wakers,
}

impl Lane {
    #[inline]
    fn index(self) -> usize {
        match self {
            Self::Main(priority) => priority as usize,
            Self::Released(priority) => 3 + priority as usize,
            Self::Wakers => 6,
        }
    }
}

pub(super) struct Queued {
    pub(super) entry: Entry,
    /// When it came due, or was submitted if that was later.
    pub(super) since: Nanos,
}

/// A `SegQueue` allocates for every 31 pushes, so a scheduler that preallocates has a ring in front.
/// The ring is passed over while anything is in the list, which keeps the order.
#[derive(Default)]
struct Fifo {
    ring: Option<Box<ArrayQueue<Queued>>>,
    list: SegQueue<Queued>,
    /// How many entries the lane's buffer has.
    buffered: AtomicUsize,
}

impl Fifo {
    #[inline]
    fn push(&self, queued: Queued) {
        let overflow = match &self.ring {
            Some(ring) if self.list.is_empty() => ring.push(queued).err(),
            _ => Some(queued),
        };
        overflow
            .into_iter()
            .for_each(|queued| self.list.push(queued));
    }

    #[inline]
    fn pop(&self) -> Option<Queued> {
        let Some(ring) = &self.ring else {
            return self.list.pop();
        };
        // The ring may fill between the two, but not for a consumer that promises an order: under the
        // lock, that has seen an entry in one of them before it pops.
        ring.pop().or_else(|| self.list.pop())
    }

    fn len(&self) -> usize {
        self.list.len() + self.ring.as_ref().map_or(0, |ring| ring.len())
    }

    #[inline]
    fn is_empty(&self) -> bool {
        let is_ring_empty = self.ring.as_ref().is_none_or(|ring| ring.is_empty());
        is_ring_empty && self.list.is_empty() && self.buffered.load(Relaxed) == 0
    }
}

/// The head of a lane.
#[derive(Default)]
struct Buffer {
    /// Recurring tasks that a search for a one-shot has passed, so that no search passes them again.
    passed: VecDeque<Queued>,
    rest: VecDeque<Queued>,
}

pub(crate) struct RunQueue {
    fifos: [Fifo; LANES],
    buffers: Mutex<[Buffer; LANES]>,
}

impl RunQueue {
    pub(super) fn new(threads: Threads, preallocate: usize) -> Result<Self, OutOfMemory> {
        let mut fifos: [Fifo; LANES] = array::from_fn(|_| Fifo::default());
        let mut buffers: [Buffer; LANES] = Default::default();
        let released = Priority::DESCENDING.map(Lane::Released).into_iter();
        let lanes = (Priority::DESCENDING.map(Lane::Main).into_iter())
            .chain(released.filter(|_| threads == Threads::Borrowed))
            .chain([Lane::Wakers]);
        for lane in lanes.filter(|_| preallocate > 0).map(Lane::index) {
            // `ArrayQueue::new` aborts if there is no memory, so ask for as much first.
            Vec::<(usize, Queued)>::new().try_reserve_exact(preallocate)?;
            fifos[lane].ring = Some(Box::new(ArrayQueue::new(preallocate)));
            buffers[lane].passed.reserve(KEPT_ROOM);
            buffers[lane].rest.reserve(KEPT_ROOM);
        }
        let buffers = Mutex::new(buffers);
        Ok(Self { fifos, buffers })
    }

    #[inline]
    pub(super) fn push(&self, lane: Lane, entry: Entry, since: Nanos) {
        self.fifos[lane.index()].push(Queued { entry, since });
    }

    /// For one of several consumers. It may overtake entries that are being looked at just then.
    #[inline]
    pub(super) fn pop(&self, lane: Lane) -> Option<Entry> {
        let fifo = &self.fifos[lane.index()];
        match fifo.buffered.load(Relaxed) {
            0 => fifo.pop().map(|queued| queued.entry),
            _ => self.lock().pop(lane),
        }
    }

    #[inline]
    pub(super) fn is_lane_empty(&self, lane: Lane) -> bool {
        self.fifos[lane.index()].is_empty()
    }

    /// For a pool's worker: the first task of the highest priority, down to `lowest`.
    #[inline]
    pub(crate) fn pop_task(&self, lowest: Priority) -> Option<Entry> {
        let lanes = Priority::DESCENDING
            .into_iter()
            .filter(|&priority| priority >= lowest);
        // Looking is cheaper than a pop that finds nothing, and the other two are as a rule empty.
        let may_have =
            |&priority: &Priority| priority == Priority::Normal || self.has_task(priority);
        lanes
            .filter(may_have)
            .find_map(|priority| self.pop(Lane::Main(priority)))
    }

    /// The same for a pool's only worker, which promises an order.
    pub(crate) fn pop_task_in_order(&self) -> Option<Entry> {
        let mut locked = self.lock();
        let lanes = Priority::DESCENDING
            .into_iter()
            .filter(|&priority| self.has_task(priority));
        lanes
            .into_iter()
            .find_map(|priority| locked.pop(Lane::Main(priority)))
    }

    /// Whether a pool has a task of this priority.
    #[inline]
    pub(crate) fn has_task(&self, priority: Priority) -> bool {
        !self.is_lane_empty(Lane::Main(priority))
    }

    pub(crate) fn has_any_task(&self) -> bool {
        let of_tasks = &self.fifos[..Lane::Wakers.index()];
        of_tasks.iter().any(|fifo| !fifo.is_empty())
    }

    /// How many entries there are, stale ones included, apart from those of async timers.
    pub(super) fn task_count(&self) -> usize {
        let of_tasks = self.fifos[..Lane::Wakers.index()].iter();
        (of_tasks.map(|fifo| fifo.len() + fifo.buffered.load(Relaxed))).sum()
    }

    pub(crate) fn has_waker(&self) -> bool {
        !self.is_lane_empty(Lane::Wakers)
    }

    /// A worker may find a lane empty while the guard has its entry in hand. So whoever locks and is
    /// not a consumer announces the queue again afterwards.
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked {
            fifos: &self.fifos,
            buffers: lock(&self.buffers),
        }
    }
}

/// The run queue, open to being looked into.
pub(super) struct Locked<'a> {
    fifos: &'a [Fifo; LANES],
    buffers: MutexGuard<'a, [Buffer; LANES]>,
}

impl Locked<'_> {
    pub(super) fn pop(&mut self, lane: Lane) -> Option<Entry> {
        let Buffer { passed, rest } = &mut self.buffers[lane.index()];
        let Some(queued) = passed.pop_front().or_else(|| rest.pop_front()) else {
            return self.fifos[lane.index()].pop().map(|queued| queued.entry);
        };
        self.publish(lane.index());
        Some(queued.entry)
    }

    #[inline]
    pub(super) fn front(&mut self, lane: Lane) -> Option<&Queued> {
        match self.fifos[lane.index()].is_empty() {
            true => None,
            false => self.buffer_front(lane),
        }
    }

    #[inline(never)]
    fn buffer_front(&mut self, lane: Lane) -> Option<&Queued> {
        if self.buffers[lane.index()].passed.is_empty() {
            self.fill_rest(lane.index());
        }
        let Buffer { passed, rest } = &self.buffers[lane.index()];
        passed.front().or(rest.front())
    }

    /// The first entry of `lane` that is a one-shot's.
    pub(super) fn first_one_shot(&mut self, lane: Lane) -> Option<&Queued> {
        // Bounded, because recurring tasks may be pushed as fast as this passes them.
        for _ in 0..self.buffers[lane.index()].rest.len() + self.fifos[lane.index()].len() {
            meter::count(1);
            self.fill_rest(lane.index());
            let Buffer { passed, rest } = &mut self.buffers[lane.index()];
            if rest.front()?.entry.kind() == Kind::Once {
                return self.buffers[lane.index()].rest.front();
            }
            passed.extend(rest.pop_front());
        }
        None
    }

    /// Takes the entry that [`first_one_shot`](Self::first_one_shot) has just found.
    pub(super) fn take_one_shot(&mut self, lane: Lane) -> Option<Entry> {
        let queued = self.buffers[lane.index()].rest.pop_front()?;
        self.publish(lane.index());
        Some(queued.entry)
    }

    /// Shows `keep` the entries that are here now, and takes out those that it does not want.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let mut taken = Vec::new();
        for (index, fifo) in self.fifos.iter().enumerate() {
            let Buffer { passed, rest } = &mut self.buffers[index];
            rest.extend(std::iter::from_fn(|| fifo.pop()).take(fifo.len()));
            for part in [passed, rest] {
                for _ in 0..part.len() {
                    match part.pop_front() {
                        Some(queued) if keep(&queued.entry) => part.push_back(queued),
                        unwanted => taken.extend(unwanted.map(|queued| queued.entry)),
                    }
                }
            }
            self.publish(index);
        }
        taken
    }

    fn fill_rest(&mut self, index: usize) {
        if self.buffers[index].rest.is_empty() {
            if let Some(queued) = self.fifos[index].pop() {
                self.buffers[index].rest.push_back(queued);
            }
            self.publish(index);
        }
    }

    /// Tells the consumers that do not lock how many entries the buffer has.
    fn publish(&mut self, index: usize) {
        let Buffer { passed, rest } = &mut self.buffers[index];
        let buffered = passed.len() + rest.len();
        if buffered != self.fifos[index].buffered.load(Relaxed) {
            self.fifos[index].buffered.store(buffered, Relaxed);
        }
        for part in [passed, rest] {
            if part.capacity() > KEPT_ROOM.max(4 * part.len()) {
                part.shrink_to(KEPT_ROOM.max(2 * part.len()));
            }
        }
    }
}
