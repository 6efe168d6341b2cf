//! One thread's random use of a scheduler, with every task audited.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fastrand::Rng;

use super::counts::Counts;
use super::delay;
use super::target::Target;
use super::watched::{Detached, OneShot, Periodic, Rearmed, Watched};

/// Boxed so that the last thread to let go can take it out of the `Arc` and audit it.
pub type Shared = Arc<Box<dyn Watched>>;

/// How many tasks with far deadlines a client keeps waiting in the upper levels of the wheel.
const PARKED: usize = 128;

/// The latest tasks of some clients, for other threads to interfere with. Nobody waits for it.
#[derive(Default)]
pub struct Board([Mutex<Weak<Box<dyn Watched>>>; 8]);

impl Board {
    fn post(&self, task: &Shared, rng: &mut Rng) {
        if let Ok(mut place) = self.0[rng.usize(..self.0.len())].try_lock() {
            *place = Arc::downgrade(task);
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = Shared> {
        self.0
            .iter()
            .filter_map(|place| place.try_lock().ok()?.upgrade())
    }
}

pub struct Client {
    pub rng: Rng,
    pub counts: Counts,
    board: Arc<Board>,
    parked: Vec<Shared>,
    /// Tasks that will be over soon without further help, oldest first.
    backlog: VecDeque<Shared>,
}

impl Client {
    pub fn new(rng: Rng, board: Arc<Board>) -> Client {
        Client {
            rng,
            counts: Counts::default(),
            board,
            parked: Vec::new(),
            backlog: VecDeque::new(),
        }
    }

    /// Submits a task of any kind that is soon over, and pokes it half of the time.
    pub fn submit(&mut self, target: &Target) {
        let rng = &mut self.rng;
        let task = match rng.u8(..8) {
            0 => Detached::submit(target, rng).map(share),
            1 => Periodic::schedule(target, rng).map(share),
            2 => Rearmed::arm_new(target, rng).map(share),
            3 => OneShot::schedule(target, Duration::ZERO, rng).map(share),
            _ => OneShot::schedule(target, delay::near(rng), rng).map(share),
        };
        let Some(task) = task else {
            return self.counts.count("submissions rejected");
        };
        self.board.post(&task, rng);
        if rng.bool() {
            task.poke(rng);
        }
        self.backlog.push_back(task);
    }

    /// Leaves a task far in the future, and recalls one that was left there earlier.
    pub fn park(&mut self, target: &Target) {
        if self.parked.len() == PARKED {
            let task = self.parked.swap_remove(self.rng.usize(..PARKED));
            self.board.post(&task, &mut self.rng);
            self.poke(task);
        }
        let delay = delay::far(&mut self.rng);
        self.parked
            .extend(OneShot::schedule(target, delay, &mut self.rng).map(share));
    }

    /// Schedules a one-shot and pokes it, by lock-free calls alone.
    pub fn schedule_and_poke(&mut self, target: &Target, delay: Duration) {
        if let Some(task) = OneShot::schedule(target, delay, &mut self.rng) {
            self.poke(share(task));
        }
    }

    /// Pokes what is on the board, by lock-free calls alone.
    pub fn interfere(&mut self) {
        for task in self.board.clone().tasks() {
            self.counts.count("pokes at shared tasks");
            self.poke(task);
        }
    }

    fn poke(&mut self, task: Shared) {
        task.poke(&mut self.rng);
        self.backlog.push_back(task);
    }

    /// Audits the oldest tasks while they are over, or while there are more than `keep`.
    pub fn audit_down_to(&mut self, keep: usize) {
        while self.backlog.len() > keep || self.backlog.front().is_some_and(|task| task.is_over()) {
            if let Some(task) = self.backlog.pop_front().and_then(Arc::into_inner) {
                task.audit(&mut self.counts);
            }
        }
    }

    /// Audits every task that no other client still holds, and hands over the counts so far.
    pub fn settle(&mut self) -> Counts {
        while let Some(task) = self.parked.pop() {
            self.poke(task);
        }
        self.audit_down_to(0);
        self.backlog.shrink_to_fit();
        mem::take(&mut self.counts)
    }

    /// Keeps one scheduler busy for as long as `go_on` says, with at most `window` tasks unaudited.
    pub fn churn(mut self, target: &Target, window: usize, go_on: impl Fn() -> bool) -> Counts {
        while go_on() {
            match self.rng.u8(..8) {
                0 => self.park(target),
                _ => self.submit(target),
            }
            self.audit_down_to(window);
        }
        self.settle()
    }
}

fn share(task: impl Watched + 'static) -> Shared {
    Arc::new(Box::new(task))
}
