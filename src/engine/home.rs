//! How tasks and futures keep their engine alive without writing to a line that all threads share.

use std::cell::Cell;
use std::ops::Deref;

use super::{Engine, Phase};
use crate::util::shard::Shard;
use crate::util::sync::{Arc, thread_local};

/// One shard's reference to the engine. The alignment gives its count a cache line of its own.
#[repr(align(64))]
pub(crate) struct Home {
    pub(crate) engine: Arc<Engine>,
    pub(crate) shard: Shard,
}

thread_local! {
    /// The reference that this thread last let go of. A timeout that replaces another takes it over,
    /// and spares both updates of the count. It can keep one dead engine's memory until this thread
    /// next drops a task or exits.
    static SPARE: Cell<Option<Arc<Home>>> = const { Cell::new(None) };
}

/// Exchanges the spare reference. A thread that is exiting has none.
#[inline]
fn swap_spare(home: Option<Arc<Home>>) -> Option<Arc<Home>> {
    SPARE.try_with(|spare| spare.replace(home)).ok()?
}

impl Home {
    /// Lets go of this thread's spare reference, so that dropping a scheduler frees it.
    pub(crate) fn drop_spare() {
        swap_spare(None);
    }
}

/// A counted reference to a [`Home`].
pub(crate) struct HomeRef(Option<Arc<Home>>);

impl HomeRef {
    pub(crate) const NONE: Self = Self(None);

    #[inline]
    pub(crate) fn new(home: &Arc<Home>) -> Self {
        let spare = swap_spare(None).filter(|spare| Arc::ptr_eq(spare, home));
        Self(Some(spare.unwrap_or_else(|| home.clone())))
    }
}

impl Deref for HomeRef {
    type Target = Home;

    #[inline]
    fn deref(&self) -> &Home {
        self.0.as_ref().expect("a task with a handle has a home")
    }
}

impl Drop for HomeRef {
    #[inline]
    fn drop(&mut self) {
        if let Some(home) = self.0.take() {
            swap_spare((home.engine.phase() == Phase::Running).then_some(home));
        }
    }
}
