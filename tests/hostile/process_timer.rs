//! The thread of the process's timer: when it starts, and that nothing waits for it.

use std::sync::mpsc;
use std::{future, thread};

use backon::{ConstantBuilder, Retryable};
use futures_executor::block_on;
use tourbillon::{DelayQueue, Simulation, time};

use crate::MOMENT;
use crate::process::{isolated, status};
use crate::support::{HOUR, PATIENCE};

#[test]
fn one_thread_starts_and_only_when_something_waits_on_it() {
    isolated(|| {
        let threads = status("Threads");
        let mut queue = DelayQueue::new();
        let key = queue.insert((), HOUR);
        assert!(queue.pop_expired(time::now()).is_none() && queue.next_wake().is_some());
        Simulation::new().block_on(async { time::sleep(HOUR).await });
        assert_eq!(status("Threads"), threads);

        block_on(time::sleep(MOMENT));
        queue.reset(key, MOMENT);
        block_on(queue.expired());
        assert_eq!(status("Threads"), threads + 1);
    });
}

/// The child's `main` returns while the loop runs, and `isolated` waits for it to exit.
#[test]
fn a_process_exits_while_a_retry_loop_is_running() {
    isolated(|| {
        let (report, attempts) = mpsc::channel();
        thread::spawn(move || {
            let attempt = || future::ready(Err::<(), _>(report.send(time::now())));
            let for_ever = ConstantBuilder::new()
                .with_delay(MOMENT)
                .without_max_times();
            block_on(attempt.retry(for_ever).sleep(time::sleep))
        });
        let [first, second] = [(); 2].map(|()| attempts.recv_timeout(PATIENCE).unwrap());
        assert!(second - first >= MOMENT);
    });
}
