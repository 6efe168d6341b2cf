//! Runs a test again in a child process, and looks at that process from the inside.

use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use crate::support::wait_until;

const CHILD_MARK: &str = "TOURBILLON_TEST_CHILD";

/// After this a child counts as hung. The longest needs about a minute under a sanitizer.
const CHILD_SECONDS: u32 = 300;

/// Runs `test` in a child that runs nothing else, and fails if it does.
pub fn isolated(test: impl FnOnce()) {
    supervised(test, |_| {});
}

/// Like `isolated`, and meanwhile the parent runs `supervise`. The child's input closes after that.
pub fn supervised(test: impl FnOnce(), supervise: impl FnOnce(&mut Child)) {
    if env::var_os(CHILD_MARK).is_some() {
        // SAFETY: `alarm` has no preconditions. Its signal ends this process.
        unsafe { libc::alarm(CHILD_SECONDS) };
        return test();
    }
    let current = thread::current();
    let name = current
        .name()
        .expect("the harness names a thread after its test");
    let mut child = Command::new(env::current_exe().unwrap())
        .args([name, "--exact", "--include-ignored", "--nocapture"])
        .env(CHILD_MARK, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    supervise(&mut child);

    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success(),
        "the child ended with {}",
        output.status
    );
    assert!(
        stdout.contains(" 1 passed;"),
        "the child did not run {name}"
    );
}

/// A number from this process's status, such as `Threads`, or `VmSize` in KiB.
pub fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap()
}

/// Runs `body`, and checks that every thread that it started ends.
#[track_caller]
pub fn leaving_no_thread(body: impl FnOnce()) {
    let before = status("Threads");
    body();
    // The kernel still counts a thread for a moment after it has been joined.
    wait_until("the threads are gone", || status("Threads") <= before);
}
