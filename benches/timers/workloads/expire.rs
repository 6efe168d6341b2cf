//! What it costs one async task to take values from a queue as they expire.

use std::future::poll_fn;
use std::iter;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;

use super::random;
use super::timing::nanos_after;
use crate::adapters::Expire;
use crate::sample::{CPU, Sample};
use crate::usage::Usage;

/// The entries are due at random within `span`, which begins `lead` after inserting does.
pub fn expire(mut queue: impl Expire, entries: usize, lead: Duration, span: Duration) -> Sample {
    // On one thread, which spares tokio-util a wake-up from another for each tick.
    let runtime = Builder::new_current_thread().enable_time().build();
    runtime.expect("a runtime can start").block_on(async {
        // Not zeroes, whose pages would be mapped only while the entries expire.
        let mut lateness = vec![i64::MAX; entries];
        let start = Instant::now();
        for delay in iter::repeat_with(random::delays(lead..lead + span)).take(entries) {
            queue.insert_at(delay.as_nanos() as u64, start + delay);
        }

        let usage = Usage::now();
        for late in &mut lateness {
            let delay = poll_fn(|cx| queue.poll_expired(cx)).await;
            *late = nanos_after(start + Duration::from_nanos(delay), Instant::now());
        }
        let cpu = usage.cpu_since();
        Sample::distribution(lateness).with(CPU, cpu)
    })
}
