//! Compiles and starts `Peers.java`, which measures the JDK's executor and Netty's wheel.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::catalog::{Size, Timer};
use crate::sample::PERCENTILES;
use crate::workloads::{Lateness, Timeouts, Work};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Peers.java");
const CLASSES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/java-peers");

/// Where Debian's `libnetty-java` puts the wheel and the queue that it needs.
const JARS: [&str; 2] = [
    "/usr/share/java/netty-common.jar",
    "/usr/share/java/jctools-core.jar",
];

pub struct Java {
    class_path: OsString,
    pub version: String,
}

impl Java {
    /// Compiles the peers, or returns `None` if a JDK or Netty is not installed.
    pub fn prepare() -> Result<Option<Self>> {
        let (Some(version), Some(_)) = (version_of("java"), version_of("javac")) else {
            return Ok(None);
        };
        if !JARS.iter().all(|jar| Path::new(jar).exists()) {
            return Ok(None);
        }

        let class_path = env::join_paths(JARS.iter().chain([&CLASSES]))?;
        let mut javac = Command::new("javac");
        javac
            .arg("-cp")
            .arg(&class_path)
            .args(["-d", CLASSES, SOURCE]);
        if !javac.status()?.success() {
            return Err(format!("cannot compile {SOURCE}").into());
        }
        Ok(Some(Self {
            class_path,
            version,
        }))
    }

    /// The command for one run, unless the peers lack that workload.
    pub fn command(&self, timer: Timer, work: Work, size: Size) -> Option<Command> {
        let (name, numbers) = arguments(work)?;
        let percentiles = PERCENTILES
            .map(|percentile| percentile.to_string())
            .join(",");
        let mut command = Command::new("java");
        command
            .args(settings(work, size))
            .arg("-cp")
            .arg(&self.class_path)
            .arg(format!("-Dpercentiles={percentiles}"))
            .args(["Peers", timer.name(), name])
            .args(numbers.iter().map(usize::to_string));
        Some(command)
    }
}

fn version_of(program: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    Some(text.lines().next()?.to_owned())
}

/// The throughput collector, on a heap that is mapped beforehand and whose young generation holds
/// all the pending timers. Mapping takes seconds, so it is no larger than the workload can use.
fn settings(work: Work, size: Size) -> Vec<String> {
    let mut settings = vec!["-XX:+UseParallelGC".to_owned()];
    if size == Size::Quick {
        settings.push("-DwarmUps=0".to_owned());
        return settings;
    }
    let young_megabytes = match work {
        Work::Timeouts(Timeouts::Hold { timers } | Timeouts::Scale { most: timers, .. })
            if timers > 1_000_000 =>
        {
            2048
        }
        // Netty's one thread falls behind several producers, and its backlog is live.
        Work::Timeouts(Timeouts::Churn { threads: 2.., .. }) => 1024,
        Work::Timeouts(Timeouts::Idle { .. }) => 64,
        _ => 512,
    };
    settings.extend([
        format!("-Xmn{young_megabytes}m"),
        format!("-Xms{}m", young_megabytes * 3 / 2),
        "-Xmx4g".to_owned(),
        "-XX:+AlwaysPreTouch".to_owned(),
        "-XX:+UseTransparentHugePages".to_owned(),
        "-DwarmUps=3".to_owned(),
    ]);
    settings
}

/// A workload's name in `Peers.java`, and its parameters with times in milliseconds.
fn arguments(work: Work) -> Option<(&'static str, Vec<usize>)> {
    let millis = |time: Duration| time.as_millis() as usize;
    Some(match work {
        Work::Timeouts(work) => match work {
            Timeouts::Hold { timers } => ("hold", vec![timers]),
            Timeouts::Churn {
                threads,
                window,
                span,
            } => ("churn", vec![threads, window, millis(span)]),
            Timeouts::Tail {
                threads,
                window,
                pairs,
            } => ("tail", vec![threads, window, pairs]),
            // Neither peer can move a deadline.
            Timeouts::Reset { window, span } => ("churn", vec![1, window, millis(span)]),
            Timeouts::Scale { most, span } => ("scale", vec![most, millis(span)]),
            Timeouts::Idle { span } => ("idle", vec![millis(span)]),
        },
        Work::Lateness(Lateness::Scatter { timers, lead, span }) => {
            ("scatter", vec![timers, millis(lead), millis(span)])
        }
        Work::Execute { tasks } => ("execute", vec![tasks]),
        _ => return None,
    })
}
