//! Pinning and grace periods, on `crossbeam-epoch` collectors of our own.
//!
//! A collector looks at every one of its threads on each 128th pin, so with one collector idle
//! threads would slow the busy ones. Threads are therefore spread over a list of small collectors,
//! and a [`GracePeriod`] visits them all. That moves the cost to whoever frees memory.
//!
//! A deferred call runs on whichever thread pins next, which may be in the middle of a `schedule`.
//! So ours only raise a flag, and never free anything.

use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::meter;
use super::once_box::OnceBox;
pub(crate) use super::sync::Guard;
use super::sync::{Arc, AtomicBool, Collector, LocalHandle, Update, fence, scaled, thread_local};

/// Looking at this many threads on each 128th pin adds under a nanosecond to a pin.
const THREADS_PER_COLLECTOR: usize = scaled(16, 1);
/// The epoch must advance twice before a deferred call runs, and each flush advances it once.
const FLUSHES: usize = 3;
/// A collector takes a few microseconds to visit.
const COLLECTORS_PER_POLL: usize = 4;

struct Node {
    collector: Collector,
    /// How many threads use the collector. It orders nothing.
    threads: std::sync::Arc<AtomicUsize>,
    next: OnceBox<Node>,
}

#[cfg(not(tourbillon_loom))]
static FIRST: OnceBox<Node> = OnceBox::empty();
#[cfg(tourbillon_loom)]
loom::lazy_static!(static ref FIRST: OnceBox<Node> = OnceBox::default(););

/// A thread's membership of one collector.
struct Participant {
    handle: LocalHandle,
    threads: std::sync::Arc<AtomicUsize>,
}

impl Participant {
    /// Joins the first collector that has room. The list is as long as the most threads ever needed.
    #[cold]
    fn join() -> Self {
        let new_node = || {
            Box::new(Node {
                collector: Collector::new(),
                threads: Default::default(),
                next: OnceBox::default(),
            })
        };
        let one_more = |threads| (threads < THREADS_PER_COLLECTOR).then_some(threads + 1);
        let mut node = FIRST.get_or_init(new_node);
        while (node.threads.update_if(Relaxed, Relaxed, one_more)).is_err() {
            node = node.next.get_or_init(new_node);
        }
        Self {
            handle: node.collector.register(),
            threads: node.threads.clone(),
        }
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.threads.fetch_sub(1, Relaxed);
    }
}

/// Holds up every grace period that begins from now on, until the guard is dropped.
#[inline]
pub(crate) fn pin() -> Guard {
    thread_local! {
        static PARTICIPANT: Participant = Participant::join();
    }
    let pin = |participant: &Participant| participant.handle.pin();
    // The destructor of another thread-local may call in after this one's has run.
    (PARTICIPANT.try_with(pin)).unwrap_or_else(|_| pin(&Participant::join()))
}

/// How far a grace period has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grace {
    /// There are more collectors to visit.
    Unfinished,
    /// A thread has stayed pinned, as a rule because it was preempted.
    HeldUp,
    Over,
}

/// Ends once every thread that was pinned when it began has unpinned.
pub(crate) struct GracePeriod {
    /// The collector that is being waited for.
    node: Option<&'static Node>,
    /// Raised by a call that has been deferred on that collector.
    expired: Option<Arc<AtomicBool>>,
}

impl GracePeriod {
    pub(crate) fn begin() -> Self {
        // With the fence in a pin: this finds that thread's collector, or the thread finds that
        // the memory has been unlinked.
        fence(SeqCst);
        Self {
            node: FIRST.get(),
            expired: None,
        }
    }

    /// Does a bounded amount of work towards the end, and never waits.
    pub(crate) fn poll(&mut self) -> Grace {
        for _ in 0..COLLECTORS_PER_POLL {
            let Some(node) = self.node else { break };
            meter::count(THREADS_PER_COLLECTOR);
            let handle = node.collector.register();
            let expired = self.expired.get_or_insert_with(|| {
                let flag = Arc::new(AtomicBool::new(false));
                let (raise, guard) = (flag.clone(), handle.pin());
                // Release, with the load below: what the pinned threads did is over.
                guard.defer(move || raise.store(true, Release));
                guard.flush();
                flag
            });
            let flush_and_look = || {
                handle.pin().flush();
                // Acquire: see the deferred store.
                expired.load(Acquire)
            };
            if !iter::repeat_with(flush_and_look).take(FLUSHES).any(|is| is) {
                return Grace::HeldUp;
            }
            (self.node, self.expired) = (node.next.get(), None);
        }
        self.node.map_or(Grace::Over, |_| Grace::Unfinished)
    }
}

/// Lets a model wait for a grace period with no wheel around it, whose fences would hide these.
#[cfg(tourbillon_loom)]
pub mod model {
    use super::{Grace, GracePeriod};

    /// Pins this thread until the result is dropped.
    pub fn pin() -> impl Sized {
        super::pin()
    }

    /// Begins a grace period. The result polls it, and returns whether it is over.
    pub fn grace_period() -> impl FnMut() -> bool + Send {
        let mut grace = GracePeriod::begin();
        move || grace.poll() == Grace::Over
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn many_threads_share_out_among_collectors_and_a_pin_in_the_last_holds_up_a_grace_period() {
        const THREADS: usize = 10 * THREADS_PER_COLLECTOR;
        let _turn = meter::take_turn();
        let idle = Vec::from_iter((0..THREADS).map(|_| Participant::join()));
        let nodes = iter::successors(FIRST.get(), |node| node.next.get());
        let sizes = Vec::from_iter(nodes.map(|node| node.threads.load(Relaxed)));
        assert!(sizes.len() >= 10 && sizes.iter().all(|&size| size <= THREADS_PER_COLLECTOR));

        let barrier = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _pinned = pin();
                barrier.wait();
                barrier.wait();
            });
            barrier.wait();
            let mut grace = GracePeriod::begin();
            let ended_early = (0..100).any(|_| grace.poll() == Grace::Over);
            barrier.wait();
            assert!(!ended_early);
            while grace.poll() != Grace::Over {}
        });
        drop(idle);
    }
}
