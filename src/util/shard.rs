//! Spreads threads over copies of the state that every submission writes.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Index;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::util::sync::{scaled, thread_local};

/// Which copy of some per-shard state. It is below the [`ShardCount`] that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shard(u8);

impl Shard {
    /// The most that a scheduler has.
    pub(crate) const COUNT: usize = scaled(64, 2);

    #[inline]
    pub(crate) fn nth(index: usize) -> Self {
        Self(index as u8)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// How many shards a scheduler has: a power of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShardCount(u8);

impl ShardCount {
    pub(crate) const ONE: Self = Self(1);

    /// Four for each core, so that two threads that run at the same moment seldom share one.
    pub(crate) fn for_cores(cores: NonZeroUsize) -> Self {
        let wanted = cores.get().saturating_mul(4);
        Self(wanted.min(Shard::COUNT).next_power_of_two() as u8)
    }

    /// The count for which `copies` were made, one for each shard.
    #[inline]
    pub(crate) fn of<T>(copies: &[T]) -> Self {
        Self(copies.len() as u8)
    }

    /// This count, or the power of two that covers `most` if that is less.
    pub(crate) fn at_most(self, most: usize) -> Self {
        Self(self.get().min(most).next_power_of_two() as u8)
    }

    pub(crate) fn get(self) -> usize {
        self.0.into()
    }

    /// The calling thread's shard, which never changes.
    #[inline]
    pub(crate) fn current(self) -> Shard {
        self.wrap(thread_number())
    }

    /// Counts round the shards.
    #[inline]
    pub(crate) fn wrap(self, number: u8) -> Shard {
        Shard(number & (self.0 - 1))
    }

    /// Every shard, beginning with `first`.
    pub(crate) fn all_from(self, first: Shard) -> impl Iterator<Item = Shard> {
        (0..self.0).map(move |step| self.wrap(first.0 + step))
    }

    pub(crate) fn all(self) -> impl Iterator<Item = Shard> {
        (0..self.0).map(Shard)
    }
}

/// Threads are numbered in turn, which spreads them more evenly than a hash would.
#[inline]
fn thread_number() -> u8 {
    #[cfg(not(tourbillon_loom))]
    static NEXT: AtomicU8 = AtomicU8::new(0);
    #[cfg(tourbillon_loom)]
    loom::lazy_static!(static ref NEXT: AtomicU8 = AtomicU8::new(0););

    thread_local! {
        // It has no destructor, so it can be read from those of other thread-locals.
        static NUMBER: Cell<Option<u8>> = const { Cell::new(None) };
    }
    NUMBER.with(|number| {
        number.get().unwrap_or_else(|| {
            let fresh = NEXT.fetch_add(1, Relaxed);
            number.set(Some(fresh));
            fresh
        })
    })
}

/// One `T` for each shard.
pub(crate) struct Sharded<T>(Box<[T]>);

impl<T> Sharded<T> {
    pub(crate) fn new(count: ShardCount, make: impl FnMut(Shard) -> T) -> Self {
        Self(count.all().map(make).collect())
    }

    #[inline]
    pub(crate) fn count(&self) -> ShardCount {
        ShardCount::of(&self.0)
    }

    /// The calling thread's copy.
    #[inline]
    pub(crate) fn local(&self) -> &T {
        &self[self.count().current()]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<T> Index<Shard> for Sharded<T> {
    type Output = T;

    #[inline]
    fn index(&self, shard: Shard) -> &T {
        &self.0[shard.index()]
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_thread_keeps_its_number_and_the_next_thread_gets_another() {
        let own = thread_number();
        assert_ne!(thread::spawn(thread_number).join().unwrap(), own);
        assert_eq!(thread_number(), own);
    }
}
