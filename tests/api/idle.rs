//! Promise 13: no periodic tick, as Linux's own accounting of the scheduler's threads shows.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tourbillon::{Builder, Scheduler};

use crate::support::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Usage {
    wake_ups: u64,
    cpu: Duration,
}

/// A scheduler, and the `/proc` directories of its threads.
struct Watched {
    scheduler: Scheduler,
    threads: Arc<Mutex<Vec<PathBuf>>>,
}

impl Watched {
    fn new(builder: Builder) -> Watched {
        let threads = Arc::<Mutex<Vec<_>>>::default();
        let registry = threads.clone();
        let builder = builder.thread_factory(move |spec| {
            let registry = registry.clone();
            thread::Builder::new().spawn(move || {
                let directory = fs::canonicalize("/proc/thread-self").unwrap();
                registry.lock().unwrap().push(directory);
                spec.run();
            })
        });
        let scheduler = builder.build().unwrap();
        Watched { scheduler, threads }
    }

    /// What the threads that are still alive have used.
    fn usage(&self) -> Usage {
        let mut total = Usage::default();
        for directory in self.threads.lock().unwrap().iter() {
            let read = |file| fs::read_to_string(directory.join(file));
            let (Ok(status), Ok(stat)) = (read("status"), read("stat")) else {
                continue;
            };
            let (_, switches) = status.split_once("\nvoluntary_ctxt_switches:").unwrap();
            total.wake_ups += numbers(switches).next().unwrap();
            // After the name come eleven fields, then user and system time in hundredths of a second.
            let (_, fields) = stat.rsplit_once(')').unwrap();
            let times = Vec::from_iter(fields.split_whitespace().skip(11).take(2)).join(" ");
            total.cpu += ms(10 * numbers(&times).sum::<u64>());
        }
        total
    }

    /// Waits until the threads are asleep, and then measures what they use during `period`.
    fn usage_during(&self, period: impl FnOnce(&Scheduler)) -> Usage {
        let mut before = Usage::default();
        eventually(|| {
            before = self.usage();
            thread::sleep(ms(200));
            before.wake_ups > 0 && before == self.usage()
        });
        period(&self.scheduler);
        let after = self.usage();
        Usage {
            wake_ups: after.wake_ups - before.wake_ups,
            cpu: after.cpu - before.cpu,
        }
    }
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split_whitespace().map(|word| word.parse().unwrap())
}

#[test]
fn a_scheduler_with_nothing_near_never_wakes() {
    let watched = Watched::new(one_worker().workers(2).spin(us(100)));
    finish(watched.scheduler.schedule(ms(1), || ()).unwrap()).unwrap();
    assert_eq!(
        watched.usage_during(|_| thread::sleep(secs(1))),
        Usage::default()
    );

    for delay in [DAY, NEVER] {
        watched.scheduler.schedule(delay, || ()).unwrap();
    }
    assert_eq!(
        watched.usage_during(|_| thread::sleep(secs(1))),
        Usage::default()
    );
}

#[test]
fn a_task_every_half_second_costs_a_few_wake_ups_each() {
    let usage = Watched::new(one_worker().workers(2)).usage_during(|scheduler| {
        let (tally, period) = (Tally::default(), ms(500));
        scheduler
            .schedule_at_fixed_rate(period, period, tally.task())
            .unwrap();
        thread::sleep(secs(10));
        eventually(|| tally.runs() >= 20);
    });
    assert!((20..200).contains(&usage.wake_ups), "{usage:?}");
    assert!(usage.cpu < ms(500), "{usage:?}");
}

#[test]
fn waiting_for_a_task_with_no_live_worker_does_not_poll() {
    let watched = Watched::new(one_worker().keep_alive(ms(10)));
    let task = watched.scheduler.schedule(secs(3), || ()).unwrap();
    eventually(|| watched.scheduler.metrics().workers == 0);
    let usage = watched.usage_during(|_| finish(task).unwrap());
    assert!(usage.wake_ups < 30 && usage.cpu < ms(300), "{usage:?}");
}

#[test]
fn due_tasks_behind_a_blocked_worker_wake_no_thread() {
    let watched = Watched::new(one_worker());
    let _gate = block_worker(&watched.scheduler);
    watched.scheduler.schedule(ms(1), || ()).unwrap();
    let usage = watched.usage_during(|scheduler| {
        scheduler.execute(|| ()).unwrap();
        thread::sleep(ms(500));
    });
    assert_eq!(usage, Usage::default());
}

#[test]
fn watching_for_stalls_and_keeping_workers_for_high_priority_wake_no_idle_thread() {
    let builder = one_worker().high_priority_workers(1);
    let watched = Watched::new(builder.on_stall(ms(10), |_| ()));
    finish(watched.scheduler.schedule(ms(1), || ()).unwrap()).unwrap();
    let usage = watched.usage_during(|_| thread::sleep(ms(500)));
    assert_eq!(usage, Usage::default());
}

#[test]
fn a_thread_that_waits_for_room_sleeps_while_other_tasks_come_and_go() {
    let watched = Watched::new(one_worker());
    let group = watched.scheduler.group_with_capacity(1);
    let (permit, handle) = (group.reserve_blocking(NOW).unwrap(), group.handle());
    // The watched worker is the waiter.
    let wait = move || handle.reserve_blocking(NEVER).is_ok();
    let waiter = watched.scheduler.submit(wait).unwrap();
    let usage = watched.usage_during(|scheduler| {
        for _ in 0..300 {
            drop(scheduler.reserve_blocking(NOW).unwrap());
            thread::sleep(ms(1));
        }
    });
    assert_eq!(usage, Usage::default());
    drop(permit);
    assert!(finish(waiter).unwrap());
}

#[test]
fn coalescing_saves_wake_ups() {
    let usage = Watched::new(one_worker().coalesce(ms(100))).usage_during(|scheduler| {
        let first = Instant::now() + ms(100);
        let tasks = (0..400).map(|step| scheduler.schedule_at(first + ms(step), || ()).unwrap());
        finish(Vec::from_iter(tasks).pop().unwrap()).unwrap();
    });
    assert!(usage.wake_ups < 100, "{usage:?}");
}

#[test]
fn spinning_spends_the_time_before_a_deadline_awake() {
    let watched = Watched::new(one_worker().spin(HOUR));
    watched.scheduler.schedule(HOUR, || ()).unwrap();
    eventually(|| watched.usage().cpu >= ms(200));
}

#[test]
fn only_the_schedulers_threads_ask_for_the_least_timer_slack() {
    use rustix::thread::{current_timer_slack, set_current_timer_slack};

    // A sandbox may refuse, so the workers are compared with a thread that asks for the same.
    let least = in_background(|| {
        let _ = set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
        current_timer_slack()
    });
    let own = current_timer_slack();
    let workers = Kind::Scheduler.host().call(current_timer_slack);
    assert_eq!((workers, current_timer_slack()), (least.result(), own));
}
