//! Puts an entry where it waits, and makes sure that the host comes for it.
//!
//! Whoever puts an entry anywhere reads the phase afterwards, and a shutdown stores the phase before
//! it looks through the wheel and the queue. So one of the two applies the shutdown to the task.

use std::sync::atomic::Ordering::SeqCst;

use super::counts::Event;
use super::queue::Lane;
use super::{Engine, Entry, Notify, Phase, Poller, Priority, Profile, Slice, TaskRef, Threads};
use crate::clock::Nanos;
use crate::task::{Kind, Location};
use crate::util::sync::fence;

impl Engine {
    #[inline]
    pub(crate) fn notify(&self, notify: Notify) {
        if notify == Notify::Host {
            self.host.wake(self);
        }
    }

    /// Whether `task` waits, and its deadline has come.
    pub(super) fn is_due(&self, task: &TaskRef) -> bool {
        (task.state().deadline()).is_some_and(|deadline| deadline <= self.clock.now())
    }

    /// Puts an entry back in the wheel, or drops it if its task has been cancelled.
    pub(super) fn reinsert(&self, entry: Entry) -> Notify {
        let task = TaskRef::clone(&entry);
        let notify = self.timers.reinsert(entry, &task);
        self.apply_shutdown(&task);
        notify
    }

    /// Puts a task that is due already at the end of the run queue. `task` is another reference to
    /// it, which only a task that nobody can move or has in a group may do without.
    #[inline]
    pub(super) fn enqueue(&self, entry: Entry, task: Option<&TaskRef>, now: Nanos) {
        let priority = Profile::of(&entry).priority;
        self.push(Lane::Main(priority), entry, now);
        self.announce(priority);
        match (self.phase(), task) {
            (Phase::Running | Phase::Draining | Phase::Closing, None) => {}
            (Phase::Running | Phase::Draining | Phase::Closing, Some(task)) => {
                self.apply_shutdown(task)
            }
            // No worker is left to pop it, even if it is cancelled.
            _ => self.stop_and_discard(),
        }
    }

    #[inline]
    fn push(&self, lane: Lane, entry: Entry, since: Nanos) {
        entry.set_location(Location::QUEUED);
        self.scopes_of(&entry).count_in_groups(Event::Pushed);
        self.queue.push(lane, entry, since);
    }

    /// Called for each entry that leaves the run queue.
    #[inline]
    pub(super) fn count_dequeued(&self, entry: &Entry) {
        let (scopes, location) = (self.scopes_of(entry), entry.take_location());
        if location == Location::QUEUED_STALE {
            scopes.count(Event::StaleEnded);
        }
        if location.is_queued() {
            scopes.count_in_groups(Event::Popped);
        }
    }

    /// Keeps `Metrics::queued` true after `task` was cancelled or moved, if it is in the run queue.
    #[inline]
    pub(super) fn recount_queued(&self, task: &TaskRef) {
        let location = task.location();
        if location.is_queued() {
            self.relabel_queued(task, location);
        }
    }

    #[cold]
    fn relabel_queued(&self, task: &TaskRef, location: Location) {
        let event = match (location == Location::QUEUED, self.is_due(task)) {
            (true, false) => Event::WentStale,
            (false, true) => Event::StaleEnded,
            _ => return,
        };
        if task.relabel_queued(location) {
            self.scopes_of(task).count(event);
        }
    }

    #[inline]
    fn announce(&self, priority: Priority) {
        // With the fences of a worker that stops searching, of `Poller::finish` and of a shutdown:
        // they find the entry, or the loads after this find that they will not.
        fence(SeqCst);
        self.host.task_queued(self, priority);
    }

    /// Announces whatever is queued, after the queue has been locked and looked into.
    pub(super) fn announce_all(&self) {
        for priority in Priority::DESCENDING {
            let lanes = [Lane::Main(priority), Lane::Released(priority)];
            if !lanes.iter().all(|&lane| self.queue.is_lane_empty(lane)) {
                self.announce(priority);
            }
        }
        if self.queue.has_waker() {
            // With the fence in `Poller::finish`: the host finds the waker, or this finds its plan.
            fence(SeqCst);
            self.notify(self.timers.poll_by(Nanos::ZERO));
        }
    }

    /// Takes the entries that `keep` does not want out of the run queue.
    pub(super) fn retain_queued(&self, keep: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let taken = self.queue.lock().retain(keep);
        taken.iter().for_each(|entry| self.count_dequeued(entry));
        taken
    }

    /// Moves a slice of what is due at `now` from the wheel to the run queue, and tells nobody.
    /// Returns a time before which everything has been moved.
    pub(crate) fn release_due(&self, poller: &mut Poller<'_>, now: Nanos, slice: Slice) -> Nanos {
        poller.poll(now, slice, |entry, deadline| {
            let priority = Profile::of(&entry).priority;
            match (entry.kind(), self.settings.threads) {
                (Kind::Waker, _) => self.queue.push(Lane::Wakers, entry, deadline),
                (_, Threads::Own) => self.push(Lane::Main(priority), entry, deadline),
                (_, Threads::Borrowed) => self.push(Lane::Released(priority), entry, deadline),
            }
        })
    }
}
