//! The settings of a thread that only some systems have.

#[cfg(target_os = "linux")]
use rustix::thread::{self, CpuSet};

/// Asks that this thread's timed waits end on time: Linux otherwise adds up to 50 µs to each.
pub(crate) fn sharpen_timed_waits() {
    // A sandbox may refuse, which costs only precision.
    #[cfg(target_os = "linux")]
    let _ = thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
}

/// The cores that a thread may run on. On Linux a new thread inherits those of its spawner.
pub(crate) struct Affinity(#[cfg(target_os = "linux")] Option<CpuSet>);

#[cfg(target_os = "linux")]
impl Affinity {
    pub(crate) fn of_this_thread() -> Self {
        Self(thread::sched_getaffinity(None).ok())
    }

    /// Gives this thread these cores while it calls `spawn`, so that a new thread starts with them.
    pub(crate) fn lend<R>(&self, spawn: impl FnOnce() -> R) -> R {
        struct Restore(CpuSet);

        impl Drop for Restore {
            fn drop(&mut self) {
                let _ = thread::sched_setaffinity(None, &self.0);
            }
        }

        let _restore = match (&self.0, Self::of_this_thread().0) {
            (Some(wanted), Some(own)) if *wanted != own => {
                // A refusal leaves the new thread with this one's cores, which is all there is.
                let _ = thread::sched_setaffinity(None, wanted);
                Some(Restore(own))
            }
            _ => None,
        };
        spawn()
    }
}

#[cfg(not(target_os = "linux"))]
impl Affinity {
    pub(crate) fn of_this_thread() -> Self {
        Self()
    }

    pub(crate) fn lend<R>(&self, spawn: impl FnOnce() -> R) -> R {
        spawn()
    }
}
