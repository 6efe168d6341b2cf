//! On Windows no `Instant` comes before the machine's start, which may be a moment ago.

use std::thread;
use std::time::Instant;

use tourbillon::{Scheduler, Simulation};

use crate::support::*;

#[test]
fn a_simulation_starts_at_the_real_time() {
    let before = Instant::now();
    let mut sim = Simulation::new();
    assert!((before..=Instant::now()).contains(&sim.now()));

    let tomorrow = Instant::now() + DAY;
    sim.schedule_at(tomorrow, || ()).unwrap();
    assert_eq!(sim.advance(NOW), 0);
    assert_eq!(sim.advance_to(tomorrow), 1);
}

#[test]
fn a_deadline_from_before_the_build_keeps_its_value() {
    let earlier = Instant::now();
    thread::sleep(ms(2));
    let (scheduler, sim) = (Scheduler::new(1).unwrap(), Simulation::new());
    assert_eq!(scheduler.sleep_until(earlier).deadline(), earlier);
    // Windows takes the difference between such close instants for zero.
    for past in [earlier, sim.now() - NANOSECOND] {
        assert_eq!(sim.sleep_until(past).deadline(), past);
    }
}

/// The wheel may give a time from before the machine's start for work that is due.
#[test]
fn a_driver_with_work_to_do_names_an_instant_that_has_passed() {
    let earlier = Instant::now();
    let mut driver = Scheduler::builder().build_driver(|| ()).unwrap();
    driver.schedule_at(earlier, || ()).unwrap();
    assert!(driver.next_wake().unwrap() <= earlier);
}
