#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

// `tests/layers.rs` gives the order in which these may use one another.
mod clock;
mod delay_queue;
mod engine;
mod error;
mod future;
mod handle;
mod host;
mod observe;
mod pool;
mod queue;
mod repeat;
mod scope;
mod task;
pub mod time;
mod util;
mod wheel;

pub use delay_queue::{DelayKey, DelayQueue, Expired};
pub use engine::{Unstarted, WhenFull, stop_requested};
pub use error::{ConfigError, InvokeAnyError, JoinError, RejectReason, Rejected, TimeoutError};
pub use future::{Interval, Sleep, Timeout};
pub use handle::{
    CancelGuard, EnterGuard, Group, Handle, Permit, Reserve, TaskControl, TaskHandle, Terminated,
    Timer,
};
pub use host::{Builder, Driver, Scheduler, Simulation, VirtualClock};
pub use observe::{Task, TaskInfo, TaskSnapshot};
pub use pool::ThreadSpec;
pub use queue::Priority;
pub use repeat::{MissedRuns, Repeat, RunContext};
pub use scope::{Limits, Metrics};
pub use task::{TaskId, TaskStatus};

#[cfg(tourbillon_loom)]
pub use {
    observe::run_slot_model, task::pages_model, util::epoch::model as epoch_model,
    util::sync::model,
};

// These tests count work, which only the library's own test build does.
#[cfg(test)]
#[path = "../tests/cost/mod.rs"]
mod cost;
#[cfg(test)]
extern crate self as tourbillon;

#[cfg(doctest)]
#[doc = include_str!("../tests/compile_fail.md")]
struct CompileFail;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../docs/from-java.md")]
mod from_java {}

#[cfg(doctest)]
#[doc = include_str!("../docs/promises.md")]
mod promises {}
