//! All the runs of one invocation, and their medians.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::catalog::{Size, Workload};
use crate::sample::{EARLY, Sample};
use crate::timer::Timer;

pub struct Results {
    /// The machine, and whether the Java peers took part.
    pub setting: String,
    pub size: Size,
    pub tables: Vec<Table>,
}

/// One workload on every timer.
pub struct Table {
    pub workload: Workload,
    pub runs: usize,
    pub rows: Vec<Row>,
}

/// Every run of one workload on one timer.
pub struct Row {
    pub timer: Timer,
    pub samples: Vec<Sample>,
    /// Why there were no more runs.
    pub failure: Option<Failure>,
}

pub enum Failure {
    /// It was stopped after this long.
    TooSlow(Duration),
    Broke(String),
}

/// One metric over the runs.
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Results {
    pub fn table(&self, workload: &str) -> Option<&Table> {
        self.tables
            .iter()
            .find(|table| table.workload.name == workload)
    }

    /// What makes the benchmark fail. A missed target does not, and nor does a slow peer.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for Table { workload, rows, .. } in &self.tables {
            for row in rows {
                let mut fault = |what: String| {
                    faults.push(format!("{} on {}: {what}", workload.name, row.timer.name()))
                };
                if row.early() > 0.0 {
                    fault(format!("{} fired early", row.early()));
                }
                match &row.failure {
                    Some(Failure::TooSlow(_)) if row.timer.is_peer() || row.timer.is_queue() => {}
                    Some(failure) => fault(failure.to_string()),
                    None => {}
                }
            }
        }
        faults
    }

    /// Times are in nanoseconds and memory is in bytes.
    pub fn to_json(&self) -> Value {
        let workloads = self.tables.iter().map(|table| {
            let rows = table
                .rows
                .iter()
                .map(|row| (row.timer.name(), row.to_json()));
            (table.workload.name, Value::from_iter(rows))
        });
        json!({
            "setting": self.setting,
            "quick": self.size == Size::Quick,
            "workloads": Value::from_iter(workloads),
        })
    }
}

impl Table {
    pub fn row(&self, timer: Timer) -> Option<&Row> {
        self.rows.iter().find(|row| row.timer == timer)
    }

    pub fn median(&self, timer: Timer, key: &str) -> Option<f64> {
        self.row(timer)?.median(key)
    }
}

impl Row {
    pub fn new(timer: Timer) -> Self {
        Self {
            timer,
            samples: Vec::new(),
            failure: None,
        }
    }

    pub fn spread(&self, key: &str) -> Option<Spread> {
        let mut values: Vec<f64> = self
            .samples
            .iter()
            .filter_map(|sample| sample.get(key))
            .collect();
        values.sort_by(f64::total_cmp);
        Some(Spread {
            least: *values.first()?,
            median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]),
            most: *values.last()?,
        })
    }

    pub fn median(&self, key: &str) -> Option<f64> {
        self.spread(key).map(|spread| spread.median)
    }

    /// Timers that fired early in any run. A median could hide them.
    pub fn early(&self) -> f64 {
        self.samples
            .iter()
            .filter_map(|sample| sample.get(EARLY.key))
            .fold(0.0, |sum, early| sum + early)
    }

    fn to_json(&self) -> Value {
        let keys = self.samples.iter().take(1).flat_map(Sample::keys);
        json!({
            "median": Value::from_iter(keys.map(|key| (key, self.median(key)))),
            "runs": Value::from_iter(self.samples.iter().map(Sample::to_json)),
            "failure": self.failure.as_ref().map(Failure::to_string),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooSlow(limit) => write!(f, "stopped after {limit:?}"),
            Self::Broke(cause) => write!(f, "failed ({cause})"),
        }
    }
}
