//! The public API against its documented promises, one module per topic.

#[path = "../support/mod.rs"]
mod support;

mod cancel;
mod capacity;
mod deadlines;
mod driver;
mod dropping;
mod endings;
mod hooks;
#[cfg(target_os = "linux")]
mod idle;
mod invoke;
mod isolation;
mod metrics;
mod order;
mod panics;
mod periodic;
mod reentrancy;
mod repeat;
mod reschedule;
mod run_for;
mod settings;
mod shutdown;
mod shutdown_now;
mod simulation;
mod stress;
mod task_handle;
mod threads;
mod timer;
mod types;
