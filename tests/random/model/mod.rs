//! The scheduler as a list sorted by deadline.
//!
//! The promises leave some orders open, so the model does not predict which task runs next. It is
//! told of each run, and panics unless the promises allow that run at that moment.

mod room;
mod scopes;

use std::ops::RangeInclusive;

use tourbillon::{MissedRuns, Priority, RejectReason, TaskStatus, WhenFull};

pub use self::room::{Claim, Wait};
use self::scopes::Gate;
pub use self::scopes::{Profile, ROOT, Scope, ScopeId, Totals};
use crate::script::{Body, Nanos, Rhythm, Routine, Settings};

/// The deadline that never comes.
pub const NEVER: Nanos = Nanos::MAX;

/// How often a task that is catching up may run while another due task waits.
const TURN: usize = 2;

/// A task's position in [`Model::tasks`], which is also its order of submission.
pub type Id = usize;

/// How a task came by its deadline, which decides what is promised about its order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Placement {
    /// Submitted, moved or re-armed before its deadline: by deadline, and then by submission.
    Scheduled,
    /// Due when submitted: behind all that was due by then.
    Queued,
    /// Due before or after it was moved: anywhere among the due tasks.
    Overdue,
    /// Due when its previous run ended: takes turns.
    CatchingUp,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: Id,
    /// The deadline that it was given, from which its lateness counts.
    pub given: Nanos,
    /// The same, or the time at which that was given if it had passed by then.
    pub deadline: Nanos,
    priority: Priority,
    /// The innermost one that it has to pass.
    gate: Option<Gate>,
    placement: Placement,
    /// For each run that has started while this task was due, the outermost gate that it passed.
    turns_seen: Vec<Gate>,
    /// The catch-up runs that have started while this task was due.
    overtaken_by: Vec<Id>,
    /// It was a whole period late before `given` was moved on past the runs that were too late.
    has_missed_runs: bool,
}

impl Entry {
    /// Both are due.
    fn must_start_before(&self, other: &Entry) -> bool {
        use Placement::{Queued, Scheduled};
        match (self.placement, other.placement) {
            _ if self.priority != other.priority => self.priority > other.priority,
            // They take turns.
            _ if self.gate != other.gate => false,
            (Scheduled, Scheduled) => (self.deadline, self.id) < (other.deadline, other.id),
            (Queued, Scheduled) => self.deadline < other.deadline,
            (Scheduled, Queued) => self.deadline <= other.deadline,
            (Queued, Queued) => self.id < other.id,
            _ => false,
        }
    }
}

#[derive(Debug)]
pub struct Task {
    pub body: Body,
    pub profile: Profile,
    pub status: TaskStatus,
    pub is_expired: bool,
    pub runs: u64,
    /// It has been due since the workers' queue was last emptied, and may still have a place there.
    may_be_queued: bool,
}

impl Task {
    pub fn is_live(&self) -> bool {
        self.status == TaskStatus::Pending
    }

    pub fn is_timer(&self) -> bool {
        matches!(self.body, Body::Timer { .. })
    }
}

#[derive(Debug)]
pub struct Model {
    settings: Settings,
    pub now: Nanos,
    pub tasks: Vec<Task>,
    /// Sorted by deadline.
    pub waiting: Vec<Entry>,
    pub scopes: Vec<Scope>,
    /// In the order of their first polls.
    pub claims: Vec<Claim>,
}

impl Model {
    pub fn new(settings: Settings) -> Model {
        Model {
            settings,
            now: 0,
            tasks: Vec::new(),
            waiting: Vec::new(),
            scopes: vec![Scope::root(settings.capacity)],
            claims: Vec::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Nanos> {
        let first = self.waiting.first().map(|entry| entry.deadline);
        first.filter(|&deadline| deadline != NEVER)
    }

    pub fn deadline(&self, id: Id) -> Option<Nanos> {
        self.position(id).map(|at| self.waiting[at].deadline)
    }

    pub fn entry(&self, id: Id) -> &Entry {
        &self.waiting[self.position(id).expect("the task is waiting")]
    }

    /// What `Metrics::queued` may be. A task that was moved need not count until the host meets it.
    pub fn queued(&self, scope: ScopeId) -> RangeInclusive<usize> {
        let due = || (self.waiting_in(scope)).take_while(|entry| entry.deadline <= self.now);
        let unmoved = due().filter(|entry| entry.placement != Placement::Overdue);
        unmoved.count()..=due().count()
    }

    /// What `lag` may be. A task whose deadline had passed when it was given counts from either time.
    pub fn lag(&self) -> RangeInclusive<Nanos> {
        let since = |time: fn(&Entry) -> Nanos| {
            let earliest = self.waiting.iter().map(time).min();
            earliest.map_or(0, |earliest| self.now.saturating_sub(earliest))
        };
        since(|entry| entry.deadline.max(entry.given))..=since(|entry| entry.given)
    }

    /// Whether a submission to `scope` would find no room, and so sheds what is too late.
    pub fn is_full(&self, scope: ScopeId) -> bool {
        self.first_full(scope).is_some() && !self.scopes[scope].is_shutdown
    }

    /// Checks that no one-shot which is too late keeps another task out of `scope`.
    pub fn assert_shed(&self, scope: ScopeId) {
        let is_one_shot = |&id: &Id| self.tasks[id].body.is_one_shot();
        let kept = self.too_late().into_iter().find(is_one_shot);
        assert!(
            kept.is_none() || !self.is_full(scope),
            "task {kept:?} was not shed"
        );
    }

    /// Whether `CallerRuns` runs a task of `scope`. At a gate, tasks that wait go first, and the places
    /// that others have left there may. In that case `was_accepted` decides.
    fn lets_caller_run(&self, scope: ScopeId, was_accepted: bool) -> bool {
        let Some(gate) = self.gates(scope).last() else {
            return true;
        };
        let mut places = self.members(gate.scope).map(|id| &self.tasks[id]);
        match self.queued(gate.scope).into_inner() {
            (0, 0) if places.all(|task| !task.may_be_queued) => true,
            (0, _) => was_accepted,
            _ => false,
        }
    }

    /// Whether a task is one for `submit` rather than `schedule_at`.
    pub fn is_immediate(&self, body: Body, deadline: Nanos) -> bool {
        matches!(
            body,
            Body::OneShot {
                immediate: true,
                ..
            }
        ) && deadline == self.now
    }

    /// Whether the next submission to `scope` may cancel another task.
    pub fn needs_room(&self, scope: ScopeId) -> bool {
        self.settings.when_full == WhenFull::DiscardOldest
            && self.first_full(scope) == Some(ROOT)
            && !self.scopes[scope].is_shutdown
    }

    /// Checks that `DiscardOldest` may choose `victim` for a task of `priority`, and cancels it.
    pub fn make_room(&mut self, victim: Option<Id>, priority: Priority) {
        let due = (self.waiting.iter()).take_while(|entry| entry.deadline <= self.now);
        let candidates = due
            .filter(|entry| self.tasks[entry.id].body.is_one_shot() && entry.priority <= priority);
        // One that was moved need not have reached the workers' queue.
        let mut queued = (candidates.clone()).filter(|entry| entry.placement != Placement::Overdue);
        let Some(victim) = victim else {
            return assert!(queued.next().is_none(), "nothing was discarded");
        };
        let entry = candidates.clone().find(|entry| entry.id == victim);
        let entry = entry.unwrap_or_else(|| panic!("task {victim} may not be discarded"));
        let better = queued.find(|other| match other.priority == entry.priority {
            true => other.must_start_before(entry),
            false => other.priority < entry.priority,
        });
        assert!(
            better.is_none(),
            "{entry:?} was discarded before {better:?}"
        );
        self.count(self.tasks[victim].profile.scope, |sum| sum.discarded += 1);
        self.cancel(victim);
    }

    /// Accepts a task, which for a timer leaves it unarmed.
    pub fn submit(
        &mut self,
        profile: Profile,
        body: Body,
        deadline: Nanos,
        was_accepted: bool,
    ) -> Result<Id, RejectReason> {
        let (scope, is_timer) = (profile.scope, matches!(body, Body::Timer { .. }));
        let (is_shutdown, full) = (self.scopes[scope].is_shutdown, self.first_full(scope));
        let policy_applies = match self.settings.when_full {
            _ if full != Some(ROOT) => false,
            WhenFull::CallerRuns => {
                self.is_immediate(body, deadline) && self.lets_caller_run(scope, was_accepted)
            }
            WhenFull::Discard => !is_timer,
            _ => false,
        };
        if is_shutdown || (full.is_some() && !policy_applies) {
            self.count(scope, |sum| sum.rejected += 1);
            return Err(match is_shutdown {
                true => RejectReason::Shutdown,
                false => RejectReason::Full,
            });
        }

        let id = self.tasks.len();
        self.tasks.push(Task {
            body,
            profile,
            status: TaskStatus::Pending,
            is_expired: false,
            runs: 0,
            may_be_queued: false,
        });
        if policy_applies && self.settings.when_full == WhenFull::CallerRuns {
            self.count(scope, |sum| sum.caller_ran += 1);
            self.finish_run(id, deadline, false);
        } else if policy_applies {
            self.count(scope, |sum| sum.discarded += 1);
            self.cancel(id);
        } else if !is_timer && deadline > self.now {
            self.insert(id, deadline, Placement::Scheduled);
        } else if !is_timer {
            self.insert(id, deadline, Placement::Queued);
        }
        Ok(id)
    }

    pub fn cancel(&mut self, id: Id) -> bool {
        let was_live = self.tasks[id].is_live();
        if was_live {
            self.remove(id);
            self.tasks[id].status = TaskStatus::Cancelled;
        }
        was_live
    }

    /// Whether the promises say what moving a task to `deadline` does now.
    pub fn defines_move_to(&self, id: Id, deadline: Nanos) -> bool {
        !self.is_closed(id) || (self.settings.run_delayed_after_shutdown && deadline != NEVER)
    }

    /// Reschedules a task or arms a timer. After shutdown a timer is moved, but the answer is false.
    pub fn move_to(&mut self, id: Id, deadline: Nanos) -> bool {
        if !self.tasks[id].is_live() {
            return false;
        }
        self.remove(id);
        self.tasks[id].may_be_queued |= deadline <= self.now;
        let placement = match self.tasks[id].may_be_queued {
            true => Placement::Overdue,
            false => Placement::Scheduled,
        };
        self.insert(id, deadline, placement);
        !(self.tasks[id].is_timer() && self.is_closed(id))
    }

    pub fn arm_no_later_than(&mut self, id: Id, limit: Nanos) -> bool {
        match self.deadline(id) {
            Some(kept) if kept <= limit && kept > self.now => !self.is_closed(id),
            Some(kept) if kept <= self.now => {
                let at = self.position(id).unwrap();
                let entry = &mut self.waiting[at];
                (entry.given, entry.placement) = (entry.given.min(limit), Placement::Overdue);
                !self.is_closed(id)
            }
            _ => self.move_to(id, limit),
        }
    }

    pub fn disarm(&mut self, id: Id) -> bool {
        let was_armed = self.remove(id).is_some();
        if self.is_closed(id) {
            self.cancel(id);
        }
        was_armed
    }

    /// The tasks that would lose their run if it were their turn.
    pub fn too_late(&self) -> Vec<Id> {
        let ids = self
            .waiting
            .iter()
            .filter(|entry| self.is_too_late(entry.id, entry.given));
        ids.map(|entry| entry.id).collect()
    }

    fn is_too_late(&self, id: Id, deadline: Nanos) -> bool {
        let limit = self.tasks[id].profile.max_lateness;
        limit.is_some_and(|limit| self.now.saturating_sub(deadline) > limit)
    }

    /// Plays the loss of the runs of task `id` that are [too late](Self::too_late), if it has any. A
    /// periodic task whose next run is due keeps its place.
    pub fn expire(&mut self, id: Id) {
        let given = self.entry(id).given;
        if !self.is_too_late(id, given) {
            return;
        }
        let (Task { body, profile, .. }, mut lost) = (&self.tasks[id], 1);
        let (body, profile) = (*body, *profile);
        match body {
            Body::OneShot { .. } => self.tasks[id].is_expired = self.cancel(id),
            Body::Timer { .. } => _ = self.disarm(id),
            Body::Periodic(routine) => {
                let next;
                (lost, next) = routine.shed(given, self.now, profile.max_lateness.unwrap());
                if next <= self.now {
                    let at = self.position(id).unwrap();
                    self.waiting[at].given = next;
                    self.waiting[at].has_missed_runs = self.now - given >= routine.period;
                    return self.count(profile.scope, |sum| sum.expired += lost);
                }
                self.remove(id);
                self.go_on(id, next);
            }
        }
        self.tasks[id].may_be_queued = false;
        self.count(profile.scope, |sum| sum.expired += lost);
    }

    /// Checks that task `id` may start at `time`, and plays its run.
    pub fn run(&mut self, id: Id, time: Nanos) {
        let entry = self.remove(id);
        let entry = entry.unwrap_or_else(|| panic!("task {id} ran, but was not waiting"));
        assert_eq!(
            time,
            entry.deadline.max(self.now),
            "the clock for {entry:?}"
        );
        assert!(!self.is_too_late(id, entry.given), "{entry:?} ran too late");
        let outermost = self.gates(self.tasks[id].profile.scope).last();
        for other in self
            .waiting
            .iter_mut()
            .take_while(|other| other.deadline <= time)
        {
            let left_behind = time > self.now && other.deadline < time;
            assert!(
                !left_behind && !other.must_start_before(&entry),
                "{entry:?} overtook {other:?}"
            );
            if entry.priority != other.priority {
                continue;
            }
            let is_in_lane = other.gate.is_none() && other.placement != Placement::Overdue;
            if let Some(gate) = outermost.filter(|_| is_in_lane) {
                other.turns_seen.push(gate);
                let turns = other
                    .turns_seen
                    .iter()
                    .filter(|&&seen| seen == gate)
                    .count();
                assert!(turns <= TURN * gate.limit, "{gate:?} starves {other:?}");
            }
            if entry.placement == Placement::CatchingUp && entry.gate == other.gate {
                other.overtaken_by.push(id);
                let streak = other.overtaken_by.iter().filter(|&&by| by == id).count();
                assert!(streak <= TURN, "{entry:?} gives {other:?} no turn");
            }
        }
        self.now = time;
        self.finish_run(id, entry.given, entry.has_missed_runs);
        self.serve_line();
    }

    /// Checks that nothing due by `time` was left unrun, and moves the clock there.
    pub fn finish_advance(&mut self, time: Nanos) {
        let first = self.waiting.first();
        assert!(
            first.is_none_or(|entry| entry.deadline > time),
            "{first:?} did not run"
        );
        self.now = time;
        for task in &mut self.tasks {
            task.may_be_queued = false;
        }
    }

    fn finish_run(&mut self, id: Id, deadline: Nanos, has_missed_runs: bool) {
        let task = &mut self.tasks[id];
        let (run, panicked) = (task.runs, task.body.panics_on(task.runs));
        task.runs += 1;
        task.may_be_queued = false;
        let (body, scope) = (task.body, task.profile.scope);
        self.count(scope, |sum| {
            sum.panicked += u64::from(panicked);
            sum.completed += u64::from(!panicked);
        });

        let chosen = body
            .next_in_on(run)
            .filter(|_| !panicked)
            .map(|delay| self.now + delay);
        match body {
            Body::Timer { .. } if self.is_closed(id) => _ = self.cancel(id),
            Body::Timer { .. } => chosen.into_iter().for_each(|next| self.go_on(id, next)),
            Body::Periodic(routine) if routine.goes_on_after(run) => {
                self.go_on(
                    id,
                    chosen.unwrap_or(routine.next_deadline(deadline, self.now, has_missed_runs)),
                );
            }
            _ if panicked => self.tasks[id].status = TaskStatus::Panicked,
            _ => self.tasks[id].status = TaskStatus::Completed,
        }
    }

    fn go_on(&mut self, id: Id, next: Nanos) {
        match next > self.now {
            true => self.insert(id, next, Placement::Scheduled),
            false => self.insert(id, next, Placement::CatchingUp),
        }
    }

    fn position(&self, id: Id) -> Option<usize> {
        self.waiting.iter().position(|entry| entry.id == id)
    }

    fn insert(&mut self, id: Id, given: Nanos, placement: Placement) {
        let deadline = match placement {
            Placement::CatchingUp => given,
            _ => given.max(self.now),
        };
        let at = self
            .waiting
            .partition_point(|entry| entry.deadline <= deadline);
        let overtaken_by = Vec::new();
        let gate = self.gates(self.tasks[id].profile.scope).next();
        self.waiting.insert(
            at,
            Entry {
                id,
                given,
                deadline,
                priority: self.tasks[id].profile.priority,
                gate,
                placement,
                turns_seen: Vec::new(),
                overtaken_by,
                has_missed_runs: false,
            },
        );
    }

    fn remove(&mut self, id: Id) -> Option<Entry> {
        let entry = self.waiting.remove(self.position(id)?);
        self.tasks[id].may_be_queued |= entry.deadline <= self.now;
        Some(entry)
    }
}

impl Routine {
    fn goes_on_after(self, run: u64) -> bool {
        match self.panics_on == Some(run) {
            true => self.continue_after_panic,
            false => run + 1 < self.runs,
        }
    }

    /// How many runs are lost when one that was due at `deadline` is too late, and the next deadline.
    fn shed(self, deadline: Nanos, now: Nanos, limit: Nanos) -> (u64, Nanos) {
        let newest = now - (now - deadline) % self.period;
        match self.rhythm {
            Rhythm::FixedDelay => (1, now + self.period),
            Rhythm::FixedRate(MissedRuns::Burst) => {
                let lost = (now - limit - deadline).div_ceil(self.period);
                (lost, deadline + lost * self.period)
            }
            Rhythm::FixedRate(_) if now - newest <= limit => (0, newest),
            Rhythm::FixedRate(MissedRuns::Delay) if newest > deadline => (1, now + self.period),
            Rhythm::FixedRate(_) => (1, newest + self.period),
        }
    }

    /// What follows a run that was due at `deadline`, unless that calls `next_in`.
    fn next_deadline(self, deadline: Nanos, now: Nanos, has_missed_runs: bool) -> Nanos {
        let missed = (now - deadline) / self.period;
        let is_off_grid = has_missed_runs || missed > 0 || now - deadline > 5_000_000;
        match self.rhythm {
            Rhythm::FixedDelay => now + self.period,
            Rhythm::FixedRate(MissedRuns::Delay) if is_off_grid => now + self.period,
            Rhythm::FixedRate(MissedRuns::Skip) => deadline + (missed + 1) * self.period,
            Rhythm::FixedRate(_) => deadline + self.period,
        }
    }
}
