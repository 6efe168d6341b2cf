//! Whose clock a timer reads, and whose wheel wakes it.

use super::process_timer;
use crate::clock::{Clock, Nanos, Origin};
use crate::engine::ShardRef;
use crate::handle::{Entered, Handle};
use crate::scope::Phase;
use crate::util::sync::Arc;

#[derive(Clone)]
pub(crate) enum Source {
    /// The process's timer, or tokio's on a thread that has entered its clock. Both count in
    /// [`Clock::process`]'s nanoseconds, so a timer can pass between them. It takes no reference count.
    Process,
    Scheduler(Arc<ShardRef>),
}

impl Source {
    #[inline]
    pub(crate) fn of(handle: &Handle) -> Self {
        Self::Scheduler(handle.shard_ref().clone())
    }

    /// That of the handle which this thread has entered, or else the process's. It starts no thread.
    #[inline]
    pub(crate) fn current() -> Self {
        Entered::with(|entered| (entered.and_then(Entered::handle)).map_or(Self::Process, Self::of))
    }

    /// The same, with the process's timer started, so that no poll has to start it.
    #[inline]
    pub(super) fn for_new_timer() -> Self {
        let source = Self::current();
        if matches!(source, Self::Process) && !source.follows_tokio() {
            process_timer();
        }
        source
    }

    /// Whether this is the process's clock, on a thread that has entered a simulation.
    #[inline]
    pub(crate) fn is_foreign_to_simulation(&self) -> bool {
        let is_virtual = |handle: &Handle| !handle.engine().clock().is_real();
        matches!(self, Self::Process)
            && Entered::with(|entered| entered.and_then(Entered::handle).is_some_and(is_virtual))
    }

    /// For a poll. Real time would pass unnoticed by the simulation, and the test would be wrong.
    #[inline]
    pub(crate) fn refuse_simulation(&self) {
        assert!(
            !self.is_foreign_to_simulation(),
            "a timer or DelayQueue on the real clock was polled inside a Simulation: it got its \
             deadline outside, so make it inside `block_on`, or under the guard of `Handle::enter`"
        );
    }

    #[inline]
    pub(crate) fn follows_tokio(&self) -> bool {
        #[cfg(feature = "tokio")]
        if matches!(self, Self::Process) {
            return Entered::with(|entered| matches!(entered, Some(Entered::TokioClock)));
        }
        false
    }

    #[inline]
    fn clock(&self) -> &Clock {
        match self {
            Self::Process => Clock::process(),
            Self::Scheduler(shard_ref) => shard_ref.engine.clock(),
        }
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin {
        self.clock().origin
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        match self.follows_tokio() {
            true => self.origin().nanos(super::now()).min(Nanos::LAST),
            false => self.clock().now(),
        }
    }

    /// Whether the time passes by itself, and never jumps.
    #[inline]
    pub(crate) fn is_real(&self) -> bool {
        self.clock().is_real() && !self.follows_tokio()
    }

    #[inline]
    pub(super) fn shard_ref(&self) -> &Arc<ShardRef> {
        match self {
            Self::Process => process_timer().shard_ref(),
            Self::Scheduler(shard_ref) => shard_ref,
        }
    }

    /// Whether it wakes no timer any more.
    #[inline]
    pub(super) fn is_shut_down(&self) -> bool {
        matches!(self, Self::Scheduler(shard_ref)
            if shard_ref.scopes().phase() != Phase::Running && !shard_ref.profile.outlives_shutdown)
    }

    /// A source with the same clock that never shuts down.
    #[cold]
    pub(super) fn successor(&self) -> Self {
        if self.clock().is_real() {
            // Not `Process`, which would make the timer heed what the polling thread has entered.
            return Self::of(process_timer());
        }
        let ShardRef { engine, profile } = &**self.shard_ref();
        let (engine, profile) = (engine.clone(), profile.after_shutdown());
        Self::Scheduler(Arc::new(ShardRef { engine, profile }))
    }
}
