//! Which hosts nap. A pool's threads keep real time, so these tests poll its wheel in their place.

use std::time::Duration;

use tourbillon::Handle;

use super::support::*;
use crate::queue::Tier;
use crate::wheel::{Locking, NAP, Slice};

/// Polls as the wheel asks through deadlines that are `gap` apart, and returns the longest that one
/// of them had to wait for its poll.
fn longest_wait(handle: &Handle, gap: Duration) -> Duration {
    let (engine, first) = (handle.engine(), handle.now() + HOUR);
    let deadlines = Vec::from_iter((0..500).map(|index| first + gap * index));
    let tasks = deadlines.iter().map(|&at| handle.schedule_at(at, || ()));
    let tasks = Vec::from_iter(tasks.map(Result::unwrap));
    let mut longest = Duration::ZERO;
    let mut now = engine.clock().now();
    for deadline in deadlines {
        let deadline = engine.clock().origin.nanos(deadline);
        while now < deadline {
            now = now.max(engine.next_poll());
            engine.poll(Tier::Ordinary, now, Slice::LARGE, Locking::Wait);
        }
        longest = longest.max(now.since(deadline));
    }
    assert!(tasks.iter().all(|task| task.cancel()));
    longest
}

fn longest_wait_on(kind: Kind, builder: tourbillon::Builder, gap: Duration) -> Duration {
    let host = kind.build(builder);
    let _blocked = host.hold();
    longest_wait(&host, gap)
}

#[test]
fn a_pool_naps_where_deadlines_are_dense_and_nowhere_else() {
    let dense = longest_wait_on(Kind::Scheduler, one_worker(), us(5));
    assert!((NAP - us(5)..=NAP).contains(&dense), "{dense:?}");
    assert_eq!(longest_wait_on(Kind::Scheduler, one_worker(), us(30)), NOW);
}

#[test]
fn a_pool_that_spins_and_a_host_without_threads_never_nap() {
    let spinning = one_worker().spin(us(1));
    assert_eq!(longest_wait_on(Kind::Scheduler, spinning, us(5)), NOW);
    for kind in Kind::THREADLESS {
        assert_eq!(longest_wait_on(kind, one_worker(), us(5)), NOW);
    }
}
