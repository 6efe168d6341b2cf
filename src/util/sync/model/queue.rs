//! The queues behind the run queue's lanes.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::sync::atomic::{AtomicBool, AtomicUsize};

/// Stands in for `SegQueue`, which loom cannot see into. It orders each item's push before its pop,
/// and before a `len` that counts it. So a pop may miss a push that it is not ordered after.
pub(crate) struct SegQueue<T> {
    pushed: AtomicUsize,
    popped: AtomicUsize,
    /// Each push releases one of these, and the pop of its item acquires it.
    flags: [AtomicBool; 8],
    flags_used: std::sync::atomic::AtomicUsize,
    items: std::sync::Mutex<VecDeque<(usize, T)>>,
}

impl<T> Default for SegQueue<T> {
    fn default() -> Self {
        Self {
            pushed: AtomicUsize::new(0),
            popped: AtomicUsize::new(0),
            flags: Default::default(),
            flags_used: Default::default(),
            items: Default::default(),
        }
    }
}

// Loom switches threads only before an atomic operation, so `items` changes in step with the counts.
impl<T> SegQueue<T> {
    pub(crate) fn push(&self, item: T) {
        let flag = self.flags_used.fetch_add(1, Relaxed);
        self.flags[flag].store(true, Release);
        self.pushed.fetch_add(1, Release);
        self.items.lock().unwrap().push_back((flag, item));
    }

    pub(crate) fn pop(&self) -> Option<T> {
        let next = |popped| (popped < self.pushed.load(Relaxed)).then_some(popped + 1);
        let mut popped = self.popped.load(Relaxed);
        while let Err(newer) =
            (self.popped).compare_exchange(popped, next(popped)?, Relaxed, Relaxed)
        {
            popped = newer;
        }
        let (flag, item) = self.items.lock().unwrap().pop_front().unwrap();
        self.flags[flag].swap(true, Acquire);
        Some(item)
    }

    pub(crate) fn len(&self) -> usize {
        let popped = self.popped.load(Relaxed);
        self.pushed.load(Acquire).saturating_sub(popped)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Stands in for `ArrayQueue` in the same way.
pub(crate) struct ArrayQueue<T>(SegQueue<T>, usize);

impl<T> ArrayQueue<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(SegQueue::default(), capacity)
    }

    /// Two pushes that race may both find room for one, which changes no order.
    pub(crate) fn push(&self, item: T) -> Result<(), T> {
        if self.0.len() >= self.1 {
            return Err(item);
        }
        self.0.push(item);
        Ok(())
    }
}

impl<T> std::ops::Deref for ArrayQueue<T> {
    type Target = SegQueue<T>;

    fn deref(&self) -> &SegQueue<T> {
        &self.0
    }
}
