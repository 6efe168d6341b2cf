//! A queue of expiring values, for one owner.

mod clock;
mod crowds;
mod levels;
mod list;
mod near;
mod pages;
mod slab;
mod wheel;

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use self::clock::Time;
pub use self::slab::DelayKey;
use self::slab::{Index, Slab};
use self::wheel::Wheel;
use crate::clock::When;
use crate::time::{OnShutdown, Sleep, Source, Turn};

/// The least that a task sleeps in real time. Waking it costs as much as expiring a hundred values,
/// which only a large queue has to do so often that it matters. The longest is tokio's tick.
const PAUSE_PER_ENTRY: Duration = Duration::from_nanos(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// A queue of values that come out when their deadlines pass: sessions, cache entries,
/// retransmissions.
///
/// It holds values and runs nothing, so it needs no atomics and no allocation for each entry, which
/// takes 24 bytes beside its value. Await [`expired`](Self::expired) like any async timer, or call
/// [`pop_expired`](Self::pop_expired) and [`next_wake`](Self::next_wake) from a loop of your own.
/// With the `futures-core` feature it is a `Stream` that never ends.
///
/// Values come out in deadline order and never early, with equal deadlines in the order of their
/// insertion or last reset. Deadlines are exact to the nanosecond, also in the past. Those more than
/// about 290 years away never come.
///
/// # Cost
///
/// Each operation takes amortised constant time, apart from a logarithm for deadlines that are about
/// to come. Many entries that are due close together are sorted ahead of time, so a loop that follows
/// `next_wake` makes no long call. A call sorts a few hundred entries, and `pop_expired` one more for
/// each microsecond by which it comes later than `next_wake` asked. Insertions, resets and removals
/// take a share only while the sorting is behind, which they read the clock to find out.
///
/// The entries lie in one vector, which grows as a `Vec` does and keeps its capacity until
/// [`shrink_to_fit`](Self::shrink_to_fit).
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{DelayQueue, Simulation};
/// Simulation::new().block_on(async {
///     let minute = Duration::from_secs(60);
///     let mut sessions = DelayQueue::new();
///     let ada = sessions.insert("ada", minute);
///     sessions.insert("bob", minute * 2);
///     sessions.reset(ada, minute * 3);
///     assert_eq!(sessions.expired().await.value, "bob");
///     assert_eq!(sessions.expired().await.value, "ada");
/// });
/// ```
pub struct DelayQueue<T> {
    slab: Slab<T>,
    wheel: Wheel,
    source: Source,
    /// False from its making with no handle entered until its first insertion.
    has_clock: bool,
    /// What `poll_expired` last read from the clock.
    last_reading: Time,
    /// Made by the first poll that has a deadline to wait for.
    sleep: Option<Sleep>,
    waiter: Option<Waiter>,
    turn: Turn,
}

/// The task whose last poll was pending.
struct Waiter {
    waker: Waker,
    /// When the sleep wakes it, if it does.
    until: Option<Time>,
}

/// A value whose deadline has passed, from a [`DelayQueue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired<T> {
    /// What was inserted.
    pub value: T,
    /// The key that it had, which now finds nothing.
    pub key: DelayKey,
    /// When it was due.
    pub deadline: Instant,
}

impl<T> DelayQueue<T> {
    /// An empty queue. It has the clock of the handle that is entered here, or else the
    /// [clock](crate::time#clocks) that a timer would get at its first insertion.
    ///
    /// It allocates nothing and starts no thread.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// Like [`new`](Self::new), with room for this many entries.
    ///
    /// # Panics
    ///
    /// If `entries` is more than keys can name, 2³² − 1, or than a `Vec` can hold.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::with_capacity(1000);
    /// queue.insert("first of many", Duration::from_secs(1));
    /// assert_eq!(queue.len(), 1);
    /// ```
    pub fn with_capacity(entries: usize) -> Self {
        let source = Source::current();
        Self {
            slab: Slab::with_capacity(entries),
            wheel: Wheel::new(source.now()),
            has_clock: matches!(source, Source::Scheduler(_)),
            source,
            last_reading: Time::MIN,
            sleep: None,
            waiter: None,
            turn: Turn::default(),
        }
    }

    /// Adds a value that expires `delay` from now.
    ///
    /// # Panics
    ///
    /// If the queue holds as many entries as keys can name: 2³² − 1.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let key = queue.insert("token", Duration::from_secs(60));
    /// assert_eq!(queue.get(key), Some(&"token"));
    /// ```
    #[inline]
    pub fn insert(&mut self, value: T, delay: Duration) -> DelayKey {
        self.settle_clock();
        let deadline = self.deadline_after(delay);
        self.add(value, deadline)
    }

    /// Adds a value that expires at `deadline`. It [seldom](Self#cost) reads the clock.
    ///
    /// # Panics
    ///
    /// As for [`insert`](Self::insert).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::{Duration, Instant};
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let deadline = Instant::now() + Duration::from_secs(60);
    /// let key = queue.insert_at("token", deadline);
    /// assert_eq!(queue.deadline(key), Some(deadline));
    /// ```
    #[inline]
    pub fn insert_at(&mut self, value: T, deadline: Instant) -> DelayKey {
        self.settle_clock();
        self.add(value, self.time(deadline))
    }

    /// Takes a value out, due or not. It is `None` if the entry is gone.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let key = queue.insert("packet", Duration::from_secs(1));
    /// assert_eq!(queue.remove(key), Some("packet"));
    /// assert_eq!(queue.remove(key), None);
    /// ```
    #[inline]
    pub fn remove(&mut self, key: DelayKey) -> Option<T> {
        let index = self.slab.find(key)?;
        self.wheel.remove(&mut self.slab, index);
        let value = self.slab.remove(index).value;
        if self.wheel.needs_help() {
            self.help_sort();
        }
        Some(value)
    }

    /// Moves an entry's deadline to `delay` from now, and returns whether the entry was there.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::{Duration, Instant};
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let key = queue.insert("session", Duration::ZERO);
    /// assert!(queue.reset(key, Duration::from_secs(3600)));
    /// assert!(queue.pop_expired(Instant::now()).is_none());
    /// ```
    #[inline]
    pub fn reset(&mut self, key: DelayKey, delay: Duration) -> bool {
        let deadline = self.deadline_after(delay);
        self.reschedule(key, deadline)
    }

    /// Moves an entry's deadline, and returns whether the entry was there. It [seldom](Self#cost)
    /// reads the clock.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::{Duration, Instant};
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let (key, now) = (queue.insert("session", Duration::MAX), Instant::now());
    /// assert!(queue.reset_at(key, now));
    /// assert_eq!(queue.pop_expired(now).unwrap().key, key);
    /// ```
    #[inline]
    pub fn reset_at(&mut self, key: DelayKey, deadline: Instant) -> bool {
        self.reschedule(key, self.time(deadline))
    }

    /// An entry's value, unless the entry is gone. One that is due stays until it is taken.
    pub fn get(&self, key: DelayKey) -> Option<&T> {
        Some(&self.slab.get(key)?.value)
    }

    /// Like [`get`](Self::get), to change the value.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let attempts = queue.insert(1, Duration::from_secs(1));
    /// *queue.get_mut(attempts).unwrap() += 1;
    /// assert_eq!(queue.get(attempts), Some(&2));
    /// ```
    pub fn get_mut(&mut self, key: DelayKey) -> Option<&mut T> {
        let index = self.slab.find(key)?;
        Some(&mut self.slab[index].value)
    }

    /// An entry's deadline, unless the entry is gone.
    pub fn deadline(&self, key: DelayKey) -> Option<Instant> {
        Some(self.instant(self.slab.get(key)?.deadline))
    }

    /// Takes out the first value whose deadline is not after `now`.
    ///
    /// It reads no clock, and `now` may be earlier than in the last call.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::{Duration, Instant};
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let deadline = Instant::now() + Duration::from_secs(5);
    /// queue.insert_at("lease", deadline);
    /// assert!(queue.pop_expired(deadline - Duration::from_nanos(1)).is_none());
    /// assert_eq!(queue.pop_expired(deadline).unwrap().value, "lease");
    /// ```
    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<Expired<T>> {
        let now = self.time(now);
        let index = self.wheel.first_due(&mut self.slab, now)?;
        Some(self.take(index))
    }

    /// When to call [`pop_expired`](Self::pop_expired) next, or `None` if no deadline will ever come,
    /// as in an empty queue.
    ///
    /// It is never later than the next deadline, and is later than `now` once `pop_expired(now)` has
    /// given `None`. It can be early: after a removal or a reset, or when there is sorting to do.
    /// Any change to the queue may bring it forward, even a removal.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// queue.insert("late", Duration::from_secs(9));
    /// queue.insert("soon", Duration::from_secs(1));
    /// let mut order = Vec::new();
    /// while let Some(wake) = queue.next_wake() {
    ///     // A real loop waits for I/O until `wake`, and then reads its clock.
    ///     order.extend(queue.pop_expired(wake).map(|expired| expired.value));
    /// }
    /// assert_eq!(order, ["soon", "late"]);
    /// ```
    pub fn next_wake(&mut self) -> Option<Instant> {
        let wake = self.wheel.next_wake(&self.slab)?;
        Some(self.instant(wake))
    }

    /// Polls for the next value that is due, as [`expired`](Self::expired) does.
    ///
    /// Only the waker of the last poll is woken. A change to the queue wakes it if it would
    /// otherwise sleep too long, so there is no need to poll again after one.
    ///
    /// # Panics
    ///
    /// As for [`time`](crate::time#panics), if it has to start the process's timer, or has taken the
    /// real clock and is polled inside a simulation.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Expired<T>> {
        if self.has_clock {
            self.source.refuse_simulation();
        }
        self.waiter = None;
        if let Some(index) = self.first_due_now() {
            let due = || self.slab[index].deadline.instant(self.source.origin());
            ready!(self.turn.poll(cx, due));
            return Poll::Ready(self.take(index));
        }
        let until = self.wheel.next_wake(&self.slab);
        if self
            .poll_sleep(until.map(|until| self.batched(until)), cx)
            .is_ready()
        {
            // There is more to do already, but the executor's other tasks get a turn first.
            cx.waker().wake_by_ref();
        }
        let waker = cx.waker().clone();
        self.waiter = Some(Waiter { waker, until });
        Poll::Pending
    }

    /// Waits for the next value that is due. Dropping the future loses no value.
    ///
    /// In real time, a task that has to wait sleeps for at least 100 ns for each entry, up to 1 ms, so
    /// that a large queue expires its values in batches.
    ///
    /// It stays pending while the queue is empty. Like the timers of [`time`](crate::time), it keeps
    /// time after its scheduler has shut down, and [yields](crate::time#yielding) now and then.
    ///
    /// # Panics
    ///
    /// As for [`poll_expired`](Self::poll_expired).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::{Duration, Instant};
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// queue.insert("ping", Duration::from_millis(2));
    /// let expired = futures_executor::block_on(queue.expired());
    /// assert!(expired.value == "ping" && expired.deadline <= Instant::now());
    /// ```
    pub async fn expired(&mut self) -> Expired<T> {
        poll_fn(|cx| self.poll_expired(cx)).await
    }

    /// How many entries there are, due or not.
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Visits every entry, due or not, in any order.
    ///
    /// A whole visit takes time proportional to the capacity, at most.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let key = queue.insert("lease", Duration::from_secs(1));
    /// assert_eq!(Vec::from_iter(queue.iter()), [(key, &"lease")]);
    /// ```
    pub fn iter(&self) -> impl Iterator<Item = (DelayKey, &T)> {
        self.slab.iter_from(0)
    }

    /// Drops the entries for which `keep` returns false. The others keep their keys and deadlines.
    ///
    /// It visits each entry once, as [`iter`](Self::iter) does. If `keep` or a destructor panics, the
    /// entries that were refused so far are gone, and all others stay.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut attempts_left = DelayQueue::new();
    /// let last = attempts_left.insert(1, Duration::from_secs(1));
    /// let fresh = attempts_left.insert(3, Duration::from_secs(1));
    /// attempts_left.retain(|_key, left| {
    ///     *left -= 1;
    ///     *left > 0
    /// });
    /// assert_eq!((attempts_left.get(last), attempts_left.get(fresh)), (None, Some(&2)));
    /// ```
    pub fn retain(&mut self, mut keep: impl FnMut(DelayKey, &mut T) -> bool) {
        let mut start = 0;
        loop {
            let Some((key, _)) = self.slab.iter_from(start).next() else {
                return;
            };
            start = key.index().get() + 1;
            if !keep(key, &mut self.slab[key.index()].value) {
                self.remove(key);
            }
        }
    }

    /// How many entries it can hold before its vector of entries has to grow.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::DelayQueue;
    /// assert_eq!(DelayQueue::<u64>::new().capacity(), 0);
    /// assert!(DelayQueue::<u64>::with_capacity(1000).capacity() >= 1000);
    /// ```
    pub fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    /// Makes room for at least `more` further entries, so that inserting them copies no others.
    ///
    /// # Panics
    ///
    /// If the total is more than keys can name, 2³² − 1, or than a `Vec` can hold.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// queue.insert("first", Duration::from_secs(1));
    /// queue.reserve(1000);
    /// assert!(queue.capacity() >= 1001);
    /// ```
    pub fn reserve(&mut self, more: usize) {
        self.slab.reserve(more);
    }

    /// Drops every value, and keeps the capacity. Their keys find nothing afterwards.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::new();
    /// let old = queue.insert("old", Duration::from_secs(1));
    /// queue.clear();
    /// queue.insert("new", Duration::from_secs(1));
    /// assert_eq!((queue.get(old), queue.len()), (None, 1));
    /// ```
    pub fn clear(&mut self) {
        self.wheel = Wheel::new(self.source.now());
        self.slab.clear();
    }

    /// Gives back the memory that it can, in time proportional to the capacity.
    ///
    /// Keys stay valid, so entries cannot move: the room before the last of them is kept, and is
    /// filled from the front.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::DelayQueue;
    /// let mut queue = DelayQueue::with_capacity(100_000);
    /// let key = queue.insert("kept", Duration::from_secs(1));
    /// queue.shrink_to_fit();
    /// assert_eq!(queue.get(key), Some(&"kept"));
    /// ```
    pub fn shrink_to_fit(&mut self) {
        self.slab.shrink_to_fit();
        self.wheel.shrink_to_fit();
    }

    #[inline]
    fn settle_clock(&mut self) {
        if !self.has_clock {
            self.take_clock();
        }
    }

    #[cold]
    fn take_clock(&mut self) {
        (self.source, self.has_clock) = (Source::current(), true);
        (self.wheel, self.last_reading) = (Wheel::new(self.source.now()), Time::MIN);
    }

    #[inline]
    fn time(&self, instant: Instant) -> Time {
        Time::of(instant, self.source.origin())
    }

    #[inline]
    fn instant(&self, time: Time) -> Instant {
        time.instant(self.source.origin())
    }

    #[inline]
    fn deadline_after(&mut self, delay: Duration) -> Time {
        let now = self.source.now();
        self.wheel.catch_up(now);
        now.after(delay).into()
    }

    #[inline(always)]
    fn add(&mut self, value: T, deadline: Time) -> DelayKey {
        let key = self.slab.insert(value, deadline);
        self.file(key, deadline);
        key
    }

    #[inline]
    fn reschedule(&mut self, key: DelayKey, deadline: Time) -> bool {
        let Some(index) = self.slab.find(key) else {
            return false;
        };
        self.wheel.remove(&mut self.slab, index);
        self.slab[index].deadline = deadline;
        self.file(key, deadline);
        true
    }

    #[inline(always)]
    fn file(&mut self, key: DelayKey, deadline: Time) {
        self.wheel.insert(&mut self.slab, key.index(), deadline);
        if self.wheel.needs_help() {
            self.help_sort();
        } else if self.waiter.is_some() {
            self.wake_if_overtaken();
        }
    }

    #[cold]
    fn help_sort(&mut self) {
        self.wheel.help(&mut self.slab, self.source.now().into());
        self.wake_if_overtaken();
    }

    #[inline(never)]
    fn wake_if_overtaken(&mut self) {
        let wake = self.wheel.next_wake(&self.slab);
        let is_overtaken = |waiter: &mut Waiter| match (wake, waiter.until) {
            (_, None) => true,
            (wake, Some(until)) => wake.is_some_and(|wake| wake < until),
        };
        if let Some(waiter) = self.waiter.take_if(is_overtaken) {
            waiter.waker.wake();
        }
    }

    #[inline]
    fn first_due_now(&mut self) -> Option<Index> {
        // Tokio's clock may be ahead of the real one or behind, so no reading is carried between them.
        if self.source.follows_tokio() {
            return self
                .wheel
                .first_due(&mut self.slab, self.source.now().into());
        }
        // One reading of the clock serves for all that was due by then.
        (self.wheel.first_due(&mut self.slab, self.last_reading)).or_else(|| {
            self.last_reading = self.source.now().into();
            self.wheel.first_due(&mut self.slab, self.last_reading)
        })
    }

    #[inline]
    fn take(&mut self, index: Index) -> Expired<T> {
        self.wheel.remove(&mut self.slab, index);
        let key = self.slab.key(index);
        let entry = self.slab.remove(index);
        Expired {
            value: entry.value,
            key,
            deadline: self.instant(entry.deadline),
        }
    }

    /// Puts off a wake-up that would come very soon, so that one serves for many values. A pause for
    /// sorting, which ends at the next nanosecond, stays as it is.
    fn batched(&self, wake: Time) -> Time {
        if !self.source.is_real() || wake <= self.last_reading.successor() {
            return wake;
        }
        let pause = (PAUSE_PER_ENTRY * self.len() as u32).min(LONGEST_PAUSE);
        wake.max(self.last_reading.nanos().after(pause).into())
    }

    /// Has the task woken at `until`, unless that has come.
    fn poll_sleep(&mut self, until: Option<Time>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(until) = until else {
            self.sleep = None;
            return Poll::Pending;
        };
        let deadline = self.instant(until);
        let sleep =
            (self.sleep).get_or_insert_with(|| Sleep::new(self.source.clone(), When::At(deadline)));
        if sleep.deadline() != deadline {
            sleep.reset(deadline);
        }
        sleep.poll_due(cx, OnShutdown::KeepTime).map(drop)
    }
}

impl<T> Default for DelayQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

// No value is ever pinned.
impl<T> Unpin for DelayQueue<T> {}

#[cfg(feature = "futures-core")]
impl<T> futures_core::Stream for DelayQueue<T> {
    type Item = Expired<T>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Expired<T>>> {
        self.poll_expired(cx).map(Some)
    }
}

#[cfg(feature = "futures-core")]
impl<T> futures_core::FusedStream for DelayQueue<T> {
    fn is_terminated(&self) -> bool {
        false
    }
}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayQueue")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
