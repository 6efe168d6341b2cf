//! The workloads whose timers fire.

use std::time::Duration;

use super::{Size, Workload};
use crate::sample::*;
use crate::timer::Timer::*;
use crate::workloads::{Lateness, Scatter, Shape, Ticks, Work};

const STORM_COLUMNS: &[Metric] = &[P50, P99, P999, MAX, CPU, EARLY];

fn scatter(size: Size, timers: usize, lead: u64, span: u64) -> Scatter {
    Scatter {
        timers: size.count(timers),
        lead: size.millis(lead),
        span: size.millis(span),
    }
}

fn storm(size: Size, timers: usize) -> Scatter {
    scatter(size, timers, 3000, 1000)
}

pub fn lateness(size: Size) -> Vec<Workload> {
    let work = |scatter| Work::Lateness(Lateness::Scatter(scatter));
    let cascade = |name, summary, load| {
        let work = Work::Lateness(Lateness::Cascade {
            load: size.count(load),
            span: size.millis(4000),
        });
        Workload::new(
            name,
            summary,
            work,
            &[Tourbillon],
            &[MAX, P50, P99, P999, CPU, EARLY],
        )
    };
    let crowd = |name, summary, timers| {
        let work = Work::Crowd {
            timers: size.count(timers),
            lead: size.millis(3000),
        };
        Workload::new(
            name,
            summary,
            work,
            &[Tourbillon],
            &[LONGEST_CALL, CPU_PER_OPERATION, EARLY],
        )
    };

    vec![
        Workload::new(
            "sparse",
            "2,000 timers at random over 2 s. Lateness at the closure's start. The variants set `spin` to 100 µs and `coalesce` to 1 ms.",
            work(scatter(size, 2000, 50, 2000)),
            &[Tourbillon, Spinning, Heap, TokioTask, Jdk, ForkJoin, Netty],
            &[P50, P99, MAX, CPU, SWITCHES, EARLY],
        )
        .extra_timers(&[Coalescing]),
        Workload::new(
            "busy",
            "A 2 ms fixed-rate task for 2 s, while a thread spins on every core. CPU time leaves the spinners out.",
            Work::Busy { span: size.millis(2000) },
            &[Tourbillon, SleepLoop],
            &[LATE, P50, P99, MAX, CPU, EARLY],
        )
        .extra_timers(&[Heap]),
        Workload::new(
            "storm",
            "1M timers at random within one second, 3 s ahead. Lateness at the closure's start; CPU time includes scheduling. The variants set `spin` to 100 µs and `coalesce` to 1 ms.",
            work(storm(size, 1_000_000)),
            &[Tourbillon, Spinning, Coalescing, Heap, TokioTask, ForkJoin, Netty],
            STORM_COLUMNS,
        )
        .extra_timers(&[Jdk]),
        Workload::new(
            "flood",
            "As `storm`, with 4M timers, 6 s ahead. tokio's tasks are 16 s ahead, to leave time for spawning them.",
            work(scatter(size, 4_000_000, 6000, 1000)),
            &[Tourbillon, ForkJoin, Netty],
            STORM_COLUMNS,
        )
        // The heaps under a lock fall many seconds behind, and tokio's tasks take gigabytes.
        .extra_timers(&[Heap, TokioTask, Jdk]),
        cascade(
            "cascade-empty",
            "Lateness of a 1 ms fixed-rate probe, alone for 4 s.",
            0,
        ),
        cascade(
            "cascade-full",
            "Lateness of the same probe while 5M timers, due 10 to 60 ms after it ends, move down the levels. It starts once they are scheduled.",
            5_000_000,
        )
        // Spawning that many tokio tasks can take longer than the whole span.
        .extra_timers(&[Heap]),
        crowd(
            "crowd-small",
            "400,000 timers with one deadline, on a `Driver` that follows `next_wake` and calls `run_due(64)`. The longest call of either, in the thread's CPU time, and the loop's CPU time per timer.",
            400_000,
        ),
        crowd("crowd-full", "As `crowd-small`, with 4M timers.", 4_000_000),
    ]
}

/// These are for `--against`: a change that suits `storm` must not cost its other shapes.
pub fn storm_shapes(size: Size) -> Vec<Workload> {
    let shape = |name, summary, shape, timers| {
        let work = Work::Shaped(shape, storm(size, timers));
        Workload::new(name, summary, work, &[Tourbillon], STORM_COLUMNS).extra()
    };

    vec![
        shape(
            "storm-slow",
            "As `storm`, with 250,000 closures that each take 4 µs, which is half of the workers' time. CPU time includes them.",
            Shape::Slow(Duration::from_micros(4)),
            250_000,
        ),
        shape(
            "storm-kept",
            "As `storm`, and the handles are kept, so no task is freed.",
            Shape::Kept,
            1_000_000,
        ),
        shape(
            "storm-one-worker",
            "As `storm`, with one worker.",
            Shape::OneWorker,
            1_000_000,
        ),
        shape(
            "storm-async",
            "As `storm`, with `Sleep`s that are polled once and kept. Lateness at the call of the waker.",
            Shape::Async,
            1_000_000,
        ),
        shape(
            "storm-driver",
            "As `storm`, on a `Driver` whose thread sleeps until `next_wake` and runs all that is due.",
            Shape::Driver,
            1_000_000,
        ),
        shape(
            "storm-ordered",
            "As `storm`, with the timers scheduled in the order of their deadlines.",
            Shape::Ordered,
            1_000_000,
        ),
    ]
}

pub fn periodic(size: Size) -> Vec<Workload> {
    vec![Workload::new(
        "ticks",
        "500,000 fixed-rate tasks at 20 Hz, spread evenly over the period, for 2 s. Wall and CPU time per run that takes place, so 100 ns of wall time is all of them. Memory is for all the tasks. One task in 97 checks that it is not early. Netty's tasks schedule themselves again.",
        Work::Ticks(Ticks {
            tasks: size.count(500_000),
            lead: size.millis(3000),
            span: size.millis(2000),
        }),
        &[Tourbillon, Heap, TokioTask, Jdk, ForkJoin, Netty],
        &[TIME, CPU_PER_OPERATION, TOOK_PLACE, GROWTH, EARLY],
    )]
}
