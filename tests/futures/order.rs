//! On a `Driver` and a `Simulation`, tasks and async timers share one deadline order.

use crate::support::{HOUR, Kind, Log, Probe, ms, secs, simulation, sleep_calling};

#[test]
fn after_a_stall_tasks_run_and_timers_wake_in_deadline_order() {
    const COUNT: u64 = 6;
    for kind in Kind::THREADLESS {
        let (mut host, log) = (kind.host(), Log::default());
        let (start, mut sleeps) = (host.now() + ms(20), Vec::new());
        // Each starts far away and is then moved, so that none is due when it is submitted.
        for index in 0..COUNT {
            let deadline = start + ms(index);
            if index % 2 == 0 {
                let task = host.schedule(HOUR, log.task(index)).unwrap();
                assert!(task.reschedule_at(deadline));
            } else {
                let log = log.clone();
                sleeps.push(sleep_calling(&host, deadline, move || log.push(index)));
            }
        }
        host.stall(ms(50));
        host.run_until(|| log.count() == COUNT as usize);
        assert_eq!(log.take(), Vec::from_iter(0..COUNT));
    }
}

#[test]
fn after_a_stall_a_timeout_does_not_beat_a_reply_that_was_due_before_it() {
    for stall in [secs(2), secs(3)] {
        let (mut sim, handle, _) = simulation();
        let reply = handle.schedule(secs(1), || "reply").unwrap();
        let mut request = Box::pin(handle.timeout(secs(2), reply));
        let probe = Probe::waiting_on(&mut request);
        sim.stall(stall);
        assert!(probe.poll(&mut request).is_pending());
        assert!(sim.step());
        assert_eq!(probe.woken_with(&mut request).unwrap().unwrap(), "reply");
    }
}
