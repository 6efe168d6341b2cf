//! Counts work in test builds, so that tests can bound a cost without timing it.

/// Records `units` of work: one for each task, cell, slot or heap entry that is touched.
#[inline(always)]
pub(crate) fn count(_units: usize) {
    #[cfg(test)]
    WORK.set(WORK.get() + _units as u64);
}

#[cfg(test)]
pub(crate) use self::test_build::*;

#[cfg(test)]
mod test_build {
    use std::cell::Cell;
    use std::sync::{Mutex, MutexGuard, PoisonError};
    use std::time::{Duration, Instant};

    #[derive(Clone, Copy)]
    struct Setting {
        time: Instant,
        work: u64,
        per_unit: Duration,
    }

    thread_local! {
        pub(super) static WORK: Cell<u64> = const { Cell::new(0) };
        static CLOCK: Cell<Option<Setting>> = const { Cell::new(None) };
    }

    /// Tasks' memory passes between threads, and a pin holds up every wheel's freeing. So a test that
    /// makes many tasks or pins takes turns with those that count one thread's bytes.
    pub(crate) fn take_turn() -> MutexGuard<'static, ()> {
        static TURN: Mutex<()> = Mutex::new(());
        TURN.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The work that this thread has done.
    pub(crate) fn work() -> u64 {
        WORK.get()
    }

    /// The time on this thread's [`VirtualClock`], if it has one.
    pub(crate) fn virtual_now() -> Option<Instant> {
        let setting = CLOCK.get()?;
        let nanos = setting.per_unit.as_nanos() as u64 * (work() - setting.work);
        Some(setting.time + Duration::from_nanos(nanos))
    }

    /// While it lives, real time on this thread passes only by work and by `advance`.
    pub(crate) struct VirtualClock(());

    impl VirtualClock {
        pub(crate) fn install(per_unit: Duration) -> Self {
            CLOCK.set(Some(Setting {
                time: Instant::now(),
                work: work(),
                per_unit,
            }));
            Self(())
        }

        pub(crate) fn advance(&self, by: Duration) {
            let later = |setting: Setting| Setting {
                time: setting.time + by,
                ..setting
            };
            CLOCK.set(CLOCK.get().map(later));
        }
    }

    impl Drop for VirtualClock {
        fn drop(&mut self) {
            CLOCK.set(None);
        }
    }
}
