//! Async timers take nothing from tasks, and nothing that a task or a waker does can stop them.

use std::future::pending;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Wake, Waker};

use futures_executor::block_on;
use tourbillon::{Handle, RejectReason, Repeat, Scheduler, Sleep, TimeoutError};

use crate::support::{HOUR, PATIENCE, Probe, ms, simulation, without_hanging};

async fn use_each_kind_of_timer(handle: Handle) {
    assert_eq!(handle.sleep(ms(5)).await, Ok(()));
    let stuck = handle.timeout(ms(5), pending::<()>());
    assert_eq!(stuck.await, Err(TimeoutError::Elapsed));
    let mut interval = handle.interval(Repeat::fixed_rate(ms(5)));
    let first = interval.tick().await.unwrap();
    assert_eq!(interval.tick().await, Ok(first + ms(5)));
}

#[test]
fn they_fire_while_every_worker_is_blocked() {
    without_hanging(|| {
        for workers in [1, 3] {
            let scheduler = Scheduler::new(workers).unwrap();
            let gate = Arc::new(Barrier::new(workers + 1));
            for _ in 0..workers {
                let gate = gate.clone();
                // Delayed, so that a worker that was watching the wheel has to give that up.
                let blocker = scheduler.schedule(ms(2), move || [gate.wait(), gate.wait()]);
                blocker.unwrap();
            }
            gate.wait();
            let queued = scheduler.submit(|| ()).unwrap();
            block_on(use_each_kind_of_timer(scheduler.handle()));
            assert!(!queued.is_finished());
            gate.wait();
        }
    });
}

#[test]
fn the_only_worker_can_block_on_them() {
    without_hanging(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let timers = use_each_kind_of_timer(scheduler.handle());
        let task = scheduler.submit(move || block_on(timers)).unwrap();
        task.join().unwrap();
    });
}

#[test]
fn they_start_no_worker() {
    without_hanging(|| {
        let scheduler = Scheduler::builder().lazy_start(true).build().unwrap();
        block_on(use_each_kind_of_timer(scheduler.handle()));
        assert_eq!(scheduler.metrics().workers, 0);
    });
}

#[test]
fn they_neither_use_capacity_nor_need_it() {
    let mut sim = Scheduler::builder().capacity(1).build_simulation().unwrap();
    let mut sleeps = [(); 100].map(|()| sim.sleep(HOUR));
    let _waiting = sleeps.each_mut().map(Probe::waiting_on);

    sim.schedule(HOUR, || ()).unwrap();
    sim.block_on(use_each_kind_of_timer(sim.handle()));
    drop(sleeps);
    let surplus = sim.schedule(HOUR, || ()).unwrap_err();
    assert_eq!(surplus.reason(), RejectReason::Full);
}

#[test]
fn they_pass_no_hook_and_show_only_as_sleeping() {
    let hooked = Arc::new(AtomicUsize::new(0));
    let count = hooked.clone();
    let builder = Scheduler::builder().around_task(move |task| {
        count.fetch_add(1, Ordering::Relaxed);
        task.run();
    });
    let mut sim = builder.build_simulation().unwrap();
    let untouched = sim.metrics();

    let mut sleeps = [(); 2].map(|()| sim.sleep(HOUR));
    let _waiting = sleeps.each_mut().map(Probe::waiting_on);
    let mut expected = untouched;
    expected.sleeping = 2;
    assert_eq!(sim.metrics(), expected);
    assert_ne!(expected, untouched);
    let [dropped, _ended_by_shutdown] = sleeps;
    drop(dropped);
    sim.block_on(use_each_kind_of_timer(sim.handle()));
    sim.shutdown();
    assert!(sim.block_on(sim.sleep(HOUR)).is_err());

    assert_eq!(sim.metrics(), untouched);
    assert_eq!(hooked.load(Ordering::Relaxed), 0);
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn call_on_wake(sleep: &mut Sleep, action: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(OnWake(action)));
    let polled = Pin::new(sleep).poll(&mut Context::from_waker(&waker));
    assert!(polled.is_pending());
}

#[test]
fn a_waker_that_panics_stops_no_other_timer_or_task() {
    without_hanging(|| {
        let scheduler = Scheduler::new(1).unwrap();
        let mut sleep = scheduler.sleep(HOUR);
        call_on_wake(&mut sleep, || panic!("a bug in a waker"));
        sleep.reset(scheduler.now() + ms(1));
        block_on(use_each_kind_of_timer(scheduler.handle()));
        assert_eq!(scheduler.schedule(ms(1), || 1).unwrap().join().unwrap(), 1);
    });
}

#[test]
fn a_waker_may_drop_its_own_sleep_and_use_the_scheduler() {
    let (mut sim, handle, _) = simulation();
    let slot = Arc::new(Mutex::new(None));
    let mut sleep = handle.sleep(ms(1));
    let own_slot = slot.clone();
    call_on_wake(&mut sleep, move || {
        *own_slot.lock().unwrap() = None;
        handle.schedule(ms(1), || ()).unwrap();
        handle.shutdown();
    });
    *slot.lock().unwrap() = Some(sleep);

    sim.advance(ms(2));
    assert!(slot.lock().unwrap().is_none());
    assert_eq!(sim.metrics().completed, 1);
    assert!(sim.is_terminated());
}

#[test]
fn a_waker_may_drop_the_scheduler() {
    let scheduler = Scheduler::new(1).unwrap();
    let handle = scheduler.handle();
    let owner = Mutex::new(Some(scheduler));
    let mut sleep = handle.sleep(HOUR);
    call_on_wake(&mut sleep, move || drop(owner.lock().unwrap().take()));
    sleep.reset(handle.now() + ms(5));
    assert!(handle.await_termination(PATIENCE));
}
