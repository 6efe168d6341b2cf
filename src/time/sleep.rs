//! The one async timer that all others are built on: a one-shot task whose closure is a waker.
//!
//! The waker in a task never changes. A poll with another one cancels the task and makes a new one,
//! so every race with firing is the race between `cancel` and `start`, which one CAS settles.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use std::{fmt, mem, ptr};

use super::{Source, Turn};
use crate::clock::{Delta, Nanos, When};
use crate::engine::{Moved, RawJoinHandle, ShardRef};
use crate::error::RejectReason;
use crate::task::{Ending, Replace, WakerJob};

/// The first poll of a sleep this long spares a look at the clock, which is a quarter of its cost.
const DISTANT: Duration = Duration::from_secs(1);

/// A future that is ready `delay` from now.
///
/// # Examples
///
/// ```
/// # use std::time::{Duration, Instant};
/// # use tourbillon::time;
/// let (start, delay) = (Instant::now(), Duration::from_millis(2));
/// futures_executor::block_on(time::sleep(delay));
/// assert!(start.elapsed() >= delay);
/// ```
#[inline]
pub fn sleep(delay: Duration) -> Sleep {
    Sleep::new(Source::for_new_timer(), When::After(delay))
}

/// A future that is ready at `deadline`.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Simulation, time};
/// let mut sim = Simulation::new();
/// let deadline = sim.now() + Duration::from_secs(5);
/// sim.block_on(async { time::sleep_until(deadline).await });
/// assert_eq!(sim.now(), deadline);
/// ```
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(Source::for_new_timer(), When::At(deadline))
}

/// What [`Waker::will_wake`] compares. It names the waker for as long as the task holds that.
#[derive(PartialEq, Eq)]
struct WakerId(usize, usize);

impl WakerId {
    #[inline]
    fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), ptr::from_ref(waker.vtable()).addr())
    }
}

/// What a timer does once its scheduler or group has shut down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnShutdown {
    KeepTime,
    Fail,
}

enum State {
    /// Made from this delay, and never polled.
    New(Delta),
    Unregistered,
    Registered(RawJoinHandle<()>, WakerId),
    #[cfg(feature = "tokio")]
    OnTokio(Box<super::tokio::Alarm>),
    Over(Result<(), RejectReason>),
}

/// A future that waits for a deadline, from [`sleep`] or [`sleep_until`].
///
/// It is `Send`, `Sync` and `Unpin`, and with the `futures-core` feature a `FusedFuture`.
///
/// Polling, resetting and dropping it are [lock-free](crate::Handle#blocking), but the first poll after
/// its scheduler has shut down may start the process's timer. Dropping it drops the waker that it holds.
#[must_use = "futures do nothing unless they are polled"]
pub struct Sleep {
    source: Source,
    deadline: Nanos,
    state: State,
    turn: Turn,
}

impl Sleep {
    #[inline(always)]
    pub(crate) fn new(source: Source, when: When) -> Self {
        let (deadline, state) = match when {
            When::After(delay) => (source.now().after(delay), State::New(delay.into())),
            When::At(instant) => (source.origin().nanos(instant), State::Unregistered),
        };
        Self {
            source,
            deadline,
            state,
            turn: Turn::default(),
        }
    }

    /// When it is ready.
    pub fn deadline(&self) -> Instant {
        self.source.origin().instant(self.deadline)
    }

    /// Whether its clock has reached the deadline, polled or not.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::time;
    /// assert!(time::sleep(Duration::ZERO).is_elapsed());
    /// assert!(!time::sleep(Duration::from_secs(3600)).is_elapsed());
    /// ```
    pub fn is_elapsed(&self) -> bool {
        self.deadline <= self.source.now()
    }

    /// Changes the deadline. A task that is waiting is woken then, without another poll, and a
    /// sleep that was over can be awaited again.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Simulation, time};
    /// Simulation::new().block_on(async {
    ///     let mut idle = time::sleep(Duration::from_secs(1));
    ///     let later = time::now() + Duration::from_secs(30);
    ///     idle.reset(later);
    ///     idle.await;
    ///     assert_eq!(time::now(), later);
    /// });
    /// ```
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.join_simulation();
        self.reset_to(self.source.origin().nanos(deadline));
    }

    /// Changes the deadline to `delay` from now, as [`reset`](Self::reset) does.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::{Simulation, time::{self, Duration}};
    /// Simulation::new().block_on(async {
    ///     let (start, second) = (time::now(), Duration::from_secs(1));
    ///     let mut idle = time::sleep(second * 30);
    ///     time::sleep(second * 10).await;
    ///     idle.reset_after(second * 30);
    ///     idle.await;
    ///     assert_eq!(time::elapsed(start), second * 40);
    /// });
    /// ```
    #[inline]
    pub fn reset_after(&mut self, delay: Duration) {
        self.join_simulation();
        self.aim_at(self.source.now().after(delay), When::After(delay));
    }

    /// Moves to `deadline`, which was worked out from `when`. A new sleep stays new if that is a delay.
    #[inline]
    pub(super) fn aim_at(&mut self, deadline: Nanos, when: When) {
        match (&mut self.state, when) {
            (State::New(old), When::After(delay)) => {
                (self.deadline, *old) = (deadline, delay.into())
            }
            _ => self.reset_to(deadline),
        }
    }

    #[inline]
    pub(super) fn reset_to(&mut self, deadline: Nanos) {
        self.deadline = deadline;
        let moved = match &mut self.state {
            State::Registered(task, _) => {
                (self.source.shard_ref().engine).reschedule(task, deadline, Replace::Any)
            }
            #[cfg(feature = "tokio")]
            State::OnTokio(alarm) => return alarm.reset(deadline),
            _ => Moved::TooLate,
        };
        // If it has fired, its task has been woken, and will poll again.
        if moved == Moved::TooLate {
            self.state = State::Unregistered;
        }
    }

    pub(super) fn source(&self) -> &Source {
        &self.source
    }

    pub(super) fn due_at(&self) -> Nanos {
        self.deadline
    }

    /// Moves a new sleep of the process's to the simulation that this thread has entered, if there is
    /// one. Returns whether it did.
    #[inline]
    pub(super) fn join_simulation(&mut self) -> bool {
        match self.state {
            State::New(delay) if self.source.is_foreign_to_simulation() => {
                self.start_again(delay);
                true
            }
            _ => false,
        }
    }

    #[cold]
    fn start_again(&mut self, delay: Delta) {
        *self = Self::new(Source::current(), When::After(delay.into()));
    }

    /// The first step of a poll, which settles whose clock the sleep has.
    #[inline]
    pub(super) fn settle_clock(&mut self) {
        if self.source.is_foreign_to_simulation() {
            self.join_simulation();
            self.source.refuse_simulation();
        }
    }

    /// The second step: whether it could be ready. If not, the task is woken when it can.
    #[inline]
    pub(crate) fn poll_due(
        &mut self,
        cx: &mut Context<'_>,
        on_shutdown: OnShutdown,
    ) -> Poll<Result<(), RejectReason>> {
        match &self.state {
            State::Over(result) => return Poll::Ready(*result),
            State::Registered(task, _) => match task.state().ending() {
                Some(Ending::Completed) => return Poll::Ready(Ok(())),
                // A shutdown has cancelled it.
                Some(_) => self.state = State::Unregistered,
                None => {}
            },
            _ => {}
        }
        if self.source.is_shut_down() {
            match on_shutdown {
                OnShutdown::Fail => return Poll::Ready(Err(RejectReason::Shutdown)),
                OnShutdown::KeepTime => self.outlive_source(),
            }
        }
        match &self.state {
            State::New(delay) if *delay >= DISTANT.into() && self.source.is_real() => {}
            _ if self.is_due_in_turn() => {
                if let State::New(_) = self.state {
                    self.state = State::Unregistered;
                }
                return Poll::Ready(Ok(()));
            }
            State::Registered(_, id)
                if *id == WakerId::of(cx.waker()) && !self.source.follows_tokio() =>
            {
                return Poll::Pending;
            }
            _ => {}
        }
        self.register(cx);
        Poll::Pending
    }

    /// The last step: ends with what `poll_due` gave, unless it is this timer's turn to yield.
    #[inline]
    pub(super) fn poll_end(
        &mut self,
        cx: &Context<'_>,
        result: Result<(), RejectReason>,
    ) -> Poll<Result<(), RejectReason>> {
        ready!((self.turn).poll(cx, || self.source.origin().instant(self.deadline)));
        self.unregister(State::Over(result));
        Poll::Ready(result)
    }

    #[inline]
    pub(crate) fn poll_with(
        &mut self,
        cx: &mut Context<'_>,
        on_shutdown: OnShutdown,
    ) -> Poll<Result<(), RejectReason>> {
        self.settle_clock();
        let result = ready!(self.poll_due(cx, on_shutdown));
        self.poll_end(cx, result)
    }

    /// Whether the deadline has come, and the host has no task to run that was due before it.
    fn is_due_in_turn(&self) -> bool {
        let now = self.source.now();
        let Source::Scheduler(shard_ref) = &self.source else {
            return self.deadline <= now;
        };
        let engine = &shard_ref.engine;
        // A real clock is always past a deadline that has come, even that of a sleep of no length.
        let may_be_overdue = matches!(self.state, State::Registered(..))
            || (self.deadline < now && !engine.clock().is_real());
        self.deadline <= now && !(may_be_overdue && engine.may_have_task_before(self.deadline))
    }

    #[cold]
    fn outlive_source(&mut self) {
        self.unregister(State::Unregistered);
        self.source = self.source.successor();
    }

    #[inline]
    fn register(&mut self, cx: &mut Context<'_>) {
        #[cfg(feature = "tokio")]
        if self.source.follows_tokio() {
            let alarm = super::tokio::Alarm::set(self.deadline, cx);
            return self.unregister(State::OnTokio(alarm));
        }
        let waker = cx.waker().clone();
        let id = WakerId::of(&waker);
        let task = ShardRef::start_sleep(self.source.shard_ref(), WakerJob(waker), self.deadline);
        self.unregister(State::Registered(task, id));
    }

    #[inline(always)]
    fn unregister(&mut self, state: State) {
        if let State::Registered(task, _) = mem::replace(&mut self.state, state) {
            self.source.shard_ref().cancel_sleep(&task);
        }
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_with(cx, OnShutdown::KeepTime).map(drop)
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        matches!(self.state, State::Over(_))
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.unregister(State::Unregistered);
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("deadline", &self.deadline())
            .finish_non_exhaustive()
    }
}
