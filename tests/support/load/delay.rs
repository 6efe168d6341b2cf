//! Random delays, spread evenly over their orders of magnitude so that every wheel level is used.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

/// From 1 µs to 2 ms.
pub fn brief(rng: &mut Rng) -> Duration {
    with_top_bit_in(10..21, rng)
}

/// From 1 µs to 34 ms: short enough to wait out.
pub fn near(rng: &mut Rng) -> Duration {
    with_top_bit_in(10..25, rng)
}

/// From 34 ms to for ever: the task has to be cancelled or moved.
pub fn far(rng: &mut Rng) -> Duration {
    match rng.u8(..32) {
        0 => Duration::MAX,
        _ => with_top_bit_in(25..64, rng),
    }
}

fn with_top_bit_in(bits: Range<u32>, rng: &mut Rng) -> Duration {
    let least = 1 << rng.u32(bits);
    Duration::from_nanos(least + rng.u64(..least))
}
