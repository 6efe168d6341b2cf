//! An array that any thread can grow, and whose items never move.

use std::array;

use super::once_box::OnceBox;
use super::sync::scaled;

const FAN_OUT: usize = scaled(512, 4);

type Node<T> = OnceBox<[T; FAN_OUT]>;

/// A tree of three levels, so it grows by a page at a time. It frees nothing until it is dropped.
pub(crate) struct Table<T: Send + Sync>(Node<Node<Node<T>>>);

impl<T: Send + Sync> Default for Table<T> {
    fn default() -> Self {
        Self(OnceBox::default())
    }
}

impl<T: Default + Send + Sync> Table<T> {
    #[cfg(not(tourbillon_loom))]
    pub(crate) const fn empty() -> Self {
        Self(OnceBox::empty())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        let branch = self.0.get()?.get(index / FAN_OUT / FAN_OUT)?.get()?;
        Some(&branch[index / FAN_OUT % FAN_OUT].get()?[index % FAN_OUT])
    }

    pub(crate) fn get_or_grow(&self, index: usize) -> &T {
        fn filled<T: Default + Send + Sync>(node: &Node<T>) -> &[T; FAN_OUT] {
            node.get_or_init(|| Box::new(array::from_fn(|_| T::default())))
        }
        let branch = filled(&filled(&self.0)[index / FAN_OUT / FAN_OUT]);
        &filled(&branch[index / FAN_OUT % FAN_OUT])[index % FAN_OUT]
    }
}
