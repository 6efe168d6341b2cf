//! Scattered timers in the other ways that a program can use tourbillon.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;
use std::{mem, thread};

use tourbillon::Scheduler;

use super::Scatter;
use super::timing::{SETTLE, sleep_until, spin_for};
use crate::adapters::{Fire, Tourbillon};
use crate::sample::Sample;

#[derive(Clone, Copy)]
pub enum Shape {
    /// Each closure takes this long.
    Slow(Duration),
    /// The handles outlive the tasks.
    Kept,
    OneWorker,
    Async,
    Driver,
    /// The deadlines rise in the order of submission.
    Ordered,
}

impl Shape {
    pub fn run(self, scatter: Scatter) -> Sample {
        match self {
            Self::Slow(job) => slow(&settled(Tourbillon::new()), scatter, job),
            Self::Kept => kept(&settled(Tourbillon::new()), scatter),
            Self::OneWorker => scatter.run(&settled(Tourbillon::with_one_worker())),
            Self::Async => sleeps(&settled(Tourbillon::new()), scatter),
            Self::Driver => driven(scatter),
            Self::Ordered => ordered(&settled(Tourbillon::new()), scatter),
        }
    }
}

fn settled(timer: Tourbillon) -> Tourbillon {
    thread::sleep(SETTLE);
    timer
}

fn slow(timer: &impl Fire, scatter: Scatter, job: Duration) -> Sample {
    scatter.measure(|deadline, stamp| {
        timer.run_at(deadline, move || {
            stamp.record();
            spin_for(job);
        });
    })
}

fn kept(timer: &Tourbillon, scatter: Scatter) -> Sample {
    let mut handles = mem::ManuallyDrop::new(Vec::with_capacity(scatter.timers));
    scatter.measure(|deadline, stamp| {
        let task = timer.handle().schedule_at(deadline, || stamp.record());
        handles.push(task.expect("the scheduler has room"));
    })
}

fn sleeps(timer: &Tourbillon, scatter: Scatter) -> Sample {
    let mut sleeps = mem::ManuallyDrop::new(Vec::with_capacity(scatter.timers));
    scatter.measure(|deadline, stamp| {
        let mut sleep = timer.handle().sleep_until(deadline);
        let poll = Pin::new(&mut sleep).poll(&mut Context::from_waker(&stamp.waker()));
        if poll.is_ready() {
            stamp.record();
        }
        sleeps.push(sleep);
    })
}

fn driven(scatter: Scatter) -> Sample {
    let mut driver = Scheduler::builder()
        .build_driver(|| ())
        .expect("the defaults are valid");
    let handle = driver.handle();
    scatter.measure_with(
        scatter.delays(),
        |deadline, stamp| {
            handle
                .schedule_at(deadline, || stamp.record())
                .expect("the driver has room");
        },
        |_| {
            let mut left = scatter.timers;
            while left > 0 {
                sleep_until(driver.next_wake().expect("timers are waiting"));
                left -= driver.run_due(left);
            }
        },
    )
}

fn ordered(timer: &impl Fire, scatter: Scatter) -> Sample {
    let mut delays = Vec::from_iter(scatter.delays());
    delays.sort_unstable();
    scatter.measure_with(
        delays.iter().copied(),
        |deadline, stamp| timer.run_at(deadline, || stamp.record()),
        sleep_until,
    )
}
