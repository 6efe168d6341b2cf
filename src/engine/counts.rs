//! Counts tasks in and out: for capacity, for termination and for the metrics.
//!
//! Every count is split by shard, and only rises. So no line is shared on the way in,
//! and a scan that reads the exits before the entries cannot be fooled by a task in passing.

use std::num::NonZeroU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::util::shard::{Shard, ShardCount, Sharded};
use crate::util::sync::AtomicU64;

/// A snapshot of a scheduler's counts. It is exact when no other call is in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Metrics {
    /// Capacity in use: one-shots that have not started, and periodic tasks and
    /// [`Timer`](crate::Timer)s that have not ended.
    pub pending: usize,
    /// Runs in progress.
    pub running: usize,
    /// Worker threads that are alive.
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
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    RunStarted,
    RunSkipped,
    Completed,
    Panicked,
    Cancelled,
    Rejected,
    CallerRan,
    Discarded,
}

const EVENTS: usize = Event::Discarded as usize + 1;

/// One unit of capacity, which names the shard that it is owed to.
#[derive(Clone, Copy)]
pub(crate) struct Unit(NonZeroU8);

pub(crate) enum Refusal {
    Closed,
    Full,
}

/// Written by the threads that submit.
#[derive(Default)]
struct Intake {
    /// Tasks that have entered, each with a unit of capacity, and `CLOSED` once no more may.
    entered: AtomicU64,
    /// `entered` may rise to this without a look at the outflow, which other threads write.
    ceiling: AtomicU64,
}

const CLOSED: u64 = 1 << 63;

/// The two ways in which a shard's units come back.
#[derive(Default)]
struct Outflow {
    returned: AtomicU64,
    /// From tasks that were cancelled while they waited. This is also their count in the metrics.
    withdrawn: AtomicU64,
}

/// Written by the threads that run and end tasks, each in its own shard.
#[derive(Default)]
struct Tally {
    left: AtomicU64,
    events: [AtomicU64; EVENTS],
}

struct Account {
    intake: CachePadded<Intake>,
    outflow: CachePadded<Outflow>,
    tally: CachePadded<Tally>,
    quota: u64,
}

impl Account {
    #[inline]
    fn units_back(&self) -> u64 {
        self.outflow.returned.load(Relaxed) + self.outflow.withdrawn.load(Relaxed)
    }

    #[inline]
    fn has_room(&self, entered: u64) -> bool {
        if entered < self.intake.ceiling.load(Relaxed) {
            return true;
        }
        let ceiling = self.quota.saturating_add(self.units_back());
        if entered < ceiling {
            self.intake.ceiling.store(ceiling, Relaxed);
        }
        entered < ceiling
    }

    #[inline]
    fn enter_if(&self, fits: impl Fn(u64) -> bool) -> Result<(), Refusal> {
        let admit = |entered| (entered < CLOSED && fits(entered)).then_some(entered + 1);
        match self.intake.entered.fetch_update(Relaxed, Relaxed, admit) {
            Ok(_) => Ok(()),
            Err(CLOSED..) => Err(Refusal::Closed),
            Err(_) => Err(Refusal::Full),
        }
    }
}

pub(crate) struct Ledger(Sharded<Account>);

impl Ledger {
    pub(crate) fn new(shards: ShardCount, capacity: usize) -> Self {
        Self(Sharded::new(shards, |shard| {
            let odd_one = shard.index() < capacity % shards.get();
            Account {
                intake: CachePadded::default(),
                outflow: CachePadded::default(),
                tally: CachePadded::default(),
                quota: (capacity / shards.get() + usize::from(odd_one)) as u64,
            }
        }))
    }

    /// Counts a task in with a unit of capacity: from `first`'s share, or else from another's.
    /// Termination waits until it has left.
    #[inline]
    pub(crate) fn enter(&self, first: Shard) -> Result<Unit, Refusal> {
        for shard in self.0.count().all_from(first) {
            let account = &self.0[shard];
            match account.enter_if(|entered| account.has_room(entered)) {
                Ok(()) => return Ok(Unit(NonZeroU8::MIN.saturating_add(shard.index() as u8))),
                Err(Refusal::Closed) => return Err(Refusal::Closed),
                Err(Refusal::Full) => {}
            }
        }
        Err(Refusal::Full)
    }

    /// Counts in a task that will never wait, and so needs no capacity.
    pub(crate) fn enter_without_unit(&self) -> Result<(), Refusal> {
        let account = self.0.local();
        account.enter_if(|_| true)?;
        account.outflow.returned.fetch_add(1, Relaxed);
        Ok(())
    }

    #[inline]
    fn outflow(&self, Unit(number): Unit) -> &Outflow {
        &self.0[self.0.count().nth(number.get() - 1)].outflow
    }

    #[inline]
    pub(crate) fn return_unit(&self, unit: Option<Unit>) {
        if let Some(unit) = unit {
            self.outflow(unit).returned.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn leave(&self) {
        // Release, with `is_settled`: it sees this task's entry, and all that the task did.
        self.0.local().tally.left.fetch_add(1, Release);
    }

    /// Returns the unit and counts a cancel, with one write.
    #[inline]
    pub(crate) fn withdraw(&self, unit: Option<Unit>) {
        match unit {
            Some(unit) => _ = self.outflow(unit).withdrawn.fetch_add(1, Relaxed),
            None => self.count(Event::Cancelled),
        }
    }

    pub(crate) fn close(&self) {
        for account in self.0.iter() {
            account.intake.entered.fetch_or(CLOSED, Relaxed);
        }
    }

    /// Whether any shard refuses tasks yet.
    pub(crate) fn is_closed(&self) -> bool {
        (self.0.iter()).any(|account| account.intake.entered.load(Relaxed) >= CLOSED)
    }

    /// Whether the ledger is closed and every task has left.
    pub(crate) fn is_settled(&self) -> bool {
        // Acquire: see `leave`.
        let exits = |account: &Account| account.tally.left.load(Acquire);
        let entries = |account: &Account| account.intake.entered.load(Relaxed).checked_sub(CLOSED);
        let left: u64 = self.0.iter().map(exits).sum();
        self.0.iter().map(entries).sum::<Option<u64>>() == Some(left)
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.0.local().tally.events[event as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn metrics(&self, workers: usize) -> Metrics {
        let mut metrics = Metrics {
            workers,
            ..Metrics::default()
        };
        for account in self.0.iter() {
            // Beginnings are read before ends, so that a gauge never shows more than its limit.
            // Acquire keeps the loads in that order.
            let count = |event| account.tally.events[event as usize].load(Acquire);
            let entered = account.intake.entered.load(Acquire) & !CLOSED;
            let pending = entered.saturating_sub(account.units_back());
            metrics.pending += pending.min(account.quota) as usize;

            let started = count(Event::RunStarted);
            let (completed, panicked) = (count(Event::Completed), count(Event::Panicked));
            let over = completed + panicked + count(Event::RunSkipped);
            metrics.running += started.saturating_sub(over) as usize;
            metrics.completed += completed;
            metrics.panicked += panicked;
            metrics.cancelled += count(Event::Cancelled) + account.outflow.withdrawn.load(Relaxed);
            metrics.rejected += count(Event::Rejected);
            metrics.caller_ran += count(Event::CallerRan);
            metrics.discarded += count(Event::Discarded);
        }
        metrics
    }
}
