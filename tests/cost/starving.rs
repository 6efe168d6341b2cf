//! A seeded search among loads whose lane is never served, so that no worker drops what is dead.
//!
//! Tasks keep coming due there, and each soon ends without a run. The scheduler has room for little
//! more than the live ones. It must accept every task, and neither bytes nor work may grow.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use tourbillon::{Group, Handle, Priority, Scheduler, TaskHandle};

use super::handles::limits_of;
use super::host::Host;
use super::limits::{Steps, allowed_bytes, allowed_mean, work_of};
use super::search::seeds;
use super::shape::{DriverTurn, Turn, one_of};
use super::support::heap::{self, KIB};
use super::support::{HOUR, NOW, poll_once, us};
use crate::util::meter;

/// How many tasks are live at a time.
const WINDOW: usize = 64;
const TASKS_PER_TURN: usize = 8;
/// The time between two tasks.
const SPACING: Duration = us(20);
/// The tasks of one lap. It is over twice the dead ones that a lane keeps, so one lap reaches the peak.
const LAP: usize = 5000;
/// The dead tasks that promise 16 lets a scheduler keep.
const MOST_DEAD: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Cancel,
    /// It leaves a dead item in the lane, and then a hole in the wheel.
    MoveAndCancel,
    Expire,
    /// Of the task's own group.
    Drop,
    ShutdownNow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Grouping {
    None,
    Plain,
    Serial,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Entrance {
    Submit,
    /// Through the wheel.
    Schedule,
    Reserve,
}

#[derive(Debug)]
struct Starvation {
    seed: u64,
    /// Unless it runs no task at all, a `Normal` one that is always due takes every run.
    turn: Turn,
    is_tight: bool,
    /// One group for all tasks, and inside it one for each.
    shared: Grouping,
    own: Grouping,
    entrance: Entrance,
    ending: Ending,
    /// A live task stays at the front of the lane, and `lag` and `tasks` look past it.
    is_watched: bool,
}

impl Grouping {
    fn make(self, parent: &Handle) -> Option<Group> {
        let limits = limits_of(usize::MAX, (self == Grouping::Serial).then_some(1));
        (self != Grouping::None).then(|| parent.group_with(limits))
    }
}

impl Starvation {
    fn draw(seed: u64) -> Starvation {
        use {Ending::*, Entrance::*};
        let rng = &mut Rng::with_seed(seed);
        let turns = [
            Turn::Driver(DriverTurn::RunDue { limit: 0 }),
            Turn::Driver(DriverTurn::RunDue { limit: 1 }),
            Turn::Driver(DriverTurn::RunFor { budget: NOW }),
            Turn::Step,
        ];
        let groupings = [Grouping::None, Grouping::Plain, Grouping::Serial];
        let ending = one_of(
            rng,
            &[Cancel, MoveAndCancel, Expire, Expire, Drop, ShutdownNow],
        );
        Starvation {
            seed,
            turn: one_of(rng, &turns),
            is_tight: rng.bool(),
            shared: one_of(rng, &groupings),
            own: one_of(
                rng,
                &groupings[usize::from(matches!(ending, Drop | ShutdownNow))..],
            ),
            entrance: one_of(rng, &[Submit, Schedule, Reserve]),
            ending,
            is_watched: rng.bool(),
        }
    }
}

struct Player<'a> {
    load: &'a Starvation,
    /// Oldest first.
    tasks: VecDeque<(TaskHandle<()>, Option<Group>)>,
    handle: Handle,
    host: Host,
    steps: Steps,
}

impl Player<'_> {
    fn submit(&mut self) {
        let (load, group) = (self.load, self.load.own.make(&self.handle));
        let handle = group.as_deref().unwrap_or(&self.handle);
        let never = || unreachable!("the lane starves");
        let task = self.steps.take("submission", || match load.entrance {
            Entrance::Submit => handle.submit(never).ok(),
            Entrance::Schedule => handle.schedule(SPACING / 2, never).ok(),
            Entrance::Reserve => match poll_once(&mut handle.reserve()) {
                Poll::Ready(permit) => permit.unwrap().submit(never).ok(),
                Poll::Pending => None,
            },
        });
        let task = task.unwrap_or_else(|| panic!("dead tasks keep a live one out, in {load:?}"));
        self.tasks.push_back((task, group));
    }

    /// Ends the tasks that have left the window, and lets go of those that have expired.
    fn retire(&mut self) {
        while self.tasks.len() > WINDOW {
            let (task, group) = &self.tasks[0];
            match self.load.ending {
                Ending::Expire if !task.is_finished() => return,
                Ending::Expire | Ending::Drop => {}
                Ending::Cancel => assert!(self.steps.take("cancel", || task.cancel())),
                Ending::MoveAndCancel => {
                    assert!(
                        self.steps
                            .take("move", || task.reschedule(HOUR) && task.cancel())
                    );
                }
                Ending::ShutdownNow => assert_eq!(group.as_ref().unwrap().shutdown_now().len(), 1),
            }
            self.steps.take("drop", || self.tasks.pop_front());
        }
    }

    /// Returns the most bytes that the thread held.
    fn lap(&mut self) -> isize {
        let mut peak = isize::MIN;
        for task in 0..LAP {
            self.submit();
            self.host.stall(SPACING);
            self.retire();
            if task % TASKS_PER_TURN == 0 {
                self.host.turn_after(NOW, &mut self.steps);
                peak = peak.max(heap::thread_bytes());
            }
            match task % 1024 {
                0 if self.load.is_watched => drop(self.host.handle().tasks()),
                step if self.load.is_watched && step % 16 == 0 => _ = self.host.handle().lag(),
                _ => {}
            }
        }
        peak
    }
}

fn examine(load: &Starvation) {
    let baseline = heap::thread_bytes();
    let capacity = if load.is_tight { WINDOW + 8 } else { 1 << 24 };
    let builder = Scheduler::builder().capacity(capacity);
    let host = Host::build(builder, load.turn);
    let _hog =
        (host.handle().timer_with(|run| run.next_in(NOW))).inspect(|hog| assert!(hog.arm(NOW)));
    let low = host.handle().with_priority(Priority::Low);
    let shared = load.shared.make(&low);
    let mut handle = shared.as_deref().unwrap_or(&low).clone();
    if load.is_watched {
        handle.execute(|| ()).unwrap();
    }
    if load.ending == Ending::Expire {
        handle = handle.with_max_lateness(SPACING * WINDOW as u32 / 2);
    }
    let (tasks, steps) = Default::default();
    let mut player = Player {
        load,
        tasks,
        handle,
        host,
        steps,
    };

    let [(first, first_work), (last, last_work)] =
        [(); 2].map(|()| work_of(|| player.lap() - baseline));
    assert!(
        last <= first + first / 4 + 64 * KIB as isize && last <= allowed_bytes(MOST_DEAD) as isize,
        "the bytes held go from {first} to {last}, in {load:?}"
    );
    let [from, to] = [first_work, last_work].map(|work| work as f64 / LAP as f64);
    assert!(
        to <= allowed_mean(from),
        "the work for each task grows from {from} to {to}, in {load:?}"
    );
    println!(
        "seed {}: {last} bytes, and {to} units of work a task",
        load.seed
    );
    player.steps.assert_bounded();
}

#[test]
fn dead_tasks_hold_no_room_and_little_memory_in_a_lane_that_starves() {
    let _turn = meter::take_turn();
    seeds(0..10).for_each(|seed| examine(&Starvation::draw(seed)));
}
