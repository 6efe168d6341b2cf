//! What a test takes from the machine and the environment.

use std::time::Duration;
use std::{env, thread};

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The number in the environment variable `name`, if that is set.
pub fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|error| panic!("{name}={value}: {error}")),
    )
}

/// How long to search for costly loads, if a long search was asked for.
pub fn long_search() -> Option<Duration> {
    setting("TOURBILLON_SEARCH_SECONDS").map(Duration::from_secs)
}

/// The size of a load: quick without optimisation, or at full scale beside a long search.
pub fn short_or_full(short: usize, full: usize) -> usize {
    long_search().map_or(short, |_| full)
}
