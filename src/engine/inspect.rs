//! Looks at what waits and what runs. Every walk goes in slices, and holds no lock between them.

use std::time::Duration;

use super::{Engine, Scope, Scopes, TaskRef, Threads, profile_of};
use crate::clock::Nanos;
use crate::observe::TaskSnapshot;
use crate::queue::{By, Tier};
use crate::scope::{Metrics, Phase};
use crate::task::TaskId;
use crate::util::sync::Arc;
use crate::wheel::{Locking, Slice};

impl Engine {
    pub(crate) fn metrics(&self, scopes: Scopes<'_>) -> Metrics {
        let mut metrics = scopes.innermost().counts.metrics();
        if scopes.group.is_none() {
            metrics.queued = self.queued();
        }
        if self.phase() != Phase::Terminated {
            metrics.workers = self.host.workers();
        }
        metrics
    }

    /// How many tasks are due and wait for a worker.
    pub(super) fn queued(&self) -> usize {
        (self.queue.live()).saturating_add_signed(self.root.counts.queued())
    }

    /// Whether a task waits for a worker. A lane may also hold dead items, which need none.
    pub(crate) fn needs_worker(&self) -> bool {
        self.has_any_task() && self.queue.live() > 0
    }

    /// Shows `visit` the tasks and async timers of the innermost scope and of the groups `below` it.
    /// Each one that waits throughout the call is shown at least once, and with no lock held.
    pub(super) fn visit(
        &self,
        scopes: Scopes<'_>,
        below: &[Arc<Scope>],
        mut visit: impl FnMut(TaskRef),
    ) {
        match scopes.group {
            Some(group) => group.visit_members(&mut visit),
            None => self.visit_waiting(|task| {
                if profile_of(&task).group.is_none() {
                    visit(task);
                }
            }),
        }
        (below.iter()).for_each(|group| group.visit_members(&mut visit));
    }

    /// The scheduler keeps no list, and finds its tasks in the wheel and then in the workers' queue,
    /// which is the way that they go. A task that another call moves back may be missed.
    fn visit_waiting(&self, mut visit: impl FnMut(TaskRef)) {
        let tiers = (Tier::ALL.into_iter()).filter(|&tier| self.timers(tier).is_some());
        tiers.for_each(|tier| self.visit_wheel(tier, &mut visit));
        self.visit_queued(visit);
    }

    fn visit_wheel(&self, tier: Tier, mut visit: impl FnMut(TaskRef)) {
        // A pool's threads only try the lock, so this one has to keep their deadlines.
        let slice = match self.settings.threads {
            Threads::Own => Slice::WALK,
            Threads::Borrowed => Slice::CHORES_ONLY,
        };
        let (mut walk, mut seen, mut is_over) = (None, Vec::new(), false);
        while !is_over {
            let now = self.clock.now();
            self.with_poller(tier, Locking::Wait, now, |poller| {
                let walk = *walk.get_or_insert_with(|| poller.begin_walk());
                self.release(tier, poller, now, slice);
                is_over = poller.collect(walk, &mut seen).is_break();
            });
            if self.settings.threads == Threads::Own {
                self.announce_all();
            }
            seen.drain(..).for_each(&mut visit);
        }
    }

    pub(super) fn visit_queued(&self, mut visit: impl FnMut(TaskRef)) {
        for lane in self.queue.lanes() {
            lane.walk(&mut visit);
        }
    }

    /// The tasks of the innermost scope: the running ones first, and then by deadline.
    pub(crate) fn tasks(&self, scopes: Scopes<'_>) -> Vec<TaskSnapshot> {
        let (mut tasks, mut members) = (Vec::new(), Vec::<TaskId>::new());
        let time = (self.clock.origin, self.clock.now());
        self.visit(scopes, &scopes.innermost().descendants(|_| true), |task| {
            members.extend(scopes.group.map(|_| task.id()));
            let deadline = task.state().deadline().filter(|&at| at != Nanos::UNARMED);
            if let Some(deadline) = deadline.filter(|_| task.kind().needs_worker) {
                let label = profile_of(&task).label;
                tasks.push(TaskSnapshot::new((task.id(), label), deadline, None, time));
            }
        });
        members.sort_unstable();
        let running = self.runs.running((self.clock.origin, self.clock.now()));
        let is_inside = |run: &TaskSnapshot| members.binary_search(&run.id()).is_ok();
        tasks.extend((running.into_iter()).filter(|run| scopes.group.is_none() || is_inside(run)));
        // A task may have been seen twice, or may have started meanwhile.
        tasks.sort_unstable_by_key(|task| (task.id(), task.running_for().is_none()));
        tasks.dedup_by_key(|task| task.id());
        tasks.sort_unstable_by_key(|task| {
            (task.running_for().is_none(), task.deadline(), task.id())
        });
        tasks
    }

    /// The task that is due next, if only periodic tasks and `Timer`s have a deadline that will come.
    pub(crate) fn next_if_all_recur(&self) -> Option<TaskSnapshot> {
        let (mut next, mut all_recur) = (None::<(Nanos, TaskRef)>, true);
        self.visit(
            self.scopes(None),
            &self.root.descendants(|_| true),
            |task| {
                if let Some(deadline) = task.state().deadline().filter(|at| !at.is_never()) {
                    all_recur &= task.kind().recurs();
                    if next
                        .as_ref()
                        .is_none_or(|(at, first)| (deadline, task.id()) < (*at, first.id()))
                    {
                        next = Some((deadline, task));
                    }
                }
            },
        );
        let (deadline, task) = next.filter(|_| all_recur)?;
        let (label, time) = (
            profile_of(&task).label,
            (self.clock.origin, self.clock.now()),
        );
        Some(TaskSnapshot::new((task.id(), label), deadline, None, time))
    }

    /// The exact earliest deadline in the wheels. It may sort a slot.
    pub(crate) fn next_in_wheel(&self) -> Option<Nanos> {
        let now = self.clock.now();
        let next =
            |tier| self.with_poller(tier, Locking::Wait, now, |poller| poller.next_deadline());
        Tier::ALL.into_iter().filter_map(next).flatten().min()
    }

    /// The exact earliest deadline of any task or async timer that waits.
    pub(crate) fn next_deadline(&self) -> Option<Nanos> {
        let in_wheel = self.next_in_wheel().unwrap_or(Nanos::NEVER);
        Some(self.earliest_queued(in_wheel)).filter(|earliest| !earliest.is_never())
    }

    /// The earliest deadline in the workers' queue, if that is before `limit`, and otherwise `limit`.
    fn earliest_queued(&self, limit: Nanos) -> Nanos {
        let limit = (self.queue.lanes()).fold(limit, |limit, lane| lane.least(By::Deadline, limit));
        self.queue.all_gates().fold(limit, |limit, (_, gates)| {
            (gates.first(By::Deadline, limit)).map_or(limit, |(deadline, _)| deadline)
        })
    }

    pub(crate) fn lag(&self) -> Duration {
        let now = self.clock.now();
        // The wheels first, since that is the way that tasks go.
        let in_wheels = match self.settings.threads {
            _ if self.next_poll() > now => None,
            Threads::Borrowed => self.next_in_wheel(),
            Threads::Own => (Tier::ALL.into_iter())
                .filter_map(|tier| self.unreleased(tier, now))
                .min(),
        };
        now.since(self.earliest_queued(in_wheels.map_or(now, |time| time.min(now))))
    }

    /// How far behind a pool's wheel is. It polls, in case that no thread has been free to.
    fn unreleased(&self, tier: Tier, now: Nanos) -> Option<Nanos> {
        let timers = self
            .timers(tier)
            .filter(|timers| timers.next_poll() <= now)?;
        self.poll(tier, now, Slice::LARGE, Locking::GiveUp);
        self.announce_all();
        Some(timers.unreleased())
    }

    /// Whether a task that was due before `deadline` may still be waiting for the host. An async
    /// timer then leaves it to the host to wake it, so that a timeout does not beat an earlier reply.
    #[cold]
    pub(crate) fn may_have_task_before(&self, deadline: Nanos) -> bool {
        let is_in_wheel = || self.next_poll() < deadline && self.root.counts.pending() > 0;
        self.settings.threads == Threads::Borrowed
            && (self.has_any_task() || (self.clock.is_real() && is_in_wheel()))
            && !self.is_calling()
    }

    /// For the timer thread: calls `on_stall` for the runs that have lasted long enough, with
    /// `before_hook` before each call. Returns when to call this again.
    pub(crate) fn report_stalls(&self, now: Nanos, mut before_hook: impl FnMut()) -> Nanos {
        for stalled in self.runs.find_stalls((self.clock.origin, now)) {
            before_hook();
            self.callback(|| drop(self.hooks.on_stall.with(|hook| hook(&stalled))));
        }
        self.runs.next_look()
    }
}
