//! A scheduler or one of its groups, as far as admission, metrics and shutdown are concerned.
//!
//! Scopes form a tree with the scheduler at its root. A task counts in its own scope and in every one
//! above, and is subject to the latest phase among them. A group counts as one entry of its parent
//! until it terminates, so a parent never terminates first.

mod counts;
mod limits;
mod phase;
mod waitlist;

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Bound::{Excluded, Unbounded};

pub use self::counts::Metrics;
pub(crate) use self::counts::{Counts, Event};
pub use self::limits::Limits;
pub(crate) use self::phase::Phase;
use self::phase::PhaseCell;
pub(crate) use self::waitlist::{Number, Status, Waitlist};
use crate::error::RejectReason;
use crate::queue::{Gate, Queue};
use crate::task::{Owner, TaskId, TaskRef, Waiters};
use crate::util::fair::FairMutex;
use crate::util::meter;
use crate::util::shard::{Shard, ShardCount};
use crate::util::sync::{Arc, Mutex, lock, scaled};

/// How many members are listed under one hold of the lock: a few microseconds' worth.
const SLICE: usize = scaled(64, 2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ScopeId(TaskId);

pub(crate) struct Scope<O: Owner> {
    pub(crate) id: ScopeId,
    pub(crate) counts: Counts,
    phase: PhaseCell,
    pub(crate) termination: Waiters,
    /// Where its due tasks wait: this group's own gate, or else the nearest around it.
    pub(crate) gate: Option<Arc<Gate<O>>>,
    /// The group around this one. There is none for the root and for the groups right below it.
    parent: Option<Arc<Self>>,
    /// The groups right below this one that have not terminated.
    children: Mutex<BTreeMap<ScopeId, Arc<Self>>>,
    /// A group's own tasks and async timers that have not ended. The root finds its own in the wheel
    /// and the queue. This is a tree, because a hash table grows in one long step.
    members: FairMutex<BTreeSet<TaskRef<O>>>,
}

impl<O: Owner> Scope<O> {
    pub(crate) fn new(shards: ShardCount, capacity: usize, parent: Option<Arc<Self>>) -> Self {
        Self {
            id: ScopeId(TaskId::next()),
            counts: Counts::new(shards, capacity),
            phase: PhaseCell::default(),
            termination: Waiters::default(),
            gate: parent.as_ref().and_then(|parent| parent.gate.clone()),
            parent,
            children: Mutex::default(),
            members: FairMutex::default(),
        }
    }

    /// Gives a group a gate of its own, for so many runs at once.
    pub(crate) fn limit_runs(&mut self, runs: usize, queue: &Queue<O>) {
        self.gate = Some(queue.new_gate(self.id.0, runs, self.gate.take()));
    }

    pub(crate) fn own_gate(&self) -> Option<&Arc<Gate<O>>> {
        self.gate.as_ref().filter(|gate| gate.id == self.id.0)
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Refuses new tasks and goes on to `phase`, unless that has been passed. Returns the phase before.
    pub(crate) fn close(&self, phase: Phase) -> Phase {
        self.counts.close();
        self.raise(phase)
    }

    /// The same for a scope that has been closed.
    pub(crate) fn raise(&self, phase: Phase) -> Phase {
        self.phase.raise(phase)
    }

    /// Lists a group that has been counted in. The caller looks at the phase afterwards: either a
    /// shutdown takes this lock later and finds the group, or the caller finds the shutdown.
    pub(crate) fn add_child(&self, group: Arc<Self>) {
        lock(&self.children).insert(group.id, group);
    }

    pub(crate) fn remove_child(&self, group: ScopeId) -> Option<Arc<Self>> {
        lock(&self.children).remove(&group)
    }

    /// Lists a task that has been sent on its way. The caller looks at the phase as for a child.
    pub(crate) fn add_member(&self, task: &TaskRef<O>) {
        let mut members = self.members.lock();
        // Under the lock, which a task that is ending takes after it has ended.
        if task.state().ending().is_none() {
            members.insert(task.clone());
        }
    }

    pub(crate) fn remove_member(&self, task: &TaskRef<O>) {
        self.members.lock().remove(task);
    }

    /// Shows `visit` every task that is a member throughout the call. It holds the lock for a slice
    /// at a time, and never while it calls `visit`.
    pub(crate) fn visit_members(&self, mut visit: impl FnMut(TaskRef<O>)) {
        let mut after = Unbounded;
        loop {
            let members = self.members.lock_in_turn();
            let slice = Vec::from_iter(members.range((after, Unbounded)).take(SLICE).cloned());
            drop(members);
            let last = slice.get(SLICE - 1).cloned();
            slice.into_iter().for_each(&mut visit);
            let Some(last) = last else { return };
            after = Excluded(last);
        }
    }

    /// The groups below this scope, each before those below it. `visit` sees a group before its
    /// children are listed, and says whether to list them.
    pub(crate) fn descendants(&self, mut visit: impl FnMut(&Self) -> bool) -> Vec<Arc<Self>> {
        let (mut found, mut unvisited) = (Vec::new(), Vec::new());
        self.list_children(&mut unvisited);
        while let Some(group) = unvisited.pop() {
            meter::count(1);
            if visit(&group) {
                group.list_children(&mut unvisited);
            }
            found.push(group);
        }
        found
    }

    /// One at a time, since a worker that ends a group needs the lock.
    fn list_children(&self, out: &mut Vec<Arc<Self>>) {
        let mut after = Unbounded;
        while let Some((&id, child)) = lock(&self.children).range((after, Unbounded)).next() {
            out.push(child.clone());
            after = Excluded(id);
        }
    }
}

impl<O: Owner> Drop for Scope<O> {
    /// In a loop, since groups may be nested deeper than the stack.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(Ok(mut last)) = parent.map(Arc::try_unwrap) {
            parent = last.parent.take();
        }
    }
}

/// Why an entry was refused, and by which scope.
pub(crate) type Refused<'a, O> = (RejectReason, &'a Scope<O>);

/// A scope and all those above it, innermost first.
pub(crate) struct Scopes<'a, O: Owner> {
    pub(crate) group: Option<&'a Scope<O>>,
    root: &'a Scope<O>,
}

impl<O: Owner> Clone for Scopes<'_, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O: Owner> Copy for Scopes<'_, O> {}

impl<'a, O: Owner> Scopes<'a, O> {
    #[inline]
    pub(crate) fn new(group: Option<&'a Scope<O>>, root: &'a Scope<O>) -> Self {
        Self { group, root }
    }

    #[inline]
    pub(crate) fn innermost(self) -> &'a Scope<O> {
        self.group.unwrap_or(self.root)
    }

    pub(crate) fn root(self) -> &'a Scope<O> {
        self.root
    }

    /// All but the root.
    #[inline]
    pub(crate) fn groups(self) -> impl Iterator<Item = &'a Scope<O>> {
        iter::successors(self.group, |group| group.parent.as_deref()).inspect(|_| meter::count(1))
    }

    /// All but the innermost, unless that is the root.
    pub(crate) fn outer(self) -> Option<Self> {
        Some(Self::new(self.group?.parent.as_deref(), self.root))
    }

    #[inline(always)]
    pub(crate) fn for_each(self, mut f: impl FnMut(&'a Scope<O>)) {
        if self.group.is_some() {
            self.for_each_group(&mut f);
        }
        f(self.root);
    }

    #[inline(never)]
    fn for_each_group(self, f: impl FnMut(&'a Scope<O>)) {
        self.groups().for_each(f);
    }

    #[inline]
    pub(crate) fn count(self, event: Event) {
        self.for_each(move |scope| scope.counts.count(event));
    }

    /// Counts an entry that takes a unit of capacity in every scope, and returns the shard that gave
    /// the root's. If a scope refuses, the groups inside it have been entered and left again.
    #[inline(always)]
    pub(crate) fn enter(self) -> Result<Shard, Refused<'a, O>> {
        let enter = |scope: &Scope<O>| scope.counts.enter();
        match self.group {
            None => enter(self.root).map_err(|why| (why, self.root)),
            Some(_) => self.enter_each(enter, |group| group.counts.return_unit(Shard::nth(0))),
        }
    }

    /// The same for an entry that needs no capacity.
    pub(crate) fn enter_uncharged(self) -> Result<(), Refused<'a, O>> {
        self.enter_each(|scope| scope.counts.enter_uncharged(), |_| ())
    }

    #[inline(never)]
    fn enter_each<T>(
        self,
        enter: impl Fn(&Scope<O>) -> Result<T, RejectReason>,
        undo: impl Fn(&Scope<O>),
    ) -> Result<T, Refused<'a, O>> {
        let enter = |scope| enter(scope).map_err(|why| (why, scope));
        let groups = self.groups().try_for_each(|group| enter(group).map(drop));
        groups
            .and_then(|()| enter(self.root))
            .inspect_err(|(_, refuser)| {
                for group in self.groups().take_while(|group| group.id != refuser.id) {
                    undo(group);
                    group.counts.leave();
                }
            })
    }

    pub(crate) fn return_unit(self, shard: Shard) {
        self.for_each(|scope| scope.counts.return_unit(shard));
    }

    #[inline]
    pub(crate) fn phase(self) -> Phase {
        (self.groups().map(Scope::phase)).fold(self.root.phase(), Phase::max)
    }

    /// Whether new tasks are refused.
    pub(crate) fn is_shutdown(self) -> bool {
        (self.groups().chain([self.root])).any(|scope| scope.counts.is_closed())
    }

    pub(crate) fn contains(self, scope: &Scope<O>) -> bool {
        (self.groups().chain([self.root])).any(|own| own.id == scope.id)
    }
}
