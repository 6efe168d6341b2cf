//! Short-lived groups, each ended while other threads are using it, and perhaps with its scheduler.

use std::thread;

use fastrand::Rng;
use futures_executor::block_on;
use tourbillon::{Group, Limits, WhenFull};

use crate::lifecycle::run_or_drop;
use crate::stage::Stage;
use crate::support::load::client::Client;
use crate::support::load::delay;
use crate::support::load::target::{Limit, Target};
use crate::support::load::witness::Witness;
use crate::support::{PATIENCE, wait_until_idle};

pub fn live_and_end(client: &mut Client, stage: &Stage) {
    let (group, target) = random_group(&stage.pick(&mut client.rng), &mut client.rng);
    // On the stage it may get subgroups from other threads.
    stage.introduce(target.clone(), &mut client.rng);
    let mut records = Vec::new();
    for _ in 0..4 {
        client.park(&target);
        let ((witness, record), delay) = (Witness::new(), delay::near(&mut client.rng));
        target.accepted(target.handle.schedule(delay, move || witness.run()));
        records.push(record);
        thread::sleep(delay::brief(&mut client.rng));
    }
    let still_owned = end(group, client);
    // This also recalls the far tasks, for which a graceful shutdown may be waiting.
    let settled = client.settle();
    client.counts.merge(settled);

    let handle = &target.handle;
    match client.rng.bool() {
        true => block_on(handle.terminated()),
        false => assert!(handle.await_termination(PATIENCE), "{:?}", handle.tasks()),
    }
    assert_eq!((handle.metrics().running, handle.tasks()), (0, Vec::new()));
    for record in records {
        // The caller of an outer `shutdown_now` may still hold a closure.
        assert!(record.runs() == 0 || record.is_dropped(), "{record:?}");
        record.audit(0);
    }
    drop(still_owned);
    wait_until_idle(handle);
}

fn random_group(parent: &Target, rng: &mut Rng) -> (Group, Target) {
    let capacity = rng.bool().then(|| rng.usize(1..=64));
    let limits = capacity.map_or(Limits::new(), |capacity| Limits::new().capacity(capacity));
    let group = parent.handle.group_with(match rng.usize(..6) {
        runs @ 1..=3 => limits.max_running(runs),
        _ => limits,
    });
    let limit = (capacity.is_some() || parent.limit.is_some()).then(|| Limit {
        capacity: capacity.unwrap_or(usize::MAX),
        when_full: (parent.limit).map_or(WhenFull::Reject, |limit| limit.when_full),
    });
    let handle = group.handle();
    (group, Target { handle, limit })
}

/// Begins the end in one of the ways that there are. Returns the group if that did not take it.
fn end(group: Group, client: &mut Client) -> Option<Group> {
    let (way, still_owned) = match client.rng.u8(..4) {
        0 => {
            group.shutdown();
            ("groups ended by shutdown", Some(group))
        }
        1 => {
            run_or_drop(group.shutdown_now(), &mut client.rng);
            ("groups ended by shutdown_now", Some(group))
        }
        2 => {
            // If this task is refused or discarded, that drops the group too.
            drop(group.handle().execute(move || drop(group)));
            ("groups dropped by their own task", None)
        }
        _ => {
            drop(group);
            ("groups dropped", None)
        }
    };
    client.counts.count(way);
    still_owned
}
