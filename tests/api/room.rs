//! Waiting for room: `reserve`, `reserve_blocking` and `Permit`.

use std::task::Poll;
use std::time::Instant;

use tourbillon::RejectReason::{self, Full, Shutdown};
use tourbillon::{Handle, Permit, Reserve, WhenFull};

use crate::support::*;

fn hosts_with_capacity(capacity: usize) -> impl Iterator<Item = Host> {
    (Kind::ALL.into_iter()).map(move |kind| kind.build(tolerant().capacity(capacity)))
}

#[track_caller]
fn permit(handle: &Handle) -> Permit {
    handle.reserve_blocking(NOW).unwrap()
}

/// A `Reserve` that has joined the line.
struct Waiter(Reserve, Probe);

impl Waiter {
    #[track_caller]
    fn join(mut reserve: Reserve) -> Waiter {
        let probe = Probe::waiting_on(&mut reserve);
        Waiter(reserve, probe)
    }

    fn is_woken(&self) -> bool {
        self.1.wakes() > 0
    }

    #[track_caller]
    fn outcome(mut self) -> Result<Permit, RejectReason> {
        self.1.woken_with(&mut self.0)
    }
}

#[test]
fn a_permit_holds_one_unit_until_it_is_dropped_or_its_task_starts() {
    for mut host in hosts_with_capacity(1) {
        let held = permit(&host);
        assert_eq!(host.metrics().pending, 1);
        assert_eq!(refusal(host.execute(|| ())), Some(Full));
        drop(held);

        let (start, clock) = (host.now(), || read_clock(&host));
        let (first, second, third) = (clock(), clock(), clock());
        let task = permit(&host).submit(first).unwrap();
        assert!(host.finish(task).unwrap() >= start);
        let task = permit(&host).schedule(ms(2), second).unwrap();
        assert!(host.finish(task).unwrap() >= start + ms(2));
        let task = permit(&host).schedule_at(start + ms(5), third).unwrap();
        assert!(host.finish(task).unwrap() >= start + ms(5));
        assert_eq!(host.metrics().pending, 0);
    }
}

#[test]
fn waiters_are_served_in_the_order_of_their_first_polls() {
    for host in hosts_with_capacity(1) {
        let (mut held, group) = (permit(&host), host.group());
        let made = [&*host, &*group, &*host, &*group].map(Handle::reserve);
        let mut line = Vec::from_iter(made.into_iter().rev().map(Waiter::join));
        while !line.is_empty() {
            // Polling again does not move anyone to the back.
            line.iter_mut()
                .rev()
                .for_each(|Waiter(own, probe)| assert!(probe.poll(own).is_pending()));
            drop(held);
            held = line.remove(0).outcome().unwrap();
            assert!(!line.iter().any(Waiter::is_woken));
        }
    }
}

#[test]
fn every_way_of_freeing_room_wakes_a_waiter() {
    type Free = Box<dyn FnOnce()>;
    let ways: [fn(&Handle) -> Free; 6] = [
        |handle| {
            let task = handle.schedule(HOUR, || ()).unwrap();
            Box::new(move || assert!(task.cancel()))
        },
        |handle| {
            let task = handle.schedule(HOUR, || ()).unwrap();
            Box::new(move || assert!(task.reschedule(NOW)))
        },
        |handle| {
            let (task, now) = (
                handle.with_max_lateness(NOW).schedule(HOUR, boom),
                handle.now(),
            );
            Box::new(move || assert!(task.unwrap().reschedule_at(now - SECOND)))
        },
        |handle| {
            let task = handle.schedule_at_fixed_rate(HOUR, HOUR, || planned_panic());
            Box::new(move || assert!(task.unwrap().reschedule(NOW)))
        },
        |handle| {
            let timer = handle.timer(|| ()).unwrap();
            Box::new(move || drop(timer))
        },
        |handle| {
            let group = handle.group();
            group.schedule(HOUR, || ()).unwrap();
            Box::new(move || drop(group))
        },
    ];
    for mut host in hosts_with_capacity(2) {
        let group = host.group_with_capacity(1);
        for fill in ways {
            let free = fill(&group);
            let in_group = Waiter::join(group.reserve());
            free();
            host.run_until(|| in_group.is_woken());

            let (_held, free) = (in_group.outcome().unwrap(), fill(&host));
            let outside = Waiter::join(host.reserve());
            free();
            host.run_until(|| outside.is_woken());
            drop(outside.outcome().unwrap());
        }
    }
}

#[test]
fn room_comes_when_a_task_starts_and_not_when_it_ends() {
    let pool = one_worker().capacity(1).build().unwrap();
    let (first, (_second, pass)) = (block_worker(&pool), gate());
    pool.execute(pass).unwrap();
    let handle = pool.handle();
    let waiting = in_background(move || handle.reserve_blocking(NEVER).is_ok());
    waiting.assert_blocked();
    first.open();
    assert!(waiting.result());
}

#[test]
fn a_waiter_whose_group_is_full_holds_up_nobody_outside_it() {
    for host in hosts_with_capacity(2) {
        let group = host.group_with_capacity(1);
        let inner = group.group();
        let (in_group, outside) = (permit(&group), permit(&host));
        let [stuck, next, last] = [&*inner, &*host, &*host].map(|own| Waiter::join(own.reserve()));
        drop(outside);
        let _next = next.outcome().unwrap();
        assert!(!stuck.is_woken());
        drop(in_group);
        let _stuck = stuck.outcome().unwrap();
        assert!(!last.is_woken(), "the earlier waiter has kept its place");
    }
}

#[test]
fn a_dropped_reserve_passes_on_its_room_and_its_wake_up() {
    for host in hosts_with_capacity(1) {
        let (held, group) = (permit(&host), host.group_with_capacity(1));
        let [gone, woken, last] = [&*group, &*group, &*host].map(|own| Waiter::join(own.reserve()));
        let Waiter(reserve, probe) = gone;
        drop(reserve);
        assert_eq!(probe.live_wakers(), 0);
        drop(held);
        assert!(woken.is_woken() && !last.is_woken());
        drop(woken);
        drop(last.outcome().unwrap());
        assert_eq!((host.metrics().pending, group.metrics().pending), (0, 0));
    }
}

#[test]
fn the_latest_waker_is_the_one_that_is_woken() {
    let host = Kind::Simulation.build(one_worker().capacity(1));
    let held = permit(&host);
    let Waiter(reserve, old) = Waiter::join(host.reserve());
    let waiter = Waiter::join(reserve);
    drop(held);
    assert!(waiter.outcome().is_ok());
    assert_eq!((old.wakes(), old.live_wakers()), (0, 0));
}

#[test]
fn a_wait_ignores_the_policy_and_times_out_as_full() {
    for kind in Kind::ALL {
        for policy in [
            WhenFull::CallerRuns,
            WhenFull::Discard,
            WhenFull::DiscardOldest,
        ] {
            let host = kind.build(one_worker().capacity(1).when_full(policy));
            let _gate = host.hold();
            let (task, start) = (host.submit(|| ()).unwrap(), Instant::now());
            assert_eq!(host.reserve_blocking(ms(5)).unwrap_err(), Full);
            assert!(start.elapsed() >= ms(5) && task.cancel());
            assert_eq!(host.metrics().pending, 0, "it has left the line");
        }
    }
}

#[test]
fn a_newcomer_gets_the_room_that_it_discards_for_although_others_wait() {
    for kind in Kind::ALL {
        let host = kind.build(one_worker().capacity(3).when_full(WhenFull::DiscardOldest));
        let _gate = host.hold();
        (0..3).for_each(|_| host.execute(|| ()).unwrap());
        let mut waiters = [(); 3].map(|()| host.reserve());
        let probes = waiters.each_mut().map(Probe::waiting_on);
        host.execute(|| ()).unwrap();
        assert_eq!(host.metrics().discarded, 1);
        assert_eq!(probes.map(|probe| probe.wakes()), [0; 3]);
    }
}

#[test]
fn a_task_does_not_block_its_own_loop_waiting_for_room() {
    for kind in Kind::THREADLESS {
        without_hanging(move || {
            let mut host = kind.host();
            let group = host.group_with_capacity(0);
            assert_eq!(
                host.call(move || group.reserve_blocking(NEVER).unwrap_err()),
                Full
            );
        });
    }
}

#[test]
fn shutdown_ends_every_wait_and_no_permit_holds_up_termination() {
    for mut host in hosts_with_capacity(2) {
        let (ending, staying) = (host.group(), host.group());
        let inner = ending.group();
        let (in_group, outside) = (permit(&inner), permit(&host));
        let [first, second, third] =
            [&*inner, &*staying, &*host].map(|own| Waiter::join(own.reserve()));
        let handle = Handle::clone(&host);
        let blocked = in_background(move || handle.reserve_blocking(NEVER).unwrap_err());

        ending.shutdown();
        assert_eq!(first.outcome().unwrap_err(), Shutdown);
        assert!(ending.await_termination(PATIENCE) && !second.is_woken());
        blocked.assert_blocked();
        host.shutdown();
        assert_eq!(
            [second, third].map(|own| own.outcome().unwrap_err()),
            [Shutdown; 2]
        );
        assert_eq!(blocked.result(), Shutdown);
        assert!(matches!(
            poll_once(&mut host.reserve()),
            Poll::Ready(Err(Shutdown))
        ));
        host.run_to_termination();

        for permit in [in_group, outside] {
            let refused = permit.submit(|| 7).unwrap_err();
            assert_eq!((refused.reason(), refused.into_inner()()), (Shutdown, 7));
        }
        assert_eq!(host.metrics().pending, 0);
    }
}
