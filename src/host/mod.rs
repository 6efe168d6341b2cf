//! The three owners of a scheduler, which supply its threads and its time.

mod builder;
mod driver;
mod scheduler;
mod simulation;
mod virtual_clock;

pub use builder::Builder;
pub use driver::Driver;
pub use scheduler::Scheduler;
pub use simulation::Simulation;
pub use virtual_clock::VirtualClock;

/// Makes a host deref to its `handle` field, and hand out clones of it.
macro_rules! owns_handle {
    ($host:ty) => {
        impl $host {
            /// A handle for application code, which works alike with all three hosts.
            pub fn handle(&self) -> $crate::handle::Handle {
                self.handle.clone()
            }
        }

        impl std::ops::Deref for $host {
            type Target = $crate::handle::Handle;

            #[inline]
            fn deref(&self) -> &$crate::handle::Handle {
                &self.handle
            }
        }
    };
}
use owns_handle;
