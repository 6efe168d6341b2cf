//! Promises 15 and 16: no load makes memory grow, a call stall, a cost turn quadratic or urgent work late.
//!
//! These tests count work and bytes, and never time. Work is counted only in test builds of the
//! library, so they are compiled into its unit tests: `cargo test --lib cost::`. Apart from that
//! counter, its clock and the polls of `nap`, they use only the public API.
//!
//! `loads` holds particular loads that are known to be hard for a timer, and `search` looks for
//! others. `starving` and `overload` search among loads that the host cannot keep up with.
//! `TOURBILLON_SEARCH_SECONDS` makes each search long and runs the loads at full size.

#[path = "../support/mod.rs"]
mod support;

mod delay_queue;
mod handles;
mod heartbeat;
mod host;
mod lag;
mod limits;
mod loads;
mod nap;
mod overload;
mod pages;
mod player;
mod search;
mod shape;
mod starving;
mod task;
mod virtual_driver;
