//! What an async timeout costs when the work that it guards finishes first.

use std::pin::pin;
use std::time::Duration;

use super::TIMEOUT;
use super::timing::Race;
use crate::adapters::Sleep;
use crate::alarm::poll_once;
use crate::sample::Sample;

pub fn sleep(timer: &impl Sleep, threads: usize, span: Duration) -> Sample {
    let _entered = timer.enter();
    // With an earlier deadline pending, as in a busy server, no timer has to wake its driver.
    let earlier = pin!(timer.sleep(TIMEOUT - Duration::from_secs(1)));
    poll_once(earlier);

    let race = Race::new(threads);
    race.measure(|| {
        let _entered = timer.enter();
        race.repeat_for(span, || poll_once(pin!(timer.sleep(TIMEOUT))))
    })
}
