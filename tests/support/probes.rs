//! Closures and values that record what happens to them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tourbillon::Handle;

/// Counts the runs and the drops of the closures that it makes.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    runs: Arc<AtomicUsize>,
    drops: Arc<AtomicUsize>,
}

impl Tally {
    pub fn token(&self) -> Token {
        Token(self.clone())
    }

    pub fn task(&self) -> impl FnMut() + Send + use<> {
        let token = self.token();
        move || {
            token.count_run();
        }
    }

    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub fn drops(&self) -> usize {
        self.drops.load(SeqCst)
    }

    pub fn runs_and_drops(&self) -> (usize, usize) {
        (self.runs(), self.drops())
    }
}

/// A value whose drop its [`Tally`] counts.
#[derive(Debug)]
pub struct Token(Tally);

impl Token {
    /// Counts a run, and gives the number of runs so far.
    pub fn count_run(&self) -> usize {
        self.0.runs.fetch_add(1, SeqCst) + 1
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.drops.fetch_add(1, SeqCst);
    }
}

/// A list that tasks append to.
#[derive(Clone)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Log(Arc::default())
    }
}

impl<T: Clone + Send + 'static> Log<T> {
    /// A log, and a clone of it to move into a closure.
    pub fn pair() -> (Self, Self) {
        let log = Log::default();
        (log.clone(), log)
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    /// A task that appends `entry` each time it runs.
    pub fn task(&self, entry: T) -> impl FnMut() + Send + use<T> {
        let log = self.clone();
        move || log.push(entry.clone())
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// The times at which tasks ran, on their scheduler's clock and counted from its own creation.
#[derive(Clone)]
pub struct Timeline {
    clock: Handle,
    start: Instant,
    marks: Log<Duration>,
}

impl Timeline {
    pub fn new(clock: &Handle) -> Timeline {
        Timeline {
            clock: clock.clone(),
            start: clock.now(),
            marks: Log::default(),
        }
    }

    pub fn mark(&self) {
        self.marks.push(self.clock.now() - self.start);
    }

    pub fn task(&self) -> impl FnMut() + Send + use<> {
        let timeline = self.clone();
        move || timeline.mark()
    }

    pub fn take(&self) -> Vec<Duration> {
        self.marks.take()
    }
}

/// A one-shot whose result is the time at which it ran.
pub fn read_clock(clock: &Handle) -> impl FnOnce() -> Instant + Send + use<> {
    let clock = clock.clone();
    move || clock.now()
}

/// Calls its closure when dropped.
pub struct OnDrop<F: FnOnce()>(Option<F>);

pub fn on_drop<F: FnOnce()>(action: F) -> OnDrop<F> {
    OnDrop(Some(action))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}

/// A task that does nothing but own `value`.
pub fn holding<T: Send>(value: T) -> impl FnMut() + Send {
    move || {
        let _held = &value;
    }
}
