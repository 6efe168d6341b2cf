//! Random operations on nested groups with `max_running`, on a real pool whose tasks block.
//!
//! Each run checks the limits and the order as it starts. Now and then the pool is left to come to
//! rest: each due task must then lack a worker or a slot, and the metrics must be exact.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{iter, thread};

use fastrand::Rng;
use tourbillon::{Group, Handle, Limits, Priority, Scheduler, TaskHandle};

use crate::support::{HOUR, MILLISECOND, PATIENCE, setting, us};

const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
const OPERATIONS: usize = 150;
/// The index of the first reserved worker.
const FIRST_RESERVED: usize = 4096;

thread_local! {
    static IS_RESERVED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// For an hour.
    Postponed,
    /// Or it will be within a millisecond.
    Due,
    Running {
        on_reserved: bool,
    },
    Completed,
    /// Or handed back.
    Cancelled,
}

#[derive(Debug)]
struct Task {
    scope: usize,
    priority: Priority,
    stage: Stage,
    /// Its run does not end while this is set.
    is_held: bool,
    /// It was due when it was submitted, and has not been moved.
    is_in_order: bool,
    /// It has been due since the pool was last at rest, so no run can have set out without seeing it.
    is_settled: bool,
    /// Its deadline lies between these.
    due: [Instant; 2],
}

#[derive(Debug)]
struct Scope {
    parent: Option<usize>,
    limit: Option<usize>,
}

/// What should be so. The test makes each call under its lock, so a run finds it up to date.
#[derive(Debug, Default)]
struct Ledger {
    scopes: Vec<Scope>,
    tasks: Vec<Task>,
    faults: Vec<String>,
}

impl Ledger {
    fn outwards(&self, scope: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(scope), |&scope| self.scopes[scope].parent)
    }

    /// Each scope with a limit that `task` is in, and that limit, innermost first.
    fn gates(&self, task: &Task) -> impl Iterator<Item = (usize, usize)> {
        (self.outwards(task.scope)).filter_map(|scope| Some((scope, self.scopes[scope].limit?)))
    }

    fn count(&self, scope: usize, is_counted: impl Fn(Stage) -> bool) -> usize {
        let is_inside = |task: &&Task| self.outwards(task.scope).any(|outer| outer == scope);
        (self
            .tasks
            .iter()
            .filter(|task| is_counted(task.stage))
            .filter(is_inside))
        .count()
    }

    fn running(&self, scope: usize) -> usize {
        self.count(scope, |stage| matches!(stage, Stage::Running { .. }))
    }

    fn lacks_slot(&self, task: &Task) -> bool {
        self.gates(task)
            .any(|(scope, limit)| self.running(scope) >= limit)
    }

    /// Why task `id` must not start now, if there is a reason.
    fn objection(&self, id: usize) -> Option<String> {
        let task = &self.tasks[id];
        if task.stage != Stage::Due || Instant::now() < task.due[0] {
            return Some(format!(
                "task {id} started, but is {:?} or early",
                task.stage
            ));
        }
        if self.lacks_slot(task) {
            return Some(format!("task {id} started past a limit"));
        }
        // Runs that may overlap reach the ledger in any order.
        self.gates(task).find(|&(_, limit)| limit == 1)?;
        let goes_first = |(other_id, other): (usize, &Task)| {
            let is_older = other_id < id && other.is_in_order && task.is_in_order;
            other.stage == Stage::Due
                && self.gates(other).next() == self.gates(task).next()
                && ((other.priority > task.priority && other.is_settled)
                    || (other.priority == task.priority && is_older))
        };
        let overtaken = self.tasks.iter().enumerate().position(goes_first)?;
        Some(format!("task {id} overtook task {overtaken}"))
    }
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    released: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    fn run(&self, id: usize) {
        let mut ledger = self.lock();
        let objection = ledger.objection(id);
        ledger.faults.extend(objection);
        let on_reserved = IS_RESERVED.get();
        ledger.tasks[id].stage = Stage::Running { on_reserved };
        // Gives a run that should not overlap with this one the chance to.
        drop(ledger);
        thread::yield_now();
        let is_held = |ledger: &mut Ledger| ledger.tasks[id].is_held;
        let waited = self
            .released
            .wait_timeout_while(self.lock(), PATIENCE, is_held);
        waited.unwrap().0.tasks[id].stage = Stage::Completed;
    }
}

struct Trial {
    seed: u64,
    rng: Rng,
    workers: usize,
    reserved: usize,
    coalesce: Duration,
    shared: Arc<Shared>,
    tasks: Vec<TaskHandle<()>>,
    /// By scope.
    handles: Vec<Handle>,
    groups: Vec<Group>,
    scheduler: Scheduler,
}

impl Trial {
    fn new(seed: u64) -> Trial {
        let mut rng = Rng::with_seed(seed);
        let (workers, reserved) = (rng.usize(1..=5), rng.usize(..=1));
        let coalesce = us(500) * u32::from(rng.u8(..4) == 0);
        let scheduler = Scheduler::builder()
            .coalesce(coalesce)
            .workers(workers)
            .high_priority_workers(reserved)
            .run_delayed_after_shutdown(true)
            .thread_factory(|spec| {
                thread::Builder::new().spawn(|| {
                    IS_RESERVED.set(spec.worker_index() >= Some(FIRST_RESERVED));
                    spec.run();
                })
            })
            .build()
            .unwrap();
        let (shared, mut handles) = (Arc::<Shared>::default(), vec![scheduler.handle()]);
        let (parent, limit, mut groups) = (None, None, Vec::new());
        shared.lock().scopes.push(Scope { parent, limit });
        for _ in 0..rng.usize(1..=6) {
            let parent = rng.usize(..handles.len());
            let limit = [None, Some(1), Some(1), Some(2), Some(3)][rng.usize(..5)];
            let limits = limit.map_or(Limits::new(), |limit| Limits::new().max_running(limit));
            let group = handles[parent].group_with(limits);
            handles.push(group.handle());
            groups.push(group);
            let parent = Some(parent);
            shared.lock().scopes.push(Scope { parent, limit });
        }
        let tasks = Vec::new();
        Trial {
            seed,
            rng,
            workers,
            reserved,
            coalesce,
            shared,
            tasks,
            handles,
            groups,
            scheduler,
        }
    }

    fn operate(&mut self) {
        let choice = self.rng.u8(..100);
        if choice < 6 {
            return self.come_to_rest();
        }
        let (shared, scope) = (self.shared.clone(), self.rng.usize(..self.handles.len()));
        let ledger = &mut *shared.lock();
        let recent = self.tasks.len().checked_sub(self.rng.usize(1..20));
        match (choice, recent) {
            (6, _) if scope > 0 => self.handles[scope].shutdown(),
            (7, _) if scope > 0 => self.shutdown_now(ledger, scope),
            (8..18, Some(id)) => {
                if self.tasks[id].cancel() {
                    ledger.tasks[id].stage = Stage::Cancelled;
                }
            }
            (18..30, Some(id)) => {
                let (stage, deadline) = self.draw_deadline();
                if self.tasks[id].reschedule_at(deadline) {
                    let task = &mut ledger.tasks[id];
                    (task.stage, task.due) = (stage, [deadline, deadline.max(Instant::now())]);
                    (task.is_in_order, task.is_settled) = (false, false);
                }
            }
            (30..45, _) => {
                let is_blocked = |task: &&mut Task| matches!(task.stage, Stage::Running { .. });
                for task in ledger.tasks.iter_mut().filter(is_blocked) {
                    task.is_held &= self.rng.bool();
                }
                shared.released.notify_all();
            }
            _ => self.submit(ledger, scope),
        }
    }

    fn draw_deadline(&mut self) -> (Stage, Instant) {
        match self.rng.u8(..4) {
            0 => (Stage::Postponed, Instant::now() + HOUR),
            1 => (Stage::Due, Instant::now()),
            _ => (Stage::Due, Instant::now() + us(self.rng.u64(..300))),
        }
    }

    fn submit(&mut self, ledger: &mut Ledger, scope: usize) {
        let (id, priority) = (self.tasks.len(), PRIORITIES[self.rng.usize(..3)]);
        let handle = self.handles[scope]
            .with_priority(priority)
            .tagged(id as u64);
        let (shared, is_in_order) = (self.shared.clone(), self.rng.u8(..4) > 0);
        let run = move || shared.run(id);
        let (stage, deadline) = match is_in_order {
            true => (Stage::Due, Instant::now()),
            false => self.draw_deadline(),
        };
        let task = match is_in_order {
            true => handle.submit(run).ok(),
            false => handle.schedule_at(deadline, run).ok(),
        };
        assert_eq!(task.is_none(), handle.is_shutdown(), "seed {}", self.seed);
        let Some(task) = task else { return };
        self.tasks.push(task);
        ledger.tasks.push(Task {
            scope,
            priority,
            stage,
            is_held: self.rng.bool(),
            is_in_order,
            is_settled: false,
            due: [deadline, deadline.max(Instant::now())],
        });
    }

    fn shutdown_now(&self, ledger: &mut Ledger, scope: usize) {
        for unstarted in self.handles[scope].shutdown_now() {
            let task = &mut ledger.tasks[unstarted.tag().unwrap() as usize];
            assert!(
                matches!(task.stage, Stage::Due | Stage::Postponed),
                "{task:?}"
            );
            task.stage = Stage::Cancelled;
        }
    }

    /// How the pool differs from one that has done all that it can.
    fn unrest(&self, ledger: &Ledger) -> Option<String> {
        let busy = |on_reserved| ledger.count(0, |stage| stage == Stage::Running { on_reserved });
        for (id, task) in ledger.tasks.iter().enumerate() {
            let has_worker = || {
                busy(false) < self.workers
                    || (task.priority == Priority::High && busy(true) < self.reserved)
            };
            match task.stage {
                Stage::Running { .. } if !task.is_held => return Some(format!("task {id} runs")),
                Stage::Due if has_worker() && !ledger.lacks_slot(task) => {
                    return Some(format!("task {id} could start"));
                }
                _ => {}
            }
        }
        for (scope, handle) in self.handles.iter().enumerate() {
            let (count, metrics) = (
                |wanted| ledger.count(scope, |stage| stage == wanted),
                handle.metrics(),
            );
            let waiting = (
                count(Stage::Due),
                count(Stage::Due) + count(Stage::Postponed),
            );
            let ended = [Stage::Completed, Stage::Cancelled].map(|stage| count(stage) as u64);
            if (metrics.queued, metrics.pending) != waiting
                || metrics.running != ledger.running(scope)
                || [metrics.completed, metrics.cancelled] != ended
            {
                return Some(format!(
                    "scope {scope} has {metrics:?}, not {waiting:?} and {ended:?}"
                ));
            }
        }
        let overdue = |bound: usize| {
            let due = ledger.tasks.iter().filter(|task| task.stage == Stage::Due);
            (due.map(|task| task.due[bound].elapsed()).max()).unwrap_or(Duration::ZERO)
        };
        let (least, lag, most) = (overdue(1), self.scheduler.lag(), overdue(0));
        let error = MILLISECOND + self.coalesce;
        let is_right = least <= lag + error && lag <= most + error;
        (!is_right).then(|| format!("the lag is {lag:?}, not {least:?} to {most:?}"))
    }

    fn come_to_rest(&self) {
        let (seed, start) = (self.seed, Instant::now());
        loop {
            let mut ledger = self.shared.lock();
            assert!(ledger.faults.is_empty(), "seed {seed}: {ledger:?}");
            let Some(unrest) = self.unrest(&ledger) else {
                return (ledger.tasks.iter_mut()).for_each(|task| task.is_settled = true);
            };
            assert!(
                start.elapsed() < PATIENCE / 3,
                "seed {seed}: {unrest}, in {ledger:?}"
            );
            drop(ledger);
            thread::sleep(us(100));
        }
    }

    /// Ends the scheduler with its tasks still held, and checks that each had the ending in the ledger.
    fn finish(mut self) {
        let shared = self.shared.clone();
        let mut ledger = shared.lock();
        match self.rng.bool() {
            true => self.scheduler.shutdown(),
            false => self.shutdown_now(&mut ledger, 0),
        }
        for (task, real) in ledger.tasks.iter_mut().zip(&self.tasks) {
            task.is_held = false;
            if task.stage == Stage::Postponed && real.cancel() {
                task.stage = Stage::Cancelled;
            }
        }
        drop(ledger);
        shared.released.notify_all();
        self.come_to_rest();
        assert!(
            self.scheduler.await_termination(PATIENCE),
            "seed {}",
            self.seed
        );
        assert!(self.groups.iter().all(|group| group.is_terminated()));
        for (real, task) in self.tasks.into_iter().zip(&shared.lock().tasks) {
            let ending = real.join().map_or(Stage::Cancelled, |()| Stage::Completed);
            assert_eq!(ending, task.stage, "seed {}", self.seed);
        }
        assert_eq!(Arc::strong_count(&shared), 2, "a closure was kept");
    }
}

#[test]
fn a_pool_keeps_to_the_limits_and_leaves_no_slot_unused() {
    let first = setting("PROPTEST_RNG_SEED").unwrap_or(0);
    for seed in (first..).take(setting("PROPTEST_CASES").unwrap_or(100) as usize) {
        let mut trial = Trial::new(seed);
        (0..OPERATIONS).for_each(|_| trial.operate());
        trial.finish();
    }
}
