//! The operations on a `Reserve` and on its `Permit`.

use std::task::Poll;

use tourbillon::{Permit, RejectReason, Reserve};

use super::{Control, Harness};
use crate::model::{Claim, Wait};
use crate::script::{Body, Nanos};
use crate::support::Probe;

/// The real counterpart of one of the model's claims.
pub enum Room {
    Awaited(Reserve, Probe),
    Held(Permit),
}

impl Harness {
    pub(super) fn reserve(&mut self, via: usize) {
        let (handle, profile) = &self.handles[via];
        (self.rooms).push(Room::Awaited(handle.reserve(), Probe::default()));
        self.model.reserve(*profile);
        self.poll_room(self.rooms.len() - 1);
    }

    fn poll_room(&mut self, at: usize) {
        let Room::Awaited(reserve, probe) = &mut self.rooms[at] else {
            return;
        };
        let Claim { profile, wait } = self.model.claims[at];
        let is_shutdown = self.model.scopes[profile.scope].is_shutdown;
        let polled = probe.poll(reserve);
        if wait == Wait::InLine {
            self.replay_shedding();
        }
        let wait = self.model.claims[at].wait;
        match (polled, wait) {
            (Poll::Pending, Wait::InLine) => self.model.assert_shed(profile.scope),
            (Poll::Ready(Ok(permit)), Wait::Served) if !is_shutdown => {
                self.rooms[at] = Room::Held(permit);
            }
            (Poll::Ready(Err(RejectReason::Shutdown)), _) if is_shutdown => self.give_up(at),
            (polled, _) => panic!("{polled:?} for a waiter that is {wait:?}"),
        }
    }

    /// Polls a `Reserve`, or spends a `Permit` on a one-shot.
    pub(super) fn use_room(&mut self, at: usize, body: Body, deadline: Nanos) {
        if let Room::Awaited(..) = self.rooms[at] {
            return self.poll_room(at);
        }
        let (Room::Held(permit), claim) = (self.rooms.remove(at), self.model.claims.remove(at))
        else {
            unreachable!()
        };
        let (mut task, closure) = self.reporter(body);
        let run = move || task.run(None);
        let spent = match self.model.is_immediate(body, deadline) {
            true => permit.submit(run),
            false => permit.schedule_at(self.instant(deadline), run),
        };
        let control = spent.map(Control::Task).map_err(RejectReason::from);
        self.admit(control, closure, claim.profile, body, deadline);
    }

    pub(super) fn give_up(&mut self, at: usize) {
        self.rooms.remove(at);
        self.model.claims.remove(at);
    }

    /// A waiter must have been woken if, and only if, its wait is over.
    pub(super) fn compare_waiters(&self) {
        for (room, claim) in self.rooms.iter().zip(&self.model.claims) {
            if let Room::Awaited(_, probe) = room {
                let wakes = usize::from(claim.wait != Wait::InLine);
                assert_eq!(probe.wakes(), wakes, "wake-ups of {claim:?}");
            }
        }
    }
}
