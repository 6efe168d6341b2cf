//! Promise 4: cancelling, `stop_requested` and `CancelGuard`.

use std::thread;

use tourbillon::{Handle, Simulation, TaskControl, TaskStatus, stop_requested};

use crate::support::*;

#[test]
fn cancel_drops_a_waiting_closure_before_it_returns() {
    for host in every_host() {
        let tally = Tally::default();
        let tasks =
            [secs(100), 10 * HOUR, 10 * YEAR].map(|delay| host.schedule(delay, tally.task()));
        for (earlier, task) in tasks.into_iter().map(Result::unwrap).enumerate() {
            assert!(task.cancel());
            assert_eq!(tally.runs_and_drops(), (0, earlier + 1));
            assert!(!task.cancel());
            assert!(!task.control().cancel());
            assert_eq!(task.status(), TaskStatus::Cancelled);
            assert!(task.join().unwrap_err().is_cancelled());
        }
        assert_eq!(host.metrics().pending, 0);
    }
}

#[test]
fn cancelled_tasks_leave_nothing_pending_at_any_level() {
    let mut sim = Simulation::new();
    let tally = Tally::default();
    let delays = distances().chain([NOW, ms(10), secs(10), 10 * HOUR, NEVER]);
    let tasks = Vec::from_iter(delays.map(|delay| sim.schedule(delay, tally.task()).unwrap()));
    assert!(tasks.iter().all(|task| task.cancel()));

    assert_eq!(sim.metrics().pending, 0);
    assert_eq!(tally.runs_and_drops(), (0, tasks.len()));
    assert_eq!(sim.next_deadline(), None);
    assert_eq!(sim.advance(100 * YEAR), 0);
    drop(sim);
    assert_eq!(tally.runs_and_drops(), (0, tasks.len()));
}

#[test]
fn cancel_works_at_every_distance_on_the_way_to_the_deadline() {
    for distance in distances() {
        let mut sim = Simulation::new();
        let tally = Tally::default();
        let tasks = [(); 3].map(|()| sim.schedule(60 * YEAR, tally.task()).unwrap());
        sim.advance(60 * YEAR - distance);
        assert!(tasks[1].cancel());
        assert_eq!(tally.runs_and_drops(), (0, 1), "{distance:?}");
        assert_eq!(sim.advance(distance), 2, "{distance:?}");
    }
}

#[test]
fn a_task_can_cancel_another_with_the_same_deadline() {
    let mut sim = Simulation::new();
    let deadline = sim.now() + ms(5);
    let (victims, targets) = Log::<TaskControl>::pair();
    let canceller = sim.schedule_at(deadline, move || targets.take()[0].cancel());
    victims.push(sim.schedule_at(deadline, boom).unwrap().control());
    assert_eq!(sim.advance(ms(5)), 1);
    assert!(canceller.unwrap().join().unwrap());
}

#[test]
fn a_due_task_behind_a_blocked_worker_can_be_cancelled() {
    let scheduler = one_worker().build().unwrap();
    let gate = block_worker(&scheduler);
    let tally = Tally::default();
    let tasks = [NOW, ms(1)].map(|delay| scheduler.schedule(delay, tally.task()).unwrap());
    assert!(!tasks[1].wait_timeout(A_WHILE));

    assert!(tasks.iter().all(|task| task.cancel()));
    assert_eq!(tally.runs_and_drops(), (0, 2));
    gate.open();
    drop(scheduler);
    assert_eq!(tally.runs_and_drops(), (0, 2));
}

#[test]
fn cancel_on_a_running_one_shot_only_raises_stop_requested() {
    let scheduler = one_worker().build().unwrap();
    let (gate, task) = start_blocked(&scheduler, stop_requested);
    assert!(!task.cancel());
    assert_eq!(task.status(), TaskStatus::Running);
    assert!(!task.wait_timeout(A_WHILE));
    assert!(!stop_requested());

    gate.open();
    assert!(finish(task).unwrap());
    assert_eq!(scheduler.metrics().cancelled, 0);
    let next = scheduler.submit(stop_requested).unwrap();
    assert!(!finish(next).unwrap());
}

#[test]
fn cancel_on_a_running_periodic_task_lets_the_run_finish() {
    let scheduler = one_worker().build().unwrap();
    let (gate, mut pass) = gate();
    let (tally, (stops, seen)) = (Tally::default(), Log::pair());
    let token = tally.token();
    let task = scheduler.schedule_at_fixed_rate(NOW, ms(1), move || {
        token.count_run();
        pass();
        seen.push(stop_requested());
    });
    let task = task.unwrap();
    gate.await_arrival();

    assert!(task.cancel());
    assert!(!task.cancel());
    assert!(!task.reschedule(NOW));
    assert!(!task.is_finished());
    let joiner = in_background(move || task.join());
    joiner.assert_blocked();
    assert_eq!(tally.runs_and_drops(), (1, 0));

    gate.open();
    assert!(joiner.result().unwrap_err().is_cancelled());
    assert_eq!(tally.runs_and_drops(), (1, 1));
    assert_eq!(stops.take(), [true]);
}

#[test]
fn stop_requested_is_false_unless_this_task_was_told_to_stop() {
    assert!(!stop_requested());
    for mut host in every_host() {
        let other = host.schedule(HOUR, || ()).unwrap();
        let handle = Handle::clone(&host);
        assert!(!host.call(move || {
            other.cancel();
            handle.shutdown();
            stop_requested()
        }));
    }
}

#[test]
fn stop_requested_follows_the_innermost_task() {
    for mut host in every_host() {
        let task = start_self_aware(|delay, itself| {
            let outer = move || {
                itself.cancel();
                let inner = Kind::Simulation.host().call(stop_requested);
                let elsewhere = thread::spawn(stop_requested).join().unwrap();
                (inner, elsewhere, stop_requested())
            };
            host.schedule(delay, outer).unwrap()
        });
        assert_eq!(host.finish(task).unwrap(), (false, false, true));
        assert!(!stop_requested());
    }
}

#[test]
fn a_guard_cancels_its_task_when_dropped() {
    for host in every_host() {
        let tally = Tally::default();
        let one_shot = host.schedule(HOUR, tally.task());
        let periodic = host.schedule_at_fixed_rate(HOUR, HOUR, tally.task());
        let guards = [one_shot.unwrap(), periodic.unwrap()].map(|task| task.cancel_on_drop());
        let controls = guards.each_ref().map(|guard| guard.control());
        assert_eq!(guards[0].status(), TaskStatus::Pending);

        drop(guards);
        assert_eq!(tally.runs_and_drops(), (0, 2));
        assert_eq!(
            controls.map(|task| task.status()),
            [TaskStatus::Cancelled; 2]
        );
    }
}

#[test]
fn into_inner_defuses_a_guard() {
    let mut sim = Simulation::new();
    let guard = sim.schedule(secs(1), || 7).unwrap().cancel_on_drop();
    let task = guard.into_inner();
    assert_eq!(sim.advance(secs(1)), 1);
    assert_eq!(task.join().unwrap(), 7);
}

#[test]
fn a_guard_leaves_a_finished_task_as_it_is_and_drops_its_result() {
    let mut sim = Simulation::new();
    let results = Tally::default();
    let result = results.token();
    let guard = sim.submit(move || result).unwrap().cancel_on_drop();
    let control = guard.control();
    sim.advance(NOW);
    drop(guard);
    assert_eq!(control.status(), TaskStatus::Completed);
    drop(control);
    assert_eq!(results.drops(), 1);
}

#[test]
fn a_guard_asks_a_running_task_to_stop_without_waiting() {
    let scheduler = one_worker().build().unwrap();
    let (stops, seen) = Log::pair();
    let (gate, task) = start_blocked(&scheduler, move || seen.push(stop_requested()));
    in_background(move || drop(task.cancel_on_drop())).result();
    gate.open();
    drop(scheduler);
    assert_eq!(stops.take(), [true]);
}
