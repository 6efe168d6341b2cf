//! Every kind of task behind one type, with each call to the library taken as a step.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::task::Poll;
use std::time::{Duration, Instant};

use tourbillon::{Group, Handle, Interval, Repeat, Reserve, RunContext, Sleep, TaskHandle, Timer};

use super::limits::Steps;
use super::shape::Kind;
use super::support::{DAY, Probe, SECOND};

const PERIOD: Duration = SECOND;

/// A periodic task ends by itself, so that a load is finite however much time passes.
const PERIODIC_RUNS: u64 = 3;

enum Control {
    Task(TaskHandle<()>),
    Timer(Timer),
    Sleep(Sleep),
    Interval(Interval),
    Reserve(Reserve),
    /// A wait for room that a shutdown ended.
    Refused,
}

pub struct Task {
    control: Control,
    /// The one that was made for this task.
    pub group: Option<Group>,
    /// The last one that it was given.
    pub deadline: Instant,
    /// The earliest that it was ever given.
    pub earliest_deadline: Instant,
}

fn run_periodic(run: &mut RunContext) -> ControlFlow<()> {
    match run.index() + 1 < PERIODIC_RUNS {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    }
}

fn arm_again(run: &mut RunContext) {
    if run_periodic(run).is_continue() {
        run.next_in(PERIOD);
    }
}

impl Task {
    /// Returns `None` for a task that is refused or has no handle.
    pub fn start(
        handle: &Handle,
        kind: Kind,
        deadline: Instant,
        probe: &Probe,
        steps: &mut Steps,
    ) -> Option<Task> {
        let fixed_rate = Repeat::fixed_rate(PERIOD).starting_at(deadline);
        let fixed_delay = Repeat::fixed_delay(PERIOD).starting_at(deadline);
        let periodic = |repeat| handle.schedule_loop(repeat, run_periodic).ok();
        let control = steps.take("submission", || match kind {
            Kind::Detached => handle.execute(|| ()).ok().and(None),
            Kind::OneShot => handle.schedule_at(deadline, || ()).ok().map(Control::Task),
            Kind::FixedRate => periodic(fixed_rate).map(Control::Task),
            Kind::FixedDelay => periodic(fixed_delay).map(Control::Task),
            Kind::Timer => handle.timer(|| ()).ok().map(Control::Timer),
            Kind::SelfArming => handle.timer_with(arm_again).ok().map(Control::Timer),
            Kind::Reserve => Some(Control::Reserve(handle.reserve())),
            Kind::Sleep => Some(Control::Sleep(handle.sleep_until(deadline))),
            Kind::Interval => Some(Control::Interval(handle.interval(fixed_rate))),
        })?;
        let mut task = Task {
            control,
            group: None,
            deadline,
            earliest_deadline: deadline,
        };
        match task.control {
            Control::Task(_) => {}
            Control::Timer(ref timer) => assert!(steps.take("arm", || timer.arm_at(deadline))),
            _ => task.query(probe, steps),
        }
        Some(task)
    }

    /// An `Interval` or a `Reserve` cannot be moved, and is only polled.
    pub fn move_to(&mut self, deadline: Instant, probe: &Probe, steps: &mut Steps) {
        self.deadline = deadline;
        self.earliest_deadline = self.earliest_deadline.min(deadline);
        match &mut self.control {
            Control::Task(task) => _ = steps.take("reschedule", || task.reschedule_at(deadline)),
            // It is refused once its group has ended.
            Control::Timer(timer) => _ = steps.take("arm", || timer.arm_at(deadline)),
            Control::Sleep(sleep) => {
                steps.take("reset", || sleep.reset(deadline));
                self.query(probe, steps);
            }
            _ => self.query(probe, steps),
        }
    }

    pub fn restart(&mut self, probe: &Probe, steps: &mut Steps) {
        let deadline = self.deadline;
        match &self.control {
            Control::Timer(timer) => _ = steps.take("disarm", || timer.disarm()),
            _ => self.move_to(deadline + DAY, probe, steps),
        }
        self.move_to(deadline, probe, steps);
    }

    pub fn query(&mut self, probe: &Probe, steps: &mut Steps) {
        steps.take("poll or query", || match &mut self.control {
            Control::Task(task) => _ = (task.status(), task.remaining()),
            Control::Timer(timer) => _ = timer.deadline(),
            Control::Sleep(sleep) => _ = probe.poll(sleep),
            Control::Interval(interval) => {
                _ = probe.poll(&mut poll_fn(|cx| interval.poll_tick(cx)))
            }
            Control::Reserve(reserve) => {
                if let Poll::Ready(room) = probe.poll(reserve) {
                    let task = room.map(|room| room.schedule_at(self.deadline, || ()).unwrap());
                    self.control = task.map_or(Control::Refused, Control::Task);
                }
            }
            Control::Refused => {}
        });
    }

    pub fn cancel(self, steps: &mut Steps) {
        if let Control::Task(task) = &self.control {
            steps.take("cancel", || task.cancel());
        }
        steps.take("drop", || drop(self));
    }
}
