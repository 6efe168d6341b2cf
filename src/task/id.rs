//! Task ids, which also break ties between equal deadlines.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sync::thread_local;

/// A thread takes this many ids at a time, so that the shared count is seldom written.
const BLOCK: u64 = 1 << 12;

/// Names a task. No two tasks in a process have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(u64);

impl TaskId {
    /// An id above all that this thread has had.
    #[inline]
    pub(crate) fn next() -> Self {
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
        thread_local! {
            static NEXT: Cell<u64> = const { Cell::new(0) };
        }
        NEXT.with(|next| {
            let id = match next.get() {
                spent if spent % BLOCK == 0 => NEXT_BLOCK.fetch_add(BLOCK, Relaxed),
                id => id,
            };
            next.set(id + 1);
            Self(id)
        })
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
