//! What it costs to keep, cancel and move timeouts that never fire.

use std::time::{Duration, Instant};
use std::{iter, mem, thread};

use super::timing::{Lap, Race, SETTLE, cost_of_holding, repeat_for};
use super::{FAR, TIMEOUT, random};
use crate::adapters::Schedule;
use crate::alarm::alarm;
use crate::sample::{SWITCHES, Sample, TIME};
use crate::usage::Usage;

/// `window` is the number of timeouts that each thread keeps, and `span` how long it is timed.
#[derive(Clone, Copy)]
pub enum Timeouts {
    Hold {
        timers: usize,
    },
    Churn {
        threads: usize,
        window: usize,
        span: Duration,
    },
    Tail {
        threads: usize,
        window: usize,
        pairs: usize,
    },
    Reset {
        window: usize,
        span: Duration,
    },
    Scale {
        most: usize,
        span: Duration,
    },
    Idle {
        span: Duration,
    },
}

impl Timeouts {
    pub fn run(self, timer: &(impl Schedule + Sync)) -> Option<Sample> {
        match self {
            Self::Churn {
                threads,
                window,
                span,
            } => {
                let race = Race::new(threads);
                Some(race.measure(|| churn(timer, &race, window, span)))
            }
            Self::Tail {
                threads,
                window,
                pairs,
            } => Some(tail(timer, threads, window, pairs)),
            _ => self.run_alone(timer),
        }
    }

    /// Runs the workload on this thread, unless it needs several.
    pub fn run_alone(self, timer: &impl Schedule) -> Option<Sample> {
        let _entered = timer.enter();
        thread::sleep(SETTLE);
        Some(match self {
            Self::Hold { timers } => hold(timer, timers),
            Self::Churn {
                threads: 1,
                window,
                span,
            } => {
                let race = Race::new(1);
                race.score(&[churn(timer, &race, window, span)])
            }
            Self::Reset { window, span } => reset(timer, window, span),
            Self::Scale { most, span } => scale(timer, most, span),
            Self::Idle { span } => idle(timer, span),
            Self::Churn { .. } | Self::Tail { .. } => return None,
        })
    }
}

/// Pending timeouts, visited from the oldest in a circle.
struct Window<H> {
    /// Never dropped: that would cancel some timers, and get in the way of threads still timed.
    handles: mem::ManuallyDrop<Vec<H>>,
    oldest: usize,
}

impl<H> Window<H> {
    fn new(
        timer: &impl Schedule<Handle = H>,
        size: usize,
        delay: impl FnMut() -> Duration,
    ) -> Self {
        let mut window = Self {
            handles: mem::ManuallyDrop::default(),
            oldest: 0,
        };
        window.grow_to(timer, size, delay);
        window
    }

    fn grow_to(
        &mut self,
        timer: &impl Schedule<Handle = H>,
        size: usize,
        mut delay: impl FnMut() -> Duration,
    ) {
        self.handles.rotate_left(mem::take(&mut self.oldest));
        let missing = self.handles.len()..size;
        self.handles
            .extend(missing.map(|_| timer.schedule(delay(), alarm)));
    }

    #[inline]
    fn next_oldest(&mut self) -> &mut H {
        if self.oldest == self.handles.len() {
            self.oldest = 0;
        }
        self.oldest += 1;
        &mut self.handles[self.oldest - 1]
    }
}

fn hold(timer: &impl Schedule, timers: usize) -> Sample {
    cost_of_holding(timers, || {
        _ = Window::new(timer, timers, random::delays(FAR))
    })
}

fn churn(timer: &impl Schedule, race: &Race, window: usize, span: Duration) -> Lap {
    let _entered = timer.enter();
    let mut window = Window::new(timer, window, || TIMEOUT);
    race.repeat_for(span, || timer.replace(window.next_oldest(), TIMEOUT, alarm))
}

fn tail(timer: &(impl Schedule + Sync), threads: usize, window: usize, pairs: usize) -> Sample {
    let race = Race::new(threads);
    let times = race.run(|| {
        let _entered = timer.enter();
        let mut window = Window::new(timer, window, || TIMEOUT);
        // Not zeroes, whose pages would be mapped only during the race.
        let mut times = vec![i64::MAX; pairs / threads];
        race.wait_for_start();
        for time in &mut times {
            let start = Instant::now();
            timer.replace(window.next_oldest(), TIMEOUT, alarm);
            *time = start.elapsed().as_nanos() as i64;
        }
        times
    });
    Sample::distribution(times.concat())
}

fn reset(timer: &impl Schedule, window: usize, span: Duration) -> Sample {
    let mut window = Window::new(timer, window, || TIMEOUT);
    thread::sleep(SETTLE);
    repeat_for(span, || timer.reset(window.next_oldest(), TIMEOUT, alarm))
}

fn scale<T: Schedule>(timer: &T, most: usize, span: Duration) -> Sample {
    let mut delay = random::delays(FAR);
    let mut window = Window::new(timer, 0, &mut delay);
    iter::successors(Some(1000), |pending| Some(pending * 10))
        .take_while(|&pending| pending <= most.min(T::MOST_PENDING))
        .filter_map(|pending| {
            window.grow_to(timer, pending, &mut delay);
            let cost = repeat_for(span, || timer.replace(window.next_oldest(), delay(), alarm));
            Some((format!("pending{pending}"), cost.get(TIME.key)?))
        })
        .collect()
}

fn idle(timer: &impl Schedule, span: Duration) -> Sample {
    let _held = timer.schedule(Duration::from_secs(3600), alarm);
    thread::sleep(SETTLE);
    let usage = Usage::now();
    thread::sleep(span);
    Sample::default().with(SWITCHES, usage.switches_since())
}
