//! What the feature `tokio` adds. Any crate in a build can turn it on, so nothing here spends tokio's
//! cooperative budget: an executor that is nested in a tokio task would never get it back.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Instant;

use tokio::task::coop;

use crate::clock::{Clock, Nanos};
use crate::handle::{EnterGuard, Entered};

/// Makes this module and [`DelayQueue`](crate::DelayQueue)s follow the current tokio runtime's clock
/// on this thread, until the guard is dropped. It needs the `tokio` feature.
///
/// It is for tests that use tokio's `start_paused`, `pause` or `advance`, which run on one thread and
/// may hold the guard across an `.await`. It nests with [`Handle::enter`](crate::Handle::enter).
///
/// A timer that was made before follows too, from its next poll, unless it belongs to a handle. While
/// they follow tokio's clock, timers are woken by tokio's own, which round up to a millisecond.
///
/// # Panics
///
/// Outside a runtime. A timer that has to wait panics if the runtime has no time driver.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::time;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// // In a `#[tokio::test(start_paused = true)]`:
/// let _clock = time::enter_tokio_clock();
/// let (start, day) = (time::now(), Duration::from_secs(24 * 3600));
/// time::sleep(day).await;
/// assert_eq!(time::elapsed(start), day);
/// # }
/// ```
#[track_caller]
pub fn enter_tokio_clock() -> EnterGuard {
    assert!(
        tokio::runtime::Handle::try_current().is_ok(),
        "enter_tokio_clock was called outside a tokio runtime"
    );
    Entered::TokioClock.enter()
}

/// A deadline that never comes gets no timer, since a paused clock would jump there.
fn finite(deadline: Nanos) -> Option<Instant> {
    (!deadline.is_never()).then(|| Clock::process().origin.instant(deadline))
}

/// Wakes a task on tokio's clock.
pub(super) struct Alarm {
    /// It holds none of a user's state, and the feature must not take an auto trait from our timers.
    sleep: AssertUnwindSafe<Option<Pin<Box<tokio::time::Sleep>>>>,
    waker: Waker,
}

impl Alarm {
    #[cold]
    pub(super) fn set(deadline: Nanos, cx: &mut Context<'_>) -> Box<Self> {
        let mut sleep = finite(deadline).map(|at| Box::pin(tokio::time::sleep_until(at.into())));
        let is_due = |sleep| {
            Pin::new(&mut coop::unconstrained(sleep))
                .poll(cx)
                .is_ready()
        };
        if sleep.as_mut().is_some_and(is_due) {
            cx.waker().wake_by_ref();
        }
        Box::new(Self {
            sleep: AssertUnwindSafe(sleep),
            waker: cx.waker().clone(),
        })
    }

    #[cold]
    pub(super) fn reset(&mut self, deadline: Nanos) {
        match (&mut *self.sleep, finite(deadline)) {
            (Some(sleep), Some(at)) => sleep.as_mut().reset(at.into()),
            // The task's next poll sets a new alarm, inside the runtime.
            (None, Some(_)) => self.waker.wake_by_ref(),
            (sleep, None) => *sleep = None,
        }
    }
}
