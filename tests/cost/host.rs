//! The two hosts that work on their caller's thread, run in the way that a shape asks for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tourbillon::{Builder, Handle, Simulation};

use super::limits::Steps;
use super::shape::{DriverTurn, Turn};
use super::support::NOW;
use super::virtual_driver::VirtualDriver;

pub enum Host {
    Driver(VirtualDriver, DriverTurn),
    Advancing(Simulation),
    Stepping(Simulation),
}

/// Where a turn leaves a host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backlog {
    /// Nothing is due, and no chore is waiting.
    Cleared,
    MayRemain,
}

impl Host {
    pub fn build(builder: Builder, turn: Turn) -> Host {
        match turn {
            Turn::Driver(turn) => Host::Driver(VirtualDriver::build(builder), turn),
            Turn::Advance => Host::Advancing(builder.build_simulation().unwrap()),
            Turn::Step => Host::Stepping(builder.build_simulation().unwrap()),
        }
    }

    pub fn handle(&self) -> &Handle {
        match self {
            Host::Driver(host, _) => &host.driver,
            Host::Advancing(sim) | Host::Stepping(sim) => sim,
        }
    }

    pub fn stall(&mut self, span: Duration) {
        match self {
            Host::Driver(host, _) => host.clock.advance(span),
            Host::Advancing(sim) | Host::Stepping(sim) => sim.stall(span),
        }
    }

    /// The same, for a task to call.
    pub fn staller(&self) -> Arc<dyn Fn(Duration) + Send + Sync> {
        match self {
            Host::Driver(..) => Arc::new(VirtualDriver::work_for),
            Host::Advancing(sim) | Host::Stepping(sim) => {
                let clock = sim.clock();
                Arc::new(move |span| clock.stall(span))
            }
        }
    }

    /// When the host next wants a turn. Only a `Driver` promises to answer in one step.
    pub fn next_turn(&mut self, steps: &mut Steps) -> Option<Instant> {
        match self {
            Host::Driver(host, _) => host.next_wake(steps),
            Host::Advancing(sim) | Host::Stepping(sim) => sim.next_deadline(),
        }
    }

    /// Lets `span` pass, and runs the host once. Of these calls, only `run_for` is a step.
    pub fn turn_after(&mut self, span: Duration, steps: &mut Steps) -> Backlog {
        let is_behind = match self {
            Host::Driver(host, turn) => {
                host.clock.advance(span);
                match *turn {
                    DriverTurn::RunDue { limit } => host.driver.run_due(limit),
                    DriverTurn::RunFor { budget } => host.run_for(budget, steps),
                };
                host.is_behind(steps)
            }
            Host::Advancing(sim) => {
                sim.advance(span);
                false
            }
            // It finds the next deadline by itself.
            Host::Stepping(sim) => sim.step(),
        };
        match is_behind {
            true => Backlog::MayRemain,
            false => Backlog::Cleared,
        }
    }

    /// Like [`turn_after`](Self::turn_after), but stays at the present time.
    pub fn turn_now(&mut self, steps: &mut Steps) -> Backlog {
        if let Host::Stepping(sim) = self {
            sim.advance(NOW);
            return Backlog::Cleared;
        }
        self.turn_after(NOW, steps)
    }
}
