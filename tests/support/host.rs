//! The three hosts behind one type, so that one test covers them all.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{
    Builder, Driver, Handle, JoinError, Scheduler, Simulation, TaskControl, TaskHandle,
};

use super::{Gate, HOUR, NOW, block_worker, eventually};

/// A builder for a single worker, which makes a `Scheduler` as orderly as the other hosts.
pub fn one_worker() -> Builder {
    Scheduler::builder().workers(1)
}

/// Like [`one_worker`], and a `Simulation` built from it keeps a task's panic to itself.
pub fn tolerant() -> Builder {
    one_worker().on_panic(|_, _| ())
}

/// A new simulation, a handle to it, and the time on its clock.
pub fn simulation() -> (Simulation, Handle, Instant) {
    let sim = Simulation::new();
    let (handle, start) = (sim.handle(), sim.now());
    (sim, handle, start)
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Simulation,
    Driver,
    Scheduler,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Simulation, Kind::Driver, Kind::Scheduler];
    pub const THREADLESS: [Kind; 2] = [Kind::Simulation, Kind::Driver];
    pub const REAL_TIME: [Kind; 2] = [Kind::Driver, Kind::Scheduler];

    pub fn build(self, builder: Builder) -> Host {
        // Shown only when a test fails, where it names the host at fault.
        println!("on a {self:?}");
        match self {
            Kind::Simulation => Host::Simulation(builder.build_simulation().unwrap()),
            Kind::Driver => Host::Driver(builder.build_driver(|| ()).unwrap()),
            Kind::Scheduler => Host::Scheduler(builder.build().unwrap()),
        }
    }

    pub fn host(self) -> Host {
        self.build(tolerant())
    }
}

pub fn every_host() -> impl Iterator<Item = Host> {
    Kind::ALL.into_iter().map(Kind::host)
}

pub enum Host {
    Simulation(Simulation),
    Driver(Driver),
    Scheduler(Scheduler),
}

impl Host {
    /// Lets the host run tasks until `done` holds.
    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn() -> bool) {
        match self {
            Host::Simulation(simulation) => {
                while !done() {
                    assert!(simulation.step() || done(), "nothing is left to run");
                }
            }
            Host::Driver(driver) => eventually(|| {
                while !done() && driver.run_due(1) == 1 {}
                done()
            }),
            Host::Scheduler(_) => eventually(done),
        }
    }

    #[track_caller]
    pub fn finish<T: Send + 'static>(&mut self, task: TaskHandle<T>) -> Result<T, JoinError> {
        self.run_until(|| task.is_finished());
        task.join()
    }

    /// Runs `task` as a one-shot and gives its result.
    #[track_caller]
    pub fn call<T: Send + 'static>(&mut self, task: impl FnOnce() -> T + Send + 'static) -> T {
        let task = self.submit(task).unwrap();
        self.finish(task).unwrap()
    }

    /// Keeps a `Scheduler`'s only worker from starting anything. The other hosts wait to be run.
    #[track_caller]
    pub fn hold(&self) -> Option<Gate> {
        matches!(self, Host::Scheduler(_)).then(|| block_worker(self))
    }

    /// Lets `span` pass without running the host. A `Scheduler`'s threads go on regardless.
    pub fn stall(&mut self, span: Duration) {
        match self {
            Host::Simulation(simulation) => simulation.stall(span),
            Host::Driver(_) | Host::Scheduler(_) => thread::sleep(span),
        }
    }

    /// Runs what is due within `span` from now.
    #[track_caller]
    pub fn run_for(&mut self, span: Duration) {
        let marker = self.schedule(span, || ()).unwrap();
        self.finish(marker).unwrap();
    }

    #[track_caller]
    pub fn run_to_termination(&mut self) {
        let handle = Handle::clone(self);
        self.run_until(|| handle.is_terminated());
    }
}

impl Deref for Host {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        match self {
            Host::Simulation(simulation) => simulation,
            Host::Driver(driver) => driver,
            Host::Scheduler(scheduler) => scheduler,
        }
    }
}

/// A task's way to its own handle, which does not exist yet when its closure is made.
#[derive(Clone)]
pub struct Itself(Arc<OnceLock<TaskControl>>);

impl Deref for Itself {
    type Target = TaskControl;

    fn deref(&self) -> &TaskControl {
        self.0.get().unwrap()
    }
}

/// Lets `schedule` submit a task at the distant delay that it is given, and then makes it due.
pub fn start_self_aware<T: Send + 'static>(
    schedule: impl FnOnce(Duration, Itself) -> TaskHandle<T>,
) -> TaskHandle<T> {
    let itself = Itself(Arc::default());
    let task = schedule(HOUR, itself.clone());
    itself.0.set(task.control()).unwrap();
    assert!(task.reschedule(NOW));
    task
}
