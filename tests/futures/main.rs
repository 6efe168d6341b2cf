//! The async side: timers and task handles as futures, on each host and under several executors.

mod block_on;
mod driver;
mod executors;
mod interval;
mod isolation;
mod memory;
mod shutdown;
mod sleep;
mod support;
mod task_handle;
mod timeout;
