//! Compiles and starts `Peers.java`, which measures the JDK's two executors and Netty's wheel.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::catalog::Size;
use crate::sample::PERCENTILES;
use crate::timer::Timer;
use crate::workloads::{Lateness, Load, Scatter, Ticks, Timeouts, Urgent, Work};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Peers.java");
const CLASSES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/java-peers");

/// Where Debian's `libnetty-java` puts the wheel and the queue that it needs.
const JARS: [&str; 2] = [
    "/usr/share/java/netty-common.jar",
    "/usr/share/java/jctools-core.jar",
];

/// The first whose `ForkJoinPool` schedules, and whose compact object headers are not experimental.
const PREFERRED_JDK: u32 = 25;

pub struct Java {
    class_path: OsString,
    version: String,
}

/// Says which JVM peers take part, and how they are measured.
pub fn describe(java: Option<&Java>) -> String {
    let Some(java) = java else {
        return " Left out: the JVM peers, which need a JDK and Debian's libnetty-java.".to_owned();
    };
    let left_out = if java.has(Timer::ForkJoin) {
        String::new()
    } else {
        format!(" Left out: fork-join-pool, which needs JDK {PREFERRED_JDK}.")
    };
    format!(
        " Java: {}. Its heap is mapped before timing starts, and its memory is the live heap, not resident memory.{left_out}",
        java.version
    )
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
        let mut javac = tool("javac");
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

    pub fn has(&self, timer: Timer) -> bool {
        timer != Timer::ForkJoin || self.is_preferred()
    }

    /// The version reads like `openjdk 25.0.2 2026-01-20`.
    fn is_preferred(&self) -> bool {
        let mut numbers = self.version.split(|c: char| !c.is_ascii_digit());
        numbers.find_map(|number| number.parse().ok()) >= Some(PREFERRED_JDK)
    }

    /// The command for one run, unless the peers lack that workload.
    pub fn command(&self, timer: Timer, work: Work, size: Size) -> Option<Command> {
        let (name, numbers) = arguments(work)?;
        let percentiles = PERCENTILES
            .map(|percentile| percentile.to_string())
            .join(",");
        let mut command = tool("java");
        if self.is_preferred() {
            command.arg("-XX:+UseCompactObjectHeaders");
            // Netty's queues use `Unsafe`, which would print a warning in every run.
            command.arg("--sun-misc-unsafe-memory-access=allow");
        }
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

fn tool(name: &str) -> Command {
    match env::var_os("JAVA_HOME").filter(|home| !home.is_empty()) {
        Some(home) => Command::new(Path::new(&home).join("bin").join(name)),
        None => Command::new(name),
    }
}

fn version_of(name: &str) -> Option<String> {
    let output = tool(name).arg("--version").output().ok()?;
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
        Work::Lateness(Lateness::Scatter(scatter)) if scatter.timers > 1_000_000 => 1024,
        // Netty allocates for every run.
        Work::Ticks(_) | Work::Urgent(Urgent::Ticks(_)) => 1024,
        Work::Urgent(Urgent::Crowd(_)) => 1024,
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
    let load = |Load { tasks, lead, span }| vec![tasks, millis(lead), millis(span)];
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
            // No JVM peer can move a deadline.
            Timeouts::Reset { window, span } => ("churn", vec![1, window, millis(span)]),
            Timeouts::Scale { most, span } => ("scale", vec![most, millis(span)]),
            Timeouts::Idle { span } => ("idle", vec![millis(span)]),
        },
        Work::Lateness(Lateness::Scatter(Scatter { timers, lead, span })) => {
            ("scatter", vec![timers, millis(lead), millis(span)])
        }
        Work::Ticks(Ticks { tasks, lead, span }) => {
            ("ticks", vec![tasks, millis(lead), millis(span)])
        }
        Work::Urgent(Urgent::Crowd(crowd)) => ("urgent-crowd", load(crowd)),
        Work::Urgent(Urgent::Ticks(ticks)) => ("urgent-ticks", load(ticks)),
        Work::Execute { tasks } => ("execute", vec![tasks]),
        _ => return None,
    })
}
