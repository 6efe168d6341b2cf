//! The workloads whose timers are set, moved and cancelled, and never fire.

use super::{Size, Workload};
use crate::sample::*;
use crate::timer::Timer::{self, *};
use crate::workloads::{Guarded, Timeouts, Work};

const SCHEDULERS: &[Timer] = &[
    Tourbillon, Heap, TokioTask, TokioSleep, Jdk, ForkJoin, Netty,
];

pub fn timeouts(size: Size) -> Vec<Workload> {
    const CONTENDED: &[Timer] = &[Tourbillon, Heap, TokioSleep, Jdk, ForkJoin, Netty];

    let hold = |name, summary, count, timers| {
        let work = Work::Timeouts(Timeouts::Hold {
            timers: size.count(count),
        });
        Workload::new(
            name,
            summary,
            work,
            timers,
            &[TIME, CPU_PER_OPERATION, BYTES],
        )
    };
    let churn = |name, summary, threads, window, timers| {
        let work = Work::Timeouts(Timeouts::Churn {
            threads,
            window,
            span: size.millis(1500),
        });
        Workload::new(
            name,
            summary,
            work,
            timers,
            &[TIME, CPU_PER_OPERATION, GROWTH],
        )
    };
    // These compare tourbillon with itself, so one peer is enough to show the scale.
    let contention = |name, summary, threads| {
        churn(name, summary, threads, 64, &[Tourbillon, TokioSleep]).extra()
    };

    vec![
        hold(
            "hold",
            "One thread schedules 1M timers 60 to 120 s away and keeps the handles. Per timer. The variant sets `preallocate` to 1M, so its memory is mapped beforehand, as the JVM's is, and is left out of its figure. nexus-timer and tokio-util hold a `u64` for one thread and run nothing: they are floors, not peers.",
            1_000_000,
            &[
                Tourbillon,
                Preallocated,
                Heap,
                TokioTask,
                TokioSleep,
                Jdk,
                ForkJoin,
                Netty,
                Nexus,
                TokioUtil,
            ],
        ),
        hold("hold10", "As `hold`, with 10M timers.", 10_000_000, SCHEDULERS).extra(),
        churn(
            "churn1",
            "One thread keeps 10,000 timeouts of 30 s, and for 1.5 s schedules a new one and cancels the oldest. Per pair. The variants go through a handle with a name and a priority, and through a group.",
            1,
            10_000,
            &[
                Tourbillon,
                Named,
                Grouped,
                Heap,
                TokioTask,
                TokioSleep,
                Jdk,
                ForkJoin,
                Netty,
                Nexus,
                TokioUtil,
            ],
        ),
        churn(
            "churn2",
            "As `churn1`, on each of 2 threads. Wall time per pair.",
            2,
            10_000,
            CONTENDED,
        )
        .extra_timers(&[TokioTask]),
        churn(
            "churn8",
            "As `churn1`, on each of 8 threads. Wall time per pair.",
            8,
            10_000,
            CONTENDED,
        )
        .extra_timers(&[TokioTask]),
        contention(
            "contention4",
            "As `churn1`, on each of 4 threads with 64 timeouts. Wall time per pair.",
            4,
        ),
        contention("contention60", "As `contention4`, on 60 threads.", 60),
        Workload::new(
            "tail",
            "As `churn2`, with each of 2M pairs timed. A figure includes one read of the clock.",
            Work::Timeouts(Timeouts::Tail {
                threads: 2,
                window: 10_000,
                pairs: size.count(2_000_000),
            }),
            &[Tourbillon, Heap, TokioSleep, ForkJoin, Netty],
            &[P999, P50, P99, MAX],
        )
        .extra_timers(&[TokioTask, Jdk]),
        Workload::new(
            "reset",
            "One thread pushes 10,000 deadlines back to 30 s from now, over and over. A timer that cannot move a deadline schedules anew and cancels.",
            Work::Timeouts(Timeouts::Reset {
                window: 10_000,
                span: size.millis(500),
            }),
            &[Tourbillon, Heap, TokioSleep, ForkJoin, Netty, Nexus, TokioUtil],
            &[TIME, CPU_PER_OPERATION],
        )
        .extra_timers(&[TokioTask, Jdk]),
        Workload::new(
            "scale",
            "One thread schedules a timer 60 to 120 s away and cancels the oldest, for 0.2 s at each number of pending timers. Per pair. tokio's tasks stop at 1M: 10M take over 4 GB.",
            Work::Timeouts(Timeouts::Scale {
                most: size.count(10_000_000),
                span: size.millis(200),
            }),
            SCHEDULERS,
            &SCALE,
        )
        .extra(),
    ]
}

pub fn futures(size: Size) -> Vec<Workload> {
    const COLUMNS: &[Metric] = &[TIME, CPU_PER_OPERATION];

    let timeout = |name, summary, workers| {
        let work = Work::Guarded(Guarded {
            workers,
            tasks: 1000,
            span: size.millis(1000),
        });
        Workload::new(
            name,
            summary,
            work,
            &[Tourbillon, ProcessWide, TokioSleep, TokioAlt],
            COLUMNS,
        )
    };
    let sleep = |name, summary, threads| {
        let span = size.millis(500);
        let work = Work::Sleep { threads, span };
        Workload::new(name, summary, work, &[Tourbillon, TokioSleep], COLUMNS).extra()
    };

    vec![
        timeout(
            "timeout1",
            "On a tokio runtime with 1 worker, 1,000 tasks loop for 1 s on a 30 s timeout around `yield_now`. Wall time per timeout, the yield included. The variant uses `time::timeout`, with no handle.",
            1,
        ),
        timeout("timeout2", "As `timeout1`, with 2 workers.", 2),
        sleep(
            "sleep1",
            "One thread makes a `Sleep` of 30 s on its stack, polls it once and drops it.",
            1,
        ),
        sleep(
            "sleep2",
            "As `sleep1`, on each of 2 threads. Wall time per `Sleep`.",
            2,
        ),
    ]
}
