//! A box that is installed at most once, by whichever thread comes first.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::AtomicPtr;

/// Like `OnceLock<Box<T>>`, but no thread waits for another: a loser drops the value that it made.
///
/// Its one access rule is that the pointer, once set, came from a box and stays until the drop.
pub(crate) struct OnceBox<T: Send + Sync> {
    pointer: AtomicPtr<T>,
    owns: PhantomData<Box<T>>,
}

impl<T: Send + Sync> Default for OnceBox<T> {
    fn default() -> Self {
        Self {
            pointer: AtomicPtr::new(ptr::null_mut()),
            owns: PhantomData,
        }
    }
}

impl<T: Send + Sync> OnceBox<T> {
    #[cfg(not(tourbillon_loom))]
    pub(crate) const fn empty() -> Self {
        Self {
            pointer: AtomicPtr::new(ptr::null_mut()),
            owns: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // Acquire, with the exchange in `get_or_try_init`: the value is initialised.
        let pointer = self.pointer.load(Acquire);
        // SAFETY: by the access rule it is null, or lives as long as `self`.
        unsafe { pointer.as_ref() }
    }

    #[inline]
    pub(crate) fn get_or_init(&self, mut make: impl FnMut() -> Box<T>) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let Ok(value) = self.get_or_try_init(|| Ok::<_, Infallible>(make()));
        value
    }

    #[cold]
    pub(crate) fn get_or_try_init<E>(
        &self,
        mut make: impl FnMut() -> Result<Box<T>, E>,
    ) -> Result<&T, E> {
        loop {
            if let Some(value) = self.get() {
                return Ok(value);
            }
            let fresh = Box::into_raw(make()?);
            // Release: see `get`.
            let set = (self.pointer).compare_exchange(ptr::null_mut(), fresh, Release, Relaxed);
            if set.is_err() {
                // SAFETY: the access rule does not cover it, since it was never installed.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Send + Sync> Drop for OnceBox<T> {
    fn drop(&mut self) {
        let pointer = self.pointer.load(Relaxed);
        if !pointer.is_null() {
            // SAFETY: by the access rule it came from a box, and no borrow of it is left.
            drop(unsafe { Box::from_raw(pointer) });
        }
    }
}
