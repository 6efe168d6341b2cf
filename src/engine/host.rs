//! All that the engine knows of whoever supplies its threads.

use super::{Engine, Priority};
use crate::error::{ConfigError, RejectReason};
use crate::util::sync::Arc;

/// The defaults are those of a host that has no threads, and never sleeps.
pub(crate) trait Host: Send + Sync {
    /// A task has joined the run queue, and the caller has fenced since.
    fn task_queued(&self, _engine: &Engine, _priority: Priority) {}

    /// The time by which the host must next look at the engine has become earlier.
    fn wake(&self, _engine: &Engine) {}

    /// A task is about to be accepted.
    fn ensure_worker(&self, _engine: &Arc<Engine>) -> Result<(), RejectReason> {
        Ok(())
    }

    fn workers(&self) -> usize {
        0
    }

    fn set_workers(&self, _engine: &Arc<Engine>, _count: usize) -> Result<(), ConfigError> {
        Ok(())
    }

    /// The last task has ended, and nobody has been told yet.
    fn terminating(&self) {}

    /// The engine has terminated.
    fn terminated(&self, _engine: &Engine) {}
}
