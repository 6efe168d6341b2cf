//! The timer that hyper asks for.

use std::pin::Pin;
use std::time::{Duration, Instant};

use hyper::rt;

use super::{Sleep, now, sleep, sleep_until};

/// A [`hyper::rt::Timer`] that makes the sleeps of this module. It needs the `hyper` feature.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// use hyper::server::conn::http1;
/// use tourbillon::time::HyperTimer;
///
/// let mut server = http1::Builder::new();
/// server.timer(HyperTimer::default()).header_read_timeout(Duration::from_secs(5));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HyperTimer;

impl rt::Timer for HyperTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(sleep(duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(sleep_until(deadline))
    }

    fn now(&self) -> Instant {
        now()
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>() {
            Some(ours) => ours.get_mut().reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

impl rt::Sleep for Sleep {}
