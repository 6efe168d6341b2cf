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

use super::{Refused, Scope, ScopeId, Scopes};
use crate::error::RejectReason::Full;
use crate::task::Owner;
use crate::util::fair::FairMutex;
use crate::util::meter;
use crate::util::shard::Shard;
use crate::util::sync::{Arc, AtomicBool, fence};

/// A waiter's place in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number(u64);

pub(crate) enum Status {
    Waiting(Waker),
    /// It holds a unit of each of its scopes, and the scheduler's is this shard's.
    Granted(Shard),
    ShutDown,
}

struct Waiter<O: Owner> {
    group: Option<Arc<Scope<O>>>,
    status: Status,
}

struct Lines<O: Owner> {
    waiters: BTreeMap<Number, Waiter<O>>,
    lines: BTreeSet<(ScopeId, Number)>,
    /// The waiter that each group has put in its parent's line.
    forwarded: BTreeMap<ScopeId, Number>,
    next: Number,
}

/// Its methods return the wakers to call, which is a user's code and must wait for the lock's release.
pub(crate) struct Waitlist<O: Owner> {
    lines: FairMutex<Lines<O>>,
    /// Whether any line has a waiter.
    is_waited_on: AtomicBool,
}

impl<O: Owner> Waitlist<O> {
    pub(crate) fn new() -> Self {
        let lines = Lines {
            waiters: BTreeMap::new(),
            lines: BTreeSet::new(),
            forwarded: BTreeMap::new(),
            next: Number(0),
        };
        Self {
            lines: FairMutex::new(lines),
            is_waited_on: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn is_waited_on(&self) -> bool {
        // SeqCst: see the module's protocol.
        self.is_waited_on.load(SeqCst)
    }

    pub(crate) fn join(
        &self,
        scopes: Scopes<'_, O>,
        group: Option<Arc<Scope<O>>>,
    ) -> (Number, Vec<Waker>) {
        let mut lines = self.lines.lock();
        let number = lines.next;
        lines.next.0 += 1;
        // The waker comes with `poll`, so that a waiter who is served at once is not woken as well.
        let status = Status::Waiting(Waker::noop().clone());
        lines.waiters.insert(number, Waiter { group, status });
        lines.lines.insert((scopes.innermost().id, number));
        self.is_waited_on.store(true, Relaxed);
        // With `Counts::return_unit` and the fence in `after_leaving`: see the module's protocol.
        fence(SeqCst);
        // Under the lock, which a shutdown takes after it has closed the counts.
        if scopes.is_shutdown() {
            lines.settle(scopes, number, Status::ShutDown);
        }
        (number, self.serve_locked(&mut lines, scopes))
    }

    /// Gives the capacity that has come back in `scopes` to the first waiters that can use it.
    pub(crate) fn serve(&self, scopes: Scopes<'_, O>) -> Vec<Waker> {
        self.serve_locked(&mut self.lines.lock(), scopes)
    }

    fn serve_locked(&self, lines: &mut Lines<O>, changed: Scopes<'_, O>) -> Vec<Waker> {
        let mut served = Vec::new();
        lines.forward(changed);
        let root = changed.root();
        while let Some(number) = lines.first(root.id) {
            let group = lines.waiters[&number].group.clone();
            let scopes = Scopes::new(group.as_deref(), root);
            let status = match take_unit(scopes) {
                Ok(shard) => Some(Status::Granted(shard)),
                Err((Full, full)) if full.id == root.id => break,
                // A plain submission has filled one of its groups.
                Err((Full, _)) => None,
                Err(_) => Some(Status::ShutDown),
            };
            match status {
                Some(status) => served.extend(lines.settle(scopes, number, status)),
                None => lines.forward(scopes),
            }
        }
        self.is_waited_on.store(!lines.lines.is_empty(), Relaxed);
        served
    }

    pub(crate) fn is_waiting(&self, number: Number) -> bool {
        let lines = self.lines.lock();
        (lines.waiters.get(&number)).is_some_and(|own| matches!(own.status, Status::Waiting(_)))
    }

    /// Leaves `waker` with a waiter that is still waiting. Returns what it had, or how its wait ended.
    pub(crate) fn poll(&self, number: Number, waker: Waker) -> Status {
        let mut lines = self.lines.lock();
        let waiter = lines.waiters.get_mut(&number);
        match waiter.map(|waiter| &mut waiter.status) {
            Some(Status::Waiting(old)) => Status::Waiting(mem::replace(old, waker)),
            _ => (lines.waiters.remove(&number)).map_or(Status::ShutDown, |waiter| waiter.status),
        }
    }

    /// Forgets a waiter, and returns what it had.
    pub(crate) fn leave(&self, scopes: Scopes<'_, O>, number: Number) -> Option<Status> {
        let mut lines = self.lines.lock();
        lines.lines.remove(&(scopes.innermost().id, number));
        lines.forward(scopes);
        lines.waiters.remove(&number).map(|waiter| waiter.status)
    }

    /// Ends the waits in scopes that have been closed, and returns the wakers to call. It holds the
    /// lock for one waiter at a time, since every task that starts or ends may need it.
    pub(crate) fn close<'a>(&self, closed: impl Iterator<Item = Scopes<'a, O>>) -> Vec<Waker> {
        let mut wakers = Vec::new();
        for scopes in closed {
            loop {
                let mut lines = self.lines.lock_in_turn();
                let Some(number) = lines.first(scopes.innermost().id) else {
                    break;
                };
                let group = lines.waiters[&number].group.clone();
                let own = Scopes::new(group.as_deref(), scopes.root());
                let waker = lines.settle(own, number, Status::ShutDown);
                drop(lines);
                wakers.extend(waker);
            }
        }
        wakers
    }
}

impl<O: Owner> Lines<O> {
    fn first(&self, scope: ScopeId) -> Option<Number> {
        meter::count(1);
        let &(line, number) = self.lines.range((scope, Number(0))..).next()?;
        (line == scope).then_some(number)
    }

    /// Brings up to date whom each group of `innermost` has put in its parent's line.
    fn forward(&mut self, innermost: Scopes<'_, O>) {
        let mut scopes = innermost;
        while let (Some(group), Some(outer)) = (scopes.group, scopes.outer()) {
            let parent = outer.innermost().id;
            if let Some(old) = self.forwarded.remove(&group.id) {
                self.lines.remove(&(parent, old));
            }
            // A closed group's waiters are left to its shutdown, or whoever serves would end them all.
            let can_be_served = || group.counts.has_room() && !group.counts.is_closed();
            if let Some(first) = self.first(group.id).filter(|_| can_be_served()) {
                self.forwarded.insert(group.id, first);
                self.lines.insert((parent, first));
            }
            scopes = outer;
        }
    }

    /// Takes a waiter out of the lines, with the outcome of its wait.
    fn settle(&mut self, scopes: Scopes<'_, O>, number: Number, outcome: Status) -> Option<Waker> {
        self.lines.remove(&(scopes.innermost().id, number));
        self.forward(scopes);
        match mem::replace(&mut self.waiters.get_mut(&number)?.status, outcome) {
            Status::Waiting(waker) => Some(waker),
            _ => None,
        }
    }
}

/// Takes a unit of capacity from each scope, or from none, without holding up termination.
///
/// It counts as an entry for a moment, but under the waitlist's lock. A shutdown takes that lock after
/// it has closed a scope and before it compares exits with entries. So either the entry is refused or
/// the shutdown sees the exit, and this needs no fence and no look at the phase.
fn take_unit<O: Owner>(scopes: Scopes<'_, O>) -> Result<Shard, Refused<'_, O>> {
    (scopes.enter()).inspect(|_| scopes.for_each(|scope| scope.counts.leave()))
}
