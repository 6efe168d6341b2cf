//! Promise 15: no load makes memory grow, a call stall or a cost turn quadratic.
//!
//! These tests count work and bytes, and never time. Work is counted only in test builds of the
//! library, so they are compiled into its unit tests: `cargo test --lib cost::`. Apart from that
//! counter, its clock and the polls of `nap`, they use only the public API.
//!
//! `loads` holds particular loads that are known to be hard for a timer, and `search` looks for
//! others. `TOURBILLON_SEARCH_SECONDS` makes the search long and runs the loads at full size.

#[path = "../support/mod.rs"]
mod support;

mod delay_queue;
mod handles;
mod host;
mod limits;
mod loads;
mod nap;
mod pages;
mod player;
mod search;
mod shape;
mod task;
mod virtual_driver;
