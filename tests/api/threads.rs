//! A `Scheduler`'s threads: their names and factory, and how they come and go.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use tourbillon::{Handle, RejectReason, Scheduler, TaskHandle, stop_requested};

use crate::support::*;

/// Checks that exactly `count` tasks can run at once.
#[track_caller]
fn assert_parallelism(handle: &Handle, count: usize) {
    let gates = block_workers(handle, count);
    let surplus = handle.submit(|| ()).unwrap();
    assert!(!surplus.wait_timeout(A_WHILE), "more than {count} ran");
    drop(gates);
    finish(surplus).unwrap();
}

#[track_caller]
fn await_workers(handle: &Handle, counter: &ThreadCounter, count: usize) {
    eventually(|| handle.metrics().workers == count && counter.live_workers() == count);
}

#[test]
fn by_default_one_worker_for_each_core_starts_in_build() {
    let cores = thread::available_parallelism().unwrap().get();
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().build().unwrap();
    assert_eq!(
        (counter.live_workers(), scheduler.metrics().workers),
        (cores, cores)
    );
    assert_parallelism(&scheduler, cores);
}

#[test]
fn workers_are_named_from_one() {
    let scheduler = Scheduler::builder()
        .workers(3)
        .thread_name("pool")
        .build()
        .unwrap();
    let name = || thread::current().name().unwrap().to_owned();
    let blocked = [(); 3].map(|()| start_blocked(&scheduler, name));
    let mut names = blocked.map(|(gate, task)| {
        gate.open();
        finish(task).unwrap()
    });
    names.sort();
    assert_eq!(names, ["pool-1", "pool-2", "pool-3"]);
}

#[test]
fn workers_get_their_name_and_stack_by_default_and_from_the_builder_of_a_spec() {
    let from_spec = one_worker().thread_factory(|spec| spec.builder().spawn(|| spec.run()));
    for builder in [one_worker(), from_spec] {
        let mut host = Kind::Scheduler.build(builder.thread_name("pool").stack_size(64 << 20));
        assert!(host.call(|| thread::current().name() == Some("pool-1")));
        // Four times what a thread's default stack holds.
        assert_eq!(
            host.call(|| black_box(&[black_box(1_u8); 8 << 20]).len()),
            8 << 20
        );
    }
}

#[test]
fn the_factory_is_told_about_each_thread() {
    for stack_size in [None, Some(1 << 20)] {
        let (specs, log) = Log::pair();
        let builder = one_worker()
            .workers(2)
            .thread_name("pool")
            .thread_factory(move |spec| {
                log.push((
                    spec.worker_index(),
                    spec.name().to_owned(),
                    spec.stack_size(),
                ));
                thread::Builder::new()
                    .name("custom".into())
                    .spawn(|| spec.run())
            });
        let builder = stack_size
            .into_iter()
            .fold(builder, |builder, bytes| builder.stack_size(bytes));
        let mut host = Kind::Scheduler.build(builder);
        assert!(host.call(|| thread::current().name() == Some("custom")));

        let mut specs = specs.take();
        specs.sort();
        let (timer_index, timer_name, _) = specs.remove(0);
        assert_eq!(timer_index, None);
        assert!(timer_name.starts_with("pool"));
        let worker = |index, name: &str| (Some(index), name.to_owned(), stack_size);
        assert_eq!(specs, [worker(0, "pool-1"), worker(1, "pool-2")]);
    }
}

#[test]
fn lazy_start_adds_a_worker_for_each_submission_up_to_the_limit() {
    for delay in [NOW, HOUR] {
        let counter = ThreadCounter::default();
        let scheduler = counter
            .builder()
            .workers(3)
            .lazy_start(true)
            .build()
            .unwrap();
        assert_eq!(
            (counter.live_workers(), scheduler.metrics().workers),
            (0, 0)
        );
        for expected in [1, 2, 3, 3, 3] {
            let task = scheduler.schedule(delay, || ()).unwrap();
            assert_eq!(counter.live_workers(), expected, "{delay:?}");
            assert!(delay == HOUR || task.wait_timeout(PATIENCE));
        }
        assert_parallelism(&scheduler, 3);
    }
}

#[test]
fn a_lazy_scheduler_runs_a_timer_and_can_end_unused() {
    let lazy = || one_worker().lazy_start(true).build().unwrap();
    let (scheduler, tally) = (lazy(), Tally::default());
    let timer = scheduler.timer(tally.task()).unwrap();
    assert!(timer.arm(ms(1)));
    eventually(|| tally.runs() == 1);
    assert!(lazy().shutdown_timeout(PATIENCE));
}

#[test]
fn idle_workers_stay_unless_keep_alive_runs_out() {
    let (forever, an_hour) = (ThreadCounter::default(), ThreadCounter::default());
    let builders = [forever.builder(), an_hour.builder().keep_alive(HOUR)];
    for builder in builders {
        let mut host = Kind::Scheduler.build(builder.workers(2));
        host.run_for(4 * A_WHILE);
        assert_eq!(host.metrics().workers, 2);
    }
    assert_eq!((forever.started(), an_hour.started()), (3, 3));
}

#[test]
fn under_keep_alive_all_workers_exit_and_return_on_demand() {
    for keep_alive in [NOW, ms(10)] {
        let counter = ThreadCounter::default();
        let scheduler = counter
            .builder()
            .workers(3)
            .keep_alive(keep_alive)
            .build()
            .unwrap();
        for _ in 0..2 {
            await_workers(&scheduler, &counter, 0);
            assert_parallelism(&scheduler, 3);
        }
        drop(scheduler);
        assert_eq!(counter.live(), 0);
    }
}

#[test]
fn under_keep_alive_a_worker_returns_when_a_task_is_due() {
    let counter = ThreadCounter::default();
    let scheduler = counter
        .builder()
        .workers(2)
        .keep_alive(ms(5))
        .build()
        .unwrap();
    let [before_shutdown, after_shutdown] =
        [(); 2].map(|()| scheduler.schedule(HOUR, Instant::now).unwrap());
    for task in [before_shutdown, after_shutdown] {
        await_workers(&scheduler, &counter, 0);
        let deadline = Instant::now() + ms(30);
        assert!(task.reschedule_at(deadline));
        assert!(finish(task).unwrap() >= deadline);
        scheduler.shutdown();
    }
    assert!(scheduler.await_termination(PATIENCE));
}

#[test]
fn dropping_a_scheduler_with_no_live_worker_still_runs_what_is_due() {
    for _ in 0..20 {
        let scheduler = one_worker().keep_alive(us(100)).build().unwrap();
        eventually(|| scheduler.metrics().workers == 0);
        let task = scheduler.schedule(HOUR, || ()).unwrap();
        assert!(task.reschedule(NOW));
        in_background(|| drop(scheduler)).result();
        task.join().unwrap();
    }
}

#[test]
fn set_workers_grows_and_shrinks_the_pool() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(2).build().unwrap();
    for workers in [4, 1, 1, 3, 2] {
        scheduler.set_workers(workers).unwrap();
        await_workers(&scheduler, &counter, workers);
        assert_parallelism(&scheduler, workers);
    }
    drop(scheduler);
    assert_eq!(counter.live(), 0);
}

#[test]
fn added_workers_take_up_the_backlog() {
    for lazy in [false, true] {
        let scheduler = one_worker().lazy_start(lazy).build().unwrap();
        let _gate = block_worker(&scheduler);
        let waiting = scheduler.submit(|| ()).unwrap();
        scheduler.set_workers(2).unwrap();
        finish(waiting).unwrap();
    }
}

#[test]
fn surplus_workers_finish_their_task_before_they_leave() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(3).build().unwrap();
    let blocked = [(); 3].map(|()| start_blocked(&scheduler, stop_requested));
    let handle = scheduler.handle();
    in_background(move || handle.set_workers(1))
        .result()
        .unwrap();
    for (gate, task) in blocked {
        gate.open();
        assert!(!finish(task).unwrap());
    }
    await_workers(&scheduler, &counter, 1);
}

#[test]
fn a_surplus_worker_does_not_go_on_with_the_backlog() {
    let scheduler = Scheduler::new(2).unwrap();
    let blocked = block_workers(&scheduler, 2);
    let (first, pass) = gate();
    scheduler.execute(pass).unwrap();
    let second = scheduler.submit(|| ()).unwrap();
    scheduler.set_workers(1).unwrap();
    drop(blocked);
    first.await_arrival();
    eventually(|| scheduler.metrics().workers == 1);
    assert!(!second.is_finished());
}

#[test]
fn a_task_can_resize_its_own_pool() {
    let mut host = Kind::Scheduler.host();
    for workers in [3, 1] {
        let handle = Handle::clone(&host);
        host.call(move || handle.set_workers(workers)).unwrap();
        eventually(|| host.metrics().workers == workers);
    }
}

#[test]
fn set_workers_refuses_a_bad_count_and_changes_nothing() {
    let scheduler = Scheduler::new(2).unwrap();
    for count in [0, 4097] {
        assert_mentions(scheduler.set_workers(count).unwrap_err(), "worker");
    }
    assert_parallelism(&scheduler, 2);
}

#[test]
fn set_workers_starts_no_thread_after_termination() {
    let counter = ThreadCounter::default();
    let handle = counter.builder().workers(1).build().unwrap().handle();
    let started = counter.started();
    let _either_answer = handle.set_workers(4);
    assert_eq!(counter.started(), started);
}

#[test]
fn set_workers_starts_no_thread_after_shutdown_now() {
    let counter = ThreadCounter::default();
    let scheduler = counter.builder().workers(1).build().unwrap();
    let (_gate, started) = (block_worker(&scheduler), counter.started());
    scheduler.shutdown_now();
    scheduler.set_workers(4).unwrap();
    assert_eq!(counter.started(), started);
}

#[test]
fn the_factory_is_dropped_at_termination_while_handles_remain() {
    let tally = Tally::default();
    let token = tally.token();
    let builder = one_worker().thread_factory(move |spec| {
        token.count_run();
        spec.builder().spawn(|| spec.run())
    });
    let _handle = builder.build().unwrap().handle();
    assert_eq!(tally.runs_and_drops(), (2, 1));
}

#[test]
fn under_keep_alive_a_submission_starts_a_worker_only_if_there_is_none() {
    let counter = ThreadCounter::default();
    let builder = counter.builder().workers(3).keep_alive(ms(1));
    let scheduler = builder.build().unwrap();
    await_workers(&scheduler, &counter, 0);
    counter.allow(0);
    let refused = refusal(scheduler.schedule(HOUR, || ()));
    assert_eq!(refused, Some(RejectReason::NoWorker));

    counter.allow(9);
    let _gate = block_worker(&scheduler);
    await_workers(&scheduler, &counter, 1);
    let started = counter.started();
    scheduler.schedule(HOUR, || ()).unwrap();
    assert_eq!(counter.started(), started);
}

#[test]
fn set_workers_reports_a_thread_that_cannot_start() {
    let counter = ThreadCounter::default();
    let mut host = Kind::Scheduler.build(counter.builder().workers(1));
    counter.allow(0);
    assert_mentions(host.set_workers(3).unwrap_err(), "thread");
    assert_eq!(host.metrics().workers, 1);
    assert_eq!(host.call(|| 7), 7);
}

#[test]
fn with_no_worker_left_and_none_to_be_had_a_task_is_refused() {
    let counter = ThreadCounter::default();
    let mut host = Kind::Scheduler.build(counter.builder().workers(2).lazy_start(true));
    counter.allow(0);
    let tally = Tally::default();
    for delay in [NOW, HOUR] {
        assert_eq!(
            refusal(host.schedule(delay, tally.task())),
            Some(RejectReason::NoWorker)
        );
    }
    assert_eq!(host.metrics().pending, 0);

    counter.allow(1);
    for answer in 0..3 {
        assert_eq!(host.call(move || answer), answer);
    }
    assert_eq!(host.metrics().workers, 1);
    assert_eq!(tally.runs_and_drops(), (0, 2));
}

/// A scheduler with a distant task, whose worker has left and cannot be replaced.
fn out_of_threads() -> (Scheduler, ThreadCounter, TaskHandle<()>) {
    let counter = ThreadCounter::default();
    let scheduler = counter
        .builder()
        .workers(1)
        .keep_alive(ms(1))
        .build()
        .unwrap();
    let task = scheduler.schedule(HOUR, || ()).unwrap();
    await_workers(&scheduler, &counter, 0);
    counter.allow(0);
    (scheduler, counter, task)
}

#[test]
fn a_task_that_comes_due_while_threads_cannot_start_is_not_stranded() {
    let (_scheduler, counter, task) = out_of_threads();
    assert!(task.reschedule(ms(1)));
    task.wait_timeout(A_WHILE);
    counter.allow(1);
    assert!(task.wait_timeout(PATIENCE));
}

#[test]
fn dropping_a_scheduler_whose_threads_cannot_start_ends_its_due_tasks() {
    let (scheduler, _, task) = out_of_threads();
    let start = Instant::now();
    assert!(task.reschedule(NOW));
    in_background(|| drop(scheduler)).result();
    assert!(task.is_finished());
    assert!(start.elapsed() >= ms(900), "it gave up too soon");
}

#[test]
fn giving_up_on_workers_spares_a_queued_task_that_was_moved_later() {
    let (scheduler, counter, due) = out_of_threads();
    counter.allow(1);
    let moved = scheduler.schedule(HOUR, || ()).unwrap();
    await_workers(&scheduler, &counter, 0);
    counter.allow(0);
    assert!(due.reschedule(NOW) && moved.reschedule(NOW));
    await_release(&scheduler);
    assert!(moved.reschedule(HOUR));

    let error = finish(due).unwrap_err();
    assert_eq!(error.reject_reason(), Some(RejectReason::NoWorker));
    assert!(!moved.wait_timeout(A_WHILE));
}

#[test]
fn a_timer_outlasts_a_time_without_workers() {
    let (scheduler, counter, due) = out_of_threads();
    counter.allow(1);
    let tally = Tally::default();
    let timer = scheduler.timer(tally.task()).unwrap();
    await_workers(&scheduler, &counter, 0);
    counter.allow(0);
    assert!(timer.arm(NOW) && due.reschedule(NOW));
    assert!(finish(due).is_err());

    counter.allow(1);
    eventually(|| tally.runs() == 1);
    assert!(timer.arm(HOUR));
}

#[test]
fn under_keep_alive_a_trickle_of_tasks_keeps_few_workers() {
    let builder = Scheduler::builder().workers(100).keep_alive(ms(300));
    let scheduler = builder.build().unwrap();
    eventually(|| {
        finish(scheduler.submit(|| ()).unwrap()).unwrap();
        scheduler.metrics().workers <= 2
    });
}

#[test]
fn under_keep_alive_timeouts_that_never_come_due_start_one_lazy_worker() {
    let counter = ThreadCounter::default();
    let builder = counter.builder().workers(100).lazy_start(true);
    let scheduler = builder.keep_alive(HOUR).build().unwrap();
    for _ in 0..2000 {
        assert!(scheduler.schedule(HOUR, || ()).unwrap().cancel());
    }
    assert_eq!((counter.started(), counter.live_workers()), (2, 1));
    assert_parallelism(&scheduler, 100);
}

/// Occupies a worker until the first gate opens. Its thread's exit then waits at the second.
fn block_worker_and_its_exit(handle: &Handle) -> (Gate, Gate) {
    thread_local!(static BUFFER: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    let (exit, flush) = gate();
    let (run, _) = start_blocked(handle, || BUFFER.set(Some(Box::new(on_drop(flush)))));
    (run, exit)
}

#[test]
#[cfg_attr(
    windows,
    ignore = "no thread may start while another holds the loader lock"
)]
fn dropping_waits_for_workers_that_left_earlier_and_nothing_else_does() {
    for keep_alive in [ms(1), HOUR] {
        let scheduler = one_worker().workers(3).keep_alive(keep_alive);
        let scheduler = scheduler.build().unwrap();
        let stays = block_worker(&scheduler);
        let leavers = [(); 2].map(|()| block_worker_and_its_exit(&scheduler));
        if keep_alive == HOUR {
            scheduler.set_workers(1).unwrap();
        }
        let exits = leavers.map(|(run, exit)| {
            run.open();
            exit.await_arrival();
            exit
        });
        // The pool looks for threads to join whenever one starts.
        scheduler.set_workers(3).unwrap();
        finish(scheduler.submit(|| ()).unwrap()).unwrap();
        stays.open();

        let dropping = in_background(|| drop(scheduler));
        for exit in exits {
            dropping.assert_blocked();
            exit.open();
        }
        dropping.result();
    }
}

#[test]
fn the_timer_thread_starts_every_worker_after_the_build() {
    let (spawners, log) = Log::pair();
    let builder = one_worker().workers(2).lazy_start(true).thread_name("pool");
    let builder = builder.thread_factory(move |spec| {
        log.push(thread::current().name() == Some("pool-timer"));
        spec.builder().spawn(|| spec.run())
    });
    let scheduler = builder.build().unwrap();
    start_async_timer(&scheduler, ms(20))();
    assert_parallelism(&scheduler, 2);
    assert_eq!(spawners.take(), [false, true, true]);
}

#[test]
fn a_waker_on_the_timer_thread_can_submit_the_first_task() {
    let scheduler = one_worker().lazy_start(true).build().unwrap();
    let (handle, tally) = (scheduler.handle(), Tally::default());
    let counted = tally.clone();
    let submit = move || handle.execute(counted.task()).unwrap();
    let _sleep = sleep_calling(&scheduler, Instant::now() + ms(5), submit);
    eventually(|| tally.runs() == 1);
}

#[test]
fn workers_start_or_are_refused_while_a_waker_holds_up_the_timer_thread() {
    let counter = ThreadCounter::default();
    let builder = counter.builder().workers(1).lazy_start(true);
    let scheduler = builder.build().unwrap();
    let (waker, pass) = gate();
    let pass = Mutex::new(pass);
    let block = move || pass.lock().unwrap()();
    let _sleep = sleep_calling(&scheduler, Instant::now() + ms(5), block);
    waker.await_arrival();

    counter.allow(0);
    let refused = refusal(scheduler.submit(|| ()));
    assert_eq!(refused, Some(RejectReason::NoWorker));
    counter.allow(9);
    finish(scheduler.submit(|| ()).unwrap()).unwrap();
    waker.open();
    assert_parallelism(&scheduler, 1);
}

/// The factory may be waiting for a lock that the submitter holds, such as that of standard output.
#[test]
fn a_submitter_does_not_wait_for_ever_for_the_factory() {
    let (factory, pass) = gate();
    let pass = Mutex::new(pass);
    let builder = one_worker().lazy_start(true).thread_factory(move |spec| {
        (spec.worker_index()).inspect(|_| pass.lock().unwrap()());
        spec.builder().spawn(|| spec.run())
    });
    let scheduler = builder.build().unwrap();
    start_async_timer(&scheduler, ms(20))();
    let handle = scheduler.handle();
    let task = in_background(move || handle.submit(|| ()).unwrap()).result();
    factory.open();
    finish(task).unwrap();
}
