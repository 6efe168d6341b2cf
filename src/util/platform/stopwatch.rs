//! Nanoseconds on `Instant`'s clock. On Linux it reads that clock itself, since `Instant`'s checked
//! arithmetic takes half as long again as the read.

#![allow(unsafe_code)]

use std::time::Instant;

use crate::util::sync;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stopwatch {
    pub(crate) start: Instant,
    #[cfg(all(target_os = "linux", not(tourbillon_loom)))]
    reading: u64,
}

#[cfg(not(all(target_os = "linux", not(tourbillon_loom))))]
impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { start: sync::now() }
    }

    #[inline]
    pub(crate) fn nanos(&self) -> u64 {
        sync::now().saturating_duration_since(self.start).as_nanos() as u64
    }
}

#[cfg(all(target_os = "linux", not(tourbillon_loom)))]
impl Stopwatch {
    pub(crate) fn start() -> Self {
        let (before, start, after) = (Self::read(), sync::now(), Self::read());
        // The earliest instant is 2⁶³ seconds before the clock's zero, which is a multiple of 2⁶⁴ ns.
        // Should std change that, `after` makes this a few nanoseconds slow, so no task is early.
        let earliest = super::saturating_sub(start, std::time::Duration::MAX);
        let exact = Some((start - earliest).as_nanos() as u64);
        let reading = (exact.filter(|exact| (before..=after).contains(exact))).unwrap_or(after);
        Self { start, reading }
    }

    #[inline]
    pub(crate) fn nanos(&self) -> u64 {
        if cfg!(test) {
            // The tests of cost put another clock in `Instant`'s place.
            return sync::now().saturating_duration_since(self.start).as_nanos() as u64;
        }
        // As `Instant` does, should a faulty clock go back. To wrap would make every task due.
        Self::read().saturating_sub(self.reading)
    }

    /// Through libc as std goes, so that a program which replaces the call changes both.
    #[inline]
    fn read() -> u64 {
        let mut time = std::mem::MaybeUninit::<libc::timespec>::zeroed();
        // SAFETY: the call writes only to `time`, for which zeroes are a valid value too.
        let time = unsafe {
            libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
            time.assume_init()
        };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn it_starts_at_the_very_nanosecond_of_its_instant() {
        let [first, second] = [(); 2].map(|()| Stopwatch::start());
        let apart = Duration::from_nanos(second.reading - first.reading);
        assert_eq!(first.start + apart, second.start);
        let earliest = super::super::saturating_sub(first.start, Duration::MAX);
        assert_eq!((first.start - earliest).as_nanos() as u64, first.reading);
    }
}
