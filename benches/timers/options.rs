//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::Result;
use crate::catalog::{self, Size, Workload};
use crate::timer::Timer;

const USAGE: &str = "\
Usage: cargo bench -- [WORKLOAD]... [OPTION]...

Prints Markdown tables, and fails if a timer fired early or a run broke.
A name that matches nothing exactly stands for all names that start with it, as `churn` does.
The JVM peers need Debian's libnetty-java and a JDK, from JAVA_HOME or else PATH. fork-join-pool
needs JDK 25.

  --timer NAME[,NAME]...  Measure only these timers, in every workload that they can run
  --all                   Add the workloads and timers that a default run leaves out to save time
  --runs N                Take the median of N runs (default 3; 5 for execute and serial; 1 with --quick)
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
    /// Overrides each workload's own number.
    pub runs: Option<usize>,
    pub workloads: Vec<&'static str>,
    pub timers: Vec<&'static str>,
    /// The timers that also run in the workloads where they are extra.
    pub extra_timers: Vec<&'static str>,
    pub json: Option<PathBuf>,
    pub against: Option<PathBuf>,
}

impl Options {
    pub fn parse(arguments: Vec<String>) -> Result<Self> {
        let (mut mode, mut size) = (Mode::Suite, Size::Full);
        let mut all = false;
        let (mut runs, mut json, mut against) = (None, None, None);
        let (mut workloads, mut timers) = (Vec::new(), Vec::new());

        let mut arguments = arguments
            .into_iter()
            .filter(|argument| argument != "--bench");
        while let Some(argument) = arguments.next() {
            let mut value = || arguments.next().ok_or(format!("{argument} lacks a value"));
            match argument.as_str() {
                "--help" => mode = Mode::Help,
                "--all" => all = true,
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

        let named_timers = select(&timer_names(), &timers)?;
        Ok(Self {
            mode,
            size,
            runs: runs.or((size == Size::Quick).then_some(1)),
            workloads: if workloads.is_empty() {
                workload_names(|workload| all || !workload.is_extra)
            } else {
                select(&workload_names(|_| true), &workloads)?
            },
            timers: if timers.is_empty() {
                timer_names()
            } else {
                named_timers.clone()
            },
            extra_timers: if all { timer_names() } else { named_timers },
            json,
            against,
        })
    }
}

pub fn help() -> String {
    let usual = workload_names(|workload| !workload.is_extra).join(" ");
    let extra = workload_names(|workload| workload.is_extra).join(" ");
    let timers = timer_names().join(" ");
    format!("{USAGE}\nWorkloads: {usual}\nOnly by name or with --all: {extra}\nTimers: {timers}\n")
}

fn workload_names(wanted: impl Fn(&Workload) -> bool) -> Vec<&'static str> {
    catalog::workloads(Size::Full)
        .into_iter()
        .filter(wanted)
        .map(|workload| workload.name)
        .collect()
}

fn timer_names() -> Vec<&'static str> {
    Timer::NAMED.iter().map(|timer| timer.name()).collect()
}

/// The names that the filters ask for.
fn select(names: &[&'static str], filters: &[String]) -> Result<Vec<&'static str>> {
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
