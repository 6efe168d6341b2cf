//! Limits how many runs of a group are in progress at once, without holding a worker.
//!
//! The group's due tasks wait in lanes of its own, and the workers' queue carries *turns* for it. A
//! turn is only an invitation: the worker that pops it takes one of the gate's *slots*, if one is free,
//! and then the gate's first item. A gate inside another puts its turns in that one's lanes.
//!
//! The slots and the turns are counted in one word, so a push takes no lock and may be made while the
//! wheel is held. No turn is lost, because every change is followed by a fence and an [`Gate::issue`]:
//!
//! ```text
//!     pusher:  push an item                     fence    issue the turns that are missing
//!     worker:  spend a turn, or free a slot     fence    issue the turns that are missing
//! ```
//!
//! The last of those fences sees every item and every slot. The models are in
//! `loom-tests/models/gates.rs`.

use std::iter;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::backlog::Bounds;
use super::{Access, By, Item, Lane, Priority, Tier};
use crate::clock::{AtomicNanos, Nanos};
use crate::task::{Owner, TaskId};
use crate::util::once_box::OnceBox;
use crate::util::sync::{Arc, AtomicU64, Update, scaled};

/// So many dead items may wait in each of a gate's lanes. It is few, since there may be many gates.
const MIN_DEAD: usize = scaled(16, 1);
/// The width of each count in the state. It holds more runs than a pool can have threads.
const BITS: u32 = 15;
const MOST: usize = (1 << BITS) - 1;

/// How many turns there are of each priority.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[must_use = "turns that are counted must be put in a lane"]
pub(crate) struct Turns([usize; 3]);

impl Turns {
    /// The highest priority first.
    #[inline]
    pub(crate) fn each(mut self) -> impl Iterator<Item = Priority> {
        iter::from_fn(move || {
            let has_turn = |&priority: &Priority| self.0[priority as usize] > 0;
            let priority = Priority::DESCENDING.into_iter().find(has_turn)?;
            self.0[priority as usize] -= 1;
            Some(priority)
        })
    }
}

/// From the low bits up: the turns of each priority that are in a lane, the slots that are taken, and
/// in the top bit whether the gate is closed.
#[derive(Clone, Copy)]
struct State(u64);

impl State {
    const SLOT: u64 = 1 << (3 * BITS);
    const CLOSED: u64 = 1 << 63;

    #[inline]
    fn turn(priority: Priority) -> u64 {
        1 << (priority as u32 * BITS)
    }

    #[inline]
    fn turns(self, priority: Priority) -> usize {
        (self.0 >> (priority as u32 * BITS)) as usize & MOST
    }

    fn running(self) -> usize {
        ((self.0 & !Self::CLOSED) / Self::SLOT) as usize
    }

    fn is_closed(self) -> bool {
        self.0 >= Self::CLOSED
    }
}

/// What a turn came to.
#[must_use = "a slot that is taken must be freed"]
pub(crate) enum Spent {
    Entered,
    /// Every slot is taken, and the first to be freed brings a new turn.
    Full,
    /// The turn was dead.
    Closed,
}

/// The tasks of one priority that wait at a gate.
pub(crate) struct Line<O: Owner> {
    pub(crate) lane: Lane<O>,
    /// The bounds that [`Gates`](super::Gates) has for the lane, to be read without its lock.
    pub(super) listed: [AtomicNanos; By::ALL.len()],
    /// The earliest deadline in the lane. It is kept only on a virtual clock: see [`By::Start`].
    pub(crate) earliest: AtomicNanos,
}

impl<O: Owner> Line<O> {
    /// Brings `earliest` up to date after items have left. It takes the lane's lock.
    pub(crate) fn update_earliest(&self) {
        (self.earliest).store(self.lane.least(By::Start, Nanos::NEVER), Relaxed);
    }

    pub(super) fn listed(&self) -> Bounds {
        self.listed.each_ref().map(|bound| bound.load(Relaxed))
    }
}

pub(crate) struct Gate<O: Owner> {
    pub(crate) id: TaskId,
    limit: usize,
    state: AtomicU64,
    /// Each is made at its first use, since a lane is large.
    lines: [OnceBox<Line<O>>; 3],
    urgent: Access,
    /// The nearest gate around this one.
    pub(crate) outer: Option<Arc<Self>>,
}

impl<O: Owner> Gate<O> {
    pub(super) fn new(id: TaskId, limit: usize, urgent: Access, outer: Option<Arc<Self>>) -> Self {
        Self {
            id,
            limit: limit.min(MOST),
            state: AtomicU64::new(0),
            lines: Default::default(),
            urgent,
            outer,
        }
    }

    /// This gate and those around it, innermost first.
    pub(crate) fn chain(this: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(this), |gate| gate.outer.as_ref())
    }

    pub(crate) fn is_serial(&self) -> bool {
        self.limit == 1
    }

    pub(crate) fn is_closed(&self) -> bool {
        State(self.state.load(Relaxed)).is_closed()
    }

    pub(crate) fn line(&self, priority: Priority) -> &Line<O> {
        self.lines[priority as usize].get_or_init(|| {
            let access = match Tier::of(priority) {
                Tier::Urgent => self.urgent,
                Tier::Ordinary => Access::Shared,
            };
            Box::new(Line {
                lane: Lane::growing(MIN_DEAD, access),
                listed: By::ALL.map(|_| AtomicNanos::new(Nanos::NEVER)),
                earliest: AtomicNanos::new(Nanos::NEVER),
            })
        })
    }

    /// The lines that have been used, the highest priority first.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (Priority, &Line<O>)> {
        let line = |priority| Some((priority, self.lines[priority as usize].get()?));
        Priority::DESCENDING.into_iter().filter_map(line)
    }

    /// Counts in the turns that are missing: one for each item that a free slot is left for, by priority.
    /// The caller has fenced since it last changed the gate. A push needs `only` those of its priority.
    pub(crate) fn issue(&self, only: Option<Priority>) -> Turns {
        let mut issued = Turns::default();
        let with_missing = |mut state| {
            issued = Turns::default();
            let mut room = self.limit.saturating_sub(State(state).running());
            if room == 0 || State(state).is_closed() {
                return None;
            }
            for (priority, line) in self.lines() {
                if only.is_none_or(|only| only == priority) {
                    let wanted = line.lane.len().min(room);
                    let missing = wanted.saturating_sub(State(state).turns(priority));
                    issued.0[priority as usize] = missing;
                    state += missing as u64 * State::turn(priority);
                }
                // Each of these will be spent, and the lower priorities are looked at again then.
                room = room.saturating_sub(State(state).turns(priority));
            }
            (issued != Turns::default()).then_some(state)
        };
        let _ = self.state.update_if(Relaxed, Relaxed, with_missing);
        issued
    }

    /// Counts out a turn that has left its lane, and takes a slot if one is free.
    pub(super) fn spend(&self, turn: Priority) -> Spent {
        let has_room = |state| State(state).running() < self.limit;
        let spend = |state| {
            let slot = State::SLOT * u64::from(has_room(state));
            (!State(state).is_closed()).then(|| state - State::turn(turn) + slot)
        };
        // Acquire: see `leave`.
        match self.state.update_if(Acquire, Relaxed, spend) {
            Ok(before) if has_room(before) => Spent::Entered,
            Ok(_) => Spent::Full,
            Err(_) => Spent::Closed,
        }
    }

    /// Takes a slot without a turn, if one is free and nothing waits for it. Returns whether it did.
    pub(crate) fn try_enter(&self) -> bool {
        let enter = |state| (State(state).running() < self.limit).then(|| state + State::SLOT);
        self.lines().all(|(_, line)| line.lane.is_empty())
            // Acquire: see `leave`.
            && self.state.update_if(Acquire, Relaxed, enter).is_ok()
    }

    /// Takes a slot even if none is free.
    pub(crate) fn force_entry(&self) {
        // Relaxed, since such a run may overlap the last one anyway.
        self.state.fetch_add(State::SLOT, Relaxed);
    }

    /// Frees a slot.
    pub(crate) fn leave(&self) {
        // Release, with whoever takes a slot next: that run sees what this one wrote.
        self.state.fetch_sub(State::SLOT, Release);
    }

    /// For the holder of a slot: the first item of the highest priority, down to `lowest`. With a
    /// `horizon`, only those count that are due before it.
    pub(crate) fn pop(
        &self,
        lowest: Priority,
        horizon: Option<Nanos>,
    ) -> Option<(&Lane<O>, Item<O>)> {
        let lines = self.lines().take_while(|&(priority, _)| priority >= lowest);
        (lines.map(|(_, line)| &line.lane)).find_map(|lane| match horizon {
            Some(horizon) => Some((lane, lane.pop_before(horizon)?)),
            None if lane.is_empty() => None,
            // Under the lock, so that it passes no item that is being looked at.
            None => Some((lane, lane.lock().pop()?)),
        })
    }

    /// Called once the group's last task has ended. Returns the turns that are dead from now on.
    pub(crate) fn close(&self) -> Turns {
        let before = State(self.state.fetch_or(State::CLOSED, Relaxed));
        let mut turns = Turns::default();
        for priority in Priority::DESCENDING {
            turns.0[priority as usize] = before.turns(priority);
        }
        turns
    }

    /// Empties the lanes of a gate that is closed. Their items are dead, and keep the group alive.
    pub(crate) fn clear(&self) {
        for (_, line) in self.lines() {
            iter::from_fn(|| line.lane.lock().pop()).for_each(drop);
        }
    }
}

impl<O: Owner> Drop for Gate<O> {
    /// In a loop, since groups may be nested deeper than the stack.
    fn drop(&mut self) {
        let mut outer = self.outer.take();
        while let Some(Ok(mut last)) = outer.map(Arc::try_unwrap) {
            outer = last.outer.take();
        }
    }
}
