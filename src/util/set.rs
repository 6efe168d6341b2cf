//! A set of pointers that never rehashes them all at once.
//!
//! A `HashSet` does when it grows. This uses linear hashing (Litwin, 1980) instead: an insertion splits
//! at most one bucket, and a removal merges at most one. Only the vector of buckets, 6 to 12 bytes for
//! each pointer, is now and then reallocated whole.

use std::mem;

/// A value that is told from the others by where it points.
pub(crate) trait Address {
    fn address(&self) -> usize;
}

/// The table grows when its buckets hold more than this on average, and shrinks at under half of it.
const LOAD: usize = 4;

pub(crate) struct AddressSet<T> {
    buckets: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for AddressSet<T> {
    fn default() -> Self {
        Self {
            buckets: Vec::new(),
            len: 0,
        }
    }
}

impl<T: Address> AddressSet<T> {
    /// Adds a value that is not in the set.
    pub(crate) fn insert(&mut self, value: T) {
        if self.buckets.is_empty() {
            // Most sets stay small, and a push would make room for four buckets.
            self.buckets = vec![Vec::new()];
        }
        self.place(value);
        self.len += 1;
        if self.len > self.buckets.len() * LOAD {
            self.split();
        }
    }

    pub(crate) fn remove(&mut self, value: &T) -> Option<T> {
        let (index, address) = (self.bucket_of(value), value.address());
        let bucket = self.buckets.get_mut(index)?;
        let position = bucket.iter().position(|held| held.address() == address)?;
        let removed = bucket.swap_remove(position);
        self.len -= 1;
        if self.len < (self.buckets.len() - 1) * LOAD / 2 {
            self.merge();
        }
        Some(removed)
    }

    /// In no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.buckets.iter().flatten()
    }

    /// The low bits of the hash, less the highest of them if that bucket has not been split off yet.
    fn bucket_of(&self, value: &T) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (value.address() as u64).wrapping_mul(GOLDEN_RATIO);
        let span = self.buckets.len().next_power_of_two();
        // The high bits of a product are the well mixed ones.
        let index = hash.swap_bytes() as usize & (span - 1);
        index - usize::from(index >= self.buckets.len()) * (span / 2)
    }

    fn place(&mut self, value: T) {
        let index = self.bucket_of(&value);
        self.buckets[index].push(value);
    }

    fn split(&mut self) {
        let added = self.buckets.len();
        let source = mem::take(&mut self.buckets[added - (1 << added.ilog2())]);
        self.buckets.push(Vec::new());
        source.into_iter().for_each(|value| self.place(value));
    }

    fn merge(&mut self) {
        let last = self.buckets.pop().unwrap_or_default();
        last.into_iter().for_each(|value| self.place(value));
        if self.buckets.len() * 4 <= self.buckets.capacity() {
            self.buckets.shrink_to(self.buckets.len() * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    impl Address for usize {
        fn address(&self) -> usize {
            *self
        }
    }

    #[test]
    fn it_agrees_with_a_tree_as_it_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut tree) = (AddressSet::default(), BTreeSet::new());
        for inserts_in_ten in [0, 9, 1, 5, 0] {
            for _ in 0..5_000 {
                let value = random.usize(..1_000) * 16;
                if random.u8(..10) >= inserts_in_ten {
                    assert_eq!(set.remove(&value), tree.take(&value));
                } else if tree.insert(value) {
                    set.insert(value);
                }
            }
            assert_eq!(set.iter().count(), tree.len());
            assert!(set.iter().all(|value| tree.contains(value)));
        }
    }

    #[test]
    fn buckets_stay_short_at_any_stride_and_are_given_back() {
        for stride in [16, 48, 64, 144, 4096] {
            let values = (1..=20_000).map(|index| index * stride);
            let mut set = AddressSet::default();
            values.clone().for_each(|value| set.insert(value));
            let longest = set.buckets.iter().map(Vec::len).max();
            assert!(longest <= Some(8 * LOAD), "{longest:?} at {stride}");
            values.for_each(|value| assert_eq!(set.remove(&value), Some(value)));
            assert!(set.buckets.capacity() < 4);
        }
    }
}
