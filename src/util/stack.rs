//! A lock-free stack of indexes (Treiber, 1986), for free lists.
//!
//! The caller keeps the links, one for each index, in memory that outlives the stack. A pop may
//! therefore read the link of an index that another thread has just taken. The head carries a count
//! of pops, so that such a pop fails even if the index has been pushed again since.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, Update};

/// Ends a list of indexes.
pub(crate) const END: u32 = u32::MAX;

/// A list's first index, and a count that tells it from an earlier list with the same first index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) version: u32,
    pub(crate) first: u32,
}

impl Head {
    pub(crate) const EMPTY: Self = Self {
        version: 0,
        first: END,
    };

    #[inline]
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.version) << 32 | u64::from(self.first)
    }

    #[inline]
    pub(crate) fn unpack(word: u64) -> Self {
        Self {
            version: (word >> 32) as u32,
            first: word as u32,
        }
    }

    /// The next version of the list, which begins with `first`.
    pub(crate) fn succeeded_by(self, first: u32) -> Self {
        let version = self.version.wrapping_add(1);
        Self { version, first }
    }
}

pub(crate) struct IndexStack(AtomicU64);

impl Default for IndexStack {
    fn default() -> Self {
        Self(AtomicU64::new(Head::EMPTY.pack()))
    }
}

impl IndexStack {
    /// Gives up `index`, whose link is `link`.
    #[inline]
    pub(crate) fn push(&self, index: u32, link: &AtomicU32) {
        let push = |word| {
            let mut head = Head::unpack(word);
            link.store(head.first, Relaxed);
            head.first = index;
            Some(head.pack())
        };
        // Release, with `pop`: it sees the link, and all that was done with the index.
        let _ = self.0.update_if(Release, Relaxed, push);
    }

    #[inline]
    pub(crate) fn pop<'a>(&self, link: impl Fn(u32) -> &'a AtomicU32) -> Option<u32> {
        // Acquire: see `push`.
        let mut word = self.0.load(Acquire);
        loop {
            let head = Head::unpack(word);
            if head.first == END {
                return None;
            }
            let rest = head.succeeded_by(link(head.first).load(Relaxed)).pack();
            // Acquire on failure: see `push`. No head comes twice, so a success reads the very write
            // that has been acquired already.
            match self.0.compare_exchange(word, rest, Relaxed, Acquire) {
                Ok(_) => return Some(head.first),
                Err(current) => word = current,
            }
        }
    }
}
