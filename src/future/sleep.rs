//! An async timer: a one-shot task whose closure is a waker.
//!
//! The waker in a task never changes. A poll with another one cancels the task and makes a new one,
//! so every race with firing is the race between `cancel` and `start`, which one CAS settles.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use crate::clock::{Nanos, Origin, When};
use crate::engine::{Moved, RawJoinHandle, ShardRef};
use crate::error::RejectReason;
use crate::handle::Handle;
use crate::scope::Phase;
use crate::task::{Ending, Replace, WakerJob};
use crate::util::sync::Arc;

/// The first poll of a sleep this long spares a look at the clock, which is a quarter of its cost.
const DISTANT: Duration = Duration::from_secs(1);
/// A sleep that is reset to deadlines which have passed, as a late `Interval`'s is, yields after this
/// many. Otherwise a loop on it would starve every other future on its thread.
const MAX_STREAK: u8 = 32;

impl Handle {
    /// A future that is ready `delay` from now. It works on any async runtime.
    ///
    /// If `delay` is a second or more of real time, the first poll is pending however late it comes.
    /// A sleep that is due by then is woken at once.
    ///
    /// # Errors
    ///
    /// Once the scheduler is shut down, the future gives [`Shutdown`](RejectReason::Shutdown) without
    /// waiting. A loop that ignores this, as a retry library's does, then spins at full speed. Give
    /// such code [`time::sleep`](crate::time::sleep), which never ends early.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let (start, hour) = (sim.now(), Duration::from_secs(3600));
    /// sim.block_on(sim.sleep(hour))?;
    /// assert_eq!(sim.now(), start + hour);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn sleep(&self, delay: Duration) -> Sleep {
        let clock = self.engine().clock();
        let mut sleep = self.sleep_to(clock.deadline(When::After(delay)));
        if delay >= DISTANT && clock.is_real() {
            sleep.state = State::Distant;
        }
        sleep
    }

    /// A future that is ready at `deadline`. It works on any async runtime.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let deadline = sim.now() + Duration::from_secs(5);
    /// sim.block_on(sim.sleep_until(deadline))?;
    /// assert_eq!(sim.now(), deadline);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.sleep_to(self.engine().clock().origin.nanos(deadline))
    }

    #[inline]
    pub(crate) fn sleep_to(&self, deadline: Nanos) -> Sleep {
        Sleep {
            shard_ref: self.shard_ref().clone(),
            streak: 0,
            deadline,
            state: State::Unregistered,
        }
    }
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

enum State {
    Unregistered,
    /// Not registered, and far from due when it was made.
    Distant,
    Registered(RawJoinHandle<()>, WakerId),
    Over(Result<(), RejectReason>),
}

/// A future that waits for a deadline, from [`Handle::sleep`] or [`Handle::sleep_until`].
///
/// It gives [`Shutdown`](RejectReason::Shutdown) if the scheduler is shut down first. It uses no
/// capacity and waits for no worker: whichever thread advances the wheel wakes it.
///
/// Polling, resetting and dropping it are [lock-free](Handle#blocking).
#[must_use = "futures do nothing unless they are polled"]
pub struct Sleep {
    shard_ref: Arc<ShardRef>,
    deadline: Nanos,
    state: State,
    /// How many deadlines in a row it has met without being pending.
    streak: u8,
}

impl Sleep {
    /// When it is ready.
    pub fn deadline(&self) -> Instant {
        self.origin().instant(self.deadline)
    }

    /// Changes the deadline. A task that is waiting is woken then, without another poll, and a
    /// sleep that was over can be awaited again.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let mut sleep = sim.sleep(Duration::from_secs(1));
    /// sim.block_on(&mut sleep)?;
    ///
    /// let later = sim.now() + Duration::from_secs(30);
    /// sleep.reset(later);
    /// sim.block_on(sleep)?;
    /// assert_eq!(sim.now(), later);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.reset_to(self.origin().nanos(deadline));
    }

    #[inline]
    pub(crate) fn reset_to(&mut self, deadline: Nanos) {
        self.deadline = deadline;
        let moved = match &self.state {
            State::Registered(task, _) => {
                self.shard_ref
                    .engine
                    .reschedule(task, deadline, Replace::Any)
            }
            _ => Moved::TooLate,
        };
        // If it has fired, its task has been woken, and will poll again.
        if moved == Moved::TooLate {
            self.state = State::Unregistered;
        }
    }

    #[inline]
    fn unregister(&mut self, state: State) {
        if let State::Registered(task, _) = std::mem::replace(&mut self.state, state) {
            self.shard_ref.cancel_sleep(&task);
        }
    }

    #[inline]
    fn register(&mut self, waker: &Waker) {
        let waker = waker.clone();
        let id = WakerId::of(&waker);
        let task = ShardRef::start_sleep(&self.shard_ref, WakerJob(waker), self.deadline);
        self.unregister(State::Registered(task, id));
    }

    #[inline]
    fn result(&self) -> Option<Result<(), RejectReason>> {
        match &self.state {
            State::Over(result) => Some(*result),
            State::Registered(task, _) if task.state().ending() == Some(Ending::Completed) => {
                Some(Ok(()))
            }
            _ if self.shard_ref.scopes().phase() != Phase::Running => {
                Some(Err(RejectReason::Shutdown))
            }
            State::Distant => None,
            _ => self.is_due_in_turn().then_some(Ok(())),
        }
    }

    /// Whether the deadline has come, and the host has no task to run that was due before it.
    fn is_due_in_turn(&self) -> bool {
        let (engine, now) = (&self.shard_ref.engine, self.now());
        // A real clock is always past a deadline that has come, even that of a sleep of no length.
        let may_be_overdue = matches!(self.state, State::Registered(..))
            || (self.deadline < now && !engine.clock().is_real());
        self.deadline <= now && !(may_be_overdue && engine.may_have_task_before(self.deadline))
    }

    pub(crate) fn now(&self) -> Nanos {
        self.shard_ref.engine.clock().now()
    }

    pub(crate) fn origin(&self) -> Origin {
        self.shard_ref.engine.clock().origin
    }
}

impl Future for Sleep {
    type Output = Result<(), RejectReason>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(result) = self.result() else {
            self.streak = 0;
            match &self.state {
                State::Registered(_, id) if *id == WakerId::of(cx.waker()) => {}
                _ => self.register(cx.waker()),
            }
            return Poll::Pending;
        };
        if result.is_ok() && !matches!(self.state, State::Over(_)) {
            if self.streak == MAX_STREAK {
                self.streak = 0;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.streak += 1;
        }
        self.unregister(State::Over(result));
        Poll::Ready(result)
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
