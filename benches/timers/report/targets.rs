//! The figures that tourbillon aims for, and whether this run met them.

use super::format;
use crate::results::{Results, Table};
use crate::sample::{
    BYTES, CPU, GROWTH, LATE, LONGEST_CALL, MAX, Metric, P50, P99, P999, SWITCHES, TIME,
};
use crate::timer::Timer::{self, *};

use Limit::{AtMost, Below, Plus, Times};
use Reference::{BestPeer, BestQueue, Own, Peer, Plain};

const TARGETS: &[Target] = &[
    target("hold", TIME, Times(1.0, BestPeer)),
    target("hold", BYTES, AtMost(72.0)),
    target("churn1", TIME, Times(0.7, BestPeer)),
    target("churn1", TIME, Times(1.1, Plain)).of(Named),
    target("churn1", TIME, Times(2.0, Plain)).of(Grouped),
    target("churn2", TIME, Times(0.4, BestPeer)),
    target("churn2", GROWTH, Below(32e6)),
    target("churn8", TIME, Times(0.4, BestPeer)),
    target("churn8", GROWTH, Below(32e6)),
    target("tail", P999, Times(0.4, BestPeer)),
    target("reset", TIME, Times(0.9, BestPeer)),
    target("timeout1", TIME, Times(0.85, BestPeer)),
    target("timeout2", TIME, Times(0.45, BestPeer)),
    // As fast as through a handle, within the noise of one run.
    target("timeout1", TIME, Times(1.05, Plain)).of(ProcessWide),
    target("timeout2", TIME, Times(1.05, Plain)).of(ProcessWide),
    target("sparse", P50, Times(0.6, Peer(Heap))),
    target("sparse", P99, Times(1.0, Peer(Heap))),
    target("sparse", CPU, Times(1.0, Peer(Heap))),
    target("sparse", P50, Times(0.1, Peer(Heap))).of(Spinning),
    target("busy", LATE, Plus(5.0, Peer(SleepLoop))),
    target("storm", P50, Times(0.1, BestPeer)),
    target("storm", P99, Times(0.5, BestPeer)),
    target("storm", CPU, Times(1.0, Peer(Netty))).of(Coalescing),
    target("storm", P50, Times(1.0, Peer(Netty))).of(Coalescing),
    target("cascade-full", MAX, Plus(1e6, Own("cascade-empty"))),
    target("crowd-full", LONGEST_CALL, AtMost(1e6)),
    // It must not grow with the crowd. Ten times as many calls do meet a longer interrupt.
    target("crowd-full", LONGEST_CALL, Times(2.0, Own("crowd-small"))),
    target("heartbeat-short", P50, AtMost(300e3)),
    target("heartbeat-short", P50, AtMost(300e3)).of(Reserved),
    target("heartbeat-long", P50, AtMost(300e3)).of(Reserved),
    target("group-hold", BYTES, Below(1e3)),
    target("group-churn", TIME, Below(2e3)),
    target("execute", TIME, Times(1.0, Peer(Rayon))),
    target("execute", TIME, Times(1.25, Peer(Rayon))).in_slowest_run(),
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
    run: Run,
    limit: Limit,
}

/// Which of our runs is judged. The reference is always a median.
enum Run {
    Median,
    Slowest,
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
        run: Run::Median,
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

    const fn in_slowest_run(self) -> Self {
        Self {
            run: Run::Slowest,
            ..self
        }
    }

    fn line(&self, results: &Results) -> Option<Vec<String>> {
        let table = results.table(self.workload)?;
        let spread = table.row(self.timer)?.spread(self.metric.key)?;
        let (ours, run) = match self.run {
            Run::Median => (spread.median, String::new()),
            Run::Slowest => (
                spread.most,
                format!(" in the slowest of {} runs", table.runs),
            ),
        };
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
        let target = format!("{}{run} {limit}", self.metric.title);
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
            BestQueue => "the best other queue".to_owned(),
            Peer(timer) => timer.name().to_owned(),
            Plain => "plain tourbillon".to_owned(),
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
            BestQueue => best(Timer::is_queue),
            Peer(timer) => Some((timer.name(), table.median(timer, metric.key)?)),
            Plain => Peer(Tourbillon).find(results, table, metric),
            Own(workload) => Some((
                workload,
                results.table(workload)?.median(Tourbillon, metric.key)?,
            )),
        }
    }
}
