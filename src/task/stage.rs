//! A task's body: its closure and then its result, in the same bytes.
//!
//! An enum would add a tag, which would cost each task eight bytes. So the
//! thread that owns the body (rule 2 or 3) keeps the tag, a [`Holds`], on its own stack.

#![allow(unsafe_code)]

use std::mem::{self, ManuallyDrop};

use super::Job;

#[repr(C)]
pub(super) union Storage<J: Job> {
    job: ManuallyDrop<J>,
    output: ManuallyDrop<J::Output>,
}

impl<J: Job> Storage<J> {
    #[inline]
    pub(super) fn new(job: J) -> Self {
        let job = ManuallyDrop::new(job);
        Self { job }
    }
}

/// What is in a [`Storage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holds {
    Job,
    Output,
    Nothing,
}

/// A [`Storage`] with its tag. Every method keeps the tag true, even when a destructor panics.
pub(crate) struct Stage<'a, J: Job> {
    storage: &'a mut Storage<J>,
    holds: &'a mut Holds,
}

impl<'a, J: Job> Stage<'a, J> {
    /// # Safety
    ///
    /// `holds` says what is in `storage`.
    #[inline]
    pub(super) unsafe fn new(storage: &'a mut Storage<J>, holds: &'a mut Holds) -> Self {
        Self { storage, holds }
    }

    #[inline]
    pub(super) fn job(&mut self) -> Option<&mut J> {
        // SAFETY: rule 2: the tag says that the job is there.
        (*self.holds == Holds::Job).then(|| unsafe { &mut *self.storage.job })
    }

    #[inline]
    pub(super) fn take_job(&mut self) -> J {
        assert_eq!(*self.holds, Holds::Job);
        *self.holds = Holds::Nothing;
        // SAFETY: rule 2: the tag said that the job was there, and no longer does.
        unsafe { ManuallyDrop::take(&mut self.storage.job) }
    }

    #[inline]
    pub(super) fn set_output(&mut self, output: J::Output) {
        self.storage.output = ManuallyDrop::new(output);
        *self.holds = Holds::Output;
    }

    #[inline]
    pub(super) fn take_output(&mut self) -> J::Output {
        assert_eq!(*self.holds, Holds::Output);
        *self.holds = Holds::Nothing;
        // SAFETY: rule 3: the tag said that the result was there, and no longer does.
        unsafe { ManuallyDrop::take(&mut self.storage.output) }
    }

    /// Drops the closure or the result.
    #[inline]
    pub(super) fn empty(&mut self) {
        match mem::replace(self.holds, Holds::Nothing) {
            // SAFETY: rule 2: as in `take_job`.
            Holds::Job => unsafe { ManuallyDrop::drop(&mut self.storage.job) },
            // SAFETY: rule 3: as in `take_output`.
            Holds::Output => unsafe { ManuallyDrop::drop(&mut self.storage.output) },
            Holds::Nothing => {}
        }
    }
}
