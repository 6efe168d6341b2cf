//! Task ids, which also break ties between equal deadlines.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::util::sync::thread_local;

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

    /// The id that [`Self::get`] gave this number for.
    #[inline]
    pub(crate) fn of(number: u64) -> Self {
        Self(number)
    }

    #[inline]
    pub(crate) fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::thread;

    use super::*;

    #[test]
    fn ids_rise_on_each_thread_and_no_two_threads_share_one() {
        const EACH: usize = 3 * BLOCK as usize;
        let draw = || Vec::from_iter((0..EACH).map(|_| TaskId::next()));
        let first = TaskId::next();
        let (theirs, ours) = (thread::spawn(draw).join().unwrap(), draw());
        assert!(first < ours[0] && ours.is_sorted() && theirs.is_sorted());
        let names = HashSet::<_>::from_iter(ours.iter().chain(&theirs).map(TaskId::to_string));
        assert_eq!(names.len(), 2 * EACH);
    }
}
