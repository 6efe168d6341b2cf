//! The workers' queue: tickets that are due, in the order in which they came due.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use crate::task::Ticket;
use crate::util::sync::{AtomicBool, Mutex, Queue, lock};

/// What [`Ready::sift`] does with a ticket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sift {
    Keep,
    Take,
}

#[derive(Default)]
pub(crate) struct Ready {
    tickets: Queue<Ticket>,
    /// Tickets that `sift` has looked at and kept, which come before the rest. `Queue` cannot be
    /// looked into or pushed at its head.
    front: Mutex<VecDeque<Ticket>>,
    has_front: AtomicBool,
}

impl Ready {
    #[inline]
    pub(crate) fn push(&self, ticket: Ticket) {
        self.tickets.push(ticket);
    }

    /// For one of several consumers. It may overtake tickets that are being sifted at that moment.
    #[inline]
    pub(crate) fn pop(&self) -> Option<Ticket> {
        match self.has_front.load(Relaxed) {
            true => self.pop_in_order(),
            false => self.tickets.pop(),
        }
    }

    /// For the only consumer, which promises an order.
    #[inline]
    pub(crate) fn pop_in_order(&self) -> Option<Ticket> {
        let mut front = lock(&self.front);
        let Some(ticket) = front.pop_front() else {
            return self.tickets.pop();
        };
        if front.is_empty() {
            *front = VecDeque::new();
            self.has_front.store(false, Relaxed);
        }
        Some(ticket)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.tickets.is_empty() && !self.has_front.load(Relaxed)
    }

    /// Shows `judge` the tickets that are here now, in order, until it breaks, and returns those
    /// that it takes. The rest keep their places. A worker may have found the queue empty
    /// meanwhile, so the caller announces them again.
    pub(crate) fn sift(
        &self,
        mut judge: impl FnMut(&Ticket) -> ControlFlow<Sift, Sift>,
    ) -> Vec<Ticket> {
        let mut front = lock(&self.front);
        let (mut kept, mut taken) = (Vec::new(), Vec::new());
        for _ in 0..front.len() + self.tickets.len() {
            let Some(ticket) = front.pop_front().or_else(|| self.tickets.pop()) else {
                break;
            };
            let flow = judge(&ticket);
            match flow {
                ControlFlow::Continue(Sift::Keep) | ControlFlow::Break(Sift::Keep) => &mut kept,
                ControlFlow::Continue(Sift::Take) | ControlFlow::Break(Sift::Take) => &mut taken,
            }
            .push(ticket);
            if flow.is_break() {
                break;
            }
        }
        kept.into_iter()
            .rev()
            .for_each(|ticket| front.push_front(ticket));
        self.has_front.store(!front.is_empty(), Relaxed);
        taken
    }
}
