//! Which scheduler a timer gets.

use std::cell::RefCell;
use std::sync::mpsc;
use std::time::Instant;
use std::{future, mem, panic, thread};

use tourbillon::{Simulation, time};

use crate::support::*;

/// A simulation that `time::now` tells from the real clock, and from those of other `days`.
fn days_ahead(days: u32) -> Simulation {
    let mut sim = Simulation::new();
    sim.advance(DAY * days);
    sim
}

fn is_on_real_time() -> bool {
    let (before, now) = (Instant::now(), time::now());
    (before..=Instant::now()).contains(&now)
}

#[test]
fn the_newest_guard_counts_in_every_order_of_dropping() {
    let sims = [1, 2, 3].map(days_ahead);
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let bytes = heap::thread_bytes();
        let mut guards = sims.each_ref().map(|sim| Some(sim.enter()));
        for dropped in order {
            let newest = guards.iter().rposition(Option::is_some).unwrap();
            assert_eq!(time::now(), sims[newest].now());
            guards[dropped] = None;
        }
        assert!(is_on_real_time());
        assert_eq!(heap::thread_bytes(), bytes);
    }
}

#[test]
fn a_leaked_guard_stays_entered_on_its_own_thread_only() {
    without_hanging(|| {
        let (outer, leaked) = (days_ahead(1), days_ahead(2));
        let (entered, now) = (outer.enter(), leaked.now());
        mem::forget(leaked.enter());
        drop((entered, outer, leaked));
        assert_eq!(time::now(), now);
        assert!(thread::spawn(is_on_real_time).join().unwrap());
    });
}

#[test]
fn a_simulation_is_entered_while_it_runs_a_task_and_not_after_a_panic() {
    let mut sim = days_ahead(1);
    let start = sim.now();
    let [first, second] = [1, 2].map(|n| sim.schedule(secs(n), time::now).unwrap());
    assert!(sim.step() && sim.advance(HOUR) == 1);
    assert_eq!(first.join().unwrap(), start + secs(1));
    assert_eq!(second.join().unwrap(), start + secs(2));
    let invoked = sim.invoke_all([time::now], None).pop().unwrap();
    assert_eq!(invoked.unwrap(), sim.now());

    sim.execute(boom).unwrap();
    assert!(panic::catch_unwind(panic::AssertUnwindSafe(|| sim.step())).is_err());
    assert!(is_on_real_time());
}

#[test]
fn a_timer_keeps_the_scheduler_that_it_was_made_with() {
    let (mut own, other) = (Simulation::new(), days_ahead(1));
    let entered = own.enter();
    let mut sleep = time::sleep(HOUR);
    drop(entered);
    let _entered = other.enter();
    Probe::waiting_on(&mut sleep).expect_wake_at(&mut own, sleep.deadline());
}

#[test]
fn a_destructor_that_runs_while_a_timer_is_made_can_enter() {
    struct Request<T>(T);
    impl<T> IntoFuture for Request<T> {
        type Output = ();
        type IntoFuture = future::Pending<()>;
        fn into_future(self) -> Self::IntoFuture {
            drop(self.0);
            future::pending()
        }
    }

    let (mut sim, log) = (days_ahead(1), Log::default());
    let (_entered, start) = (sim.enter(), sim.now());
    let request = Request(on_drop({
        let log = log.clone();
        move || log.push(Simulation::new().block_on(async { time::sleep(NOW).is_elapsed() }))
    }));
    assert_eq!(log.count(), 0);
    let mut timeout = time::timeout(HOUR, request);
    assert_eq!((log.take(), time::now()), (vec![true], start));
    Probe::waiting_on(&mut timeout).expect_wake_at(&mut sim, start + HOUR);
}

#[test]
fn a_thread_local_destructor_can_use_both_clocks() {
    type AtExit = OnDrop<Box<dyn FnOnce()>>;
    thread_local!(static AT_EXIT: RefCell<Option<AtExit>> = const { RefCell::new(None) });
    fn use_both() {
        Simulation::new().block_on(async { time::sleep(DAY).await });
        assert!(poll_once(&mut time::sleep(HOUR)).is_pending());
    }

    // Thread-locals are destroyed in the order of their first use, or the reverse.
    for before in [use_both, || ()] {
        let (report, returned) = mpsc::channel();
        thread::spawn(move || {
            before();
            let entered = days_ahead(1).enter();
            AT_EXIT.set(Some(on_drop(Box::new(move || {
                drop(entered);
                use_both();
                report.send(is_on_real_time()).unwrap();
            }))));
            use_both();
        });
        assert_eq!(returned.recv_timeout(PATIENCE), Ok(true));
    }
}
