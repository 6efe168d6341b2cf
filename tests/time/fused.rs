//! The traits of `futures-core`.

use std::future::poll_fn;
use std::pin::Pin;

use futures_core::{FusedFuture, FusedStream, Stream};
use tourbillon::{DelayQueue, RejectReason, Repeat, Simulation, time};

use crate::support::*;

async fn next<S: Stream + Unpin>(stream: &mut S) -> Option<S::Item> {
    poll_fn(|cx| Pin::new(&mut *stream).poll_next(cx)).await
}

#[test]
fn a_sleep_is_terminated_from_its_output_until_a_reset() {
    let mut sim = Simulation::new();
    let _entered = sim.enter();
    let (mut plain, mut fallible) = (time::sleep(SECOND), sim.sleep(SECOND));
    sim.advance(SECOND);
    assert!(!plain.is_terminated() && !fallible.is_terminated());
    assert!(poll_once(&mut plain).is_ready() && poll_once(&mut fallible).is_ready());
    assert!(plain.is_terminated() && fallible.is_terminated());

    plain.reset(sim.now() + SECOND);
    fallible.reset(sim.now() + SECOND);
    assert!(!plain.is_terminated() && !fallible.is_terminated());
    sim.shutdown();
    assert!(poll_once(&mut plain).is_pending() && poll_once(&mut fallible).is_ready());
    assert!(!plain.is_terminated() && fallible.is_terminated());
}

#[test]
fn only_the_stream_of_a_handle_ends() {
    let mut sim = Simulation::new();
    let (handle, start) = (sim.handle(), sim.now());
    sim.block_on(async {
        let (mut plain, mut queue) = (time::interval(SECOND), DelayQueue::new());
        let mut fallible = handle.interval(Repeat::fixed_rate(SECOND));
        queue.insert(7, HOUR);
        assert_eq!(next(&mut plain).await, Some(start));
        assert_eq!(next(&mut queue).await.unwrap().value, 7);
        assert!(!fallible.is_terminated());

        handle.shutdown();
        assert_eq!(next(&mut fallible).await, Some(Err(RejectReason::Shutdown)));
        assert!(fallible.is_terminated() && !plain.is_terminated() && !queue.is_terminated());
    });
}
