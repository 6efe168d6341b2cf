//! Threads that work in laps, and rest with nothing in flight between them.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crate::support::PATIENCE;
use crate::support::load::client::Client;
use crate::support::load::counts::Counts;

struct Member {
    lap_ends: Sender<Instant>,
    reports: Receiver<Counts>,
    thread: JoinHandle<()>,
}

/// The threads last for the whole run, so that whatever builds up in one of them shows.
#[derive(Default)]
pub struct Crew(Vec<Member>);

impl Crew {
    /// Adds a thread that repeats `step`, at least once a lap.
    pub fn add(
        &mut self,
        name: &str,
        mut client: Client,
        step: impl Fn(&mut Client) + Send + 'static,
    ) {
        let (lap_ends, laps) = mpsc::channel();
        let (report, reports) = mpsc::channel();
        let work = move || {
            for lap_end in laps {
                step(&mut client);
                while Instant::now() < lap_end {
                    step(&mut client);
                }
                report
                    .send(client.settle())
                    .expect("the soak has already failed");
            }
        };
        let thread = thread::Builder::new()
            .name(name.into())
            .spawn(work)
            .unwrap();
        self.0.push(Member {
            lap_ends,
            reports,
            thread,
        });
    }

    pub fn start_lap(&self, lap_end: Instant) {
        for member in &self.0 {
            member.lap_ends.send(lap_end).unwrap();
        }
    }

    /// Waits for the lap to end, and fails if a thread panics or does not come back from it.
    pub fn finish_lap(&self, lap_end: Instant) -> Counts {
        // A thread that is waiting for a stuck task should give up first, and say which.
        let limit = lap_end + 2 * PATIENCE;
        let mut counts = Counts::default();
        for member in &self.0 {
            match member.reports.recv_timeout(limit - Instant::now()) {
                Ok(report) => counts.merge(report),
                Err(error) => panic!("no report from {:?}: {error}", member.thread.thread()),
            }
        }
        counts
    }

    pub fn dismiss(self) {
        for member in self.0 {
            drop(member.lap_ends);
            member.thread.join().unwrap();
        }
    }
}
