//! What happens to a task that the scheduler has no room for.

use super::admission::{Destination, Entered};
use super::counts::{Counts, Event, Refusal};
use super::queue::{Lane, Locked};
use super::{Engine, Entry, Priority, SubmitMode};
use crate::task::{AfterCancel, Ending};
use crate::util::sync::scaled;

/// How many cancelled tasks may wait behind blocked workers, unless the capacity is higher.
const MIN_CANCELLED_LIMIT: usize = scaled(1 << 16, 4);

/// What a scheduler that is at its [capacity](crate::Builder::capacity) does with one more task.
///
/// Where a policy cannot apply, the task is rejected. So is one that a full [`Group`](crate::Group)
/// has no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Hands the closure back.
    #[default]
    Reject,
    /// Runs an [`execute`](crate::Handle::execute) or a [`submit`](crate::Handle::submit) on the
    /// calling thread, which slows the producer down.
    CallerRuns,
    /// Drops the closure, and returns a handle that is already cancelled.
    Discard,
    /// Makes room by cancelling the first one-shot in the workers' queue: of the lowest priority
    /// that has one, and never of a higher priority than the new task's.
    DiscardOldest,
}

impl Counts {
    /// Counts a task that `policy` let in without a unit of capacity.
    pub(super) fn count_policy(&self, policy: WhenFull) {
        if policy == WhenFull::CallerRuns {
            self.count(Event::CallerRan);
        }
    }
}

impl Engine {
    #[cold]
    pub(super) fn enter_when_full(
        &self,
        mode: SubmitMode,
        destination: Destination,
        priority: Priority,
    ) -> Result<Entered, Refusal> {
        let policy = self.settings.when_full;
        let entered = match policy {
            WhenFull::CallerRuns if mode == SubmitMode::Immediate => {
                self.enter_uncharged(Destination::Caller)
            }
            WhenFull::Discard if mode != SubmitMode::Timer => {
                self.enter_uncharged(Destination::Discard)
            }
            WhenFull::DiscardOldest => return self.enter_by_discarding(destination, priority),
            _ => Err(Refusal::Full),
        };
        entered.inspect(|_| self.root.counts.count_policy(policy))
    }

    fn enter_by_discarding(&self, to: Destination, priority: Priority) -> Result<Entered, Refusal> {
        if self.is_clogged(to) {
            self.sweep_queue();
        }
        // It repeats only if another thread has taken the room, or has cancelled the victim.
        loop {
            let entered = self.try_enter_root(to);
            if !matches!(entered, Err(Refusal::Full)) || self.is_clogged(to) {
                return entered;
            }
            let Some(victim) = self.take_victim(priority) else {
                // A worker may have emptied the queue just now.
                return self.try_enter_root(to);
            };
            match self.discard_then(victim, || self.try_enter_root(to)) {
                Err(Refusal::Full) => {}
                entered => return entered,
            }
        }
    }

    /// Whether too many cancelled tasks wait in the run queue for a worker to get to them. Delayed
    /// tasks can add to those too, once they are due, so they have a limit as well.
    #[inline]
    pub(super) fn is_clogged(&self, destination: Destination) -> bool {
        let cancelled = self.timers.wheel.cancelled_in_flight();
        cancelled > MIN_CANCELLED_LIMIT && {
            let limit = self.settings.capacity.max(MIN_CANCELLED_LIMIT);
            match destination {
                Destination::Queue => cancelled > limit,
                _ => cancelled > limit.saturating_mul(2),
            }
        }
    }

    /// Takes the tasks that were cancelled or moved later out of the run queue.
    pub(super) fn sweep_queue(&self) {
        let stale = self.retain_queued(|entry| self.is_due(entry));
        self.announce_all();
        (stale.into_iter()).for_each(|entry| self.notify(self.reinsert(entry)));
    }

    /// Takes the first due one-shot of the lowest priority that has one, up to `highest`.
    fn take_victim(&self, highest: Priority) -> Option<Entry> {
        let priorities = Priority::DESCENDING
            .into_iter()
            .rev()
            .filter(|&own| own <= highest);
        // It repeats only for an entry that was cancelled or moved, which then leaves the queue.
        loop {
            let mut queue = self.queue.lock();
            let taken = (priorities.clone()).find_map(|priority| take_oldest(&mut queue, priority));
            drop(queue);
            self.announce_all();
            let entry = taken?;
            self.count_dequeued(&entry);
            if self.is_due(&entry) {
                return Some(entry);
            }
            self.notify(self.reinsert(entry));
        }
    }

    /// Cancels a task for want of room. `take_room` is called before the task's destructor, or a waiter
    /// for capacity, can use the unit that this frees.
    pub(super) fn discard_then<R>(&self, entry: Entry, take_room: impl FnOnce() -> R) -> R {
        let AfterCancel::End(guard, _) = entry.cancel() else {
            self.timers.wheel.drop_cancelled(entry);
            return take_room();
        };
        let scopes = self.scopes_of(&entry);
        scopes.count(Event::Discarded);
        self.record_cancel(scopes, &entry, Ending::Cancelled);
        let taken = take_room();
        self.clean_up(scopes, guard);
        taken
    }
}

fn take_oldest(queue: &mut Locked<'_>, priority: Priority) -> Option<Entry> {
    let lanes = [Lane::Released(priority), Lane::Main(priority)].into_iter();
    let firsts = lanes.filter_map(|lane| Some((queue.first_one_shot(lane)?.since, lane)));
    let (_, lane) = firsts.min_by_key(|&(since, _)| since)?;
    queue.take_one_shot(lane)
}
