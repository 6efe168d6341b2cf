//! Runs a task that has left the workers' queue, and then rearms or ends it.

use std::mem;

use super::context::is_reserved_worker;
use super::turns::Slots;
use super::{
    Engine, Entry, Profile, Role, RunGuard, Scopes, Step, TaskRef, enter, gate_of, profile_of,
};
use crate::clock::Nanos;
use crate::observe::{Recorder, Task, TaskInfo};
use crate::queue::{Access, LaneId, Priority};
use crate::repeat::{Plan, Run, RunContext, Shed};
use crate::scope::{Event, Phase};
use crate::task::{AfterStart, Ending, Stop, TaskStatus};
use crate::util::sync::lock;
use crate::util::unwind::{Payload, catch};
use crate::wheel::Notify;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunnerKind {
    /// One of a pool's workers. If it makes the next poll of a wheel that it watches earlier, it tells
    /// the host only before it runs something else. If it goes to sleep instead, it sees to that poll itself.
    Worker,
    /// The caller of a `Driver`, a submitter, or the timer thread, which may leave a poll to a watcher.
    Caller,
    /// The caller of a `Simulation`, which gets a task's panic if there is no `on_panic`.
    Simulation,
}

/// What a thread needs to run tasks.
pub(crate) struct Runner {
    recorder: Recorder,
    kind: RunnerKind,
    unsent: Notify,
    /// When the last step's run ended, if that is known and none of a user's code has run since.
    ended: Option<Nanos>,
    /// When it began to meet periodic tasks at a gate that had lost their runs, if it has run none since.
    losing_since: Option<Nanos>,
    /// The lane of its last pop, unless that found nothing. A worker pops there again with no look at the
    /// lane's tail, which would take that cache line from the threads that push.
    pub(super) busy_lane: Option<LaneId>,
    /// A run that follows lost ones waits for another step if it is due after this.
    pub(crate) horizon: Nanos,
}

impl Runner {
    /// The time for the next step. After a periodic run it needs no read of the clock.
    #[inline]
    pub(crate) fn now(&mut self, engine: &Engine) -> Nanos {
        self.ended.take().unwrap_or_else(|| engine.clock.now())
    }

    #[inline]
    pub(super) fn note_pop(&mut self, from: Option<LaneId>) {
        self.busy_lane = from.filter(|_| self.kind == RunnerKind::Worker);
    }

    /// A lost run does not use up its group's turn, unless the task was queued after the losses began.
    /// Otherwise tasks that are late for every run could keep the turn for ever.
    #[inline(never)]
    fn free(&mut self, slots: Slots<'_>, step: &Step, now: Nanos) {
        match *step {
            Step::LostRun(since) if since <= *self.losing_since.get_or_insert(now) => {
                slots.keep_turn()
            }
            _ => self.losing_since = None,
        }
    }
}

/// What came of calling a task.
enum Outcome {
    /// The run did not happen, or does not count. A task that ends so is cancelled.
    Skipped,
    Returned,
    Panicked(Payload),
}

impl Engine {
    pub(crate) fn register_runner(&self, kind: RunnerKind) -> Runner {
        Runner {
            recorder: self.runs.register(),
            kind,
            unsent: Notify::Nobody,
            ended: None,
            losing_since: None,
            busy_lane: None,
            horizon: Nanos::NEVER,
        }
    }

    pub(crate) fn unregister_runner(&self, runner: Runner) {
        self.runs.unregister(&runner.recorder);
    }

    /// Runs a task that was never queued, on the thread that submitted it.
    #[cold]
    pub(super) fn run_on_caller(&self, entry: Entry) {
        (self.scopes_of(&entry).group).inspect(|group| group.add_member(&entry));
        let (mut runner, now) = (self.register_runner(RunnerKind::Caller), self.clock.now());
        let task = TaskRef::clone(&entry);
        self.run(&mut runner, entry, now, now);
        self.unregister_runner(runner);
        // The task has not run if its group was stopped, and that stop may have missed it.
        self.apply_shutdown(&task);
    }

    /// Runs the task if it is due. `now` was read just before the entry was popped. If the task has
    /// a gate, the caller has taken its slots, and this frees them.
    #[inline]
    pub(super) fn run(
        &self,
        runner: &mut Runner,
        entry: Entry,
        since: Nanos,
        mut now: Nanos,
    ) -> Step {
        self.notify(mem::replace(&mut runner.unsent, Notify::Nobody));
        let (profile, kind) = (profile_of(&entry), entry.kind());
        let scopes = self.scopes(profile.group.as_deref());
        let slots = gate_of(&entry).map(|gate| self.slots(gate));
        if scopes.group.is_some() && kind.needs_worker && scopes.phase() >= Phase::Stopped {
            // Dropping the entry leaves the task pending. The thread that is stopping the group finds
            // the task among the members and hands it back, or else its submitter cancels it.
            return Step::Again;
        }
        let (guard, deadline) = loop {
            let limit = profile.max_lateness().filter(|_| kind.is_one_shot);
            match entry.start(now, limit.map_or(Nanos::ZERO, |limit| now.before(limit))) {
                AfterStart::Run(guard, deadline) => break (guard, deadline),
                AfterStart::Expired(guard) => {
                    self.record_expiry(&entry);
                    slots.into_iter().for_each(Slots::keep_turn);
                    self.clean_up(scopes, guard);
                    return Step::Expired;
                }
                AfterStart::NotDue(deadline) => {
                    now = self.clock.now();
                    if deadline <= now {
                        continue;
                    }
                }
                AfterStart::Cancelled => {}
            }
            self.reinsert_by(runner, entry);
            return Step::Again;
        };
        if !kind.needs_worker {
            scopes.count(Event::SleepEnded);
            entry.state().end(Ending::Completed);
            self.clean_up(scopes, guard);
            return Step::Woke;
        }
        let started = now;
        let mut running = Running {
            engine: self,
            runner,
            task: &entry,
            profile,
            scopes,
            run: Run { deadline, started },
            end: None,
            step: Step::Again,
        };
        let rearmed = enter(self, Role::Run(&entry), || match kind.recurs() {
            true => running.run_recurring(guard, Run { deadline, started }, since),
            false => running.run_once(guard),
        });
        let step = running.step;
        if let Some(slots) = slots {
            runner.free(slots, &step, now);
        }
        match rearmed {
            Some(ended) => self.requeue(runner, entry, ended),
            None if kind.is_one_shot && entry.is_unique() && scopes.group.is_none() => {
                self.leave_unwatched();
            }
            None => self.leave(scopes, Some(&entry)),
        }
        step
    }

    fn reinsert_by(&self, runner: &mut Runner, entry: Entry) {
        let is_own_wheel = self.settings.urgent_access == Access::Shared
            || (profile_of(&entry).label.priority == Priority::High) == is_reserved_worker();
        let notify = self.reinsert(entry);
        match runner.kind {
            RunnerKind::Worker if is_own_wheel => runner.unsent = runner.unsent.or(notify),
            _ => self.notify(notify),
        }
    }

    /// Sends a task that goes on to the end of the workers' queue if it is due, or else to the wheel.
    fn requeue(&self, runner: &mut Runner, entry: Entry, now: Nanos) {
        let phase = self.scopes_of(&entry).phase();
        match entry.state().deadline() {
            Some(deadline) if deadline <= now => {
                let task = TaskRef::clone(&entry);
                self.enqueue(entry, now);
                self.apply_shutdown(&task);
            }
            _ => self.reinsert_by(runner, entry),
        }
        // A shutdown may have had a closure dropped.
        runner.ended = (phase == Phase::Running).then_some(now);
    }

    #[cold]
    pub(super) fn record_expiry(&self, task: &TaskRef) {
        let scopes = self.scopes_of(task);
        scopes.count(Event::Expired);
        self.record_cancel(scopes, task, Ending::Expired);
    }
}

/// A run that has started.
struct Running<'a> {
    engine: &'a Engine,
    runner: &'a mut Runner,
    task: &'a TaskRef,
    profile: &'a Profile,
    scopes: Scopes<'a>,
    run: Run,
    /// What will count the end of the run, once the closure has been called.
    end: Option<Event>,
    step: Step,
}

impl Running<'_> {
    #[inline(always)]
    fn run_once(&mut self, mut guard: RunGuard<'_>) -> Option<Nanos> {
        let unit = self.task.charged_to();
        (self.scopes).for_each(move |scope| scope.counts.start_run(unit));
        self.engine.offer_room(self.scopes);
        let context = &mut RunContext::new(self.engine.clock.origin, self.run);
        let outcome = self.call(&mut guard, context);
        self.end_task(guard, outcome)
    }

    /// Returns the time at which the run ended, if the task waits again. `run` is `self.run`, passed in
    /// registers: to copy it from where it was just written stalls the core.
    #[inline(never)]
    fn run_recurring(
        &mut self,
        mut guard: RunGuard<'_>,
        mut run: Run,
        since: Nanos,
    ) -> Option<Nanos> {
        let (engine, task, scopes) = (self.engine, self.task, self.scopes);
        if !engine.keeps(task, scopes.phase(), run.deadline, run.started) {
            return self.end_recurring(guard, Outcome::Skipped);
        }
        let limit = self.profile.max_lateness();
        if let Some(limit) = limit.filter(|&limit| run.deadline < run.started.before(limit)) {
            let Shed { lost, next } =
                (guard.with_plan(|plan| plan.shed(run, limit))).unwrap_or(Shed::TIMER);
            scopes.for_each(|scope| scope.counts.count_many(Event::Expired, lost));
            if next > run.started.min(self.runner.horizon) {
                self.step = Step::LostRun(since);
                return self.rearm(guard, next, engine.clock.now());
            }
            // Now, since after another wait in the queue this run might be too late as well.
            run.deadline = next;
            self.run = run;
        }
        scopes.count(Event::RunStarted);
        let context = &mut RunContext::new(engine.clock.origin, run);
        let outcome = self.call(&mut guard, context);
        let (ended, has_panicked) = (engine.clock.now(), matches!(outcome, Outcome::Panicked(_)));
        let chosen = context.chosen_next(ended);
        let advance = |plan: &mut Plan| {
            let goes_on = !has_panicked || plan.continues_after_panic;
            goes_on.then(|| plan.advance(run, ended, chosen))
        };
        let next = match task.kind().is_timer {
            // After a shutdown a `Timer` cannot be armed, even by itself.
            true if has_panicked || scopes.phase() != Phase::Running => Some(Nanos::UNARMED),
            true => chosen.or(Some(Nanos::UNARMED)),
            false => guard.with_plan(advance).flatten(),
        };
        let Some(next) = next.filter(|_| !task.state().is_stopping()) else {
            return self.end_recurring(guard, outcome);
        };
        drop(outcome);
        self.end_run();
        self.rearm(guard, next, ended)
    }

    fn rearm(&mut self, guard: RunGuard<'_>, next: Nanos, ended: Nanos) -> Option<Nanos> {
        match guard.rearm(next) {
            Ok(()) => Some(ended),
            Err(cancelled) => self.end_recurring(cancelled, Outcome::Skipped),
        }
    }

    /// Calls the task through its hooks.
    #[inline(always)]
    fn call(&mut self, guard: &mut RunGuard<'_>, context: &mut RunContext) -> Outcome {
        let engine = self.engine;
        (self.runner.recorder).begin(self.task.id(), self.run, &self.profile.label);
        if engine.runs.watch_for_stall(self.run.started) == Notify::Host {
            engine.host.wake_timer_thread();
        }
        let mut outcome = match engine.hooks.around_task.is_set() {
            true => self.call_through_hook(guard, context),
            false => call_body(guard, context),
        };
        (self.end, self.step) = match &mut outcome {
            Outcome::Skipped => (Some(Event::RunSkipped), Step::Ran),
            Outcome::Returned => (Some(Event::Completed), Step::Ran),
            Outcome::Panicked(payload) => (Some(Event::Panicked), self.report(payload)),
        };
        outcome
    }

    #[inline(never)]
    fn call_through_hook(&self, guard: &mut RunGuard<'_>, context: &mut RunContext) -> Outcome {
        let (info, mut outcome) = (self.info(), Outcome::Skipped);
        let call = &mut || {
            outcome = call_body(guard, context);
            match outcome {
                Outcome::Panicked(_) => TaskStatus::Panicked,
                _ => TaskStatus::Completed,
            }
        };
        (self.engine.hooks.around_task).with(|around| around(Task { info, call }));
        outcome
    }

    fn info(&self) -> TaskInfo {
        TaskInfo::new(
            self.task,
            self.profile.label,
            self.run,
            self.engine.clock.origin,
        )
    }

    #[cold]
    fn report(&self, payload: &mut Payload) -> Step {
        let reported = (self.engine.hooks.on_panic).with(|hook| hook(&self.info(), payload.get()));
        if reported.is_none() && self.runner.kind == RunnerKind::Simulation {
            return Step::Panicking(mem::replace(payload, payload.imitate()));
        }
        Step::Ran
    }

    #[inline(always)]
    fn end_run(&mut self) {
        if let Some(event) = self.end.take() {
            self.runner.recorder.end();
            self.scopes.count(event);
        }
    }

    fn end_recurring(&mut self, guard: RunGuard<'_>, mut outcome: Outcome) -> Option<Nanos> {
        if guard.close() == Stop::Requested {
            outcome = Outcome::Skipped;
        }
        (self.task.charged_to()).inspect(|&shard| self.scopes.return_unit(shard));
        self.end_task(guard, outcome)
    }

    /// Ends a task, and its last run if one is in progress. The destructors belong to that run, so a
    /// thread that is stuck in one is reported.
    #[inline(always)]
    fn end_task(&mut self, guard: RunGuard<'_>, outcome: Outcome) -> Option<Nanos> {
        let ending = match outcome {
            Outcome::Returned => {
                guard.publish_output();
                Ending::Completed
            }
            Outcome::Panicked(payload) => {
                guard.clear();
                match self.task.has_join_handle() {
                    true => *lock(&self.task.trailer().panic) = Some(payload),
                    false => drop(payload),
                }
                Ending::Panicked
            }
            Outcome::Skipped => {
                guard.clear();
                self.scopes.count(Event::Cancelled);
                Ending::Cancelled
            }
        };
        self.end_run();
        self.task.state().end(ending);
        None
    }
}

#[inline(always)]
fn call_body(guard: &mut RunGuard<'_>, context: &mut RunContext) -> Outcome {
    catch(|| guard.call(context)).map_or_else(Outcome::Panicked, |()| Outcome::Returned)
}
