//! The scheduler and its groups as a tree, and the handles that lead to them.

use std::iter;
use std::ops::RangeInclusive;

use tourbillon::{Priority, TaskStatus};

use super::{Entry, Id, Model, NEVER};
use crate::script::{Body, Nanos, Setting};

/// A position in [`Model::scopes`].
pub type ScopeId = usize;

pub const ROOT: ScopeId = 0;

/// What a handle says about the tasks that are submitted through it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub scope: ScopeId,
    pub name: Option<&'static str>,
    pub tag: Option<u64>,
    pub priority: Priority,
    pub max_lateness: Option<Nanos>,
}

/// The metrics that only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub completed: u64,
    pub panicked: u64,
    pub rejected: u64,
    pub discarded: u64,
    pub caller_ran: u64,
    pub expired: u64,
}

/// A group that limits its runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gate {
    pub scope: ScopeId,
    pub limit: usize,
}

/// The scheduler, or a group.
#[derive(Debug)]
pub struct Scope {
    parent: Option<ScopeId>,
    capacity: usize,
    max_running: Option<usize>,
    pub is_shutdown: bool,
    pub totals: Totals,
}

impl Scope {
    pub(super) fn root(capacity: usize) -> Scope {
        Scope {
            parent: None,
            capacity,
            max_running: None,
            is_shutdown: false,
            totals: Totals::default(),
        }
    }
}

impl Model {
    pub fn derive(&mut self, mut profile: Profile, setting: Setting) -> Profile {
        match setting {
            Setting::Name(name) => profile.name = Some(name),
            Setting::Tag(tag) => profile.tag = Some(tag),
            Setting::Priority(priority) => profile.priority = priority,
            Setting::MaxLateness(limit) => profile.max_lateness = Some(limit),
            Setting::Group {
                capacity,
                max_running,
            } => {
                self.scopes.push(Scope {
                    parent: Some(profile.scope),
                    max_running,
                    is_shutdown: self.scopes[profile.scope].is_shutdown,
                    ..Scope::root(capacity.unwrap_or(usize::MAX))
                });
                profile.scope = self.scopes.len() - 1;
            }
        }
        profile
    }

    /// `scope` and those around it, innermost first.
    fn outwards(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        iter::successors(Some(scope), |&scope| self.scopes[scope].parent)
    }

    /// Those of `scope` and the groups around it that limit their runs, innermost first.
    pub(super) fn gates(&self, scope: ScopeId) -> impl Iterator<Item = Gate> {
        self.outwards(scope).filter_map(|scope| {
            let limit = self.scopes[scope].max_running?;
            Some(Gate { scope, limit })
        })
    }

    pub(super) fn is_within(&self, inner: ScopeId, outer: ScopeId) -> bool {
        self.outwards(inner).any(|scope| scope == outer)
    }

    pub fn is_member(&self, id: Id, scope: ScopeId) -> bool {
        self.is_within(self.tasks[id].profile.scope, scope)
    }

    /// The tasks, live or not, of `scope` and of the groups in it.
    pub fn members(&self, scope: ScopeId) -> impl Iterator<Item = Id> {
        (0..self.tasks.len()).filter(move |&id| self.is_member(id, scope))
    }

    pub fn waiting_in(&self, scope: ScopeId) -> impl Iterator<Item = &Entry> {
        (self.waiting.iter()).filter(move |entry| self.is_member(entry.id, scope))
    }

    fn live_tasks(&self, scope: ScopeId) -> usize {
        let live = |&id: &Id| self.tasks[id].is_live() && self.is_member(id, scope);
        (0..self.tasks.len()).filter(live).count()
    }

    pub fn pending(&self, scope: ScopeId) -> usize {
        self.live_tasks(scope) + self.reserved(scope)
    }

    /// The innermost of `scope` and those around it that has no room.
    pub(super) fn first_full(&self, scope: ScopeId) -> Option<ScopeId> {
        (self.outwards(scope)).find(|&scope| self.pending(scope) == self.scopes[scope].capacity)
    }

    pub fn is_terminated(&self, scope: ScopeId) -> bool {
        self.scopes[scope].is_shutdown && self.live_tasks(scope) == 0
    }

    /// Whether the scope of task `id` is shut down.
    pub(super) fn is_closed(&self, id: Id) -> bool {
        self.scopes[self.tasks[id].profile.scope].is_shutdown
    }

    pub(super) fn count(&mut self, scope: ScopeId, add: impl Fn(&mut Totals)) {
        for scope in Vec::from_iter(self.outwards(scope)) {
            add(&mut self.scopes[scope].totals);
        }
    }

    fn close(&mut self, outer: ScopeId) {
        for scope in 0..self.scopes.len() {
            self.scopes[scope].is_shutdown |= self.is_within(scope, outer);
        }
    }

    pub fn shutdown(&mut self, scope: ScopeId) {
        self.close(scope);
        for id in Vec::from_iter(self.members(scope)) {
            let survives = match (self.deadline(id), self.tasks[id].body) {
                (None | Some(NEVER), _) => false,
                (_, Body::Periodic(routine)) => (routine.run_after_shutdown)
                    .unwrap_or(self.settings.run_periodic_after_shutdown),
                (Some(deadline), _) => {
                    deadline <= self.now || self.settings.run_delayed_after_shutdown
                }
            };
            if !survives {
                self.cancel(id);
            }
        }
    }

    /// Ends every task of `scope`, and gives those that were waiting.
    pub fn shutdown_now(&mut self, scope: ScopeId) -> Vec<Entry> {
        self.close(scope);
        let waiting = Vec::from_iter(self.waiting_in(scope).cloned());
        for id in Vec::from_iter(self.members(scope)) {
            self.cancel(id);
        }
        waiting
    }

    /// What `Metrics::cancelled` may be. Nothing says whether an ended timer or a discarded task
    /// counts in it.
    pub fn cancelled(&self, scope: ScopeId) -> RangeInclusive<u64> {
        let tasks = self.members(scope).map(|id| &self.tasks[id]);
        let cancelled = Vec::from_iter(tasks.filter(|task| task.status == TaskStatus::Cancelled));
        let others = cancelled.iter().filter(|task| !task.is_timer()).count();
        others as u64 - self.scopes[scope].totals.discarded..=cancelled.len() as u64
    }
}
