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
use std::sync::atomic::Ordering;

/// Locks `mutex`. No panic of a user's unwinds through a held mutex, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A compare-and-swap loop. std has two names for it, and no Rust that we support takes both.
pub(crate) trait Update<T> {
    /// Stores what `change` makes of the value, if anything. Either way, returns the value before.
    fn update_if(
        &self,
        set: Ordering,
        fetch: Ordering,
        change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T>;
}

macro_rules! update {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Update<$value> for $atomic {
            #[inline]
            fn update_if(
                &self,
                set: Ordering,
                fetch: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(fetch);
                loop {
                    match self.compare_exchange(old, change(old).ok_or(old)?, set, fetch) {
                        Ok(_) => return Ok(old),
                        Err(newer) => old = newer,
                    }
                }
            }
        }
    )*};
}

update!(AtomicU64: u64, std::sync::atomic::AtomicUsize: usize);
#[cfg(tourbillon_loom)]
update!(AtomicUsize: usize);
