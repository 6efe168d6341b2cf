//! Threads and futures that wait for something that happens once: an ending, or termination.
//!
//! Waiters lock the list, but the thread that ends the wait must not wait for them (promise 13).
//! It only tries the lock, and if that fails the duty to wake passes to the holder:
//!
//! ```text
//!     ender:   record the event    fence    try the lock, and wake all
//!     waiter:  edit and unlock     fence    if the event is recorded: as the ender
//! ```
//!
//! One of the two fences comes first, so the ender finds the lock free or the waiter sees the
//! event. The models are in `loom-tests/models/joining.rs`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{mem, ptr};

use crate::util::sync::{self, Mutex, Parker, fence, lock};
use crate::util::unwind::contain;

/// Tells one waiter from the others on the same list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct WaiterKey(usize);

impl WaiterKey {
    /// The task's one handle, polled as a future. Threads use an address, which is never zero.
    pub(crate) const FUTURE: Self = Self(0);
}

#[derive(Default)]
pub(crate) struct Waiters(Mutex<Vec<(WaiterKey, Waker)>>);

impl Waiters {
    /// Replaces or removes a waiter's waker. The caller looks at `happened` again afterwards.
    pub(crate) fn set(&self, key: WaiterKey, waker: Option<Waker>, happened: impl Fn() -> bool) {
        let mut list = lock(&self.0);
        let old = list.iter().position(|(other, _)| *other == key);
        let old = old.map(|index| list.swap_remove(index));
        list.extend(waker.map(|waker| (key, waker)));
        drop(list);
        // With the ender's fences: it sees this list and the free lock, or this sees the event.
        fence(SeqCst);
        if happened() {
            self.wake_all();
        }
        drop(old);
    }

    /// Wakes every waiter, or leaves that to one that holds the lock. The event is recorded.
    pub(crate) fn wake_all(&self) {
        // With the fence in `set`: this finds the lock free, or its holder finds the event.
        fence(SeqCst);
        let Ok(mut list) = self.0.try_lock() else {
            return;
        };
        let waiters = mem::take(&mut *list);
        drop(list);
        for (_, waker) in waiters {
            contain(|| waker.wake());
        }
    }

    /// Blocks until `happened`, or for `timeout` of real time. Returns whether it happened.
    pub(crate) fn block(&self, timeout: Duration, happened: impl Fn() -> bool) -> bool {
        let limit = sync::now().checked_add(timeout);
        let sleeper = Arc::new(Sleeper::default());
        let key = WaiterKey(ptr::from_ref(&*sleeper).addr());
        self.set(key, Some(sleeper.clone().into()), &happened);
        while !happened() {
            if limit.is_some_and(|limit| limit <= sync::now()) {
                self.set(key, None, &happened);
                return happened();
            }
            sleeper.0.park(limit);
        }
        true
    }
}

#[derive(Default)]
struct Sleeper(Parker);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
