//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::Result;
use crate::catalog::{self, Size, Timer};

const USAGE: &str = "\
Usage: cargo bench -- [WORKLOAD]... [OPTION]...

Prints Markdown tables, and fails if a timer fired early or a run broke.
A name that matches nothing exactly stands for all names that start with it, as `churn` does.

  --timer NAME[,NAME]...  Measure only these timers
  --runs N                Take the median of N runs (default 3, or 1 with --quick)
  --json FILE             Write the results there too, for benches/plot.py
  --quick                 Shrink every workload: a check that all works, not a measurement
  --against EXE           Add the tourbillon in another build of this program, as `against`
  --child WORKLOAD TIMER  Make one run of a Rust timer in this process, as a profiler needs

`cargo bench --no-run` prints the path of this program, for --against and for:

  perf record -g PATH --child churn1 tourbillon
  valgrind --tool=callgrind PATH --child hold tourbillon --quick
";

pub enum Mode {
    Suite,
    Child { workload: String, timer: String },
    Help,
}

pub struct Options {
    pub mode: Mode,
    pub size: Size,
    pub runs: usize,
    pub workloads: Vec<&'static str>,
    pub timers: Vec<&'static str>,
    pub json: Option<PathBuf>,
    pub against: Option<PathBuf>,
}

impl Options {
    pub fn parse(arguments: Vec<String>) -> Result<Self> {
        let (mut mode, mut size) = (Mode::Suite, Size::Full);
        let (mut runs, mut json, mut against) = (None, None, None);
        let (mut workloads, mut timers) = (Vec::new(), Vec::new());

        let mut arguments = arguments
            .into_iter()
            .filter(|argument| argument != "--bench");
        while let Some(argument) = arguments.next() {
            let mut value = || arguments.next().ok_or(format!("{argument} lacks a value"));
            match argument.as_str() {
                "--help" => mode = Mode::Help,
                "--quick" => size = Size::Quick,
                "--json" => json = Some(value()?.into()),
                "--against" => against = Some(value()?.into()),
                "--timer" => timers.extend(value()?.split(',').map(String::from)),
                "--runs" => {
                    let count = value()?.parse::<NonZeroUsize>();
                    runs = Some(count.map_err(|error| format!("--runs: {error}"))?.get());
                }
                "--child" => {
                    mode = Mode::Child {
                        workload: value()?,
                        timer: value()?,
                    }
                }
                _ if argument.starts_with('-') => {
                    return Err(format!("unknown option {argument}; see --help").into());
                }
                _ => workloads.push(argument),
            }
        }

        Ok(Self {
            mode,
            size,
            runs: runs.unwrap_or(if size == Size::Quick { 1 } else { 3 }),
            workloads: select(workload_names(), &workloads)?,
            timers: select(timer_names(), &timers)?,
            json,
            against,
        })
    }
}

pub fn help() -> String {
    let (workloads, timers) = (workload_names().join(" "), timer_names().join(" "));
    format!("{USAGE}\nWorkloads: {workloads}\nTimers: {timers}\n")
}

fn workload_names() -> Vec<&'static str> {
    catalog::workloads(Size::Full)
        .iter()
        .map(|workload| workload.name)
        .collect()
}

fn timer_names() -> Vec<&'static str> {
    Timer::NAMED.map(Timer::name).to_vec()
}

/// The names that the filters ask for, or all of them if there is no filter.
fn select(names: Vec<&'static str>, filters: &[String]) -> Result<Vec<&'static str>> {
    if filters.is_empty() {
        return Ok(names);
    }
    let mut selected = Vec::new();
    for filter in filters.iter().map(String::as_str) {
        if let Some(exact) = names.iter().find(|name| **name == filter) {
            selected.push(*exact);
        } else if names.iter().any(|name| name.starts_with(filter)) {
            selected.extend(names.iter().filter(|name| name.starts_with(filter)));
        } else {
            return Err(format!("`{filter}` is none of: {}", names.join(" ")).into());
        }
    }
    Ok(selected)
}
