//! What application code holds, whichever host runs it.

mod handle;
mod interval;
mod invoke;
mod sleep;
mod submit;
mod task_handle;
mod timeout;
mod timer;

pub use handle::Handle;
pub use interval::Interval;
pub use sleep::Sleep;
pub use task_handle::{CancelGuard, TaskControl, TaskHandle};
pub use timeout::Timeout;
pub use timer::Timer;
