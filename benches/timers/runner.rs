//! Starts the children, one at a time and interleaved.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use crate::catalog::{self, Size, Timer, Workload};
use crate::java::Java;
use crate::options::Options;
use crate::results::{Failure, Results, Row, Table};
use crate::sample::Sample;
use crate::workloads::TIMEOUT;
use crate::{Result, usage};

/// Ends a hopeless run before any timeout is due, so one that fires in a run is always early.
const TIME_LIMIT: Duration = TIMEOUT.saturating_sub(Duration::from_secs(5));

/// `describe` words each run for the progress that goes to standard error.
pub fn run_suite(options: &Options, describe: fn(&Workload, &Sample) -> String) -> Result<Results> {
    let mut tables = plan(options);
    let mut setting = machine();

    let wants_java = |table: &Table| table.rows.iter().any(|row| row.timer.is_java());
    let mut java = None;
    if tables.iter().any(wants_java) {
        java = Java::prepare()?;
        setting += &match &java {
            Some(java) => format!(
                " Java: {}. Its heap is mapped before timing starts, and its memory is the live heap, not resident memory.",
                java.version
            ),
            None => {
                " Left out: jdk and netty, which need a JDK and Debian's libnetty-java.".to_owned()
            }
        };
    }
    for table in &mut tables {
        table
            .rows
            .retain(|row| java.is_some() || !row.timer.is_java());
    }
    tables.retain(|table| !table.rows.is_empty());
    if tables.is_empty() {
        return Err(
            format!("no timer that was asked for can run these workloads. {setting}").into(),
        );
    }

    let start = Instant::now();
    for run in 0..options.runs {
        for Table { workload, rows } in &mut tables {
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
                    "[{:>3} s, run {}/{}] {:<16} {:<21} ",
                    start.elapsed().as_secs(),
                    run + 1,
                    options.runs,
                    workload.name,
                    row.timer.name(),
                );
                match run_child(command(workload, row.timer, options, java.as_ref())?)? {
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
        runs: options.runs,
        tables,
    })
}

/// An empty row for each workload and timer that the options select.
fn plan(options: &Options) -> Vec<Table> {
    let table = |workload: Workload| {
        let mut timers = workload.timers.to_vec();
        timers.retain(|timer| options.timers.contains(&timer.name()));
        if options.against.is_some() && workload.timers.contains(&Timer::Tourbillon) {
            timers.push(Timer::Against);
        }
        Table {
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

fn command(
    workload: &Workload,
    timer: Timer,
    options: &Options,
    java: Option<&Java>,
) -> Result<Command> {
    if timer.is_java() {
        let command = java.and_then(|java| java.command(timer, workload.work, options.size));
        return Ok(command.ok_or(format!("the Java peers cannot run {}", workload.name))?);
    }
    let (program, timer) = match (timer, &options.against) {
        (Timer::Against, Some(program)) => (program.clone(), Timer::Tourbillon),
        _ => (env::current_exe()?, timer),
    };
    let mut command = Command::new(program);
    command.args(["--child", workload.name, timer.name()]);
    command.args((options.size == Size::Quick).then_some("--quick"));
    Ok(command)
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
