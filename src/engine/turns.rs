//! Takes tasks through the gates of groups that limit their runs. [`queue::Gate`](crate::queue::Gate)
//! has the protocol. A run holds one slot of its task's gate, and one of each gate around that.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::context::is_reserved_worker;
use super::{Engine, Entry, Gate, Item, Lane, Other, TaskRef, Threads, gate_of};
use crate::clock::Nanos;
use crate::queue::{By, LaneId, Priority, Sweep, Tier};
use crate::scope::Event;
use crate::util::sync::{Arc, fence, scaled};
use crate::wheel::Slice;

/// One step drops at most this many dead items at a gate.
const DEAD_PER_STEP: usize = scaled(64, 2);

/// Where in a lane a turn goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    End,
    /// The last turn ran nothing, so the group has not had it.
    Front,
}

/// The slots that a run holds. Dropping it frees them.
pub(super) struct Slots<'a> {
    engine: &'a Engine,
    gate: Arc<Gate>,
    next_turn: Place,
}

impl Slots<'_> {
    /// Frees them after a task was too late. If that used up the group's turn, a group with a backlog
    /// would spend each turn on its oldest task, and never run one.
    pub(super) fn keep_turn(mut self) {
        self.next_turn = Place::Front;
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        self.engine.leave_gates(&self.gate, self.next_turn);
    }
}

/// For each priority, whether a turn has been put in the scheduler's own lane.
type Pushed = [bool; 3];

/// The gate whose lane `task` waits in, if it is not the scheduler's own `lane`.
#[inline]
pub(super) fn gate_for(task: &TaskRef, lane: LaneId) -> Option<(&Arc<Gate>, Priority)> {
    match (gate_of(task)?, lane) {
        (gate, LaneId::Tasks(priority)) => Some((gate, priority)),
        _ => None,
    }
}

impl Engine {
    /// Puts an item in a gate's lane. It waits for no lock of a gate, since the wheel may be held.
    #[inline(never)]
    pub(super) fn push_at_gate(&self, gate: &Arc<Gate>, priority: Priority, item: Item) {
        let (line, since, ranks) = (gate.line(priority), item.since, item.ranks());
        line.lane.push(item);
        if !self.clock.is_real() {
            for gate in Gate::chain(gate) {
                (gate.line(priority).earliest).lower(ranks[By::Start as usize], Relaxed);
            }
        }
        self.offer_turns(gate, Some(priority), Place::End, |_, _| since);
        (self.queue.gates(priority)).inspect(|gates| gates.note(gate, ranks));
    }

    /// Issues the missing turns of a gate and of those around it, after a change to them.
    fn offer_turns(
        &self,
        gate: &Arc<Gate>,
        only: Option<Priority>,
        place: Place,
        since: impl Fn(&Gate, Priority) -> Nanos,
    ) -> Pushed {
        let mut pushed = Pushed::default();
        for gate in Gate::chain(gate) {
            // With itself, and with the fence in `close_gate`: see the gate's protocol.
            fence(SeqCst);
            // Its group ended just before the push of an item, or of an inner gate's turn.
            if gate.is_closed() {
                gate.clear();
            }
            // Only now, since an inner gate's turns stand for its tasks. A push only lowers these.
            if only.is_none() && !self.clock.is_real() {
                gate.lines().for_each(|(_, line)| line.update_earliest());
            }
            for priority in gate.issue(only).each() {
                let turn = Item::turn(gate, priority, since(gate, priority));
                self.count_turn(gate, Event::Dequeued);
                pushed[priority as usize] |= gate.outer.is_none();
                let lane = self.lane_of_turns(gate, priority);
                match place {
                    Place::Front => lane.push_front(turn),
                    _ if priority != Priority::High && is_reserved_worker() => {
                        lane.push_ahead(turn)
                    }
                    Place::End => lane.push(turn),
                }
            }
        }
        pushed
    }

    /// Keeps the live turns in the scheduler's lanes out of its count of queued tasks.
    pub(super) fn count_turn(&self, gate: &Gate, event: Event) {
        if gate.outer.is_none() {
            self.root.counts.count(event);
        }
    }

    fn lane_of_turns<'a>(&'a self, gate: &'a Gate, priority: Priority) -> &'a Lane {
        match &gate.outer {
            Some(outer) => &outer.line(priority).lane,
            None => self.queue.lane(LaneId::Tasks(priority)),
        }
    }

    /// The same for a thread that holds no wheel, and then tells the host.
    fn offer_and_announce(&self, gate: &Arc<Gate>, place: Place) {
        // A host without threads keeps async timers and tasks in the order of time.
        let since = |gate: &Gate, priority| match self.settings.threads {
            Threads::Own => Nanos::ZERO,
            Threads::Borrowed => {
                let mut locked = gate.line(priority).lane.lock();
                locked.front().map_or(Nanos::ZERO, |first| first.since)
            }
        };
        let pushed = self.offer_turns(gate, None, place, since);
        (Priority::DESCENDING
            .into_iter()
            .filter(|&priority| pushed[priority as usize]))
        .for_each(|priority| self.announce(LaneId::Tasks(priority)));
    }

    /// For a thread that has taken them.
    pub(super) fn slots(&self, gate: &Arc<Gate>) -> Slots<'_> {
        let gate = gate.clone();
        Slots {
            engine: self,
            gate,
            next_turn: Place::End,
        }
    }

    /// Frees a slot of a gate and of each one around it.
    fn leave_gates(&self, gate: &Arc<Gate>, place: Place) {
        Gate::chain(gate).for_each(|gate| gate.leave());
        // What has come due meanwhile goes before the group's next turn. A turn that is kept needs no
        // poll, which might push a task of the group and so issue that turn at the end.
        if place == Place::End && self.settings.threads == Threads::Borrowed {
            for tier in Tier::ALL {
                self.poll_if_due(tier, self.clock.now(), Slice::SMALL);
            }
        }
        self.offer_and_announce(gate, place);
    }

    /// Finds the task that a turn is for, in a gate that the caller has entered or in one inside it.
    /// The caller then holds the slots for its run, and otherwise none.
    #[inline(never)]
    pub(super) fn take_turn(
        &self,
        mut gate: Arc<Gate>,
        mut priority: Priority,
        horizon: Option<Nanos>,
    ) -> Option<(Nanos, Entry)> {
        let mut budget = DEAD_PER_STEP;
        while let Some((lane, item)) = (budget > 0).then(|| gate.pop(priority, horizon)).flatten() {
            let since = item.since;
            match self.claim(lane, item) {
                Ok(entry) => {
                    // Only a gate with a slot to spare can be short of a turn now.
                    if !Gate::chain(&gate).all(|gate| gate.is_serial()) {
                        self.offer_and_announce(&gate, Place::End);
                    }
                    return Some((since, entry));
                }
                Err(Other::Entered(inner, turn)) => (gate, priority) = (inner, turn),
                Err(_) => budget -= 1,
            }
        }
        self.leave_gates(&gate, Place::Front);
        None
    }

    /// Takes the slots for a run on the caller, if all are free and no task waits for one.
    pub(super) fn try_enter_gates(&self, innermost: &Arc<Gate>) -> bool {
        let Some(full) = Gate::chain(innermost).find(|gate| !gate.try_enter()) else {
            return true;
        };
        let entered = Gate::chain(innermost).take_while(|gate| gate.id != full.id);
        entered.for_each(|gate| gate.leave());
        self.offer_and_announce(innermost, Place::End);
        false
    }

    /// Called when the gate's group terminates. Its turns are dead items from now on.
    pub(super) fn close_gate(&self, gate: &Arc<Gate>) {
        for priority in gate.close().each() {
            self.count_turn(gate, Event::Queued);
            let lane = self.lane_of_turns(gate, priority);
            // A host that is not being run sweeps nothing, and nobody else sweeps at a gate.
            if lane.note_dead() == Sweep::Wanted {
                lane.sweep();
            }
        }
        // With the fence in `offer_turns`: this finds the item, or its pusher finds the gate closed.
        fence(SeqCst);
        gate.clear();
        for (priority, _) in gate.lines() {
            (self.queue.gates(priority)).inspect(|gates| gates.remove(gate));
        }
    }
}
