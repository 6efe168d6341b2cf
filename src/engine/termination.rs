//! Counts tasks out, and terminates a scope when the last has left after a shutdown.
//!
//! ```text
//!     task:      count its exit     fence    if the scope is shut down: compare exits with entries
//!     shutdown:  store the phase    fence    compare exits with entries
//! ```
//!
//! The last of those fences sees everything before it, so one thread at least finds the scope
//! settled. Raising the phase to `Terminating` then picks one.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Engine, Phase, Scope, Scopes, TaskRef};
use crate::util::sync::{fence, lock};

impl Engine {
    /// Counts out a task that has ended, or a submission that came to nothing.
    #[inline(always)]
    pub(super) fn leave(&self, scopes: Scopes<'_>, task: Option<&TaskRef>) {
        if let (Some(group), Some(task)) = (scopes.group, task) {
            group.remove_member(task);
        }
        scopes.for_each(|scope| scope.counts.leave());
        self.after_leaving(scopes, task);
    }

    /// Tells whoever waits for `task` to end, for capacity or for termination.
    #[inline(always)]
    pub(super) fn after_leaving(&self, scopes: Scopes<'_>, task: Option<&TaskRef>) {
        // With the fences in `Waiters::set` and `Waitlist::join`: this finds the waiter, or it finds
        // what it waits for. With a shutdown's, and with itself: see the module's protocol.
        fence(SeqCst);
        if let Some(trailer) = task.and_then(TaskRef::existing_trailer) {
            self.callback(|| trailer.waiters.wake_all());
        }
        self.offer_room(scopes);
        if scopes.phase() != Phase::Running {
            self.try_terminate(scopes);
        }
    }

    /// Terminates the innermost scope if it is settled, and then those above that this settles.
    #[cold]
    pub(super) fn try_terminate(&self, innermost: Scopes<'_>) {
        for scopes in std::iter::successors(Some(innermost), |scopes| scopes.outer()) {
            let scope = scopes.innermost();
            // A shutdown closes the counts before it raises the phase, and must not be overtaken.
            if scope.phase() == Phase::Running || !scope.counts.is_settled() {
                return;
            }
            if scope.phase.raise(Phase::Terminating) < Phase::Terminating {
                match scopes.outer() {
                    Some(outer) => self.terminate_group(scope, outer.innermost()),
                    None => self.terminate(),
                }
            }
        }
    }

    fn terminate_group(&self, group: &Scope, parent: &Scope) {
        group.phase.raise(Phase::Terminated);
        self.callback(|| group.termination.wake_all());
        let _listed = lock(&parent.children).remove(&group.id);
        parent.counts.leave();
        // As in `after_leaving`.
        fence(SeqCst);
    }

    fn terminate(&self) {
        self.callback(|| {
            self.hooks.finish();
            self.host.terminating();
            self.root.phase.raise(Phase::Terminated);
            self.root.termination.wake_all();
            self.host.terminated(self);
        });
    }

    pub(crate) fn await_termination(&self, scope: &Scope, timeout: Duration) -> bool {
        let terminated = || scope.phase() == Phase::Terminated;
        terminated() || (!self.holds_up(scope) && scope.termination.block(timeout, terminated))
    }
}
