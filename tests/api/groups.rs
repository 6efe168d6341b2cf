//! Groups: what belongs to one, how it ends, and how it is limited.

use std::thread;

use tourbillon::RejectReason::{Full, Shutdown};
use tourbillon::{Group, Handle, TaskStatus, WhenFull, stop_requested};

use crate::support::*;

#[test]
fn shutting_a_group_down_concerns_only_it_and_its_subgroups() {
    for mut host in every_host() {
        let (tally, outer) = (Tally::default(), host.group());
        let (group, sibling) = (outer.group(), outer.group());
        let inner = group.named("inner").group();
        let later = inner.schedule(HOUR, || 7).unwrap();
        let periodic = inner
            .schedule_at_fixed_rate(HOUR, HOUR, tally.task())
            .unwrap();
        let _unarmed = group.timer(tally.task()).unwrap();
        let (mut sleep, mut terminated) = (inner.sleep(HOUR), group.terminated());
        let (sleeper, waiter) = (
            Probe::waiting_on(&mut sleep),
            Probe::waiting_on(&mut terminated),
        );
        let outside = sibling.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();

        group.shutdown();
        for handle in [&group, &inner] {
            assert!(handle.is_shutdown() && !handle.is_terminated());
            assert_eq!(refusal(handle.execute(|| ())), Some(Shutdown));
            assert!(handle.group().is_terminated());
        }
        assert!(!(host.is_shutdown() || outer.is_shutdown() || sibling.is_shutdown()));
        assert!(sleeper.woken_with(&mut sleep).is_err());
        assert_eq!(
            (periodic.status(), tally.drops()),
            (TaskStatus::Cancelled, 2)
        );
        assert!(!group.await_termination(NOW) && waiter.wakes() == 0);

        assert!(later.reschedule(NOW));
        assert_eq!(host.finish(later).unwrap(), 7);
        assert!(group.await_termination(PATIENCE) && inner.is_terminated());
        eventually(|| waiter.wakes() == 1);
        waiter.woken_with(&mut terminated);
        assert_eq!(outside.status(), TaskStatus::Pending);
        assert_eq!(host.call(|| 8), 8);
    }
}

#[test]
fn shutdown_now_returns_the_groups_own_one_shots_by_deadline() {
    for host in every_host() {
        let (log, _gate, group) = (Log::default(), host.hold(), host.group());
        let inner = group.group();
        group.schedule(DAY, log.task(3)).unwrap();
        inner.schedule(HOUR, log.task(2)).unwrap();
        group.execute(log.task(1)).unwrap();
        host.schedule(HOUR, log.task(0)).unwrap();
        let unstarted = group.shutdown_now();
        assert!(group.is_terminated() && inner.is_terminated());
        unstarted.into_iter().for_each(|task| task.run());
        assert_eq!(log.take(), [1, 2, 3]);
        assert_eq!((host.metrics().pending, host.metrics().queued), (1, 0));
    }
}

#[test]
fn dropping_a_group_cancels_all_that_has_not_started() {
    for mut host in every_host() {
        let (tally, gate, group) = (Tally::default(), host.hold(), host.group());
        let (handle, inner) = (group.handle(), group.group());
        let timer = inner.timer(tally.task()).unwrap();
        timer.arm(NOW);
        inner.execute(tally.task()).unwrap();
        let later = group.schedule(HOUR, tally.task()).unwrap();
        let mut unpolled = group.sleep(HOUR);

        drop(group);
        assert!(handle.is_terminated() && inner.is_terminated());
        assert_eq!(tally.runs_and_drops(), (0, 3));
        assert!(later.join().unwrap_err().is_cancelled() && !timer.arm(NOW));
        assert!(matches!(
            poll_once(&mut unpolled),
            std::task::Poll::Ready(Err(_))
        ));
        let refused = handle.submit(|| 7).unwrap_err();
        assert_eq!((refused.reason(), refused.into_inner()()), (Shutdown, 7));
        drop(gate);
        host.run_for(ms(1));
        assert_eq!(tally.runs(), 0);
    }
}

#[test]
fn dropping_a_group_does_not_wait_and_termination_does() {
    let pool = one_worker().workers(2).build().unwrap();
    let (group, tally) = (pool.group(), Tally::default());
    let (handle, token) = (group.handle(), tally.token());
    let (gate, task) = start_blocked(&group, move || (token.count_run(), stop_requested()));
    let (outside, bystander) = start_blocked(&pool, stop_requested);
    drop(group);
    let waiting = in_background(move || handle.await_termination(NEVER));
    waiting.assert_blocked();
    gate.open();
    assert!(waiting.result());
    assert_eq!(tally.runs_and_drops(), (1, 1));
    outside.open();
    assert_eq!(
        (finish(task).unwrap(), finish(bystander).unwrap()),
        ((1, true), false)
    );
}

#[test]
fn a_group_is_not_terminated_while_another_thread_drops_one_of_its_closures() {
    for host in every_host() {
        let (group, (gate, pass)) = (host.group(), gate());
        let task = group.schedule(HOUR, holding(on_drop(pass))).unwrap();
        let cancelling = in_background(move || task.cancel());
        gate.await_arrival();
        group.shutdown_now();
        assert!(!group.is_terminated());
        gate.open();
        assert!(cancelling.result() && group.is_terminated());
    }
}

#[test]
fn the_end_of_the_scheduler_ends_its_groups_and_calls_the_hook_once() {
    let endings: [fn(Host); 3] = [
        |host| assert!(host.shutdown_now().len() == 1 && host.await_termination(PATIENCE)),
        |mut host| {
            host.shutdown();
            host.run_to_termination();
        },
        drop,
    ];
    for (kind, end) in Kind::ALL
        .into_iter()
        .flat_map(|kind| endings.map(|end| (kind, end)))
    {
        let hook = Tally::default();
        let builder = one_worker().run_delayed_after_shutdown(false);
        let host = kind.build(builder.on_terminated(hook.task()));
        drop(host.group());
        assert_eq!(hook.runs(), 0);

        let (empty, outer) = (host.group(), host.group());
        let inner = outer.group();
        let task = inner.schedule(HOUR, || ()).unwrap();
        let mut terminated = host.terminated();
        let waiter = Probe::waiting_on(&mut terminated);
        end(host);
        assert!(
            [empty, outer, inner]
                .iter()
                .all(|group| group.is_terminated())
        );
        assert!(task.join().unwrap_err().is_cancelled());
        eventually(|| waiter.wakes() == 1);
        assert_eq!(hook.runs(), 1);
    }
}

#[test]
fn a_task_may_drop_its_own_group_and_cannot_wait_for_it() {
    for mut host in every_host() {
        let outer = host.group();
        let (group, around) = (outer.group(), outer.handle());
        let handle = group.handle();
        let task = group.handle().submit(move || {
            drop(group);
            around.shutdown();
            [handle, around].map(|handle| handle.await_termination(NEVER))
        });
        assert_eq!(host.finish(task.unwrap()).unwrap(), [false; 2]);
        assert!(outer.await_termination(PATIENCE));
    }
}

#[test]
fn a_task_waits_for_another_group_only_where_that_can_end() {
    for mut host in every_host() {
        let has_threads = host.set_workers(2).is_ok() && matches!(host, Host::Scheduler(_));
        let (gate, group) = (host.hold(), host.group());
        let handle = group.handle();
        let waiter = host.submit(move || {
            handle.schedule(ms(5), || ()).unwrap();
            handle.shutdown();
            handle.await_termination(NEVER)
        });
        drop(gate);
        assert_eq!(host.finish(waiter.unwrap()).unwrap(), has_threads);
    }
}

#[test]
fn metrics_concern_the_group_and_add_up_in_what_is_around_it() {
    for mut host in every_host() {
        let outer = host.group();
        let inner = outer.group_with_capacity(2);
        for handle in [&*host, &*outer, &*inner].map(Handle::clone) {
            host.finish(handle.submit(|| ()).unwrap()).unwrap();
            host.finish(handle.submit(planned_panic).unwrap())
                .unwrap_err();
            assert!(handle.schedule(HOUR, || ()).unwrap().cancel());
            handle.schedule(HOUR, || ()).unwrap();
            handle.schedule_at_fixed_rate(NOW, NOW, || ()).unwrap_err();
        }
        for (handle, each) in [(&*host, 3), (&*outer, 2), (&*inner, 1)] {
            let own = handle.metrics();
            let counts = [own.completed, own.panicked, own.cancelled, own.rejected];
            assert_eq!((counts, own.pending as u64), ([each; 4], each));
            assert_eq!(own.workers, host.metrics().workers);
        }
        drop((inner, outer));
        assert_eq!((host.metrics().completed, host.metrics().cancelled), (3, 5));
    }
}

#[test]
fn set_workers_acts_on_the_scheduler() {
    let pool = one_worker().build().unwrap();
    pool.group().set_workers(3).unwrap();
    let _gates = block_workers(&pool, 3);
    assert_eq!(pool.metrics().workers, 3);
}

#[test]
fn a_full_group_rejects_under_every_policy_and_leaves_room_for_the_others() {
    use WhenFull::*;

    for kind in Kind::ALL {
        for policy in [Reject, CallerRuns, Discard, DiscardOldest] {
            let host = kind.build(one_worker().capacity(3).when_full(policy));
            let (_gate, outer) = (host.hold(), host.group_with_capacity(2));
            let (small, large) = (outer.group_with_capacity(1), outer.group_with_capacity(9));
            let first = small.submit(|| ()).unwrap();
            assert_eq!(refusal(small.submit(boom)), Some(Full));
            large.execute(|| ()).unwrap();
            assert_eq!(refusal(large.timer(boom)), Some(Full));
            assert_eq!(
                refusal(host.group_with_capacity(0).execute(boom)),
                Some(Full)
            );
            host.execute(|| ()).unwrap();
            assert_eq!(refusal(small.submit(boom)), Some(Full), "both are full");
            assert!(first.cancel());
            large.execute(|| ()).unwrap();
            assert_eq!((host.metrics().pending, host.metrics().rejected), (3, 4));
        }
    }
}

#[test]
fn where_only_the_scheduler_is_full_its_policy_applies() {
    use TaskStatus::{Cancelled, Completed, Pending};

    let outcomes = [
        (WhenFull::Reject, Err(Full), [0, 0, 0, 1]),
        (WhenFull::CallerRuns, Ok(Completed), [0, 1, 0, 0]),
        (WhenFull::Discard, Ok(Cancelled), [0, 0, 1, 0]),
        (WhenFull::DiscardOldest, Ok(Pending), [1, 0, 0, 0]),
    ];
    for kind in Kind::ALL {
        for (policy, expected, counts) in outcomes {
            let host = kind.build(one_worker().capacity(1).when_full(policy));
            let (_gate, group) = (host.hold(), host.group_with_capacity(1));
            host.execute(|| ()).unwrap();
            let outcome = group.submit(|| ()).map(|task| task.status());
            assert_eq!(outcome.map_err(|refused| refused.reason()), expected);
            let own = group.metrics();
            assert_eq!(
                [
                    own.pending as u64,
                    own.caller_ran,
                    own.discarded,
                    own.rejected
                ],
                counts
            );
            group.shutdown_now();
            assert!(group.is_terminated());
        }
    }
}

#[test]
fn a_dropped_terminated_future_lets_go_of_its_waker() {
    let sim = simulation().0;
    let group = sim.group();
    let mut terminated = group.terminated();
    let probe = Probe::waiting_on(&mut terminated);
    drop(terminated);
    assert_eq!(probe.live_wakers(), 0);
}

#[test]
fn nothing_runs_or_is_left_in_a_group_that_ended_under_submitters() {
    let pool = one_worker().workers(2).build().unwrap();
    for round in 0..200 {
        let (tally, outer) = (Tally::default(), pool.group());
        let (inner, handle) = (outer.group(), outer.handle());
        let flood = || (1..).find(|&n| inner.schedule(us(n % 3 * 50), tally.task()).is_err());
        let (made, runs) = thread::scope(|scope| {
            let submitters = [(); 2].map(|()| scope.spawn(flood));
            thread::sleep(us(round));
            drop(outer);
            assert!(handle.await_termination(PATIENCE));
            let runs = tally.runs();
            (
                submitters.map(|thread| thread.join().unwrap().unwrap()),
                runs,
            )
        });
        assert_eq!(tally.runs_and_drops(), (runs, (made[0] + made[1]) as usize));
        assert_eq!(pool.metrics().pending, 0);
    }
}

#[test]
fn groups_may_be_nested_far_deeper_than_the_stack() {
    type Ending = fn(&mut Host, Vec<Group>);
    let endings: [Ending; 4] = [
        |_, groups| drop(groups),
        |_, groups| groups.into_iter().rev().for_each(drop),
        |host, groups| {
            groups[0].shutdown();
            host.run_until(|| groups[0].is_terminated());
        },
        |host, _groups| drop(host.shutdown_now()),
    ];
    for (end, kind) in endings.into_iter().zip(Kind::ALL.into_iter().cycle()) {
        without_hanging(move || {
            let (mut host, tally) = (kind.host(), Tally::default());
            let mut groups = vec![host.group()];
            (1..100_000).for_each(|depth| groups.push(groups[depth - 1].group()));
            let (outermost, innermost) = (groups[0].handle(), groups[99_999].handle());
            innermost.schedule(ms(1), tally.task()).unwrap();
            innermost
                .schedule_at_fixed_rate(DAY, DAY, tally.task())
                .unwrap();
            assert!(!outermost.tasks().is_empty());
            end(&mut host, groups);
            assert!(outermost.await_termination(PATIENCE) && innermost.is_terminated());
            assert_eq!(tally.drops(), 2);
        });
    }
}
