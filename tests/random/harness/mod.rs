//! Plays a script on a `Simulation` and on the model, and compares them after each operation.

mod room;
mod scopes;

use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use proptest::sample::Index;
use tourbillon::{
    Handle, RejectReason, Repeat, RunContext, Scheduler, Simulation, TaskHandle, TaskId, Timer,
};

use self::room::Room;
use self::scopes::Watched;
use crate::model::{Id, Model, NEVER, Profile, ROOT, Task};
use crate::script::{Body, Nanos, Op, Rhythm, Routine, Settings, When};

/// The clock stops at 146 years, so that no deadline is near the point where "never" begins.
const HORIZON: Nanos = 1 << 62;

/// How long before a simulation's start its wheel counts from. Slots are aligned to that zero.
const CLOCK_AGE: Nanos = 365 * 24 * 3600 * 1_000_000_000;

pub fn run(settings: Settings, ops: &[Op]) {
    let mut harness = Harness::new(settings);
    for &op in ops.iter().chain(&[Op::Advance(When::In(HORIZON))]) {
        harness.apply(op);
        harness.model.serve_line();
        assert_eq!(harness.time(harness.sim.now()), harness.model.now);
        (ROOT..harness.scopes.len()).for_each(|scope| harness.compare_scope(scope));
        harness.compare_waiters();
        harness.compare_tasks();
    }
    drop(harness.sim);
    for (subject, expected) in harness.subjects.into_iter().zip(harness.model.tasks) {
        assert_eq!(subject.closure.strong_count(), 0);
        if let Control::Task(task) = subject.control {
            assert!(task.is_finished());
            let is_expired = task.join().is_err_and(|error| error.is_expired());
            assert_eq!(is_expired, expected.is_expired);
        }
    }
}

/// What a closure reports when it runs.
struct Run {
    id: Id,
    at: Instant,
    /// The index and the deadline in its `RunContext`, if it has one.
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
    fn run(&mut self, context: Option<&mut RunContext>) {
        let (id, at) = (self.id, self.clock.now());
        let context = context.map(|run| {
            if let Some(delay) = self.body.next_in_on(self.runs) {
                run.next_in(Duration::from_nanos(delay));
            }
            (run.index(), run.deadline())
        });
        self.reports.send(Run { id, at, context }).unwrap();
        self.runs += 1;
        if self.body.panics_on(self.runs - 1) {
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new(()));
        }
    }

    fn run_routine(&mut self, routine: Routine, context: &mut RunContext) -> ControlFlow<()> {
        self.run(Some(context));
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

impl Control {
    fn id(&self) -> Option<TaskId> {
        match self {
            Control::Task(task) => Some(task.id()),
            Control::Timer(timer) => Some(timer.id()),
            Control::DroppedTimer => None,
        }
    }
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
    handles: Vec<(Handle, Profile)>,
    scopes: Vec<Watched>,
    rooms: Vec<Room>,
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
            handles: vec![(sim.handle(), Profile::default())],
            scopes: vec![Watched::new(&sim, None)],
            rooms: Vec::new(),
            sim,
            model: Model::new(settings),
            subjects: Vec::new(),
            reporter,
            reports,
        }
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Submit(via, count, body, when) => {
                let (via, deadline) = (via.index(self.handles.len()), self.resolve(when));
                (0..count).for_each(|_| self.submit(via, body, deadline));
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
                // The clock stands still until nothing is due, so no other task can become too late.
                for id in self.model.too_late() {
                    self.model.expire(id);
                }
                assert_eq!(runs, self.replay_runs());
                self.model.finish_advance(target);
            }
            Op::Stall(when) => {
                let target = self.clock_target(when);
                self.sim
                    .stall(Duration::from_nanos(target - self.model.now));
                self.model.now = target;
            }
            Op::Step => self.step(),
            Op::NextDeadline => {
                let next = self.sim.next_deadline();
                self.assert_same_deadline(next, self.model.next_deadline());
            }
            Op::Lag => {
                let (lag, expected) = (self.sim.lag().as_nanos() as Nanos, self.model.lag());
                assert!(expected.contains(&lag), "a lag of {lag}, not {expected:?}");
            }
            Op::List(scope) => self.compare_snapshots(scope.index(self.scopes.len())),
            Op::Derive(via, setting) => self.derive(via.index(self.handles.len()), setting),
            Op::Reserve(via) => self.reserve(via.index(self.handles.len())),
            Op::UseRoom(..) | Op::GiveUp(_) if self.rooms.is_empty() => {}
            Op::UseRoom(claim, body, when) => {
                self.use_room(claim.index(self.rooms.len()), body, self.resolve(when));
            }
            Op::GiveUp(claim) => self.give_up(claim.index(self.rooms.len())),
            Op::Shutdown(scope) => self.shutdown(scope.index(self.scopes.len())),
            Op::ShutdownNow(scope) => self.shutdown_now(scope.index(self.scopes.len())),
            Op::DropGroup(scope) => self.drop_group(scope.index(self.scopes.len())),
        }
        assert_eq!(self.replay_runs(), 0, "{op:?} ran a task");
    }

    /// A step runs one task, or finds that one is too late. It may shed more for those who await room.
    fn step(&mut self) {
        // Those that are shed do not keep the clock from moving.
        let too_late = self.model.too_late();
        let mut in_time = (self.model.waiting.iter()).filter(|entry| !too_late.contains(&entry.id));
        if in_time
            .next()
            .is_some_and(|entry| (HORIZON + 1..NEVER).contains(&entry.deadline))
        {
            return;
        }
        let (may_shed, had_next) = (
            !self.model.claims.is_empty(),
            self.model.next_deadline().is_some(),
        );
        let has_stepped = self.sim.step();
        let shed = self.replay_shedding();
        let mut done = self.replay_runs();
        if done == 0 && !self.model.too_late().is_empty() {
            let listed = self.sim.tasks();
            let has_lost_run = |&id: &Id| {
                let deadline = self.instant(self.model.entry(id).given);
                let before = (self.subjects[id].control.id(), deadline);
                !(listed.iter()).any(|task| (Some(task.id()), task.deadline()) == before)
            };
            let lost = self.model.too_late().into_iter().find(has_lost_run);
            done += usize::from(lost.inspect(|&id| self.model.expire(id)).is_some());
        }
        if may_shed && shed > 0 {
            assert!(done <= usize::from(has_stepped));
            assert!(has_stepped || self.model.next_deadline().is_none());
        } else {
            assert_eq!(
                (has_stepped, shed + done),
                (had_next, usize::from(had_next))
            );
        }
    }

    /// Tells the model of the one-shots that have ended for being too late, and counts them.
    fn replay_shedding(&mut self) -> usize {
        let mut shed = self.model.too_late();
        shed.retain(|&id| {
            self.model.tasks[id].body.is_one_shot() && self.subjects[id].closure.strong_count() == 0
        });
        shed.iter().for_each(|&id| self.model.expire(id));
        self.model.serve_line();
        shed.len()
    }

    /// The state of the next task's closure, and a way to tell whether that is alive.
    fn reporter(&self, body: Body) -> (Reporter, Weak<()>) {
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
        (reporter, closure)
    }

    fn submit(&mut self, via: usize, body: Body, deadline: Nanos) {
        let ((reporter, closure), (handle, profile)) = (self.reporter(body), &self.handles[via]);
        let deadline = self.defined_deadline(body, deadline);
        let control = self.submit_for_real(handle, reporter, deadline);
        let profile = *profile;
        if self.model.is_full(profile.scope) {
            self.replay_shedding();
            self.model.assert_shed(profile.scope);
        }
        if self.model.needs_room(profile.scope) {
            let was_dropped = |&id: &Id| {
                self.model.tasks[id].is_live() && self.subjects[id].closure.strong_count() == 0
            };
            let victim = (0..self.subjects.len()).find(was_dropped);
            self.model.make_room(victim, profile.priority);
        }
        self.admit(control, closure, profile, body, deadline);
    }

    /// Tells the model of a submission, whose real outcome was `control`.
    fn admit(
        &mut self,
        control: Result<Control, RejectReason>,
        closure: Weak<()>,
        profile: Profile,
        body: Body,
        deadline: Nanos,
    ) {
        let expected = self.model.submit(profile, body, deadline, control.is_ok());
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
        handle: &Handle,
        mut task: Reporter,
        deadline: Nanos,
    ) -> Result<Control, RejectReason> {
        let instant = self.instant(deadline);
        Ok(match task.body {
            body if self.model.is_immediate(body, deadline) => {
                Control::Task(handle.submit(move || task.run(None))?)
            }
            Body::OneShot { .. } => {
                Control::Task(handle.schedule_at(instant, move || task.run(None))?)
            }
            Body::Timer { next_in: None } => Control::Timer(handle.timer(move || task.run(None))?),
            Body::Timer { .. } => {
                Control::Timer(handle.timer_with(move |run| task.run(Some(run)))?)
            }
            Body::Periodic(routine) => {
                let period = Duration::from_nanos(routine.period);
                let repeat = match routine.rhythm {
                    Rhythm::FixedRate(policy) => Repeat::fixed_rate(period).missed_runs(policy),
                    Rhythm::FixedDelay => Repeat::fixed_delay(period),
                };
                let repeat = repeat.starting_at(instant);
                let repeat = repeat.continue_after_panic(routine.continue_after_panic);
                let repeat = (routine.run_after_shutdown)
                    .map_or(repeat, |keep| repeat.run_after_shutdown(keep));
                let body = move |run: &mut RunContext| task.run_routine(routine, run);
                Control::Task(handle.schedule_loop(repeat, body)?)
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
            Control::Task(task) if self.model.defines_move_to(id, deadline) => {
                task.reschedule_at(self.instant(deadline))
            }
            Control::Timer(timer)
                if self.model.defines_move_to(id, deadline) || !self.model.tasks[id].is_live() =>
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

    /// Tells the model of the runs since the last call, and counts them.
    fn replay_runs(&mut self) -> usize {
        let runs = Vec::from_iter(self.reports.try_iter());
        for &Run { id, at, context } in &runs {
            self.model.expire(id);
            if let Some((index, deadline)) = context {
                assert_eq!(index, self.model.tasks[id].runs);
                assert_eq!(self.time(deadline), self.model.entry(id).given);
            }
            self.model.run(id, self.time(at));
        }
        runs.len()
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
