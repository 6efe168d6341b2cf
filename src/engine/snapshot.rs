//! Lists the tasks of a scheduler or a group, for diagnosis.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Engine, Entry, Priority, Profile, Scopes, TaskRef};
use crate::clock::Nanos;
use crate::task::{Kind, TaskId, TaskStatus};

/// One task at one moment, from [`Handle::tasks`](crate::Handle::tasks) or for
/// [`on_stall`](crate::Builder::on_stall).
///
/// It displays as one line for a log: `task 7 "flush" (Normal) running for 2.5s`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskSnapshot {
    id: TaskId,
    name: Option<&'static str>,
    priority: Priority,
    deadline: Instant,
    running_for: Option<Duration>,
    taken: Instant,
}

impl TaskSnapshot {
    /// The task's id, which its handle has too.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The name that its handle [gave it](crate::Handle::named).
    pub fn name(&self) -> Option<&'static str> {
        self.name
    }

    /// The priority that its handle [gave it](crate::Handle::with_priority).
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// [`Pending`](TaskStatus::Pending) or [`Running`](TaskStatus::Running).
    pub fn status(&self) -> TaskStatus {
        (self.running_for).map_or(TaskStatus::Pending, |_| TaskStatus::Running)
    }

    /// When the run that is in progress was due, or else when the next one is.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// How long the run that is in progress had lasted, on the host's clock.
    pub fn running_for(&self) -> Option<Duration> {
        self.running_for
    }
}

impl fmt::Display for TaskSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.id)?;
        if let Some(name) = self.name {
            write!(f, " {name:?}")?;
        }
        write!(f, " ({:?}) ", self.priority)?;
        match (
            self.running_for,
            self.taken.checked_duration_since(self.deadline),
        ) {
            (Some(time), _) => write!(f, "running for {time:?}"),
            (None, Some(late)) => write!(f, "pending, {late:?} overdue"),
            (None, None) => {
                let left = self.deadline.saturating_duration_since(self.taken);
                write!(f, "pending, due in {left:?}")
            }
        }
    }
}

impl Engine {
    /// Describes a task at `now`. It is running if it has `started`.
    pub(super) fn snapshot(
        &self,
        (id, profile): (TaskId, &Profile),
        deadline: Nanos,
        started: Option<Nanos>,
        now: Nanos,
    ) -> TaskSnapshot {
        TaskSnapshot {
            id,
            name: profile.name,
            priority: profile.priority,
            deadline: self.clock.origin.instant(deadline),
            running_for: started.map(|started| now.since(started)),
            taken: self.clock.origin.instant(now),
        }
    }

    /// The tasks of the innermost scope: the running ones first, and then by deadline.
    pub(crate) fn tasks(&self, scopes: Scopes<'_>) -> Vec<TaskSnapshot> {
        let (mut tasks, now) = (Vec::new(), self.clock.now());
        let mut note = |task: &TaskRef| {
            let deadline = task.state().deadline().filter(|&at| at != Nanos::UNARMED);
            if let Some(deadline) = deadline.filter(|_| task.kind() != Kind::Waker) {
                tasks.push(self.snapshot((task.id(), Profile::of(task)), deadline, None, now));
            }
        };
        match scopes.group {
            None => self.visit_waiting(note),
            Some(group) => {
                let below = group.descendants(|_| true);
                let groups = below.iter().map(|group| &**group).chain([group]);
                groups
                    .flat_map(|group| group.members())
                    .for_each(|task| note(&task));
            }
        }
        tasks.extend(self.running_in(scopes.innermost()));
        // A task that started meanwhile has been seen twice.
        tasks.sort_unstable_by_key(|task| (task.id, task.running_for.is_none()));
        tasks.dedup_by_key(|task| task.id);
        tasks.sort_unstable_by_key(|task| (task.running_for.is_none(), task.deadline, task.id));
        tasks
    }

    /// Shows `visit` every task in the wheel and in the run queue, and leaves them in their order.
    fn visit_waiting(&self, mut visit: impl FnMut(&TaskRef)) {
        let mut keep = |entry: &Entry| {
            visit(entry);
            true
        };
        let mut poller = self.timers.lock();
        poller.retain(&mut keep);
        self.retain_queued(&mut keep);
        self.notify(poller.finish(self.clock.now()));
        self.announce_all();
    }
}
