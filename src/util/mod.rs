//! Building blocks that know nothing of tasks or timers.

pub(crate) mod heap;
pub(crate) mod meter;
pub(crate) mod shard;
pub(crate) mod sync;
pub(crate) mod trace;
pub(crate) mod unwind;
