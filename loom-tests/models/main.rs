//! Loom models of the library's own source, driven through its public API. Run `cargo loom`.
//!
//! The wheel is shrunk so that a few tasks reach its edges. A chunk has two cells. The three levels
//! have four slots each, of 4, 8 and 16 ns. So from time 0, a deadline of 5 ns is on level 0, and one
//! of 26 ns is on level 1, from which it is moved down at 16 ns.

mod alarms;
mod cancelling;
mod capacity;
mod filing;
mod joining;
mod moving;
mod pool;
mod recurring;
mod shutdown;
mod support;
mod waking;
