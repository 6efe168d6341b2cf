//! The tickets that are about to be due, in the order in which they will be released.

use std::cmp::Reverse;

use crate::task::{TaskId, Ticket};
use crate::time::Nanos;

/// Room for this many entries, 96 KiB, is kept after a burst.
const KEPT_ROOM: usize = 4096;

struct Entry {
    deadline: Nanos,
    id: TaskId,
    ticket: Ticket,
}

impl Entry {
    fn key(&self) -> Reverse<(Nanos, TaskId)> {
        Reverse((self.deadline, self.id))
    }
}

#[derive(Default)]
pub(super) struct Batch {
    /// The first `sorted` run from the latest to the earliest. The rest are new arrivals.
    entries: Vec<Entry>,
    sorted: usize,
    earliest_arrival: Option<Nanos>,
}

impl Batch {
    pub(super) fn push(&mut self, deadline: Nanos, ticket: Ticket) {
        let earliest = self.earliest_arrival.get_or_insert(deadline);
        *earliest = deadline.min(*earliest);
        self.entries.push(Entry {
            deadline,
            id: ticket.id(),
            ticket,
        });
    }

    pub(super) fn earliest(&self) -> Option<Nanos> {
        let settled = self.entries[..self.sorted].last();
        let settled = settled.map(|entry| entry.deadline);
        settled.into_iter().chain(self.earliest_arrival).min()
    }

    /// Sorts the arrivals in, without touching the entries that are later than all of them.
    pub(super) fn settle(&mut self) {
        let (settled, arrivals) = self.entries.split_at(self.sorted);
        let Some(latest) = arrivals.iter().map(Entry::key).min() else {
            return;
        };
        let untouched = settled.partition_point(|entry| entry.key() < latest);
        self.entries[untouched..].sort_by_key(Entry::key);
        self.sorted = self.entries.len();
        self.earliest_arrival = None;
    }

    /// Takes the earliest entry if `wanted` says so. Its deadline is the one that it came in with.
    pub(super) fn pop_if(
        &mut self,
        wanted: impl FnOnce(Nanos, &Ticket) -> bool,
    ) -> Option<(Nanos, Ticket)> {
        self.settle();
        let last = self.entries.last()?;
        if !wanted(last.deadline, &last.ticket) {
            return None;
        }
        let entry = self.entries.pop()?;
        self.sorted -= 1;
        if self.entries.is_empty() {
            self.entries.shrink_to(KEPT_ROOM);
        }
        Some((entry.deadline, entry.ticket))
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Ticket> + use<> {
        let entries = std::mem::take(self).entries;
        entries.into_iter().map(|entry| entry.ticket)
    }
}
