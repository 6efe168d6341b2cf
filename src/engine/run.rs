//! Runs a task that has left the run queue, and then rearms or ends it.

use std::mem;
use std::time::Duration;

use super::counts::Event;
use super::hooks::{self, TaskInfo};
use super::shutdown::Verdict;
use super::{Engine, Entry, Notify, Phase, Profile, Role, RunGuard, RunSlot, TaskRef, enter};
use crate::clock::Nanos;
use crate::repeat::Run;
use crate::task::{AfterStart, Called, Ending, Kind, Stop, TaskStatus};
use crate::util::sync::lock;
use crate::util::unwind::{Payload, catch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunnerKind {
    /// A pool's worker. It looks at the time of the next poll after each task, so it does not tell
    /// the host when it has made that earlier.
    Worker,
    /// The caller of a `Driver`, or a submitter.
    Caller,
    /// The caller of a `Simulation`, which gets a task's panic if there is no `on_panic`.
    Simulation,
}

pub(crate) enum Ran {
    /// The task had been cancelled, or moved to later.
    No,
    /// It would have started too late.
    Expired,
    Yes,
    /// Only for [`RunnerKind::Simulation`].
    Panicking(Payload),
}

/// What came of calling a task. `None` is a run that was skipped.
type Outcome = Option<Result<Called, Payload>>;

/// One thread's way to run tasks.
#[derive(Clone, Copy)]
pub(crate) struct Runner<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) slot: &'a RunSlot,
    pub(crate) kind: RunnerKind,
}

impl Runner<'_> {
    /// Runs a task that was never queued, on the thread that submitted it.
    #[cold]
    pub(super) fn run_on_caller(engine: &Engine, entry: Entry) {
        let slot = engine.register_runner();
        let runner = Runner {
            engine,
            slot: &slot,
            kind: RunnerKind::Caller,
        };
        runner.run(entry, engine.clock.now());
        engine.unregister_runner(&slot);
    }

    /// Runs the task if it is due. `now` was read just before the entry was popped.
    #[inline]
    pub(crate) fn run(self, entry: Entry, mut now: Nanos) -> Ran {
        let engine = self.engine;
        engine.count_dequeued(&entry);
        let limit = Profile::of(&entry).max_lateness;
        let (guard, deadline) = loop {
            let expiry = limit.filter(|_| entry.kind() == Kind::Once);
            match entry.start(now, expiry.map_or(Nanos::ZERO, |limit| now.before(limit))) {
                AfterStart::Run(guard, deadline) => break (guard, deadline),
                AfterStart::Expired(guard) => return self.expire(guard),
                AfterStart::NotDue(deadline) => {
                    now = engine.clock.now();
                    if deadline <= now {
                        continue;
                    }
                }
                AfterStart::Cancelled => {}
            }
            self.notify(engine.reinsert(entry));
            return Ran::No;
        };
        let run = Run {
            deadline,
            started: now,
        };
        let (ran, rearmed) = enter(engine, Role::Run(&entry), || match entry.kind().recurs() {
            true => self.run_recurring(guard, run, limit),
            false => (self.run_once(guard, run), None),
        });
        match rearmed {
            Some(ended) => self.requeue(entry, ended),
            None => engine.leave(engine.scopes_of(&entry), Some(&entry)),
        }
        ran
    }

    fn notify(self, notify: Notify) {
        if self.kind != RunnerKind::Worker {
            self.engine.notify(notify);
        }
    }

    /// Sends a task that goes on to the end of the run queue if it is due, and otherwise to the wheel.
    fn requeue(self, entry: Entry, now: Nanos) {
        match entry.state().deadline() {
            Some(deadline) if deadline <= now => {
                let task = TaskRef::clone(&entry);
                self.engine.enqueue(entry, Some(&task), now);
            }
            _ => self.notify(self.engine.reinsert(entry)),
        }
    }

    #[cold]
    fn expire(self, guard: RunGuard<'_>) -> Ran {
        let scopes = self.engine.scopes_of(guard.task());
        scopes.count(Event::Expired);
        self.engine
            .record_cancel(scopes, guard.task(), Ending::Expired);
        self.engine.clean_up(scopes, guard);
        Ran::Expired
    }

    #[inline]
    fn return_unit(self, task: &TaskRef) {
        if let Some(shard) = task.charged_to() {
            (self.engine.scopes_of(task)).for_each(move |scope| scope.counts.return_unit(shard));
        }
    }

    #[inline]
    fn run_once(self, mut guard: RunGuard<'_>, run: Run) -> Ran {
        self.return_unit(guard.task());
        self.engine.offer_room(self.engine.scopes_of(guard.task()));
        let (outcome, ran) = self.call(&mut guard, run);
        self.end(guard, outcome);
        ran
    }

    /// Also returns the time at which the run ended, if the task waits again.
    fn run_recurring(
        self,
        mut guard: RunGuard<'_>,
        run: Run,
        limit: Option<Duration>,
    ) -> (Ran, Option<Nanos>) {
        let (engine, task) = (self.engine, guard.task());
        let scopes = engine.scopes_of(task);
        let is_shut_down = || scopes.phase() != Phase::Running;
        let exceeded = limit.filter(|&limit| run.deadline < run.started.before(limit));
        let (mut outcome, mut ran, mut ended) = (None, Ran::No, run.started);
        let next = if is_shut_down()
            && engine.verdict_on(task, run.deadline, run.started) == Verdict::Cancel
        {
            None
        } else if let Some(limit) = exceeded {
            let lost = guard.with_body(|body| body.lose(run, limit));
            scopes.for_each(|scope| scope.counts.count_many(Event::Expired, lost.runs));
            ran = Ran::Expired;
            Some(lost.next)
        } else {
            (outcome, ran) = self.call(&mut guard, run);
            ended = engine.clock.now();
            let goes_on = match &outcome {
                None => true,
                Some(Ok(called)) => *called == Called::Again,
                Some(Err(_)) => guard.with_body(|body| body.survives_panic()),
            };
            goes_on.then(
                || match guard.with_body(|body| body.next_deadline(run, ended)) {
                    // After a shutdown a `Timer` cannot be armed, even by itself.
                    _ if task.kind() == Kind::Timer && is_shut_down() => Nanos::UNARMED,
                    next => next,
                },
            )
        };
        if let Some(next) = next {
            outcome = None;
            match guard.rearm(next) {
                Ok(()) => return (ran, Some(ended)),
                Err(cancelled) => guard = cancelled,
            }
        } else if guard.close() == Stop::Requested {
            outcome = None;
        }
        self.return_unit(task);
        self.end(guard, outcome);
        (ran, None)
    }

    /// Calls the task through its hooks, and counts the run.
    #[inline]
    fn call(self, guard: &mut RunGuard<'_>, run: Run) -> (Outcome, Ran) {
        let (engine, task) = (self.engine, guard.task());
        let (scopes, hooks) = (engine.scopes_of(task), &engine.hooks);
        let info = || TaskInfo::new(task, run, engine.clock.origin);
        scopes.count(Event::RunStarted);
        engine.begin_run(self.slot, task, run);
        let mut outcome = None;
        let mut call =
            || match outcome.insert(catch(|| guard.with_body(|body| body.call(task.id(), run)))) {
                Ok(_) => TaskStatus::Completed,
                Err(_) => TaskStatus::Panicked,
            };
        if hooks.around_task.is_set() {
            let (info, call) = (info(), &mut call);
            (hooks.around_task).with(|around| around(hooks::Task { info, call }));
        } else {
            call();
        }
        let (event, ran) = match &mut outcome {
            None => (Event::RunSkipped, Ran::Yes),
            Some(Ok(_)) => (Event::Completed, Ran::Yes),
            Some(Err(payload)) => (Event::Panicked, self.report(&info(), payload)),
        };
        self.slot.end_run(task);
        scopes.count(event);
        (outcome, ran)
    }

    #[cold]
    fn report(self, info: &TaskInfo, payload: &mut Payload) -> Ran {
        let reported = (self.engine.hooks.on_panic).with(|hook| hook(info, payload.get()));
        if reported.is_none() && self.kind == RunnerKind::Simulation {
            return Ran::Panicking(mem::replace(payload, payload.imitate()));
        }
        Ran::Yes
    }

    /// Ends a task after its last run. With no outcome, it ends as cancelled.
    #[inline]
    fn end(self, guard: RunGuard<'_>, outcome: Outcome) {
        let task = guard.task();
        let ending = match outcome {
            Some(Ok(_)) => {
                guard.publish_output();
                Ending::Completed
            }
            Some(Err(payload)) => {
                guard.clear();
                *lock(&task.trailer().panic) = Some(payload);
                Ending::Panicked
            }
            None => {
                guard.clear();
                self.engine.scopes_of(task).count(Event::Cancelled);
                Ending::Cancelled
            }
        };
        task.state().end(ending);
    }
}

impl Engine {
    /// Wakes an async timer that has left the run queue, and returns whether it was still due.
    pub(crate) fn wake_sleep(&self, entry: Entry, now: Nanos) -> bool {
        let AfterStart::Run(guard, _) = entry.start(now, Nanos::ZERO) else {
            self.notify(self.reinsert(entry));
            return false;
        };
        let scopes = self.scopes_of(&entry);
        scopes.count(Event::SleepEnded);
        entry.state().end(Ending::Completed);
        self.clean_up(scopes, guard);
        true
    }

    /// For a pool's thread: wakes the async timers that have been released.
    pub(crate) fn wake_sleeps(&self) {
        // Only a poll adds to them, and each poll is followed by a call of this.
        let now = self.clock.now();
        while let Some(entry) = self.queue.pop(super::queue::Lane::Wakers) {
            let now = if entry.state().deadline() > Some(now) {
                self.clock.now()
            } else {
                now
            };
            self.wake_sleep(entry, now);
        }
    }
}
