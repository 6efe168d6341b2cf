//! A `Scheduler`'s own threads going to sleep and retiring. A lost wake-up shows as a deadlock.
//!
//! Three or four whole threads are too much to explore from start to end. So each model sets its
//! scene along one schedule, explores the race, and cleans up along one schedule again.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom::sync::atomic::fence;
use loom::sync::mpsc;
use tourbillon::model::advance_clock;
use tourbillon::{Builder, Priority, Scheduler, Sleep, ThreadSpec};

use crate::support::*;

/// `model` calls [`begin`] when its scene is set.
pub fn check_pool(builder: fn(Builder) -> Builder, model: fn(&Scheduler)) {
    check(move || {
        stop_exploring();
        let scheduler = builder(Builder::new().workers(1)).build().unwrap();
        settle();
        model(&scheduler);
        stop_exploring();
    });
}

/// The same with the timer thread held back until the end, for a race that is among the workers.
/// `model` also gets a channel that each worker sends on when it exits.
pub fn check_workers(workers: usize, model: fn(&Scheduler, &mpsc::Receiver<()>)) {
    check(move || {
        stop_exploring();
        let ((hold, release), (exit, exited)) = (gate(), mpsc::channel());
        let parts = Mutex::new((Some(hold), exit));
        let factory = move |spec: ThreadSpec| {
            let (hold, exit) = &mut *parts.lock().unwrap();
            let (hold, exit) = (
                hold.take_if(|_| spec.worker_index().is_none()),
                exit.clone(),
            );
            Ok(spawn(move || match hold {
                Some(hold) => {
                    hold();
                    spec.run();
                }
                None => {
                    spec.run();
                    exit.send(()).unwrap();
                }
            }))
        };
        let builder = Builder::new().workers(workers).thread_factory(factory);
        let scheduler = builder.build().unwrap();
        settle();
        model(&scheduler, &exited);
        stop_exploring();
        release();
        drop(scheduler);
        // Loom counts a message that is never received as a leak.
        while exited.try_recv().is_ok() {}
    });
}

/// Lets every other thread run until it sleeps. Loom then prefers the next one that is woken to this.
pub fn settle() {
    (0..4).for_each(|_| loom::thread::yield_now());
}

/// Also shows this thread, and any that it goes on to wake, what the others did before they fenced.
pub fn settle_and_catch_up() {
    settle();
    fence(SeqCst);
}

fn begin() {
    settle();
    explore();
}

/// Explores `race` until every other thread sleeps, and then verifies `outcome`.
pub fn explore_then(race: impl FnOnce(), outcome: impl FnOnce()) {
    begin();
    race();
    settle();
    verify(outcome);
}

/// Lets the other threads go to sleep and then checks `outcome`, all along one schedule.
fn verify(outcome: impl FnOnce()) {
    stop_exploring();
    settle();
    outcome();
    explore();
}

/// A task that blocks its worker, and the closure that lets it go.
pub fn gate() -> (impl FnOnce() + Send, impl FnOnce() + Send) {
    let (open, opened) = mpsc::channel();
    (
        move || opened.recv().unwrap(),
        move || open.send(()).unwrap(),
    )
}

/// The same, with a closure between them that blocks until the task has started.
pub fn slow_task() -> (impl FnOnce() + Send, impl FnOnce(), impl FnOnce()) {
    let [(wait_for_start, start), (block, unblock)] = [gate(), gate()];
    let task = move || {
        start();
        block();
    };
    (task, wait_for_start, unblock)
}

/// A lazy pool whose first worker does not begin until `model` calls its second argument.
fn check_starting(workers: usize, model: fn(&Scheduler, Box<dyn FnOnce()>)) {
    check(move || {
        stop_exploring();
        let (hold, release) = gate();
        let hold = Mutex::new(Some(hold));
        let factory = move |spec: ThreadSpec| {
            let hold = (hold.lock().unwrap()).take_if(|_| spec.worker_index().is_some());
            Ok(spawn(move || {
                hold.into_iter().for_each(|hold| hold());
                spec.run();
            }))
        };
        let builder = Builder::new().workers(workers).lazy_start(true);
        let scheduler = builder.thread_factory(factory).build().unwrap();
        settle();
        model(&scheduler, Box::new(release));
        stop_exploring();
    });
}

/// The worker finds nothing after its task, unless the push is quicker.
#[test]
fn a_push_against_the_worker_going_to_sleep() {
    check_workers(1, |scheduler, _| {
        let [(block, unblock), (wait, open)] = [gate(), gate()];
        scheduler.execute(block).unwrap();
        begin();
        unblock();
        scheduler.execute(open).unwrap();
        wait();
    });
}

#[test]
fn a_push_against_the_last_worker_retiring() {
    check(|| {
        stop_exploring();
        let (workers, has_pushed) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
        let seen = has_pushed.clone();
        let factory = move |spec: ThreadSpec| {
            let is_second = spec.worker_index().is_some() && workers.fetch_add(1, SeqCst) == 1;
            if is_second {
                // The race has been settled, and the rest follows one schedule.
                loom::skip_branch();
            }
            let has_pushed = seen.clone();
            Ok(spawn(move || {
                // Loom has no room for the third worker that would be needed if this one retired.
                while is_second && !has_pushed.load(SeqCst) {
                    loom::thread::yield_now();
                }
                spec.run();
            }))
        };
        let builder = Builder::new().workers(1).lazy_start(true);
        let builder = builder.keep_alive(Duration::ZERO).thread_factory(factory);
        let scheduler = builder.build().unwrap();
        let [(block, unblock), (wait, open)] = [gate(), gate()];
        scheduler.execute(block).unwrap();
        begin();
        unblock();
        scheduler.execute(open).unwrap();
        has_pushed.store(true, SeqCst);
        wait();
        stop_exploring();
    });
}

/// The timer thread finds a task and no idle worker, just as the one that was started for it begins.
#[test]
fn a_starting_worker_against_a_second_being_started() {
    check_starting(2, |scheduler, release| {
        let (task, wait_for_start, unblock) = slow_task();
        scheduler.execute(task).unwrap();
        release();
        explore();
        wait_for_start();
        verify(|| {
            assert_eq!(scheduler.metrics().workers, 1);
            unblock();
        });
    });
}

/// The timer thread has been woken for nothing, and is planning its next sleep.
#[test]
fn an_order_for_a_worker_against_the_timer_thread_going_to_sleep() {
    check_starting(1, |scheduler, release| {
        scheduler.set_workers(1).unwrap();
        explore();
        let timer = scheduler.timer(|| ()).unwrap();
        verify(|| {
            assert_eq!(scheduler.metrics().workers, 1);
            drop(timer);
            release();
        });
    });
}

/// The timer thread arrives just as the submitter loses patience. Exactly one starts the worker.
#[test]
fn an_order_being_withdrawn_against_the_timer_thread_serving_it() {
    check(|| {
        stop_exploring();
        let (workers, (hold, release)) = (Arc::new(AtomicUsize::new(0)), gate());
        let (started, hold) = (workers.clone(), Mutex::new(Some(hold)));
        let factory = move |spec: ThreadSpec| {
            let hold = hold.lock().unwrap().take();
            if hold.is_none() {
                started.fetch_add(1, SeqCst);
                // The race has been settled, and the rest follows one schedule.
                loom::skip_branch();
            }
            Ok(spawn(move || {
                if let Some(hold) = hold {
                    hold();
                    settle();
                    explore();
                    advance_clock(Duration::from_millis(100));
                }
                spec.run();
            }))
        };
        let builder = Builder::new().workers(1).lazy_start(true);
        let scheduler = builder.thread_factory(factory).build().unwrap();
        release();
        scheduler.submit(|| ()).unwrap().join().unwrap();
        assert_eq!(workers.load(SeqCst), 1);
    });
}

/// The timer thread is held up, so `set_workers` calls the factory itself. Loom has no thread left for
/// that to start, but the drop could not join one before the call had returned.
#[test]
fn dropping_against_a_worker_being_started_by_its_orderer() {
    allow_one_preemption();
    check(|| {
        stop_exploring();
        let ((hold, release), is_starting) = (gate(), Arc::new(AtomicBool::new(false)));
        let (hold, release) = (Mutex::new(Some(hold)), Arc::new(Mutex::new(Some(release))));
        let release = move || {
            let release = release.lock().unwrap().take();
            release.into_iter().for_each(|release| release());
        };
        let (starting, release_timer) = (is_starting.clone(), release.clone());
        let factory = move |spec: ThreadSpec| {
            if spec.worker_index() == Some(1) {
                starting.store(true, SeqCst);
                release_timer();
                settle();
                starting.store(false, SeqCst);
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let hold = hold.lock().unwrap().take();
            Ok(spawn(move || {
                hold.into_iter().for_each(|hold| hold());
                spec.run();
            }))
        };
        let builder = Builder::new().workers(1).thread_factory(factory);
        let scheduler = builder.build().unwrap();
        let handle = scheduler.handle();
        let orderer = spawn(move || {
            let _ = handle.set_workers(2);
            release();
        });
        begin();
        advance_clock(Duration::from_millis(100));
        drop(scheduler);
        assert!(!is_starting.load(SeqCst));
        stop_exploring();
        orderer.join().unwrap();
    });
}

/// The second push wakes nobody if the first worker is still searching, so that worker must.
#[test]
fn a_push_against_a_searcher_starting_a_slow_task() {
    check_workers(2, |scheduler, _| {
        let [(block, unblock), (wait, open)] = [gate(), gate()];
        begin();
        scheduler.execute(block).unwrap();
        scheduler.execute(open).unwrap();
        wait();
        unblock();
    });
}

#[test]
fn shrinking_against_a_worker_going_to_sleep() {
    check_workers(2, |scheduler, exited| {
        let [(first, open_first), (second, open_second)] = [gate(), gate()];
        scheduler.execute(first).unwrap();
        scheduler.execute(second).unwrap();
        begin();
        open_second();
        scheduler.set_workers(1).unwrap();
        exited.recv().unwrap();
        open_first();
    });
}

struct Opener(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Opener {
    fn waker(open: impl FnOnce() + Send + 'static) -> Waker {
        Arc::new(Self(Some(Box::new(open) as Box<_>).into())).into()
    }
}

impl Wake for Opener {
    fn wake(self: Arc<Self>) {
        let open = self.0.lock().unwrap().take();
        open.unwrap()();
    }
}

/// Polls `sleep`, and returns a closure that blocks until it has been woken.
fn wait_for(sleep: &mut Sleep) -> impl FnOnce() + use<> {
    let (wait, open) = gate();
    let waker = Opener::waker(open);
    assert!(
        Pin::new(sleep)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    wait
}

/// The only worker is blocked, so the timer thread is on its own. It is woken for a deadline that
/// has been cancelled, and is planning its next sleep while the new timer is inserted.
#[test]
fn a_timer_against_the_timer_thread_going_to_sleep() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (block, unblock) = gate();
            scheduler.execute(block).unwrap();
            assert!(scheduler.schedule(ns(1), || ()).unwrap().cancel());
            let mut sleep = scheduler.sleep(ns(6));
            settle();
            advance_clock(ns(2));
            explore();
            let wait = wait_for(&mut sleep);
            advance_clock(ns(5));
            wait();
            unblock();
        },
    );
}

#[test]
fn the_watcher_against_the_timer_thread() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (task, wait_for_start, unblock) = slow_task();
            // With the worker busy, the timer thread sets its alarm for the deadline.
            let (block, release) = gate();
            scheduler.execute(block).unwrap();
            settle();
            scheduler.schedule(ns(1), task).unwrap();
            settle();
            release();
            settle_and_catch_up();
            explore();
            advance_clock(ns(2));
            wait_for_start();
            unblock();
        },
    );
}

/// Once it has had to step in, the timer thread keeps to the deadlines and waits for no worker.
#[test]
fn the_timer_thread_against_the_clock() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (block, unblock) = gate();
            scheduler.execute(block).unwrap();
            let mut sleeps = [1, 3].map(|delay| scheduler.sleep(ns(delay)));
            let [first, second] = sleeps.each_mut().map(wait_for);
            settle();
            advance_clock(ns(2));
            first();
            begin();
            advance_clock(ns(1));
            second();
            unblock();
        },
    );
}

/// A shutdown has each queued task out of the queue for a moment, and the next must not overtake it.
#[test]
fn the_only_worker_against_a_shutdown_looking_through_the_queue() {
    check_workers(1, |scheduler, _| {
        let [(block, unblock), (first, end_first)] = [gate(), gate()];
        let probe = Probe::default();
        scheduler.execute(block).unwrap();
        scheduler.execute(first).unwrap();
        scheduler.execute(probe.task()).unwrap();
        let race = || {
            unblock();
            scheduler.shutdown();
        };
        explore_then(race, || {
            assert_eq!(probe.runs(), 0);
            end_first();
        });
    });
}

#[test]
fn dropping_against_the_last_task() {
    check(|| {
        stop_exploring();
        let (scheduler, probe) = (Scheduler::new(1).unwrap(), Probe::default());
        settle();
        scheduler.execute(probe.task()).unwrap();
        explore();
        drop(scheduler);
        assert_eq!((probe.runs(), probe.drops()), (1, 1));
    });
}

/// The timer thread wakes at 3 ns, and would leave the deadline of 9 ns to the watcher for good.
#[test]
fn the_alarm_being_set_against_the_watcher_starting_a_slow_task() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (task, wait_for_start, unblock) = slow_task();
            request_poll(scheduler, scheduler.now() + ns(2));
            let mut sleep = scheduler.sleep(ns(9));
            let wait = wait_for(&mut sleep);
            settle();
            advance_clock(ns(2));
            settle_and_catch_up();
            advance_clock(ns(1));
            explore();
            scheduler.execute(task).unwrap();
            wait_for_start();
            verify(|| {
                advance_clock(ns(7));
                wait();
                unblock();
            });
        },
    );
}

/// The worker tells nobody of the next run's deadline, and goes straight on to a slow task.
#[test]
fn the_alarm_being_set_against_a_worker_rearming_a_task() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let (first_run, end_first_run) = gate();
            let (task, wait_for_start, unblock) = slow_task();
            let mut first_run = Some(first_run);
            let run = move || first_run.take().into_iter().for_each(|wait| wait());
            scheduler.schedule_at_fixed_rate(ns(0), ns(5), run).unwrap();
            scheduler.execute(task).unwrap();
            let race = || {
                end_first_run();
                // It wakes the timer thread.
                scheduler.schedule(ns(13), || ()).unwrap();
            };
            explore_then(race, || {
                advance_clock(ns(6));
                settle_and_catch_up();
                // The worker has not fenced since it took the slow task out of the queue.
                wait_for_start();
                assert_eq!(scheduler.metrics().queued, 1);
                unblock();
            });
        },
    );
}

/// The worker last watched for a time that has passed, which the timer thread may take for its next.
#[test]
fn an_earlier_deadline_against_the_watcher_going_back_to_sleep() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let [(block, unblock), (wait, open)] = [gate(), gate()];
            scheduler.schedule(ns(2), block).unwrap();
            settle_and_catch_up();
            advance_clock(ns(2));
            let race = || {
                unblock();
                scheduler.schedule(ns(5), open).unwrap();
            };
            explore_then(race, || {
                advance_clock(ns(5));
                wait();
            });
        },
    );
}

/// The clock stops at the deadline, short of when the timer thread would stand in for a watcher.
#[test]
fn an_earlier_deadline_against_the_watcher_going_to_sleep() {
    check_pool(
        |builder| builder,
        |scheduler| {
            let [(block, unblock), (wait, open)] = [gate(), gate()];
            scheduler.execute(block).unwrap();
            let race = || {
                unblock();
                scheduler.schedule(ns(5), open).unwrap();
            };
            explore_then(race, || {
                advance_clock(ns(5));
                wait();
            });
        },
    );
}

/// Whichever of the two watches in the end must do so for the new deadline.
#[test]
fn the_watcher_being_woken_against_another_worker_parking() {
    check_workers(2, |scheduler, _| {
        let [(block, unblock), (wait, open)] = [gate(), gate()];
        scheduler.execute(block).unwrap();
        settle_and_catch_up();
        scheduler.schedule(ns(5), open).unwrap();
        let race = || {
            unblock();
            scheduler.execute(|| ()).unwrap();
        };
        explore_then(race, || {
            advance_clock(ns(5));
            wait();
        });
    });
}

/// The timer thread goes into a stall hook that does not return, and the other worker is idle.
#[test]
fn an_earlier_deadline_against_the_timer_thread_entering_a_slow_hook() {
    check(|| {
        stop_exploring();
        let [(block, unblock), (hook, end_hook), (wait, open)] = [gate(), gate(), gate()];
        let hook = Opener::waker(hook);
        let builder = Builder::new().on_stall(ns(20), move |_| hook.wake_by_ref());
        let scheduler = builder.workers(2).build().unwrap();
        settle();
        scheduler.execute(block).unwrap();
        settle_and_catch_up();
        (0..3).for_each(|_| advance_and_settle(ns(5)));
        let race = || {
            advance_clock(ns(5));
            scheduler.schedule(ns(3), open).unwrap();
        };
        explore_then(race, || {
            advance_clock(ns(3));
            wait();
            end_hook();
            unblock();
        });
        stop_exploring();
    });
}

/// The watcher releases both, and is stuck in the first waker.
#[test]
fn a_slow_waker_against_an_idle_worker_taking_the_next() {
    check_workers(2, |scheduler, _| {
        let [(busy, end_busy), (block, unblock)] = [gate(), gate()];
        let mut sleeps = [(); 2].map(|()| scheduler.sleep(ns(3)));
        let slow = Opener::waker(block);
        let polled = Pin::new(&mut sleeps[0]).poll(&mut Context::from_waker(&slow));
        assert!(polled.is_pending());
        let wait = wait_for(&mut sleeps[1]);
        // Both workers plan their sleep afresh.
        scheduler.execute(busy).unwrap();
        scheduler.execute(end_busy).unwrap();
        settle_and_catch_up();
        begin();
        advance_clock(ns(3));
        wait();
        unblock();
    });
}

fn advance_and_settle(by: Duration) {
    advance_clock(by);
    settle_and_catch_up();
}

/// The timer thread looks for a stall of the first task just as the second begins.
#[test]
fn a_run_beginning_against_a_look_for_stalls() {
    check(|| {
        stop_exploring();
        let [(block, unblock), (wait, report)] = [gate(), gate()];
        let report = Opener::waker(report);
        let builder = Builder::new().on_stall(ns(2), move |_| report.wake_by_ref());
        let scheduler = builder.workers(1).build().unwrap();
        scheduler.submit(|| ()).unwrap().join().unwrap();
        let race = || {
            advance_clock(ns(2));
            scheduler.execute(block).unwrap();
        };
        explore_then(race, || {
            advance_clock(ns(2));
            wait();
            unblock();
        });
        stop_exploring();
    });
}

#[test]
fn a_high_push_against_a_reserved_worker_going_to_sleep() {
    check_pool(
        |builder| builder.high_priority_workers(1),
        |scheduler| {
            let [(block, unblock), (first, end_first)] = [gate(), gate()];
            let high = scheduler.with_priority(Priority::High);
            scheduler.execute(block).unwrap();
            settle();
            high.execute(first).unwrap();
            begin();
            end_first();
            let second = high.submit(|| ()).unwrap();
            second.join().unwrap();
            stop_exploring();
            unblock();
            explore();
        },
    );
}

/// The timer thread has the timer in hand when it is reset, and puts it back in the wheel. By then the
/// worker may have parked with nothing to watch for.
#[test]
fn a_reset_against_the_timer_thread_taking_the_timer() {
    allow_one_preemption();
    check_pool(
        |builder| builder,
        |scheduler| {
            let ((block, unblock), later) = (gate(), scheduler.now() + ns(6));
            let mut sleep = scheduler.sleep(ns(1));
            assert!(WakeCount::new().poll(&mut sleep).is_pending());
            let reset = scheduler.submit(move || {
                block();
                advance_clock(ns(2));
                loom::thread::yield_now();
                sleep.reset(later);
                sleep
            });
            explore_then(unblock, || {
                let mut sleep = reset.unwrap().join().unwrap();
                let wait = wait_for(&mut sleep);
                advance_clock(ns(5));
                wait();
            });
        },
    );
}

/// The worker is busy, so each call polls if it can. The last poll spent its slice on tasks that
/// had been moved, and left the one that is due.
#[test]
fn lag_against_the_release_of_the_last_due_task() {
    check_workers(1, |scheduler, _| {
        let (task, wait_for_start, unblock) = slow_task();
        scheduler.execute(task).unwrap();
        wait_for_start();
        let [others @ .., _last] = [(); 5].map(|()| scheduler.schedule(ns(1), || ()).unwrap());
        assert!(others.iter().all(|task| task.reschedule(ns(14))));
        advance_clock(ns(5));
        assert_eq!((scheduler.lag(), scheduler.metrics().queued), (ns(4), 0));
        let handle = scheduler.handle();
        explore();
        let lags = race(move || handle.lag(), || scheduler.lag());
        assert_eq!((lags, scheduler.metrics().queued), ((ns(4), ns(4)), 1));
        unblock();
        explore();
    });
}
