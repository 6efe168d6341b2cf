//! Finds, among many containers, the one that may hold the least item by each of several measures.

use std::array;
use std::collections::{BTreeMap, BTreeSet};

use super::meter;

/// Each container has a bound for each of `N` measures, which none of its items is below.
pub(crate) struct Index<K, V, B, const N: usize> {
    containers: BTreeMap<K, ([B; N], V)>,
    orders: [BTreeSet<(B, K)>; N],
}

impl<K, V, B, const N: usize> Default for Index<K, V, B, N> {
    fn default() -> Self {
        Self {
            containers: BTreeMap::new(),
            orders: array::from_fn(|_| BTreeSet::new()),
        }
    }
}

impl<K: Copy + Ord, V, B: Copy + Ord, const N: usize> Index<K, V, B, N> {
    /// Adds a container, in place of any that has the same key.
    pub(crate) fn insert(&mut self, key: K, bounds: [B; N], container: V) {
        self.remove(key);
        for (order, bound) in self.orders.iter_mut().zip(bounds) {
            order.insert((bound, key));
        }
        self.containers.insert(key, (bounds, container));
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        let (bounds, container) = self.containers.remove(&key)?;
        meter::count(1);
        for (order, bound) in self.orders.iter_mut().zip(bounds) {
            order.remove(&(bound, key));
        }
        Some(container)
    }

    pub(crate) fn bounds(&self, key: K) -> Option<[B; N]> {
        self.containers.get(&key).map(|&(bounds, _)| bounds)
    }

    /// The first container from `key` on.
    #[inline]
    pub(crate) fn first_from(&mut self, key: K) -> Option<(K, &mut V)> {
        let (&key, (_, container)) = self.containers.range_mut(key..).next()?;
        Some((key, container))
    }

    /// The least bound of a measure, and the first container that has it.
    pub(crate) fn least(&self, measure: usize) -> Option<(B, K)> {
        self.orders[measure].first().copied()
    }
}
