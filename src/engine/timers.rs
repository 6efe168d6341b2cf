//! The wheel, with the time by which the host must next poll it.
//!
//! No wake-up is lost, because each side writes, and only then reads what the other writes:
//!
//! ```text
//!     inserter:  publish the entry    SeqCst   if `next_poll` is too late: lower it, and tell the host
//!     poller:    store `next_poll`    fence    look through the wheel again
//! ```
//!
//! So the inserter sees the new plan, or the second look sees the entry. The models are in
//! `loom-tests/models/waking.rs`.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{Entry, Settings, ShardRef, TaskRef};
use crate::clock::Nanos;
use crate::util::OutOfMemory;
use crate::util::sync::{AtomicU64, Mutex, MutexGuard, fence, lock, scaled};
use crate::wheel::{Budget, Density, Inserted, Wheel, WheelDriver};

/// Whether the host has to be told that the next poll has become earlier.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use = "a host that is not told oversleeps"]
pub(crate) enum Notify {
    Host,
    Nobody,
}

/// How many entries one poll may touch.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    release: Budget,
    chores: Budget,
}

impl Slice {
    /// A few microseconds, for a thread that has tasks to run.
    pub(crate) const SMALL: Self = Self {
        release: Budget(scaled(16, 8)),
        chores: Budget(scaled(32, 8)),
    };
    /// Some tens of microseconds, for a thread that has nothing else to do.
    pub(crate) const LARGE: Self = Self {
        release: Budget(scaled(256, 8)),
        chores: Budget(scaled(128, 8)),
    };
    /// For a loop that is about to sleep, and would like to sleep for as long as it can.
    pub(crate) const CHORES_ONLY: Self = Self {
        release: Budget(0),
        chores: Budget(scaled(512, 8)),
    };
}

pub(crate) struct Timers {
    pub(super) wheel: Wheel<ShardRef>,
    /// The calls of promise 13 never take this lock, and it is never held across a user's code.
    driver: CachePadded<Mutex<WheelDriver<ShardRef>>>,
    next_poll: CachePadded<AtomicU64>,
    coalesce: Duration,
}

impl Timers {
    pub(super) fn new(settings: &Settings, now: Nanos) -> Result<Self, OutOfMemory> {
        let wheel = Wheel::new(settings.shards, now, settings.preallocate)?;
        Ok(Self {
            driver: Mutex::new(WheelDriver::new(&wheel, settings.preallocate)?).into(),
            wheel,
            next_poll: AtomicU64::new(Nanos::NEVER.0).into(),
            coalesce: settings.coalesce,
        })
    }

    #[inline]
    pub(crate) fn next_poll(&self) -> Nanos {
        // SeqCst, with the fence in `Poller::finish`: see the module's protocol.
        Nanos(self.next_poll.load(SeqCst))
    }

    /// A guess at when a poll will be needed after the one at `next`. It may be too late.
    pub(crate) fn following_poll(&self, next: Nanos) -> Nanos {
        self.wheel.following_poll(next).after(self.coalesce)
    }

    /// Inserts a task that no other thread can cancel or move yet, because none has seen it.
    #[inline]
    pub(super) fn insert_new(&self, entry: Entry, task: &TaskRef, deadline: Nanos) -> Notify {
        match self.wheel.insert(entry, deadline) {
            Inserted::PollBy(time) => self.poll_for_deadline(time),
            Inserted::Overtaken => self.insert_again(task),
        }
    }

    #[cold]
    fn insert_again(&self, task: &TaskRef) -> Notify {
        (self.wheel.remove(task)).map_or(Notify::Nobody, |(entry, _)| self.reinsert(entry, task))
    }

    /// Inserts a task that other threads may be changing. It drops the entry of a cancelled one.
    pub(super) fn reinsert(&self, entry: Entry, task: &TaskRef) -> Notify {
        self.poll_for_deadline(self.wheel.reinsert(entry, task))
    }

    /// Takes out a task that this thread has just cancelled or moved earlier, if it is in the wheel.
    #[inline]
    pub(super) fn remove(&self, task: &TaskRef) -> Option<(Entry, Notify)> {
        Some(match self.wheel.remove_changed(task)? {
            (entry, Density::Fine) => (entry, Notify::Nobody),
            (entry, Density::Sparse) => (entry, self.poll_for_repacking()),
        })
    }

    #[cold]
    fn poll_for_repacking(&self) -> Notify {
        // With the fence in `Poller::finish`: it finds the holes, or this finds its plan.
        fence(SeqCst);
        self.poll_by(Nanos::ZERO)
    }

    #[inline]
    fn poll_for_deadline(&self, time: Nanos) -> Notify {
        match time < self.next_poll() {
            true => self.poll_by(time.after(self.coalesce)),
            false => Notify::Nobody,
        }
    }

    /// Brings the next poll forward to `time`. The caller has fenced since it made work for that.
    pub(crate) fn poll_by(&self, time: Nanos) -> Notify {
        // SeqCst, with the timer thread's fence: it reads this time, or a worker that goes on to
        // read its alarm finds that too late.
        match time < self.next_poll() && time.0 < self.next_poll.fetch_min(time.0, SeqCst) {
            true => Notify::Host,
            false => Notify::Nobody,
        }
    }

    pub(crate) fn lock(&self) -> Poller<'_> {
        Poller {
            timers: self,
            driver: lock(&self.driver),
        }
    }

    pub(crate) fn try_lock(&self) -> Option<Poller<'_>> {
        let driver = self.driver.try_lock().ok()?;
        Some(Poller {
            timers: self,
            driver,
        })
    }
}

/// The right to advance the wheel. Whoever uses it ends with [`finish`](Self::finish).
pub(crate) struct Poller<'a> {
    timers: &'a Timers,
    driver: MutexGuard<'a, WheelDriver<ShardRef>>,
}

impl Poller<'_> {
    /// Gives `release` the entries that are due at `now`, in order, and does some chores. Returns a
    /// time before which everything has been released.
    pub(super) fn poll(
        &mut self,
        now: Nanos,
        mut slice: Slice,
        mut release: impl FnMut(Entry, Nanos),
    ) -> Nanos {
        let (driver, wheel) = (&mut *self.driver, &self.timers.wheel);
        driver.advance(wheel, now);
        let pin = wheel.pin();
        while let Some((entry, deadline)) = driver.pop_due(wheel, now, &mut slice.release) {
            release(entry, deadline);
            // Each entry has been cascaded a few times, so this keeps ahead of a steady stream.
            slice.chores.0 += 2;
        }
        drop(pin);
        driver.do_chores(wheel, now, slice.chores);
        driver.frontier().min(Nanos(now.0 + 1))
    }

    /// See [`WheelDriver::pay_for_growth`].
    pub(crate) fn pay_for_growth(&mut self, now: Nanos) {
        self.driver.pay_for_growth(&self.timers.wheel, now);
    }

    /// The exact earliest deadline in the wheel.
    pub(crate) fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        self.driver.next_deadline(&self.timers.wheel, now)
    }

    /// Shows `keep` every entry in the wheel, and takes out those that it does not want.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let (driver, wheel) = (&mut *self.driver, &self.timers.wheel);
        let mut taken = Vec::new();
        for entry in driver.take_all(wheel) {
            match keep(&entry) {
                true => driver.reinsert(wheel, entry),
                false => taken.push(entry),
            }
        }
        taken
    }

    /// Publishes the time of the next poll, and unlocks.
    pub(crate) fn finish(self, now: Nanos) -> Notify {
        let Self { timers, driver } = self;
        let look = || driver.next_poll(&timers.wheel, now, timers.coalesce).0;
        let planned = look();
        let before = timers.next_poll.swap(planned, Relaxed);
        // With `Wheel::insert`, and the fences in `poll_for_repacking` and `Engine::announce`: they
        // find this plan, or the second look finds what they did.
        fence(SeqCst);
        let revised = if planned > now.0 { look() } else { planned };
        if revised < planned {
            timers.next_poll.fetch_min(revised, Relaxed);
        }
        match planned < before || revised < planned {
            true => Notify::Host,
            false => Notify::Nobody,
        }
    }
}
