//! The public API against its documented promises, one module per topic.

#[path = "../support/mod.rs"]
mod support;

mod cancel;
mod capacity;
mod deadlines;
mod driver;
mod dropping;
mod endings;
mod expiry;
mod groups;
mod hooks;
#[cfg(target_os = "linux")]
mod idle;
mod invoke;
mod isolation;
mod metrics;
mod order;
mod overload;
mod panics;
mod periodic;
mod priorities;
mod recursion;
mod reentrancy;
mod repeat;
mod reschedule;
mod room;
mod run_for;
mod settings;
mod shutdown;
mod shutdown_now;
mod simulation;
mod snapshots;
mod stopping;
mod stress;
mod tags;
mod task_handle;
mod tenants;
mod threads;
mod timer;
mod timer_with;
mod types;
mod virtual_clock;
