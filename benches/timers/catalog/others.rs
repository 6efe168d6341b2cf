//! The workloads for queues, for a pool that keeps no deadline, and for the floors.

use super::{Size, Workload};
use crate::sample::*;
use crate::timer::Timer::{self, *};
use crate::workloads::{Floor, Timeouts, Work};

pub fn queues(size: Size) -> Vec<Workload> {
    const QUEUES: &[Timer] = &[Queue, Nexus, TokioUtil];

    vec![
        Workload::new(
            "queue-hold",
            "As `hold`, on queues of `u64`. Memory includes the key.",
            Work::Timeouts(Timeouts::Hold {
                timers: size.count(1_000_000),
            }),
            QUEUES,
            &[TIME, CPU_PER_OPERATION, BYTES],
        ),
        Workload::new(
            "queue-churn",
            "As `churn1`, on queues of `u64`.",
            Work::Timeouts(Timeouts::Churn {
                threads: 1,
                window: 10_000,
                span: size.millis(1500),
            }),
            QUEUES,
            &[TIME, CPU_PER_OPERATION, GROWTH],
        ),
        Workload::new(
            "queue-expire",
            "1M entries at random within one second, 1 s ahead, and an async task that takes each as it expires. CPU time leaves inserting out; the rest is lateness.",
            Work::Expire {
                entries: size.count(1_000_000),
                lead: size.millis(1000),
                span: size.millis(1000),
            },
            &[Queue, TokioUtil],
            &[CPU, P50, P99, MAX, EARLY],
        ),
    ]
}

pub fn others(size: Size) -> Vec<Workload> {
    vec![
        Workload::new(
            "execute",
            "One thread submits 2M tasks and waits for all. Per task.",
            Work::Execute {
                tasks: size.count(2_000_000),
            },
            &[Tourbillon, Heap, TokioTask, Rayon, ForkJoin],
            &[TIME, CPU_PER_OPERATION],
        )
        .extra_timers(&[Jdk])
        // A pool can fall into a fast or a slow rhythm, and three runs may show only one.
        .runs(5),
        Workload::new(
            "idle",
            "One timer an hour away. Context switches of the timer's threads in 2 s.",
            Work::Timeouts(Timeouts::Idle {
                span: size.millis(2000),
            }),
            &[Tourbillon],
            &[SWITCHES],
        )
        .extra_timers(&[Heap, TokioTask, TokioSleep, Jdk, ForkJoin, Netty]),
    ]
}

pub fn floors(size: Size) -> Vec<Workload> {
    let floor = |name, summary, floor, span, columns| {
        let span = size.millis(span);
        Workload::new(name, summary, Work::Floor { floor, span }, &[Bare], columns)
    };

    vec![
        floor(
            "floor-clock",
            "Reading the clock",
            Floor::Clock,
            100,
            &[TIME],
        ),
        floor(
            "floor-allocation",
            "Allocating and freeing 64 bytes",
            Floor::Allocation,
            100,
            &[TIME],
        ),
        floor(
            "floor-cas",
            "An uncontended compare-and-swap",
            Floor::Cas,
            100,
            &[TIME],
        ),
        floor(
            "floor-wait",
            "Overshoot of a 1 ms timed wait",
            Floor::Wait,
            500,
            &[P50, P99],
        ),
        #[cfg(target_os = "linux")]
        floor(
            "floor-exact-wait",
            "The same with 1 ns of timer slack",
            Floor::ExactWait,
            500,
            &[P50, P99],
        ),
    ]
}
