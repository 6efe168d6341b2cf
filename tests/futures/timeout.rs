//! `timeout` and `timeout_at`.

use std::future::{self, pending, ready};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tourbillon::{TaskStatus, TimeoutError};

use crate::support::{HOUR, NANOSECOND, Probe, ms, simulation};

#[test]
fn passes_on_a_result_that_comes_in_time() {
    let (mut sim, handle, start) = simulation();
    let work = async {
        handle.sleep(ms(10) - NANOSECOND).await.unwrap();
        "done"
    };
    assert_eq!(sim.block_on(handle.timeout(ms(10), work)), Ok("done"));
    assert_eq!(sim.now(), start + ms(10) - NANOSECOND);
    assert_eq!(sim.next_deadline(), None, "the timer was left behind");
}

#[test]
fn elapses_exactly_at_the_limit_counted_from_the_call() {
    let (mut sim, handle, start) = simulation();
    let mut timeout = pin!(handle.timeout(ms(10), pending::<()>()));
    sim.advance(ms(4));
    let probe = Probe::waiting_on(&mut timeout);
    probe.expect_wake_at(&mut sim, start + ms(10));
    assert_eq!(probe.woken_with(&mut timeout), Err(TimeoutError::Elapsed));
}

#[test]
fn timeout_at_shares_one_deadline_between_steps() {
    let (mut sim, handle, start) = simulation();
    let deadline = start + ms(25);
    let steps = [(); 3].map(|()| sim.block_on(handle.timeout_at(deadline, handle.sleep(ms(10)))));
    assert_eq!(steps, [Ok(Ok(())), Ok(Ok(())), Err(TimeoutError::Elapsed)]);
    assert_eq!(sim.now(), deadline);
}

#[test]
fn a_ready_future_wins_over_a_deadline_that_has_passed() {
    let (mut sim, handle, start) = simulation();
    sim.advance(HOUR);
    assert_eq!(sim.block_on(handle.timeout_at(start, ready(1))), Ok(1));
    assert_eq!(sim.block_on(handle.timeout(ms(0), ready(2))), Ok(2));

    let mut both_due = pin!(handle.timeout(ms(10), handle.sleep(ms(20))));
    let probe = Probe::waiting_on(&mut both_due);
    sim.advance(ms(30));
    assert_eq!(probe.woken_with(&mut both_due), Ok(Ok(())));
}

#[test]
fn a_zero_limit_elapses_without_time_passing() {
    let (mut sim, handle, start) = simulation();
    let outcome = sim.block_on(handle.timeout(Duration::ZERO, pending::<()>()));
    assert_eq!((outcome, sim.now()), (Err(TimeoutError::Elapsed), start));
}

#[test]
fn the_largest_limit_is_no_limit() {
    let (mut sim, handle, _) = simulation();
    let slow = handle.sleep(HOUR * 1_000_000);
    let outcome = sim.block_on(handle.timeout(Duration::MAX, slow));
    assert_eq!(outcome, Ok(Ok(())));
}

#[test]
fn of_nested_timeouts_the_shorter_one_elapses() {
    let (mut sim, handle, _) = simulation();
    let mut nested =
        |outer, inner| sim.block_on(handle.timeout(outer, handle.timeout(inner, pending::<()>())));
    assert_eq!(nested(ms(1), ms(2)), Err(TimeoutError::Elapsed));
    assert_eq!(nested(ms(2), ms(1)), Ok(Err(TimeoutError::Elapsed)));
}

#[test]
fn takes_anything_that_turns_into_a_future() {
    struct Request;
    impl IntoFuture for Request {
        type Output = u8;
        type IntoFuture = future::Ready<u8>;
        fn into_future(self) -> Self::IntoFuture {
            ready(7)
        }
    }
    let (mut sim, handle, _) = simulation();
    assert_eq!(sim.block_on(handle.timeout(HOUR, Request)), Ok(7));
}

#[test]
fn abandoned_work_is_dropped() {
    let (mut sim, handle, _) = simulation();
    let resource = Arc::new(());
    let held = resource.clone();
    let work = async move {
        pending::<()>().await;
        drop(held);
    };
    assert!(sim.block_on(handle.timeout(ms(1), work)).is_err());
    assert_eq!(Arc::strong_count(&resource), 1);
}

#[test]
fn elapsing_cancels_a_guarded_task_and_leaves_a_plain_one() {
    let (mut sim, handle, _) = simulation();
    let [plain, guarded] = [(); 2].map(|()| handle.schedule(HOUR, || ()).unwrap());
    let controls = [plain.control(), guarded.control()];
    assert!(sim.block_on(handle.timeout(ms(1), plain)).is_err());
    let guarded = handle.timeout(ms(1), guarded.cancel_on_drop());
    assert!(sim.block_on(guarded).is_err());
    assert_eq!(
        controls.map(|task| task.status()),
        [TaskStatus::Pending, TaskStatus::Cancelled]
    );
}
