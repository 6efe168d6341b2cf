//! Measures tourbillon beside other timers. See `cargo bench -- --help`.
//!
//! The process that cargo starts measures nothing. It starts a child for each run of each workload
//! on each timer, so that no timer inherits another's heap or threads, and reads one line of JSON
//! from each.

mod adapters;
mod alarm;
mod catalog;
mod child;
mod java;
mod options;
mod report;
mod results;
mod runner;
mod sample;
mod timer;
mod unstable;
mod usage;
mod workloads;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use options::{Mode, Options};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    // `cargo test --all-targets` runs this program too, unoptimised and without `--bench`.
    if !arguments
        .iter()
        .any(|argument| ["--bench", "--child", "--help"].contains(&&**argument))
    {
        eprintln!("Nothing was measured: use `cargo bench`, or pass `--bench`.");
        return Ok(());
    }

    // Cargo starts this program in its own package, but paths are typed at the workspace's root.
    if env::current_dir()? == Path::new(env!("CARGO_MANIFEST_DIR")) {
        env::set_current_dir("..")?;
    }

    let options = Options::parse(arguments)?;
    match &options.mode {
        Mode::Help => print!("{}", options::help()),
        Mode::Child { workload, timer } => {
            let sample = child::measure(workload, timer, options.size)?;
            println!("{}", sample.to_json());
        }
        Mode::Suite => {
            let results = runner::run_suite(&options, report::progress)?;
            report::print(&results);
            if let Some(path) = &options.json {
                fs::write(path, format!("{:#}\n", results.to_json()))
                    .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            }
            let faults = results.faults();
            if !faults.is_empty() {
                return Err(faults.join("; ").into());
            }
        }
    }
    Ok(())
}
