//! Timeouts and tokio's cooperative budget, with the feature `tokio` and without.

use std::future::{pending, poll_fn};
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::task::coop;
use tourbillon::{Scheduler, Simulation, time};

use crate::support::*;

fn on_tokio(test: impl AsyncFnOnce() + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    without_hanging(|| runtime.unwrap().block_on(test()));
}

fn waiting_messages(count: u32) -> mpsc::UnboundedReceiver<u32> {
    let (sender, receiver) = mpsc::unbounded_channel();
    (0..count).for_each(|n| sender.send(n).unwrap());
    receiver
}

async fn spend_budget() {
    while coop::has_budget_remaining() {
        coop::consume_budget().await;
    }
}

#[test]
fn an_overdue_timeout_loses_no_message_that_waits() {
    on_tokio(async || {
        let (past, scheduler) = (Instant::now(), Scheduler::new(1).unwrap());
        let mut messages = waiting_messages(2000);
        for n in 0..1000 {
            assert_eq!(time::timeout_at(past, messages.recv()).await, Ok(Some(n)));
        }
        for n in 1000..2000 {
            let received = scheduler.timeout_at(past, messages.recv());
            assert_eq!(received.await, Ok(Some(n)));
        }
    });
}

#[test]
fn a_future_that_spends_the_last_of_the_budget_at_its_first_poll_gets_another() {
    on_tokio(async || {
        let mut messages = waiting_messages(3000);
        for _ in 0..1000 {
            let three = async {
                [
                    messages.recv().await,
                    messages.recv().await,
                    messages.recv().await,
                ]
            };
            assert!(time::timeout(NOW, three).await.is_ok());
        }
    });
}

#[test]
fn a_timeout_ends_a_loop_that_spends_every_budget() {
    on_tokio(async || {
        let mut polls = 0;
        let busy = async {
            loop {
                spend_budget().await;
                polls += 1;
                coop::consume_budget().await;
            }
        };
        assert!(time::timeout(NOW, busy).await.is_err());
        assert_eq!(polls, 2);
    });
}

#[test]
fn timers_spend_no_budget_and_need_none() {
    on_tokio(async || {
        futures_executor::block_on(async {
            for _ in 0..200 {
                time::sleep(NOW).await;
            }
        });
        assert!(coop::has_budget_remaining());
        spend_budget().await;
        futures_executor::block_on(async {
            time::sleep(MILLISECOND).await;
            assert!(time::timeout(MILLISECOND, pending::<()>()).await.is_err());
        });
    });
}

#[test]
fn only_without_the_feature_does_every_overdue_timeout_yield_once() {
    let sim = Simulation::new();
    let mut polls = 0;
    let counting = poll_fn(|_| {
        polls += 1;
        std::task::Poll::<()>::Pending
    });
    let (mut timeout, probe) = (sim.timeout(NOW, counting), Probe::default());
    while probe.poll(&mut timeout).is_pending() {}
    drop(timeout);
    let yields = usize::from(!cfg!(feature = "tokio"));
    assert_eq!((polls, probe.wakes()), (1 + yields, yields));
}

#[cfg(feature = "tokio")]
#[test]
fn a_budget_that_was_spent_before_a_later_poll_does_not_lose_a_reply() {
    on_tokio(async || {
        let (mut sim, (sender, mut receiver)) = (Simulation::new(), mpsc::unbounded_channel());
        let _entered = sim.enter();
        let mut reply = Box::pin(time::timeout(SECOND, receiver.recv()));
        Probe::waiting_on(&mut reply);
        sender.send(7).unwrap();
        sim.advance(SECOND);
        // A neighbour in the same task takes the whole budget, several polls in a row.
        for _ in 0..10 {
            spend_budget().await;
            assert_eq!(Probe::waiting_on(&mut reply).wakes(), 1);
            tokio::task::yield_now().await;
        }
        assert_eq!(reply.await, Ok(Some(7)));
    });
}

#[cfg(feature = "tokio")]
#[test]
fn a_simulation_inside_a_tokio_task_receives_every_message() {
    on_tokio(async || {
        let mut messages = waiting_messages(200);
        Simulation::new().block_on(async {
            for n in 0..200 {
                assert_eq!(time::timeout(SECOND, messages.recv()).await, Ok(Some(n)));
            }
        });
    });
}
