//! Which workloads there are, how big each is, and which timers take part in it.

use std::time::Duration;

use crate::sample::*;
use crate::timer::Timer::{self, *};
use crate::workloads::{Floor, Groups, Guarded, Heartbeat, Lateness, Timeouts, Work};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Full,
    Quick,
}

impl Size {
    fn count(self, full: usize) -> usize {
        match self {
            Self::Full => full,
            Self::Quick => full / 100,
        }
    }

    fn millis(self, full: u64) -> Duration {
        Duration::from_millis(match self {
            Self::Full => full,
            Self::Quick => full / 10,
        })
    }
}

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    /// Describes the workload at its full size.
    pub summary: &'static str,
    pub work: Work,
    /// Ratios compare the first with each of the others.
    pub timers: &'static [Timer],
    /// Timers that run only on request, to keep a default run short. Each is so far behind the
    /// best peer, or so far from any target, that it decides nothing.
    pub extra_timers: &'static [Timer],
    /// The columns of its table. Ratios compare the first.
    pub columns: &'static [Metric],
    pub runs: usize,
    /// Whether it runs only on request. No target depends on such a workload.
    pub is_extra: bool,
}

impl Workload {
    fn new(
        name: &'static str,
        summary: &'static str,
        work: Work,
        timers: &'static [Timer],
        columns: &'static [Metric],
    ) -> Self {
        Self {
            name,
            summary,
            work,
            timers,
            extra_timers: &[],
            columns,
            runs: 3,
            is_extra: false,
        }
    }

    fn extra(self) -> Self {
        Self {
            is_extra: true,
            ..self
        }
    }

    fn extra_timers(self, extra_timers: &'static [Timer]) -> Self {
        Self {
            extra_timers,
            ..self
        }
    }

    fn runs(self, runs: usize) -> Self {
        Self { runs, ..self }
    }
}

const SCHEDULERS: &[Timer] = &[
    Tourbillon, Heap, TokioTask, TokioSleep, Jdk, ForkJoin, Netty,
];

pub fn workloads(size: Size) -> Vec<Workload> {
    [timeouts, futures, lateness, control, queues, others, floors]
        .iter()
        .flat_map(|section| section(size))
        .collect()
}

fn timeouts(size: Size) -> Vec<Workload> {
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
            "One thread schedules 1M timers 60 to 120 s away and keeps the handles. Per timer. nexus-timer and tokio-util hold a `u64` for one thread and run nothing: they are floors, not peers.",
            1_000_000,
&[Tourbillon, Heap, TokioTask, TokioSleep, Jdk, ForkJoin, Netty, Nexus, TokioUtil],
        ),
        hold("hold10", "As `hold`, with 10M timers.", 10_000_000, SCHEDULERS).extra(),
        churn(
            "churn1",
            "One thread keeps 10,000 timeouts of 30 s, and for 1.5 s schedules a new one and cancels the oldest. Per pair. The variants go through a handle with a name and a priority, and through a group.",
            1,
            10_000,
&[Tourbillon, Named, Grouped, Heap, TokioTask, TokioSleep, Jdk, ForkJoin, Netty, Nexus, TokioUtil],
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

fn futures(size: Size) -> Vec<Workload> {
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

fn lateness(size: Size) -> Vec<Workload> {
    let scatter = |timers, lead, span| {
        Work::Lateness(Lateness::Scatter {
            timers: size.count(timers),
            lead: size.millis(lead),
            span: size.millis(span),
        })
    };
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
            scatter(2000, 50, 2000),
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
            "1M timers at random within one second, 3 s ahead. Lateness at the closure's start; CPU time includes scheduling. The variant sets `coalesce` to 1 ms.",
            scatter(1_000_000, 3000, 1000),
            &[Tourbillon, Coalescing, Heap, TokioTask, ForkJoin, Netty],
            &[P50, P99, P999, MAX, CPU, EARLY],
        )
        .extra_timers(&[Jdk]),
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

fn control(size: Size) -> Vec<Workload> {
    let heartbeat = |name, summary, job, timers| {
        let work = Work::Heartbeat(Heartbeat {
            jobs: size.count(20_000),
            job,
            span: size.millis(1000),
        });
        Workload::new(name, summary, work, timers, &[P50, P99, MAX, CPU, EARLY])
    };

    vec![
        heartbeat(
            "heartbeat-short",
            "Lateness of a 1 ms `High` task for 1 s, beside 20,000 queued jobs of 200 µs. The variant sets `high_priority_workers` to 1. CPU time includes the jobs.",
            Duration::from_micros(200),
            &[Tourbillon, Reserved],
        ),
        heartbeat(
            "heartbeat-long",
            "As `heartbeat-short`, with jobs of 100 ms, which only a reserved worker can get past.",
            size.millis(100),
            &[Reserved],
        ),
        Workload::new(
            "group-hold",
            "One thread makes 1M groups, arms three `Timer`s in each and keeps them all. Per group.",
            Work::Groups(Groups::Hold {
                groups: size.count(1_000_000),
            }),
            &[Tourbillon],
            &[BYTES, TIME, CPU_PER_OPERATION],
        ),
        Workload::new(
            "group-churn",
            "For 0.5 s one thread makes a group, arms three `Timer`s in it and drops all four. Per group.",
            Work::Groups(Groups::Churn {
                span: size.millis(500),
            }),
            &[Tourbillon],
            &[TIME, CPU_PER_OPERATION],
        ),
    ]
}

fn queues(size: Size) -> Vec<Workload> {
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

fn others(size: Size) -> Vec<Workload> {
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

fn floors(size: Size) -> Vec<Workload> {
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
