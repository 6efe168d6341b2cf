//! The tickets that are about to be due, in the order in which they will be released.

use std::cmp::Reverse;

use crate::clock::Nanos;
use crate::task::{TaskId, Ticket};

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
        let settled = self.head().map(|entry| entry.deadline);
        settled.into_iter().chain(self.earliest_arrival).min()
    }

    fn head(&self) -> Option<&Entry> {
        self.entries[..self.sorted].last()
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
        // Later arrivals can wait. Sorting each one in would move a whole burst every time.
        if self.earliest_arrival == self.earliest() {
            self.settle();
        }
        let head = self.head()?;
        if !wanted(head.deadline, &head.ticket) {
            return None;
        }
        self.sorted -= 1;
        let entry = self.entries.swap_remove(self.sorted);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Once;
    use crate::wheel::tests::label;

    fn push(batch: &mut Batch, deadline: u64) {
        let label = label(Nanos(deadline));
        batch.push(label.deadline, Ticket::detached(Once::new(|| ()), label));
    }

    fn pop(batch: &mut Batch) -> Option<u64> {
        batch.pop_if(|_, _| true).map(|(deadline, _)| deadline.0)
    }

    /// Sorting in each later arrival would move the whole burst each time.
    #[test]
    fn later_arrivals_wait_unsorted_behind_a_burst() {
        let mut batch = Batch::default();
        (0..4).for_each(|_| push(&mut batch, 10));
        assert_eq!(pop(&mut batch), Some(10));
        push(&mut batch, 30);
        push(&mut batch, 20);
        assert_eq!((pop(&mut batch), batch.sorted), (Some(10), 2));

        push(&mut batch, 5);
        let rest = Vec::from_iter(std::iter::from_fn(|| pop(&mut batch)));
        assert_eq!(rest, [5, 10, 10, 20, 30]);
    }
}
