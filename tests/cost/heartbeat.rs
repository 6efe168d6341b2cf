//! A `High` timer beside a load, which measures what the host does between its deadline and its start.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tourbillon::{Handle, Priority, Timer};

use super::host::Host;
use super::limits::Steps;
use super::support::NOW;
use crate::util::meter;

/// What went before a beat that was due.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    pub runs: u64,
    /// Zero on a `Simulation`, where work takes no time.
    pub work: u64,
}

impl Wait {
    pub fn max(self, other: Wait) -> Wait {
        let (runs, work) = (self.runs.max(other.runs), self.work.max(other.work));
        Wait { runs, work }
    }

    fn since_start(handle: &Handle) -> Wait {
        let (work, runs) = (meter::work(), handle.metrics().completed);
        Wait { runs, work }
    }
}

pub struct Heartbeat {
    timer: Timer,
    beats: Receiver<Wait>,
}

impl Heartbeat {
    pub fn new(handle: &Handle) -> Heartbeat {
        let (high, (sender, beats)) = (handle.with_priority(Priority::High), mpsc::channel());
        let handle = handle.clone();
        let beat = move || sender.send(Wait::since_start(&handle)).unwrap();
        let timer = high.timer(beat).unwrap();
        Heartbeat { timer, beats }
    }

    /// Runs the host until the timer has beaten. A `Driver` is away for `span` first, so that the
    /// beat is due after all that has come due meanwhile. Returns the rest of the span too.
    pub fn beat(&self, host: &mut Host, span: Duration, steps: &mut Steps) -> (Wait, Duration) {
        let is_driver = matches!(host, Host::Driver(..));
        let away = if is_driver { span } else { NOW };
        assert!(self.timer.arm_at(host.handle().now() + away));
        host.stall(away);
        let due = Wait::since_start(host.handle());
        for _ in 0..100_000 {
            host.turn_now(steps);
            if let Ok(start) = self.beats.try_recv() {
                let work = if is_driver { start.work - due.work } else { 0 };
                let runs = start.runs - due.runs;
                return (Wait { runs, work }, span - away);
            }
        }
        panic!("the heartbeat is due, and does not run");
    }
}
