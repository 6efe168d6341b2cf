//! Batch cancellation from many more threads than cores, which leaves the hosts' own threads little
//! time for their chores.

use crate::stage::Stage;
use crate::support::load::client::Client;
use crate::support::{DAY, HOUR, SECOND, cores};

const LARGEST_BATCH: usize = 1000;

/// A task with an empty closure, its handle, and its share of the wheel.
const BYTES_PER_TASK: usize = 256;

pub fn threads() -> usize {
    (4 * cores()).max(32)
}

/// The memory that all the threads' batches may take at once.
pub fn heap_allowance() -> usize {
    threads() * LARGEST_BATCH * BYTES_PER_TASK
}

/// Schedules a batch of distant tasks, and cancels them all.
pub fn cancel_a_batch(client: &mut Client, stage: &Stage) {
    let rng = &mut client.rng;
    let handle = &stage.pick_long_lived(rng).handle;
    let spread = if rng.bool() { DAY } else { SECOND };
    let count = rng.usize(LARGEST_BATCH / 2..=LARGEST_BATCH);
    let mut batch = Vec::from_iter((0..count).map(|_| {
        let delay = HOUR + spread.mul_f64(rng.f64());
        handle.schedule(delay, || ()).unwrap()
    }));
    if rng.bool() {
        rng.shuffle(&mut batch);
    }
    assert!(batch.into_iter().all(|task| task.cancel()));
    client.counts.add("cancelled in batches", count as u64);
}
