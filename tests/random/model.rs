//! The scheduler as a list sorted by deadline.
//!
//! The promises leave some orders open, so the model does not predict which task runs next. It is
//! told of each run, and panics unless the promises allow that run at that moment.

use tourbillon::{MissedRuns, RejectReason, TaskStatus, WhenFull};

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
    pub deadline: Nanos,
    placement: Placement,
    /// The catch-up runs that have started while this task was due.
    overtaken_by: Vec<Id>,
}

impl Entry {
    fn must_start_before(&self, other: &Entry) -> bool {
        use Placement::{Queued, Scheduled};
        match (self.placement, other.placement) {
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
    pub status: TaskStatus,
    pub runs: u64,
    /// It has been due since the workers' queue was last emptied, and may still have a place there.
    may_be_queued: bool,
}

impl Task {
    pub fn is_live(&self) -> bool {
        self.status == TaskStatus::Pending
    }

    pub fn is_timer(&self) -> bool {
        matches!(self.body, Body::Timer)
    }
}

#[derive(Debug)]
pub struct Model {
    settings: Settings,
    pub now: Nanos,
    pub tasks: Vec<Task>,
    /// Sorted by deadline. A past deadline is kept as the time at which it was given.
    pub waiting: Vec<Entry>,
    pub is_shutdown: bool,
    pub completed: u64,
    pub panicked: u64,
    pub rejected: u64,
    pub discarded: u64,
    pub caller_ran: u64,
}

impl Model {
    pub fn new(settings: Settings) -> Model {
        Model {
            settings,
            now: 0,
            tasks: Vec::new(),
            waiting: Vec::new(),
            is_shutdown: false,
            completed: 0,
            panicked: 0,
            rejected: 0,
            discarded: 0,
            caller_ran: 0,
        }
    }

    pub fn pending(&self) -> usize {
        self.tasks.iter().filter(|task| task.is_live()).count()
    }

    pub fn next_deadline(&self) -> Option<Nanos> {
        let first = self.waiting.first().map(|entry| entry.deadline);
        first.filter(|&deadline| deadline != NEVER)
    }

    pub fn deadline(&self, id: Id) -> Option<Nanos> {
        self.position(id).map(|at| self.waiting[at].deadline)
    }

    fn is_full(&self) -> bool {
        self.pending() == self.settings.capacity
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

    /// Whether the next submission may cancel another task.
    pub fn needs_room(&self) -> bool {
        self.settings.when_full == WhenFull::DiscardOldest && self.is_full() && !self.is_shutdown
    }

    /// Checks that `DiscardOldest` may choose `victim`, and cancels it.
    pub fn make_room(&mut self, victim: Option<Id>) {
        let due = self
            .waiting
            .iter()
            .take_while(|entry| entry.deadline <= self.now);
        let mut candidates = due.filter(|entry| self.tasks[entry.id].body.is_one_shot());
        let Some(victim) = victim else {
            // Those that came due in a stall need not have reached the workers' queue.
            let queued = candidates.find(|entry| entry.placement == Placement::Queued);
            return assert!(queued.is_none(), "{queued:?} was not discarded");
        };
        let entry = candidates.clone().find(|entry| entry.id == victim);
        let entry = entry.unwrap_or_else(|| panic!("task {victim} is not a due one-shot"));
        let older = candidates.find(|other| {
            // As above: it runs first, but need not be in the workers' queue yet.
            let may_be_in_wheel =
                (other.placement, entry.placement) == (Placement::Scheduled, Placement::Queued);
            other.must_start_before(entry) && !may_be_in_wheel
        });
        assert!(older.is_none(), "{entry:?} was discarded before {older:?}");
        self.discarded += 1;
        self.cancel(victim);
    }

    /// Accepts a task, which for a timer leaves it unarmed.
    pub fn submit(&mut self, body: Body, deadline: Nanos) -> Result<Id, RejectReason> {
        let is_timer = matches!(body, Body::Timer);
        let is_full = self.is_full();
        let policy_applies = match self.settings.when_full {
            WhenFull::CallerRuns => self.is_immediate(body, deadline),
            WhenFull::Discard => !is_timer,
            _ => false,
        };
        if self.is_shutdown || (is_full && !policy_applies) {
            self.rejected += 1;
            return Err(match self.is_shutdown {
                true => RejectReason::Shutdown,
                false => RejectReason::Full,
            });
        }

        let id = self.tasks.len();
        self.tasks.push(Task {
            body,
            status: TaskStatus::Pending,
            runs: 0,
            may_be_queued: false,
        });
        if is_full && self.settings.when_full == WhenFull::CallerRuns {
            self.caller_ran += 1;
            self.finish_run(id, deadline);
        } else if is_full {
            self.discarded += 1;
            self.cancel(id);
        } else if !is_timer && deadline > self.now {
            self.insert(id, deadline, Placement::Scheduled);
        } else if !is_timer {
            self.insert(id, self.now, Placement::Queued);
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
    pub fn defines_move_to(&self, deadline: Nanos) -> bool {
        !self.is_shutdown || (self.settings.run_delayed_after_shutdown && deadline != NEVER)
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
        self.insert(id, deadline.max(self.now), placement);
        !(self.tasks[id].is_timer() && self.is_shutdown)
    }

    pub fn arm_no_later_than(&mut self, id: Id, limit: Nanos) -> bool {
        match self.deadline(id) {
            Some(kept) if kept <= limit && kept > self.now => !self.is_shutdown,
            Some(kept) if kept <= self.now => {
                // Which of two past deadlines is kept makes no difference but to the order.
                let at = self.position(id).unwrap();
                self.waiting[at].placement = Placement::Overdue;
                !self.is_shutdown
            }
            _ => self.move_to(id, limit),
        }
    }

    pub fn disarm(&mut self, id: Id) -> bool {
        let was_armed = self.remove(id).is_some();
        if self.is_shutdown {
            self.cancel(id);
        }
        was_armed
    }

    pub fn shutdown(&mut self) {
        self.is_shutdown = true;
        for id in 0..self.tasks.len() {
            let survives = match (self.deadline(id), self.tasks[id].body) {
                (None | Some(NEVER), _) => false,
                (_, Body::Periodic(_)) => self.settings.run_periodic_after_shutdown,
                (Some(deadline), _) => {
                    deadline <= self.now || self.settings.run_delayed_after_shutdown
                }
            };
            if !survives {
                self.cancel(id);
            }
        }
    }

    /// Ends every task, and gives those that were waiting.
    pub fn shutdown_now(&mut self) -> Vec<Entry> {
        self.is_shutdown = true;
        let waiting = std::mem::take(&mut self.waiting);
        for id in 0..self.tasks.len() {
            self.cancel(id);
        }
        waiting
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
            if entry.placement == Placement::CatchingUp {
                other.overtaken_by.push(id);
                let streak = other.overtaken_by.iter().filter(|&&by| by == id).count();
                assert!(streak <= TURN, "{entry:?} gives {other:?} no turn");
            }
        }
        self.now = time;
        self.finish_run(id, entry.deadline);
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

    fn finish_run(&mut self, id: Id, deadline: Nanos) {
        let task = &mut self.tasks[id];
        let (run, panicked) = (task.runs, task.body.panics_on(task.runs));
        task.runs += 1;
        task.may_be_queued = false;
        self.panicked += u64::from(panicked);
        self.completed += u64::from(!panicked);

        match task.body {
            Body::Timer if self.is_shutdown => task.status = TaskStatus::Cancelled,
            Body::Timer => (),
            Body::Periodic(routine) if routine.goes_on_after(run) => {
                let next = routine.next_deadline(run, deadline, self.now);
                let placement = match next > self.now {
                    true => Placement::Scheduled,
                    false => Placement::CatchingUp,
                };
                self.insert(id, next, placement);
            }
            _ if panicked => task.status = TaskStatus::Panicked,
            _ => task.status = TaskStatus::Completed,
        }
    }

    fn position(&self, id: Id) -> Option<usize> {
        self.waiting.iter().position(|entry| entry.id == id)
    }

    fn insert(&mut self, id: Id, deadline: Nanos, placement: Placement) {
        let at = self
            .waiting
            .partition_point(|entry| entry.deadline <= deadline);
        let overtaken_by = Vec::new();
        self.waiting.insert(
            at,
            Entry {
                id,
                deadline,
                placement,
                overtaken_by,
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

    fn next_deadline(self, run: u64, deadline: Nanos, now: Nanos) -> Nanos {
        let missed = (now - deadline) / self.period;
        match (self.next_in, self.rhythm) {
            (Some((on, delay)), _) if on == run && self.panics_on != Some(run) => now + delay,
            (_, Rhythm::FixedDelay) => now + self.period,
            (_, Rhythm::FixedRate(MissedRuns::Delay)) if missed > 0 => now + self.period,
            (_, Rhythm::FixedRate(MissedRuns::Skip)) => deadline + (missed + 1) * self.period,
            (_, Rhythm::FixedRate(_)) => deadline + self.period,
        }
    }
}
