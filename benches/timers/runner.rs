//! Starts the children, one at a time and interleaved.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use crate::catalog::{self, Size, Workload};
use crate::java::{self, Java};
use crate::options::Options;
use crate::results::{Failure, Results, Row, Table};
use crate::sample::Sample;
use crate::timer::Timer;
use crate::workloads::TIMEOUT;
use crate::{Result, unstable, usage};

/// Ends a hopeless run before any timeout is due, so one that fires in a run is always early.
const TIME_LIMIT: Duration = TIMEOUT.saturating_sub(Duration::from_secs(5));

/// `describe` words each run for the progress that goes to standard error.
pub fn run_suite(options: &Options, describe: fn(&Workload, &Sample) -> String) -> Result<Results> {
    let mut tables = plan(options);
    let programs = Programs::prepare(&tables, options)?;
    let mut setting = machine();
    if wants(&tables, Timer::is_java) {
        setting += &java::describe(programs.java.as_ref());
    }
    for table in &mut tables {
        table.rows.retain(|row| programs.has(row.timer));
    }
    tables.retain(|table| !table.rows.is_empty());
    if tables.is_empty() {
        return Err(
            format!("no timer that was asked for can run these workloads. {setting}").into(),
        );
    }

    let start = Instant::now();
    for run in 0..tables.iter().map(|table| table.runs).fold(0, usize::max) {
        for Table {
            workload,
            runs,
            rows,
        } in tables.iter_mut().filter(|table| run < table.runs)
        {
            // A different timer goes first in each run.
            let (last, first) = {
                let turn = run % rows.len();
                rows.split_at_mut(turn)
            };
            for row in first
                .iter_mut()
                .chain(last)
                .filter(|row| row.failure.is_none())
            {
                eprint!(
                    "[{:>3} s, run {}/{runs}] {:<16} {:<23} ",
                    start.elapsed().as_secs(),
                    run + 1,
                    workload.name,
                    row.timer.name(),
                );
                match run_child(programs.command(workload, row.timer, options.size)?)? {
                    Ok(sample) => {
                        eprintln!("{}", describe(workload, &sample));
                        row.samples.push(sample);
                    }
                    Err(failure) => {
                        eprintln!("{failure}");
                        row.failure = Some(failure);
                    }
                }
            }
        }
    }
    Ok(Results {
        setting,
        size: options.size,
        tables,
    })
}

/// An empty row for each workload and timer that the options select.
fn plan(options: &Options) -> Vec<Table> {
    let table = |workload: Workload| {
        let extra = workload.extra_timers.iter();
        let mut timers = workload.timers.to_vec();
        timers.extend(extra.filter(|timer| options.extra_timers.contains(&timer.name())));
        timers.retain(|timer| options.timers.contains(&timer.name()));
        if options.against.is_some() && workload.timers.contains(&Timer::Tourbillon) {
            timers.push(Timer::Against);
        }
        Table {
            runs: options.runs.unwrap_or(workload.runs),
            workload,
            rows: timers.into_iter().map(Row::new).collect(),
        }
    };
    catalog::workloads(options.size)
        .into_iter()
        .filter(|workload| options.workloads.contains(&workload.name))
        .map(table)
        .collect()
}

fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = usage::field(&cpus, "model name").unwrap_or(env::consts::ARCH);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    format!("Machine: {model}, {cores} cores, {}.", env::consts::OS)
}

fn wants(tables: &[Table], kind: impl Fn(Timer) -> bool) -> bool {
    let mut rows = tables.iter().flat_map(|table| &table.rows);
    rows.any(|row| kind(row.timer))
}

/// The programs that measure the timers that this one cannot.
struct Programs {
    java: Option<Java>,
    unstable: Option<PathBuf>,
    against: Option<PathBuf>,
}

impl Programs {
    /// Builds those that the tables need.
    fn prepare(tables: &[Table], options: &Options) -> Result<Self> {
        let java = wants(tables, Timer::is_java).then(Java::prepare);
        let unstable = wants(tables, |timer| timer == Timer::TokioAlt).then(unstable::build);
        Ok(Self {
            java: java.transpose()?.flatten(),
            unstable: unstable.transpose()?,
            against: options.against.clone(),
        })
    }

    fn has(&self, timer: Timer) -> bool {
        !timer.is_java() || self.java.as_ref().is_some_and(|java| java.has(timer))
    }

    fn command(&self, workload: &Workload, timer: Timer, size: Size) -> Result<Command> {
        let missing = || format!("no program runs {} on {}", workload.name, timer.name());
        let (program, child) = match timer {
            _ if timer.is_java() => {
                let java = self.java.as_ref();
                let command = java.and_then(|java| java.command(timer, workload.work, size));
                return Ok(command.ok_or_else(missing)?);
            }
            Timer::Against => (self.against.clone(), Timer::Tourbillon),
            Timer::TokioAlt => (self.unstable.clone(), timer),
            _ => (Some(env::current_exe()?), timer),
        };
        let mut command = Command::new(program.ok_or_else(missing)?);
        command.args(["--child", workload.name, child.name()]);
        command.args((size == Size::Quick).then_some("--quick"));
        Ok(command)
    }
}

fn run_child(mut command: Command) -> Result<std::result::Result<Sample, Failure>> {
    let mut child = command
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot start {:?}: {error}", command.get_program()))?;
    let stdout = child.stdout.take().expect("it is piped");
    let (sender, output) = mpsc::channel();
    thread::spawn(move || sender.send(io::read_to_string(stdout)));

    let Ok(output) = output.recv_timeout(TIME_LIMIT) else {
        child.kill()?;
        child.wait()?;
        return Ok(Err(Failure::TooSlow(TIME_LIMIT)));
    };
    let status = child.wait()?;
    if !status.success() {
        return Ok(Err(Failure::Broke(status.to_string())));
    }
    // The JVM writes its warnings to the same stream, before the result.
    let sample = Sample::from_json(output?.lines().last().unwrap_or_default());
    Ok(sample.map_err(|error| Failure::Broke(format!("unreadable result: {error}"))))
}
