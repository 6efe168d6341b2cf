//! Puts a ticket where it waits, and makes sure that someone comes for it in time.
//!
//! No wake-up is lost, because each side writes, and only then reads what the other writes:
//!
//! ```text
//!     filer:    mark a slot           SeqCst   if `next_turn` is too late: lower it, and ring
//!     advance:  store `next_turn`     fence    look through the wheel again
//! ```
//!
//! The models are in `loom-tests/models/waking.rs`.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Engine, Host, Phase};
use crate::clock::Nanos;
use crate::engine::queue::Sift;
use crate::task::{Task, Ticket};
use crate::util::shard::Shard;
use crate::util::sync::fence;
use crate::wheel::{Density, Inserted};

impl Engine {
    /// Sends a ticket to the workers' queue if it is due, and otherwise to the wheel.
    pub(super) fn route(&self, ticket: Ticket, now: Nanos) {
        match ticket.state().deadline() {
            Some(deadline) if deadline <= now => {
                let task = Task::clone(&ticket);
                self.enqueue(ticket, Some(&task));
            }
            _ => self.refile(ticket),
        }
    }

    /// Whether `task` waits, and its deadline has come.
    pub(crate) fn is_due(&self, task: &Task) -> bool {
        (task.state().deadline()).is_some_and(|deadline| deadline <= self.clock.now())
    }

    pub(crate) fn refile(&self, ticket: Ticket) {
        let task = Task::clone(&ticket);
        self.file(ticket, &task);
    }

    /// Files a task that no other thread can cancel or move yet, because none has seen it.
    #[inline]
    pub(crate) fn file_new(&self, shard: Shard, ticket: Ticket, task: &Task, deadline: Nanos) {
        match self.wheel.insert(shard, ticket, deadline) {
            Inserted::InTime(attention) => self.turn_for_deadline(attention),
            Inserted::TooLate => self.file_again(task),
        }
        self.apply_shutdown(task);
    }

    #[cold]
    fn file_again(&self, task: &Task) {
        if let Some(ticket) = self.take_ticket(task) {
            self.file(ticket, task);
        }
    }

    /// Puts `task`'s ticket in the wheel. It takes no lock, and retries only after another thread
    /// has made progress.
    pub(super) fn file(&self, mut ticket: Ticket, task: &Task) {
        loop {
            let Some(deadline) = task.state().deadline() else {
                return self.wheel.discard(ticket);
            };
            let inserted = self
                .wheel
                .insert(self.wheel.local_shard(), ticket, deadline);
            // With the fence in `recover_ticket`: whoever cancels the task or moves it earlier
            // finds the ticket in its cell, or this finds the change.
            fence(SeqCst);
            match inserted {
                Inserted::InTime(attention) if task.state().deadline() >= Some(deadline) => {
                    break self.turn_for_deadline(attention);
                }
                _ => match self.take_ticket(task) {
                    Some(taken_back) => ticket = taken_back,
                    None => break,
                },
            }
        }
        self.apply_shutdown(task);
    }

    /// Takes `task`'s ticket out of the wheel, if it is in a cell.
    #[inline]
    pub(super) fn take_ticket(&self, task: &Task) -> Option<Ticket> {
        let (ticket, density) = self.wheel.remove(task)?;
        if density == Density::Sparse {
            self.request_turn(self.clock.now());
        }
        Some(ticket)
    }

    /// Puts a due ticket in the workers' queue. Only a task that nobody can move has no `task`.
    #[inline]
    pub(super) fn enqueue(&self, ticket: Ticket, task: Option<&Task>) {
        self.ready.push(ticket);
        self.announce_queue();
        match (self.phase(), task) {
            (Phase::Running, _) => {}
            (Phase::Draining | Phase::Closing, Some(task)) => self.apply_shutdown(task),
            (Phase::Draining | Phase::Closing, None) => {}
            _ => self.stop_and_discard(),
        }
    }

    /// Takes tickets out of the middle of the workers' queue. See [`Ready::sift`].
    ///
    /// [`Ready::sift`]: crate::engine::queue::Ready::sift
    pub(crate) fn sift_queue(
        &self,
        judge: impl FnMut(&Ticket) -> ControlFlow<Sift, Sift>,
    ) -> Vec<Ticket> {
        let taken = self.ready.sift(judge);
        self.announce_sifted();
        taken
    }

    pub(super) fn announce_sifted(&self) {
        if !self.ready.is_empty() {
            self.announce_queue();
        }
    }

    #[inline]
    fn announce_queue(&self) {
        // With the fences of a worker that stops looking, of `next_wake` and of a shutdown: they
        // find the ticket, or the loads after this find that they will not.
        fence(SeqCst);
        match &self.host {
            Host::Pool(pool) => pool.call_worker(),
            Host::Driver(_) => self.turn_by(Nanos::ZERO),
            Host::Simulation => {}
        }
    }

    #[inline]
    pub(crate) fn next_turn(&self) -> Nanos {
        // SeqCst: see `Wheel::insert`.
        Nanos(self.next_turn.load(SeqCst))
    }

    /// Asks for a turn by `time`, for something other than a ticket that was just filed.
    #[cold]
    pub(super) fn request_turn(&self, time: Nanos) {
        // With the fence in `plan_next_turn`: it finds the request, or this finds its plan.
        fence(SeqCst);
        self.turn_by(time);
    }

    #[inline]
    fn turn_for_deadline(&self, attention: Nanos) {
        if attention < self.next_turn() {
            self.turn_by(attention.after(self.settings.coalesce));
        }
    }

    #[inline]
    fn turn_by(&self, time: Nanos) {
        if time < self.next_turn() && time.0 < self.next_turn.fetch_min(time.0, Relaxed) {
            self.ring();
        }
    }

    /// Tells the host to look at `next_turn` and the phase again.
    #[cold]
    pub(super) fn ring(&self) {
        match &self.host {
            Host::Pool(pool) => pool.wake_timer_thread(),
            Host::Driver(wake) => self.callback(|| drop(wake.with(|wake| wake()))),
            Host::Simulation => {}
        }
    }
}
