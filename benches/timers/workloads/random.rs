//! Random delays, the same for every Rust timer and in every run.

use std::ops::Range;
use std::time::Duration;

/// Endless delays spread evenly over `range`, at about a nanosecond each.
pub fn delays(range: Range<Duration>) -> impl Clone + FnMut() -> Duration {
    // Knuth's MMIX linear congruential generator. Its low bits are poor, and go unused.
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    const INCREMENT: u64 = 1_442_695_040_888_963_407;

    let (least, width) = (range.start.as_nanos(), (range.end - range.start).as_nanos());
    let mut state = 0_u64;
    move || {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
        Duration::from_nanos((least + ((u128::from(state) * width) >> u64::BITS)) as u64)
    }
}
