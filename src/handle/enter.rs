//! The handle that a thread has entered.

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

struct Entry {
    guard: GuardId,
    /// `None` while `with_entered` has it.
    handle: Option<Handle>,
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

    fn push(&mut self, handle: Handle) -> GuardId {
        self.guards_made += 1;
        let (guard, handle) = (GuardId(self.guards_made), Some(handle));
        self.outer
            .extend(self.innermost.replace(Entry { guard, handle }));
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

    #[inline]
    fn take_innermost(&mut self) -> Option<(GuardId, Handle)> {
        let entry = self.innermost.as_mut()?;
        Some((entry.guard, entry.handle.take()?))
    }

    /// Returns the handle if its guard is gone.
    #[inline]
    fn put_back(&mut self, guard: GuardId, handle: Handle) -> Option<Handle> {
        let mut entries = self.innermost.iter_mut().chain(&mut self.outer);
        match entries.find(|entry| entry.guard == guard) {
            Some(entry) => entry.handle.replace(handle),
            None => Some(handle),
        }
    }
}

impl Handle {
    /// Makes [`time`](crate::time) and new [`DelayQueue`](crate::DelayQueue)s use this scheduler on
    /// this thread, until the guard is dropped.
    ///
    /// It nests: of the guards that exist, the one that was made last counts. A timer keeps the
    /// scheduler that it was made with, wherever it is polled.
    ///
    /// Do not hold the guard across an `.await`, where it would apply to the thread's other tasks.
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
        EnterGuard {
            id: with_stack(|stack| stack.push(self.clone())),
            not_send: PhantomData,
        }
    }

    /// Calls `f` with the handle that this thread has entered, if there is one.
    ///
    /// The handle is moved out for the call. A clone would write to a count that all threads share,
    /// and a borrow would fail if `f` ran a user's code that enters another.
    #[inline]
    pub(crate) fn with_entered<R>(f: impl FnOnce(Option<&Handle>) -> R) -> R {
        let taken = with_stack(Stack::take_innermost);
        let output = f(taken.as_ref().map(|(_, handle)| handle));
        if let Some((guard, handle)) = taken {
            with_stack(|stack| stack.put_back(guard, handle));
        }
        output
    }
}

/// Keeps a handle entered on this thread, from [`Handle::enter`].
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
