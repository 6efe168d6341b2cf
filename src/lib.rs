#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod api;
mod engine;
mod error;
mod host;
mod ledger;
mod pool;
mod ready;
mod repeat;
mod shard;
mod sync;
mod task;
mod time;
mod trace;
mod unwind;
mod wheel;

pub use api::{CancelGuard, Handle, Interval, Sleep, TaskControl, TaskHandle, Timeout, Timer};
pub use engine::{Task, TaskInfo, Unstarted, WhenFull, stop_requested};
pub use error::{ConfigError, InvokeAnyError, JoinError, RejectReason, Rejected, TimeoutError};
pub use host::{Builder, Driver, Scheduler, Simulation};
pub use ledger::Metrics;
pub use pool::ThreadSpec;
pub use repeat::{MissedRuns, Repeat, RunContext};
pub use task::{TaskId, TaskStatus};

#[cfg(tourbillon_loom)]
pub use sync::model;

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
