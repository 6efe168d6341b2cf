//! The workers' queue: tickets that are due, in the order in which they came due.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicBool, Mutex, Queue, lock};
use crate::task::{Task, Ticket};

#[derive(Default)]
pub(crate) struct Ready {
    tickets: Queue<Ticket>,
    /// A second reference to each recurring task in `tickets`, through which a shutdown cancels
    /// them without disturbing the order of the rest. Two pushes at once can make it lose track of
    /// one, which is then cancelled when a worker reaches it.
    recurring: Queue<Task>,
    /// The first ticket, after a simulation has looked at it: `Queue` has no way to peek.
    front: Mutex<Option<Ticket>>,
    has_front: AtomicBool,
}

impl Ready {
    #[inline]
    pub(crate) fn push(&self, ticket: Ticket) {
        if ticket.kind().recurs() {
            self.recurring.push(ticket.clone());
        }
        self.tickets.push(ticket);
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Ticket> {
        if self.has_front.load(Relaxed) {
            let mut front = lock(&self.front);
            self.has_front.store(false, Relaxed);
            if front.is_some() {
                return front.take();
            }
        }
        let ticket = self.tickets.pop()?;
        if ticket.kind().recurs() {
            self.recurring.pop();
        }
        Some(ticket)
    }

    /// Undoes a `pop`. Only one thread may do this, and it must not have popped since.
    pub(crate) fn put_back(&self, ticket: Ticket) {
        let mut front = lock(&self.front);
        *front = Some(ticket);
        self.has_front.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.tickets.is_empty() && !self.has_front.load(Relaxed)
    }

    /// Pops no more tickets than are here now, however many are pushed meanwhile.
    pub(crate) fn drain(&self) -> impl Iterator<Item = Ticket> {
        let count = self.tickets.len() + usize::from(self.has_front.load(Relaxed));
        iter::from_fn(|| self.pop()).take(count)
    }

    /// The recurring tasks that are queued. Their tickets stay.
    pub(crate) fn recurring(&self) -> Vec<Task> {
        let queued = iter::from_fn(|| self.recurring.pop()).take(self.recurring.len());
        let mut tasks = Vec::from_iter(queued);
        tasks.extend(lock(&self.front).as_deref().cloned());
        tasks
    }
}
