//! Shuts down a scheduler or a group, and terminates it when its last task has left.
//!
//! 1. Close the counts, so that submissions are refused, and raise the phase. Do the same to every
//!    group below, and end the waits for capacity.
//! 2. Fence, and visit every task that waits.
//! 3. Cancel those that the phase does not keep. All of them end before any closure is dropped.
//!
//! A task that the visit misses is in another thread's hands. That thread reads the phase after it has
//! put the task down, and cancels it by the same rule: see [`Engine::apply_shutdown`].
//! Runners start no task of a scope that has stopped, and so leave all of them to step 3.
//!
//! ```text
//!     task:      count its exit     fence    if the scope is shut down: compare exits with entries
//!     shutdown:  store the phase    fence    compare exits with entries
//! ```
//!
//! The last of those fences sees everything before it, so one thread at least finds the scope
//! settled. Raising the phase to `Terminating` then picks one.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fmt, iter};

use super::{Engine, Scope, Scopes, TaskRef, profile_of};
use crate::clock::Nanos;
use crate::observe::Label;
use crate::scope::{Limits, Phase};
use crate::task::{AfterCancel, AfterShutdown, AtShutdown, Ending, TaskId, UnstartedFn};
use crate::util::shard::ShardCount;
use crate::util::sync::{Arc, fence};
use crate::wheel::Notify;

/// A one-shot that [`shutdown_now`](crate::Handle::shutdown_now) took out before it started.
pub struct Unstarted {
    id: TaskId,
    label: Label,
    deadline: Instant,
    closure: UnstartedFn,
}

impl Unstarted {
    /// The id of the task that it was.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The name that its handle [gave it](crate::Handle::named).
    pub fn name(&self) -> Option<&'static str> {
        self.label.name
    }

    /// The tag that its handle [gave it](crate::Handle::tagged).
    pub fn tag(&self) -> Option<u64> {
        self.label.tag()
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
            .field("label", &self.label)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Makes a group inside `parent`, or inside the scheduler.
    pub(crate) fn new_group(&self, parent: Option<&Arc<Scope>>, limits: Limits) -> Arc<Scope> {
        let mut group = Scope::new(ShardCount::ONE, limits.capacity, parent.cloned());
        (limits.max_running).inspect(|&runs| group.limit_runs(runs, &self.queue));
        let group = Arc::new(group);
        let parent = parent.map_or(&self.root, |parent| parent);
        if parent.counts.enter_uncharged().is_err() {
            group.close(Phase::Terminated);
            return group;
        }
        parent.add_child(group.clone());
        if parent.phase() != Phase::Running {
            self.shut_down(self.scopes(Some(&group)), Phase::Stopped, None);
        }
        group
    }

    /// Stops the whole scheduler.
    #[cold]
    pub(crate) fn stop_and_discard(&self) {
        self.shut_down(self.scopes(None), Phase::Stopped, None);
    }

    pub(crate) fn stop_and_return(&self, scopes: Scopes<'_>) -> Vec<Unstarted> {
        let mut unstarted = Vec::new();
        self.shut_down(scopes, Phase::Stopped, Some(&mut unstarted));
        unstarted.sort_unstable_by_key(|task| (task.deadline, task.id));
        unstarted
    }

    /// Refuses new tasks in the innermost scope, and cancels those that `phase` does not keep. The
    /// one-shots among them go to `returned`.
    pub(crate) fn shut_down(
        &self,
        scopes: Scopes<'_>,
        phase: Phase,
        returned: Option<&mut Vec<Unstarted>>,
    ) {
        let is_new = scopes.innermost().close(phase) < phase;
        // A second stop looks again, so that no task of the scope waits once it has returned.
        if !is_new && phase < Phase::Stopped {
            return;
        }
        // Below a group that had reached the phase, the call that brought it there does the work.
        let groups = match is_new {
            true => (scopes.innermost()).descendants(|group| group.close(phase) < phase),
            false => Vec::new(),
        };
        // Innermost first, so that each group that terminates may let its parent do so.
        let closed = (groups.iter().rev().map(|group| self.scopes(Some(group)))).chain([scopes]);
        let wakers = self.waitlist.close(closed.clone());
        // With `Wheel::insert` and the fences in `announce` and `after_leaving`: this call finds their
        // entry or their exit, or those threads find the new phase.
        fence(SeqCst);
        let (now, mut excluded) = (self.clock.now(), Vec::new());
        self.visit(scopes, &groups, |task| {
            if self.is_excluded(&task, phase, now) {
                excluded.push(task);
            }
        });
        self.cancel_all(excluded, Ending::Cancelled, returned);
        if scopes.group.is_none() && phase >= Phase::Stopped {
            self.queue.close();
            // With the fence in `announce`: this finds the item, or its pusher finds the queue closed.
            fence(SeqCst);
            self.discard_queued();
        }
        self.wake_all(wakers);
        for scopes in closed.filter(|scopes| scopes.innermost().phase() < Phase::Terminating) {
            self.try_terminate(scopes);
        }
    }

    /// Empties the lanes of a scheduler that has stopped. Even a dead item keeps the engine alive.
    #[cold]
    pub(super) fn discard_queued(&self) {
        for lane in self.queue.lanes() {
            let items = iter::from_fn(|| lane.lock().pop());
            let entries = items.filter_map(|item| self.redeem(lane, item).ok());
            entries.for_each(|entry| _ = self.cancel(&entry));
        }
    }

    /// Whether `task` waits, and `phase` does not keep it.
    #[cold]
    fn is_excluded(&self, task: &TaskRef, phase: Phase, now: Nanos) -> bool {
        // A move and its next look at the phase are `SeqCst`: this finds it, or it finds the shutdown.
        let deadline = task.state().deadline();
        deadline.is_some_and(|deadline| !self.keeps(task, phase, deadline, now))
    }

    /// Whether a task whose scopes are in `phase` still runs at `deadline`.
    #[inline]
    pub(super) fn keeps(&self, task: &TaskRef, phase: Phase, deadline: Nanos, now: Nanos) -> bool {
        let (is_draining, settings) = (phase == Phase::Draining, &self.settings);
        match task.kind().at_shutdown {
            _ if phase == Phase::Running => true,
            _ if super::profile_of(task).outlives_shutdown => true,
            _ if phase >= Phase::Stopped || deadline.is_never() => false,
            AtShutdown::Cancel => false,
            AtShutdown::KeepIfAsked => is_draining && task.after_shutdown() == AfterShutdown::Run,
            AtShutdown::KeepIfDue if deadline <= now => true,
            AtShutdown::KeepIfDue => is_draining && settings.run_delayed_after_shutdown,
        }
    }

    /// Cancels a task that was just inserted, queued or moved, if a shutdown may have missed it.
    #[inline]
    pub(super) fn apply_shutdown(&self, task: &TaskRef) {
        let phase = self.scopes_of(task).phase();
        if phase != Phase::Running {
            self.cancel_if_excluded(task, phase);
        }
    }

    #[cold]
    fn cancel_if_excluded(&self, task: &TaskRef, phase: Phase) {
        if self.is_excluded(task, phase, self.clock.now()) {
            self.cancel(task);
        }
    }

    /// Cancels the tasks in the workers' queue, because no worker can be started. A `Timer` has no
    /// handle to tell, so until shutdown it waits on.
    pub(crate) fn abandon_queue(&self) {
        let mut abandoned = Vec::new();
        let mut abandon = |task: TaskRef| {
            let waits_on = task.kind().is_timer && !self.scopes_of(&task).is_shutdown();
            abandoned.extend((task.kind().needs_worker && !waits_on).then_some(task));
        };
        self.visit_queued(&mut abandon);
        for group in self.root.descendants(|_| true) {
            let lines = group.own_gate().into_iter().flat_map(|gate| gate.lines());
            lines.for_each(|(_, line)| line.lane.walk(&mut abandon));
        }
        self.cancel_all(abandoned, Ending::Abandoned, None);
    }

    /// All have ended before any destructor or waker runs, since one of those may join another.
    fn cancel_all(
        &self,
        mut tasks: Vec<TaskRef>,
        ending: Ending,
        mut returned: Option<&mut Vec<Unstarted>>,
    ) {
        // So that a simulation ends them in the same order in every run.
        tasks.sort_by_cached_key(TaskRef::id);
        let (mut guards, mut notify) = (Vec::with_capacity(tasks.len()), Notify::Nobody);
        for task in &tasks {
            let AfterCancel::End(mut guard, deadline) = task.cancel() else {
                continue;
            };
            notify = notify.or(self.drop_entry(task));
            self.record_cancel(self.scopes_of(task), task, ending);
            if let Some(returned) = returned.as_mut().filter(|_| !deadline.is_never()) {
                returned.extend(guard.take_unstarted().map(|closure| Unstarted {
                    id: task.id(),
                    label: profile_of(task).label,
                    deadline: self.clock.origin.instant(deadline),
                    closure,
                }));
            }
            guards.push(guard);
        }
        self.notify(notify);
        (guards.into_iter()).for_each(|guard| self.clean_up(self.scopes_of(guard.task()), guard));
    }

    /// Counts out a task that has ended, or a submission that came to nothing.
    #[inline(always)]
    pub(super) fn leave(&self, scopes: Scopes<'_>, task: Option<&TaskRef>) {
        if let (Some(group), Some(task)) = (scopes.group, task) {
            group.remove_member(task);
        }
        scopes.for_each(|scope| scope.counts.leave());
        self.after_leaving(scopes, task);
    }

    /// The same for a one-shot that has run, and that nobody can wait for. It gave its capacity back
    /// when it started, so it needs no fence unless it may be the last.
    #[inline(always)]
    pub(super) fn leave_unwatched(&self) {
        self.root.counts.leave();
        if self.phase() != Phase::Running {
            self.after_leaving(self.scopes(None), None);
        }
    }

    /// Tells whoever waits for `task` to end, for capacity or for termination.
    #[inline(always)]
    pub(super) fn after_leaving(&self, scopes: Scopes<'_>, task: Option<&TaskRef>) {
        // With the fences in `Waiters::set` and `Waitlist::join`: this finds the waiter, or the waiter
        // finds what it waits for. With a shutdown's, and with itself: see the module's protocol.
        fence(SeqCst);
        if let Some(trailer) = task.and_then(TaskRef::existing_trailer) {
            self.callback(|| trailer.waiters.wake_all());
        }
        self.offer_room(scopes);
        if scopes.phase() != Phase::Running {
            self.try_terminate(scopes);
        }
    }

    /// Terminates the innermost scope if it is settled, and then those above that this settles.
    #[cold]
    fn try_terminate(&self, innermost: Scopes<'_>) {
        for scopes in iter::successors(Some(innermost), |scopes| scopes.outer()) {
            let scope = scopes.innermost();
            // A shutdown closes the counts before it raises the phase, and must not be overtaken.
            if scope.phase() == Phase::Running || !scope.counts.is_settled() {
                return;
            }
            if scope.raise(Phase::Terminating) < Phase::Terminating {
                match scopes.outer() {
                    Some(outer) => self.terminate_group(scope, outer.innermost()),
                    None => self.terminate(),
                }
            }
        }
    }

    fn terminate_group(&self, group: &Scope, parent: &Scope) {
        group.own_gate().inspect(|gate| self.close_gate(gate));
        group.raise(Phase::Terminated);
        if let Some(group) = parent.remove_child(group.id) {
            self.callback_or_postpone(move || group.termination.wake_all());
        }
        parent.counts.leave();
        // As in `after_leaving`.
        fence(SeqCst);
    }

    fn terminate(&self) {
        self.callback(|| {
            self.hooks.finish();
            self.host.terminating();
            self.root.raise(Phase::Terminated);
            self.root.termination.wake_all();
            self.host.terminated(self);
        });
    }

    pub(crate) fn await_termination(&self, scopes: Scopes<'_>, timeout: Duration) -> bool {
        let scope = scopes.innermost();
        let terminated = || scope.phase() == Phase::Terminated;
        terminated() || (!self.holds_up(scope) && scope.termination.block(timeout, terminated))
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::{Duration, Instant};

    use crate::queue::Tier;
    use crate::util::meter;
    use crate::wheel::Locking;
    use crate::{RejectReason, Simulation};

    #[test]
    fn a_second_shutdown_does_not_walk_the_wheel_again() {
        const TASKS: u64 = 1000;
        let (_turn, sim) = (meter::take_turn(), Simulation::new());
        for seconds in 1..=TASKS {
            sim.schedule(Duration::from_secs(seconds), || ()).unwrap();
        }
        let [first, second] = [(); 2].map(|()| {
            let before = meter::work();
            sim.shutdown();
            meter::work() - before
        });
        assert!(first >= TASKS && second < TASKS / 10, "{first}, {second}");
    }

    #[test]
    fn a_shutdown_refuses_tasks_while_it_waits_for_the_wheel() {
        let (sim, start) = (Simulation::new(), Instant::now());
        let handle = sim.handle();
        let (engine, now) = (handle.engine(), handle.engine().clock.now());
        let refusal = thread::scope(|scope| {
            engine.with_poller(Tier::Ordinary, Locking::Wait, now, |_| {
                scope.spawn(|| handle.shutdown());
                while !handle.is_shutdown() && start.elapsed() < Duration::from_secs(30) {
                    thread::yield_now();
                }
                handle.execute(|| ()).map_err(|refused| refused.reason())
            })
        });
        assert_eq!(refusal, Some(Err(RejectReason::Shutdown)));
    }
}
