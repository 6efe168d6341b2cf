//! A service for several tenants, one of which asks for far more than it can get.
//!
//! - Each tenant's requests run in a group with limits, so a flood fills that group and no more.
//! - Its heartbeat and its timeouts are in a sibling group, with a high priority, so they stay on time.
//! - A request that fails is retried, even while the service drains.
//! - A hook measures how late each tenant's work starts, by its tag.
//! - A graceful stop answers every request that was accepted.
//!
//! `cargo run --release --example overload`. Its test overloads the same service on virtual time.

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tourbillon::{Builder, Group, Handle, Limits, Priority, RejectReason, Repeat, Scheduler};

const HEARTBEAT: Duration = Duration::from_millis(5);
const ATTEMPT_TAKES: Duration = Duration::from_millis(2);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// A tenant's full group is about 800 ms of work, so a request at its end times out.
const WAITING_REQUESTS: usize = 400;
const TIMEOUT: Duration = Duration::from_millis(500);
const OPEN_FOR: Duration = Duration::from_millis(1500);

/// The tenants' tags, and how often each sends a request.
const NOISY: (u64, Duration) = (1, Duration::from_micros(250));
const QUIET: (u64, Duration) = (2, Duration::from_millis(20));

/// Takes so much time: real time, or a simulation's.
type Spend = Arc<dyn Fn(Duration) + Send + Sync>;

/// What became of one tenant's work.
#[derive(Default)]
struct Account {
    accepted: usize,
    refused: usize,
    served: usize,
    timed_out: usize,
    /// How late each run started, by the name of its task.
    lateness: BTreeMap<&'static str, Vec<Duration>>,
}

impl Account {
    fn median_lateness(&self, name: &str) -> Duration {
        let mut times = self.lateness[name].clone();
        times.sort_unstable();
        times[times.len() / 2]
    }
}

#[derive(Clone, Default)]
struct Accounts(Arc<Mutex<BTreeMap<u64, Account>>>);

impl Accounts {
    fn update(&self, tenant: u64, change: impl FnOnce(&mut Account)) {
        change(self.0.lock().unwrap().entry(tenant).or_default());
    }
}

/// A request is answered once, by its attempt or by its timeout.
struct Reply {
    tenant: u64,
    unanswered: Mutex<Option<Accounts>>,
}

impl Reply {
    fn is_wanted(&self) -> bool {
        self.unanswered.lock().unwrap().is_some()
    }

    fn answer(&self, how: impl FnOnce(&mut Account)) {
        if let Some(accounts) = self.unanswered.lock().unwrap().take() {
            accounts.update(self.tenant, how);
        }
    }
}

/// A tenant's way into the service.
struct Tenant {
    tag: u64,
    requests: Handle,
    timeouts: Handle,
    accounts: Accounts,
    spend: Spend,
}

impl Tenant {
    /// Accepts a request whose first `failures` attempts fail.
    fn request(&self, failures: u64) -> Result<(), RejectReason> {
        let reply = Arc::new(Reply {
            tenant: self.tag,
            unanswered: Mutex::new(Some(self.accounts.clone())),
        });
        let late = reply.clone();
        let give_up = move || late.answer(|account| account.timed_out += 1);
        // The attempts own the timeout, so it goes when they end or are refused.
        let timeout = self.timeouts.schedule(TIMEOUT, give_up)?.cancel_on_drop();
        let retry = Repeat::fixed_delay(RETRY_AFTER).initial_delay(Duration::ZERO);
        let spend = self.spend.clone();
        self.requests
            .schedule_loop(retry.run_after_shutdown(true), move |run| {
                let _owned = &timeout;
                if reply.is_wanted() {
                    spend(ATTEMPT_TAKES);
                    if run.index() < failures {
                        return ControlFlow::Continue(());
                    }
                    reply.answer(|account| account.served += 1);
                }
                ControlFlow::Break(())
            })?;
        Ok(())
    }
}

fn builder(accounts: &Accounts) -> Builder {
    let accounts = accounts.clone();
    Scheduler::builder()
        .workers(2)
        .high_priority_workers(1)
        .around_task(move |task| {
            let info = task.info();
            if let (Some(tenant), Some(name)) = (info.tag(), info.name()) {
                accounts.update(tenant, |account| {
                    (account.lateness.entry(name).or_default()).push(info.lateness());
                });
            }
            task.run();
        })
}

/// Starts both tenants and their clients. Dropping a group would cancel its tenant's work.
fn open(service: &Handle, accounts: &Accounts, spend: &Spend) -> Result<Vec<Group>, RejectReason> {
    let mut groups = Vec::new();
    for (tag, pace) in [NOISY, QUIET] {
        let limits = Limits::new().capacity(WAITING_REQUESTS).max_running(1);
        let requests = service.tagged(tag).named("request").group_with(limits);
        let urgent = service.tagged(tag).with_priority(Priority::High).group();
        (urgent.named("heartbeat")).schedule_at_fixed_rate(HEARTBEAT, HEARTBEAT, || ())?;
        let tenant = Tenant {
            tag,
            requests: requests.handle(),
            timeouts: urgent.named("timeout"),
            accounts: accounts.clone(),
            spend: spend.clone(),
        };
        // It stands in for the network. One request in three fails at first.
        let client = service.with_priority(Priority::High);
        client.schedule_repeating(Repeat::fixed_rate(pace), move |run| {
            let outcome = tenant.request(u64::from(run.index() % 3 == 0));
            tenant.accounts.update(tag, |account| match outcome {
                Ok(()) => account.accepted += 1,
                Err(_) => account.refused += 1,
            });
        })?;
        groups.extend([requests, urgent]);
    }
    Ok(groups)
}

/// `on_time` bounds the median lateness of all but the noisy tenant's requests.
fn check(accounts: &Accounts, lag: Duration, on_time: Duration) {
    let accounts = accounts.0.lock().unwrap();
    println!("the lag was {lag:.1?} at the stop");
    for (tenant, account) in accounts.iter() {
        let Account {
            accepted,
            refused,
            served,
            timed_out,
            ..
        } = *account;
        let [request, heartbeat] =
            ["request", "heartbeat"].map(|name| account.median_lateness(name));
        println!(
            "tenant {tenant}: {served} served, {timed_out} timed out, {refused} refused; \
             median lateness {request:.1?}, and {heartbeat:.1?} for its heartbeat"
        );
        assert_eq!(served + timed_out, accepted, "a request was lost");
        assert!(heartbeat <= on_time, "the heartbeat was late");
    }
    let (noisy, quiet) = (&accounts[&NOISY.0], &accounts[&QUIET.0]);
    assert!(noisy.served > 0 && noisy.timed_out > 0 && noisy.refused > 0);
    assert!(lag > on_time, "the overload did not show");
    assert!(quiet.median_lateness("request") <= on_time && quiet.served > quiet.timed_out);
}

fn main() -> Result<(), Box<dyn Error>> {
    let accounts = Accounts::default();
    let service = builder(&accounts).build()?;
    let _groups = open(&service, &accounts, &(Arc::new(thread::sleep) as Spend))?;
    thread::sleep(OPEN_FOR);
    let lag = service.lag();
    // The clients and the heartbeats stop. Attempts, retries and timeouts go on to their end.
    service.shutdown();
    assert!(service.await_termination(Duration::from_secs(60)));
    // It allows for a busy machine, and is still far less than the noisy tenant waits.
    check(&accounts, lag, Duration::from_millis(50));
    Ok(())
}

#[test]
fn an_overload_on_virtual_time_hurts_only_its_tenant() -> Result<(), Box<dyn Error>> {
    let accounts = Accounts::default();
    let mut service = builder(&accounts).build_simulation()?;
    let (clock, closing) = (service.clock(), service.now() + OPEN_FOR);
    let spend: Spend = Arc::new(move |time| clock.stall(time));
    let _groups = open(&service, &accounts, &spend)?;
    while service.now() < closing {
        service.step();
    }
    let lag = service.lag();
    service.shutdown();
    service.block_on(service.terminated());
    // A simulation has one thread, so anything may wait for one attempt or two.
    check(&accounts, lag, 2 * ATTEMPT_TAKES);
    let quiet = &accounts.0.lock().unwrap()[&QUIET.0];
    assert_eq!((quiet.timed_out, quiet.refused), (0, 0));
    Ok(())
}
