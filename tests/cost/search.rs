//! A seeded search for shapes of load that break promise 15 or 16.
//!
//! Each shape is played at sizes N and 10N. It fails if the work for each operation grows by more
//! than a logarithm, if bytes outgrow the live tasks, or if one step is larger than a slice. It also
//! fails if a `High` timer that is due waits for a lower run, or for more than a little work.
//!
//! By default a few shapes are played, always the same. For a long search from a random seed:
//!
//! ```text
//! TOURBILLON_SEARCH_SECONDS=600 cargo test --release --lib cost::search -- --nocapture
//! ```
//!
//! `TOURBILLON_SEARCH_SEED` gives the first seed. A failure prints the settings that replay it.

use std::ops::Range;
use std::time::Instant;

use super::limits::{SLICE, Step, URGENT_WAIT, allowed_mean};
use super::player::{Cost, play};
use super::shape::Shape;
use super::support::{long_search, setting};
use crate::util::meter;

/// The seeds of a short search, which takes half a minute without optimisation.
const SHORT_SEARCH: Range<u64> = 10..22;

/// Its N. At 10N, two looks at each task are more than a slice.
const SHORT_SIZE: usize = 2000;

/// The values of N that a long search takes in turn. A quadratic cost with a small factor, such as
/// one rescan for each thousand tasks, shows only at the largest.
const LONG_SIZES: [usize; 8] = [2000, 2000, 2000, 2000, 6000, 6000, 20_000, 100_000];

/// A search stops when this many shapes have failed.
const MOST_FAILURES: usize = 10;

/// What becomes of the work for each operation as a load grows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trend {
    Flat,
    Rising,
    /// So steep that the load was not played to its end.
    Runaway,
}

/// Plays `shape` at a larger size than `smaller` is from, and says whether the work grew too much.
fn play_larger(shape: &Shape, size: usize, smaller: &Cost) -> (Cost, Trend) {
    let allowed = allowed_mean(smaller.mean());
    // This cuts short only a load that has failed already.
    let work_limit = (allowed * 30.0 * smaller.operations as f64) as u64;
    let cost = play(shape, size, work_limit);
    let trend = if cost.work > work_limit {
        Trend::Runaway
    } else if cost.mean() > allowed {
        Trend::Rising
    } else {
        Trend::Flat
    };
    (cost, trend)
}

/// Returns a shape's largest step, and what is wrong with its cost.
fn examine(shape: &Shape, size: usize) -> (Step, Vec<String>) {
    let work_limit = 10 * SLICE * size as u64;
    let small = play(shape, size, work_limit);
    if small.work > work_limit {
        let fault = format!("the work for each operation is {:.1}", small.mean());
        return (small.largest_step, vec![fault]);
    }
    let (large, mut trend) = play_larger(shape, 10 * size, &small);
    // A chore that only a larger load sets off raises the cost once. A rescan goes on raising it.
    if trend == Trend::Rising {
        trend = play_larger(shape, 30 * size, &large).1;
    }

    let largest_step = small.largest_step.max(large.largest_step);
    let mut faults = Vec::new();
    if trend != Trend::Flat {
        let (from, to) = (small.mean(), large.mean());
        faults.push(format!(
            "the work for each operation grows from {from:.1} to {to:.1}"
        ));
    }
    if largest_step.work > SLICE {
        faults.push(largest_step.to_string());
    }
    let wait = small.longest_wait.max(large.longest_wait);
    if wait.runs > 0 || wait.work > URGENT_WAIT {
        let (runs, work) = (wait.runs, wait.work);
        faults.push(format!(
            "a High timer waits for {runs} runs and {work} units of work"
        ));
    }
    faults.extend(
        small
            .excess
            .or(large.excess)
            .map(|excess| excess.to_string()),
    );
    (largest_step, faults)
}

/// The seeds of another search: the `short` ones, or else as many as there is time for.
pub fn seeds(short: Range<u64>) -> impl Iterator<Item = u64> {
    let (start, length) = (Instant::now(), long_search());
    let default_seed = length.map_or(short.start, |_| fastrand::u32(..).into());
    let first = setting("TOURBILLON_SEARCH_SEED").unwrap_or(default_seed);
    (first..).take_while(move |&seed| match length {
        Some(length) => seed == first || start.elapsed() < length,
        None => seed - first < short.end - short.start,
    })
}

#[test]
fn no_shape_of_load_is_costly() {
    let _turn = meter::take_turn();
    let (start, length) = (Instant::now(), long_search());
    let default_seed = length.map_or(SHORT_SEARCH.start, |_| fastrand::u32(..).into());
    let first = setting("TOURBILLON_SEARCH_SEED").unwrap_or(default_seed);

    let (mut played, mut failures, mut largest) = (0, 0, (Step::default(), first));
    loop {
        let seed = first.wrapping_add(played);
        let (shape, mut size) = (Shape::draw(seed), SHORT_SIZE);
        // The short size comes first, because a quadratic load would take hours at the largest.
        let (mut step, mut faults) = examine(&shape, size);
        let long_size = LONG_SIZES[seed as usize % LONG_SIZES.len()];
        if length.is_some() && long_size > size && faults.is_empty() {
            size = long_size;
            let (large_step, large_faults) = examine(&shape, size);
            (step, faults) = (step.max(large_step), large_faults);
        }
        played += 1;
        largest = largest.max((step, seed));
        if !faults.is_empty() {
            failures += 1;
            let alone = length.map_or("", |_| " TOURBILLON_SEARCH_SECONDS=0");
            println!("TOURBILLON_SEARCH_SEED={seed}{alone} fails at N = {size}:");
            println!("  {}\n  {shape:?}", faults.join("\n  "));
        }
        let is_over = length.map_or(played == SHORT_SEARCH.end - SHORT_SEARCH.start, |length| {
            start.elapsed() >= length
        });
        if is_over || failures == MOST_FAILURES {
            break;
        }
    }
    let (step, seed) = largest;
    println!("{played} shapes from seed {first}; the largest step: {step}, with seed {seed}");
    assert_eq!(failures, 0, "some shapes of load are too costly");
}
