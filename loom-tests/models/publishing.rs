//! What one thread sees of another's writes. Each model is here for an ordering or a fence that no
//! other needs: `orderings/caught.toml` says which.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicBool;
use tourbillon::Builder;
use tourbillon::epoch_model::{grace_period, pin};
use tourbillon::model::{advance_clock, free_every_chunk};
use tourbillon::run_slot_model::slot;

use crate::shutdown::Close;
use crate::support::*;

/// Plain memory that threads share. Loom reports any two uses of it that are not ordered.
#[derive(Clone, Default)]
struct Data(Arc<UnsafeCell<()>>);

// SAFETY: there is nothing in the cell, and loom checks each access to it.
unsafe impl Send for Data {}

impl Data {
    fn touch(&self) {
        self.0.with_mut(|_| ());
    }

    /// A task that does nothing, but touches the data when it is dropped.
    fn touched_by_drop(&self) -> impl FnMut() + Send + use<> {
        struct Touch(Data);
        impl Drop for Touch {
            fn drop(&mut self) {
                self.0.touch();
            }
        }
        let touch = Touch(self.clone());
        move || _ = &touch
    }
}

#[test]
fn on_terminated_sees_what_the_last_two_tasks_did() {
    check(|| {
        let data = [Data::default(), Data::default()];
        let (seen, probe) = (data.clone(), Probe::default());
        let mut count = probe.task();
        let (sim, _) = simulation(Builder::new().on_terminated(move || {
            seen.iter().for_each(Data::touch);
            count();
        }));
        let [first, second] = data.map(|data| sim.submit(data.touched_by_drop()).unwrap());
        sim.shutdown();
        race(move || first.cancel(), || second.cancel());
        assert_eq!(probe.runs(), 1);
    });
}

#[test]
fn whoever_finds_it_terminated_sees_what_on_terminated_did() {
    check(|| {
        let data = Data::default();
        let written = data.clone();
        let (sim, _) = simulation(Builder::new().on_terminated(move || written.touch()));
        let task = sim.submit(|| ()).unwrap();
        sim.shutdown();
        race(
            move || task.cancel(),
            || sim.is_terminated().then(|| data.touch()),
        );
        assert!(sim.is_terminated());
    });
}

#[test]
fn a_running_tasks_destructor_sees_what_came_before_its_cancel() {
    check(|| {
        let ((mut sim, _), data) = (simulation(Builder::new()), Data::default());
        let task = sim.schedule_at_fixed_rate(ns(0), ns(9), data.touched_by_drop());
        let cancel = move || {
            data.touch();
            task.unwrap().cancel()
        };
        assert!(race(cancel, || sim.step()).0);
    });
}

#[test]
fn a_future_that_blocks_a_simulation_sees_what_it_was_woken_for() {
    check(|| {
        let ((mut sim, _), data) = (simulation(Builder::new()), Data::default());
        let has_woken = Arc::new(std::sync::atomic::AtomicBool::new(false));
        let flag = has_woken.clone();
        // It orders nothing, and only keeps `block_on` from giving up.
        let wait = move || {
            while !flag.load(Relaxed) {
                loom::thread::yield_now();
            }
        };
        sim.execute(wait).unwrap();
        let mut waker_thread = None;
        sim.block_on(poll_fn(|cx| {
            if waker_thread.is_none() {
                let (waker, data, flag) = (cx.waker().clone(), data.clone(), has_woken.clone());
                waker_thread = Some(spawn(move || {
                    data.touch();
                    waker.wake();
                    flag.store(true, Relaxed);
                }));
                return Poll::Pending;
            }
            data.touch();
            Poll::Ready(())
        }));
        waker_thread.unwrap().join().unwrap();
    });
}

#[test]
fn metrics_never_count_two_runs_on_one_thread() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new());
        (0..2).for_each(|_| sim.execute(|| ()).unwrap());
        let handle = sim.handle();
        let (metrics, _) = race(move || handle.metrics(), || [sim.step(), sim.step()]);
        assert!(metrics.running <= 1);
    });
}

#[test]
fn metrics_never_count_a_task_and_its_replacement() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let (handle, task) = (sim.handle(), sim.schedule(ns(5), || ()).unwrap());
        let replace = || task.cancel() && sim.schedule(ns(5), || ()).is_ok();
        assert!(race(move || handle.metrics(), replace).0.pending <= 1);
    });
}

#[test]
fn a_groups_metrics_never_count_a_queued_task_and_its_replacement() {
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let group = sim.group();
        let (handle, task) = (group.handle(), group.submit(|| ()).unwrap());
        let replace = || task.cancel() && group.submit(|| ()).is_ok();
        assert!(race(move || handle.metrics(), replace).0.queued <= 1);
    });
}

/// No later shutdown empties the queue, and loom reports the leak of an engine that an item keeps alive.
#[test]
fn a_push_against_the_last_look_at_the_queue() {
    allow_one_preemption();
    check(|| {
        let (sim, _) = simulation(Builder::new());
        let handle = sim.handle();
        race(move || drop(handle.submit(|| ())), || drop(sim));
    });
}

/// The runs of a periodic task are counted apart from those of one-shots.
#[test]
fn metrics_never_count_two_runs_of_a_periodic_task() {
    check(|| {
        let (mut sim, _) = simulation(Builder::new());
        sim.schedule_at_fixed_rate(ns(0), ns(1), || ()).unwrap();
        sim.stall(ns(1));
        let handle = sim.handle();
        let (metrics, _) = race(move || handle.metrics(), || [sim.step(), sim.step()]);
        assert!(metrics.running <= 1);
    });
}

#[test]
fn a_look_at_a_run_slot_never_mixes_two_runs() {
    check(|| {
        let (run, current) = slot();
        let ((), seen) = race(move || (1..=2).for_each(run), current);
        assert!(matches!(seen, None | Some((1, 1) | (2, 2))));
    });
}

/// The move has no fence, and no lock in common with the shutdown.
#[test]
fn moving_a_due_task_later_against_its_groups_shutdown() {
    check(|| {
        let (mut sim, start) = simulation(Close::CancellingDelayed.builder());
        let group = sim.group();
        let task = at(&group, start + ns(5));
        sim.stall(ns(5));
        let handle = group.handle();
        let move_later = move || {
            assert!(task.reschedule(ns(20)));
            // It looks at no task again, but its lock has loom stop the first before its last fence.
            handle.shutdown();
        };
        race(move_later, || group.shutdown());
        assert!(group.is_terminated());
    });
}

/// The slot is occupied already, so its earliest deadline is all that the poll can find changed.
#[test]
fn lowering_a_slots_earliest_deadline_against_the_loop_going_to_sleep() {
    check_with_fresh_hints(|| {
        let (mut driver, wakes, start) = driver();
        at(&driver, start + ns(11));
        request_poll(&driver, start + ns(1));
        let (handle, due, before) = (driver.handle(), start + ns(9), wakes.get());
        let ((told, _driver), _) = race(move || (driver.next_wake(), driver), || at(&handle, due));
        assert!(told.is_some_and(|time| time <= due) || wakes.get() > before);
    });
}

/// The inbox of another shard uses up the poll's budget, so this one is taken and not yet cascaded.
/// No time passes, so only the slot's version tells the submitter that it is too late.
#[test]
fn lowering_the_inboxs_earliest_deadline_against_its_being_taken() {
    check_with_fresh_hints(|| {
        let (driver, _, start) = driver();
        at(&driver, start + ns(3));
        let handle = driver.handle();
        let fill = move || (0..5).for_each(|_| drop(at(&handle, start + ns(2))));
        stop_exploring();
        spawn(fill).join().unwrap();
        explore();
        let (mut driver, task) = race_a_poll(driver, |handle| at(handle, start + ns(1)));
        advance_clock(ns(2));
        assert!(driver.run_due(1) == 1 && task.is_finished());
    });
}

/// An earlier chore leaves the next poll at zero, so the cancel sees no need to wake the loop.
/// Unlike a task's cancel, the drop of a sleep has no later fence that would hide a missing one.
#[test]
fn asking_for_repacking_against_the_loop_going_to_sleep() {
    check_with_fresh_hints(|| {
        stop_exploring();
        let (mut driver, wakes, start) = driver();
        let mut sleeps = [(); 4].map(|()| driver.sleep(ns(9)));
        for sleep in &mut sleeps {
            assert!(WakeCount::new().poll(sleep).is_pending());
        }
        let [first, second, third, _last] = sleeps;
        drop(first);
        let (queued, unasked) = ([(); 2].map(|()| driver.submit(|| ()).unwrap()), wakes.get());
        assert!(queued.iter().all(|task| task.cancel()));
        let before = wakes.get();
        assert!(before > unasked, "no sweep was asked for");
        explore();
        let (_, told) = race(move || drop(second), || driver.next_wake());
        if told != Some(start) && wakes.get() == before {
            // Then it has repacked, and one more hole is not worth a wake-up.
            drop(third);
            assert_eq!(wakes.get(), before);
        }
    });
}

/// Tasks that were cancelled have used up the loop's wake-up, so it has to ask for another.
#[test]
fn a_push_against_the_loop_asking_to_be_woken_again() {
    check_with_fresh_hints(|| {
        stop_exploring();
        let (mut driver, wakes, _) = driver();
        let queued = [(); 2].map(|()| driver.submit(|| ()).unwrap());
        assert!(queued.iter().all(|task| task.cancel()));
        let (handle, before) = (driver.handle(), wakes.get());
        explore();
        let push = move || handle.execute(|| ()).unwrap();
        let ((), told) = race(push, || driver.next_wake());
        assert!(told.is_some() || wakes.get() > before);
    });
}

/// A look into a lane has its item in neither the queue nor the backlog for a moment.
#[test]
fn a_look_into_the_queue_against_the_loop_going_to_sleep() {
    check_with_fresh_hints(|| {
        stop_exploring();
        let (mut driver, wakes, _) = driver();
        driver.execute(|| ()).unwrap();
        let (handle, before) = (driver.handle(), wakes.get());
        explore();
        let (seen, told) = race(move || handle.tasks().len(), || driver.next_wake());
        assert_eq!(seen, 1);
        assert!(told.is_some() || wakes.get() > before);
    });
}

/// The canceller holds a chunk's old number while that is given to a new chunk.
#[test]
fn cancel_against_its_chunks_number_being_used_again() {
    check_with_fresh_hints(|| {
        free_every_chunk();
        let (mut sim, start) = simulation(Builder::new());
        // The expiring entries keep this task's chunk, and so will not take the other.
        at(&sim, start + ns(1));
        assert_eq!(sim.advance(ns(1)), 1);
        let task = at(&sim, start + ns(5));
        let replace_chunk = || {
            sim.stall(ns(4));
            at(&sim, start + ns(9));
        };
        assert!(race(move || task.cancel(), replace_chunk).0);
        assert_eq!(sim.advance_to(start + ns(9)), 1);
    });
}

#[test]
fn a_grace_period_against_the_first_pin_of_all() {
    check(|| {
        let (data, is_linked) = (Data::default(), Arc::new(AtomicBool::new(true)));
        let (found, is_found) = (data.clone(), is_linked.clone());
        let read = move || {
            let _pinned = pin();
            is_found.load(Relaxed).then(|| found.touch())
        };
        let free = || {
            is_linked.store(false, Relaxed);
            grace_period()().then(|| data.touch())
        };
        race(read, free);
    });
}

#[test]
fn the_end_of_a_grace_period_sees_what_a_pinned_thread_did() {
    check(|| {
        let (data, pinned) = (Data::default(), pin());
        let (freed, mut is_over) = (data.clone(), grace_period());
        assert!(!is_over());
        let read = || {
            data.touch();
            drop(pinned);
        };
        race(move || is_over().then(|| freed.touch()), read);
    });
}
