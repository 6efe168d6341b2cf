//! The module `time`: its timers, the handle that they use, and other libraries on top of them.

#[path = "../support/mod.rs"]
mod support;

mod enter;
#[cfg(feature = "futures-core")]
mod fused;
#[cfg(feature = "hyper")]
mod http_server;
mod libraries;
mod timers;
