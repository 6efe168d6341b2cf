//! Building blocks that know nothing of tasks or timers.

pub(crate) mod epoch;
pub(crate) mod fair;
pub(crate) mod index;
pub(crate) mod meter;
pub(crate) mod once_box;
pub(crate) mod platform;
pub(crate) mod runs;
pub(crate) mod shard;
pub(crate) mod stack;
pub(crate) mod sync;
pub(crate) mod table;
pub(crate) mod trace;
pub(crate) mod unwind;

/// The allocator refused memory that was to be set aside.
#[derive(Debug)]
pub(crate) struct OutOfMemory;

impl From<std::collections::TryReserveError> for OutOfMemory {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self
    }
}

/// Collects `items`, or reports that there is no memory for them.
pub(crate) fn try_boxed<T>(
    items: impl ExactSizeIterator<Item = T>,
) -> Result<Box<[T]>, OutOfMemory> {
    let mut all = Vec::new();
    all.try_reserve_exact(items.len())?;
    all.extend(items);
    Ok(all.into_boxed_slice())
}
