//! Races on real threads, judged by counting endings and drops.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tourbillon::{Builder, Handle, Scheduler, TaskHandle, TaskStatus, WhenFull};

use crate::support::*;

const THREADS: usize = 4;

/// Starts `work` on several threads together, and collects what they return.
fn race<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        }));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    })
}

/// Spins, because a sleep would overshoot the moment that the test aims for.
fn spin_until(moment: Instant) {
    while Instant::now() < moment {
        std::hint::spin_loop();
    }
}

/// Delays from none to 2 ms, in a scattered order.
fn short_delay(index: usize) -> Duration {
    us([0, 1, 700, 20, 2000, 0, 130][index % 7])
}

/// Waits for the tasks, and counts those that completed. The others must have been cancelled.
#[track_caller]
fn count_completed(tasks: impl IntoIterator<Item = TaskHandle<()>>) -> usize {
    let outcomes = tasks.into_iter().map(finish);
    let completed = outcomes.filter(|outcome| match outcome {
        Ok(()) => true,
        Err(error) if error.is_cancelled() => false,
        Err(error) => panic!("{error}"),
    });
    completed.count()
}

#[test]
fn cancelling_at_expiry_gives_each_task_to_one_side() {
    const TASKS: usize = 10_000;
    for spread in [NOW, ns(500), us(3)] {
        let scheduler = Scheduler::new(2).unwrap();
        let (tally, expiry) = (Tally::default(), Instant::now() + ms(100));
        let tasks = Vec::from_iter((0..TASKS as u32).map(|index| {
            scheduler
                .schedule_at(expiry + spread * index, tally.task())
                .unwrap()
        }));
        let wins = race(|thread| {
            spin_until(expiry);
            let (front, back) = tasks.split_at(thread % 2 * TASKS / 2);
            let paced = back.iter().chain(front).zip(0..).filter(|&(task, index)| {
                spin_until(expiry + spread * index);
                task.cancel()
            });
            paced.count()
        });
        let cancelled = wins.into_iter().sum::<usize>();
        assert_eq!(count_completed(tasks) + cancelled, TASKS);
        assert_eq!(scheduler.metrics().cancelled, cancelled as u64);
        drop(scheduler);
        assert_eq!(tally.runs_and_drops(), (TASKS - cancelled, TASKS));
    }
}

#[test]
fn after_a_move_at_expiry_nothing_runs_before_the_new_deadline() {
    let scheduler = Scheduler::new(2).unwrap();
    race(|_| {
        let attempts = Vec::from_iter((0..300).map(|index| {
            let expiry = Instant::now() + ms(1);
            let task = scheduler.schedule_at(expiry, Instant::now).unwrap();
            spin_until(expiry - us(20) + us(index % 100));
            let postponed = Instant::now() + ms(100);
            let earliest = if task.reschedule_at(postponed) {
                postponed
            } else {
                expiry
            };
            (task, earliest)
        }));
        for (task, earliest) in attempts {
            assert!(finish(task).unwrap() >= earliest);
        }
    });
}

#[test]
fn tasks_moved_back_and_forth_by_many_threads_are_not_lost() {
    const TASKS: usize = 64;
    let scheduler = Scheduler::new(2).unwrap();
    for _ in 0..20 {
        let tally = Tally::default();
        let tasks = [(); TASKS].map(|()| scheduler.schedule(DAY, tally.task()).unwrap());
        race(|thread| {
            for distance in distances().rev().skip(thread) {
                assert!(tasks.iter().all(|task| task.reschedule(HOUR + distance)));
            }
        });
        race(|thread| {
            for (index, task) in tasks.iter().enumerate() {
                task.reschedule(short_delay(thread + index));
            }
        });
        assert_eq!(count_completed(tasks), TASKS);
        assert_eq!(tally.runs_and_drops(), (TASKS, TASKS));
    }
}

#[test]
fn no_periodic_run_starts_after_a_true_cancel() {
    let scheduler = Scheduler::new(2).unwrap();
    race(|_| {
        for index in 0..300 {
            let tally = Tally::default();
            let task = scheduler
                .schedule_at_fixed_rate(NOW, us(5), tally.task())
                .unwrap();
            spin_until(Instant::now() + us(index % 60));
            assert!(task.cancel());
            // A run that had started may not have counted itself yet.
            let at_most = tally.runs() + 1;
            assert!(finish(task).unwrap_err().is_cancelled());
            assert!(tally.runs() <= at_most);
            assert_eq!(tally.drops(), 1);
        }
    });
    assert_eq!(scheduler.metrics().pending, 0);
}

#[test]
fn each_arming_of_a_timer_either_fires_or_is_disarmed() {
    let scheduler = Scheduler::new(2).unwrap();
    race(|_| {
        let tally = Tally::default();
        let timer = scheduler.timer(tally.task()).unwrap();
        let mut fired = 0;
        for index in 0..2000 {
            assert!(timer.arm(us(index % 3 * 15)));
            spin_until(Instant::now() + us(index % 70));
            fired += usize::from(!timer.disarm());
        }
        drop(timer);
        eventually(|| tally.drops() == 1);
        assert_eq!(tally.runs(), fired);
    });
}

#[test]
fn racing_submitters_share_out_exactly_the_capacity() {
    for capacity in [1, 5, 1000].repeat(10) {
        let scheduler = one_worker().capacity(capacity).build().unwrap();
        let fill = || {
            (0..)
                .take_while(|_| scheduler.schedule(HOUR, || ()).is_ok())
                .count()
        };
        let raced = race(|_| fill()).into_iter().sum::<usize>();
        assert_eq!(raced + fill(), capacity);
    }
}

#[test]
fn capacity_is_never_exceeded_under_churn() {
    const CAPACITY: usize = 3;
    let scheduler = one_worker().capacity(CAPACITY).build().unwrap();
    let held = AtomicUsize::new(0);
    race(|_| {
        for _ in 0..5000 {
            let tasks = [(); 2].map(|()| scheduler.schedule(HOUR, || ()).ok());
            let count = tasks.iter().flatten().count();
            assert!(held.fetch_add(count, SeqCst) + count <= CAPACITY);
            held.fetch_sub(count, SeqCst);
            assert!(tasks.iter().flatten().all(|task| task.cancel()));
        }
    });
    assert_eq!(scheduler.metrics().pending, 0);
}

#[test]
fn under_overload_each_policy_accounts_for_every_task() {
    const EACH: usize = 5000;
    for policy in [
        WhenFull::Reject,
        WhenFull::CallerRuns,
        WhenFull::Discard,
        WhenFull::DiscardOldest,
    ] {
        let scheduler = one_worker()
            .workers(2)
            .capacity(8)
            .when_full(policy)
            .build()
            .unwrap();
        let tally = Tally::default();
        let submit = |_| scheduler.submit(tally.task()).ok();
        let accepted = race(|_| Vec::from_iter((0..EACH).filter_map(submit)));
        let completed = count_completed(accepted.into_iter().flatten());

        let handle = scheduler.handle();
        drop(scheduler);
        let metrics = handle.metrics();
        assert_eq!(
            tally.runs_and_drops(),
            (completed, THREADS * EACH),
            "{policy:?}"
        );
        let unrun = (metrics.rejected + metrics.discarded) as usize;
        assert_eq!(completed + unrun, THREADS * EACH, "{policy:?}: {metrics:?}");
    }
}

/// Schedules, moves and cancels until refused. Gives the accepted tasks and how many it cancelled.
fn churn(handle: &Handle, tally: &Tally) -> (Vec<TaskHandle<()>>, usize) {
    let (mut tasks, mut cancelled) = (Vec::new(), 0);
    while let Ok(task) = handle.schedule(short_delay(tasks.len()), tally.task()) {
        match tasks.len() % 3 {
            0 => cancelled += usize::from(task.cancel()),
            1 => _ = task.reschedule(short_delay(tasks.len() + 1)),
            _ => (),
        }
        tasks.push(task);
        // The thread that stops the scheduler is long overdue, and needs a core.
        if tasks.len() > 5000 {
            thread::sleep(us(20));
        }
    }
    (tasks, cancelled)
}

/// Lets `stop` end the scheduler under four churning threads, and checks each task's one ending.
fn assert_shutdown_race_is_clean(builder: fn() -> Builder, stop: fn(Scheduler)) {
    for round in 0..25 {
        let (tally, terminations) = (Tally::default(), Tally::default());
        let builder = builder().workers(2).on_terminated(terminations.task());
        let scheduler = builder.build().unwrap();
        let (handle, progress) = (scheduler.handle(), tally.clone());
        let stopper = in_background(move || {
            eventually(|| progress.drops() >= 10 * round);
            stop(scheduler);
        });
        let (tasks, cancels): (Vec<_>, Vec<_>) =
            race(|_| churn(&handle, &tally)).into_iter().unzip();
        stopper.result();
        assert!(handle.await_termination(PATIENCE));

        let tasks = Vec::from_iter(tasks.into_iter().flatten());
        assert!(
            tasks
                .iter()
                .all(|task| task.status() != TaskStatus::Pending)
        );
        let (accepted, completed) = (tasks.len(), count_completed(tasks));
        assert!(completed + cancels.iter().sum::<usize>() <= accepted);
        assert_eq!(tally.runs_and_drops(), (completed, accepted + THREADS));
        assert_eq!(terminations.runs(), 1);
        let metrics = handle.metrics();
        assert_eq!((metrics.pending, metrics.completed), (0, completed as u64));
        assert_eq!(metrics.cancelled, (accepted - completed) as u64);
    }
}

#[test]
fn each_task_ends_once_when_shutdown_races_with_submitters() {
    let stop = |scheduler: Scheduler| assert!(scheduler.shutdown_timeout(PATIENCE));
    assert_shutdown_race_is_clean(one_worker, stop);
    assert_shutdown_race_is_clean(|| one_worker().run_delayed_after_shutdown(false), stop);
}

#[test]
fn each_task_ends_once_when_shutdown_now_races_with_submitters() {
    assert_shutdown_race_is_clean(one_worker, |scheduler| drop(scheduler.shutdown_now()));
}

#[test]
fn each_task_ends_once_when_the_drop_races_with_submitters() {
    assert_shutdown_race_is_clean(one_worker, drop);
    assert_shutdown_race_is_clean(|| one_worker().lazy_start(true).keep_alive(us(50)), drop);
}

#[test]
fn racing_calls_of_shutdown_now_return_each_task_once() {
    for _ in 0..20 {
        let scheduler = one_worker().build().unwrap();
        for delay in distances().cycle().take(500) {
            scheduler.schedule(HOUR + delay, || ()).unwrap();
        }
        let returned = race(|_| scheduler.shutdown_now().len());
        assert_eq!(returned.into_iter().sum::<usize>(), 500);
    }
}

#[test]
fn no_wake_up_is_lost_when_each_task_is_awaited() {
    let builders = [
        one_worker(),
        one_worker().workers(3),
        one_worker().keep_alive(us(30)),
    ];
    for builder in builders {
        let scheduler = builder.build().unwrap();
        for index in 0..1500 {
            spin_until(Instant::now() + us(index % 50));
            let task = scheduler
                .schedule(us(index % 3 * 20), move || index)
                .unwrap();
            assert_eq!(finish(task).unwrap(), index);
        }
    }
}

#[test]
fn resizing_the_pool_under_load_loses_no_task() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(2).build().unwrap();
    race(|thread| {
        for round in 0..50 {
            scheduler.set_workers(1 + (thread + round) % 5).unwrap();
            let tasks = (0..20).map(|index| scheduler.schedule(short_delay(index), || ()).unwrap());
            assert_eq!(count_completed(Vec::from_iter(tasks)), 20);
        }
    });
    drop(scheduler);
    assert_eq!(counter.live(), 0);
}

#[test]
fn a_result_is_dropped_once_when_its_handle_goes_as_the_task_ends() {
    const EACH: usize = 5000;
    let scheduler = Scheduler::new(2).unwrap();
    let results = Tally::default();
    race(|_| {
        for index in 0..EACH {
            let result = results.token();
            let task = scheduler.submit(move || result).unwrap();
            spin_until(Instant::now() + us(index as u64 % 10));
            drop(task);
        }
    });
    drop(scheduler);
    assert_eq!(results.drops(), THREADS * EACH);
}
