//! This crate's `Scheduler`, and its timer for the whole process.

use std::cell::Cell;
use std::mem;
use std::time::{Duration, Instant};

use tourbillon::{
    Builder, Group, Handle, Limits, Priority, Repeat, Scheduler, TaskHandle, TimeoutError, time,
};

use super::{Enter, Execute, Fire, Periodic, Schedule, Sleep, Timeout, WORKERS};

const ACCEPTED: &str = "the scheduler is running and has room";

/// A handle to a scheduler that runs until the process ends.
pub struct Tourbillon(Handle);

impl Tourbillon {
    pub fn new() -> Self {
        Self::build(Self::builder())
    }

    pub fn spinning() -> Self {
        Self::build(Self::builder().spin(Duration::from_micros(100)))
    }

    pub fn coalescing() -> Self {
        Self::build(Self::builder().coalesce(Duration::from_millis(1)))
    }

    pub fn preallocated(tasks: usize) -> Self {
        Self::build(Self::builder().preallocate(tasks))
    }

    pub fn with_one_worker() -> Self {
        Self::build(Self::builder().workers(1))
    }

    pub fn with_reserved_worker() -> Self {
        Self::build(Self::builder().high_priority_workers(1))
    }

    fn builder() -> Builder {
        Scheduler::builder().workers(WORKERS)
    }

    fn build(builder: Builder) -> Self {
        let scheduler = builder.build().expect("threads can start");
        let handle = scheduler.handle();
        mem::forget(scheduler);
        Self(handle)
    }

    /// The same scheduler, through a handle with a name and the highest priority.
    pub fn urgent(&self) -> Self {
        Self(self.0.named("urgent").with_priority(Priority::High))
    }

    /// The same scheduler, through a handle with the lowest priority.
    pub fn background(&self) -> Self {
        Self(self.0.with_priority(Priority::Low))
    }

    /// The same scheduler, through a group that lasts as long.
    pub fn grouped(&self) -> Self {
        Self::keep(self.0.group())
    }

    /// As `grouped`, through a group that runs one task at a time.
    pub fn serial(&self) -> Self {
        Self::keep(self.0.group_with(Limits::new().max_running(1)))
    }

    fn keep(group: Group) -> Self {
        let handle = group.handle();
        mem::forget(group);
        Self(handle)
    }

    pub fn handle(&self) -> &Handle {
        &self.0
    }
}

impl Enter for Tourbillon {}

impl Schedule for Tourbillon {
    type Handle = TaskHandle<()>;

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        self.0.schedule(delay, task).expect(ACCEPTED)
    }

    #[inline]
    fn cancel(&self, handle: Self::Handle) {
        assert!(handle.cancel(), "a waiting task can be cancelled");
    }

    #[inline]
    fn reset(&self, handle: &mut Self::Handle, delay: Duration, _: impl FnOnce()) {
        assert!(handle.reschedule(delay), "a waiting task can be moved");
    }
}

impl Fire for Tourbillon {
    fn run_at(&self, deadline: Instant, task: impl FnOnce() + Send + 'static) {
        self.0.schedule_at(deadline, task).expect(ACCEPTED);
    }
}

impl Periodic for Tourbillon {
    fn run_every(&self, first: Instant, period: Duration, mut task: impl FnMut() + Send + 'static) {
        self.0
            .schedule_repeating(Repeat::fixed_rate(period).starting_at(first), move |_| {
                task()
            })
            .expect(ACCEPTED);
    }
}

impl Execute for Tourbillon {
    #[inline]
    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task).expect(ACCEPTED);
    }
}

impl Sleep for Tourbillon {
    #[inline]
    fn sleep(&self, delay: Duration) -> impl Future {
        self.0.sleep(delay)
    }
}

impl Timeout for Tourbillon {
    type Error = TimeoutError;

    #[inline]
    fn timeout(
        &self,
        limit: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        self.0.timeout(limit, future)
    }
}

/// Groups of one scheduler that each run one task at a time, and are given tasks in turn.
pub struct SerialGroups {
    groups: Vec<Tourbillon>,
    next: Cell<usize>,
}

impl SerialGroups {
    pub fn new(groups: usize) -> Self {
        let timer = Tourbillon::new();
        Self {
            groups: Vec::from_iter((0..groups).map(|_| timer.serial())),
            next: Cell::new(0),
        }
    }
}

impl Execute for SerialGroups {
    #[inline]
    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        let turn = self.next.get();
        self.groups[turn].execute(task);
        let is_last = turn + 1 == self.groups.len();
        self.next.set(if is_last { 0 } else { turn + 1 });
    }
}

/// The timer that `tourbillon::time` uses when no handle is entered.
pub struct ProcessTimer;

impl Timeout for ProcessTimer {
    type Error = time::Elapsed;

    #[inline]
    fn timeout(
        &self,
        limit: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        time::timeout(limit, future)
    }
}
