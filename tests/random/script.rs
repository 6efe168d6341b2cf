//! The operations that a script is made of, and how they are drawn.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::{collection, option};
use tourbillon::{MissedRuns, Priority, WhenFull};

/// A span of time, or a time counted from the start of the simulation.
pub type Nanos = u64;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub capacity: usize,
    pub when_full: WhenFull,
    pub run_delayed_after_shutdown: bool,
    pub run_periodic_after_shutdown: bool,
}

/// A point in time, relative to the state in which the operation finds the simulation.
#[derive(Clone, Copy, Debug)]
pub enum When {
    In(Nanos),
    Ago(Nanos),
    /// The next multiple of `2^power` on the clock, give or take a nanosecond.
    Boundary {
        power: u32,
        offset: i64,
    },
    /// The deadline of a waiting task, give or take a nanosecond.
    Beside {
        task: Index,
        offset: i64,
    },
    Never,
}

#[derive(Clone, Copy, Debug)]
pub enum Rhythm {
    FixedRate(MissedRuns),
    FixedDelay,
}

/// What a periodic task does. It ends by itself, so that a short period survives a long advance.
#[derive(Clone, Copy, Debug)]
pub struct Routine {
    pub rhythm: Rhythm,
    pub period: Nanos,
    pub runs: u64,
    /// The run that calls `next_in`, and with what.
    pub next_in: Option<(u64, Nanos)>,
    pub panics_on: Option<u64>,
    pub continue_after_panic: bool,
    pub run_after_shutdown: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    OneShot {
        panics: bool,
        /// It goes through `submit` if its deadline is the present.
        immediate: bool,
    },
    Periodic(Routine),
    Timer {
        /// With this it is made by `timer_with`, and every second run calls `next_in`.
        next_in: Option<Nanos>,
    },
}

impl Body {
    pub fn is_one_shot(self) -> bool {
        matches!(self, Body::OneShot { .. })
    }

    pub fn panics_on(self, run: u64) -> bool {
        match self {
            Body::OneShot { panics, .. } => panics,
            Body::Periodic(routine) => routine.panics_on == Some(run),
            Body::Timer { .. } => run % 4 == 2,
        }
    }

    /// What this run passes to `next_in`, before it panics if it does.
    pub fn next_in_on(self, run: u64) -> Option<Nanos> {
        match self {
            Body::OneShot { .. } => None,
            // Only for a timer is it promised that a panic voids the call.
            Body::Periodic(_) if self.panics_on(run) => None,
            Body::Periodic(routine) => {
                (routine.next_in).and_then(|(on, delay)| (on == run).then_some(delay))
            }
            Body::Timer { next_in } => next_in.filter(|_| run % 2 == 0),
        }
    }
}

/// How one handle is made from another.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Name(&'static str),
    Tag(u64),
    Priority(Priority),
    MaxLateness(Nanos),
    Group {
        capacity: Option<usize>,
        max_running: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// Submits through one handle as many tasks of one kind for one time. A timer is made and armed.
    Submit(Index, usize, Body, When),
    /// Cancels a task, or drops a timer.
    Cancel(Index),
    /// Reschedules a task, or arms a timer.
    Move(Index, When),
    ArmNoLaterThan(Index, When),
    Disarm(Index),
    Advance(When),
    Stall(When),
    Step,
    /// An operation of its own, because looking ahead may tidy the wheel and so hide a fault.
    NextDeadline,
    /// Likewise.
    Lag,
    /// Calls `tasks` on a scope, which may tidy the wheel too.
    List(Index),
    Derive(Index, Setting),
    /// Polls a new `Reserve` of a handle.
    Reserve(Index),
    /// Polls a `Reserve` again, or spends its `Permit`.
    UseRoom(Index, Body, When),
    /// Drops either.
    GiveUp(Index),
    Shutdown(Index),
    ShutdownNow(Index),
    DropGroup(Index),
}

/// What a family of scripts draws from. The numbers are weights beside one-shots, which have 20.
#[derive(Clone, Copy)]
pub struct Mix {
    recurring: u32,
    shutdowns: u32,
    settings: u32,
    groups: u32,
    /// The limits on its runs that a group may have.
    max_running: &'static [Option<usize>],
    waiters: u32,
    largest_batch: usize,
    capacities: &'static [usize],
}

impl Mix {
    pub const ONE_SHOTS: Mix = Mix {
        recurring: 0,
        shutdowns: 0,
        settings: 0,
        groups: 0,
        max_running: &[None],
        waiters: 0,
        largest_batch: 1,
        capacities: &[1 << 24],
    };
    pub const CROWDED: Mix = Mix {
        largest_batch: 40,
        ..Mix::ONE_SHOTS
    };
    pub const RECURRING: Mix = Mix {
        recurring: 20,
        ..Mix::ONE_SHOTS
    };
    pub const FULL: Mix = Mix {
        recurring: 5,
        largest_batch: 3,
        capacities: &[1, 2, 5, 13],
        ..Mix::ONE_SHOTS
    };
    pub const SHUTDOWNS: Mix = Mix {
        recurring: 10,
        shutdowns: 1,
        largest_batch: 3,
        capacities: &[1, 2, 5, 13, 1 << 24],
        ..Mix::ONE_SHOTS
    };
    pub const SETTINGS: Mix = Mix {
        settings: 12,
        shutdowns: 0,
        capacities: &[5, 13, 1 << 24],
        ..Mix::SHUTDOWNS
    };
    pub const ROOM: Mix = Mix {
        settings: 2,
        groups: 4,
        waiters: 16,
        ..Mix::FULL
    };
    pub const EVERYTHING: Mix = Mix {
        shutdowns: 3,
        settings: 6,
        groups: 10,
        waiters: 6,
        ..Mix::SHUTDOWNS
    };
    pub const LIMITED: Mix = Mix {
        shutdowns: 1,
        groups: 6,
        waiters: 2,
        max_running: &[None, Some(1), Some(1), Some(2), Some(3)],
        largest_batch: 6,
        capacities: &[5, 13, 1 << 24, 1 << 24],
        ..Mix::EVERYTHING
    };

    pub fn scripts(self) -> impl Strategy<Value = (Settings, Vec<Op>)> {
        // Each script favours one magnitude, so that its deadlines and advances interleave.
        let ops = (0..=52_u32).prop_flat_map(move |scale| collection::vec(self.op(scale), 1..120));
        (self.settings(), ops)
    }

    fn settings(self) -> impl Strategy<Value = Settings> {
        const POLICIES: &[WhenFull] = &[
            WhenFull::Reject,
            WhenFull::CallerRuns,
            WhenFull::Discard,
            WhenFull::DiscardOldest,
        ];
        (
            select(self.capacities),
            select(POLICIES),
            any::<[bool; 2]>(),
        )
            .prop_map(|(capacity, when_full, [delayed, periodic])| Settings {
                capacity,
                when_full,
                run_delayed_after_shutdown: delayed,
                run_periodic_after_shutdown: periodic,
            })
    }

    fn op(self, scale: u32) -> impl Strategy<Value = Op> {
        let when = when(scale);
        let one_shot = (prop::bool::weighted(0.05), any::<bool>())
            .prop_map(|(panics, immediate)| Body::OneShot { panics, immediate })
            .boxed();
        let recurring = prop_oneof![
            routine(scale).prop_map(Body::Periodic),
            option::of(span(scale)).prop_map(|next_in| Body::Timer { next_in }),
        ];
        let submit = |body: BoxedStrategy<Body>| {
            (any::<Index>(), 1..=self.largest_batch, body, when.clone())
                .prop_map(|(via, count, body, when)| Op::Submit(via, count, body, when))
        };
        let use_room = (any::<Index>(), one_shot.clone(), when.clone())
            .prop_map(|(claim, body, when)| Op::UseRoom(claim, body, when));
        let group = (option::of(0..6_usize), select(self.max_running)).prop_map(
            |(capacity, max_running)| Setting::Group {
                // A small capacity would leave few tasks to wait for their turn.
                capacity: capacity.map(|capacity| capacity * max_running.map_or(1, |_| 4)),
                max_running,
            },
        );
        let derive = |setting: BoxedStrategy<Setting>| {
            (any::<Index>(), setting).prop_map(|(via, setting)| Op::Derive(via, setting))
        };
        let on_any = |op: fn(Index) -> Op| any::<Index>().prop_map(op).boxed();
        let shutdown = prop_oneof![2 => on_any(Op::Shutdown), 1 => on_any(Op::ShutdownNow)];
        let aimed = |op: fn(Index, When) -> Op| {
            (any::<Index>(), when.clone()).prop_map(move |(task, when)| op(task, when))
        };
        let mut choices = vec![
            (20, submit(one_shot).boxed()),
            (self.recurring, submit(recurring.boxed()).boxed()),
            (6, on_any(Op::Cancel)),
            (14, aimed(Op::Move).boxed()),
            (self.recurring / 4, aimed(Op::ArmNoLaterThan).boxed()),
            (self.recurring / 4, on_any(Op::Disarm)),
            (8, when.clone().prop_map(Op::Advance).boxed()),
            (4, when.clone().prop_map(Op::Stall).boxed()),
            (8, Just(Op::Step).boxed()),
            (4, Just(Op::NextDeadline).boxed()),
            (3, Just(Op::Lag).boxed()),
            (2, on_any(Op::List)),
            (self.settings, derive(setting(scale).boxed()).boxed()),
            (self.groups, derive(group.boxed()).boxed()),
            (self.groups / 4, on_any(Op::DropGroup)),
            (self.waiters, on_any(Op::Reserve)),
            (self.waiters, use_room.boxed()),
            (self.waiters / 3, on_any(Op::GiveUp)),
            (self.shutdowns, shutdown.boxed()),
        ];
        choices.retain(|&(weight, _)| weight > 0);
        prop::strategy::Union::new_weighted(choices)
    }
}

fn power(scale: u32) -> impl Strategy<Value = u32> {
    prop_oneof![6 => scale..=scale + 3, 1 => 0..=61_u32]
}

fn span(scale: u32) -> impl Strategy<Value = Nanos> {
    prop_oneof![
        power(scale).prop_flat_map(|power| 0..=1_u64 << power),
        (power(scale), 0..=2_u64).prop_map(|(power, step)| (1 << power) + step - 1),
    ]
}

fn when(scale: u32) -> BoxedStrategy<When> {
    let offset = || select(&[0, 0, -1, 1_i64][..]);
    prop_oneof![
        12 => span(scale).prop_map(When::In),
        2 => Just(When::In(0)),
        1 => span(scale).prop_map(When::Ago),
        4 => (power(scale), offset()).prop_map(|(power, offset)| When::Boundary { power, offset }),
        8 => (any::<Index>(), offset()).prop_map(|(task, offset)| When::Beside { task, offset }),
        1 => Just(When::Never),
    ]
    .boxed()
}

fn setting(scale: u32) -> impl Strategy<Value = Setting> {
    const PRIORITIES: &[Priority] = &[Priority::Low, Priority::Normal, Priority::High];
    prop_oneof![
        1 => select(&["flush", "ping"][..]).prop_map(Setting::Name),
        1 => any::<u64>().prop_map(Setting::Tag),
        4 => select(PRIORITIES).prop_map(Setting::Priority),
        2 => span(scale.saturating_sub(2)).prop_map(Setting::MaxLateness),
        // `When::Beside` can make a task exactly this late, or a nanosecond later.
        1 => (0..=1_u64).prop_map(Setting::MaxLateness),
    ]
}

fn routine(scale: u32) -> impl Strategy<Value = Routine> {
    const RHYTHMS: &[Rhythm] = &[
        Rhythm::FixedRate(MissedRuns::Burst),
        Rhythm::FixedRate(MissedRuns::Skip),
        Rhythm::FixedRate(MissedRuns::Delay),
        Rhythm::FixedDelay,
    ];
    let next_in = option::weighted(0.3, (0..6_u64, span(scale)));
    let panics_on = option::weighted(0.2, 0..6_u64);
    let period = span(scale.saturating_sub(2));
    (
        select(RHYTHMS),
        period,
        1..20_u64,
        next_in,
        panics_on,
        any::<(bool, Option<bool>)>(),
    )
        .prop_map(
            |(
                rhythm,
                period,
                runs,
                next_in,
                panics_on,
                (continue_after_panic, run_after_shutdown),
            )| Routine {
                rhythm,
                period: period.max(1),
                runs,
                next_in,
                panics_on,
                continue_after_panic,
                run_after_shutdown,
            },
        )
}
