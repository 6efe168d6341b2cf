//! The workloads for priorities and groups.

use std::time::Duration;

use super::{Size, Workload};
use crate::sample::*;
use crate::timer::Timer::*;
use crate::workloads::{Groups, Heartbeat, Work};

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
