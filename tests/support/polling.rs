//! Polling by hand, so that a test sees every wake-up and every copy of a waker.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use tourbillon::{Handle, Simulation, Sleep};

use super::{HOUR, NANOSECOND};

/// Polls with a waker that does nothing.
pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// An async timer that waits for `deadline` with a waker that calls `on_wake`.
///
/// It starts far away, because a sleep that is already due never enters the wheel.
#[track_caller]
pub fn sleep_calling(
    handle: &Handle,
    deadline: Instant,
    on_wake: impl Fn() + Send + Sync + 'static,
) -> Sleep {
    struct Call<F>(F);

    impl<F: Fn()> Wake for Call<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    let (mut sleep, waker) = (handle.sleep(HOUR), Waker::from(Arc::new(Call(on_wake))));
    let polled = Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker));
    assert!(polled.is_pending());
    sleep.reset(deadline);
    sleep
}

#[derive(Default)]
struct WakeCount(AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// Stands in for an executor's task.
#[derive(Default)]
pub struct Probe(Arc<WakeCount>);

impl Probe {
    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    pub fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&self.waker()))
    }

    /// A probe that has polled `future` once and is now waiting for it.
    #[track_caller]
    pub fn waiting_on<F: Future + Unpin>(future: &mut F) -> Probe {
        let probe = Probe::default();
        assert!(probe.poll(future).is_pending());
        probe
    }

    /// The output of a future that must have finished, and must have said so by waking this probe.
    #[track_caller]
    pub fn woken_with<F: Future + Unpin>(&self, future: &mut F) -> F::Output {
        assert!(self.wakes() > 0, "never woken");
        let Poll::Ready(output) = self.poll(future) else {
            panic!("woken, but still pending");
        };
        output
    }

    /// Advances to `deadline`, and checks that one wake-up comes on that very nanosecond.
    #[track_caller]
    pub fn expect_wake_at(&self, sim: &mut Simulation, deadline: Instant) {
        let before = self.wakes();
        sim.advance_to(deadline - NANOSECOND);
        assert_eq!(self.wakes(), before, "woken early");
        sim.advance_to(deadline);
        assert_eq!(self.wakes(), before + 1, "not woken once at the deadline");
    }

    pub fn wakes(&self) -> usize {
        self.0.0.load(Ordering::SeqCst)
    }

    pub fn live_wakers(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
