//! The line of those who wait for capacity.
//!
//! Each scope has a line of its own waiters, in the order of their numbers. A group that has room
//! also puts the first of its line in its parent's line. So the first in the scheduler's line is the
//! earliest waiter that no full group holds back, and no waiter is looked at twice in vain.
//!
//! ```text
//!     waiter:    join, and raise the flag    fence    serve the line
//!     releaser:  return a unit               SeqCst   if the flag is raised: serve the line
//! ```
//!
//! So a unit that comes back is never missed by both. The models are in `loom-tests/models/room.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use super::counts::Refusal;
use super::scope::ScopeId;
use super::{Scope, Scopes};
use crate::util::meter;
use crate::util::shard::Shard;
use crate::util::sync::{Arc, AtomicBool, Mutex, fence, lock};

/// A waiter's place in the order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Number(u64);

pub(super) enum Status {
    Waiting(Waker),
    /// It holds a unit of each of its scopes, and the scheduler's is this shard's.
    Granted(Shard),
    ShutDown,
}

struct Waiter {
    group: Option<Arc<Scope>>,
    status: Status,
}

/// What is left to do once the lock has been released, because it may run a user's code.
#[derive(Default)]
#[must_use]
pub(super) struct Served {
    pub(super) wakers: Vec<Waker>,
}

#[derive(Default)]
struct Lines {
    waiters: BTreeMap<Number, Waiter>,
    lines: BTreeSet<(ScopeId, Number)>,
    /// The waiter that each group has put in its parent's line.
    forwarded: BTreeMap<ScopeId, Number>,
    next: Number,
}

#[derive(Default)]
pub(super) struct Waitlist {
    lines: Mutex<Lines>,
    /// Whether any line has a waiter.
    is_waited_on: AtomicBool,
}

impl Waitlist {
    #[inline]
    pub(super) fn is_waited_on(&self) -> bool {
        // SeqCst: see the module's protocol.
        self.is_waited_on.load(SeqCst)
    }

    pub(super) fn join(
        &self,
        scopes: Scopes<'_>,
        group: Option<Arc<Scope>>,
        waker: Waker,
    ) -> (Number, Served) {
        let mut lines = lock(&self.lines);
        let number = lines.next;
        lines.next.0 += 1;
        let status = Status::Waiting(waker);
        lines.waiters.insert(number, Waiter { group, status });
        lines.lines.insert((scopes.innermost().id, number));
        self.is_waited_on.store(true, Relaxed);
        // With `Counts::return_unit` and the fence in `after_leaving`: see the module's protocol.
        fence(SeqCst);
        let mut served = Served::default();
        // Under the lock, which a shutdown takes after it has closed the counts.
        if scopes.is_shutdown() {
            served
                .wakers
                .extend(lines.settle(scopes, number, Status::ShutDown));
        }
        self.serve_locked(&mut lines, scopes, &mut served);
        (number, served)
    }

    /// Gives the capacity that has come back in `scopes` to the first waiters that can use it.
    pub(super) fn serve(&self, scopes: Scopes<'_>) -> Served {
        let mut served = Served::default();
        self.serve_locked(&mut lock(&self.lines), scopes, &mut served);
        served
    }

    fn serve_locked(&self, lines: &mut Lines, changed: Scopes<'_>, served: &mut Served) {
        lines.forward(changed);
        let root = changed.root();
        while let Some(number) = lines.first(root.id) {
            let group = lines.waiters[&number].group.clone();
            let scopes = Scopes::new(group.as_deref(), root);
            let status = match scopes.take_unit() {
                Ok(shard) => Some(Status::Granted(shard)),
                Err((Refusal::Closed, _)) => Some(Status::ShutDown),
                Err((Refusal::Full, full)) if full == root.id => break,
                // A plain submission has filled one of its groups.
                Err((Refusal::Full, _)) => None,
            };
            match status {
                Some(status) => served.wakers.extend(lines.settle(scopes, number, status)),
                None => lines.forward(scopes),
            }
        }
        self.is_waited_on.store(!lines.lines.is_empty(), Relaxed);
    }

    /// Leaves `waker` with a waiter that is still waiting. Returns what it had, or how its wait ended.
    pub(super) fn poll(&self, number: Number, waker: Waker) -> Status {
        let mut lines = lock(&self.lines);
        match lines
            .waiters
            .get_mut(&number)
            .map(|waiter| &mut waiter.status)
        {
            Some(Status::Waiting(old)) => Status::Waiting(mem::replace(old, waker)),
            _ => (lines.waiters.remove(&number)).map_or(Status::ShutDown, |waiter| waiter.status),
        }
    }

    /// Forgets a waiter, and returns what it had.
    pub(super) fn leave(&self, scopes: Scopes<'_>, number: Number) -> Option<Status> {
        let mut lines = lock(&self.lines);
        lines.lines.remove(&(scopes.innermost().id, number));
        lines.forward(scopes);
        lines.waiters.remove(&number).map(|waiter| waiter.status)
    }

    /// Ends the waits in scopes that have been closed, and returns the wakers to call.
    pub(super) fn close<'a>(&self, closed: impl Iterator<Item = Scopes<'a>>) -> Vec<Waker> {
        let (mut lines, mut wakers) = (lock(&self.lines), Vec::new());
        for scopes in closed {
            while let Some(number) = lines.first(scopes.innermost().id) {
                let group = lines.waiters[&number].group.clone();
                let own = Scopes::new(group.as_deref(), scopes.root());
                wakers.extend(lines.settle(own, number, Status::ShutDown));
            }
        }
        wakers
    }
}

impl Lines {
    fn first(&self, scope: ScopeId) -> Option<Number> {
        meter::count(1);
        let &(line, number) = self.lines.range((scope, Number(0))..).next()?;
        (line == scope).then_some(number)
    }

    /// Brings up to date whom each group of `innermost` has put in its parent's line.
    fn forward(&mut self, innermost: Scopes<'_>) {
        let mut scopes = innermost;
        while let (Some(group), Some(outer)) = (scopes.group, scopes.outer()) {
            let parent = outer.innermost().id;
            if let Some(old) = self.forwarded.remove(&group.id) {
                self.lines.remove(&(parent, old));
            }
            if let Some(first) = self.first(group.id).filter(|_| group.counts.has_room()) {
                self.forwarded.insert(group.id, first);
                self.lines.insert((parent, first));
            }
            scopes = outer;
        }
    }

    /// Takes a waiter out of the lines, with the outcome of its wait.
    fn settle(&mut self, scopes: Scopes<'_>, number: Number, outcome: Status) -> Option<Waker> {
        self.lines.remove(&(scopes.innermost().id, number));
        self.forward(scopes);
        match mem::replace(&mut self.waiters.get_mut(&number)?.status, outcome) {
            Status::Waiting(waker) => Some(waker),
            _ => None,
        }
    }
}

impl Scopes<'_> {
    /// Takes a unit of capacity from each scope, or from none, without holding up termination.
    ///
    /// It counts as an entry for a moment, but under the waitlist's lock. A shutdown takes that lock
    /// after it has closed a scope and before it compares exits with entries. So either the entry is
    /// refused or the shutdown sees the exit, and this needs no fence and no look at the phase.
    fn take_unit(self) -> Result<Shard, (Refusal, ScopeId)> {
        let mut shard = Shard::nth(0);
        for (taken, scope) in self.groups().chain([self.root()]).enumerate() {
            shard = scope.counts.enter().map_err(|refusal| {
                (self.groups().take(taken)).for_each(|group| group.counts.return_unit(shard));
                (refusal, scope.id)
            })?;
            scope.counts.leave();
        }
        Ok(shard)
    }
}
