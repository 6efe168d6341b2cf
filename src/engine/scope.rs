//! A scheduler or one of its groups, as far as admission, metrics and shutdown are concerned.
//!
//! Scopes form a tree with the scheduler at its root. A task counts in its own scope and in every one
//! above, and is subject to the latest phase among them. A group counts as one entry of its parent
//! until it terminates, so a parent never terminates first.

use std::collections::BTreeMap;
use std::iter;

use super::TaskRef;
use super::counts::{Counts, Event};
use super::phase::{Phase, PhaseCell};
use crate::task::{TaskId, Waiters};
use crate::util::meter;
use crate::util::set::AddressSet;
use crate::util::shard::ShardCount;
use crate::util::sync::{Arc, Mutex, lock};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ScopeId(TaskId);

pub(crate) struct Scope {
    pub(super) id: ScopeId,
    pub(super) counts: Counts,
    pub(super) phase: PhaseCell,
    pub(crate) termination: Waiters,
    /// The group around this one. There is none for the root and for the groups right below it.
    pub(super) parent: Option<Arc<Scope>>,
    /// The groups right below this one that have not terminated.
    pub(super) children: Mutex<BTreeMap<ScopeId, Arc<Scope>>>,
    /// A group's own tasks and async timers that have not ended. The root finds its in the wheel.
    members: Mutex<AddressSet<TaskRef>>,
}

impl Scope {
    pub(super) fn new(shards: ShardCount, capacity: usize, parent: Option<Arc<Scope>>) -> Self {
        Self {
            id: ScopeId(TaskId::next()),
            counts: Counts::new(shards, capacity),
            phase: PhaseCell::default(),
            termination: Waiters::default(),
            parent,
            children: Mutex::default(),
            members: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Lists a task that has been sent on its way. The caller looks at the phase afterwards: either
    /// a shutdown took this lock later and finds the task, or the caller finds the shutdown.
    pub(super) fn add_member(&self, task: &TaskRef) {
        let mut members = lock(&self.members);
        // Under the lock, which a task that is ending takes after it has ended.
        if task.state().ending().is_none() {
            members.insert(task.clone());
        }
    }

    pub(super) fn remove_member(&self, task: &TaskRef) {
        lock(&self.members).remove(task);
    }

    /// By id, so that a simulation ends them in the same order in every run.
    pub(super) fn members(&self) -> Vec<TaskRef> {
        let mut members = Vec::from_iter(lock(&self.members).iter().cloned());
        members.sort_by_cached_key(TaskRef::id);
        members
    }

    /// The groups below this scope, each before those below it. `visit` sees a group before its
    /// children are listed, and says whether to list them.
    pub(super) fn descendants(&self, mut visit: impl FnMut(&Scope) -> bool) -> Vec<Arc<Scope>> {
        let children = |scope: &Scope| Vec::from_iter(lock(&scope.children).values().cloned());
        let (mut found, mut unvisited) = (Vec::new(), children(self));
        while let Some(group) = unvisited.pop() {
            meter::count(1);
            if visit(&group) {
                unvisited.extend(children(&group));
                found.push(group);
            }
        }
        found
    }
}

impl Drop for Scope {
    /// In a loop, since groups may be nested deeper than the stack.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(Ok(mut last)) = parent.map(Arc::try_unwrap) {
            parent = last.parent.take();
        }
    }
}

/// A scope and all those above it, innermost first.
#[derive(Clone, Copy)]
pub(crate) struct Scopes<'a> {
    pub(crate) group: Option<&'a Scope>,
    root: &'a Scope,
}

impl<'a> Scopes<'a> {
    #[inline]
    pub(super) fn new(group: Option<&'a Scope>, root: &'a Scope) -> Self {
        Self { group, root }
    }

    #[inline]
    pub(crate) fn innermost(self) -> &'a Scope {
        self.group.unwrap_or(self.root)
    }

    pub(super) fn root(self) -> &'a Scope {
        self.root
    }

    /// All but the root.
    #[inline]
    pub(super) fn groups(self) -> impl Iterator<Item = &'a Scope> {
        iter::successors(self.group, |group| group.parent.as_deref())
    }

    /// All but the innermost, unless that is the root.
    pub(super) fn outer(self) -> Option<Self> {
        Some(Self::new(self.group?.parent.as_deref(), self.root))
    }

    #[inline(always)]
    pub(super) fn for_each(self, mut f: impl FnMut(&'a Scope)) {
        if self.group.is_some() {
            self.for_each_group(&mut f);
        }
        f(self.root);
    }

    #[inline(never)]
    fn for_each_group(self, f: impl FnMut(&'a Scope)) {
        self.groups().for_each(f);
    }

    #[inline]
    pub(super) fn count(self, event: Event) {
        self.for_each(move |scope| scope.counts.count(event));
    }

    #[inline]
    pub(super) fn count_in_groups(self, event: Event) {
        if self.group.is_some() {
            self.for_each_group(move |group| group.counts.count(event));
        }
    }

    #[inline]
    pub(crate) fn phase(self) -> Phase {
        match self.group {
            None => self.root.phase(),
            Some(_) => self.latest_phase(),
        }
    }

    #[inline(never)]
    fn latest_phase(self) -> Phase {
        (self.groups().map(Scope::phase)).fold(self.root.phase(), Phase::max)
    }

    /// Whether new tasks are refused.
    pub(crate) fn is_shutdown(self) -> bool {
        (self.groups().chain([self.root])).any(|scope| scope.counts.is_closed())
    }

    pub(super) fn contains(self, scope: &Scope) -> bool {
        (self.groups().chain([self.root])).any(|own| own.id == scope.id)
    }
}
