//! The async side: timers and task handles as futures, on each host and under several executors.

#[path = "../support/mod.rs"]
mod support;

mod block_on;
mod driver;
mod executors;
mod interval;
mod isolation;
mod memory;
mod order;
mod shutdown;
mod sleep;
mod task_handle;
mod timeout;
