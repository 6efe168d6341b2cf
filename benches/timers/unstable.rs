//! Builds this program a second time, with `--cfg tokio_unstable`, for tokio's per-worker timer.
//!
//! The flag adds work to tokio's scheduler, so the other tokio rows are measured without it. The
//! build has a target directory of its own, because a change of flags rebuilds every dependency.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::Result;

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
const TARGET_DIR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/tokio-unstable");

/// Returns the path of the program.
pub fn build() -> Result<PathBuf> {
    let flags = env::var("RUSTFLAGS").unwrap_or_default() + " --cfg tokio_unstable";
    let output = Command::new(env!("CARGO"))
        .args([
            "bench",
            "--no-run",
            "--message-format=json-render-diagnostics",
        ])
        .args(["--manifest-path", MANIFEST, "--target-dir", TARGET_DIR])
        .env("RUSTFLAGS", flags)
        .stderr(Stdio::inherit())
        .output()?;
    let program = String::from_utf8(output.stdout)?.lines().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    });
    Ok(program.ok_or("cannot build the benchmark with --cfg tokio_unstable")?)
}
