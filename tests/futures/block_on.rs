//! `Simulation::block_on`.

use std::future::{pending, poll_fn, ready};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tourbillon::{Simulation, TaskStatus};

use crate::support::{HOUR, ms, simulation};

#[test]
fn a_ready_future_runs_nothing_and_takes_no_time() {
    let (mut sim, handle, start) = simulation();
    let due = handle.submit(|| ()).unwrap();
    assert_eq!(sim.block_on(ready(1)), 1);
    assert_eq!((sim.now(), due.status()), (start, TaskStatus::Pending));
}

#[test]
fn runs_the_tasks_on_its_way_and_none_beyond() {
    let (mut sim, handle, start) = simulation();
    let tasks = [ms(9), ms(11)].map(|delay| handle.schedule(delay, || ()).unwrap());
    sim.block_on(handle.sleep(ms(10))).unwrap();
    assert_eq!(sim.now(), start + ms(10));
    assert_eq!(tasks.map(|task| task.is_finished()), [true, false]);
}

#[test]
fn concurrent_sleeps_overlap_and_each_sees_its_own_deadline() {
    let (mut sim, handle, start) = simulation();
    let woken_at = async |delay| {
        handle.sleep(delay).await.unwrap();
        handle.now() - start
    };
    let all = async { tokio::join!(woken_at(HOUR), woken_at(ms(1)), woken_at(ms(20))) };
    assert_eq!(sim.block_on(all), (HOUR, ms(1), ms(20)));
}

#[test]
fn a_task_can_complete_a_future_of_another_library() {
    let (mut sim, handle, start) = simulation();
    let (reply, replied) = oneshot::channel();
    handle.schedule(HOUR, move || reply.send(5)).unwrap();
    assert_eq!(sim.block_on(replied), Ok(5));
    assert_eq!(sim.now(), start + HOUR);
}

async fn yield_once() {
    let mut yielded = false;
    let future = poll_fn(|cx| {
        if yielded {
            return Poll::Ready(());
        }
        yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    });
    future.await
}

#[test]
fn a_future_that_wakes_itself_is_polled_again_before_time_moves() {
    let (mut sim, handle, start) = simulation();
    sim.block_on(yield_once());
    assert_eq!(sim.block_on(handle.timeout(HOUR, yield_once())), Ok(()));
    assert_eq!(sim.now(), start);
}

#[test]
#[should_panic(expected = "block_on")]
fn panics_when_nothing_is_left_to_wake_the_future() {
    let mut sim = Simulation::new();
    sim.schedule(ms(1), || ()).unwrap();
    sim.block_on(pending::<()>());
}

#[test]
#[should_panic(expected = "block_on")]
fn panics_when_only_a_deadline_that_never_comes_is_left() {
    let (mut sim, handle, _) = simulation();
    sim.block_on(handle.sleep(Duration::MAX)).unwrap();
}

#[test]
#[should_panic(expected = "a bug in a task")]
fn passes_on_the_panic_of_a_task_on_its_way() {
    let (mut sim, handle, _) = simulation();
    handle.execute(|| panic!("a bug in a task")).unwrap();
    sim.block_on(handle.sleep(ms(1))).unwrap();
}
