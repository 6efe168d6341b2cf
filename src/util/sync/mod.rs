//! The one door to atomics, locks, sleeping and the clock: the platform's, or loom's.

pub(crate) mod hint;

#[cfg(not(tourbillon_loom))]
mod native;
#[cfg(not(tourbillon_loom))]
pub(crate) use native::*;

#[cfg(tourbillon_loom)]
pub mod model;
#[cfg(tourbillon_loom)]
pub(crate) use model::*;

use std::sync::PoisonError;

/// Locks `mutex`. No panic of a user's unwinds through a held mutex, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
