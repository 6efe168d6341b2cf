//! Threads and futures that wait for something that happens once: an ending, or termination.
//!
//! Waiters lock the list, but the thread that records the event must not wait for them, because it
//! may be in `cancel` (promise 13). It only tries the lock. If that fails, the waiter that holds the
//! lock wakes everyone instead:
//!
//! ```text
//!     notifier:  record the event    fence    try the lock, and wake all
//!     waiter:    edit and unlock     fence    if the event is recorded: try the lock, and wake all
//! ```
//!
//! One of the two fences comes first, so the notifier finds the lock free or the waiter sees the
//! event. The models are in `loom-tests/models/joining.rs`.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::TaskId;
use crate::util::sync::{self, Mutex, Parker, fence, lock};
use crate::util::unwind::contain;

/// Tells one waiter from the others on the same list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaiterKey(Option<TaskId>);

impl WaiterKey {
    /// A task's one join handle, polled as a future.
    pub(crate) const JOIN_HANDLE: Self = Self(None);

    pub(crate) fn unique() -> Self {
        Self(Some(TaskId::next()))
    }
}

#[derive(Default)]
pub(crate) struct Waiters(Mutex<BTreeMap<WaiterKey, Waker>>);

impl Waiters {
    /// Replaces or removes a waiter's waker. The caller looks at `happened` again afterwards.
    pub(crate) fn set(&self, key: WaiterKey, waker: Option<Waker>, happened: impl Fn() -> bool) {
        let mut list = lock(&self.0);
        let old = match waker {
            Some(waker) => list.insert(key, waker),
            None => list.remove(&key),
        };
        drop(list);
        // With the notifier's fence: it sees this list and the free lock, or this sees the event.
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
        let key = WaiterKey::unique();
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

/// A waker for a thread that blocks.
#[derive(Default)]
pub(crate) struct Sleeper(pub(crate) Parker);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
