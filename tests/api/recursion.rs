//! A chain of a user's destructors or wakers, each of which sets off the next, does not fill the stack.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread;

use tourbillon::{Handle, Simulation, WhenFull};

use crate::support::*;

const LINKS: usize = 20_000;

/// With a stack that a recursion of this length would overflow many times.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    let thread = thread::Builder::new().stack_size(512 * heap::KIB);
    thread.spawn(test).unwrap().join().unwrap();
}

/// A waker that drops what it has been given.
struct Dropper<T>(Mutex<Option<T>>, Tally);

impl<T> Wake for Dropper<T> {
    fn wake(self: Arc<Self>) {
        self.1.token().count_run();
        let held = self.0.lock().unwrap().take();
        drop(held);
    }
}

/// Polls `future` with a waker that drops what the result is given.
fn wait<T: Send + 'static, F: Future + Unpin>(
    future: &mut F,
    wakes: &Tally,
) -> impl FnOnce(T) + use<T, F> {
    let dropper = Arc::new(Dropper(Mutex::new(None), wakes.clone()));
    let waker = Waker::from(dropper.clone());
    assert!(
        Pin::new(future)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    move |held| *dropper.0.lock().unwrap() = Some(held)
}

#[test]
fn waiters_for_room_that_are_dropped_by_their_wakers() {
    on_a_small_stack(|| {
        let sim = one_worker().capacity(1).build_simulation().unwrap();
        let (occupant, wakes) = (sim.schedule(HOUR, || ()).unwrap(), Tally::default());
        for _ in 0..LINKS {
            let mut reserve = sim.reserve();
            wait(&mut reserve, &wakes)(reserve);
        }
        assert!(occupant.cancel());
        assert_eq!((wakes.runs(), sim.metrics().pending), (LINKS, 0));
    });
}

#[test]
fn closures_that_own_the_next_tasks_guard_timer_or_group() {
    type Link = Box<dyn Send>;
    let links: [fn(&Handle, Link) -> Link; 3] = [
        |sim, next| Box::new(sim.schedule(HOUR, holding(next)).unwrap().cancel_on_drop()),
        |sim, next| Box::new(sim.timer(holding(next)).unwrap()),
        |sim, next| {
            let group = sim.group();
            group.schedule(HOUR, holding(next)).unwrap();
            Box::new(group)
        },
    ];
    for link in links {
        on_a_small_stack(move || {
            let (sim, last) = (Simulation::new(), Tally::default());
            drop((0..LINKS).fold(Box::new(last.token()) as Link, |next, _| link(&sim, next)));
            assert_eq!((last.drops(), sim.metrics().pending), (1, 0));
        });
    }
}

#[test]
fn joiners_that_cancel_the_next_task() {
    on_a_small_stack(|| {
        let (sim, wakes, mut waiting) = (Simulation::new(), Tally::default(), Vec::new());
        let first = (0..LINKS).fold(None, |next, _| {
            let mut task = sim.schedule(HOUR, || ()).unwrap();
            wait(&mut task, &wakes)(next);
            let control = task.control();
            waiting.push(task);
            Some(Box::new(on_drop(move || _ = control.cancel())) as Box<dyn Send>)
        });
        drop(first);
        assert_eq!((wakes.runs(), sim.metrics().pending), (LINKS, 0));
    });
}

#[test]
fn waiters_for_termination_that_drop_the_next_group() {
    on_a_small_stack(|| {
        let (sim, wakes, mut waiting) = (Simulation::new(), Tally::default(), Vec::new());
        let first = (0..LINKS).fold(None, |next, _| {
            let group = sim.group();
            let mut terminated = group.terminated();
            wait(&mut terminated, &wakes)(next);
            waiting.push(terminated);
            Some(group)
        });
        drop(first);
        assert_eq!(wakes.runs(), LINKS);
    });
}

#[test]
fn destructors_of_discarded_tasks_that_submit_again() {
    fn submit(handle: Handle) {
        let again = handle.clone();
        let resubmit = on_drop(move || {
            if !again.is_shutdown() {
                submit(again);
            }
        });
        // The closure that comes back would submit again when it is dropped.
        _ = (handle.execute(holding(resubmit))).map_err(|refused| {
            handle.shutdown();
            drop(refused);
        });
    }
    for policy in [WhenFull::Discard, WhenFull::DiscardOldest] {
        on_a_small_stack(move || {
            let sim = one_worker().capacity(LINKS).when_full(policy);
            let sim = sim.build_simulation().unwrap();
            (0..=LINKS).for_each(|_| submit(sim.handle()));
            let discarded = sim.metrics().discarded;
            assert!(
                sim.is_shutdown() && (4..100).contains(&discarded),
                "{discarded}"
            );
        });
    }
}
