//! What it costs to give each connection a group with its own timers.

use std::hint::black_box;
use std::time::Duration;
use std::{array, iter, mem};

use tourbillon::{Group, Handle, Timer};

use super::TIMEOUT;
use super::timing::{cost_of_holding, repeat_for};
use crate::alarm::alarm;
use crate::sample::Sample;

#[derive(Clone, Copy)]
pub enum Groups {
    Hold { groups: usize },
    Churn { span: Duration },
}

impl Groups {
    pub fn run(self, handle: &Handle) -> Sample {
        let open = || Connection::open(handle);
        match self {
            Self::Hold { groups } => cost_of_holding(groups, || {
                mem::forget(black_box(Vec::from_iter(
                    iter::repeat_with(open).take(groups),
                )));
            }),
            Self::Churn { span } => repeat_for(span, || drop(open())),
        }
    }
}

/// The group is dropped first, so it has armed timers to cancel.
struct Connection {
    _group: Group,
    _timers: [Timer; 3],
}

impl Connection {
    fn open(handle: &Handle) -> Self {
        let group = handle.group();
        let timers = array::from_fn(|_| {
            let timer = group.timer(alarm).expect("the group is open and has room");
            assert!(timer.arm(TIMEOUT), "the group is open");
            timer
        });
        Self {
            _group: group,
            _timers: timers,
        }
    }
}
