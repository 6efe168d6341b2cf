//! The workloads, written once for all Rust timers. `Peers.java` mirrors them for the JVM.

mod crowd;
mod execute;
mod expire;
mod floors;
mod groups;
mod guarded;
mod lateness;
mod probe;
mod random;
mod scatter;
mod shapes;
mod sleep;
mod stamps;
mod tally;
mod ticks;
mod timeouts;
mod timing;
mod urgent;

use std::ops::Range;
use std::time::Duration;

pub use crowd::crowd;
pub use execute::execute;
pub use expire::expire;
pub use floors::Floor;
pub use groups::Groups;
pub use guarded::Guarded;
pub use lateness::{Heartbeat, Lateness, busy};
pub use scatter::Scatter;
pub use shapes::Shape;
pub use sleep::sleep;
pub use ticks::Ticks;
pub use timeouts::Timeouts;
pub use urgent::{Load, Urgent};

/// The delay of a timeout that is cancelled or moved before it fires.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// The delays of timers that are only held.
const FAR: Range<Duration> = Duration::from_secs(60)..Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum Work {
    Timeouts(Timeouts),
    Lateness(Lateness),
    Shaped(Shape, Scatter),
    Ticks(Ticks),
    Busy {
        span: Duration,
    },
    Heartbeat(Heartbeat),
    Urgent(Urgent),
    /// The jobs go to a group that runs one at a time, and the probe to another group.
    Tenants(Heartbeat),
    Serial {
        tasks: usize,
        groups: usize,
    },
    Groups(Groups),
    Crowd {
        timers: usize,
        lead: Duration,
    },
    Execute {
        tasks: usize,
    },
    Expire {
        entries: usize,
        lead: Duration,
        span: Duration,
    },
    Guarded(Guarded),
    Sleep {
        threads: usize,
        span: Duration,
    },
    Floor {
        floor: Floor,
        span: Duration,
    },
}
