//! What a thread has entered: a handle, or tokio's clock.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::Handle;
use crate::util::sync::thread_local;

thread_local! {
    /// Having no destructor, it serves those of other thread-locals too. It owns nothing once every
    /// guard is dropped.
    static ENTERED: RefCell<ManuallyDrop<Stack>> = const { RefCell::new(ManuallyDrop::new(Stack::EMPTY)) };
}

/// Dropping a handle can run a user's destructors, so `f` must return any that it takes out.
#[inline]
fn with_stack<R>(f: impl FnOnce(&mut Stack) -> R) -> R {
    ENTERED.with(|stack| f(&mut stack.borrow_mut()))
}

/// Tells a thread's guards apart, so that they can be dropped in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct GuardId(u64);

/// What a guard stands for.
pub(crate) enum Entered {
    Handle(Handle),
    #[cfg(feature = "tokio")]
    TokioClock,
}

impl Entered {
    pub(crate) fn enter(self) -> EnterGuard {
        EnterGuard {
            id: with_stack(|stack| stack.push(self)),
            not_send: PhantomData,
        }
    }

    /// Shows `f` what this thread has entered last. `f` must run none of a user's code, which could
    /// enter something else while the stack is borrowed.
    #[inline]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Self>) -> R) -> R {
        ENTERED.with(|stack| {
            f(stack
                .borrow()
                .innermost
                .as_ref()
                .map(|entry| &entry.entered))
        })
    }

    #[inline]
    pub(crate) fn handle(&self) -> Option<&Handle> {
        match self {
            Self::Handle(handle) => Some(handle),
            #[cfg(feature = "tokio")]
            Self::TokioClock => None,
        }
    }
}

struct Entry {
    guard: GuardId,
    entered: Entered,
}

struct Stack {
    /// Apart from the others, so that only nesting allocates.
    innermost: Option<Entry>,
    outer: Vec<Entry>,
    guards_made: u64,
}

impl Stack {
    const EMPTY: Self = Self {
        innermost: None,
        outer: Vec::new(),
        guards_made: 0,
    };

    fn push(&mut self, entered: Entered) -> GuardId {
        self.guards_made += 1;
        let guard = GuardId(self.guards_made);
        self.outer
            .extend(self.innermost.replace(Entry { guard, entered }));
        guard
    }

    fn remove(&mut self, guard: GuardId) -> Option<Entry> {
        let removed = match self.outer.iter().rposition(|entry| entry.guard == guard) {
            Some(position) => Some(self.outer.remove(position)),
            None => std::mem::replace(&mut self.innermost, self.outer.pop()),
        };
        if self.outer.is_empty() {
            self.outer = Vec::new();
        }
        removed
    }
}

impl Handle {
    /// Makes [`time`](crate::time) and new [`DelayQueue`](crate::DelayQueue)s use this scheduler on
    /// this thread, until the guard is dropped.
    ///
    /// It nests: of the guards that exist, the one that was made last counts. A timer keeps the
    /// scheduler that it was made with, wherever it is polled: see [the rules](crate::time#clocks).
    ///
    /// Across an `.await` the guard applies to the thread's other tasks too. So hold it there only in
    /// a test that runs on one thread.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{Simulation, time};
    /// let mut sim = Simulation::new();
    /// let hour = Duration::from_secs(3600);
    /// let sleep = {
    ///     let _entered = sim.enter();
    ///     time::sleep(hour)
    /// };
    /// sim.advance(hour);
    /// assert!(sleep.is_elapsed());
    /// ```
    pub fn enter(&self) -> EnterGuard {
        Entered::Handle(self.clone()).enter()
    }
}

/// Keeps a handle entered on this thread, from [`Handle::enter`], or tokio's clock, from
/// `time::enter_tokio_clock`.
///
/// Guards may be dropped in any order. One that is leaked leaks its handle, which stays entered.
///
/// It cannot go to another thread:
///
/// ```compile_fail,E0277
/// let entered = tourbillon::Simulation::new().enter();
/// std::thread::spawn(move || drop(entered));
/// ```
#[derive(Debug)]
#[must_use = "the handle is entered only until the guard is dropped"]
pub struct EnterGuard {
    id: GuardId,
    not_send: PhantomData<*const ()>,
}

impl Drop for EnterGuard {
    fn drop(&mut self) {
        with_stack(|stack| stack.remove(self.id));
    }
}
