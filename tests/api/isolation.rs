//! Promises 12 and 13: a stuck thread holds up nobody else.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use tourbillon::{Handle, Scheduler};

use crate::support::*;

#[test]
fn slow_tasks_delay_nothing_while_one_worker_is_free() {
    for workers in [2, 3, 8] {
        let scheduler = Scheduler::new(workers).unwrap();
        let _gates = block_workers(&scheduler, workers - 1);
        for delay in [NOW, ms(1), ms(10), NOW] {
            let earliest = Instant::now() + delay;
            let task = scheduler.schedule(delay, Instant::now).unwrap();
            assert!(finish(task).unwrap() >= earliest);
        }
    }
}

#[test]
fn tasks_with_one_deadline_spread_over_all_workers() {
    let scheduler = Scheduler::new(5).unwrap();
    for delay in [NOW, ms(5)].repeat(10) {
        let deadline = Instant::now() + delay;
        let gates = [(); 5].map(|()| {
            let (gate, pass) = gate();
            scheduler.schedule_at(deadline, pass).unwrap();
            gate
        });
        gates.iter().for_each(Gate::await_arrival);
    }
}

#[test]
fn a_slow_timed_task_does_not_take_the_clock_with_it() {
    let scheduler = Scheduler::new(4).unwrap();
    for _ in 0..10 {
        let gates = [1, 3, 5, 7].map(|millis| {
            let (gate, pass) = gate();
            scheduler.schedule(ms(millis), pass).unwrap();
            gate
        });
        gates.iter().for_each(Gate::await_arrival);
    }
}

#[test]
fn a_task_submitted_by_a_slow_task_does_not_wait_for_it() {
    let scheduler = Scheduler::new(2).unwrap();
    for _ in 0..100 {
        let handle = scheduler.handle();
        let outer = scheduler.submit(move || handle.submit(|| ()).unwrap().wait_timeout(PATIENCE));
        assert!(finish(outer.unwrap()).unwrap());
    }
}

#[test]
fn no_more_than_workers_tasks_run_at_once() {
    for workers in [1, 3] {
        let scheduler = Scheduler::new(workers).unwrap();
        let running = Arc::new(AtomicUsize::new(0));
        let tasks = (0..200).map(|index| {
            let running = running.clone();
            let task = scheduler.schedule(us(50 * (index % 40)), move || {
                let crowd = running.fetch_add(1, SeqCst) + 1;
                thread::sleep(us(200));
                running.fetch_sub(1, SeqCst);
                crowd
            });
            task.unwrap()
        });
        for task in Vec::from_iter(tasks) {
            assert!(finish(task).unwrap() <= workers);
        }
    }
}

#[test]
fn with_every_worker_blocked_a_due_task_waits() {
    let scheduler = Scheduler::new(2).unwrap();
    let mut gates = block_workers(&scheduler, 2);
    let task = scheduler.schedule(ms(1), || ()).unwrap();
    assert!(!task.wait_timeout(A_WHILE));
    gates.pop();
    finish(task).unwrap();
}

/// Makes the calls that promise 13 says wait for no other thread.
#[track_caller]
fn assert_makes_progress(handle: &Handle) {
    let handle = handle.clone();
    let calls = move || {
        let timer = handle.timer(|| ()).unwrap();
        for delay in distances()
            .map(|distance| HOUR + distance)
            .cycle()
            .take(2000)
        {
            let task = handle.schedule(delay, || ()).unwrap();
            assert!(task.reschedule(2 * delay) && task.reschedule(delay / 2) && task.cancel());
            assert!(timer.arm(delay) && timer.arm(delay / 2) && timer.disarm());
        }
    };
    in_background(calls).result();
}

#[test]
fn calls_go_through_while_the_host_is_stuck_in_a_task() {
    for mut host in every_host() {
        let (gate, pass) = gate();
        let handle = Handle::clone(&host);
        let task = host.schedule(ms(1), pass).unwrap();
        let runner = in_background(move || host.finish(task));
        gate.await_arrival();
        assert_makes_progress(&handle);
        gate.open();
        runner.result().unwrap();
    }
}

#[test]
fn calls_and_tasks_go_through_while_a_cancel_is_stuck_in_a_destructor() {
    for mut host in every_host() {
        let (gate, pass) = gate();
        let task = host.schedule(HOUR, holding(on_drop(pass))).unwrap();
        let canceller = in_background(move || task.cancel());
        gate.await_arrival();
        assert_makes_progress(&host);
        host.run_for(ms(1));
        gate.open();
        assert!(canceller.result());
    }
}

#[test]
fn surviving_tasks_run_while_shutdown_is_stuck_in_a_destructor() {
    for mut host in every_host() {
        let (gate, pass) = gate();
        let handle = Handle::clone(&host);
        let survivor = host.schedule(HOUR, || ()).unwrap();
        host.schedule_at_fixed_rate(HOUR, HOUR, holding(on_drop(pass)))
            .unwrap();
        let shutdown = in_background(move || handle.shutdown());
        gate.await_arrival();
        assert!(survivor.reschedule(ms(1)));
        let (outcome, _host) = in_background(move || (host.finish(survivor), host)).result();
        outcome.unwrap();
        gate.open();
        shutdown.result();
    }
}

/// A scheduler whose timer thread waits at a gate, which is dropped before the scheduler joins it.
fn without_timer_thread() -> (Scheduler, Gate) {
    let (gate, pass) = gate();
    let pass = Arc::new(Mutex::new(pass));
    let builder = one_worker().thread_factory(move |spec| {
        let pass = pass.clone();
        thread::Builder::new().spawn(move || {
            if spec.worker_index().is_none() {
                pass.lock().unwrap()();
            }
            spec.run();
        })
    });
    let scheduler = in_background(|| builder.build().unwrap()).result();
    gate.await_arrival();
    (scheduler, gate)
}

#[test]
fn calls_go_through_while_the_timer_thread_has_yet_to_start() {
    let (scheduler, gate) = without_timer_thread();
    let task = scheduler.schedule(ms(1), || ()).unwrap();
    assert_makes_progress(&scheduler);
    gate.open();
    finish(task).unwrap();
}

/// That is what spares each timer a second wake-up.
#[test]
fn an_idle_worker_meets_deadlines_without_the_timer_thread() {
    let (scheduler, _gate) = without_timer_thread();
    let task = scheduler.schedule(ms(20), || ()).unwrap();
    let await_alarm = start_async_timer(&scheduler, ms(40));
    finish(task).unwrap();
    await_alarm();
}

/// The timer thread steps in for a worker that is slow to wake, so this may take several tries.
#[test]
fn a_sleeping_worker_is_told_of_a_new_deadline() {
    let scheduler = one_worker().thread_name("pool").build().unwrap();
    eventually(|| {
        thread::sleep(A_WHILE);
        start_async_timer(&scheduler, ms(5))().name() == Some("pool-1")
    });
}

#[test]
fn a_slow_stall_hook_delays_no_timer_while_a_worker_is_idle() {
    let (hook, pass) = gate();
    let pass = Mutex::new(pass);
    let builder = Scheduler::builder().workers(4);
    let scheduler = (builder.on_stall(ms(1), move |_| pass.lock().unwrap()()))
        .build()
        .unwrap();
    let _stalled = block_worker(&scheduler);
    hook.await_arrival();
    // The first two take the watcher with them, so each time a sleeper has to take its place.
    let slow = [1, 5].map(|millis| {
        let (gate, pass) = gate();
        scheduler.schedule(ms(millis), pass).unwrap();
        gate
    });
    finish(scheduler.schedule(ms(10), || ()).unwrap()).unwrap();
    start_async_timer(&scheduler, ms(1))();
    drop((slow, hook));
}

#[test]
fn a_slow_thread_factory_delays_no_timer_while_a_worker_is_idle() {
    let ((factory, pass), workers) = (gate(), AtomicUsize::new(0));
    let pass = Mutex::new(pass);
    let builder = Scheduler::builder().workers(2).keep_alive(ms(100));
    let builder = builder.thread_factory(move |spec| {
        if spec.worker_index().is_some() && workers.fetch_add(1, SeqCst) == 3 {
            pass.lock().unwrap()();
        }
        spec.builder().spawn(|| spec.run())
    });
    let scheduler = builder.build().unwrap();
    eventually(|| scheduler.metrics().workers == 0);
    let (busy, waiting) = (block_worker(&scheduler), scheduler.submit(|| ()).unwrap());
    factory.await_arrival();
    busy.open();
    finish(waiting).unwrap();
    finish(scheduler.schedule(ms(1), || ()).unwrap()).unwrap();
    factory.open();
}

#[test]
fn a_slow_waker_delays_no_other_while_a_thread_is_free() {
    for (workers, blocked) in [(3, 0), (2, 1), (1, 0)] {
        let scheduler = Scheduler::new(workers).unwrap();
        let _blocked = block_workers(&scheduler, blocked);
        let deadline = Instant::now() + ms(20);
        let (gates, _sleeps): (Vec<_>, Vec<_>) = (0..2)
            .map(|_| {
                let (gate, pass) = gate();
                let pass = Mutex::new(pass);
                (
                    gate,
                    sleep_calling(&scheduler, deadline, move || pass.lock().unwrap()()),
                )
            })
            .unzip();
        gates.iter().for_each(Gate::await_arrival);
        drop(gates);
    }
}
