//! The ways to give a scheduler a closure.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{Handle, TaskHandle, Timer};
use crate::engine::Manner;
use crate::error::{RejectReason, Rejected};
use crate::repeat::{Repeat, RunContext};
use crate::task::{Job, Joiner, Once, Periodic, Reusable, Ticket};
use crate::time::{Nanos, When};

impl Handle {
    /// Runs `f` as soon as a worker is free, with no handle to it.
    ///
    /// # Errors
    ///
    /// Hands `f` back if the scheduler is [shut down](RejectReason::Shutdown), is
    /// [full](RejectReason::Full), or has [no worker](RejectReason::NoWorker) and cannot start one.
    #[inline]
    pub fn execute<F>(&self, f: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        let home = self.home();
        let now = home.engine.clock.now();
        match home.admit(Manner::Immediate, now, now) {
            Ok(admission) => {
                let ticket = Ticket::detached(Once::new(f), admission.label);
                home.launch(admission, ticket, None);
                Ok(())
            }
            Err(reason) => Err(Rejected::new(reason, f)),
        }
    }

    /// Runs `f` as soon as a worker is free, and returns a handle to its result.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    pub fn submit<F, T>(&self, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.one_shot(Manner::Immediate, When::NOW, f)
    }

    /// Runs `f` after `delay`. With a delay above zero this is lock-free, and O(1).
    ///
    /// A delay beyond about 290 years never ends, but the task can still be moved or cancelled.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    #[inline]
    pub fn schedule<F, T>(&self, delay: Duration, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.one_shot(Manner::Scheduled, When::After(delay), f)
    }

    /// Runs `f` at `deadline`, or as soon as a worker is free if that has passed.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    #[inline]
    pub fn schedule_at<F, T>(&self, deadline: Instant, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.one_shot(Manner::Scheduled, When::At(deadline), f)
    }

    /// Runs `f` after `initial`, and then each `period` from the previous deadline.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if `period` is [zero](RejectReason::ZeroPeriod).
    pub fn schedule_at_fixed_rate<F>(
        &self,
        initial: Duration,
        period: Duration,
        f: F,
    ) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.plain_periodic(Repeat::fixed_rate(period).initial_delay(initial), f)
    }

    /// Runs `f` after `initial`, and then `delay` after the end of each run.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if `delay` is [zero](RejectReason::ZeroPeriod).
    pub fn schedule_with_fixed_delay<F>(
        &self,
        initial: Duration,
        delay: Duration,
        f: F,
    ) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.plain_periodic(Repeat::fixed_delay(delay).initial_delay(initial), f)
    }

    /// Runs `f` on the timetable `repeat`, until it is cancelled.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if the period is [zero](RejectReason::ZeroPeriod).
    pub fn schedule_repeating<F>(&self, repeat: Repeat, f: F) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut(&mut RunContext) + Send + 'static,
    {
        self.periodic(repeat, f, |mut f| {
            move |context: &mut RunContext| {
                f(context);
                ControlFlow::Continue(())
            }
        })
    }

    /// Runs `f` on the timetable `repeat`, until it breaks with the task's result.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute), or if the period is [zero](RejectReason::ZeroPeriod).
    pub fn schedule_loop<F, T>(&self, repeat: Repeat, f: F) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnMut(&mut RunContext) -> ControlFlow<T> + Send + 'static,
        T: Send + 'static,
    {
        self.periodic(repeat, f, |f| f)
    }

    /// Makes an unarmed [`Timer`] that runs `f` each time that it fires.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    pub fn timer<F>(&self, f: F) -> Result<Timer, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        let made = self.joinable(
            Manner::Reusable,
            Nanos::UNARMED,
            Nanos::ZERO,
            f,
            Reusable::new,
        );
        made.map(|joiner| Timer::new(joiner.clone()))
    }

    #[inline]
    pub(super) fn one_shot<F, T>(
        &self,
        manner: Manner,
        when: When,
        f: F,
    ) -> Result<TaskHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let clock = &self.engine().clock;
        let now = clock.now();
        let deadline = when.deadline(clock.origin, now);
        (self.joinable(manner, deadline, now, f, Once::new)).map(TaskHandle::new)
    }

    fn plain_periodic<F>(&self, repeat: Repeat, f: F) -> Result<TaskHandle<()>, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.periodic(repeat, f, |mut f| {
            move |_: &mut RunContext| {
                f();
                ControlFlow::Continue(())
            }
        })
    }

    /// `adapt` is called only once the task is accepted, so that `f` can be handed back as it came.
    fn periodic<F, G, T>(
        &self,
        repeat: Repeat,
        f: F,
        adapt: impl FnOnce(F) -> G,
    ) -> Result<TaskHandle<T>, Rejected<F>>
    where
        G: FnMut(&mut RunContext) -> ControlFlow<T> + Send + 'static,
        T: Send + 'static,
    {
        let engine = self.engine();
        if repeat.has_zero_period() {
            return Err(Rejected::new(engine.reject(RejectReason::ZeroPeriod), f));
        }
        let now = engine.clock.now();
        let plan = engine.plan(repeat, now);
        let first = plan.deadline();
        let job = |f| Periodic::new(adapt(f), plan);
        (self.joinable(Manner::Scheduled, first, now, f, job)).map(TaskHandle::new)
    }

    #[inline]
    fn joinable<F, J: Job>(
        &self,
        manner: Manner,
        deadline: Nanos,
        now: Nanos,
        f: F,
        job: impl FnOnce(F) -> J,
    ) -> Result<Joiner<J::Output>, Rejected<F>> {
        let home = self.home();
        match home.admit(manner, deadline, now) {
            Ok(admission) => {
                let (ticket, joiner) =
                    Ticket::joinable(job(f), admission.label, Some(home.clone()));
                home.launch(admission, ticket, Some(&joiner));
                Ok(joiner)
            }
            Err(reason) => Err(Rejected::new(reason, f)),
        }
    }
}
