//! Seeing what goes on: `tasks`, `queued`, `sleeping` and `on_stall`.

use std::sync::mpsc;
use std::thread;

use tourbillon::{Handle, Priority, Repeat, Scheduler, Simulation, TaskSnapshot, TaskStatus};

use crate::support::*;

fn names(tasks: &[TaskSnapshot]) -> Vec<&'static str> {
    tasks.iter().filter_map(TaskSnapshot::name).collect()
}

#[test]
fn it_lists_tasks_and_armed_timers_by_deadline_and_changes_nothing() {
    for mut host in every_host() {
        let (gate, group, log) = (host.hold(), host.group(), Log::default());
        let (inner, deadline) = (group.group(), host.now() + HOUR);
        host.named("never").schedule(NEVER, || ()).unwrap();
        (group
            .named("periodic")
            .schedule_at_fixed_rate(DAY, DAY, || ()))
        .unwrap();
        let low = host.named("later").with_priority(Priority::Low);
        let later = low.schedule_at(deadline, || ()).unwrap();
        let timers =
            ["armed", "disarmed", "unarmed"].map(|name| inner.named(name).timer(|| ()).unwrap());
        assert!(timers[0].arm(YEAR) && timers[0].arm(HOUR / 2));
        assert!(timers[1].arm(HOUR) && timers[1].disarm());
        host.named("first").execute(log.task(1)).unwrap();
        inner.named("second").execute(log.task(2)).unwrap();
        assert!(group.named("cancelled").submit(|| ()).unwrap().cancel());
        let mut sleep = group.named("sleep").sleep(HOUR);
        let _probe = Probe::waiting_on(&mut sleep);

        let (metrics, tasks) = (host.metrics(), host.tasks());
        assert_eq!(
            names(&tasks),
            ["first", "second", "armed", "later", "periodic", "never"]
        );
        assert_eq!(names(&group.tasks()), ["second", "armed", "periodic"]);
        assert_eq!(names(&inner.tasks()), ["second", "armed"]);
        let listed = tasks.iter().find(|task| task.id() == later.id()).unwrap();
        assert_eq!(
            (listed.priority(), listed.deadline()),
            (Priority::Low, deadline)
        );
        assert_eq!(
            (listed.status(), listed.running_for()),
            (TaskStatus::Pending, None)
        );
        assert!(
            tasks
                .iter()
                .all(|task| task.to_string().lines().count() == 1)
        );
        assert_mentions(listed, "later");
        assert_eq!(host.metrics(), metrics);
        drop(gate);
        host.run_until(|| log.count() == 2);
        assert_eq!(log.take(), [1, 2]);
    }
}

#[test]
fn a_running_task_comes_first_and_is_listed_once() {
    for mut host in every_host() {
        let (group, sibling, (seen, log)) = (host.group(), host.group(), Log::pair());
        let handles = [&*host, &*group, &*sibling].map(Handle::clone);
        let (own, start) = (group.named("running"), host.now());
        let look = move || {
            let overdue = handles[0]
                .named("overdue")
                .schedule_at(start - SECOND, || ());
            log.push(handles.each_ref().map(Handle::tasks));
            overdue.unwrap().cancel();
        };
        let periodic = own
            .schedule_at_fixed_rate(HOUR, HOUR, look.clone())
            .unwrap();
        let timer = own.timer(look.clone()).unwrap();
        own.execute(look).unwrap();
        host.run_until(|| seen.count() == 1);
        timer.arm(NOW);
        host.run_until(|| seen.count() == 2);
        periodic.reschedule(NOW);
        host.run_until(|| seen.count() == 3);

        for ([all, of_group, of_sibling], waiting) in seen.take().into_iter().zip([1, 1, 0]) {
            assert_eq!(names(&all)[..2], ["running", "overdue"]);
            assert_eq!(
                (all.len(), of_group.len(), of_sibling.len()),
                (2 + waiting, 1 + waiting, 0)
            );
            assert_eq!(
                (all[0].status(), all[0].id()),
                (TaskStatus::Running, of_group[0].id())
            );
            assert!(all[0].running_for().is_some() && all[0].deadline() >= start);
        }
    }
}

#[test]
fn running_for_is_on_the_hosts_clock() {
    for kind in Kind::ALL {
        let mut host = kind.host();
        let handle = host.clone();
        let time = host.call(move || {
            thread::sleep(ms(5));
            handle.tasks()[0].running_for().unwrap()
        });
        match kind {
            Kind::Simulation => assert_eq!(time, NOW),
            _ => assert!((ms(5)..PATIENCE).contains(&time), "{time:?}"),
        }
    }
}

#[test]
fn listing_over_and_over_loses_no_task() {
    let (pool, tally) = (one_worker().workers(2).build().unwrap(), Tally::default());
    let far = pool.schedule(HOUR, || ()).unwrap();
    for round in 1..=300 {
        (0..20).for_each(|step| drop(pool.schedule(us(step * 10), tally.task()).unwrap()));
        assert_eq!(pool.tasks().last().unwrap().id(), far.id(), "round {round}");
    }
    eventually(|| tally.runs() == 6000);
}

#[test]
fn queued_counts_what_is_due_and_leaves_out_what_was_cancelled_or_moved() {
    for mut host in every_host() {
        let (gate, group) = (host.hold(), host.group());
        let queued = |host: &Host| (host.metrics().queued, group.metrics().queued);
        let [cancelled, moved, _kept] = [(); 3].map(|()| group.submit(|| ()).unwrap());
        host.with_priority(Priority::Low).execute(|| ()).unwrap();
        host.schedule(HOUR, || ()).unwrap();
        assert_eq!(queued(&host), (4, 3));
        assert!(cancelled.cancel());
        assert_eq!(queued(&host), (3, 2));
        assert!(moved.reschedule(HOUR));
        assert_eq!(queued(&host), (2, 1));
        drop(gate);
        let handle = host.clone();
        host.run_until(|| handle.metrics().pending == 2);
        assert_eq!(queued(&host), (0, 0));
    }
}

#[test]
fn overdue_timers_show_as_queued() {
    for kind in [Kind::Simulation, Kind::Scheduler] {
        let mut host = kind.host();
        let _gate = host.hold();
        (0..1000).for_each(|_| drop(host.schedule(ms(1), || ()).unwrap()));
        host.stall(ms(1));
        eventually(|| host.metrics().queued == 1000);
    }
}

#[test]
fn sleeping_counts_from_the_first_poll_until_the_wait_is_over() {
    for mut host in every_host() {
        let group = host.group();
        let sleeping = |host: &Host| (host.metrics().sleeping, group.metrics().sleeping);
        let (mut fired, mut dropped) = (group.sleep(HOUR), host.sleep(HOUR));
        let mut ticks = group.interval(Repeat::fixed_rate(HOUR));
        assert_eq!(sleeping(&host), (0, 0));
        let probe = Probe::waiting_on(&mut fired);
        assert!(probe.poll(&mut fired).is_pending() && poll_once(&mut dropped).is_pending());
        assert!(poll_once(&mut Box::pin(ticks.tick())).is_pending());
        assert_eq!((sleeping(&host), host.metrics().pending), ((3, 2), 0));
        drop(dropped);
        fired.reset(host.now() + ms(1));
        host.run_until(|| probe.wakes() > 0);
        assert_eq!(sleeping(&host), (1, 1));
        group.shutdown();
        assert_eq!(sleeping(&host), (0, 0));
    }
}

#[test]
fn each_stalled_run_is_reported_once_while_every_worker_is_stuck() {
    let (report, reports) = mpsc::channel();
    let builder = one_worker().high_priority_workers(1);
    let on_stall = move |task: &TaskSnapshot| _ = report.send(task.clone());
    let pool = builder.on_stall(ms(20), on_stall).build().unwrap();
    for _ in 0..2 {
        let urgent = pool.named("urgent").with_priority(Priority::High);
        let stuck = [pool.named("bulk"), urgent].map(|handle| start_blocked(&handle, || ()));
        let mut stalled = [(); 2].map(|()| reports.recv_timeout(PATIENCE).unwrap());
        stalled.sort_by_key(TaskSnapshot::name);
        assert_eq!(names(&stalled), ["bulk", "urgent"]);
        for (report, (_, task)) in stalled.iter().zip(&stuck) {
            assert_eq!(
                (report.id(), report.status()),
                (task.id(), TaskStatus::Running)
            );
            assert!(report.running_for().unwrap() >= ms(20));
        }
        assert!(reports.recv_timeout(2 * A_WHILE).is_err());
    }
}

#[test]
fn every_run_of_a_periodic_task_can_stall_and_the_hook_may_panic_or_call_in() {
    let (report, reports) = mpsc::channel();
    let (handles, own) = Log::<Handle>::pair();
    let builder = one_worker().on_stall(ms(5), move |task| {
        assert!(
            own.take()
                .iter()
                .all(|handle| handle.tasks()[0].id() == task.id())
        );
        report.send(()).unwrap();
        planned_panic();
    });
    let (pool, tally) = (builder.build().unwrap(), Tally::default());
    handles.push(pool.handle());
    let token = tally.token();
    let run = move || {
        reports.recv_timeout(PATIENCE).unwrap();
        token.count_run();
    };
    pool.schedule_with_fixed_delay(NOW, us(1), run).unwrap();
    eventually(|| tally.runs() >= 3);
}

#[test]
fn a_task_that_holds_up_a_shutdown_is_reported() {
    let (report, reports) = mpsc::channel();
    let builder = one_worker().on_stall(ms(20), move |task| _ = report.send(task.id()));
    let pool = builder.build().unwrap();
    let (_gate, task) = start_blocked(&pool, || ());
    pool.shutdown_now();
    assert_eq!(reports.recv_timeout(PATIENCE), Ok(task.id()));
}

#[test]
fn a_worker_that_is_stuck_dropping_a_result_is_running_and_is_reported() {
    let (report, reports) = mpsc::channel();
    let builder = one_worker().on_stall(ms(20), move |task| _ = report.send(task.id()));
    let pool = builder.build().unwrap();
    let (first, (destructor, pass)) = (block_worker(&pool), gate());
    let id = pool.submit(|| on_drop(pass)).unwrap().id();
    first.open();
    destructor.await_arrival();
    assert_eq!(pool.metrics().running, 1);
    while reports.recv_timeout(PATIENCE).unwrap() != id {}
}

#[test]
fn short_runs_and_hosts_without_threads_report_no_stall() {
    for (kind, after) in Kind::ALL.into_iter().zip([NOW, NOW, NEVER]) {
        let (stalls, log) = Log::pair();
        let mut host = kind.build(one_worker().on_stall(after, move |task| log.push(task.id())));
        host.call(|| thread::sleep(ms(10)));
        assert_eq!(stalls.take(), []);
    }
}

#[test]
fn a_queued_task_that_was_moved_later_counts_again_when_it_is_due() {
    let mut sim = Simulation::new();
    let group = sim.group();
    let task = group.submit(|| ()).unwrap();
    assert!(task.reschedule(SECOND));
    sim.stall(SECOND);
    assert_eq!((sim.metrics().queued, group.metrics().queued), (1, 1));
    assert_eq!((sim.advance(NOW), sim.metrics().queued), (1, 0));
}

#[test]
fn queued_is_exact_after_cancels_and_moves_that_race_with_the_release() {
    let scheduler = Scheduler::new(1).unwrap();
    let _blocked = block_worker(&scheduler);
    for round in 0..200 {
        let deadline = scheduler.now() + us(300);
        let tasks = [(); 300].map(|()| scheduler.schedule_at(deadline, || ()).unwrap());
        while scheduler.metrics().queued == 0 {
            thread::yield_now();
        }
        for task in &tasks {
            assert!(if round % 2 == 0 {
                task.cancel()
            } else {
                task.reschedule(HOUR)
            });
        }
        eventually(|| scheduler.metrics().queued == 0);
    }
}

#[test]
fn listing_misses_no_task_while_the_wheel_cascades_and_another_thread_lists() {
    const TASKS: usize = 20_000;
    let scheduler = Scheduler::new(1).unwrap();
    let _blocked = block_worker(&scheduler);
    for index in 0..TASKS {
        scheduler.schedule(us(25) * index as u32, || ()).unwrap();
    }
    let list = || {
        while scheduler.metrics().queued < TASKS {
            assert_eq!(scheduler.tasks().len(), TASKS + 1);
        }
    };
    thread::scope(|scope| {
        scope.spawn(list);
        list();
    });
}
