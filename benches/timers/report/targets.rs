//! The figures that tourbillon aims for, and whether this run met them.

use super::format;
use crate::catalog::Timer;
use crate::results::{Results, Table};
use crate::sample::{
    BYTES, GROWTH, LATE, LONGEST_CALL, MAX, Metric, P50, P99, P999, SWITCHES, TIME,
};

use Limit::{AtMost, Below, Plus, Times};
use Reference::{BestPeer, BestRustPeer, Own, Peer};

const TARGETS: &[Target] = &[
    target("hold", TIME, Times(0.7, BestRustPeer)),
    target("hold", BYTES, AtMost(84.0)),
    target("hold10", TIME, Times(1.3, Own("hold"))),
    target("churn1", TIME, Times(0.9, BestPeer)),
    target("churn2", TIME, Times(0.4, BestPeer)),
    target("churn2", GROWTH, Below(32e6)),
    target("churn8", TIME, Times(0.4, BestPeer)),
    target("churn8", GROWTH, Below(32e6)),
    target("contention60", TIME, Times(1.0, Own("contention4"))),
    target("tail", P999, Times(0.4, BestPeer)),
    target("reset", TIME, Times(0.9, BestPeer)),
    target("sparse", P50, Times(0.6, BestPeer)),
    target("sparse", P99, Times(1.0, BestPeer)),
    Target {
        timer: Timer::Spinning,
        ..target("sparse", P50, Times(0.1, BestPeer))
    },
    target("busy", LATE, Plus(5.0, Peer(Timer::SleepLoop))),
    target("storm", P50, Times(0.1, BestPeer)),
    target("storm", P99, Times(0.5, BestPeer)),
    target("cascade-full", MAX, Plus(1e6, Own("cascade-empty"))),
    target("crowd-full", LONGEST_CALL, AtMost(1e6)),
    // It must not grow with the crowd. Ten times as many calls do meet a longer interrupt.
    target("crowd-full", LONGEST_CALL, Times(2.0, Own("crowd-small"))),
    target("execute", TIME, Times(1.0, BestPeer)),
    target("idle", SWITCHES, AtMost(0.0)),
    target("sleep1", TIME, Times(1.0, BestPeer)),
    target("sleep2", TIME, Times(0.5, BestPeer)),
];

struct Target {
    workload: &'static str,
    timer: Timer,
    metric: Metric,
    limit: Limit,
}

enum Limit {
    AtMost(f64),
    Below(f64),
    /// At most this multiple of another figure from the same run.
    Times(f64, Reference),
    /// At most this much above another figure from the same run.
    Plus(f64, Reference),
}

#[derive(Clone, Copy)]
enum Reference {
    BestPeer,
    BestRustPeer,
    Peer(Timer),
    /// Tourbillon's own figure in that workload.
    Own(&'static str),
}

const fn target(workload: &'static str, metric: Metric, limit: Limit) -> Target {
    Target {
        workload,
        timer: Timer::Tourbillon,
        metric,
        limit,
    }
}

/// Prints each target whose own figure was measured.
pub fn print(results: &Results) {
    let lines: Vec<_> = TARGETS
        .iter()
        .filter_map(|target| target.line(results))
        .collect();
    if !lines.is_empty() {
        println!("\n### Targets\n");
        let header = [
            "workload",
            "target",
            "tourbillon",
            "compared with",
            "ratio",
            "met",
        ];
        format::print_table(&header, lines);
    }
}

impl Target {
    fn line(&self, results: &Results) -> Option<Vec<String>> {
        let table = results.table(self.workload)?;
        let ours = table.median(self.timer, self.metric.key)?;
        let figure = |value| format::figure(value, self.metric.unit);

        let (mut compared, mut ratio) = (String::new(), String::new());
        let mut compare = |reference: Reference| {
            let (name, theirs) = reference.find(results, table, self.metric)?;
            compared = format!("{name}, {}", figure(theirs));
            if theirs > 0.0 {
                ratio = format::ratio(ours / theirs);
            }
            Some(theirs)
        };
        let (limit, met) = match self.limit {
            AtMost(limit) => (format!("≤ {}", figure(limit)), Some(ours <= limit)),
            Below(limit) => (format!("< {}", figure(limit)), Some(ours < limit)),
            Times(factor, reference) => (
                format!("≤ {factor:?} × {}", reference.describe()),
                compare(reference).map(|theirs| ours <= factor * theirs),
            ),
            Plus(margin, reference) => (
                format!("≤ {} + {}", reference.describe(), figure(margin)),
                compare(reference).map(|theirs| ours <= theirs + margin),
            ),
        };
        let workload = match self.timer {
            Timer::Tourbillon => self.workload.to_owned(),
            variant => format!("{} ({})", self.workload, variant.name()),
        };
        let verdict = match met {
            Some(true) => "yes",
            Some(false) => "**no**",
            None => "not compared",
        };
        let target = format!("{} {limit}", self.metric.title);
        Some(vec![
            workload,
            target,
            figure(ours),
            compared,
            ratio,
            verdict.to_owned(),
        ])
    }
}

impl Reference {
    fn describe(self) -> String {
        match self {
            BestPeer => "the best peer".to_owned(),
            BestRustPeer => "the best Rust peer".to_owned(),
            Peer(timer) => timer.name().to_owned(),
            Own(workload) => format!("its own in {workload}"),
        }
    }

    /// The figure to compare with and its name, if it was measured.
    fn find(self, results: &Results, table: &Table, metric: Metric) -> Option<(&'static str, f64)> {
        let best = |counts: fn(Timer) -> bool| {
            table
                .rows
                .iter()
                .filter(|row| counts(row.timer))
                .filter_map(|row| Some((row.timer.name(), row.median(metric.key)?)))
                .min_by(|(_, a), (_, b)| a.total_cmp(b))
        };
        match self {
            BestPeer => best(Timer::is_peer),
            BestRustPeer => best(Timer::is_rust_peer),
            Peer(timer) => Some((timer.name(), table.median(timer, metric.key)?)),
            Own(workload) => Some((
                workload,
                results
                    .table(workload)?
                    .median(Timer::Tourbillon, metric.key)?,
            )),
        }
    }
}
