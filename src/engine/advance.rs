//! The one `advance` that all three hosts call, and the plan for when to call it next.

use std::iter;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Engine;
use crate::clock::Nanos;
use crate::task::{AfterStart, Ending, Kind, Ticket};
use crate::util::sync::{MutexGuard, fence, lock, scaled};
use crate::wheel::Hand;

/// Workers start on a large burst while the rest of it is still being released.
pub(crate) const MOST_RELEASED: usize = scaled(1024, 2);

/// The right to advance the wheel.
pub(crate) struct Turn<'a> {
    engine: &'a Engine,
    hand: MutexGuard<'a, Hand>,
}

/// What an advance brought due.
#[must_use = "async timers have to be fired"]
pub(crate) struct Released {
    /// How many tasks joined the workers' queue. No worker has been told.
    pub(crate) tasks: usize,
    pub(crate) alarms: Vec<Ticket>,
}

impl Engine {
    pub(crate) fn turn(&self) -> Turn<'_> {
        Turn {
            engine: self,
            hand: lock(&self.hand),
        }
    }

    pub(crate) fn try_turn(&self) -> Option<Turn<'_>> {
        let hand = self.hand.try_lock().ok()?;
        Some(Turn { engine: self, hand })
    }

    /// Wakes the async timers that are still due, and returns how many.
    pub(crate) fn fire(&self, alarms: Vec<Ticket>, now: Nanos) -> usize {
        let mut fired = 0;
        for ticket in alarms {
            match ticket.start(now) {
                AfterStart::Run(claim, _) => {
                    ticket.state().end(Ending::Completed);
                    self.clean_up(claim);
                    fired += 1;
                }
                AfterStart::NotDue(_) | AfterStart::Cancelled => self.refile(ticket),
            }
        }
        fired
    }
}

impl Turn<'_> {
    /// Releases what is due at `now`.
    pub(crate) fn advance(mut self, now: Nanos) -> Released {
        let Engine { wheel, ready, .. } = self.engine;
        let mut released = Released {
            tasks: 0,
            alarms: Vec::new(),
        };
        self.hand.turn(wheel, now);
        for ticket in iter::from_fn(|| self.hand.pop_due(wheel, now)).take(MOST_RELEASED) {
            if ticket.kind() == Kind::Alarm {
                released.alarms.push(ticket);
            } else {
                ready.push(ticket);
                released.tasks += 1;
            }
        }
        self.hand
            .tidy(wheel, released.tasks + released.alarms.len());
        self.plan_next_turn(now);
        released
    }

    /// Does all that `advance` does but release, so that `next_turn` is as late as it can be.
    pub(crate) fn prepare(mut self, now: Nanos) {
        self.hand.turn(&self.engine.wheel, now);
        self.hand.tidy(&self.engine.wheel, 0);
        self.plan_next_turn(now);
    }

    /// The exact earliest deadline in the wheel.
    pub(crate) fn next_deadline(mut self, now: Nanos) -> Option<Nanos> {
        let deadline = self.hand.next_deadline(&self.engine.wheel, now);
        self.plan_next_turn(now);
        deadline
    }

    pub(super) fn hand(&mut self) -> &mut Hand {
        &mut self.hand
    }

    /// Publishes `next_turn`, and ends the turn.
    pub(super) fn plan_next_turn(self, now: Nanos) {
        let Self { engine, hand } = self;
        let look = || {
            hand.next_turn(&engine.wheel, now, engine.settings.coalesce)
                .0
        };
        let planned = look();
        let before = engine.next_turn.swap(planned, Relaxed);
        // With `Wheel::insert` and the fences in `request_turn` and `announce_queue`: they find
        // this plan, or the second look finds what they did.
        fence(SeqCst);
        let revised = look();
        if revised < planned {
            engine.next_turn.fetch_min(revised, Relaxed);
        }
        drop(hand);
        if planned < before || revised < planned {
            engine.ring();
        }
    }
}
