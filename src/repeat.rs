//! When a periodic task runs next, as pure arithmetic.

use std::time::{Duration, Instant};

use crate::clock::{Delta, Nanos, Origin, When};

/// Under [`MissedRuns::Delay`] a run may be this late and stay on its grid, so that the usual lateness
/// of a wake-up causes no drift. tokio's intervals allow as much.
const DELAY_TOLERANCE: Duration = Duration::from_millis(5);

/// What a fixed-rate task does about runs whose time passed while it could not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissedRuns {
    /// Makes up every run, one after another, taking turns with other due tasks.
    #[default]
    Burst,
    /// Runs once, drops the rest, and returns to the original grid.
    Skip,
    /// Runs once, and starts a new grid from the start of that run. So does any run that is over
    /// 5 ms late, which keeps runs at least a period less 5 ms apart.
    Delay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pace {
    FixedRate,
    FixedDelay,
}

/// The timetable of a periodic task or an [`Interval`](crate::Interval).
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Repeat, Simulation};
/// let mut sim = Simulation::new();
/// let second = Duration::from_secs(1);
/// let repeat = Repeat::fixed_rate(second * 10).initial_delay(second).jitter(second);
/// sim.schedule_repeating(repeat, |_| println!("heartbeat"))?;
/// assert_eq!(sim.advance(second * 25), 3); // within a second after 1, 11 and 21 s
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Repeat {
    pace: Pace,
    period: Duration,
    first: When,
    missed: MissedRuns,
    jitter: Duration,
    continue_after_panic: bool,
    run_after_shutdown: Option<bool>,
}

impl Repeat {
    /// Runs each `period`, counted from the previous deadline, so that it never drifts.
    pub fn fixed_rate(period: Duration) -> Repeat {
        Self::new(Pace::FixedRate, period)
    }

    /// Runs `delay` after the end of the previous run.
    pub fn fixed_delay(delay: Duration) -> Repeat {
        Self::new(Pace::FixedDelay, delay)
    }

    fn new(pace: Pace, period: Duration) -> Self {
        Self {
            pace,
            period,
            first: When::After(period),
            missed: MissedRuns::default(),
            jitter: Duration::ZERO,
            continue_after_panic: false,
            run_after_shutdown: None,
        }
    }

    /// Puts the first run `delay` after the submission, instead of one period.
    pub fn initial_delay(mut self, delay: Duration) -> Self {
        self.first = When::After(delay);
        self
    }

    /// Puts the first run at `first`, instead of one period after the submission.
    pub fn starting_at(mut self, first: Instant) -> Self {
        self.first = When::At(first);
        self
    }

    /// Sets what a fixed-rate task does about missed runs. A fixed delay misses none.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::{MissedRuns, Repeat, Simulation};
    /// let mut sim = Simulation::new();
    /// let repeat = Repeat::fixed_rate(Duration::from_secs(10)).missed_runs(MissedRuns::Skip);
    /// let task = sim.schedule_repeating(repeat, |_| ())?;
    /// sim.stall(Duration::from_secs(35));
    /// assert_eq!(sim.advance(Duration::ZERO), 1);
    /// assert_eq!(task.remaining(), Some(Duration::from_secs(5)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn missed_runs(mut self, policy: MissedRuns) -> Self {
        self.missed = policy;
        self
    }

    /// Delays each run by a fresh random time of at most `up_to`. The grid does not move.
    pub fn jitter(mut self, up_to: Duration) -> Self {
        self.jitter = up_to;
        self
    }

    /// Sets whether the task goes on after a run panics. By default it ends.
    pub fn continue_after_panic(mut self, on: bool) -> Self {
        self.continue_after_panic = on;
        self
    }

    /// Sets whether the task goes on after [`shutdown`](crate::Handle::shutdown), in place of the
    /// builder's [`run_periodic_after_shutdown`](crate::Builder::run_periodic_after_shutdown).
    ///
    /// So a retry can finish in a drain that stops the heartbeats. Termination waits for it, but
    /// `shutdown_now` and drops still cancel it. An interval ignores this setting.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::{ops::ControlFlow, time::Duration};
    /// # use tourbillon::{Repeat, Simulation};
    /// let mut sim = Simulation::new();
    /// let attempts = Repeat::fixed_delay(Duration::from_secs(1)).run_after_shutdown(true);
    /// let retry = sim.schedule_loop(attempts, |run| match run.index() {
    ///     2 => ControlFlow::Break("connected"),
    ///     _ => ControlFlow::Continue(()),
    /// })?;
    /// sim.shutdown();
    /// assert_eq!(sim.block_on(retry)?, "connected");
    /// assert!(sim.is_terminated());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_after_shutdown(mut self, keep: bool) -> Self {
        self.run_after_shutdown = Some(keep);
        self
    }

    /// Applies the builder's setting, unless the task has one of its own.
    pub(crate) fn or_run_after_shutdown(self, default: bool) -> Self {
        self.run_after_shutdown(self.run_after_shutdown.unwrap_or(default))
    }

    pub(crate) fn period(&self) -> Duration {
        self.period
    }

    pub(crate) fn first(&self) -> When {
        self.first
    }

    pub(crate) fn has_zero_period(&self) -> bool {
        self.period.is_zero()
    }

    pub(crate) fn has_jitter(&self) -> bool {
        !self.jitter.is_zero()
    }
}

/// When one run was due, and when it began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) deadline: Nanos,
    pub(crate) started: Nanos,
}

/// Tells a periodic task or a [`Timer`](crate::Timer) about its current run, and lets it choose the next.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::{Repeat, Simulation};
/// let mut sim = Simulation::new();
/// let second = Duration::from_secs(1);
/// sim.schedule_repeating(Repeat::fixed_delay(second), move |run| {
///     run.next_in(second * (2 << run.index().min(5))); // back off, up to 64 s
/// })?;
/// assert_eq!(sim.advance(second * 15), 4); // at 1, 3, 7 and 15 s
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct RunContext {
    origin: Origin,
    run: Run,
    index: u64,
    skipped: u64,
    next: Option<When>,
}

impl RunContext {
    #[inline]
    pub(crate) fn new(origin: Origin, run: Run) -> Self {
        Self {
            origin,
            run,
            index: 0,
            skipped: 0,
            next: None,
        }
    }

    pub(crate) fn set_index(&mut self, index: u64) {
        self.index = index;
    }

    /// The next deadline that the run asked for, if it did.
    pub(crate) fn chosen_next(&self, ended: Nanos) -> Option<Nanos> {
        self.next.map(|next| next.deadline(self.origin, ended))
    }

    /// How many runs came before this one.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// When this run was due, jitter included.
    pub fn deadline(&self) -> Instant {
        self.origin.instant(self.run.deadline)
    }

    /// How long after its deadline this run began.
    pub fn lateness(&self) -> Duration {
        self.run.started.since(self.run.deadline)
    }

    /// How many points of the grid were dropped between the previous run's and this one's.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Puts the next run `delay` after the end of this one, and starts a new grid there.
    pub fn next_in(&mut self, delay: Duration) {
        self.next = Some(When::After(delay));
    }

    /// Puts the next run at `deadline`, and starts a new grid there.
    pub fn next_at(&mut self, deadline: Instant) {
        self.next = Some(When::At(deadline));
    }
}

/// What is left when the runs that would start too late have been passed over.
#[derive(Clone, Copy)]
pub(crate) struct Shed {
    pub(crate) lost: u64,
    /// The deadline that follows the lost runs. It may be due.
    pub(crate) next: Nanos,
}

impl Shed {
    /// A `Timer` has one run to lose.
    pub(crate) const TIMER: Self = Self {
        lost: 1,
        next: Nanos::UNARMED,
    };
}

/// A [`Repeat`] in progress. Each periodic task has one, so its durations are in nanoseconds.
#[derive(Debug)]
pub(crate) struct Plan {
    period: Delta,
    jitter: Delta,
    /// The coming run's point on the grid.
    point: Nanos,
    /// That point plus its jitter. A run with any other deadline has been rescheduled.
    deadline: Nanos,
    random: Random,
    /// What the coming run's [`RunContext`] shows.
    index: u64,
    skipped: u64,
    pace: Pace,
    pub(crate) missed: MissedRuns,
    pub(crate) continues_after_panic: bool,
    pub(crate) runs_after_shutdown: bool,
}

impl Plan {
    pub(crate) fn new(repeat: Repeat, origin: Origin, now: Nanos, random: Random) -> Self {
        let point = repeat.first.deadline(origin, now);
        let mut plan = Self {
            period: repeat.period.into(),
            jitter: repeat.jitter.into(),
            point,
            deadline: point,
            random,
            index: 0,
            skipped: 0,
            pace: repeat.pace,
            missed: repeat.missed,
            continues_after_panic: repeat.continue_after_panic,
            runs_after_shutdown: repeat.run_after_shutdown == Some(true),
        };
        plan.aim_at(point);
        plan
    }

    pub(crate) fn deadline(&self) -> Nanos {
        self.deadline
    }

    /// Starts a new grid at `run` if that has been rescheduled.
    fn follow(&mut self, run: Run) {
        if run.deadline != self.deadline {
            (self.point, self.deadline, self.skipped) = (run.deadline, run.deadline, 0);
        }
    }

    /// Tells a run about those before it.
    pub(crate) fn describe(&mut self, context: &mut RunContext) {
        self.follow(context.run);
        (context.index, context.skipped) = (self.index, self.skipped);
    }

    /// Moves on from `run`, which ended at `ended`, and returns the next deadline.
    pub(crate) fn advance(&mut self, run: Run, ended: Nanos, chosen: Option<Nanos>) -> Nanos {
        self.follow(run);
        let (point, skipped) = match (chosen, self.pace) {
            (Some(chosen), _) => (chosen, 0),
            (None, Pace::FixedDelay) => (ended + self.period, 0),
            (None, Pace::FixedRate) => self.next_on_grid(run),
        };
        (self.index, self.skipped) = (self.index + 1, skipped);
        self.aim_at(point);
        self.deadline
    }

    /// Moves on from `run`, which is more than `limit` late, to the first run that is not.
    pub(crate) fn shed(&mut self, run: Run, limit: Duration) -> Shed {
        self.follow(run);
        let (period, expiry) = (self.period, run.started.before(limit));
        let missed = (run.started - run.deadline).get() / period.get();
        if self.pace == Pace::FixedRate && self.missed != MissedRuns::Burst && missed > 0 {
            // One run stands for all the missed ones, so the newest deadline says how late it is.
            self.deadline = self.deadline + period * missed;
            self.skipped += missed;
            self.point = match self.missed {
                MissedRuns::Delay => run.started,
                _ => self.point + period * missed,
            };
        }
        let mut lost = 0;
        // It repeats only if jitter leaves it open whether a run is too late.
        while self.deadline < expiry {
            let next = match self.pace {
                Pace::FixedRate => self.point + period,
                Pace::FixedDelay => run.started + period,
            };
            // A burst may have billions of runs to make up that are all too late, so they go together.
            let more = (expiry - (next + self.jitter)).get().div_ceil(period.get());
            self.aim_at(next + period * more);
            lost += 1 + more;
        }
        Shed {
            lost,
            next: self.deadline,
        }
    }

    /// The point that follows `run`, and how many are dropped on the way to it.
    fn next_on_grid(&self, run: Run) -> (Nanos, u64) {
        let period = self.period;
        // From the jittered deadline, so that jitter alone never makes a run count as missed.
        let lateness = run.started - run.deadline;
        let missed = || lateness.get() / period.get();
        match self.missed {
            MissedRuns::Skip if lateness >= period => {
                (self.point + period * (missed() + 1), missed())
            }
            MissedRuns::Delay if lateness >= period || lateness > DELAY_TOLERANCE.into() => {
                (run.started + period, missed())
            }
            _ => (self.point + period, 0),
        }
    }

    /// Puts the coming run at `point`, from which the grid then counts.
    pub(crate) fn aim_at(&mut self, point: Nanos) {
        self.point = point;
        self.deadline = point + self.random.up_to(self.jitter);
    }
}

/// SplitMix64 (Steele, Lea and Flood, 2014). Each seed gives the same draws on every platform.
#[derive(Debug, Default)]
pub(crate) struct Random(u64);

impl Random {
    /// The `nth` of the generators that a seed gives.
    pub(crate) fn stream(seed: u64, nth: u64) -> Self {
        Self(Self(Self(seed).next() ^ nth).next())
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    #[inline]
    pub(crate) fn up_to(&mut self, most: Delta) -> Delta {
        let choices = u128::from(most.get()) + 1;
        Delta::new(((u128::from(self.next()) * choices) >> 64) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change would give every seeded simulation other jitter.
    #[test]
    fn the_generator_gives_the_published_draws_of_splitmix64() {
        let mut random = Random(0);
        let draws = [
            0xe220_a839_7b1d_cdaf,
            0x6e78_9e6a_a1b9_65f4,
            0x06c4_5d18_8009_454f,
        ];
        assert_eq!(draws.map(|_| random.next()), draws);
    }
}
