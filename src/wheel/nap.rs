//! Decides when deadlines are so dense that the next poll should wait, and release many at once.

use std::time::Duration;

use crate::clock::Nanos;
use crate::util::sync::scaled;

/// How far apart the polls are while deadlines are dense.
pub(crate) const NAP: Duration = Duration::from_nanos(scaled(200_000, 2) as u64);
/// Deadlines are dense from this many in a nap. A timed sleep for each would then take all of a core,
/// since one costs about 25 µs.
const DENSE: u32 = scaled(8, 2) as u32;

pub(super) struct Nap {
    /// How many entries have been released since `since`.
    released: u32,
    since: Nanos,
    /// No deadline needs a poll before this.
    pub(super) until: Nanos,
}

impl Nap {
    pub(super) const NONE: Self = Self {
        released: 0,
        since: Nanos::ZERO,
        until: Nanos::ZERO,
    };

    /// Notes a poll at `now`. The nap lasts for `length`, if there is one.
    pub(super) fn note(&mut self, released: u32, now: Nanos, length: Duration) {
        self.released += released;
        if self.released >= DENSE {
            if now.since(self.since) <= NAP / DENSE * self.released {
                self.until = now.after(length);
            }
            (self.released, self.since) = (0, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a poll begins a nap, when each releases `each` entries and they are `gap` apart.
    fn naps(each: u32, gap: Duration, length: Duration) -> bool {
        let (mut nap, mut now) = (Nap::NONE, Nanos::ZERO.after(Duration::from_secs(1)));
        (0..100).any(|_| {
            now = now.after(gap);
            nap.note(each, now, length);
            assert!(nap.until <= now.after(length));
            now < nap.until
        })
    }

    #[test]
    fn it_goes_by_the_rate_of_releases_however_they_are_grouped() {
        for each in [1, 2, DENSE, 256] {
            let gap = NAP / DENSE * each;
            assert!(naps(each, gap, NAP));
            assert!(!naps(each, gap + Duration::from_nanos(1), NAP));
            assert!(!naps(each, gap, Duration::ZERO));
        }
        assert!(!naps(0, Duration::ZERO, NAP));
    }
}
