//! Knows which scheduler the calling code was called by, so that it never waits for itself.
//!
//! Each call into a user's code pushes a frame on a list that lives on the thread's stack. The list
//! also bounds recursion: a destructor or a waker may end another task, whose own does the same.
//!
//! # Access rule
//!
//! `INNERMOST` points to a frame only while the call of [`enter`] that owns it has not returned.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::task::Waker;
use std::{iter, ptr};

use super::{Engine, Gate, Scope, Scopes, TaskRef, Threads, gate_of};
use crate::scope::Phase;
use crate::util::sync::thread_local;
use crate::util::unwind::contain;

/// A full scheduler's policy applies only this many frames deep. Each takes under 2 KiB of our own.
const POLICY_DEPTH: u32 = 16;
/// A callback this many frames deep runs the callbacks that it brings about after it has returned.
const CALLBACK_DEPTH: u32 = 32;

#[derive(Default)]
pub(crate) struct Postponed(RefCell<VecDeque<Box<dyn FnOnce()>>>);

#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// One of a pool's threads, or the caller that drives a `Driver` or a `Simulation`.
    Host,
    /// A hook, a waker or a destructor, on any thread.
    Callback(&'a Postponed),
    /// A run of this task, with its hooks and its destructors.
    Run(&'a TaskRef),
}

struct Frame<'a> {
    engine: &'a Engine,
    role: Role<'a>,
    outer: Option<&'a Frame<'a>>,
    depth: u32,
}

impl Frame<'_> {
    /// Where further callbacks go, if this frame is too deep to have them inside it.
    #[inline]
    fn overflow(&self) -> Option<&Postponed> {
        match self.role {
            Role::Callback(postponed) if self.depth >= CALLBACK_DEPTH => Some(postponed),
            _ => None,
        }
    }
}

thread_local! {
    /// Null, or a frame on this thread's stack. Having no destructor, it is there to the very end.
    static INNERMOST: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

thread_local! {
    static IS_RESERVED_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// From now on this thread waits for another only by sleeping, since it may have a real-time policy.
pub(crate) fn become_reserved_worker() {
    IS_RESERVED_WORKER.with(|is_reserved| is_reserved.set(true));
}

#[inline]
pub(super) fn is_reserved_worker() -> bool {
    IS_RESERVED_WORKER.with(Cell::get)
}

#[inline]
fn with_innermost<R>(f: impl FnOnce(Option<&Frame<'_>>) -> R) -> R {
    // SAFETY: by the access rule the frame is below this call on the stack, so it outlives `f`.
    f(unsafe { INNERMOST.with(Cell::get).cast::<Frame<'_>>().as_ref() })
}

/// Whether [`Engine::callback_or_postpone`] would postpone.
#[inline]
pub(super) fn is_too_deep_for_callbacks() -> bool {
    with_innermost(|innermost| innermost.and_then(Frame::overflow).is_some())
}

pub(super) fn is_too_deep_for_policies() -> bool {
    with_innermost(|innermost| innermost.is_some_and(|frame| frame.depth >= POLICY_DEPTH))
}

/// Runs `f`, which may call a user's code, on behalf of `engine`.
#[inline]
pub(crate) fn enter<R>(engine: &Engine, role: Role<'_>, f: impl FnOnce() -> R) -> R {
    struct Restore(*const ());

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            INNERMOST.with(|innermost| innermost.set(self.0));
        }
    }

    with_innermost(|outer| {
        let frame = Frame {
            engine,
            role,
            outer,
            depth: outer.map_or(1, |outer| outer.depth + 1),
        };
        let pointer = ptr::from_ref(&frame).cast();
        let _restore = Restore(INNERMOST.with(|innermost| innermost.replace(pointer)));
        f()
    })
}

/// Whether the task that calls this has been asked to stop.
///
/// That is so once [`cancel`](crate::TaskHandle::cancel) has been called on it, or
/// [`shutdown_now`](crate::Handle::shutdown_now) on its scheduler or its [`Group`](crate::Group), or
/// either of those has been dropped. Nothing interrupts a task: a long one should
/// ask now and then. Outside a task this is `false`.
///
/// It takes no lock.
///
/// # Examples
///
/// ```
/// # use std::{sync::mpsc, thread};
/// # use tourbillon::Scheduler;
/// let pool = Scheduler::new(1)?;
/// let (started, has_started) = mpsc::channel();
/// let task = pool.submit(move || {
///     started.send(()).unwrap();
///     while !tourbillon::stop_requested() {
///         thread::yield_now(); // a slice of the work
///     }
///     "stopped"
/// })?;
/// has_started.recv()?;
/// assert!(!task.cancel()); // too late to keep it from starting
/// assert_eq!(task.join()?, "stopped");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn stop_requested() -> bool {
    with_innermost(|innermost| {
        let verdict = |frame: &Frame<'_>| match frame.role {
            Role::Run(task) => Some(
                task.state().is_stopping()
                    || frame.engine.scopes_of(task).phase() >= Phase::Closing,
            ),
            Role::Host | Role::Callback(_) => None,
        };
        iter::successors(innermost, |frame| frame.outer).find_map(verdict) == Some(true)
    })
}

impl Engine {
    /// Calls a user's code that is not a task, and survives it.
    pub(crate) fn callback(&self, f: impl FnOnce()) {
        let own = Postponed::default();
        let next = || own.0.borrow_mut().pop_front();
        with_innermost(|outer| {
            // One loop runs all that is postponed, or else each would nest in the one before.
            let postponed = outer.and_then(Frame::overflow).unwrap_or(&own);
            enter(self, Role::Callback(postponed), || {
                contain(f);
                iter::from_fn(next).for_each(contain);
            });
        });
    }

    /// The same, but it leaves `f` to an outer callback if calling it now would nest too deeply.
    pub(super) fn callback_or_postpone(&self, f: impl FnOnce() + 'static) {
        with_innermost(|innermost| match innermost.and_then(Frame::overflow) {
            Some(postponed) => postponed.0.borrow_mut().push_back(Box::new(f)),
            None => self.callback(f),
        });
    }

    pub(super) fn wake_all(&self, wakers: Vec<Waker>) {
        (wakers.into_iter()).for_each(|waker| self.callback_or_postpone(|| waker.wake()));
    }

    fn has_frame(&self, matches: impl Fn(Role<'_>) -> bool) -> bool {
        with_innermost(|innermost| {
            iter::successors(innermost, |frame| frame.outer)
                .any(|frame| ptr::eq(frame.engine, self) && matches(frame.role))
        })
    }

    /// Whether this engine is waiting for the calling code to return.
    pub(crate) fn is_calling(&self) -> bool {
        self.has_frame(|_| true)
    }

    /// Whether `scope` may be unable to terminate until the calling code returns.
    pub(super) fn holds_up(&self, scope: &Scope) -> bool {
        self.has_frame(|role| match role {
            _ if self.settings.threads == Threads::Borrowed || scope.id == self.root.id => true,
            Role::Host => false,
            Role::Callback(_) => true,
            Role::Run(task) => self.scopes_of(task).contains(scope),
        })
    }

    /// Whether the calling code keeps a `Driver` or a `Simulation` from running anything else.
    fn is_inside_own_loop(&self) -> bool {
        self.settings.threads == Threads::Borrowed
            && self.has_frame(|role| !matches!(role, Role::Callback(_)))
    }

    /// Whether the calling code is a run that keeps every other of `group` from starting.
    pub(crate) fn is_inside_serial_run(&self, group: Option<&Scope>) -> bool {
        let gates = group.and_then(|group| group.gate.as_ref()).into_iter();
        let mut serial = gates.flat_map(Gate::chain).filter(|gate| gate.is_serial());
        serial.any(|serial| {
            self.has_frame(|role| match role {
                Role::Run(own) => (gate_of(own).into_iter().flat_map(Gate::chain))
                    .any(|held| held.id == serial.id),
                Role::Host | Role::Callback(_) => false,
            })
        })
    }

    /// Whether the calling code keeps the tasks that fill one of `scopes` from starting.
    pub(crate) fn holds_up_room(&self, scopes: Scopes<'_>) -> bool {
        let is_stuck =
            |group: &Scope| !group.counts.has_room() && self.is_inside_serial_run(Some(group));
        self.is_inside_own_loop() || scopes.groups().any(is_stuck)
    }

    /// Why this thread would wait for ever for the unfinished `task`, if it would.
    pub(crate) fn deadlock(&self, task: &TaskRef) -> Option<&'static str> {
        let is_task = |role: Role<'_>| matches!(role, Role::Run(own) if own.id() == task.id());
        if self.has_frame(is_task) {
            Some("a task cannot join itself: that would wait for ever")
        } else if self.is_inside_own_loop() {
            Some(
                "cannot join an unfinished task from inside its own Driver or Simulation: \
                 that would wait for ever",
            )
        } else if self.is_inside_serial_run(self.scopes_of(task).group) {
            Some(
                "cannot join an unfinished task of a group with max_running(1) from inside a run of \
                 that group: that would wait for ever",
            )
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Simulation;

    /// It compares the pointers, and so never follows one that dangles.
    #[test]
    fn a_frame_ends_with_its_call_even_in_a_panic() {
        let sim = Simulation::new();
        enter(sim.engine(), Role::Host, || {
            let outer = INNERMOST.get();
            sim.engine()
                .callback(|| std::panic::resume_unwind(Box::new(())));
            assert!(!outer.is_null() && INNERMOST.get() == outer);
        });
        assert!(INNERMOST.get().is_null());
    }
}
