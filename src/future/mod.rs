//! A handle's async timers: those of [`time`](crate::time), told to fail at a shutdown.

mod interval;
mod sleep;
mod timeout;

pub use interval::Interval;
pub use sleep::Sleep;
pub use timeout::Timeout;
