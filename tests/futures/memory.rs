//! A dropped future lets go of its waker and its memory, long before its deadline.

use std::future::{pending, poll_fn};

use tourbillon::Repeat;

use crate::support::heap::{thread_allocations, thread_bytes};
use crate::support::{HOUR, Probe, ms, simulation};

fn drops_its_waker(mut future: impl Future + Unpin) {
    let probe = Probe::waiting_on(&mut future);
    assert_eq!(probe.live_wakers(), 1);
    drop(future);
    assert_eq!(probe.live_wakers(), 0);
}

#[test]
fn dropping_a_timer_drops_its_waker_and_its_deadline() {
    let (mut sim, handle, _) = simulation();
    drops_its_waker(handle.sleep(HOUR));
    drops_its_waker(Box::pin(handle.timeout(HOUR, pending::<()>())));
    let mut interval = handle.interval(Repeat::fixed_rate(HOUR));
    drops_its_waker(poll_fn(move |cx| interval.poll_tick(cx)));
    assert_eq!(sim.next_deadline(), None);
}

#[test]
fn a_timer_that_is_due_and_has_not_fired_drops_its_waker_too() {
    let (mut sim, handle, _) = simulation();
    let mut sleep = handle.sleep(ms(1));
    let probe = Probe::waiting_on(&mut sleep);
    sim.stall(ms(2));
    drop(sleep);
    assert_eq!(probe.live_wakers(), 0);
    sim.advance(HOUR);
    assert_eq!(probe.wakes(), 0);
}

#[test]
fn polling_again_with_the_same_waker_allocates_nothing() {
    let (_sim, handle, _) = simulation();
    let (mut sleep, probe) = (handle.sleep(HOUR), Probe::default());
    let mut poll = || (probe.poll(&mut sleep), thread_allocations());
    assert_eq!(poll(), poll());
}

#[test]
fn dropped_sleeps_give_their_memory_back() {
    const SLEEPS: usize = 100_000;
    let (mut sim, handle, _) = simulation();
    let probe = Probe::default();
    let mut sleeps = Vec::with_capacity(SLEEPS);
    let baseline = thread_bytes();

    for _ in 0..SLEEPS {
        let mut sleep = handle.sleep(HOUR);
        assert!(probe.poll(&mut sleep).is_pending());
        sleeps.push(sleep);
    }
    let held = thread_bytes() - baseline;
    sleeps.clear();
    let at_once = thread_bytes() - baseline;
    assert!(at_once < held / 4, "{at_once} of {held} bytes are left");

    // The wheel's own cells go when it is next advanced.
    for _ in 0..10 {
        sim.advance(ms(1));
    }
    let later = thread_bytes() - baseline;
    assert!(later < held / 20, "{later} of {held} bytes are left");
}

#[test]
fn timeouts_that_never_elapse_do_not_pile_up() {
    let (mut sim, handle, _) = simulation();
    let mut serve_requests = |count| {
        for _ in 0..count {
            let request = handle.timeout(HOUR, handle.sleep(ms(1)));
            assert_eq!(sim.block_on(request), Ok(Ok(())));
        }
        thread_bytes()
    };
    let warm = serve_requests(20_000);
    // Less than half of what one leaked pointer a request would come to.
    let growth = serve_requests(100_000) - warm;
    assert!(growth < 400_000, "grew by {growth} bytes");
}

/// A thread keeps a spare reference to the scheduler whose task or timer it last dropped.
#[test]
fn a_host_is_freed_with_its_last_timer_whichever_goes_first() {
    let lifetimes: [fn(); 2] = [
        || {
            let (sim, ..) = simulation();
            drop(sim.sleep(HOUR));
        },
        || {
            let (sim, ..) = simulation();
            let _outlives_the_host = sim.sleep(HOUR);
            drop(sim);
        },
    ];
    // The thread's first call into the wheel registers it, for good.
    drop(simulation());
    let baseline = thread_bytes();
    for lifetime in lifetimes {
        lifetime();
        // The slots of a wheel alone come to 16 KiB.
        assert!(thread_bytes() - baseline < 8 << 10);
    }
}
