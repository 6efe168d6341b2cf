//! What one run measured.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Unit {
    Nanos,
    Bytes,
    Count,
    Percent,
}

#[derive(Clone, Copy)]
pub struct Metric {
    /// Its name in JSON, which `Peers.java` and `plot.py` use too.
    pub key: &'static str,
    pub title: &'static str,
    pub unit: Unit,
}

const fn metric(key: &'static str, title: &'static str, unit: Unit) -> Metric {
    Metric { key, title, unit }
}

pub const TIME: Metric = metric("time", "time", Unit::Nanos);
pub const CPU_PER_OPERATION: Metric = metric("cpu_per_operation", "CPU time", Unit::Nanos);
pub const CPU: Metric = metric("cpu", "CPU time", Unit::Nanos);
pub const BYTES: Metric = metric("bytes", "memory", Unit::Bytes);
pub const GROWTH: Metric = metric("growth", "memory growth", Unit::Bytes);
pub const SWITCHES: Metric = metric("switches", "context switches", Unit::Count);
pub const EARLY: Metric = metric("early", "early", Unit::Count);
pub const LATE: Metric = metric("late", "runs over 0.5 ms late", Unit::Percent);
pub const TOOK_PLACE: Metric = metric("took_place", "due runs that took place", Unit::Percent);
pub const MISSING: Metric = metric("missing", "runs that never came", Unit::Percent);
pub const LONGEST_CALL: Metric = metric("longest_call", "longest call", Unit::Nanos);
pub const P50: Metric = metric("p50", "p50", Unit::Nanos);
pub const P99: Metric = metric("p99", "p99", Unit::Nanos);
pub const P999: Metric = metric("p99.9", "p99.9", Unit::Nanos);
pub const MAX: Metric = metric("p100", "max", Unit::Nanos);
pub const SCALE: [Metric; 5] = [
    metric("pending1000", "1,000", Unit::Nanos),
    metric("pending10000", "10,000", Unit::Nanos),
    metric("pending100000", "100,000", Unit::Nanos),
    metric("pending1000000", "1M", Unit::Nanos),
    metric("pending10000000", "10M", Unit::Nanos),
];

/// More than the tables show, so that the plot has a curve to draw.
pub const PERCENTILES: [f64; 14] = [
    10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.8, 99.9, 99.95, 99.99, 100.0,
];

/// Figures by their metric's key. One that this platform cannot measure is absent.
#[derive(Default)]
pub struct Sample(BTreeMap<String, f64>);

impl Sample {
    /// The cost of each of `operations` that took `wall` and `cpu` time together.
    pub fn per_operation(operations: usize, wall: Duration, cpu: Option<f64>) -> Self {
        Self::default()
            .with(TIME, wall.as_nanos() as f64 / operations as f64)
            .with(CPU_PER_OPERATION, cpu.map(|cpu| cpu / operations as f64))
    }

    /// The nearest-rank percentiles of some times, and how many of them are negative.
    pub fn distribution(mut nanos: Vec<i64>) -> Self {
        nanos.sort_unstable();
        let percentiles = PERCENTILES.iter().map(|percentile| {
            // In whole ten-thousandths: in floating point, 99.9% of 2,000 rounds up to 1,999.
            let rank = ((percentile * 100.0).round() as u64 * nanos.len() as u64).div_ceil(10_000);
            (format!("p{percentile}"), nanos[rank as usize - 1] as f64)
        });
        let early = nanos.partition_point(|&time| time < 0);
        Self::from_iter(percentiles).with(EARLY, early as f64)
    }

    pub fn with(mut self, metric: Metric, value: impl Into<Option<f64>>) -> Self {
        self.0
            .extend(value.into().map(|value| (metric.key.to_owned(), value)));
        self
    }

    pub fn get(&self, key: &str) -> Option<f64> {
        self.0.get(key).copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn to_json(&self) -> Value {
        json!(self.0)
    }

    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text).map(Self)
    }
}

impl FromIterator<(String, f64)> for Sample {
    fn from_iter<I: IntoIterator<Item = (String, f64)>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}
