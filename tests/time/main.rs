//! The module `time`: its timers, the handle that they use, and other libraries on top of them.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod enter;
mod executors;
#[cfg(feature = "futures-core")]
mod fused;
#[cfg(feature = "hyper")]
mod http_server;
mod libraries;
mod made_outside;
mod shutdown;
mod timers;
#[cfg(feature = "tokio")]
mod tokio_clock;
mod yielding;
