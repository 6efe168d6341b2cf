//! Plays a script on a `Simulation` and on the model, and compares them after each operation.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use proptest::sample::Index;
use tourbillon::{
    Handle, RejectReason, Repeat, RunContext, Scheduler, Simulation, TaskHandle, TaskStatus, Timer,
};

use crate::model::{Id, Model, NEVER, Task};
use crate::script::{Body, Nanos, Op, Rhythm, Routine, Settings, When};

/// The clock stops at 146 years, so that no deadline is near the point where "never" begins.
const HORIZON: Nanos = 1 << 62;

/// How long before a simulation's start its wheel counts from. Slots are aligned to that zero.
const CLOCK_AGE: Nanos = 365 * 24 * 3600 * 1_000_000_000;

pub fn run(settings: Settings, ops: &[Op]) {
    let mut harness = Harness::new(settings);
    for &op in ops.iter().chain(&[Op::Advance(When::In(HORIZON))]) {
        harness.apply(op);
        harness.compare_totals();
        harness.compare_tasks();
    }
    drop(harness.sim);
    for subject in harness.subjects {
        assert_eq!(subject.closure.strong_count(), 0);
        if let Control::Task(task) = subject.control {
            assert!(task.is_finished());
        }
    }
}

/// What a closure reports when it runs.
struct Run {
    id: Id,
    at: Instant,
    /// A periodic run's index and deadline.
    context: Option<(u64, Instant)>,
}

/// The state of a task's closure.
struct Reporter {
    id: Id,
    body: Body,
    runs: u64,
    clock: Handle,
    reports: Sender<Run>,
    _alive: Arc<()>,
}

impl Reporter {
    fn run(&mut self, context: Option<&RunContext>) {
        let (id, at) = (self.id, self.clock.now());
        let context = context.map(|run| (run.index(), run.deadline()));
        self.reports.send(Run { id, at, context }).unwrap();
        self.runs += 1;
        if self.body.panics_on(self.runs - 1) {
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new(()));
        }
    }

    fn run_routine(&mut self, routine: Routine, context: &mut RunContext) -> ControlFlow<()> {
        self.run(Some(context));
        if let Some((_, delay)) = routine.next_in.filter(|&(on, _)| on + 1 == self.runs) {
            context.next_in(Duration::from_nanos(delay));
        }
        match self.runs < routine.runs {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }
}

enum Control {
    Task(TaskHandle<()>),
    Timer(Timer),
    DroppedTimer,
}

/// The real counterpart of one of the model's tasks.
struct Subject {
    control: Control,
    closure: Weak<()>,
}

struct Harness {
    sim: Simulation,
    start: Instant,
    model: Model,
    subjects: Vec<Subject>,
    reporter: Sender<Run>,
    reports: Receiver<Run>,
}

impl Harness {
    fn new(settings: Settings) -> Harness {
        let sim = Scheduler::builder()
            .capacity(settings.capacity)
            .when_full(settings.when_full)
            .run_delayed_after_shutdown(settings.run_delayed_after_shutdown)
            .run_periodic_after_shutdown(settings.run_periodic_after_shutdown)
            .on_panic(|_, _| ())
            .build_simulation()
            .unwrap();
        let (reporter, reports) = mpsc::channel();
        Harness {
            start: sim.now(),
            sim,
            model: Model::new(settings),
            subjects: Vec::new(),
            reporter,
            reports,
        }
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Submit(count, body, when) => {
                let deadline = self.resolve(when);
                (0..count).for_each(|_| self.submit(body, deadline));
            }
            Op::Cancel(index) => {
                if let Some(id) = self.pick(index, |_| true) {
                    self.cancel(id);
                }
            }
            Op::Move(index, when) => {
                if let Some(id) = self.pick(index, |_| true) {
                    self.move_to(id, self.resolve(when));
                }
            }
            Op::ArmNoLaterThan(index, when) => {
                let (limit, instant) = (self.resolve(when), self.instant(self.resolve(when)));
                self.on_timer(index, |timer, model, id| {
                    assert_eq!(
                        timer.arm_no_later_than(instant),
                        model.arm_no_later_than(id, limit)
                    );
                });
            }
            Op::Disarm(index) => self.on_timer(index, |timer, model, id| {
                assert_eq!(timer.disarm(), model.disarm(id));
            }),
            Op::Advance(when) => {
                let target = self.clock_target(when);
                let runs = self.sim.advance_to(self.instant(target));
                assert_eq!(runs, self.replay_runs());
                self.model.finish_advance(target);
            }
            Op::Stall(when) => {
                let target = self.clock_target(when);
                self.sim
                    .stall(Duration::from_nanos(target - self.model.now));
                self.model.now = target;
            }
            Op::Step => {
                let next = self.model.next_deadline();
                if next.is_none_or(|deadline| deadline <= HORIZON) {
                    assert_eq!(self.sim.step(), next.is_some());
                    assert_eq!(self.replay_runs(), usize::from(next.is_some()));
                }
            }
            Op::NextDeadline => {
                let next = self.sim.next_deadline();
                self.assert_same_deadline(next, self.model.next_deadline());
            }
            Op::Shutdown => {
                self.sim.shutdown();
                self.model.shutdown();
            }
            Op::ShutdownNow => self.shutdown_now(),
        }
        assert_eq!(self.replay_runs(), 0, "{op:?} ran a task");
    }

    fn submit(&mut self, body: Body, deadline: Nanos) {
        let alive = Arc::new(());
        let closure = Arc::downgrade(&alive);
        let reporter = Reporter {
            id: self.subjects.len(),
            body,
            runs: 0,
            clock: self.sim.handle(),
            reports: self.reporter.clone(),
            _alive: alive,
        };
        let deadline = self.defined_deadline(body, deadline);
        let control = self.submit_for_real(reporter, deadline);
        if self.model.needs_room() {
            let was_dropped = |&id: &Id| {
                self.model.tasks[id].is_live() && self.subjects[id].closure.strong_count() == 0
            };
            let victim = (0..self.subjects.len()).find(was_dropped);
            self.model.make_room(victim);
        }
        let expected = self.model.submit(body, deadline);
        assert_eq!(control.as_ref().err(), expected.as_ref().err());
        if let (Ok(control), Ok(id)) = (control, expected) {
            self.subjects.push(Subject { control, closure });
            if self.model.tasks[id].is_timer() {
                self.move_to(id, deadline);
            } else if self.model.tasks[id].runs == 1 {
                assert_eq!(self.reports.try_recv().unwrap().id, id, "run by the caller");
            }
        }
    }

    fn submit_for_real(
        &self,
        mut task: Reporter,
        deadline: Nanos,
    ) -> Result<Control, RejectReason> {
        let instant = self.instant(deadline);
        Ok(match task.body {
            body if self.model.is_immediate(body, deadline) => {
                Control::Task(self.sim.submit(move || task.run(None))?)
            }
            Body::OneShot { .. } => {
                Control::Task(self.sim.schedule_at(instant, move || task.run(None))?)
            }
            Body::Timer => Control::Timer(self.sim.timer(move || task.run(None))?),
            Body::Periodic(routine) => {
                let period = Duration::from_nanos(routine.period);
                let repeat = match routine.rhythm {
                    Rhythm::FixedRate(policy) => Repeat::fixed_rate(period).missed_runs(policy),
                    Rhythm::FixedDelay => Repeat::fixed_delay(period),
                };
                let repeat = repeat.starting_at(instant);
                let repeat = repeat.continue_after_panic(routine.continue_after_panic);
                let body = move |run: &mut RunContext| task.run_routine(routine, run);
                Control::Task(self.sim.schedule_loop(repeat, body)?)
            }
        })
    }

    fn cancel(&mut self, id: Id) {
        let expected = self.model.cancel(id);
        match &mut self.subjects[id].control {
            Control::Task(task) => assert_eq!(task.cancel(), expected),
            timer => *timer = Control::DroppedTimer,
        }
    }

    fn move_to(&mut self, id: Id, deadline: Nanos) {
        let deadline = self.defined_deadline(self.model.tasks[id].body, deadline);
        let moved = match &self.subjects[id].control {
            Control::Task(task) if self.model.defines_move_to(deadline) => {
                task.reschedule_at(self.instant(deadline))
            }
            Control::Timer(timer)
                if self.model.defines_move_to(deadline) || !self.model.tasks[id].is_live() =>
            {
                timer.arm_at(self.instant(deadline))
            }
            _ => return,
        };
        assert_eq!(moved, self.model.move_to(id, deadline));
    }

    fn on_timer(&mut self, index: Index, act: impl FnOnce(&Timer, &mut Model, Id)) {
        let Some(id) = self.pick(index, Task::is_timer) else {
            return;
        };
        if let Control::Timer(timer) = &self.subjects[id].control {
            act(timer, &mut self.model, id);
        }
    }

    fn shutdown_now(&mut self) {
        let waiting = self.model.shutdown_now();
        let unstarted = self.sim.shutdown_now();
        assert!(unstarted.is_sorted_by_key(|task| task.deadline()));

        let mut returned = Vec::new();
        for task in unstarted {
            let deadline = task.deadline();
            // A closure tells which task it is by running, and some of them panic.
            drop(catch_unwind(AssertUnwindSafe(|| task.run())));
            let id = self.reports.try_recv().unwrap().id;
            let entry = waiting.iter().find(|entry| entry.id == id).unwrap();
            self.assert_same_deadline(Some(deadline), Some(entry.deadline));
            returned.push(id);
        }
        let reachable = waiting.iter().filter(|entry| entry.deadline != NEVER);
        let mut expected = Vec::from_iter(reachable.map(|entry| entry.id));
        expected.retain(|&id| self.model.tasks[id].body.is_one_shot());
        expected.sort_unstable();
        returned.sort_unstable();
        assert_eq!(returned, expected);
    }

    /// Tells the model of the runs since the last call, and counts them.
    fn replay_runs(&mut self) -> usize {
        let runs = Vec::from_iter(self.reports.try_iter());
        for &Run { id, at, context } in &runs {
            if let Some((index, deadline)) = context {
                assert_eq!(index, self.model.tasks[id].runs);
                assert_eq!(Some(self.time(deadline)), self.model.deadline(id));
            }
            self.model.run(id, self.time(at));
        }
        runs.len()
    }

    fn compare_totals(&self) {
        let (model, metrics) = (&self.model, self.sim.metrics());
        assert_eq!(self.time(self.sim.now()), model.now);
        assert_eq!((metrics.pending, metrics.running), (model.pending(), 0));
        assert_eq!(
            (metrics.completed, metrics.panicked),
            (model.completed, model.panicked)
        );
        assert_eq!(
            (metrics.rejected, metrics.discarded),
            (model.rejected, model.discarded)
        );
        assert_eq!(metrics.caller_ran, model.caller_ran);
        assert_eq!(self.sim.is_shutdown(), model.is_shutdown);
        assert_eq!(
            self.sim.is_terminated(),
            model.is_shutdown && model.pending() == 0
        );

        // Nothing says whether an ended timer or a discarded task also counts as cancelled.
        let cancelled = || {
            model
                .tasks
                .iter()
                .filter(|task| task.status == TaskStatus::Cancelled)
        };
        let at_least = cancelled().filter(|task| !task.is_timer()).count() as u64 - model.discarded;
        let allowed = at_least..=cancelled().count() as u64;
        assert!(
            allowed.contains(&metrics.cancelled),
            "{metrics:?}, not {allowed:?}"
        );
    }

    fn compare_tasks(&self) {
        let mut deadlines = vec![None; self.subjects.len()];
        for entry in &self.model.waiting {
            deadlines[entry.id] = Some(entry.deadline);
        }
        for (id, (subject, deadline)) in self.subjects.iter().zip(deadlines).enumerate() {
            let expected = &self.model.tasks[id];
            assert_eq!(
                subject.closure.strong_count() == 1,
                expected.is_live(),
                "closure {id}"
            );
            match (&subject.control, deadline) {
                (Control::Task(task), Some(NEVER)) => {
                    let deadline = self.sim.now() + task.remaining().unwrap();
                    assert!(
                        deadline > self.instant(HORIZON + HORIZON / 16 * 15),
                        "task {id}"
                    );
                }
                (Control::Task(task), _) => {
                    let remaining = deadline.map(|time| time.saturating_sub(self.model.now));
                    assert_eq!(
                        task.remaining(),
                        remaining.map(Duration::from_nanos),
                        "task {id}"
                    );
                    assert_eq!(task.status(), expected.status, "task {id}");
                    assert_eq!(task.is_finished(), !expected.is_live(), "task {id}");
                }
                (Control::Timer(_), Some(NEVER)) | (Control::DroppedTimer, _) => (),
                (Control::Timer(timer), _) => self.assert_same_deadline(timer.deadline(), deadline),
            }
        }
    }

    /// All deadlines that are due count as the same.
    #[track_caller]
    fn assert_same_deadline(&self, actual: Option<Instant>, expected: Option<Nanos>) {
        let now = self.model.now;
        assert_eq!(
            actual.map(|deadline| self.time(deadline).max(now)),
            expected.map(|deadline| deadline.max(now))
        );
    }

    /// Chooses among the live tasks that are `eligible` and, to try dead handles, the latest ones.
    fn pick(&self, index: Index, eligible: fn(&Task) -> bool) -> Option<Id> {
        let tasks = &self.model.tasks;
        let is_candidate =
            |&id: &Id| eligible(&tasks[id]) && (tasks[id].is_live() || id + 2 >= tasks.len());
        let candidates = Vec::from_iter((0..tasks.len()).filter(is_candidate));
        (!candidates.is_empty()).then(|| *index.get(&candidates))
    }

    /// Keeps a periodic task's grid from starting in the past, where its meaning is left open.
    fn defined_deadline(&self, body: Body, deadline: Nanos) -> Nanos {
        match body {
            Body::Periodic(_) => deadline.max(self.model.now),
            _ => deadline,
        }
    }

    fn resolve(&self, when: When) -> Nanos {
        let (now, waiting) = (self.model.now, &self.model.waiting);
        match when {
            When::In(span) => now + span,
            When::Ago(span) => now.saturating_sub(span),
            When::Boundary { power, offset } => {
                let boundary = (((CLOCK_AGE + now) >> power) + 1) << power;
                (boundary - CLOCK_AGE).saturating_add_signed(offset)
            }
            When::Beside { .. } if waiting.is_empty() => now,
            When::Beside { task, offset } => match task.get(waiting).deadline {
                NEVER => now,
                deadline => deadline.saturating_add_signed(offset),
            },
            When::Never => NEVER,
        }
    }

    fn clock_target(&self, when: When) -> Nanos {
        match self.resolve(when) {
            NEVER => self.model.now,
            time => time.clamp(self.model.now, HORIZON),
        }
    }

    fn instant(&self, time: Nanos) -> Instant {
        self.start + Duration::from_nanos(time)
    }

    fn time(&self, instant: Instant) -> Nanos {
        (instant - self.start).as_nanos().try_into().unwrap()
    }
}
