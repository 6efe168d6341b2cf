//! Picks what a host without threads does next, so that everything happens in the order of time.
//!
//! Such a host may have been away while deadlines passed. So a task that was submitted as already due
//! goes only after whatever came due before that, and an async timer is woken only after the tasks
//! that were due before it.

use super::queue::{Lane, Locked};
use super::{Engine, Entry, Priority, Threads};
use crate::clock::Nanos;

/// What the host is prepared to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Anything,
    /// Only the async timers that no task stands before.
    LeadingWakers,
    /// Every async timer, even those that are behind a task.
    AllWakers,
}

pub(crate) enum Next {
    /// With the time since when it has been queued.
    Task(Entry, Nanos),
    Waker(Entry),
    /// A task is next, and none is wanted.
    Unwanted,
    /// The wheel may hold something that comes first, so the host has to poll it.
    Poll,
    /// Nothing is queued.
    Nothing,
}

impl Engine {
    /// Takes what comes next. Everything that was due before `released` has left the wheel.
    pub(crate) fn next_inline(&self, released: Nanos, wanted: Wanted) -> Next {
        let mut queue = self.queue.lock();
        let task = first_task(&mut queue).filter(|_| wanted != Wanted::AllWakers);
        let waker = queue.front(Lane::Wakers).map(|waker| waker.since);
        match (task, waker) {
            (_, Some(due)) if task.is_none_or(|(since, _)| due <= since) => {
                queue.pop(Lane::Wakers).map_or(Next::Nothing, Next::Waker)
            }
            (Some((since, Lane::Main(_))), _) if since >= released => Next::Poll,
            (Some((since, lane)), _) if wanted == Wanted::Anything => {
                (queue.pop(lane)).map_or(Next::Nothing, |entry| Next::Task(entry, since))
            }
            (Some(_), _) => Next::Unwanted,
            (None, _) => Next::Nothing,
        }
    }

    /// The earliest deadline at the head of a lane, after those entries that are no longer due have
    /// been taken from there.
    pub(crate) fn first_queued(&self) -> Option<Nanos> {
        let of_tasks = Priority::DESCENDING.into_iter();
        let lanes = of_tasks.flat_map(|priority| [Lane::Released(priority), Lane::Main(priority)]);
        (lanes
            .chain([Lane::Wakers])
            .filter_map(|lane| self.first_due_in(lane)))
        .min()
    }

    fn first_due_in(&self, lane: Lane) -> Option<Nanos> {
        loop {
            let mut queue = self.queue.lock();
            let deadline = queue.front(lane)?.entry.state().deadline();
            if deadline.is_some_and(|deadline| deadline <= self.clock.now()) {
                return deadline;
            }
            let stale = queue.pop(lane)?;
            drop(queue);
            self.count_dequeued(&stale);
            self.notify(self.reinsert(stale));
        }
    }

    /// Whether a task that was due before `deadline` may still be waiting for the host. An async
    /// timer then leaves it to the host to wake it, so that a timeout does not beat an earlier reply.
    #[cold]
    pub(crate) fn may_have_task_before(&self, deadline: Nanos) -> bool {
        let is_in_wheel = || self.timers.next_poll() < deadline && self.root.counts.pending() > 0;
        self.settings.threads == Threads::Borrowed
            && (self.queue.has_any_task() || (self.clock.is_real() && is_in_wheel()))
            && !self.is_calling()
    }
}

/// The lane whose first task is next, and since when that has been queued.
fn first_task(queue: &mut Locked<'_>) -> Option<(Nanos, Lane)> {
    Priority::DESCENDING.into_iter().find_map(|priority| {
        let lanes = [Lane::Released(priority), Lane::Main(priority)].into_iter();
        let firsts = lanes.filter_map(|lane| Some((queue.front(lane)?.since, lane)));
        firsts.min_by_key(|&(since, _)| since)
    })
}
