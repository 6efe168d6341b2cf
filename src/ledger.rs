//! Counts tasks in and out: for capacity, for termination and for the metrics.
//!
//! Every count is split by shard, and only rises. So no line is shared on the way in,
//! and a scan that reads the exits before the entries cannot be fooled by a task in passing.

use std::num::NonZeroU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::shard::{Shard, ShardCount, Sharded};
use crate::sync::AtomicU64;
use crate::task::TaskId;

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

/// Written by the threads that submit.
#[derive(Default)]
struct Intake {
    /// Tasks that have entered, and `CLOSED` once no more may.
    entered: AtomicU64,
    units_taken: AtomicU64,
    /// `units_taken` may rise to this without a look at `units_returned`, which workers write.
    ceiling: AtomicU64,
}

const CLOSED: u64 = 1 << 63;

/// Written by the threads that run and end tasks, each in its own shard.
#[derive(Default)]
struct Tally {
    left: AtomicU64,
    events: [AtomicU64; EVENTS],
}

struct Account {
    intake: CachePadded<Intake>,
    quota: u64,
    units_returned: CachePadded<AtomicU64>,
    tally: CachePadded<Tally>,
}

impl Account {
    #[inline]
    fn take_unit(&self) -> bool {
        let intake = &self.intake;
        let within_quota = |taken: u64| {
            if taken >= intake.ceiling.load(Relaxed) {
                let ceiling = self.quota.saturating_add(self.units_returned.load(Relaxed));
                if taken >= ceiling {
                    return None;
                }
                intake.ceiling.store(ceiling, Relaxed);
            }
            Some(taken + 1)
        };
        (intake
            .units_taken
            .fetch_update(Relaxed, Relaxed, within_quota))
        .is_ok()
    }
}

pub(crate) struct Ledger(Sharded<Account>);

impl Ledger {
    pub(crate) fn new(shards: ShardCount, capacity: usize) -> Self {
        Self(Sharded::new(shards, |shard| {
            let odd_one = shard.index() < capacity % shards.get();
            Account {
                intake: CachePadded::default(),
                quota: (capacity / shards.get() + usize::from(odd_one)) as u64,
                units_returned: CachePadded::default(),
                tally: CachePadded::default(),
            }
        }))
    }

    /// Counts a task in, unless the ledger is closed. Termination waits for it to [`leave`].
    ///
    /// [`leave`]: Self::leave
    #[inline]
    pub(crate) fn enter(&self, shard: Shard) -> Option<TaskId> {
        let entered = &self.0[shard].intake.entered;
        let if_open = |count: u64| (count < CLOSED).then_some(count + 1);
        let before = entered.fetch_update(Relaxed, Relaxed, if_open).ok()?;
        Some(TaskId::new(shard, before + 1))
    }

    #[inline]
    pub(crate) fn leave(&self) {
        // Release, with `is_settled`: it sees this task's entry, and all that the task did.
        self.0.local().tally.left.fetch_add(1, Release);
    }

    pub(crate) fn close(&self) {
        for account in self.0.iter() {
            account.intake.entered.fetch_or(CLOSED, Relaxed);
        }
    }

    /// Whether the ledger is closed and every task has left.
    pub(crate) fn is_settled(&self) -> bool {
        // Acquire: see `leave`.
        let left = self
            .0
            .iter()
            .map(|account| account.tally.left.load(Acquire));
        let left: u64 = left.sum();
        let entered = self.0.iter().map(|account| {
            let entered = account.intake.entered.load(Relaxed);
            entered.checked_sub(CLOSED)
        });
        entered.sum::<Option<u64>>() == Some(left)
    }

    /// Takes a unit of capacity: from `shard`'s share, or else from another's.
    #[inline]
    pub(crate) fn take_unit(&self, shard: Shard) -> Option<Unit> {
        let mut shards = self.0.count().all_from(shard);
        let shard = shards.find(|&shard| self.0[shard].take_unit())?;
        Some(Unit(NonZeroU8::MIN.saturating_add(shard.index() as u8)))
    }

    #[inline]
    pub(crate) fn return_unit(&self, unit: Option<Unit>) {
        if let Some(Unit(number)) = unit {
            let shard = self.0.count().nth(number.get() - 1);
            self.0[shard].units_returned.fetch_add(1, Relaxed);
        }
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
            let taken = account.intake.units_taken.load(Acquire);
            let pending = taken.saturating_sub(account.units_returned.load(Relaxed));
            metrics.pending += pending.min(account.quota) as usize;

            let started = count(Event::RunStarted);
            let (completed, panicked) = (count(Event::Completed), count(Event::Panicked));
            let over = completed + panicked + count(Event::RunSkipped);
            metrics.running += started.saturating_sub(over) as usize;
            metrics.completed += completed;
            metrics.panicked += panicked;
            metrics.cancelled += count(Event::Cancelled);
            metrics.rejected += count(Event::Rejected);
            metrics.caller_ran += count(Event::CallerRan);
            metrics.discarded += count(Event::Discarded);
        }
        metrics
    }
}
