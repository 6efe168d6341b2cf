//! Keeps a panic in a user's code from reaching the scheduler's.

use std::any::Any;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

/// What a panic carried. Dropping it never unwinds, even if the value's destructor panics.
///
/// The outer box makes it one word, so that the outcome of every run is passed in registers.
pub(crate) struct Payload(Box<Box<dyn Any + Send>>);

impl Payload {
    #[cold]
    pub(crate) fn new(value: Box<dyn Any + Send>) -> Self {
        Self(Box::new(value))
    }

    pub(crate) fn get(&self) -> &(dyn Any + Send) {
        &**self.0
    }

    pub(crate) fn into_inner(mut self) -> Box<dyn Any + Send> {
        self.take()
    }

    /// The text of a `panic!`, which other payloads do not have.
    pub(crate) fn message(&self) -> Option<&str> {
        let literal = self.0.downcast_ref::<&str>().copied();
        literal.or_else(|| self.0.downcast_ref::<String>().map(String::as_str))
    }

    /// A payload with the same text, for a panic that must go to two places.
    pub(crate) fn imitate(&self) -> Self {
        match self.0.downcast_ref::<&str>() {
            Some(&literal) => Self::new(Box::new(literal)),
            None => Self::new(Box::new(self.message().unwrap_or("panicked").to_owned())),
        }
    }

    fn take(&mut self) -> Box<dyn Any + Send> {
        mem::replace(&mut *self.0, Box::new(()))
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        /// Destructors can panic with values whose destructors panic, without end.
        const NESTED_PANICS: usize = 8;

        let mut value = self.take();
        for _ in 0..NESTED_PANICS {
            match panic::catch_unwind(AssertUnwindSafe(|| drop(value))) {
                Ok(()) => return,
                Err(next) => value = next,
            }
        }
        mem::forget(value);
    }
}

#[inline]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(Payload::new)
}

/// Runs `f` and discards its panic, which the process's panic hook has already reported.
#[inline]
pub(crate) fn contain(f: impl FnOnce()) {
    drop(catch(f));
}
