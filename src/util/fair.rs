//! A mutex that a long job can hold in slices without starving anyone.

use super::sync::{Mutex, MutexGuard, lock};

/// A thread that unlocks a plain mutex and locks it again at once wins against one that has to wake
/// up first. Here a waiting thread holds a turnstile, which the other has to pass.
#[derive(Default)]
pub(crate) struct FairMutex<T> {
    value: Mutex<T>,
    turnstile: Mutex<()>,
}

impl<T> FairMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: Mutex::new(value),
            turnstile: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.value.try_lock().ok()
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_in_turn())
    }

    /// Locks after a thread that is waiting already. Each slice of a long job calls this.
    pub(crate) fn lock_in_turn(&self) -> MutexGuard<'_, T> {
        let _waiting = lock(&self.turnstile);
        lock(&self.value)
    }
}
