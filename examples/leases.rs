//! A lease that one of three nodes holds for as long as its heartbeats keep coming. The service
//! knows only a `Handle`, so the same failover drill runs for a few seconds on real threads and for
//! a week on a `Simulation`.
//!
//! `cargo run --release --example leases` runs both; `cargo test --example leases` runs the week.

use std::error::Error;
use std::mem;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{
    CancelGuard, Handle, MissedRuns, RejectReason, Repeat, Scheduler, Simulation, Timer,
};

type NodeId = usize;

#[derive(Clone, Copy, Debug)]
struct Tenure {
    node: NodeId,
    renewed: Instant,
}

#[derive(Debug)]
enum Event {
    Granted { node: NodeId, at: Instant },
    Expired { tenure: Tenure, at: Instant },
}

#[derive(Default)]
struct Ledger {
    holder: Option<Tenure>,
    events: Vec<Event>,
}

/// Belongs to the first node that asks, until that node has been silent for `ttl`.
struct Lease {
    clock: Handle,
    ttl: Duration,
    ledger: Arc<Mutex<Ledger>>,
    expiry: Timer,
}

impl Lease {
    fn new(handle: &Handle, ttl: Duration) -> Result<Lease, RejectReason> {
        let ledger = Arc::new(Mutex::new(Ledger::default()));
        let expiry = handle.timer({
            let (clock, ledger) = (handle.clone(), ledger.clone());
            move || {
                let mut ledger = ledger.lock().unwrap();
                let at = clock.now();
                // A heartbeat may have got the lock first, after this run had started.
                if let Some(tenure) = ledger.holder.take_if(|held| at >= held.renewed + ttl) {
                    ledger.events.push(Event::Expired { tenure, at });
                }
            }
        })?;
        Ok(Lease {
            clock: handle.clone(),
            ttl,
            ledger,
            expiry,
        })
    }

    /// Grants the lease to `node` if it is free, and renews it if `node` has it.
    fn heartbeat(&self, node: NodeId) {
        let mut ledger = self.ledger.lock().unwrap();
        // `Instant::now()` would not follow a simulation's clock.
        let now = self.clock.now();
        match ledger.holder {
            Some(held) if held.node != node => return,
            Some(_) => {}
            None => ledger.events.push(Event::Granted { node, at: now }),
        }
        ledger.holder = Some(Tenure { node, renewed: now });
        self.expiry.arm_at(now + self.ttl);
    }

    fn take_events(&self) -> Vec<Event> {
        mem::take(&mut self.ledger.lock().unwrap().events)
    }
}

/// Sends heartbeats until the guard is dropped, each up to a quarter of `period` late.
fn start_node(
    handle: &Handle,
    lease: &Arc<Lease>,
    node: NodeId,
    period: Duration,
) -> Result<CancelGuard<()>, RejectReason> {
    let repeat = Repeat::fixed_rate(period)
        .jitter(period / 4)
        .missed_runs(MissedRuns::Skip);
    let lease = lease.clone();
    let heartbeats = handle.schedule_repeating(repeat, move |_| lease.heartbeat(node))?;
    Ok(heartbeats.cancel_on_drop())
}

// The rest is the drill, and its checks.

const NODES: usize = 3;

/// Crashes the holder once a round, and checks that another node takes over and keeps the lease.
struct Drill {
    heartbeat: Duration,
    ttl: Duration,
    round: Duration,
    rounds: u32,
    allowed_lateness: Duration,
}

impl Drill {
    /// Returns the longest time from a holder's last heartbeat to its successor's first.
    fn run(
        &self,
        handle: &Handle,
        mut pass_time: impl FnMut(Duration),
    ) -> Result<Duration, RejectReason> {
        let lease = Arc::new(Lease::new(handle, self.ttl)?);
        let start = |node| start_node(handle, &lease, node, self.heartbeat).map(Some);
        let mut nodes = (0..NODES).map(start).collect::<Result<Vec<_>, _>>()?;

        let next_heartbeat = self.heartbeat + self.heartbeat / 4 + self.allowed_lateness;
        pass_time(next_heartbeat);
        let mut holder = match lease.take_events()[..] {
            [Event::Granted { node, .. }] => node,
            ref events => panic!("expected one grant, got {events:?}"),
        };

        let mut slowest = Duration::ZERO;
        for _ in 0..self.rounds {
            nodes[holder] = None;
            pass_time(self.round);

            let events = lease.take_events();
            let [
                Event::Expired { tenure, at: freed },
                Event::Granted { node, at },
            ] = events[..]
            else {
                panic!("expected one failover, got {events:?}");
            };
            assert_eq!(tenure.node, holder);
            assert_ne!(node, holder);
            let silence = freed - tenure.renewed;
            assert!((self.ttl..=self.ttl + self.allowed_lateness).contains(&silence));
            assert!(at - freed <= next_heartbeat);
            slowest = slowest.max(at - tenure.renewed);

            nodes[holder] = start(holder)?;
            holder = node;
        }
        Ok(slowest)
    }
}

fn real_seconds() -> Result<(), Box<dyn Error>> {
    let drill = Drill {
        heartbeat: Duration::from_millis(40),
        ttl: Duration::from_millis(600),
        round: Duration::from_millis(1500),
        rounds: 2,
        allowed_lateness: Duration::from_millis(400),
    };
    let scheduler = Scheduler::new(2)?;
    let slowest = drill.run(&scheduler, thread::sleep)?;
    println!(
        "real time: {} failovers of a {:?} lease, the slowest in {slowest:.1?}",
        drill.rounds, drill.ttl
    );
    Ok(())
}

fn simulated_week() -> Result<(), Box<dyn Error>> {
    let drill = Drill {
        heartbeat: Duration::from_secs(5 * 60),
        ttl: Duration::from_secs(15 * 60),
        round: Duration::from_secs(60 * 60),
        rounds: 7 * 24,
        // Virtual time is exact: each lease must expire on its very nanosecond.
        allowed_lateness: Duration::ZERO,
    };
    let mut simulation = Simulation::new();
    let (started, mut runs) = (Instant::now(), 0);
    let slowest = drill.run(&simulation.handle(), |time| {
        runs += simulation.advance(time)
    })?;
    println!(
        "simulated week: {} failovers of a {:?} lease, the slowest in {slowest:.1?}; \
         {runs} runs took {:.1?}",
        drill.rounds,
        drill.ttl,
        started.elapsed()
    );
    assert_eq!(simulation.metrics().pending, 0, "a task outlived the drill");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    real_seconds()?;
    simulated_week()
}

#[test]
fn the_lease_fails_over_every_hour_for_a_week() -> Result<(), Box<dyn Error>> {
    simulated_week()
}
