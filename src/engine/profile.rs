//! What a derived handle says about the tasks that are submitted through it.

use std::time::Duration;

use super::{Scope, TaskRef};
use crate::util::sync::Arc;

/// Which of the due tasks a free worker takes first. See [`with_priority`](crate::Handle::with_priority).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Runs when no other task is waiting for a worker, which under load may be never.
    Low,
    /// What tasks have unless their handle says otherwise.
    #[default]
    Normal,
    /// Runs before the others, and also on the
    /// [`high_priority_workers`](crate::Builder::high_priority_workers).
    High,
}

impl Priority {
    pub(crate) const DESCENDING: [Self; 3] = [Self::High, Self::Normal, Self::Low];
}

/// All the tasks of one handle share it, so it adds nothing to any of them.
#[derive(Clone, Default)]
pub(crate) struct Profile {
    pub(crate) name: Option<&'static str>,
    pub(crate) priority: Priority,
    pub(crate) max_lateness: Option<Duration>,
    pub(crate) group: Option<Arc<Scope>>,
}

impl Profile {
    /// A task that has no handle of its own refers to its profile only if that says something.
    #[inline]
    pub(crate) fn of(task: &TaskRef) -> &Self {
        static PLAIN: Profile = Profile {
            name: None,
            priority: Priority::Normal,
            max_lateness: None,
            group: None,
        };
        task.owner().map_or(&PLAIN, |owner| &owner.profile)
    }

    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        let says_nothing = self.name.is_none() && self.max_lateness.is_none();
        says_nothing && self.priority == Priority::Normal && self.group.is_none()
    }
}
