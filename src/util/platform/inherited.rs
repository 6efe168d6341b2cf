//! The settings that a thread passes on to those that it starts. Only Linux has them.
//!
//! A sandbox may refuse to read or change them, which costs only placement or precision.

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::num::NonZeroU64;

    use rustix::thread::{self, CpuSet};

    trait Setting: Copy + PartialEq {
        fn get() -> Option<Self>;
        fn set(self);
    }

    impl Setting for CpuSet {
        fn get() -> Option<Self> {
            thread::sched_getaffinity(None).ok()
        }

        fn set(self) {
            let _ = thread::sched_setaffinity(None, &self);
        }
    }

    /// How many nanoseconds late the kernel may end a timed wait. A real-time thread has none.
    #[derive(Clone, Copy, PartialEq)]
    struct TimerSlack(NonZeroU64);

    impl Setting for TimerSlack {
        fn get() -> Option<Self> {
            NonZeroU64::new(thread::current_timer_slack().ok()?).map(Self)
        }

        fn set(self) {
            let _ = thread::set_current_timer_slack(Some(self.0));
        }
    }

    /// Gives this thread the `wanted` setting while it calls `f`.
    fn with<S: Setting, R>(wanted: Option<S>, f: impl FnOnce() -> R) -> R {
        struct Restore<S: Setting>(S);

        impl<S: Setting> Drop for Restore<S> {
            fn drop(&mut self) {
                self.0.set();
            }
        }

        let _restore = match (wanted, S::get()) {
            (Some(wanted), Some(own)) if wanted != own => {
                wanted.set();
                Some(Restore(own))
            }
            _ => None,
        };
        f()
    }

    /// Has the timed waits in `f` end on time: Linux otherwise adds up to 50 µs to each.
    pub(crate) fn with_sharp_timed_waits(f: impl FnOnce()) {
        with(Some(TimerSlack(NonZeroU64::MIN)), f);
    }

    /// The cores that a thread may run on, and its timer slack.
    pub(crate) struct Inherited(Option<CpuSet>, Option<TimerSlack>);

    impl Inherited {
        pub(crate) fn of_this_thread() -> Self {
            Self(CpuSet::get(), TimerSlack::get())
        }

        /// Gives this thread these settings while it calls `spawn`, so that a new one starts with them.
        pub(crate) fn lend<R>(&self, spawn: impl FnOnce() -> R) -> R {
            with(self.0, || with(self.1, spawn))
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    pub(crate) fn with_sharp_timed_waits(f: impl FnOnce()) {
        f();
    }

    pub(crate) struct Inherited;

    impl Inherited {
        pub(crate) fn of_this_thread() -> Self {
            Self
        }

        pub(crate) fn lend<R>(&self, spawn: impl FnOnce() -> R) -> R {
            spawn()
        }
    }
}
