//! Numbers that any thread updates with a plain load and store, which costs less than an
//! atomic update. Two updates at once may lose one, so nothing but speed and space may rest on them.

use std::sync::atomic::Ordering::Relaxed;

macro_rules! hint {
    ($name:ident, $atomic:ident, $number:ty) => {
        #[derive(Default)]
        pub(crate) struct $name(super::$atomic);

        impl From<$number> for $name {
            fn from(value: $number) -> Self {
                Self(super::$atomic::new(value))
            }
        }

        impl $name {
            #[inline]
            pub(crate) fn get(&self) -> $number {
                #[cfg(tourbillon_loom)]
                if super::are_hints_fresh() {
                    return self.0.fetch_or(0, Relaxed);
                }
                self.0.load(Relaxed)
            }

            #[inline]
            pub(crate) fn set(&self, value: $number) {
                self.0.store(value, Relaxed);
            }
        }
    };
}

hint!(HintU8, AtomicU8, u8);
hint!(HintU32, AtomicU32, u32);
hint!(HintU64, AtomicU64, u64);
