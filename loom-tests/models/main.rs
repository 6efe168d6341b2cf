//! Loom models of the library's own source, driven through its public API. Run `cargo loom`.
//!
//! The wheel is shrunk so that a few tasks reach its edges. A chunk has two cells. The three levels
//! have four slots each, of 4, 8 and 16 ns. So from time 0, a deadline of 5 ns is on level 0, and one
//! of 26 ns is on level 1, from which it is cascaded at 16 ns.

mod cancelling;
mod capacity;
mod expiring;
mod gates;
mod groups;
mod inserting;
mod joining;
mod memory;
mod moving;
mod pages;
mod pool;
mod publishing;
mod recurring;
mod room;
mod shedding;
mod shutdown;
mod sleeping;
mod support;
mod urgent;
mod waking;
