//! Which workloads there are, how big each is, and which timers take part in it.

use std::time::Duration;

use crate::sample::{self, Metric};
use crate::workloads::{Floor, Lateness, Timeouts, Work};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timer {
    Tourbillon,
    Spinning,
    Coalescing,
    /// The tourbillon in another build of this program.
    Against,
    Heap,
    TokioTask,
    TokioSleep,
    Rayon,
    SleepLoop,
    Jdk,
    Netty,
    /// No timer at all, for the floors.
    Bare,
}

impl Timer {
    /// The timers that the command line can name.
    pub const NAMED: [Self; 11] = [
        Self::Tourbillon,
        Self::Spinning,
        Self::Coalescing,
        Self::Heap,
        Self::TokioTask,
        Self::TokioSleep,
        Self::Rayon,
        Self::SleepLoop,
        Self::Jdk,
        Self::Netty,
        Self::Bare,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tourbillon => "tourbillon",
            Self::Spinning => "tourbillon-spin",
            Self::Coalescing => "tourbillon-coalesce",
            Self::Against => "against",
            Self::Heap => "scheduled-thread-pool",
            Self::TokioTask => "tokio-task",
            Self::TokioSleep => "tokio-sleep",
            Self::Rayon => "rayon",
            Self::SleepLoop => "sleep-loop",
            Self::Jdk => "jdk",
            Self::Netty => "netty",
            Self::Bare => "bare",
        }
    }

    pub fn is_rust_peer(self) -> bool {
        matches!(
            self,
            Self::Heap | Self::TokioTask | Self::TokioSleep | Self::Rayon | Self::SleepLoop
        )
    }

    pub fn is_java(self) -> bool {
        matches!(self, Self::Jdk | Self::Netty)
    }

    pub fn is_peer(self) -> bool {
        self.is_rust_peer() || self.is_java()
    }
}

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
    pub timers: &'static [Timer],
    /// The columns of its table. Ratios compare the first.
    pub columns: &'static [Metric],
}

pub fn workloads(size: Size) -> Vec<Workload> {
    [timeouts(size), lateness(size), others(size), floors(size)].concat()
}

fn timeouts(size: Size) -> Vec<Workload> {
    use Timer::*;
    use sample::{BYTES, CPU_PER_OPERATION, GROWTH, MAX, P50, P99, P999, SCALE, TIME};

    let workload = |name, summary, work, columns| Workload {
        name,
        summary,
        work: Work::Timeouts(work),
        timers: &[Tourbillon, Heap, TokioTask, TokioSleep, Jdk, Netty],
        columns,
    };
    let hold = |name, summary, timers| {
        let work = Timeouts::Hold {
            timers: size.count(timers),
        };
        workload(name, summary, work, &[TIME, CPU_PER_OPERATION, BYTES])
    };
    let churn = |name, summary, threads, window| {
        let work = Timeouts::Churn {
            threads,
            window,
            span: size.millis(1500),
        };
        workload(name, summary, work, &[TIME, CPU_PER_OPERATION, GROWTH])
    };
    // The target compares tourbillon with itself, so one peer is enough to show the scale.
    let contention = |name, summary, threads| Workload {
        timers: &[Tourbillon, TokioSleep],
        ..churn(name, summary, threads, 64)
    };

    vec![
        hold(
            "hold",
            "One thread schedules 1M timers 60 to 120 s away and keeps the handles. Per timer.",
            1_000_000,
        ),
        hold("hold10", "As `hold`, with 10M timers.", 10_000_000),
        churn(
            "churn1",
            "One thread keeps 10,000 timeouts of 30 s, and for 1.5 s schedules a new one and cancels the oldest. Per pair.",
            1,
            10_000,
        ),
        churn(
            "churn2",
            "As `churn1`, on each of 2 threads. Wall time per pair.",
            2,
            10_000,
        ),
        churn(
            "churn8",
            "As `churn1`, on each of 8 threads. Wall time per pair.",
            8,
            10_000,
        ),
        contention(
            "contention4",
            "As `churn1`, on each of 4 threads with 64 timeouts. Wall time per pair.",
            4,
        ),
        contention("contention60", "As `contention4`, on 60 threads.", 60),
        workload(
            "tail",
            "As `churn2`, with each of 2M pairs timed. A figure includes one read of the clock.",
            Timeouts::Tail {
                threads: 2,
                window: 10_000,
                pairs: size.count(2_000_000),
            },
            &[P999, P50, P99, MAX],
        ),
        workload(
            "reset",
            "One thread pushes 10,000 deadlines back to 30 s from now, over and over. A timer that cannot move a deadline schedules anew and cancels.",
            Timeouts::Reset {
                window: 10_000,
                span: size.millis(500),
            },
            &[TIME, CPU_PER_OPERATION],
        ),
        workload(
            "scale",
            "One thread schedules a timer 60 to 120 s away and cancels the oldest, for 0.2 s at each number of pending timers. Per pair. tokio's tasks stop at 1M: 10M take over 4 GB.",
            Timeouts::Scale {
                most: size.count(10_000_000),
                span: size.millis(200),
            },
            &SCALE,
        ),
    ]
}

fn lateness(size: Size) -> Vec<Workload> {
    use Timer::*;
    use sample::{
        CPU, CPU_PER_OPERATION, EARLY, LATE, LONGEST_CALL, MAX, P50, P99, P999, SWITCHES,
    };

    let scatter = |timers, lead, span| {
        Work::Lateness(Lateness::Scatter {
            timers: size.count(timers),
            lead: size.millis(lead),
            span: size.millis(span),
        })
    };
    let cascade = |name, summary, load, timers| Workload {
        name,
        summary,
        work: Work::Lateness(Lateness::Cascade {
            load: size.count(load),
            span: size.millis(4000),
        }),
        timers,
        columns: &[MAX, P50, P99, P999, CPU, EARLY],
    };
    let crowd = |name, summary, timers| Workload {
        name,
        summary,
        work: Work::Crowd {
            timers: size.count(timers),
            lead: size.millis(3000),
        },
        timers: &[Tourbillon],
        columns: &[LONGEST_CALL, CPU_PER_OPERATION, EARLY],
    };

    vec![
        Workload {
            name: "sparse",
            summary: "2,000 timers at random over 2 s. Lateness at the closure's start. The variants set `spin` to 100 µs and `coalesce` to 1 ms.",
            work: scatter(2000, 50, 2000),
            timers: &[
                Tourbillon, Spinning, Coalescing, Heap, TokioTask, Jdk, Netty,
            ],
            columns: &[P50, P99, MAX, CPU, SWITCHES, EARLY],
        },
        Workload {
            name: "busy",
            summary: "A 2 ms fixed-rate task for 2 s, while a thread spins on every core. CPU time leaves the spinners out.",
            work: Work::Busy {
                span: size.millis(2000),
            },
            timers: &[Tourbillon, SleepLoop, Heap],
            columns: &[LATE, P50, P99, MAX, CPU, EARLY],
        },
        Workload {
            name: "storm",
            summary: "1M timers at random within one second, 3 s ahead. Lateness at the closure's start; CPU time includes scheduling.",
            work: scatter(1_000_000, 3000, 1000),
            timers: &[Tourbillon, Heap, TokioTask, Jdk, Netty],
            columns: &[P50, P99, P999, MAX, CPU, EARLY],
        },
        cascade(
            "cascade-empty",
            "Lateness of a 1 ms fixed-rate probe, alone for 4 s.",
            0,
            &[Tourbillon],
        ),
        cascade(
            "cascade-full",
            "Lateness of the same probe while 5M timers, due 10 to 60 ms after it ends, move down the levels. It starts once they are scheduled.",
            5_000_000,
            // Spawning that many tokio tasks can take longer than the whole span.
            &[Tourbillon, Heap],
        ),
        crowd(
            "crowd-small",
            "400,000 timers with one deadline, on a `Driver` that follows `next_wake` and calls `run_due(64)`. The longest call of either, in the thread's CPU time, and the loop's CPU time per timer.",
            400_000,
        ),
        crowd("crowd-full", "As `crowd-small`, with 4M timers.", 4_000_000),
    ]
}

fn others(size: Size) -> Vec<Workload> {
    use Timer::*;
    use sample::{CPU_PER_OPERATION, SWITCHES, TIME};

    let sleep = |name, summary, threads| Workload {
        name,
        summary,
        work: Work::Sleep {
            threads,
            span: size.millis(500),
        },
        timers: &[Tourbillon, TokioSleep],
        columns: &[TIME, CPU_PER_OPERATION],
    };

    vec![
        Workload {
            name: "execute",
            summary: "One thread submits 2M tasks and waits for all. Per task.",
            work: Work::Execute {
                tasks: size.count(2_000_000),
            },
            timers: &[Tourbillon, Heap, TokioTask, Rayon, Jdk],
            columns: &[TIME, CPU_PER_OPERATION],
        },
        Workload {
            name: "idle",
            summary: "One timer an hour away. Context switches of the timer's threads in 2 s.",
            work: Work::Timeouts(Timeouts::Idle {
                span: size.millis(2000),
            }),
            timers: &[Tourbillon, Heap, TokioTask, TokioSleep, Jdk, Netty],
            columns: &[SWITCHES],
        },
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

fn floors(size: Size) -> Vec<Workload> {
    use sample::{P50, P99, TIME};

    let floor = |name, summary, floor, span, columns| Workload {
        name,
        summary,
        work: Work::Floor {
            floor,
            span: size.millis(span),
        },
        timers: &[Timer::Bare],
        columns,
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
