//! A `Driver` whose clock moves with counted work and on request, so that every run is alike.

use std::time::{Duration, Instant};

use tourbillon::{Builder, Driver, Scheduler};

use super::limits::Steps;
use super::support::ns;
use crate::util::meter::{self, VirtualClock};

/// The time that one unit of work takes: about that of a look at a task in an optimised build.
const UNIT: Duration = ns(10);

pub struct VirtualDriver {
    pub driver: Driver,
    // After the driver, which reads it when it is dropped.
    pub clock: VirtualClock,
}

impl VirtualDriver {
    pub fn new() -> VirtualDriver {
        VirtualDriver::build(Scheduler::builder())
    }

    pub fn build(builder: Builder) -> VirtualDriver {
        let clock = VirtualClock::install(UNIT);
        let driver = builder.build_driver(|| ()).unwrap();
        VirtualDriver { driver, clock }
    }

    pub fn run_for(&mut self, budget: Duration, steps: &mut Steps) -> usize {
        let units = (budget.as_nanos() / UNIT.as_nanos()) as u64;
        steps.take_beyond(units, "run_for", || self.driver.run_for(budget))
    }

    /// Lets time pass inside a task.
    pub fn work_for(span: Duration) {
        meter::count((span.as_nanos() / UNIT.as_nanos()) as usize);
    }

    pub fn next_wake(&mut self, steps: &mut Steps) -> Option<Instant> {
        steps.take("next_wake", || self.driver.next_wake())
    }

    /// Whether `next_wake` asks for a turn at once.
    pub fn is_behind(&mut self, steps: &mut Steps) -> bool {
        let wake_at = self.next_wake(steps);
        wake_at.is_some_and(|wake_at| wake_at <= self.driver.now())
    }

    pub fn sleep_until(&self, time: Instant) {
        let left = time.saturating_duration_since(self.driver.now());
        self.clock.advance(left);
    }
}
