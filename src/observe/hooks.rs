//! A user's hooks, and what they are shown.

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::{Label, TaskSnapshot};
use crate::clock::Origin;
use crate::queue::Priority;
use crate::repeat::Run;
use crate::task::{Owner, TaskId, TaskRef, TaskStatus};
use crate::util::sync::{AtomicBool, Mutex, RwLock, fence, lock};
use crate::util::unwind::{Payload, catch, contain};

/// One run of a task, as the hooks see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskInfo {
    id: TaskId,
    label: Label,
    deadline: Instant,
    lateness: Duration,
    is_periodic: bool,
}

impl TaskInfo {
    pub(crate) fn new(task: &TaskRef<impl Owner>, label: Label, run: Run, origin: Origin) -> Self {
        Self {
            id: task.id(),
            label,
            deadline: origin.instant(run.deadline),
            lateness: run.started.since(run.deadline),
            is_periodic: task.kind().is_periodic,
        }
    }

    /// The task's id, which its handle has too.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The name that its handle [gave it](crate::Handle::named).
    pub fn name(&self) -> Option<&'static str> {
        self.label.name
    }

    /// The tag that its handle [gave it](crate::Handle::tagged).
    pub fn tag(&self) -> Option<u64> {
        self.label.tag()
    }

    /// The priority that its handle [gave it](crate::Handle::with_priority).
    pub fn priority(&self) -> Priority {
        self.label.priority
    }

    /// When this run was due.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// How long after its deadline this run started.
    pub fn lateness(&self) -> Duration {
        self.lateness
    }

    /// Whether the task repeats by itself. A [`Timer`](crate::Timer) does not.
    pub fn is_periodic(&self) -> bool {
        self.is_periodic
    }
}

/// A run that is about to happen, given to [`around_task`](crate::Builder::around_task).
///
/// Dropping it skips the run, and a one-shot then ends as cancelled.
#[must_use = "the run is skipped unless `run` is called"]
pub struct Task<'a> {
    pub(crate) info: TaskInfo,
    pub(crate) call: &'a mut dyn FnMut() -> TaskStatus,
}

impl Task<'_> {
    /// Which run this is.
    pub fn info(&self) -> TaskInfo {
        self.info
    }

    /// Runs the closure, and returns [`Completed`](TaskStatus::Completed) or
    /// [`Panicked`](TaskStatus::Panicked). It does not unwind.
    pub fn run(self) -> TaskStatus {
        (self.call)()
    }
}

impl fmt::Debug for Task<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Task").field(&self.info).finish()
    }
}

/// A closure that many threads may be calling, and that is dropped at termination.
///
/// Nobody waits for its lock. `retire` raises a flag, fences and tries the lock. A call unlocks,
/// fences and reads the flag. So if `retire` finds a call in progress, the last call to return drops
/// the closure.
pub(crate) struct Hook<F: ?Sized>(Option<Installed<F>>);

struct Installed<F: ?Sized> {
    closure: RwLock<Option<Box<F>>>,
    retired: AtomicBool,
}

impl<F: ?Sized> Hook<F> {
    pub(crate) fn new(closure: Box<F>) -> Self {
        Self(Some(Installed {
            closure: RwLock::new(Some(closure)),
            retired: AtomicBool::new(false),
        }))
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Lends the closure to `call`, unless there is none or it has been retired.
    pub(crate) fn with<R>(&self, call: impl FnOnce(&F) -> R) -> Option<Result<R, Payload>> {
        let installed = self.0.as_ref()?;
        let result = catch({
            let closure = installed.closure.try_read().ok()?;
            move || closure.as_deref().map(call)
        });
        // With the fence in `retire`: it finds the lock free, or this finds the hook retired.
        fence(SeqCst);
        if installed.retired.load(Relaxed) {
            self.retire();
        }
        result.transpose()
    }

    pub(crate) fn retire(&self) {
        let Some(installed) = &self.0 else { return };
        installed.retired.store(true, Relaxed);
        // See `with`.
        fence(SeqCst);
        let closure = installed.closure.try_write().map(|mut slot| slot.take());
        contain(|| drop(closure));
    }
}

impl<F: ?Sized> Default for Hook<F> {
    fn default() -> Self {
        Self(None)
    }
}

type AroundTask = dyn Fn(Task<'_>) + Send + Sync;
type OnPanic = dyn Fn(&TaskInfo, &(dyn Any + Send)) + Send + Sync;
type OnStall = dyn Fn(&TaskSnapshot) + Send + Sync;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) around_task: Hook<AroundTask>,
    pub(crate) on_panic: Hook<OnPanic>,
    pub(crate) on_stall: Hook<OnStall>,
    pub(crate) on_terminated: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Hooks {
    /// Runs `on_terminated` and drops them all. Only the thread that terminates takes the lock.
    pub(crate) fn finish(&self) {
        let on_terminated = lock(&self.on_terminated).take();
        on_terminated.into_iter().for_each(contain);
        self.around_task.retire();
        self.on_panic.retire();
        self.on_stall.retire();
    }
}
