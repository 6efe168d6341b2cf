//! The figures that tourbillon aims for, and whether this run met them.

use super::format;
use crate::results::{Results, Table};
use crate::sample::{
    BYTES, CPU, CPU_PER_OPERATION, LATE, LONGEST_CALL, MAX, Metric, P50, P99, P999, SWITCHES, TIME,
};
use crate::timer::Timer::{self, *};

use Limit::{AtMost, Below, Plus, Times};
use Reference::{BestQueue, Own, Peer, Plain};

const TARGETS: &[Target] = &[
    target("hold", TIME, Times(1.5, Peer(Netty))),
    // Like for like: the JVM's heap is mapped beforehand too.
    target("hold", TIME, Times(1.1, Peer(Netty))).of(Preallocated),
    target("hold", BYTES, AtMost(64.0)),
    target("churn1", TIME, Times(0.6, Peer(TokioSleep))),
    target("churn1", TIME, Times(1.1, Plain)).of(Named),
    target("churn1", TIME, Times(2.0, Plain)).of(Grouped),
    target("churn2", TIME, Times(0.5, Peer(ForkJoin))),
    target("churn8", TIME, Times(0.5, Peer(ForkJoin))),
    target("tail", P999, Times(0.3, Peer(Netty))),
    target("reset", TIME, Times(0.85, Peer(TokioSleep))),
    target("timeout1", TIME, Times(0.8, Peer(TokioSleep))),
    target("timeout2", TIME, Times(0.4, Peer(TokioAlt))),
    // As fast as through a handle, within the noise of one run.
    target("timeout1", TIME, Times(1.05, Plain)).of(ProcessWide),
    target("timeout2", TIME, Times(1.05, Plain)).of(ProcessWide),
    target("sparse", P50, Times(0.6, Peer(Heap))),
    target("sparse", P99, Times(1.0, Peer(Heap))),
    target("sparse", CPU, Times(1.0, Peer(Heap))),
    target("busy", LATE, Plus(5.0, Peer(SleepLoop))),
    target("storm", CPU, Times(1.25, Peer(Netty))),
    target("storm", P50, Times(0.2, Peer(Netty))),
    target("storm", P99, Times(0.5, Peer(Netty))),
    target("storm", CPU, Times(1.0, Peer(Netty))).of(Coalescing),
    target("storm", P50, Times(1.0, Peer(Netty))).of(Coalescing),
    target("storm", P50, Times(0.025, Peer(Netty))).of(Spinning),
    target("flood", P50, Times(0.1, Peer(Netty))),
    target("flood", P99, Times(0.5, Peer(Netty))),
    target("flood", CPU, Times(1.5, Peer(Netty))),
    target("cascade-full", MAX, Plus(1e6, Own("cascade-empty"))),
    target("crowd-full", LONGEST_CALL, AtMost(1e6)),
    // It must not grow with the crowd. Ten times as many calls do meet a longer interrupt.
    target("crowd-full", LONGEST_CALL, Times(2.0, Own("crowd-small"))),
    // A run is due every 100 ns, so this is all of them, within the noise of one run.
    target("ticks", TIME, AtMost(105.0)),
    target("ticks", CPU_PER_OPERATION, Times(0.7, Peer(TokioTask))),
    target("heartbeat-short", P50, AtMost(300e3)),
    target("heartbeat-short", P50, AtMost(300e3)).of(Reserved),
    target("heartbeat-long", P50, AtMost(300e3)).of(Reserved),
    target("group-hold", BYTES, Below(1e3)),
    target("group-churn", TIME, Below(2e3)),
    target("urgent-crowd", P99, Plus(1e6, Peer(SleepLoop))),
    target("urgent-ticks", P99, Plus(1e6, Peer(SleepLoop))),
    target("urgent-snapshots", P99, Plus(1e6, Peer(SleepLoop))),
    target("serial", TIME, Times(2.5, Own("execute"))),
    target("tenants", P50, AtMost(300e3)),
    target("execute", TIME, Times(0.75, Peer(Rayon))),
    target("queue-hold", TIME, Times(0.9, BestQueue)).of(Queue),
    target("queue-hold", BYTES, AtMost(44.0)).of(Queue),
    target("queue-churn", TIME, Times(0.9, BestQueue)).of(Queue),
    target("queue-expire", CPU, Times(1.0, Peer(TokioUtil))).of(Queue),
    target("idle", SWITCHES, AtMost(0.0)),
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
    BestQueue,
    Peer(Timer),
    /// What a variant is a variant of: tourbillon with its defaults, in the same workload.
    Plain,
    /// Tourbillon's own figure in that workload.
    Own(&'static str),
}

const fn target(workload: &'static str, metric: Metric, limit: Limit) -> Target {
    Target {
        workload,
        timer: Tourbillon,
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
    const fn of(self, timer: Timer) -> Self {
        Self { timer, ..self }
    }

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
            Tourbillon => self.workload.to_owned(),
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
            BestQueue => "the best other queue".to_owned(),
            Peer(timer) => timer.name().to_owned(),
            Plain => "plain tourbillon".to_owned(),
            Own(workload) => format!("its own in {workload}"),
        }
    }

    /// The figure to compare with and its name, if it was measured.
    fn find(self, results: &Results, table: &Table, metric: Metric) -> Option<(&'static str, f64)> {
        match self {
            BestQueue => table
                .rows
                .iter()
                .filter(|row| row.timer.is_queue())
                .filter_map(|row| Some((row.timer.name(), row.median(metric.key)?)))
                .min_by(|(_, a), (_, b)| a.total_cmp(b)),
            Peer(timer) => Some((timer.name(), table.median(timer, metric.key)?)),
            Plain => Peer(Tourbillon).find(results, table, metric),
            Own(workload) => Some((
                workload,
                results.table(workload)?.median(Tourbillon, metric.key)?,
            )),
        }
    }
}
