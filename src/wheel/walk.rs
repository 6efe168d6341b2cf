//! Lists the tasks in the wheel while the wheel goes on turning.
//!
//! A walk has every entry moved, by making a cascade of every slot and starting a sweep of the expiring
//! entries. Whichever thread polls shows it each entry that is moved or released. When no cascade and
//! no sweep is left, it has been shown each one at least once.

use std::ops::ControlFlow;

use crate::task::{Owner, TaskId, TaskRef};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct WalkId(TaskId);

struct Walk<O: Owner> {
    id: WalkId,
    seen: Vec<TaskRef<O>>,
    is_complete: bool,
}

/// The walks that are under way.
pub(super) struct Walks<O: Owner>(Vec<Walk<O>>);

impl<O: Owner> Walks<O> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    pub(super) fn begin(&mut self) -> WalkId {
        let id = WalkId(TaskId::next());
        self.0.push(Walk {
            id,
            seen: Vec::new(),
            is_complete: false,
        });
        id
    }

    #[inline]
    pub(super) fn show(&mut self, task: &TaskRef<O>) {
        (self.0.iter_mut()).for_each(|walk| walk.seen.push(task.clone()));
    }

    /// Notes that all has been moved, so that a later walk does not prolong the earlier ones.
    pub(super) fn complete(&mut self) {
        self.0.iter_mut().for_each(|walk| walk.is_complete = true);
    }

    /// Moves the tasks that a walk has seen to `out`, and ends the walk if that was all.
    pub(super) fn collect(&mut self, id: WalkId, out: &mut Vec<TaskRef<O>>) -> ControlFlow<()> {
        let index = self.0.iter().position(|walk| walk.id == id);
        let index = index.expect("a walk is not used after its end");
        out.append(&mut self.0[index].seen);
        if !self.0[index].is_complete {
            return ControlFlow::Continue(());
        }
        self.0.swap_remove(index);
        ControlFlow::Break(())
    }
}
