//! Random load from many threads, with every task audited.

pub mod client;
pub mod counts;
pub mod delay;
pub mod target;
pub mod watched;
pub mod witness;

use super::{PATIENCE, Planned, planned_panic, wait_until};
