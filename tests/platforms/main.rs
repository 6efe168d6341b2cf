//! What differs between operating systems. `.ci/cross` runs it on others.

#[path = "../support/mod.rs"]
mod support;

mod clock;
mod thread_exit;
#[cfg(target_os = "linux")]
mod timer_slack;
mod waits;
