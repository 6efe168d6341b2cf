//! Promise 14: bad settings, and the settings that a host ignores.

use std::error::Error;
use std::iter::successors;

use tourbillon::{Builder, ConfigError, Scheduler, ThreadSpec};

use crate::support::*;

/// The error's text, followed by that of its sources.
fn report(error: &ConfigError) -> String {
    let chain = successors(Some(error as &dyn Error), |&error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}

#[test]
fn a_bad_setting_is_named_and_leaves_no_thread() {
    type Mistake = fn(Builder) -> Builder;
    let mistakes: [(Mistake, &str); 5] = [
        (|builder| builder.workers(0), "workers is zero"),
        (|builder| builder.workers(4097), "worker"),
        (|builder| builder.workers(usize::MAX), "worker"),
        (|builder| builder.capacity(0), "capacity"),
        (|builder| builder.thread_name("a\0b"), "nul"),
    ];
    for (mistake, cause) in mistakes {
        for lazy in [false, true] {
            let counter = ThreadCounter::default();
            let error = mistake(counter.builder().lazy_start(lazy))
                .build()
                .unwrap_err();
            assert_mentions(error, cause);
            assert_eq!(counter.live(), 0);
        }
    }
    assert_mentions(Scheduler::new(0).unwrap_err(), "worker");
    assert_mentions(one_worker().thread_name("\0").build().unwrap_err(), "nul");
}

#[test]
fn threadless_hosts_need_capacity_too() {
    let empty = || one_worker().capacity(0);
    assert_mentions(empty().build_driver(|| ()).unwrap_err(), "capacity");
    assert_mentions(empty().build_simulation().unwrap_err(), "capacity");
}

#[test]
fn the_largest_worker_count_is_accepted() {
    let builder = Scheduler::builder().workers(4096).lazy_start(true);
    assert_eq!(Kind::Scheduler.build(builder).call(|| 7), 7);
}

#[test]
fn whichever_thread_cannot_start_the_cause_is_named_and_none_is_left() {
    const WORKERS: usize = 3;
    for allowed in 0..=WORKERS {
        let counter = ThreadCounter::default();
        counter.allow(allowed);
        let error = counter.builder().workers(WORKERS).build().unwrap_err();
        assert_mentions(&error, "thread");
        assert_mentions(error.source().unwrap(), OUT_OF_THREADS);
        assert_eq!((counter.started(), counter.live()), (allowed, 0));
    }
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn a_stack_that_cannot_be_mapped_is_an_error() {
    assert_mentions(
        one_worker().stack_size(1 << 60).build().unwrap_err(),
        "thread",
    );
}

#[test]
fn threadless_hosts_ignore_the_settings_for_threads() {
    for kind in Kind::THREADLESS {
        let counter = ThreadCounter::default();
        let builder = counter.builder().workers(8).stack_size(1).keep_alive(ns(1));
        let mut host = kind.build(builder.lazy_start(true).spin(HOUR).coalesce(HOUR));
        host.run_for(ms(1));
        assert_eq!((counter.started(), host.metrics().workers), (0, 0));
    }
}

#[test]
fn a_simulation_stays_exact_under_spin_and_coalesce() {
    let mut sim = one_worker()
        .spin(ms(5))
        .coalesce(ms(100))
        .build_simulation()
        .unwrap();
    let (timeline, delays) = (Timeline::new(&sim), [101, 149, 199].map(ms));
    for delay in delays {
        sim.schedule(delay, timeline.task()).unwrap();
    }
    sim.advance(secs(1));
    assert_eq!(timeline.take(), delays);
}

#[test]
fn a_factory_that_drops_a_workers_spec_fails_the_build() {
    let factory = |spec: ThreadSpec| match spec.worker_index() {
        None => spec.builder().spawn(|| spec.run()),
        Some(_) => std::thread::Builder::new().spawn(|| ()),
    };
    let error = Builder::new().thread_factory(factory).build().unwrap_err();
    assert_mentions(report(&error), "factory");
}
