//! Shapes of load, and how they are drawn. A shape says what is done, and leaves open how much.
//!
//! To cover a new feature, add a variant to [`Op`] or [`Kind`], draw it here, and play it in
//! `player` or `task`.

use std::time::Duration;

use fastrand::Rng;
use tourbillon::WhenFull;

use super::support::{DAY, HOUR, NOW, ms, ns, secs, us};

/// Rounds of operations on batches of tasks, and then a drain: the host is turned until the tasks
/// have run, with single operations between the turns.
#[derive(Clone, Debug)]
pub struct Shape {
    /// Also seeds the choices that are made while the shape is played.
    pub seed: u64,
    pub growth: Growth,
    pub turn: Turn,
    pub pace: Pace,
    /// With a policy, the capacity is one batch, and the shared group's is three quarters of that.
    pub when_full: Option<WhenFull>,
    pub round: Vec<(Op, Share)>,
    /// Which tasks are cancelled after each round, to leave one batch.
    pub evict: Pick,
    pub between_turns: Vec<Op>,
    /// The limit of the shared group.
    pub max_running: Option<usize>,
    /// The limit of each group inside it.
    pub inner_max_running: Option<usize>,
    /// A `High` timer comes due at some of the turns, and no other task is `High`.
    pub has_heartbeat: bool,
}

/// What grows with the size of the load.
#[derive(Clone, Copy, Debug)]
pub enum Growth {
    /// The batch, and so the number of live tasks.
    Batch { rounds: usize },
    /// The number of rounds.
    Rounds { batch: usize },
}

/// Which host there is, and the call that runs it.
#[derive(Clone, Copy, Debug)]
pub enum Turn {
    Driver(DriverTurn),
    Advance,
    Step,
}

#[derive(Clone, Copy, Debug)]
pub enum DriverTurn {
    RunDue { limit: usize },
    RunFor { budget: Duration },
}

/// How far the clock moves before each turn of the drain.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// To `next_wake` or `next_deadline`.
    Follow,
    Every(Duration),
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Add(Kind, Deadlines, Via),
    /// Cancels a task, or drops a timer.
    Cancel(Pick),
    Move(Pick, Move),
    Query(Query),
    /// Lets time pass without a turn.
    Stall(Duration),
    Turn,
    /// Calls `tasks`, whose own cost is not counted.
    List,
    /// Ends the shared group, and makes another.
    EndGroup(Ending),
}

/// The handle that a task is submitted through.
#[derive(Clone, Copy, Debug)]
pub enum Via {
    Plain,
    AnyPriority,
    /// Not for a periodic task, which might lose runs for ever.
    MaxLateness(Duration),
    SharedGroup,
    /// The shared group, with any priority and this `max_lateness`.
    Tenant(Duration),
    /// A group of the task's own inside the shared one, which is dropped with the task.
    Subgroup,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Shutdown,
    ShutdownNow,
    Drop,
}

/// How often an operation is repeated in a round.
#[derive(Clone, Copy, Debug)]
pub enum Share {
    Once,
    PercentOfBatch(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// From `execute`, so due at once and without a handle.
    Detached,
    OneShot,
    FixedRate,
    FixedDelay,
    Timer,
    /// From `timer_with`.
    SelfArming,
    Sleep,
    Interval,
    /// A wait for room, which becomes a one-shot at the first poll that finds it served.
    Reserve,
}

/// Deadlines, counted from the start of the round or of the drain.
#[derive(Clone, Copy, Debug)]
pub enum Deadlines {
    Due,
    Equal(Duration),
    /// Each a nanosecond later than the last.
    Rising(Duration),
    /// Each a nanosecond earlier than the last.
    Falling(Duration),
    /// Anywhere in the `width` that follows `from`.
    Scattered {
        from: Duration,
        width: Duration,
    },
    /// Spread evenly over the orders of magnitude, from a microsecond to a year.
    AnyMagnitude,
    /// The same delay for each, counted from its own submission, as for a timeout.
    Delay(Duration),
}

#[derive(Clone, Copy, Debug)]
pub enum Pick {
    Oldest,
    Newest,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    Earlier(Duration),
    Later(Duration),
    /// Away and back to the same deadline: for a `Timer`, `disarm` and `arm_at`.
    Restart,
    To(Deadlines),
}

#[derive(Clone, Copy, Debug)]
pub enum Query {
    /// `next_wake` or `next_deadline`.
    Next,
    Metrics,
    Lag,
    /// The status and the deadline of a task, or a poll of a future.
    Task,
}

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A span on one of the wheel's levels, or near a boundary between two.
fn span(rng: &mut Rng) -> Duration {
    let spans = [
        ns(1),
        us(50),
        ms(1),
        ms(16),
        ms(300),
        secs(10),
        HOUR,
        30 * DAY,
    ];
    one_of(rng, &spans)
}

impl Shape {
    /// Whether it adds any task that is `wanted`.
    pub fn adds(&self, wanted: impl Fn(Kind, Via) -> bool) -> bool {
        let mut ops = (self.round.iter().map(|(op, _)| op)).chain(&self.between_turns);
        ops.any(|&op| matches!(op, Op::Add(kind, _, via) if wanted(kind, via)))
    }

    /// The scheduler's capacity, if it has a policy.
    pub fn capacity(&self, batch: usize) -> usize {
        batch + usize::from(self.has_heartbeat)
    }

    pub fn draw(seed: u64) -> Shape {
        let rng = &mut Rng::with_seed(seed);
        let growth = match rng.u8(..4) {
            0 => Growth::Rounds {
                batch: one_of(rng, &[10, 100, 1000, 1000]),
            },
            _ => Growth::Batch {
                rounds: one_of(rng, &[1, 1, 2, 3]),
            },
        };
        let policies = [
            WhenFull::Reject,
            WhenFull::CallerRuns,
            WhenFull::Discard,
            WhenFull::DiscardOldest,
            WhenFull::DiscardOldest,
        ];
        // A round starts with a whole batch, and has a turn, so that the host counts as being run.
        let mut round = vec![(Op::add(rng), Share::PercentOfBatch(100))];
        round.extend((0..rng.usize(..4)).map(|_| Op::in_round(rng)));
        round.insert(rng.usize(1..=round.len()), (Op::Turn, Share::Once));
        Shape {
            seed,
            growth,
            turn: Turn::draw(rng),
            pace: match rng.bool() {
                true => Pace::Follow,
                false => Pace::Every(span(rng)),
            },
            when_full: rng.bool().then(|| one_of(rng, &policies)),
            round,
            evict: Pick::draw(rng),
            between_turns: (0..rng.usize(..4)).map(|_| Op::on_one_task(rng)).collect(),
            max_running: one_of(rng, &[None, Some(1), Some(3)]),
            inner_max_running: one_of(rng, &[None, Some(1)]),
            has_heartbeat: rng.bool(),
        }
    }
}

impl Turn {
    fn draw(rng: &mut Rng) -> Turn {
        match rng.u8(..6) {
            0 => Turn::Advance,
            1 => Turn::Step,
            2 | 3 => Turn::Driver(DriverTurn::RunDue {
                limit: one_of(rng, &[1, 1, 64, usize::MAX]),
            }),
            _ => Turn::Driver(DriverTurn::RunFor {
                budget: one_of(rng, &[NOW, NOW, us(10), ms(1)]),
            }),
        }
    }
}

impl Op {
    fn add(rng: &mut Rng) -> Op {
        let kinds = [
            Kind::Detached,
            Kind::OneShot,
            Kind::OneShot,
            Kind::FixedRate,
            Kind::FixedDelay,
            Kind::Timer,
            Kind::Timer,
            Kind::SelfArming,
            Kind::Reserve,
            Kind::Sleep,
            Kind::Interval,
        ];
        let kind = one_of(rng, &kinds);
        let via = match (rng.u8(..8), kind) {
            (0, _) => Via::AnyPriority,
            (1, Kind::FixedRate | Kind::FixedDelay) => Via::AnyPriority,
            (1, _) => Via::MaxLateness(span(rng)),
            (2, _) | (3, Kind::Detached) | (4, Kind::FixedRate | Kind::FixedDelay) => {
                Via::SharedGroup
            }
            (4, _) => Via::Tenant(span(rng)),
            (3, _) => Via::Subgroup,
            _ => Via::Plain,
        };
        Op::Add(kind, Deadlines::draw(rng), via)
    }

    fn on_one_task(rng: &mut Rng) -> Op {
        match rng.u8(..9) {
            0 | 1 => Op::add(rng),
            2 | 3 => Op::Cancel(Pick::draw(rng)),
            4..7 => Op::Move(Pick::draw(rng), Move::draw(rng)),
            _ => Op::Query(one_of(
                rng,
                &[
                    Query::Next,
                    Query::Next,
                    Query::Metrics,
                    Query::Lag,
                    Query::Task,
                ],
            )),
        }
    }

    fn in_round(rng: &mut Rng) -> (Op, Share) {
        let endings = [Ending::Shutdown, Ending::ShutdownNow, Ending::Drop];
        match rng.u8(..8) {
            0 => (Op::Stall(span(rng)), Share::Once),
            1 if rng.bool() => (Op::List, Share::Once),
            1 | 2 => (Op::EndGroup(one_of(rng, &endings)), Share::Once),
            _ => {
                let percent = one_of(rng, &[10, 50, 97, 100]);
                (Op::on_one_task(rng), Share::PercentOfBatch(percent))
            }
        }
    }
}

impl Deadlines {
    fn draw(rng: &mut Rng) -> Deadlines {
        match rng.u8(..10) {
            0 | 1 => Deadlines::Due,
            2 | 3 => Deadlines::Equal(span(rng)),
            4 => Deadlines::Rising(span(rng)),
            5 => Deadlines::Falling(span(rng)),
            6 | 7 => Deadlines::Scattered {
                from: span(rng),
                width: span(rng),
            },
            8 => Deadlines::AnyMagnitude,
            _ => Deadlines::Delay(span(rng)),
        }
    }
}

impl Pick {
    fn draw(rng: &mut Rng) -> Pick {
        one_of(rng, &[Pick::Oldest, Pick::Newest, Pick::Random])
    }
}

impl Move {
    fn draw(rng: &mut Rng) -> Move {
        match rng.u8(..4) {
            0 => Move::Earlier(span(rng)),
            1 => Move::Later(span(rng)),
            2 => Move::Restart,
            _ => Move::To(Deadlines::draw(rng)),
        }
    }
}
