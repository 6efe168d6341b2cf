//! Queues that one thread owns. Each entry holds a `u64` in place of a task, and nothing runs.

use std::cell::RefCell;
use std::ptr;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use nexus_timer::{TimerHandle, Wheel};
use tokio::runtime::Runtime;
use tokio_util::time::{DelayQueue, delay_queue};

use super::{Enter, Expire, Schedule, WORKERS, runtime};

const VALUE: u64 = 1;

/// This crate's `DelayQueue`.
#[derive(Default)]
pub struct OwnQueue(RefCell<tourbillon::DelayQueue<u64>>);

impl Enter for OwnQueue {}

impl Schedule for OwnQueue {
    type Handle = tourbillon::DelayKey;

    #[inline]
    fn schedule(&self, delay: Duration, _: impl FnOnce()) -> Self::Handle {
        self.0.borrow_mut().insert(VALUE, delay)
    }

    #[inline]
    fn cancel(&self, handle: Self::Handle) {
        assert_eq!(self.0.borrow_mut().remove(handle), Some(VALUE));
    }
}

impl Expire for tourbillon::DelayQueue<u64> {
    fn insert_at(&mut self, value: u64, deadline: Instant) {
        self.insert_at(value, deadline);
    }

    #[inline]
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<u64> {
        self.poll_expired(cx).map(|expired| expired.value)
    }
}

/// nexus-timer's hierarchical wheel, which has no atomics.
pub struct Nexus(RefCell<Wheel<u64>>);

impl Nexus {
    pub fn new() -> Self {
        // The entries by which it grows, as in its own examples.
        const CHUNK: usize = 4096;
        Self(RefCell::new(Wheel::unbounded(CHUNK, Instant::now())))
    }
}

impl Enter for Nexus {}

impl Schedule for Nexus {
    type Handle = TimerHandle<u64>;

    #[inline]
    fn schedule(&self, delay: Duration, _: impl FnOnce()) -> Self::Handle {
        self.0.borrow_mut().schedule(Instant::now() + delay, VALUE)
    }

    #[inline]
    fn cancel(&self, handle: Self::Handle) {
        assert_eq!(self.0.borrow_mut().cancel(handle), Some(VALUE));
    }

    #[inline]
    fn reset(&self, handle: &mut Self::Handle, delay: Duration, _: impl FnOnce()) {
        let (mut wheel, deadline) = (self.0.borrow_mut(), Instant::now() + delay);
        // `reschedule` takes the handle by value, and an `Option` would double its size.
        // SAFETY: the copy that is read is consumed, and the original is overwritten unused. After
        // a panic in between the original is at most dropped, and dropping a handle frees nothing.
        unsafe { ptr::write(handle, wheel.reschedule(ptr::read(handle), deadline)) }
    }
}

/// tokio-util's `DelayQueue`, which keeps one `Sleep` of a runtime set to its first deadline.
pub struct TokioUtil {
    queue: RefCell<DelayQueue<u64>>,
    runtime: Runtime,
}

impl TokioUtil {
    pub fn new() -> Self {
        Self {
            queue: RefCell::default(),
            runtime: runtime(WORKERS, |_| ()),
        }
    }
}

impl Enter for TokioUtil {
    fn enter(&self) -> impl Sized {
        self.runtime.enter()
    }
}

impl Schedule for TokioUtil {
    type Handle = delay_queue::Key;

    #[inline]
    fn schedule(&self, delay: Duration, _: impl FnOnce()) -> Self::Handle {
        self.queue.borrow_mut().insert(VALUE, delay)
    }

    #[inline]
    fn cancel(&self, handle: Self::Handle) {
        assert_eq!(self.queue.borrow_mut().remove(&handle).into_inner(), VALUE);
    }

    #[inline]
    fn reset(&self, handle: &mut Self::Handle, delay: Duration, _: impl FnOnce()) {
        self.queue.borrow_mut().reset(handle, delay);
    }
}

impl Expire for DelayQueue<u64> {
    fn insert_at(&mut self, value: u64, deadline: Instant) {
        self.insert_at(value, deadline.into());
    }

    #[inline]
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<u64> {
        self.poll_expired(cx)
            .map(|expired| expired.expect("the queue is not empty").into_inner())
    }
}
