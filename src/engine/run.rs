//! Runs a task that has left the run queue, and then rearms or ends it.

use std::mem;

use super::counts::Event;
use super::hooks::{self, TaskInfo};
use super::shutdown::Verdict;
use super::{
    Engine, Entry, Notify, Phase, Profile, Role, RunGuard, RunSlot, Scopes, TaskRef, enter,
};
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

/// What came of calling a task.
enum Outcome {
    /// The run did not happen, or does not count. A task that ends so is cancelled.
    Skipped,
    Returned(Called),
    Panicked(Payload),
}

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
        let (engine, profile) = (self.engine, Profile::of(&entry));
        engine.count_dequeued(&entry);
        let (guard, deadline) = loop {
            let expiry = (profile.max_lateness).filter(|_| entry.kind() == Kind::Once);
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
        let running = Running {
            runner: self,
            task: &entry,
            profile,
            scopes: engine.scopes(profile.group.as_deref()),
            run: Run {
                deadline,
                started: now,
            },
        };
        let (ran, rearmed) = enter(engine, Role::Run(&entry), || match entry.kind().recurs() {
            true => running.run_recurring(guard),
            false => (running.run_once(guard), None),
        });
        match rearmed {
            Some(ended) => self.requeue(entry, ended),
            None => engine.leave(running.scopes, Some(&entry)),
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
}

/// A run that has started.
#[derive(Clone, Copy)]
struct Running<'a> {
    runner: Runner<'a>,
    task: &'a TaskRef,
    profile: &'a Profile,
    scopes: Scopes<'a>,
    run: Run,
}

impl Running<'_> {
    #[inline(always)]
    fn run_once(self, mut guard: RunGuard<'_>) -> Ran {
        let unit = self.task.charged_to();
        (self.scopes).for_each(move |scope| scope.counts.start_run(unit));
        self.runner.engine.offer_room(self.scopes);
        let (outcome, ran) = self.call(&mut guard);
        self.end(guard, outcome);
        ran
    }

    /// Also returns the time at which the run ended, if the task waits again.
    #[inline(never)]
    fn run_recurring(self, mut guard: RunGuard<'_>) -> (Ran, Option<Nanos>) {
        let (engine, task, scopes, run) = (self.runner.engine, self.task, self.scopes, self.run);
        let is_shut_down = || scopes.phase() != Phase::Running;
        let limit = self.profile.max_lateness;
        let exceeded = limit.filter(|&limit| run.deadline < run.started.before(limit));
        let (mut outcome, mut ran, mut ended) = (Outcome::Skipped, Ran::No, run.started);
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
            scopes.count(Event::RunStarted);
            (outcome, ran) = self.call(&mut guard);
            ended = engine.clock.now();
            let goes_on = match &outcome {
                Outcome::Skipped => true,
                Outcome::Returned(called) => *called == Called::Again,
                Outcome::Panicked(_) => guard.with_body(|body| body.survives_panic()),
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
            outcome = Outcome::Skipped;
            match guard.rearm(next) {
                Ok(()) => return (ran, Some(ended)),
                Err(cancelled) => guard = cancelled,
            }
        } else if guard.close() == Stop::Requested {
            outcome = Outcome::Skipped;
        }
        if let Some(shard) = task.charged_to() {
            scopes.for_each(move |scope| scope.counts.return_unit(shard));
        }
        self.end(guard, outcome);
        (ran, None)
    }

    /// Calls the task through its hooks, and counts the end of the run.
    #[inline(always)]
    fn call(self, guard: &mut RunGuard<'_>) -> (Outcome, Ran) {
        let Runner { engine, slot, .. } = self.runner;
        slot.begin(self.task.id(), self.run, self.profile);
        engine.watch_for_stall(self.run.started);
        let mut outcome = match engine.hooks.around_task.is_set() {
            true => self.call_through_hook(guard),
            false => self.call_body(guard),
        };
        let (event, ran) = match &mut outcome {
            Outcome::Skipped => (Event::RunSkipped, Ran::Yes),
            Outcome::Returned(_) => (Event::Completed, Ran::Yes),
            Outcome::Panicked(payload) => (Event::Panicked, self.report(payload)),
        };
        slot.end(self.profile);
        self.scopes.count(event);
        (outcome, ran)
    }

    #[inline(always)]
    fn call_body(self, guard: &mut RunGuard<'_>) -> Outcome {
        catch(|| guard.call(self.run)).map_or_else(Outcome::Panicked, Outcome::Returned)
    }

    #[inline(never)]
    fn call_through_hook(self, guard: &mut RunGuard<'_>) -> Outcome {
        let (info, mut outcome) = (self.info(), Outcome::Skipped);
        let call = &mut || {
            outcome = self.call_body(guard);
            match outcome {
                Outcome::Panicked(_) => TaskStatus::Panicked,
                _ => TaskStatus::Completed,
            }
        };
        (self.runner.engine.hooks.around_task).with(|around| around(hooks::Task { info, call }));
        outcome
    }

    fn info(self) -> TaskInfo {
        TaskInfo::new(self.task, self.run, self.runner.engine.clock.origin)
    }

    #[cold]
    fn report(self, payload: &mut Payload) -> Ran {
        let on_panic = &self.runner.engine.hooks.on_panic;
        let reported = on_panic.with(|hook| hook(&self.info(), payload.get()));
        if reported.is_none() && self.runner.kind == RunnerKind::Simulation {
            return Ran::Panicking(mem::replace(payload, payload.imitate()));
        }
        Ran::Yes
    }

    /// Ends a task after its last run.
    #[inline(always)]
    fn end(self, guard: RunGuard<'_>, outcome: Outcome) {
        let ending = match outcome {
            Outcome::Returned(_) => {
                guard.publish_output();
                Ending::Completed
            }
            Outcome::Panicked(payload) => {
                guard.clear();
                *lock(&self.task.trailer().panic) = Some(payload);
                Ending::Panicked
            }
            Outcome::Skipped => {
                guard.clear();
                self.scopes.count(Event::Cancelled);
                Ending::Cancelled
            }
        };
        self.task.state().end(ending);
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
