//! Shuts down a scheduler or a group.
//!
//! 1. Close the counts, so that submissions are refused, and raise the phase. Do the same to every
//!    group below, and end the waits for capacity.
//! 2. Fence, and look at every task that waits: a scheduler finds them in the wheel and the run
//!    queue, and a group in its list of members.
//! 3. Cancel those that the phase does not keep. All of them end before any closure is dropped.
//!
//! A task that this misses is in another thread's hands. That thread reads the phase after it has put
//! the task down, and cancels it by the same rule: see [`Engine::apply_shutdown`].

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::{Engine, Entry, Phase, RunGuard, Scope, Scopes, ShardRef, TaskRef};
use crate::clock::Nanos;
use crate::task::{AfterCancel, Ending, Kind, TaskId, UnstartedFn};
use crate::util::shard::ShardCount;
use crate::util::sync::{Arc, fence, lock};

/// A one-shot that [`shutdown_now`](crate::Handle::shutdown_now) took out before it started.
pub struct Unstarted {
    id: TaskId,
    deadline: Instant,
    closure: UnstartedFn,
}

impl Unstarted {
    /// The id of the task that it was.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// When it would have run.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Calls the closure on this thread, and drops its result. The task's handle stays cancelled.
    ///
    /// # Panics
    ///
    /// If the closure does.
    pub fn run(self) {
        (self.closure)();
    }
}

impl fmt::Debug for Unstarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unstarted")
            .field("id", &self.id)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

/// Tasks that are cancelled together.
#[derive(Default)]
struct Excluded {
    /// Those whose entries the caller holds.
    entries: Vec<Entry>,
    /// Those whose entries are wherever they were.
    members: Vec<TaskRef>,
}

impl Engine {
    /// Refuses new tasks in the innermost scope, and cancels those that `phase` does not keep.
    pub(crate) fn shut_down(&self, scopes: Scopes<'_>, phase: Phase) {
        self.shut_down_into(scopes, phase, None);
    }

    /// Stops the whole scheduler.
    #[cold]
    pub(crate) fn stop_and_discard(&self) {
        self.shut_down(self.scopes(None), Phase::Stopped);
    }

    pub(crate) fn stop_and_return(&self, scopes: Scopes<'_>) -> Vec<Unstarted> {
        let mut unstarted = Vec::new();
        self.shut_down_into(scopes, Phase::Stopped, Some(&mut unstarted));
        unstarted.sort_unstable_by_key(|task| (task.deadline, task.id));
        unstarted
    }

    fn shut_down_into(
        &self,
        scopes: Scopes<'_>,
        phase: Phase,
        returned: Option<&mut Vec<Unstarted>>,
    ) {
        let mut excluded = Excluded::default();
        let groups = match scopes.group {
            None => {
                excluded.entries = self.close_root(phase);
                self.root.descendants(|group| close(group, phase))
            }
            Some(group) => self.close_group(group, phase, &mut excluded.members),
        };
        // Innermost first, so that each group that terminates may let its parent do so.
        let closed = groups
            .iter()
            .rev()
            .map(|group| self.scopes(Some(group)))
            .chain([scopes]);
        let wakers = self.waitlist.close(closed.clone());
        self.cancel_all(&excluded, Ending::Cancelled, returned);
        (wakers.into_iter()).for_each(|waker| self.callback(|| waker.wake()));
        // With the fence in `after_leaving`: this finds the exit, or that finds the phase.
        fence(SeqCst);
        for scopes in closed.filter(|scopes| scopes.innermost().phase() < Phase::Terminating) {
            self.try_terminate(scopes);
        }
        drop(excluded);
        ShardRef::drop_spare();
    }

    /// Enters `phase`, and takes out the entries of the tasks that it does not keep.
    fn close_root(&self, phase: Phase) -> Vec<Entry> {
        // Before the lock, which a flood of submissions can keep busy.
        self.root.counts.close();
        // Under the lock, so that a second shutdown cannot take tasks that this one should return.
        let mut poller = self.timers.lock();
        if !close(&self.root, phase) {
            return Vec::new();
        }
        // With `Wheel::insert` and the fence in `announce`: this finds their entry, or they find the
        // new phase.
        fence(SeqCst);

        let now = self.clock.now();
        let keep = |entry: &Entry| self.verdict(entry, now) == Some(Verdict::Keep);
        let mut excluded = self.retain_queued(keep);
        excluded.extend(poller.retain(keep));
        self.notify(poller.finish(now));
        self.announce_all();
        excluded
    }

    /// Enters `phase`, and lists the members that it does not keep. Returns the groups below.
    fn close_group(
        &self,
        group: &Scope,
        phase: Phase,
        excluded: &mut Vec<TaskRef>,
    ) -> Vec<Arc<Scope>> {
        let mut visit = |group: &Scope| {
            let is_new = close(group, phase);
            if is_new {
                let (members, now) = (group.members(), self.clock.now());
                let is_excluded = |task: &TaskRef| self.verdict(task, now) == Some(Verdict::Cancel);
                excluded.extend(members.into_iter().filter(is_excluded));
            }
            is_new
        };
        match visit(group) {
            true => group.descendants(visit),
            false => Vec::new(),
        }
    }

    /// Makes a group inside `parent`, or inside the scheduler.
    pub(crate) fn new_group(&self, parent: Option<&Arc<Scope>>, capacity: usize) -> Arc<Scope> {
        let group = Arc::new(Scope::new(ShardCount::ONE, capacity, parent.cloned()));
        let parent = parent.map_or(&self.root, |parent| parent);
        if parent.counts.enter_uncharged().is_err() {
            close(&group, Phase::Terminated);
            return group;
        }
        lock(&parent.children).insert(group.id, group.clone());
        // A shutdown of the parent takes that lock later and finds the group, or this finds the phase.
        if parent.phase() != Phase::Running {
            self.shut_down(self.scopes(Some(&group)), Phase::Stopped);
        }
        group
    }

    /// What a shutdown means for `task`, if it is waiting.
    fn verdict(&self, task: &TaskRef, now: Nanos) -> Option<Verdict> {
        let deadline = task.state().deadline_at_shutdown()?;
        Some(self.verdict_on(task, deadline, now))
    }

    /// Whether a task that is in a scope that has been shut down still runs at `deadline`.
    pub(super) fn verdict_on(&self, task: &TaskRef, deadline: Nanos, now: Nanos) -> Verdict {
        let (phase, settings) = (self.scopes_of(task).phase(), &self.settings);
        let is_kept = match task.kind() {
            _ if phase >= Phase::Stopped || deadline.is_never() => false,
            Kind::Waker => false,
            Kind::Periodic => phase == Phase::Draining && settings.run_periodic_after_shutdown,
            Kind::Once | Kind::Timer => {
                deadline <= now || (phase == Phase::Draining && settings.run_delayed_after_shutdown)
            }
        };
        if is_kept {
            Verdict::Keep
        } else {
            Verdict::Cancel
        }
    }

    /// Cancels a task that was just inserted, queued or moved, if a shutdown may have missed it.
    #[inline]
    pub(super) fn apply_shutdown(&self, task: &TaskRef) {
        if self.scopes_of(task).phase() != Phase::Running {
            self.cancel_unless_kept(task);
        }
    }

    #[cold]
    fn cancel_unless_kept(&self, task: &TaskRef) {
        let Some(deadline) = task.state().deadline_at_shutdown() else {
            return;
        };
        if self.verdict_on(task, deadline, self.clock.now()) == Verdict::Cancel {
            self.cancel(task, drop);
        }
    }

    /// Cancels the due tasks in the run queue, because no worker can be started. A `Timer` has no
    /// handle to tell, so until shutdown it waits on.
    pub(crate) fn abandon_queue(&self) {
        self.sweep_queue();
        let waits_on = |entry: &Entry| match entry.kind() {
            Kind::Waker => true,
            Kind::Timer if !self.scopes_of(entry).is_shutdown() => true,
            _ => !self.is_due(entry),
        };
        let excluded = Excluded {
            entries: self.retain_queued(waits_on),
            members: Vec::new(),
        };
        self.announce_all();
        self.cancel_all(&excluded, Ending::Abandoned, None);
    }

    /// All have ended before any destructor or waker runs, since one of those may join another.
    fn cancel_all(
        &self,
        tasks: &Excluded,
        ending: Ending,
        mut returned: Option<&mut Vec<Unstarted>>,
    ) {
        let mut guards = Vec::with_capacity(tasks.entries.len() + tasks.members.len());
        for entry in &tasks.entries {
            match self.end_waiting(entry, ending, returned.as_deref_mut()) {
                Some(guard) => guards.push(guard),
                None => self.timers.wheel.forget_cancelled_in_flight(entry),
            }
        }
        let ended_members = guards.len();
        for task in &tasks.members {
            guards.extend(self.end_waiting(task, ending, returned.as_deref_mut()));
        }
        for guard in &guards[ended_members..] {
            self.remove_cancelled(guard.task(), drop);
        }
        guards
            .into_iter()
            .for_each(|guard| self.clean_up(self.scopes_of(guard.task()), guard));
    }

    /// Cancels `task` if it is still waiting, and moves a one-shot's closure to `returned`.
    fn end_waiting<'a>(
        &self,
        task: &'a TaskRef,
        ending: Ending,
        returned: Option<&mut Vec<Unstarted>>,
    ) -> Option<RunGuard<'a>> {
        let AfterCancel::End(mut guard, deadline) = task.cancel() else {
            return None;
        };
        self.record_cancel(self.scopes_of(task), task, ending);
        if let Some(returned) = returned.filter(|_| !deadline.is_never()) {
            let closure = guard.with_body(|body| body.take_unstarted(task.id()));
            returned.extend(closure.map(|closure| Unstarted {
                id: task.id(),
                deadline: self.clock.origin.instant(deadline),
                closure,
            }));
        }
        Some(guard)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Keep,
    Cancel,
}

/// Closes `scope` and raises its phase. Returns whether its tasks need another look. After a stop
/// they always do, because a submitter that finds the scheduler stopped leaves its entry to that.
fn close(scope: &Scope, phase: Phase) -> bool {
    scope.counts.close();
    scope.phase.raise(phase) < phase || phase >= Phase::Stopped
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::{RejectReason, Simulation};

    /// The flood that it is meant to stop can keep the wheel's lock busy.
    #[test]
    fn a_shutdown_refuses_tasks_while_it_waits_for_the_wheel() {
        let (sim, start) = (Simulation::new(), Instant::now());
        let handle = sim.handle();
        thread::scope(|scope| {
            let _polling = handle.engine().timers.lock();
            scope.spawn(|| handle.shutdown());
            while !handle.is_shutdown() && start.elapsed() < Duration::from_secs(30) {
                thread::yield_now();
            }
            let refusal = handle.execute(|| ()).map_err(|refused| refused.reason());
            assert_eq!(refusal, Err(RejectReason::Shutdown));
        });
    }
}
