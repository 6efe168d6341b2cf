//! Decides whether a task is accepted, before its closure is touched, and then sends it on its way.
//!
//! 1. [`ShardRef::admit`] counts the task into each of its groups and then into the scheduler. If a
//!    scope refuses, those before it are undone, and the caller still has its closure.
//! 2. The [`Admission`] then makes the task, and puts it in the wheel or the run queue.

use std::mem;

use super::counts::{Event, Refusal};
use super::{
    Engine, Entry, Phase, Priority, RawJoinHandle, Runner, Scope, Scopes, ShardRef, TaskRef,
};
use crate::clock::Nanos;
use crate::error::RejectReason;
use crate::task::{Job, Metadata};
use crate::util::shard::Shard;
use crate::util::sync::Arc;
use crate::util::trace;

/// How a task is submitted, which decides what a full scheduler may do with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SubmitMode {
    /// `execute` and `submit`.
    Immediate,
    Scheduled,
    /// A `Timer`, which has no handle that could be returned cancelled.
    Timer,
    /// On the caller, with no need of capacity.
    Inline,
    /// With the unit of capacity that a `Permit` took from this shard. If the task is refused, the
    /// unit is returned.
    Reserved(Shard),
}

/// Where an admitted task goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    Wheel,
    Queue,
    Caller,
    Discard,
}

/// How a task has been counted in.
#[derive(Clone, Copy)]
pub(super) struct Entered {
    pub(super) charged_to: Option<Shard>,
    pub(super) destination: Destination,
}

/// A place for one task. If it is dropped instead of launched, as by a panic, the place is given back.
#[must_use]
pub(crate) struct Admission<'a> {
    shard_ref: &'a Arc<ShardRef>,
    entered: Entered,
    deadline: Nanos,
    now: Nanos,
}

impl ShardRef {
    #[inline(always)]
    pub(crate) fn admit(
        this: &Arc<Self>,
        mode: SubmitMode,
        deadline: Nanos,
        now: Nanos,
    ) -> Result<Admission<'_>, RejectReason> {
        let (engine, scopes, priority) = (&this.engine, this.scopes(), this.profile.priority);
        let destination = match deadline <= now {
            true => Destination::Queue,
            false => Destination::Wheel,
        };
        let entered = match (mode, scopes.group) {
            (SubmitMode::Immediate | SubmitMode::Scheduled | SubmitMode::Timer, None) => {
                engine.enter_root(mode, destination, priority)
            }
            _ => engine.enter_scopes(scopes, mode, destination, priority),
        };
        let admission = Admission {
            entered: entered.map_err(|refusal| this.reject(refusal.into()))?,
            shard_ref: this,
            deadline,
            now,
        };
        match engine.host.ensure_worker(engine) {
            Ok(()) => Ok(admission),
            Err(reason) => Err(this.reject(reason)),
        }
    }

    #[cold]
    pub(crate) fn reject(&self, reason: RejectReason) -> RejectReason {
        self.scopes().count(Event::Rejected);
        trace::rejected(reason);
        reason
    }
}

impl From<Refusal> for RejectReason {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Closed => Self::Shutdown,
            Refusal::Full => Self::Full,
        }
    }
}

impl Engine {
    #[inline(always)]
    fn enter_root(
        &self,
        mode: SubmitMode,
        destination: Destination,
        priority: Priority,
    ) -> Result<Entered, Refusal> {
        match self.try_enter_root(destination) {
            Err(Refusal::Full) => self.enter_when_full(mode, destination, priority),
            entered => entered,
        }
    }

    #[inline(always)]
    pub(super) fn try_enter_root(&self, destination: Destination) -> Result<Entered, Refusal> {
        if self.phase() != Phase::Running {
            return Err(Refusal::Closed);
        }
        if self.is_clogged(destination) {
            return Err(Refusal::Full);
        }
        let charged_to = Some(self.root.counts.enter()?);
        Ok(Entered {
            charged_to,
            destination,
        })
    }

    pub(super) fn enter_uncharged(&self, destination: Destination) -> Result<Entered, Refusal> {
        self.root.counts.enter_uncharged()?;
        Ok(Entered {
            charged_to: None,
            destination,
        })
    }

    /// The general case: through any groups, and with or without taking capacity.
    #[inline(never)]
    fn enter_scopes(
        &self,
        scopes: Scopes<'_>,
        mode: SubmitMode,
        destination: Destination,
        priority: Priority,
    ) -> Result<Entered, Refusal> {
        let takes_unit = !matches!(mode, SubmitMode::Inline | SubmitMode::Reserved(_));
        if !takes_unit && self.is_clogged(destination) {
            // A `Permit` is never refused as full, but its cancelled tasks must not pile up either.
            self.sweep_queue();
        }
        let mut groups = 0;
        let enter_group = |group: &Scope| {
            match takes_unit {
                true => _ = group.counts.enter()?,
                false => group.counts.enter_uncharged()?,
            }
            groups += 1;
            Ok(())
        };
        let entered = scopes
            .groups()
            .try_for_each(enter_group)
            .and_then(|()| match mode {
                SubmitMode::Inline => self.enter_uncharged(Destination::Caller),
                SubmitMode::Reserved(shard) => self.enter_uncharged(destination).map(|_| Entered {
                    charged_to: Some(shard),
                    destination,
                }),
                _ => self.enter_root(mode, destination, priority),
            });
        if let Ok(Entered {
            charged_to: Some(_),
            ..
        }) = entered
        {
            return entered;
        }
        // It was refused, or it will not wait.
        for group in scopes.groups().take(groups) {
            if takes_unit {
                group.counts.return_unit(Shard::nth(0));
            }
            match entered {
                Ok(_) if takes_unit => group.counts.count_policy(self.settings.when_full),
                Ok(_) => {}
                Err(_) => group.counts.leave(),
            }
        }
        if let SubmitMode::Reserved(shard) = mode {
            scopes.for_each(|scope| scope.counts.return_unit(shard));
        }
        self.after_leaving(scopes, None);
        entered.map_err(|refusal| {
            if scopes.is_shutdown() {
                Refusal::Closed
            } else {
                refusal
            }
        })
    }
}

impl Admission<'_> {
    /// Makes a task that has no handle, and sends it on its way.
    #[inline(always)]
    pub(crate) fn launch_detached(self, job: impl Job) {
        let owner = ShardRef::acquire_if_needed(self.shard_ref);
        let entry = Entry::detached(job, self.metadata(owner));
        let member = self
            .shard_ref
            .profile
            .group
            .as_ref()
            .map(|_| TaskRef::clone(&entry));
        self.launch_entry(entry, member.as_ref());
    }

    /// Makes a task, sends it on its way, and returns its handle.
    #[inline(always)]
    pub(crate) fn launch<J: Job>(self, job: J) -> RawJoinHandle<J::Output> {
        let owner = Some(ShardRef::acquire(self.shard_ref));
        let (entry, handle) = Entry::joinable(job, self.metadata(owner));
        self.launch_entry(entry, Some(&handle));
        handle
    }

    #[inline(always)]
    fn metadata(&self, owner: Option<Arc<ShardRef>>) -> Metadata<ShardRef> {
        Metadata {
            deadline: self.deadline,
            charged_to: self.entered.charged_to,
            owner,
        }
    }

    #[inline(always)]
    fn launch_entry(self, entry: Entry, task: Option<&TaskRef>) {
        // From here on it is the task's ending that gives the place back.
        let this = mem::ManuallyDrop::new(self);
        let engine = &*this.shard_ref.engine;
        match (this.entered.destination, task) {
            (Destination::Wheel, Some(task)) => {
                this.shard_ref.insert_new(entry, task, this.deadline)
            }
            (Destination::Wheel, None) => engine.notify(engine.reinsert(entry)),
            (Destination::Queue, task) => {
                engine.enqueue(entry, task, this.now);
                if let (Some(group), Some(task)) = (&this.shard_ref.profile.group, task) {
                    engine.join_group(group, task);
                }
            }
            (Destination::Caller, _) => Runner::run_on_caller(engine, entry),
            (Destination::Discard, _) => engine.discard_then(entry, || ()),
        }
    }
}

impl Drop for Admission<'_> {
    /// Inlined, so that the guard needs no address and stays in registers.
    #[inline(always)]
    fn drop(&mut self) {
        self.shard_ref.undo_admission(self.entered.charged_to);
    }
}

impl ShardRef {
    #[cold]
    fn undo_admission(&self, charged_to: Option<Shard>) {
        if let Some(shard) = charged_to {
            (self.scopes()).for_each(|scope| scope.counts.return_unit(shard));
        }
        self.engine.leave(self.scopes(), None);
    }

    /// Puts a new task or async timer in the wheel.
    #[inline]
    pub(super) fn insert_new(&self, entry: Entry, task: &TaskRef, deadline: Nanos) {
        let engine = &*self.engine;
        engine.notify(engine.timers.insert_new(entry, task, deadline));
        match &self.profile.group {
            Some(group) => engine.join_group(group, task),
            None if engine.phase() != Phase::Running => engine.apply_shutdown(task),
            None => {}
        }
    }
}

impl Engine {
    /// Only once the task is on its way, so that no shutdown of the group cancels it before that.
    #[inline(never)]
    fn join_group(&self, group: &Scope, task: &TaskRef) {
        group.add_member(task);
        self.apply_shutdown(task);
    }
}
