//! Keeps a loop on timers that are always due from starving its executor.
//!
//! Each thread counts the timers that have been ready on it. At the limit, a timer that is due wakes
//! its task and is pending instead. The count starts again when such a timer is polled again, which
//! shows that the executor has had its turn. Until then the next few timers yield too, or else a
//! `select` would go on with its second timer when the first has yielded.

use std::cell::Cell;
use std::task::{Context, Poll};
use std::time::Instant;

use crate::clock::{Clock, Nanos};
use crate::util::sync::thread_local;

/// As many as tokio's cooperative budget allows.
const MAX_READY: u8 = 128;
/// More than a `select` has timers that are always due. There has to be a limit, since a timer that
/// has yielded may be dropped and never polled again.
const MAX_YIELDS: u8 = 8;
/// A loop whose deadline moves on reaches that of a timeout around it. One that stays at a deadline
/// never would, so it counts as endless after this many yields, which is a million timers.
const MAX_REPEATS: u16 = 8192;

struct Streak {
    /// Up to `MAX_READY`, the timers that were ready. Beyond that, those that have yielded since.
    count: Cell<u8>,
    /// The earliest deadline of a timer that has yielded within the innermost `watch`.
    earliest_yield: Cell<Nanos>,
}

thread_local! {
    static STREAK: Streak = const { Streak { count: Cell::new(0), earliest_yield: Cell::new(Nanos::UNARMED) } };
}

/// A timer's part in its thread's streak.
#[derive(Default)]
pub(crate) struct Turn {
    has_yielded: bool,
}

impl Turn {
    /// For a timer that could be ready now: whether it may be. If not, its task has been woken.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &Context<'_>, due: impl FnOnce() -> Instant) -> Poll<()> {
        let count = match STREAK.with(|streak| streak.count.get()) {
            count if count < MAX_READY => count,
            count if count > MAX_READY && self.has_yielded => 0,
            count if count == MAX_READY + MAX_YIELDS => 0,
            _ => return self.yield_now(cx, due()),
        };
        STREAK.with(|streak| streak.count.set(count + 1));
        self.has_yielded = false;
        Poll::Ready(())
    }

    #[cold]
    fn yield_now(&mut self, cx: &Context<'_>, due: Instant) -> Poll<()> {
        self.has_yielded = true;
        STREAK.with(|streak| {
            streak.count.set(streak.count.get() + 1);
            (streak.earliest_yield).set(streak.earliest_yield.get().min(comparable(due)));
        });
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Timers may be on different clocks, which have only their instants in common.
fn comparable(deadline: Instant) -> Nanos {
    Clock::process().origin.nanos(deadline)
}

/// The timers that yielded during a [`watch`].
#[derive(Clone, Copy)]
pub(super) struct Yields {
    earliest: Nanos,
}

/// Keeps a timeout from elapsing while the timers that yield inside it were due first.
pub(super) struct Grace {
    /// The latest deadline that it has waited for.
    reached: Nanos,
    /// How many yields in a row have got no further.
    repeats: u16,
}

impl Grace {
    pub(super) const NEW: Self = Self {
        reached: Nanos::ZERO,
        repeats: 0,
    };

    /// Whether a timeout that was due at `deadline` has to poll its future again.
    pub(super) fn covers(&mut self, Yields { earliest }: Yields, deadline: Instant) -> bool {
        if earliest == Nanos::UNARMED || earliest > comparable(deadline) {
            return false;
        }
        (self.reached, self.repeats) = match earliest > self.reached {
            true => (earliest, 0),
            false => (self.reached, self.repeats.saturating_add(1)),
        };
        self.repeats < MAX_REPEATS
    }
}

/// Calls `poll`, and tells which timers yielded in it. A `watch` around this one hears of them too.
#[inline]
pub(super) fn watch<R>(poll: impl FnOnce() -> R) -> (R, Yields) {
    let outer = STREAK.with(|streak| streak.earliest_yield.replace(Nanos::UNARMED));
    let polled = poll();
    let earliest = STREAK.with(|streak| {
        let earliest = streak.earliest_yield.get();
        streak.earliest_yield.set(earliest.min(outer));
        earliest
    });
    (polled, Yields { earliest })
}
