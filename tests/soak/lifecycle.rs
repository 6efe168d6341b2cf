//! Short-lived schedulers with random settings, each ended while other threads are using it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tourbillon::{Builder, Scheduler, Unstarted, WhenFull};

use crate::stage::{Hooks, Stage};
use crate::support::load::client::Client;
use crate::support::load::target::{Limit, Target};
use crate::support::load::{delay, witness};
use crate::support::{PATIENCE, wait_until, wait_until_idle};

pub fn live_and_end(client: &mut Client, stage: &Stage) {
    let rng = &mut client.rng;
    let hooks = Arc::<Hooks>::default();
    let limit = random_limit(rng);
    let scheduler = hooks.install(random_builder(limit, rng)).build().unwrap();
    let target = Target {
        handle: scheduler.handle(),
        limit,
    };

    stage.introduce(target.clone(), rng);
    for _ in 0..4 {
        client.park(&target);
        thread::sleep(delay::near(&mut client.rng));
    }
    let still_owned = end(scheduler, client);
    // This also recalls the far tasks, for which a graceful shutdown may be waiting.
    let settled = client.settle();
    client.counts.merge(settled);

    let handle = &target.handle;
    assert!(
        handle.await_termination(PATIENCE),
        "stuck under {limit:?}: {:?}",
        handle.metrics()
    );
    drop(still_owned);
    wait_until_idle(handle);
    hooks.audit(handle);
    wait_until("the hooks are dropped", || Arc::strong_count(&hooks) == 1);
    wait_until("the workers are gone", || handle.metrics().workers == 0);
}

fn random_limit(rng: &mut Rng) -> Option<Limit> {
    use WhenFull::*;

    let policies = [
        None,
        Some(Reject),
        Some(CallerRuns),
        Some(Discard),
        Some(DiscardOldest),
    ];
    let when_full = rng.choice(policies).flatten()?;
    Some(Limit {
        capacity: rng.usize(1..=64),
        when_full,
    })
}

fn random_builder(limit: Option<Limit>, rng: &mut Rng) -> Builder {
    let mut builder = Scheduler::builder()
        .workers(rng.usize(1..=4))
        .high_priority_workers(rng.usize(..=1))
        .lazy_start(rng.bool())
        .run_delayed_after_shutdown(rng.bool())
        .run_periodic_after_shutdown(rng.bool())
        .jitter_seed(rng.u64(..));
    if let Some(limit) = limit {
        builder = builder.capacity(limit.capacity).when_full(limit.when_full);
    }
    if rng.bool() {
        builder = builder.keep_alive(delay::brief(rng));
    }
    if rng.bool() {
        builder = builder.on_stall(delay::brief(rng), |_| ());
    }
    match rng.u8(..8) {
        0 => builder.spin(Duration::from_micros(20)),
        1 => builder.coalesce(delay::brief(rng)),
        _ => builder,
    }
}

/// Begins the end in one of the ways that there are. Returns the scheduler if that did not take it.
fn end(scheduler: Scheduler, client: &mut Client) -> Option<Scheduler> {
    let (way, still_owned) = match client.rng.u8(..5) {
        0 => {
            scheduler.shutdown();
            ("schedulers ended by shutdown", Some(scheduler))
        }
        1 => {
            run_or_drop(scheduler.shutdown_now(), &mut client.rng);
            ("schedulers ended by shutdown_now", Some(scheduler))
        }
        2 => {
            scheduler.shutdown_timeout(delay::near(&mut client.rng));
            ("schedulers ended by shutdown_timeout", None)
        }
        3 => {
            // A full scheduler may refuse or discard this task, which drops the scheduler too.
            drop(scheduler.handle().execute(move || drop(scheduler)));
            ("schedulers dropped by their own task", None)
        }
        _ => {
            drop(scheduler);
            ("schedulers dropped", None)
        }
    };
    client.counts.count(way);
    still_owned
}

pub fn run_or_drop(returned: Vec<Unstarted>, rng: &mut Rng) {
    assert!(returned.is_sorted_by_key(Unstarted::deadline));
    returned
        .into_iter()
        .filter(|_| rng.bool())
        .for_each(witness::run_returned);
}
