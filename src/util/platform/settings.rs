//! Changes a thread's cores and timer slack, which only Linux passes on to the threads that it starts.
//!
//! A sandbox may refuse to read or change them, which costs only placement or precision.

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::num::NonZeroU64;
    use std::process;

    use rustix::thread::{self, CpuSet, Pid};

    /// Gives this thread `slack` while it calls `f`. `None` is the slack that it started with.
    fn with_timer_slack<R>(slack: Option<NonZeroU64>, f: impl FnOnce() -> R) -> R {
        struct Restore(NonZeroU64);

        impl Drop for Restore {
            fn drop(&mut self) {
                let _ = thread::set_current_timer_slack(Some(self.0));
            }
        }

        // A real-time thread has none.
        let own = thread::current_timer_slack().ok().and_then(NonZeroU64::new);
        let _restore = own.map(Restore);
        own.inspect(|_| _ = thread::set_current_timer_slack(slack));
        f()
    }

    /// Has the timed waits in `f` end on time: Linux otherwise adds up to 50 µs to each.
    pub(crate) fn with_sharp_timed_waits(f: impl FnOnce()) {
        with_timer_slack(Some(NonZeroU64::MIN), f);
    }

    /// Keeps a thread that `spawn` starts from inheriting [`with_sharp_timed_waits`].
    pub(crate) fn with_usual_timed_waits<R>(spawn: impl FnOnce() -> R) -> R {
        match thread::current_timer_slack() {
            Ok(1) => with_timer_slack(None, spawn),
            _ => spawn(),
        }
    }

    /// They stand for the process's: `taskset` sets them, and few programs pin that thread.
    fn main_threads_cores() -> Option<CpuSet> {
        thread::sched_getaffinity(Pid::from_raw(process::id() as i32)).ok()
    }

    pub(crate) fn move_to_main_threads_cores() {
        main_threads_cores().inspect(|cores| _ = thread::sched_setaffinity(None, cores));
    }

    /// Allows this thread the main thread's cores as well as its own while it calls `f`.
    pub(crate) fn with_main_threads_cores<R>(f: impl FnOnce() -> R) -> R {
        let cores = (thread::sched_getaffinity(None).ok()).zip(main_threads_cores());
        let Some((own, mut both)) = cores.filter(|(own, main)| own != main) else {
            return f();
        };
        let own_cores = (0..CpuSet::MAX_CPU).filter(|&core| own.is_set(core));
        own_cores.for_each(|core| both.set(core));
        let _ = thread::sched_setaffinity(None, &both);
        let result = f();
        let _ = thread::sched_setaffinity(None, &own);
        result
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    pub(crate) fn with_sharp_timed_waits(f: impl FnOnce()) {
        f();
    }

    pub(crate) fn with_usual_timed_waits<R>(spawn: impl FnOnce() -> R) -> R {
        spawn()
    }

    pub(crate) fn move_to_main_threads_cores() {}

    pub(crate) fn with_main_threads_cores<R>(f: impl FnOnce() -> R) -> R {
        f()
    }
}
