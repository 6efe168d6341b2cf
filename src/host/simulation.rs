//! The host with a virtual clock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem, panic};

use super::{Builder, VirtualClock, owns_handle};
use crate::clock::Nanos;
use crate::engine::{Engine, Host, Role, Runner, RunnerKind, Step, Wanted, enter};
use crate::handle::Handle;
use crate::util::sync::AtomicBool;

/// After so many steps that cannot have helped its future, `block_on` gives up. That is 11 days of a
/// heartbeat each second. The unit tests have a shorter limit, to be quick.
const MOST_FUTILE_STEPS: u32 = if cfg!(test) { 1_000 } else { 1_000_000 };

/// A simulation never sleeps, so it has nothing to be told.
pub(super) struct Manual;

impl Host for Manual {}

/// A scheduler for tests: no threads, and a clock that moves only when it is told to.
///
/// It uses the same wheel as a [`Scheduler`](crate::Scheduler), and runs tasks on the thread that
/// advances it. Unless it has an [`on_panic`](Builder::on_panic) hook, a task's panic goes on to
/// that caller, so the test fails. It derefs to [`Handle`], and dropping it cancels every task.
///
/// Its own methods never wait for real time to pass. It is [entered](Handle::enter) while it runs
/// tasks, wakes or polls, so code that uses [`time`](crate::time) runs on its clock there.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Simulation;
/// let mut sim = Simulation::new();
/// let day = Duration::from_secs(24 * 3600);
/// sim.schedule_at_fixed_rate(day, day, || println!("backing up"))?;
/// assert_eq!(sim.advance(day * 7), 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Simulation {
    handle: Handle,
    runner: Runner,
}

owns_handle!(Simulation);

impl Default for Simulation {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulation {
    /// A simulation with the default settings. [`Builder::build_simulation`] takes others.
    pub fn new() -> Simulation {
        (Builder::new().build_simulation()).expect("the default settings are valid")
    }

    pub(super) fn around(handle: Handle) -> Self {
        let runner = handle.engine().register_runner(RunnerKind::Simulation);
        Self { handle, runner }
    }

    /// Moves the clock on by `by`, runs what is due up to and including the new time, and returns
    /// the number of runs. Each runs with the clock at its deadline, unless that had passed.
    ///
    /// A task may [stall](VirtualClock::stall) the clock past the new time. What was due by that time
    /// still runs, what is due after it waits for the next call, and the clock does not go back.
    ///
    /// # Panics
    ///
    /// If a task does, and there is no `on_panic` hook. The clock then stays at that task.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let (clock, start) = (sim.handle(), sim.now());
    /// let ran_at = sim.schedule(Duration::from_secs(3), move || clock.now())?;
    /// assert_eq!(sim.advance(Duration::from_secs(10)), 1);
    /// assert_eq!(ran_at.join()?, start + Duration::from_secs(3));
    /// assert_eq!(sim.now(), start + Duration::from_secs(10));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn advance(&mut self, by: Duration) -> usize {
        self.run_until(self.engine().clock().now().after(by))
    }

    /// Advances to `to`, as [`advance`](Self::advance) does. The clock never goes back.
    ///
    /// # Panics
    ///
    /// As for `advance`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let deadline = sim.now() + Duration::from_secs(3);
    /// sim.schedule_at(deadline, || ())?;
    /// assert_eq!(sim.advance_to(deadline - Duration::from_nanos(1)), 0);
    /// assert_eq!(sim.advance_to(deadline), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn advance_to(&mut self, to: Instant) -> usize {
        self.run_until(self.engine().clock().origin.nanos(to))
    }

    /// Moves the clock on by `by` and runs nothing, as if every worker had been blocked.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{ops::ControlFlow, time::Duration};
    /// # use tourbillon::{Repeat, Simulation};
    /// let mut sim = Simulation::new();
    /// let each_second = Repeat::fixed_rate(Duration::from_secs(1));
    /// let lateness = sim.schedule_loop(each_second, |run| ControlFlow::Break(run.lateness()))?;
    /// sim.stall(Duration::from_secs(5));
    /// assert_eq!(sim.block_on(lateness)?, Duration::from_secs(4));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stall(&mut self, by: Duration) {
        self.clock().stall(by);
    }

    /// The clock, for a task that is to take time. See [`VirtualClock`].
    pub fn clock(&self) -> VirtualClock {
        VirtualClock {
            handle: self.handle(),
        }
    }

    /// The exact deadline of the task or async timer that is next, if one will ever be due.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// assert_eq!(sim.next_deadline(), None);
    /// sim.schedule(Duration::from_secs(3), || ())?;
    /// assert_eq!(sim.next_deadline(), Some(sim.now() + Duration::from_secs(3)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn next_deadline(&mut self) -> Option<Instant> {
        let earliest = self.engine().next_deadline()?;
        Some(self.engine().clock().origin.instant(earliest))
    }

    /// Goes to the next deadline and runs one task, or wakes the async timers that are due there.
    /// Returns false, and leaves the clock alone, if nothing will ever be due.
    ///
    /// # Panics
    ///
    /// As for [`advance`](Self::advance).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let task = sim.schedule(Duration::from_secs(3600), || ())?;
    /// assert!(sim.step());
    /// assert!(task.is_finished());
    /// assert!(!sim.step());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn step(&mut self) -> bool {
        let _entered = self.enter();
        self.step_entered()
    }

    fn step_entered(&mut self) -> bool {
        loop {
            match self.do_next(Wanted::Anything) {
                Some(Step::Woke) => {
                    while self.do_next(Wanted::LeadingWakers).is_some() {}
                    return true;
                }
                Some(_) => return true,
                None => match self.engine().next_in_wheel() {
                    Some(deadline) => self.engine().clock().skip_to(deadline),
                    None => return false,
                },
            }
        }
    }

    /// Polls `f` to its end, taking a [`step`](Self::step) whenever it waits.
    ///
    /// Between the polls of a future that wakes itself, it runs what is due and leaves the clock
    /// alone. It does not wait for a wake-up from another thread.
    ///
    /// # Panics
    ///
    /// - If `f` waits when nothing is left that could be due.
    /// - After a million steps in a row in which `f` was not woken, only periodic tasks and
    ///   [`Timer`](crate::Timer)s had a deadline, and nothing was cancelled. The message names one
    ///   of them. To wait for longer, put a timeout around `f`.
    /// - As for [`advance`](Self::advance).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let (handle, start) = (sim.handle(), sim.now());
    /// sim.block_on(async {
    ///     handle.sleep(Duration::from_secs(1)).await?;
    ///     handle.sleep(Duration::from_secs(2)).await
    /// })?;
    /// assert_eq!(sim.now() - start, Duration::from_secs(3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn block_on<Fut: IntoFuture>(&mut self, f: Fut) -> Fut::Output {
        let _entered = self.enter();
        let future = f.into_future();
        // Inside a tokio task nothing would renew the budget, and tokio's channels would stay pending.
        #[cfg(feature = "tokio")]
        let future = tokio::task::coop::unconstrained(future);
        let mut future = pin!(future);
        let woken = Arc::new(Woken::default());
        let waker = Waker::from(woken.clone());
        let mut streak = Streak::default();
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            let was_woken = if woken.take() {
                self.run_due_until(|| woken.take());
                true
            } else {
                let has_stepped = self.step_entered();
                let was_woken = woken.take();
                assert!(
                    has_stepped || was_woken,
                    "block_on would wait for ever: the future is pending, and nothing is left to run"
                );
                was_woken
            };
            match was_woken {
                true => streak.steps = 0,
                false => streak.extend(self.engine()),
            }
        }
    }

    /// Runs what is due, until `is_done`. It runs no more tasks than are due now, since one that
    /// submits itself again would never let it return.
    fn run_due_until(&mut self, is_done: impl Fn() -> bool) {
        self.engine().catch_up();
        let mut tasks = self.metrics().queued;
        loop {
            let wanted = match tasks {
                0 => Wanted::LeadingWakers,
                _ => Wanted::Anything,
            };
            match self.do_next(wanted) {
                Some(Step::Woke) => {}
                Some(_) => tasks = tasks.saturating_sub(1),
                None => return,
            }
            if is_done() {
                return;
            }
        }
    }

    fn run_until(&mut self, end: Nanos) -> usize {
        let _entered = self.enter();
        let end = end.clamp(self.engine().clock().now(), Nanos::LAST);
        let mut runs = 0;
        loop {
            while let Some(step) = self.do_next(Wanted::DueBy(end)) {
                runs += usize::from(matches!(step, Step::Ran));
            }
            let next_poll = self.engine().next_poll();
            self.engine().clock().skip_to(next_poll.min(end));
            if next_poll > end {
                return runs;
            }
        }
    }

    /// Runs, wakes or expires the first thing that is due, if there is one.
    fn do_next(&mut self, wanted: Wanted) -> Option<Step> {
        let (engine, runner) = (self.handle.engine(), &mut self.runner);
        runner.horizon = match wanted {
            Wanted::DueBy(end) => end,
            _ => Nanos::NEVER,
        };
        enter(engine, Role::Host, || {
            loop {
                engine.shed_if_due(engine.catch_up(), || ());
                let now = engine.catch_up();
                let wanted = match wanted {
                    // All that is queued is due by now, so there is no need to search.
                    Wanted::DueBy(end) if now <= end => Wanted::Anything,
                    wanted => wanted,
                };
                match engine.step(runner, now, wanted, || ()) {
                    Step::Again => {}
                    Step::Idle | Step::Unwanted => return None,
                    Step::Panicking(payload) => panic::resume_unwind(payload.into_inner()),
                    step => return Some(step),
                }
            }
        })
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("handle", &self.handle)
            .finish_non_exhaustive()
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.engine().stop_and_discard();
    }
}

/// The steps in a row that have not woken `block_on`'s future, and in which no task has ended its wait
/// for good.
#[derive(Default)]
struct Streak {
    steps: u32,
    ended_waits: u64,
}

impl Streak {
    /// Counts a step that did not wake the future. A one-shot or an async timer that had a deadline
    /// during the streak has either ended it or is still there, so one look at its end is enough.
    #[track_caller]
    fn extend(&mut self, engine: &Engine) {
        let ended_waits = engine.scopes(None).root().counts.ended_waits();
        let is_unbroken = mem::replace(&mut self.ended_waits, ended_waits) == ended_waits;
        self.steps = if is_unbroken { self.steps + 1 } else { 0 };
        if self.steps == MOST_FUTILE_STEPS {
            self.steps = 0;
            if let Some(task) = engine.next_if_all_recur() {
                panic!(
                    "block_on would turn for ever: the future was not woken in {MOST_FUTILE_STEPS} \
                     steps, and only periodic tasks and timers have a deadline, such as {task}"
                );
            }
        }
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Woken {
    /// Whether the future has been woken since the last call.
    fn take(&self) -> bool {
        // Acquire, with `wake`: the next poll sees what the future was woken for.
        self.0.swap(false, Acquire)
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        // Release: see `take`.
        self.0.store(true, Release);
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, poll_fn};
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LONG: u32 = 5 * MOST_FUTILE_STEPS / 2;

    fn with_heartbeat() -> Simulation {
        let sim = Simulation::new();
        (sim.named("heartbeat")
            .schedule_at_fixed_rate(SECOND, SECOND, || ()))
        .unwrap();
        sim
    }

    /// For how many beats `block_on` waits for a reply that never comes.
    fn beats_until_it_gives_up(sim: &mut Simulation) -> u32 {
        let start = sim.now();
        let panic = catch_unwind(AssertUnwindSafe(|| sim.block_on(pending::<()>()))).unwrap_err();
        assert!(
            panic
                .downcast_ref::<String>()
                .unwrap()
                .contains("\"heartbeat\"")
        );
        (sim.now() - start).as_secs() as u32
    }

    #[test]
    fn deadlines_that_never_come_do_not_keep_block_on_waiting() {
        let mut sim = with_heartbeat();
        let _unarmed = sim.timer(|| ()).unwrap();
        sim.schedule(Duration::MAX, || ()).unwrap();
        assert_eq!(beats_until_it_gives_up(&mut sim), MOST_FUTILE_STEPS);
    }

    #[test]
    fn the_count_of_futile_steps_begins_when_the_last_one_shot_has_ended() {
        let mut sim = with_heartbeat();
        let group = sim.group();
        group.schedule(SECOND * LONG, || ()).unwrap();
        assert_eq!(beats_until_it_gives_up(&mut sim), LONG + MOST_FUTILE_STEPS);

        let distant = sim.schedule(SECOND * LONG * 10, || ()).unwrap();
        let timer = sim.timer(move || _ = distant.cancel()).unwrap();
        timer.arm(SECOND * LONG);
        assert_eq!(beats_until_it_gives_up(&mut sim), LONG + MOST_FUTILE_STEPS);
    }

    #[test]
    fn block_on_goes_on_while_its_future_has_a_deadline_or_is_woken() {
        let mut sim = with_heartbeat();
        let (handle, start) = (sim.handle(), sim.now());
        sim.block_on(handle.sleep(SECOND * LONG)).unwrap();

        let (end, mut waking) = (start + SECOND * LONG * 2, None);
        sim.block_on(poll_fn(|cx| {
            waking.get_or_insert_with(|| {
                let waker = cx.waker().clone();
                handle.schedule_at_fixed_rate(SECOND, SECOND * 10, move || waker.wake_by_ref())
            });
            match handle.now() < end {
                true => Poll::Pending,
                false => Poll::Ready(()),
            }
        }));
        assert_eq!(sim.now(), end);
    }
}
