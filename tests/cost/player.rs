//! Plays a shape at one size, and records what that cost.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{Scheduler, WhenFull};

use super::handles::Handles;
use super::heartbeat::{Heartbeat, Wait};
use super::host::{Backlog, Host};
use super::limits::{
    Step, Steps, TASKS_PER_GROUP, TASKS_PER_LIMITED_GROUP, allowed_bytes, left_by_spike, work_of,
};
use super::shape::{Deadlines, Growth, Kind, Move, Op, Pace, Pick, Query, Shape, Share, Via};
use super::support::load::delay;
use super::support::{NOW, Probe, YEAR, heap, long_search, ns};
use super::task::Task;
use crate::util::meter;

/// Where the rounds grow, this many tasks are made for each unit of size, so that a leak of one
/// pointer for each outgrows the caches.
const TURNOVER: usize = 16;

/// How much time may pass in a load, which keeps the clock far from "never".
const LIFETIME: Duration = YEAR.saturating_mul(100);

/// The heartbeat is due at one in so many turns of the drain, so that the others are left as they are.
const TURNS_PER_BEAT: usize = 16;

pub struct Cost {
    /// The shape's operations and turns, and the runs and wake-ups that they led to.
    pub operations: u64,
    pub work: u64,
    pub largest_step: Step,
    pub longest_wait: Wait,
    /// The first time that more bytes were held than are allowed.
    pub excess: Option<Excess>,
}

impl Cost {
    pub fn mean(&self) -> f64 {
        self.work as f64 / self.operations as f64
    }
}

pub struct Excess {
    bytes: usize,
    tasks: usize,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes are held for {} tasks", self.bytes, self.tasks)
    }
}

/// Plays `shape`, and stops early once it has done `work_limit` units of work.
pub fn play(shape: &Shape, size: usize, work_limit: u64) -> Cost {
    let (batch, rounds) = match shape.growth {
        Growth::Batch { rounds } => (size, rounds),
        Growth::Rounds { batch } => (batch, TURNOVER * size / batch),
    };
    let mut player = Player::new(shape, batch, work_limit);
    (0..rounds).for_each(|_| player.round());
    player.drain();
    player.finish()
}

struct Player<'a> {
    shape: &'a Shape,
    batch: usize,
    rng: Rng,
    /// Oldest first.
    tasks: VecDeque<Task>,
    /// How many of them have a group of their own.
    groups: usize,
    handles: Handles,
    heartbeat: Option<Heartbeat>,
    longest_wait: Wait,
    host: Host,
    probe: Probe,
    /// The clock is moved no further than this.
    end: Instant,
    /// What [`Deadlines`] count from, and how many have been drawn since.
    origin: Instant,
    drawn: u64,
    /// How many tasks have been picked since `origin`.
    picked: usize,
    /// The most tasks that have been live since the host last had no backlog. It may keep their
    /// memory until then.
    most_live: usize,
    /// The most that have ever been live, in a long search.
    spike: Option<usize>,
    /// Since the host last had no backlog. Promise 4 lets these wait for the host to reach them.
    cancelled_when_due: usize,
    operations: u64,
    steps: Steps,
    excess: Option<Excess>,
    bytes_before: isize,
    work_before: u64,
    work_limit: u64,
}

impl<'a> Player<'a> {
    fn new(shape: &'a Shape, batch: usize, work_limit: u64) -> Self {
        let bytes_before = heap::thread_bytes();
        let builder = match shape.when_full {
            Some(policy) => Scheduler::builder()
                .capacity(shape.capacity(batch))
                .when_full(policy),
            None => Scheduler::builder(),
        };
        let host = Host::build(builder, shape.turn);
        let group_capacity = shape.when_full.map_or(usize::MAX, |_| batch * 3 / 4);
        Player {
            groups: 0,
            handles: Handles::new(host.handle(), shape, group_capacity),
            heartbeat: shape.has_heartbeat.then(|| Heartbeat::new(host.handle())),
            longest_wait: Wait::default(),
            shape,
            batch,
            rng: Rng::with_seed(shape.seed),
            tasks: VecDeque::new(),
            end: host.handle().now() + LIFETIME,
            origin: host.handle().now(),
            drawn: 0,
            picked: 0,
            host,
            probe: Probe::default(),
            most_live: 0,
            spike: long_search().map(|_| 0),
            cancelled_when_due: 0,
            operations: 0,
            steps: Steps::default(),
            excess: None,
            bytes_before,
            work_before: meter::work(),
            work_limit,
        }
    }

    fn round(&mut self) {
        self.set_origin();
        for &(op, share) in &self.shape.round {
            let times = match share {
                Share::Once => 1,
                Share::PercentOfBatch(percent) => self.batch * percent / 100,
            };
            self.repeat(op, times);
        }
        let surplus = self.tasks.len().saturating_sub(self.batch);
        self.repeat(Op::Cancel(self.shape.evict), surplus);
    }

    /// Turns the host once for each task of a batch, and then until it has no backlog.
    fn drain(&mut self) {
        self.set_origin();
        for turn in 0..self.batch {
            if self.is_over_limit() {
                return;
            }
            let span = match self.shape.pace {
                Pace::Every(span) => span,
                Pace::Follow => match self.host.next_turn(&mut self.steps) {
                    Some(time) => time.saturating_duration_since(self.now()),
                    None => NOW,
                },
            };
            let mut span = span.min(self.time_left());
            if turn % TURNS_PER_BEAT == 0 {
                span = self.beat(span);
            }
            self.operations += 1;
            let backlog = self.host.turn_after(span, &mut self.steps);
            self.check_bytes(backlog);
            for &op in &self.shape.between_turns {
                self.repeat(op, 1);
            }
        }
        self.clear_backlog();
    }

    /// Lets the heartbeat come due, if there is one. Returns what that has left of `span`.
    fn beat(&mut self, span: Duration) -> Duration {
        let Some(heartbeat) = &self.heartbeat else {
            return span;
        };
        let (wait, left) = heartbeat.beat(&mut self.host, span, &mut self.steps);
        self.longest_wait = self.longest_wait.max(wait);
        left
    }

    fn finish(mut self) -> Cost {
        self.repeat(Op::Cancel(self.shape.evict), self.tasks.len());
        self.clear_backlog();
        let metrics = self.host.handle().metrics();
        let runs = metrics.completed + metrics.expired + self.probe.wakes() as u64;
        Cost {
            operations: self.operations + runs,
            work: meter::work() - self.work_before,
            largest_step: self.steps.largest,
            longest_wait: self.longest_wait,
            excess: self.excess,
        }
    }

    /// These turns are the host's own wish, so they do not count as operations.
    fn clear_backlog(&mut self) {
        for _ in 0..10 * self.operations {
            if self.is_over_limit() {
                return;
            }
            if self.host.turn_now(&mut self.steps) == Backlog::Cleared {
                return self.check_bytes(Backlog::Cleared);
            }
        }
        panic!(
            "the host never stops asking for a turn, in {:?}",
            self.shape
        );
    }

    fn set_origin(&mut self) {
        (self.origin, self.drawn, self.picked) = (self.now(), 0, 0);
    }

    fn repeat(&mut self, op: Op, times: usize) {
        for _ in 0..times {
            if self.is_over_limit() {
                return;
            }
            self.operations += 1;
            let unchanged = self.may_search_for_room(op).then_some(self.steps.largest);
            self.apply(op);
            self.steps.largest = unchanged.unwrap_or(self.steps.largest);
        }
        if let Op::Add(..) = op {
            self.most_live = self.most_live.max(self.live());
            self.spike = self.spike.map(|spike| spike.max(self.most_live));
        }
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Add(kind, deadlines, via) => {
                let deadline = self.draw(deadlines);
                let (handle, group) = self.handles.pick(via, &mut self.rng, &mut self.steps);
                let task = Task::start(&handle, kind, deadline, &self.probe, &mut self.steps);
                if let Some(mut task) = task {
                    self.groups += usize::from(group.is_some());
                    task.group = group;
                    self.tasks.push_back(task);
                }
            }
            Op::Cancel(pick) => {
                if let Some(task) = self.take(pick) {
                    let groups = usize::from(task.group.is_some());
                    self.groups -= groups;
                    if task.earliest_deadline <= self.now() {
                        // It keeps its group's memory too.
                        self.cancelled_when_due += 1 + groups * self.tasks_per_group();
                    }
                    task.cancel(&mut self.steps);
                }
            }
            Op::List => self.work_before += work_of(|| self.host.handle().tasks()).1,
            Op::EndGroup(ending) => self.cancelled_when_due += self.handles.end_group(ending),
            Op::Move(pick, how) => self.move_task(pick, how),
            Op::Query(Query::Next) => _ = self.host.next_turn(&mut self.steps),
            Op::Query(Query::Metrics) => {
                self.steps.take("metrics", || self.host.handle().metrics());
            }
            // It may sort a slot, so only its mean cost is bounded.
            Op::Query(Query::Lag) => _ = self.host.handle().lag(),
            Op::Query(Query::Task) => {
                if let Some(index) = self.pick(Pick::Random) {
                    self.tasks[index].query(&self.probe, &mut self.steps);
                }
            }
            Op::Stall(span) => self.host.stall(span.min(self.time_left())),
            Op::Turn => {
                self.beat(NOW);
                let backlog = self.host.turn_now(&mut self.steps);
                self.check_bytes(backlog);
            }
        }
    }

    /// A search for a victim, or for tasks that are too late, passes each queued task once. So its
    /// cost is bounded only on average.
    fn may_search_for_room(&self, op: Op) -> bool {
        let is_full = || {
            self.shape.when_full.is_some()
                && self.host.handle().metrics().pending == self.shape.capacity(self.batch)
        };
        let is_limited = |_, via| matches!(via, Via::MaxLateness(_) | Via::Tenant(_));
        let sheds = || self.shape.adds(is_limited) && (is_full() || self.handles.is_shared_full());
        match op {
            Op::Add(..) => {
                sheds() || (self.shape.when_full == Some(WhenFull::DiscardOldest) && is_full())
            }
            Op::Move(..) | Op::Query(Query::Task) => {
                self.shape.adds(|kind, _| matches!(kind, Kind::Reserve)) && sheds()
            }
            _ => false,
        }
    }

    fn move_task(&mut self, pick: Pick, how: Move) {
        let Some(index) = self.pick(pick) else {
            return;
        };
        let old = self.tasks[index].deadline;
        let new = match how {
            Move::Restart => return self.tasks[index].restart(&self.probe, &mut self.steps),
            Move::Earlier(span) => old.checked_sub(span).unwrap_or(old),
            Move::Later(span) => old + span,
            Move::To(deadlines) => self.draw(deadlines),
        };
        self.tasks[index].move_to(new, &self.probe, &mut self.steps);
    }

    /// Successive picks of the oldest or the newest work inwards from that end.
    fn pick(&mut self, pick: Pick) -> Option<usize> {
        let count = self.tasks.len();
        let from_end = self.picked.checked_rem(count)?;
        self.picked += 1;
        Some(match pick {
            Pick::Oldest => from_end,
            Pick::Newest => count - 1 - from_end,
            Pick::Random => self.rng.usize(..count),
        })
    }

    fn take(&mut self, pick: Pick) -> Option<Task> {
        match pick {
            Pick::Oldest => self.tasks.pop_front(),
            Pick::Newest => self.tasks.pop_back(),
            Pick::Random => {
                let index = self.pick(pick)?;
                self.tasks.swap_remove_back(index)
            }
        }
    }

    fn draw(&mut self, deadlines: Deadlines) -> Instant {
        self.drawn += 1;
        match deadlines {
            Deadlines::Due => self.now(),
            Deadlines::Equal(span) => self.origin + span,
            Deadlines::Rising(span) => self.origin + span + ns(self.drawn),
            Deadlines::Falling(span) => self.origin + span.saturating_sub(ns(self.drawn)),
            Deadlines::Scattered { from, width } => {
                self.origin + from + width.mul_f64(self.rng.f64())
            }
            Deadlines::AnyMagnitude => {
                let delay = match self.rng.bool() {
                    true => delay::near(&mut self.rng),
                    false => delay::far(&mut self.rng),
                };
                self.origin + delay.min(YEAR)
            }
            Deadlines::Delay(span) => self.now() + span,
        }
    }

    fn check_bytes(&mut self, backlog: Backlog) {
        if backlog == Backlog::Cleared {
            (self.most_live, self.cancelled_when_due) = (self.live(), 0);
        }
        let own = self.tasks.capacity() * size_of::<Task>();
        let bytes = heap::thread_bytes() - self.bytes_before - own as isize;
        let (bytes, tasks) = (
            bytes.max(0) as usize,
            self.most_live + self.cancelled_when_due,
        );
        let left = self.spike.map_or(0, |spike| left_by_spike(tasks, spike));
        if bytes > allowed_bytes(tasks) + left {
            self.excess.get_or_insert(Excess { bytes, tasks });
        }
    }

    /// At most twice the truth: a task may both be pending and have a handle.
    fn live(&self) -> usize {
        self.tasks.len()
            + self.groups * self.tasks_per_group()
            + self.host.handle().metrics().pending
    }

    fn tasks_per_group(&self) -> usize {
        (self.shape.inner_max_running).map_or(TASKS_PER_GROUP, |_| TASKS_PER_LIMITED_GROUP)
    }

    fn now(&self) -> Instant {
        self.host.handle().now()
    }

    fn time_left(&self) -> Duration {
        self.end.saturating_duration_since(self.now())
    }

    fn is_over_limit(&self) -> bool {
        meter::work() - self.work_before > self.work_limit
    }
}
