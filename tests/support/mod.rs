//! What the test programs share. Including it installs the counting allocator of [`heap`].

#![allow(
    dead_code,
    unused_imports,
    reason = "each program uses a different part"
)]

pub mod heap;
pub mod load;

mod event_loop;
mod failures;
mod host;
mod polling;
mod probes;
mod settings;
mod threads;
mod time;
mod waiting;

pub use event_loop::*;
pub use failures::*;
pub use host::*;
pub use polling::*;
pub use probes::*;
pub use settings::*;
pub use threads::*;
pub use time::*;
pub use waiting::*;
