//! An async timer: a one-shot task whose closure is a waker.
//!
//! The waker in a task never changes. A poll with another one cancels the task and files a new one,
//! so every race with firing is the race between `cancel` and `start`, which one CAS settles.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use crate::clock::{Nanos, When};
use crate::engine::{Home, HomeRef, Moved, Phase};
use crate::error::RejectReason;
use crate::handle::Handle;
use crate::task::{Alarm, Ending, Joiner, Label, Replace, TaskId, Ticket};

/// The first poll of a sleep this long spares a look at the clock, which is a quarter of its cost.
const DISTANT: Duration = Duration::from_secs(1);

impl Handle {
    /// A future that is ready `delay` from now. It works on any async runtime.
    ///
    /// If `delay` is a second or more of real time, the first poll is pending however late it comes.
    /// A sleep that is due by then is woken at once.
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
        let clock = &self.engine().clock;
        let mut sleep = self.sleep_to(clock.deadline(When::After(delay)));
        if delay >= DISTANT && clock.is_real() {
            sleep.progress = Progress::Distant;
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
        self.sleep_to(self.engine().clock.origin.nanos(deadline))
    }

    #[inline]
    pub(super) fn sleep_to(&self, deadline: Nanos) -> Sleep {
        Sleep {
            home: HomeRef::new(self.home()),
            deadline,
            progress: Progress::Unfiled,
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

enum Progress {
    Unfiled,
    /// Not filed, and far from due when it was made.
    Distant,
    Filed(Joiner<()>, WakerId),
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
    pub(super) home: HomeRef,
    deadline: Nanos,
    progress: Progress,
}

impl Sleep {
    /// When it is ready.
    pub fn deadline(&self) -> Instant {
        self.home.engine.clock.origin.instant(self.deadline)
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
        self.reset_to(self.home.engine.clock.origin.nanos(deadline));
    }

    #[inline]
    pub(super) fn reset_to(&mut self, deadline: Nanos) {
        self.deadline = deadline;
        let moved = match &self.progress {
            Progress::Filed(alarm, _) => self.home.engine.reschedule(alarm, deadline, Replace::Any),
            _ => Moved::TooLate,
        };
        // If it has fired, its task has been woken, and will poll again.
        if moved == Moved::TooLate {
            self.progress = Progress::Unfiled;
        }
    }

    #[inline]
    fn unfile(&mut self, progress: Progress) {
        if let Progress::Filed(alarm, _) = std::mem::replace(&mut self.progress, progress) {
            self.home.engine.cancel_alarm(&alarm);
        }
    }

    #[inline]
    fn file(&mut self, waker: &Waker) {
        let waker = waker.clone();
        let id = WakerId::of(&waker);
        let label = Label {
            id: TaskId::next(),
            deadline: self.deadline,
            unit: None,
        };
        let (ticket, alarm) = Ticket::joinable(Alarm(waker), label, HomeRef::NONE);
        let Home { engine, shard } = &*self.home;
        engine.file_new(*shard, ticket, &alarm, self.deadline);
        self.unfile(Progress::Filed(alarm, id));
    }

    #[inline]
    fn result(&self) -> Option<Result<(), RejectReason>> {
        let engine = &self.home.engine;
        match &self.progress {
            Progress::Over(result) => Some(*result),
            Progress::Filed(alarm, _) if alarm.state().ending() == Some(Ending::Completed) => {
                Some(Ok(()))
            }
            _ if engine.phase() != Phase::Running => Some(Err(RejectReason::Shutdown)),
            Progress::Distant => None,
            _ => (self.deadline <= engine.clock.now()).then_some(Ok(())),
        }
    }
}

impl Future for Sleep {
    type Output = Result<(), RejectReason>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(result) = self.result() {
            self.unfile(Progress::Over(result));
            return Poll::Ready(result);
        }
        match &self.progress {
            Progress::Filed(_, id) if *id == WakerId::of(cx.waker()) => {}
            _ => self.file(cx.waker()),
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.unfile(Progress::Unfiled);
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("deadline", &self.deadline())
            .finish_non_exhaustive()
    }
}
