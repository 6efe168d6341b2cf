//! A task that is made once and armed many times.

use std::fmt;
use std::time::{Duration, Instant};

use super::task_handle::{engine, reschedule};
use crate::clock::{Nanos, When};
use crate::engine::{Moved, TaskRef};
use crate::scope::Phase;
use crate::task::{Replace, TaskId};

/// A closure that runs each time that its timer fires: for idle timeouts, heartbeats and debouncing.
///
/// [`Handle::timer`](crate::Handle::timer) makes one. Arming, moving and disarming it are
/// [lock-free](crate::Handle#blocking) and allocate no task. It holds one unit of capacity, and
/// dropping it disarms it. Its runs never overlap, and a panic in one leaves it usable.
///
/// Arming cannot call back a run that has started. If another thread may arm it just as it fires, have
/// the closure look at the real state before it acts.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Simulation;
/// let mut sim = Simulation::new();
/// let idle = sim.timer(|| println!("closing the connection"))?;
/// for _message in 0..3 {
///     idle.arm(Duration::from_secs(30));
///     assert_eq!(sim.advance(Duration::from_secs(20)), 0);
/// }
/// assert_eq!(sim.advance(Duration::from_secs(10)), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a timer disarms it"]
pub struct Timer {
    task: TaskRef,
}

impl Timer {
    pub(super) fn new(task: TaskRef) -> Self {
        Self { task }
    }

    /// The id that the hooks see for its runs.
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// Makes it fire once, `delay` from now, in place of any deadline that it had.
    ///
    /// Armed during its own run, it fires again afterwards.
    ///
    /// Returns false only after shutdown. From then on it moves a timer that is armed, and leaves one
    /// that is not.
    #[inline]
    pub fn arm(&self, delay: Duration) -> bool {
        self.set(When::After(delay), Replace::Any)
    }

    /// Makes it fire once, at `deadline`, as [`arm`](Self::arm) does.
    #[inline]
    pub fn arm_at(&self, deadline: Instant) -> bool {
        self.set(When::At(deadline), Replace::Any)
    }

    /// Arms it for `deadline`, unless it is armed for earlier. Returns false only after shutdown.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let sim = Simulation::new();
    /// let flush = sim.timer(|| println!("flushing"))?;
    /// let soon = sim.now() + Duration::from_secs(1);
    /// flush.arm_no_later_than(soon);
    /// flush.arm_no_later_than(soon + Duration::from_secs(5));
    /// assert_eq!(flush.deadline(), Some(soon));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn arm_no_later_than(&self, deadline: Instant) -> bool {
        self.set(When::At(deadline), Replace::Later)
    }

    #[inline]
    fn set(&self, when: When, replace: Replace) -> bool {
        if engine(&self.task).scopes_of(&self.task).phase() == Phase::Running {
            return reschedule(&self.task, when, replace);
        }
        reschedule(&self.task, when, replace.if_armed());
        false
    }

    /// Disarms it, and returns whether that kept a run from starting. A run in progress goes on.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let retransmit = sim.timer(|| println!("sending again"))?;
    /// retransmit.arm(Duration::from_secs(1));
    /// assert!(retransmit.disarm());
    /// assert_eq!(sim.advance(Duration::from_secs(60)), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn disarm(&self) -> bool {
        let engine = engine(&self.task);
        let moved = engine.reschedule(&self.task, Nanos::UNARMED, Replace::Any);
        matches!(moved, Moved::From(Some(deadline)) if deadline != Nanos::UNARMED)
    }

    /// When it fires next, if it is armed.
    pub fn deadline(&self) -> Option<Instant> {
        let deadline = self.task.state().next_deadline()?;
        (deadline != Nanos::UNARMED).then(|| engine(&self.task).clock().origin.instant(deadline))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        engine(&self.task).cancel(&self.task);
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer")
            .field("id", &self.id())
            .field("deadline", &self.deadline())
            .finish()
    }
}
