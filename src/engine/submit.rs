//! Decides whether a task is accepted, before its closure is touched, and then sends it on its way.
//!
//! 1. [`ShardRef::admit`] counts the task into each of its groups and then into the scheduler. If a
//!    scope refuses, the caller still has its closure.
//! 2. [`ShardRef::launch`] then makes the task, and puts it in the wheel or the workers' queue.

use super::{Entry, Gate, RawJoinHandle, ShardRef, TaskRef};
use crate::clock::Nanos;
use crate::error::RejectReason;
use crate::scope::{Event, Phase};
use crate::task::{Job, Metadata, WakerJob};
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

/// How a task has been counted in. Only the task's ending counts it out again.
#[derive(Clone, Copy)]
#[must_use = "a task that is admitted and not launched holds up termination"]
pub(crate) enum Admission {
    /// It waits, with a unit of this shard's capacity.
    Charged(Shard),
    /// It holds the slots of its gates.
    RunOnCaller,
    Discard,
}

impl Admission {
    #[inline]
    fn metadata(self, deadline: Nanos, owner: Option<Arc<ShardRef>>) -> Metadata<ShardRef> {
        let charged_to = match self {
            Self::Charged(shard) => Some(shard),
            Self::RunOnCaller | Self::Discard => None,
        };
        Metadata {
            deadline,
            charged_to,
            owner,
        }
    }
}

impl ShardRef {
    #[inline(always)]
    pub(crate) fn admit(&self, mode: SubmitMode) -> Result<Admission, RejectReason> {
        let entered = match mode {
            SubmitMode::Inline => self.enter_inline(),
            SubmitMode::Reserved(shard) => self.enter_reserved(shard),
            _ => match self.scopes().enter() {
                Ok(shard) => Ok(Admission::Charged(shard)),
                Err(refused) => self.enter_when_refused(refused, mode),
            },
        };
        let admission = entered.map_err(|reason| self.reject(reason))?;
        match self.engine.host.ensure_worker(&self.engine) {
            Ok(()) => Ok(admission),
            Err(reason) => Err(self.undo(admission, reason)),
        }
    }

    pub(super) fn enter_uncharged(&self, then: Admission) -> Result<Admission, RejectReason> {
        (self.scopes().enter_uncharged()).map_err(|(why, _)| self.after_refusal(why))?;
        Ok(then)
    }

    #[cold]
    fn enter_inline(&self) -> Result<Admission, RejectReason> {
        (self.gate().into_iter().flat_map(Gate::chain)).for_each(|gate| gate.force_entry());
        self.enter_on_caller()
    }

    /// The caller has taken the slots for the run. They are freed if it is refused.
    pub(super) fn enter_on_caller(&self) -> Result<Admission, RejectReason> {
        (self.enter_uncharged(Admission::RunOnCaller)).inspect_err(|_| self.free_slots())
    }

    fn free_slots(&self) {
        drop(self.gate().map(|gate| self.engine.slots(gate)));
    }

    fn enter_reserved(&self, shard: Shard) -> Result<Admission, RejectReason> {
        let entered = self.enter_uncharged(Admission::Charged(shard));
        entered.inspect_err(|_| self.return_reserved(shard))
    }

    /// The groups inside the scope that refused had counted the task for a moment. That may have kept
    /// a waiter from its room, or a group from terminating.
    #[cold]
    pub(super) fn after_refusal(&self, why: RejectReason) -> RejectReason {
        if self.profile.group.is_some() {
            self.engine.after_leaving(self.scopes(), None);
        }
        match self.scopes().is_shutdown() {
            true => RejectReason::Shutdown,
            false => why,
        }
    }

    #[cold]
    fn undo(&self, admission: Admission, reason: RejectReason) -> RejectReason {
        match admission {
            Admission::Charged(shard) => self.scopes().return_unit(shard),
            Admission::RunOnCaller => self.free_slots(),
            Admission::Discard => {}
        }
        self.engine.leave(self.scopes(), None);
        self.reject(reason)
    }

    #[cold]
    pub(crate) fn reject(&self, reason: RejectReason) -> RejectReason {
        self.scopes().count(Event::Rejected);
        trace::rejected(reason);
        reason
    }

    /// Makes a task that is due `now` and has no handle, and sends it on its way.
    #[inline(always)]
    pub(crate) fn launch_detached(
        this: &Arc<Self>,
        admission: Admission,
        job: impl Job,
        now: Nanos,
    ) {
        let entry = Entry::detached(job, admission.metadata(now, Self::clone_if_needed(this)));
        let member = (this.profile.group.is_some()).then(|| TaskRef::clone(&entry));
        this.send_due(admission, entry, member.as_ref(), now);
    }

    /// Makes a task, sends it on its way, and returns its handle.
    #[inline(always)]
    pub(crate) fn launch<J: Job>(
        this: &Arc<Self>,
        admission: Admission,
        job: J,
        (deadline, now): (Nanos, Nanos),
    ) -> RawJoinHandle<J::Output> {
        let (entry, task) = Entry::joinable(job, admission.metadata(deadline, Some(this.clone())));
        match admission {
            Admission::Charged(_) if deadline > now => this.insert_new(entry, &task, deadline),
            _ => this.send_due(admission, entry, Some(&task), now),
        }
        task
    }

    /// Makes an async timer. It takes no capacity, and termination does not wait for it.
    #[inline]
    pub(crate) fn start_sleep(this: &Arc<Self>, job: WakerJob, at: Nanos) -> RawJoinHandle<()> {
        let metadata = Metadata {
            deadline: at,
            charged_to: None,
            owner: Self::clone_if_needed(this),
        };
        let (entry, task) = Entry::joinable(job, metadata);
        this.scopes().count(Event::SleepStarted);
        this.insert_new(entry, &task, at);
        task
    }

    #[inline(always)]
    fn send_due(&self, admission: Admission, entry: Entry, task: Option<&TaskRef>, now: Nanos) {
        match admission {
            Admission::Charged(_) => {
                // First, so that its run finds it listed. A push takes a cancel in its stride.
                self.add_member(&entry);
                self.engine.enqueue(entry, now);
                task.inspect(|task| self.apply_shutdown(task));
            }
            Admission::RunOnCaller => self.engine.run_on_caller(entry),
            Admission::Discard => self.engine.discard_then(entry, || ()),
        }
    }

    #[inline]
    fn insert_new(&self, entry: Entry, task: &TaskRef, deadline: Nanos) {
        let notify = (self.engine.timers_for(&self.profile)).insert_new(entry, task, deadline);
        self.engine.notify(notify);
        // Only now, since that insertion relies on no shutdown of the group finding the task.
        self.add_member(task);
        self.apply_shutdown(task);
    }

    #[inline(always)]
    fn add_member(&self, task: &TaskRef) {
        (self.profile.group.as_ref()).inspect(|group| group.add_member(task));
    }

    #[inline(always)]
    fn apply_shutdown(&self, task: &TaskRef) {
        if self.profile.group.is_some() || self.engine.phase() != Phase::Running {
            self.engine.apply_shutdown(task);
        }
    }
}
