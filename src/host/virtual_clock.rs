//! A simulation's clock, for its tasks to read and to move.

use std::fmt;
use std::time::{Duration, Instant};

use crate::handle::Handle;

/// The clock of a [`Simulation`](crate::Simulation), from [`clock`](crate::Simulation::clock).
///
/// A task that calls [`stall`](Self::stall) takes time, so a test can overload a simulation.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Simulation;
/// let mut sim = Simulation::new();
/// let (clock, second) = (sim.clock(), Duration::from_secs(1));
/// sim.execute(move || clock.stall(second * 3))?;
/// let quote = sim.with_max_lateness(second).submit(|| 42)?;
/// assert!(sim.block_on(quote).unwrap_err().is_expired());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct VirtualClock {
    pub(super) handle: Handle,
}

impl VirtualClock {
    /// The simulation's time.
    pub fn now(&self) -> Instant {
        self.handle.now()
    }

    /// Moves the clock on by `by` and runs nothing, as if the caller had worked for that long.
    ///
    /// A fixed delay then counts from the end of the run, and later tasks are late and may expire.
    /// The clock may pass the end of the [`advance`](crate::Simulation::advance) that is in progress.
    pub fn stall(&self, by: Duration) {
        let engine = self.handle.engine();
        engine.clock().skip_to(engine.clock().now().after(by));
        engine.catch_up();
    }
}

impl fmt::Debug for VirtualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VirtualClock")
            .field("now", &self.now())
            .finish()
    }
}
