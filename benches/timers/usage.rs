//! What this process has used so far. A figure is `None` where the platform does not give it.

use std::{fs, process};

pub struct Usage {
    cpu: Option<f64>,
    resident: Option<f64>,
    switches: Option<f64>,
}

impl Usage {
    pub fn now() -> Self {
        Self {
            resident: memory("VmRSS"),
            switches: switches(),
            cpu: cpu_nanos(),
        }
    }

    /// Nanoseconds of CPU time that all threads have used since.
    pub fn cpu_since(&self) -> Option<f64> {
        Some(cpu_nanos()? - self.cpu?)
    }

    /// Bytes by which resident memory has grown since.
    pub fn growth_since(&self) -> Option<f64> {
        Some(memory("VmRSS")? - self.resident?)
    }

    /// As `growth_since`, to the highest point.
    pub fn peak_growth_since(&self) -> Option<f64> {
        Some(memory("VmHWM")? - self.resident?)
    }

    /// Context switches since, of every thread but the main one, which only measures.
    pub fn switches_since(&self) -> Option<f64> {
        Some(switches()? - self.switches?)
    }
}

/// The rest of the line that starts with `name` in a file under `/proc`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(rest.split_once(':')?.1.trim())
}

fn memory(name: &str) -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: f64 = field(&status, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes * 1024.0)
}

fn switches() -> Option<f64> {
    let main_thread = process::id().to_string();
    let mut total = 0.0;
    for thread in fs::read_dir("/proc/self/task").ok()?.flatten() {
        if thread.file_name() != *main_thread {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            for name in ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"] {
                total += field(&status, name)?.parse::<f64>().ok()?;
            }
        }
    }
    Some(total)
}

fn cpu_nanos() -> Option<f64> {
    read(CpuClock::Process)
}

/// Nanoseconds of CPU time that this thread has used.
pub fn thread_cpu_nanos() -> Option<f64> {
    read(CpuClock::Thread)
}

enum CpuClock {
    Process,
    Thread,
}

#[cfg(unix)]
fn read(clock: CpuClock) -> Option<f64> {
    let id = match clock {
        CpuClock::Process => libc::CLOCK_PROCESS_CPUTIME_ID,
        CpuClock::Thread => libc::CLOCK_THREAD_CPUTIME_ID,
    };
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live `timespec`, which is all that the call writes.
    let status = unsafe { libc::clock_gettime(id, &mut time) };
    (status == 0).then_some(time.tv_sec as f64 * 1e9 + time.tv_nsec as f64)
}

#[cfg(not(unix))]
fn read(_: CpuClock) -> Option<f64> {
    None
}
