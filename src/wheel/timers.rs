//! The wheel with its lock, and the time by which the host must next poll it.
//!
//! No wake-up is lost, because each side writes, and only then reads what the other writes:
//!
//! ```text
//!     inserter:  publish the entry    SeqCst   if `next_poll` is too late: lower it, and tell the host
//!     poller:    store `next_poll`    fence    look through the wheel again
//! ```
//!
//! So the inserter sees the poller's plan, or the poller's second look sees the entry. The models are
//! in `loom-tests/models/waking.rs`.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::driver::{Budget, WheelDriver};
use super::walk::WalkId;
use super::{Density, Inserted, Wheel};
use crate::clock::{AtomicNanos, Nanos};
use crate::task::{Entry, Owner, TaskRef};
use crate::util::OutOfMemory;
use crate::util::fair::FairMutex;
use crate::util::shard::ShardCount;
use crate::util::sync::{AtomicU64, MutexGuard, fence, scaled};

/// Whether the host has to be told that the next poll has become earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[must_use = "a host that is not told oversleeps"]
pub(crate) enum Notify {
    Nobody,
    Host,
}

impl Notify {
    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        self.max(other)
    }
}

/// How many entries one poll may touch.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    release: Budget,
    chores: Budget,
}

impl Slice {
    /// A few microseconds, for a loop that has a budget to keep.
    pub(crate) const SMALL: Self = Self::new(16, 32);
    /// Some tens of microseconds.
    pub(crate) const LARGE: Self = Self::new(256, 128);
    /// For a loop that is about to sleep, and would like to sleep for as long as it can.
    pub(crate) const CHORES_ONLY: Self = Self {
        release: Budget(0),
        ..Self::new(0, 512)
    };
    /// For a walk, whose cascades must gain on those that the releases bring about.
    pub(crate) const WALK: Self = Self::new(256, 512);

    const fn new(release: usize, chores: usize) -> Self {
        Self {
            release: Budget(scaled(release, 8)),
            chores: Budget(scaled(chores, 8)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Polled {
    /// Everything that was due before this time has been released.
    pub(crate) frontier: Nanos,
    /// Deadlines are so dense that the polls are a nap apart.
    pub(crate) is_dense: bool,
}

/// What a thread does if another is polling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Locking {
    GiveUp,
    Wait,
}

/// How long a due entry may wait, so that one poll releases several.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Patience {
    pub(crate) coalesce: Duration,
    /// Where deadlines are dense.
    pub(crate) nap: Duration,
}

pub(crate) struct Timers<O: Owner> {
    wheel: Wheel<O>,
    /// The calls of promise 13 never take this lock, and it is never held across a user's code.
    driver: CachePadded<FairMutex<WheelDriver<O>>>,
    next_poll: CachePadded<AtomicNanos>,
    /// The last poll left entries that may be due from this time on, or else it is never.
    unreleased: CachePadded<AtomicNanos>,
    patience: Patience,
    /// In nanoseconds: what [`Timers::limit_patience`] has left of it.
    most_patience: AtomicU64,
}

impl<O: Owner> Timers<O> {
    /// Timers that hold `preallocate` entries without calling the allocator.
    pub(crate) fn new(
        shards: ShardCount,
        preallocate: usize,
        patience: Patience,
        now: Nanos,
    ) -> Result<Self, OutOfMemory> {
        let wheel = Wheel::new(shards, now, preallocate)?;
        Ok(Self {
            driver: FairMutex::new(WheelDriver::new(&wheel, preallocate)?).into(),
            wheel,
            next_poll: AtomicNanos::new(Nanos::NEVER).into(),
            unreleased: AtomicNanos::new(Nanos::NEVER).into(),
            patience,
            most_patience: AtomicU64::new(u64::MAX),
        })
    }

    /// From now on, no entry waits for a poll for longer than `most`. The caller fences before it
    /// inserts one that relies on that: the second look of a poller that finds the entry finds this too.
    pub(crate) fn limit_patience(&self, most: Duration) {
        let most = u64::try_from(most.as_nanos()).unwrap_or(u64::MAX);
        self.most_patience.fetch_min(most, Relaxed);
    }

    fn patience(&self) -> Patience {
        let most = || Duration::from_nanos(self.most_patience.load(Relaxed));
        let limited = |usual: Duration| match usual.is_zero() {
            true => usual,
            false => usual.min(most()),
        };
        Patience {
            coalesce: limited(self.patience.coalesce),
            nap: limited(self.patience.nap),
        }
    }

    /// A time that no entry is before which the last poll found due and had to leave.
    pub(crate) fn unreleased(&self) -> Nanos {
        // Acquire, with `Poller::poll`: what that poll released is in its lanes.
        self.unreleased.load(Acquire)
    }

    #[inline]
    pub(crate) fn next_poll(&self) -> Nanos {
        // SeqCst, with the fence in the drop of a `Poller`: see the module's protocol. It also acquires
        // that plan, so whoever finds no poll due finds in the lanes what the last one released.
        self.next_poll.load(SeqCst)
    }

    /// A guess at when a poll will be needed after the one at `next`. It may be too late.
    pub(crate) fn following_poll(&self, next: Nanos) -> Nanos {
        self.wheel
            .following_poll(next)
            .after(self.patience().coalesce)
    }

    /// Inserts a task that no other thread can cancel or move yet, because none has seen it.
    #[inline]
    pub(crate) fn insert_new(&self, entry: Entry<O>, task: &TaskRef<O>, deadline: Nanos) -> Notify {
        match self.wheel.insert(entry, deadline) {
            Inserted::PollBy(time) => self.poll_for_deadline(time),
            Inserted::Overtaken => self.insert_again(task),
        }
    }

    #[cold]
    fn insert_again(&self, task: &TaskRef<O>) -> Notify {
        (self.wheel.remove(task)).map_or(Notify::Nobody, |(entry, _)| self.reinsert(entry, task))
    }

    /// Inserts a task that other threads may be changing. It drops the entry of a cancelled one.
    pub(crate) fn reinsert(&self, entry: Entry<O>, task: &TaskRef<O>) -> Notify {
        let insert = |entry, deadline| self.wheel.insert(entry, deadline);
        self.poll_for_deadline(self.wheel.reinsert_with(entry, task, insert))
    }

    /// Takes out a task that this thread has just cancelled or moved earlier, if it is in the wheel.
    #[inline]
    pub(crate) fn remove(&self, task: &TaskRef<O>) -> Option<(Entry<O>, Notify)> {
        Some(match self.wheel.remove_changed(task)? {
            (entry, Density::Fine) => (entry, Notify::Nobody),
            (entry, Density::Sparse) => (entry, self.poll_for_chore()),
        })
    }

    /// Asks for a poll at once, for work that the caller has just made.
    #[cold]
    pub(crate) fn poll_for_chore(&self) -> Notify {
        // With the fence in the drop of a `Poller`: that poller finds the work, or this finds its plan.
        fence(SeqCst);
        self.poll_by(Nanos::ZERO)
    }

    #[inline]
    fn poll_for_deadline(&self, time: Nanos) -> Notify {
        match time < self.next_poll() {
            true => self.poll_by(time.after(self.patience().coalesce)),
            false => Notify::Nobody,
        }
    }

    /// The caller's own fence or `SeqCst` load pairs with a poller's. A host that is told orders this
    /// write against its sleepers itself.
    fn poll_by(&self, time: Nanos) -> Notify {
        match self.next_poll.lower(time, Relaxed) {
            true => Notify::Host,
            false => Notify::Nobody,
        }
    }

    /// The right to advance the wheel to `now`. Its drop leaves in `notify` whom to tell.
    pub(crate) fn lock<'a>(
        &'a self,
        locking: Locking,
        now: Nanos,
        notify: &'a mut Notify,
    ) -> Option<Poller<'a, O>> {
        let driver = match locking {
            Locking::GiveUp => self.driver.try_lock()?,
            Locking::Wait => self.driver.lock_in_turn(),
        };
        Some(Poller {
            timers: self,
            driver,
            now,
            notify,
        })
    }
}

/// The right to advance the wheel. Dropping it publishes the time of the next poll.
pub(crate) struct Poller<'a, O: Owner> {
    timers: &'a Timers<O>,
    driver: MutexGuard<'a, WheelDriver<O>>,
    now: Nanos,
    notify: &'a mut Notify,
}

impl<O: Owner> Poller<'_, O> {
    /// Gives `release` the due entries in order, each with the time at which it came due, and does
    /// some chores. If `release` hands an entry back, the rest wait for the next poll.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        mut slice: Slice,
        mut release: impl FnMut(Entry<O>, Nanos) -> Result<(), Entry<O>>,
    ) -> Polled {
        let (driver, wheel, now) = (&mut *self.driver, &self.timers.wheel, self.now);
        driver.advance(wheel, now);
        let (pin, mut released) = (wheel.pin(), 0);
        while let Some((entry, deadline)) = driver.pop_due(wheel, now, &mut slice.release) {
            // A task that was moved into the past came due when it was moved, and overtakes nothing.
            if let Err(refused) = release(entry, deadline.max(driver.reached)) {
                driver.reinsert(wheel, refused);
                break;
            }
            // Each entry has been cascaded a few times, so this keeps ahead of a steady stream.
            slice.chores.0 += 2;
            released += 1;
        }
        drop(pin);
        driver.nap.note(released, now, self.timers.patience().nap);
        driver.do_chores(wheel, now, slice.chores);
        driver.reached = driver.frontier().min(now).max(driver.reached);
        let unreleased = Some(driver.frontier()).filter(|&frontier| frontier <= now);
        // Release: see `Timers::unreleased`.
        (self.timers.unreleased).store(unreleased.unwrap_or(Nanos::NEVER), Release);
        Polled {
            frontier: unreleased.unwrap_or(now.next()),
            is_dense: now < driver.nap.until,
        }
    }

    /// See [`WheelDriver::pay_for_growth`].
    pub(crate) fn pay_for_growth(&mut self) {
        self.driver.pay_for_growth(&self.timers.wheel, self.now);
    }

    /// The exact earliest deadline in the wheel.
    pub(crate) fn next_deadline(&mut self) -> Option<Nanos> {
        self.driver.next_deadline(&self.timers.wheel, self.now)
    }

    /// Starts to list the tasks. The caller polls and collects until the walk is over.
    pub(crate) fn begin_walk(&mut self) -> WalkId {
        self.driver.begin_walk(&self.timers.wheel)
    }

    /// Moves the tasks that a walk has met to `out`. It may meet one more than once.
    pub(crate) fn collect(&mut self, walk: WalkId, out: &mut Vec<TaskRef<O>>) -> ControlFlow<()> {
        self.driver.collect(walk, out)
    }
}

impl<O: Owner> Drop for Poller<'_, O> {
    fn drop(&mut self) {
        let Self {
            timers,
            driver,
            now,
            ..
        } = &*self;
        let look = || driver.next_poll(&timers.wheel, *now, timers.patience().coalesce);
        let planned = look();
        // Release: see `Timers::next_poll`.
        let before = timers.next_poll.swap(planned, Release);
        // With `Wheel::insert` and the fence in `poll_for_chore`: those threads find this plan, or the
        // second look finds what they did.
        fence(SeqCst);
        let revised = if planned > *now { look() } else { planned };
        if revised < planned {
            timers.next_poll.lower(revised, Relaxed);
        }
        if planned < before || revised < planned {
            *self.notify = Notify::Host;
        }
    }
}
