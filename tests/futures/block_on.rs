//! `Simulation::block_on`.

use std::future::{pending, poll_fn, ready};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tourbillon::{Handle, Simulation, TaskStatus};

use crate::support::{HOUR, SECOND, Tally, assert_mentions, ms, panic_message, simulation};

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

#[test]
fn what_is_due_runs_between_the_polls_of_a_future_that_yields() {
    let (mut sim, handle, start) = simulation();
    let (later, tally) = (handle.schedule(ms(1), || ()).unwrap(), Tally::default());
    sim.block_on(async {
        (0..3).for_each(|_| handle.execute(tally.task()).unwrap());
        yield_once().await;
        assert_eq!(tally.runs(), 3);
        for _ in 0..10 {
            yield_once().await;
        }
    });
    assert_eq!((sim.now(), later.status()), (start, TaskStatus::Pending));
}

#[test]
fn a_task_that_submits_itself_and_a_future_that_yields_take_turns() {
    fn again(handle: Handle, tally: Tally) {
        tally.task()();
        handle.clone().execute(|| again(handle, tally)).unwrap();
    }
    let ((mut sim, handle, _), tally) = (simulation(), Tally::default());
    again(handle, tally.clone());
    sim.block_on(async {
        while tally.runs() < 10 {
            yield_once().await;
        }
    });
    assert_eq!(tally.runs(), 10);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation")]
fn panics_after_a_million_steps_and_names_the_heartbeat() {
    let ((mut sim, handle, _), tally) = (simulation(), Tally::default());
    let heartbeat = handle.named("heartbeat");
    heartbeat
        .schedule_at_fixed_rate(SECOND, SECOND, tally.task())
        .unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| sim.block_on(pending::<()>()))).unwrap_err();
    assert_mentions(panic_message(&*panic), "\"heartbeat\"");
    assert_eq!(tally.runs(), 1_000_000);
}
