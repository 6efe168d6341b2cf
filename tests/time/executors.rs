//! The same code in real time on each executor. No tokio runtime here has a time driver.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use async_executor::LocalExecutor;
use futures_executor::{LocalPool, block_on};
use tokio::runtime::{Builder, Runtime};
use tokio::task::coop;
use tourbillon::{DelayQueue, time};

use crate::support::*;

async fn application() {
    let start = Instant::now();
    time::sleep(ms(2)).await;
    assert!(start.elapsed() >= ms(2));

    assert_eq!(time::timeout(HOUR, time::sleep(ms(1))).await, Ok(()));
    for limit in [NOW, ms(2)] {
        let start = Instant::now();
        assert!(time::timeout(limit, pending::<()>()).await.is_err());
        assert!(start.elapsed() >= limit);
    }

    let first = Instant::now();
    let (mut ticks, mut queue) = (time::interval_at(first, us(10)), DelayQueue::new());
    for n in 0..300 {
        assert_eq!(ticks.tick().await, first + us(10) * n);
        assert!(first.elapsed() >= us(10) * n);
        queue.insert(n, ms(1));
    }
    for n in 0..300 {
        let expired = queue.expired().await;
        assert!(expired.value == n && expired.deadline <= Instant::now());
    }
}

/// Two tasks, of which the first ends only if it lets the second run.
fn tasks() -> (impl Future<Output = ()>, impl Future<Output = ()>) {
    let flag = Arc::new(AtomicBool::new(false));
    let raised = flag.clone();
    let spinner = async move {
        while !flag.load(Relaxed) {
            time::sleep(NOW).await;
        }
    };
    (spinner, async move {
        application().await;
        raised.store(true, Relaxed);
    })
}

fn runtimes() -> [Runtime; 2] {
    let several = Builder::new_multi_thread().worker_threads(1).build();
    [Builder::new_current_thread().build(), several].map(Result::unwrap)
}

fn on_async_executor() {
    let (executor, (spinner, other)) = (LocalExecutor::new(), tasks());
    let (spinner, other) = (executor.spawn(spinner), executor.spawn(other));
    block_on(executor.run(async { (spinner.await, other.await) }));
}

fn on_futures_executor() {
    block_on(application());
    let (spinner, other) = tasks();
    let (mut spinner, mut other) = (Box::pin(spinner), Some(Box::pin(other)));
    LocalPool::new().run_until(poll_fn(|cx| {
        other.take_if(|other| other.as_mut().poll(cx).is_ready());
        spinner.as_mut().poll(cx)
    }));
}

#[test]
fn under_both_of_tokios_runtimes() {
    without_hanging(|| {
        for runtime in runtimes() {
            let (spinner, other) = tasks();
            for task in [runtime.spawn(spinner), runtime.spawn(other)] {
                runtime.block_on(task).unwrap();
            }
        }
    });
}

#[test]
fn under_async_executor() {
    without_hanging(on_async_executor);
}

#[test]
fn under_futures_executor() {
    without_hanging(on_futures_executor);
}

#[test]
fn nested_in_a_tokio_task_with_a_budget_and_without() {
    without_hanging(|| {
        for runtime in runtimes() {
            let task = runtime.spawn(async {
                on_async_executor();
                on_futures_executor();
                assert!(coop::has_budget_remaining());
                while coop::has_budget_remaining() {
                    coop::consume_budget().await;
                }
                block_on(application());
            });
            runtime.block_on(task).unwrap();
        }
    });
}
