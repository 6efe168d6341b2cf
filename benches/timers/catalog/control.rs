//! The workloads for priorities and groups.

use std::time::Duration;

use super::{Size, Workload};
use crate::sample::*;
use crate::timer::Timer::{self, *};
use crate::workloads::{Groups, Heartbeat, Load, Urgent, Work};

pub fn control(size: Size) -> Vec<Workload> {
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

pub fn urgent(size: Size) -> Vec<Workload> {
    const COLUMNS: &[Metric] = &[P99, P50, MAX, MISSING, CPU, EARLY];
    const WITH_PEERS: &[Timer] = &[Tourbillon, SleepLoop, Heap, TokioTask, ForkJoin, Netty];

    let span = size.millis(3000);
    let load = |tasks, lead| Load {
        tasks: size.count(tasks),
        lead: size.millis(lead),
        span,
    };

    vec![
        Workload::new(
            "urgent-crowd",
            "Lateness of a 1 ms `High` task for 3 s, with `high_priority_workers` set to 1. After 0.3 s, 4M `Low` timers have one deadline. sleep-loop beats beside the same load on tourbillon. The peers have no priorities, and run both on their own threads. A beat that has not come 1 s after the end is late by the time waited. CPU time includes the load.",
            Work::Urgent(Urgent::Crowd(load(4_000_000, 8000))),
            WITH_PEERS,
            COLUMNS,
        )
        .extra_timers(&[Jdk]),
        Workload::new(
            "urgent-ticks",
            "As `urgent-crowd`, beside 2M `Low` tasks at 20 Hz, spread as in `ticks`.",
            Work::Urgent(Urgent::Ticks(load(2_000_000, 5000))),
            WITH_PEERS,
            COLUMNS,
        )
        .extra_timers(&[Jdk]),
        Workload::new(
            "urgent-snapshots",
            "As `urgent-crowd`, beside a thread that calls `tasks` on 2M distant timers, over and over.",
            Work::Urgent(Urgent::Snapshots {
                timers: size.count(2_000_000),
                span,
            }),
            &[Tourbillon, SleepLoop],
            COLUMNS,
        ),
    ]
}

pub fn tenants(size: Size) -> Vec<Workload> {
    vec![
        Workload::new(
            "serial",
            "As `execute`, through 1,000 groups in turn, each with `max_running(1)`. Per task.",
            Work::Serial {
                tasks: size.count(2_000_000),
                groups: 1000,
            },
            &[Tourbillon],
            &[TIME, CPU_PER_OPERATION],
        )
        // As many as `execute`, with which it is compared.
        .runs(5),
        Workload::new(
            "tenants",
            "Lateness of one group's 1 ms `Normal` task for 1 s, while another, with `max_running(1)`, has 20,000 jobs of 200 µs queued. CPU time includes the jobs.",
            Work::Tenants(Heartbeat {
                jobs: size.count(20_000),
                job: Duration::from_micros(200),
                span: size.millis(1000),
            }),
            &[Tourbillon],
            &[P50, P99, MAX, CPU, EARLY],
        ),
    ]
}
