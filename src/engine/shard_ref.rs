//! How tasks and futures keep their engine alive without writing to a line that all threads share.

use std::cell::Cell;
use std::ops::Deref;

use super::{Engine, Phase, Profile, Scopes};
use crate::task::{BlockPool, Owner};
use crate::util::sync::{Arc, thread_local};

/// A handle's reference to the engine, for the threads of one shard. The alignment gives the count
/// of its `Arc` a cache line of its own.
#[repr(align(64))]
pub(crate) struct ShardRef {
    pub(crate) engine: Arc<Engine>,
    pub(crate) profile: Profile,
    /// Even a task with no handle needs this, for its profile or to give its memory back.
    is_needed_by_all: bool,
}

thread_local! {
    /// The reference that this thread last let go of. A timeout that replaces another takes it over,
    /// which spares both updates of the count. It can keep one dead engine's memory until this thread
    /// next makes or drops a task, or exits.
    static SPARE: Cell<Option<Arc<ShardRef>>> = const { Cell::new(None) };
}

/// Exchanges the spare reference. A thread that is exiting has none.
#[inline]
fn swap_spare(spare: Option<Arc<ShardRef>>) -> Option<Arc<ShardRef>> {
    SPARE.try_with(|cell| cell.replace(spare)).ok()?
}

impl ShardRef {
    pub(crate) fn new(engine: Arc<Engine>, profile: Profile) -> Self {
        Self {
            is_needed_by_all: !profile.is_plain() || engine.reserve.is_some(),
            engine,
            profile,
        }
    }

    #[inline]
    pub(crate) fn scopes(&self) -> Scopes<'_> {
        self.engine.scopes(self.profile.group.as_deref())
    }

    /// Like `Arc::clone`. [`Owner::release`] is its `drop`.
    #[inline]
    pub(super) fn acquire(this: &Arc<Self>) -> Arc<Self> {
        let spare = swap_spare(None).filter(|spare| Arc::ptr_eq(spare, this));
        spare.unwrap_or_else(|| this.clone())
    }

    /// The owner for a task that no user will hold.
    #[inline]
    pub(super) fn acquire_if_needed(this: &Arc<Self>) -> Option<Arc<Self>> {
        this.is_needed_by_all.then(|| Self::acquire(this))
    }

    /// Lets go of this thread's spare reference, so that dropping a scheduler frees it.
    pub(super) fn drop_spare() {
        swap_spare(None);
    }
}

impl Owner for ShardRef {
    #[inline]
    fn reserve(&self) -> Option<&BlockPool> {
        self.engine.reserve.as_ref()
    }

    #[inline]
    fn release(this: Arc<Self>) {
        swap_spare((this.engine.phase() == Phase::Running).then_some(this));
    }
}

/// A counted reference to a [`ShardRef`], which comes from and goes to the thread's spare.
pub(crate) struct CachedRef(Option<Arc<ShardRef>>);

impl CachedRef {
    #[inline]
    pub(crate) fn new(shard_ref: &Arc<ShardRef>) -> Self {
        Self(Some(ShardRef::acquire(shard_ref)))
    }
}

impl Deref for CachedRef {
    type Target = Arc<ShardRef>;

    #[inline]
    fn deref(&self) -> &Arc<ShardRef> {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for CachedRef {
    #[inline]
    fn drop(&mut self) {
        if let Some(shard_ref) = self.0.take() {
            ShardRef::release(shard_ref);
        }
    }
}
