//! One word of a task that points to its owner, or to a trailer that points to its owner (rule 5).

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Owner, Waiters};
use crate::util::sync::{Arc, AtomicPtr, Mutex};
use crate::util::unwind::Payload;

/// Set in the word when it points to a trailer.
const IS_TRAILER: usize = 1;

/// What few tasks need, kept out of the allocation that all of them pay for.
pub(crate) struct Trailer {
    pub(crate) waiters: Waiters,
    pub(crate) panic: Mutex<Option<Payload>>,
    /// What the word held before.
    owner: *mut (),
}

/// It frees nothing when it is dropped: the task calls [`take`](Self::take).
pub(super) struct OwnerCell<O> {
    word: AtomicPtr<()>,
    owns: PhantomData<Arc<O>>,
}

impl<O: Owner> OwnerCell<O> {
    #[inline]
    pub(super) fn new(owner: Option<Arc<O>>) -> Self {
        const { assert!(align_of::<O>() > IS_TRAILER) };
        let owner = owner.map_or(ptr::null(), Arc::into_raw);
        Self {
            word: AtomicPtr::new(owner.cast_mut().cast()),
            owns: PhantomData,
        }
    }

    /// The trailer, or else the owner's pointer.
    #[inline]
    fn load(&self) -> Result<&Trailer, *mut ()> {
        // Acquire, with the exchange in `trailer`: the trailer is initialised.
        let word = self.word.load(Acquire);
        // SAFETY: rule 5: once installed it lives as long as the task.
        (as_trailer(word).map(|trailer| unsafe { &*trailer })).ok_or(word)
    }

    #[inline]
    pub(super) fn owner(&self) -> Option<&O> {
        let owner = self.load().map_or_else(|owner| owner, |found| found.owner);
        // SAFETY: rule 5: it is null, or a counted reference that is held until the task is freed.
        unsafe { owner.cast::<O>().as_ref() }
    }

    #[inline]
    pub(super) fn existing_trailer(&self) -> Option<&Trailer> {
        self.load().ok()
    }

    pub(super) fn trailer(&self) -> &Trailer {
        loop {
            let owner = match self.load() {
                Ok(trailer) => return trailer,
                Err(owner) => owner,
            };
            let fresh = Box::into_raw(Box::new(Trailer {
                waiters: Waiters::default(),
                panic: Mutex::default(),
                owner,
            }));
            let word = fresh.map_addr(|address| address | IS_TRAILER).cast();
            // Release: see `load`.
            if (self.word.compare_exchange(owner, word, Release, Relaxed)).is_err() {
                // SAFETY: rule 5: it was not installed, so nobody else has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// Frees the trailer, and returns the reference to the owner.
    ///
    /// # Safety
    ///
    /// The task is being freed, and this cell is not used again.
    #[inline]
    pub(super) unsafe fn take(&self) -> Option<Arc<O>> {
        let word = self.word.load(Relaxed);
        let owner = match as_trailer(word) {
            // SAFETY: rule 5: it came from a box, and by the caller's word is not used again.
            Some(trailer) => free_trailer(unsafe { Box::from_raw(trailer) }),
            None => word,
        };
        // SAFETY: rule 5: `new` made this pointer from the reference, which is taken back once.
        (!owner.is_null()).then(|| unsafe { Arc::from_raw(owner.cast_const().cast()) })
    }
}

#[inline]
fn as_trailer(word: *mut ()) -> Option<*mut Trailer> {
    (word.addr() & IS_TRAILER != 0).then(|| word.map_addr(|address| address ^ IS_TRAILER).cast())
}

#[cold]
#[expect(clippy::boxed_local, reason = "it keeps the drop out of line")]
fn free_trailer(trailer: Box<Trailer>) -> *mut () {
    trailer.owner
}
