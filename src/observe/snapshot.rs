//! What `Handle::tasks` and `on_stall` show of a task.

use std::fmt;
use std::time::{Duration, Instant};

use super::Label;
use crate::clock::{Nanos, Origin};
use crate::queue::Priority;
use crate::task::{TaskId, TaskStatus};

/// One task at one moment, from [`Handle::tasks`](crate::Handle::tasks) or for
/// [`on_stall`](crate::Builder::on_stall).
///
/// It displays as one line for a log: `task 7 "flush" tag 3 (Normal) running for 2.5s`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskSnapshot {
    id: TaskId,
    label: Label,
    deadline: Instant,
    running_for: Option<Duration>,
    taken: Instant,
}

impl TaskSnapshot {
    /// Describes a task at `now`. It is running if it has `started`.
    pub(crate) fn new(
        (id, label): (TaskId, Label),
        deadline: Nanos,
        started: Option<Nanos>,
        (origin, now): (Origin, Nanos),
    ) -> Self {
        Self {
            id,
            label,
            deadline: origin.instant(deadline),
            running_for: started.map(|started| now.since(started)),
            taken: origin.instant(now),
        }
    }

    /// The task's id, which its handle has too.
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

    /// The priority that its handle [gave it](crate::Handle::with_priority).
    pub fn priority(&self) -> Priority {
        self.label.priority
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
        if let Some(name) = self.label.name {
            write!(f, " {name:?}")?;
        }
        if let Some(tag) = self.tag() {
            write!(f, " tag {tag}")?;
        }
        write!(f, " ({:?}) ", self.label.priority)?;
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
