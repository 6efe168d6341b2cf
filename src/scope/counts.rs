//! Counts tasks in and out: for capacity, for termination and for the metrics.
//!
//! Every count is split by shard, so that submitters share no cache line, and only ever rises. To
//! find out whether all tasks have left, a scan reads the exits first and the entries second. A task
//! that comes and goes during the scan can then only make the entries look too many, never too few.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use crate::error::RejectReason::{self, Full, Shutdown};
use crate::util::shard::{Shard, ShardCount, Sharded};
use crate::util::sync::{AtomicU64, Update};

/// A snapshot of the counts of a scheduler or a [`Group`](crate::Group), which include those of the
/// groups inside it. It is exact when no other call is in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Metrics {
    /// Capacity in use: one-shots that have not started, periodic tasks and
    /// [`Timer`](crate::Timer)s that have not ended, and [`Permit`](crate::Permit)s.
    pub pending: usize,
    /// Runs in progress.
    pub running: usize,
    /// Tasks that are due and wait for a worker. On a [`Driver`](crate::Driver), a task with a
    /// deadline counts from when the loop first finds it due.
    pub queued: usize,
    /// Async timers that have been polled and are still waiting.
    pub sleeping: usize,
    /// Worker threads that are alive, not counting those for high priority.
    pub workers: usize,
    /// Runs that returned.
    pub completed: u64,
    /// Accepted tasks that ended as cancelled.
    pub cancelled: u64,
    /// Runs that panicked.
    pub panicked: u64,
    /// Submissions that were refused.
    pub rejected: u64,
    /// Tasks that [`WhenFull::CallerRuns`](crate::WhenFull::CallerRuns) ran on their submitter.
    pub caller_ran: u64,
    /// Tasks that either of the discarding policies dropped.
    pub discarded: u64,
    /// Runs that did not start because of [`with_max_lateness`](crate::Handle::with_max_lateness).
    pub expired: u64,
}

/// In the order of their counts in an [`Account`]. Those from `Left` to `Cancelled` are the frequent ones.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    RunSkipped,
    Panicked,
    CallerRan,
    Discarded,
    Expired,
    /// See [`Counts::leave`].
    Left,
    Completed,
    /// A group's task was given a ticket. The root counts only how it differs from the length of the
    /// scheduler's lanes: a task came to a gate, or a turn left those lanes.
    Queued,
    /// The opposite.
    Dequeued,
    /// Of a run that returns no capacity. `Outflow::started` has the rest.
    RunStarted,
    SleepStarted,
    SleepEnded,
    Cancelled,
    Rejected,
}

const EVENTS: usize = Event::Rejected as usize + 1;

/// Set in both counts of entries once no more may come.
const CLOSED: u64 = 1 << 63;

/// Written by the threads that submit.
#[derive(Default)]
struct Intake {
    /// Entries that took a unit of capacity.
    charged: AtomicU64,
    /// Entries that took none.
    uncharged: AtomicU64,
    /// `charged` may rise to this without a look at the outflow, which other threads write.
    ceiling: AtomicU64,
    /// This shard's share of the capacity.
    quota: u64,
}

/// The ways in which a shard's units of capacity come back, from any thread.
#[derive(Default)]
struct Outflow {
    returned: AtomicU64,
    /// From tasks that were cancelled while they waited. This is also their count in the metrics.
    withdrawn: AtomicU64,
    /// From one-shots that have started. Likewise.
    started: AtomicU64,
}

/// Three cache lines: one for the outflow, one for the frequent events and one for the intake. The rare
/// events fill the gaps, since every group has an account.
#[derive(Default)]
#[repr(C, align(64))]
struct Account {
    outflow: Outflow,
    /// Each thread counts in its own shard.
    events: [AtomicU64; EVENTS],
    intake: Intake,
}

#[cfg(not(tourbillon_loom))]
const _: () = {
    let events = std::mem::offset_of!(Account, events);
    assert!(
        events + 8 * Event::Left as usize == 64 && events + 8 * Event::Rejected as usize == 128
    );
};

impl Account {
    #[inline]
    fn units_back(&self) -> u64 {
        let back = &self.outflow;
        back.returned.load(Relaxed) + back.withdrawn.load(Relaxed) + back.started.load(Relaxed)
    }

    #[inline]
    fn has_room(&self, charged: u64) -> bool {
        charged < self.intake.ceiling.load(Relaxed) || self.raise_ceiling(charged)
    }

    /// Returns whether that has made room.
    #[inline(never)]
    fn raise_ceiling(&self, charged: u64) -> bool {
        let ceiling = self.intake.quota.saturating_add(self.units_back());
        if charged < ceiling {
            self.intake.ceiling.store(ceiling, Relaxed);
        }
        charged < ceiling
    }
}

#[inline]
fn enter_if(entries: &AtomicU64, fits: impl Fn(u64) -> bool) -> Result<(), RejectReason> {
    let admit = |count| (count < CLOSED && fits(count)).then_some(count + 1);
    match entries.update_if(Relaxed, Relaxed, admit) {
        Ok(_) => Ok(()),
        Err(CLOSED..) => Err(Shutdown),
        Err(_) => Err(Full),
    }
}

pub(crate) struct Counts(Sharded<Account>);

impl Counts {
    pub(crate) fn new(shards: ShardCount, capacity: usize) -> Self {
        Self(Sharded::new(shards, |shard| {
            let mut account = Account::default();
            let odd_one = shard.index() < capacity % shards.get();
            account.intake.quota = (capacity / shards.get() + usize::from(odd_one)) as u64;
            account
        }))
    }

    /// Counts an entry that takes a unit of capacity, and returns the shard that gave it: this
    /// thread's if it has any. Termination waits until the entry has left.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<Shard, RejectReason> {
        let own = self.0.count().current();
        match self.enter_through(own) {
            Err(Full) => self.enter_through_another(own),
            entered => entered,
        }
    }

    #[inline(always)]
    fn enter_through(&self, shard: Shard) -> Result<Shard, RejectReason> {
        let account = &self.0[shard];
        enter_if(&account.intake.charged, |count| account.has_room(count)).map(|()| shard)
    }

    #[cold]
    fn enter_through_another(&self, own: Shard) -> Result<Shard, RejectReason> {
        let mut tries =
            (self.0.count().all_from(own).skip(1)).map(|shard| self.enter_through(shard));
        (tries.find(|tried| *tried != Err(Full))).unwrap_or(Err(Full))
    }

    /// Counts an entry that needs no capacity.
    pub(crate) fn enter_uncharged(&self) -> Result<(), RejectReason> {
        enter_if(&self.0.local().intake.uncharged, |_| true)
    }

    pub(crate) fn has_room(&self) -> bool {
        let has_room = |account: &Account| account.has_room(account.intake.charged.load(Relaxed));
        self.0.iter().any(has_room)
    }

    /// A group has one shard, whichever of the scheduler's the task is charged to.
    #[inline]
    fn outflow(&self, shard: Shard) -> &Outflow {
        &self.0[self.0.count().wrap(shard.index() as u8)].outflow
    }

    #[inline]
    pub(crate) fn return_unit(&self, shard: Shard) {
        // SeqCst, with the fence in `Waitlist::join`: a new waiter finds the room, or the load that
        // follows this finds the waiter.
        self.outflow(shard).returned.fetch_add(1, SeqCst);
    }

    /// Returns the unit and counts a cancel, with one write.
    #[inline]
    pub(crate) fn withdraw(&self, charged_to: Option<Shard>) {
        match charged_to {
            Some(shard) => _ = self.outflow(shard).withdrawn.fetch_add(1, Relaxed),
            None => self.count(Event::Cancelled),
        }
    }

    /// Counts the start of a run, and returns the unit if it gives one up, with one write.
    #[inline]
    pub(crate) fn start_run(&self, returns: Option<Shard>) {
        match returns {
            // SeqCst: as in `return_unit`.
            Some(shard) => _ = self.outflow(shard).started.fetch_add(1, SeqCst),
            None => self.count(Event::RunStarted),
        }
    }

    #[inline]
    pub(crate) fn leave(&self) {
        // It releases to `is_settled`, which sees this task's entry and all that the task did. SeqCst,
        // with a shutdown's fence: that finds this exit, or the load that follows finds the phase.
        self.0.local().events[Event::Left as usize].fetch_add(1, SeqCst);
    }

    pub(crate) fn close(&self) {
        for account in self.0.iter() {
            account.intake.charged.fetch_or(CLOSED, Relaxed);
            account.intake.uncharged.fetch_or(CLOSED, Relaxed);
        }
    }

    /// Whether any shard refuses entries yet.
    pub(crate) fn is_closed(&self) -> bool {
        (self.0.iter()).any(|account| account.intake.charged.load(Relaxed) >= CLOSED)
    }

    /// Whether no more entries can come, and all have left.
    pub(crate) fn is_settled(&self) -> bool {
        // Acquire: see `leave`.
        let exits = |account: &Account| account.events[Event::Left as usize].load(Acquire);
        let left: u64 = self.0.iter().map(exits).sum();
        let entries = (self.0.iter())
            .flat_map(|account| [&account.intake.charged, &account.intake.uncharged])
            .map(|entries| entries.load(Relaxed).checked_sub(CLOSED));
        entries.sum::<Option<u64>>() == Some(left)
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.count_many(event, 1);
    }

    #[inline]
    pub(crate) fn count_many(&self, event: Event, times: u64) {
        self.0.local().events[event as usize].fetch_add(times, Relaxed);
    }

    /// A count that rises when a one-shot starts, an async timer ends or a waiting task is cancelled.
    pub(crate) fn ended_waits(&self) -> u64 {
        let ended = |account: &Account| {
            let Outflow {
                started, withdrawn, ..
            } = &account.outflow;
            let sleeps = &account.events[Event::SleepEnded as usize];
            started.load(Relaxed) + withdrawn.load(Relaxed) + sleeps.load(Relaxed)
        };
        self.0.iter().map(ended).sum()
    }

    pub(crate) fn pending(&self) -> usize {
        let pending = |account: &Account| {
            // Acquire keeps this load before those of the outflow: see `metrics`.
            let charged = account.intake.charged.load(Acquire) & !CLOSED;
            (charged.saturating_sub(account.units_back())).min(account.intake.quota) as usize
        };
        self.0.iter().map(pending).sum()
    }

    /// How many more `Queued` than `Dequeued` there have been.
    pub(crate) fn queued(&self) -> isize {
        // Acquire keeps the loads in order: see `metrics`.
        let count = |account: &Account, event| account.events[event as usize].load(Acquire);
        let total = |event| (self.0.iter().map(|account| count(account, event))).sum::<u64>();
        total(Event::Queued).wrapping_sub(total(Event::Dequeued)) as isize
    }

    pub(crate) fn metrics(&self) -> Metrics {
        // A gauge reads its beginnings before its ends, so that it never shows more than its limit.
        // Acquire keeps the loads in that order.
        let count = |account: &Account, event| account.events[event as usize].load(Acquire);
        let sum = |of: &dyn Fn(&Account) -> u64| self.0.iter().map(of).sum::<u64>();
        let total = |event| sum(&|account| count(account, event));
        let gauge = |begun: u64, ends: &[Event]| {
            begun.saturating_sub(ends.iter().map(|&end| total(end)).sum()) as usize
        };
        let withdrawn = |account: &Account| account.outflow.withdrawn.load(Relaxed);
        let started = |account: &Account| account.outflow.started.load(Acquire);
        let runs = total(Event::RunStarted) + sum(&started);
        let run_ends = [Event::Completed, Event::Panicked, Event::RunSkipped];
        Metrics {
            pending: self.pending(),
            running: gauge(runs, &run_ends),
            queued: self.queued().max(0) as usize,
            sleeping: gauge(total(Event::SleepStarted), &[Event::SleepEnded]),
            workers: 0,
            completed: total(Event::Completed),
            cancelled: total(Event::Cancelled) + sum(&withdrawn),
            panicked: total(Event::Panicked),
            rejected: total(Event::Rejected),
            caller_ran: total(Event::CallerRan),
            discarded: total(Event::Discarded),
            expired: total(Event::Expired),
        }
    }
}
