//! What the steps that no timer can avoid cost on this machine.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::timing::{nanos_after, repeat_for};
use crate::sample::Sample;

const WAIT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Floor {
    Clock,
    Allocation,
    Cas,
    Wait,
    #[cfg(target_os = "linux")]
    ExactWait,
}

impl Floor {
    pub fn run(self, span: Duration) -> Sample {
        match self {
            Self::Clock => repeat_for(span, || {
                black_box(Instant::now());
            }),
            Self::Allocation => repeat_for(span, || {
                black_box(Box::new(MaybeUninit::<[u64; 8]>::uninit()));
            }),
            Self::Cas => compare_and_swap(span),
            Self::Wait => overshoot(span),
            #[cfg(target_os = "linux")]
            Self::ExactWait => {
                rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN))
                    .expect("a thread may set its own timer slack");
                overshoot(span)
            }
        }
    }
}

fn compare_and_swap(span: Duration) -> Sample {
    let word = AtomicU64::new(0);
    let word = black_box(&word);
    let mut value = 0;
    repeat_for(span, || {
        let swapped = word.compare_exchange(value, value + 1, Ordering::AcqRel, Ordering::Acquire);
        value += u64::from(swapped.is_ok());
    })
}

fn overshoot(span: Duration) -> Sample {
    let waits = (0..span.div_duration_f64(WAIT) as usize).map(|_| {
        let deadline = Instant::now() + WAIT;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            thread::park_timeout(left);
        }
        nanos_after(deadline, Instant::now())
    });
    Sample::distribution(waits.collect())
}
