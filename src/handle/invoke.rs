//! Runs several closures, and waits for all of them or for the first to succeed.

use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::time::{Duration, Instant};

use super::{CancelGuard, Handle};
use crate::clock::When;
use crate::engine::{SubmitMode, Threads};
use crate::error::{InvokeAnyError, JoinError};

/// A limit in real time.
#[derive(Clone, Copy)]
struct Limit(Option<Instant>);

impl Limit {
    fn new(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |limit| {
            limit.saturating_duration_since(Instant::now())
        })
    }
}

/// Reports that the task at this index has ended.
struct Report(usize, mpsc::Sender<usize>);

impl Wake for Report {
    fn wake(self: Arc<Self>) {
        // The caller may have returned already.
        let _ = self.1.send(self.0);
    }
}

impl Handle {
    /// Runs every closure, and returns their results in the order given.
    ///
    /// At `timeout`, in real time, it cancels those that have not ended and reports them as
    /// cancelled, without waiting for the ones that are running. A [`Driver`](crate::Driver) and a
    /// [`Simulation`](crate::Simulation) run the closures on the caller, one after another.
    ///
    /// It blocks. A task that calls it keeps its own worker meanwhile, so the closures need another.
    ///
    /// # Errors
    ///
    /// A closure's entry is an error if it panicked, was cancelled or was
    /// [rejected](JoinError::reject_reason).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::new(2)?;
    /// let results = pool.invoke_all((1..=3).map(|n| move || n * n), None);
    /// let squares: Vec<u32> = results.into_iter().collect::<Result<_, _>>()?;
    /// assert_eq!(squares, [1, 4, 9]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn invoke_all<F, T>(
        &self,
        tasks: impl IntoIterator<Item = F>,
        timeout: Option<Duration>,
    ) -> Vec<Result<T, JoinError>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let limit = Limit::new(timeout);
        let invoked = Vec::from_iter(tasks.into_iter().map(|f| self.invoke(f, limit)));
        if !invoked
            .iter()
            .flatten()
            .all(|task| task.wait_timeout(limit.left()))
        {
            // From the last, so that a task which stops when asked does not let the next one start.
            invoked
                .iter()
                .flatten()
                .rev()
                .for_each(|task| _ = task.cancel());
        }
        let result = |task: CancelGuard<T>| task.into_inner().take_result();
        let results = invoked
            .into_iter()
            .map(|task| result(task?).ok_or_else(JoinError::cancelled)?);
        results.collect()
    }

    /// Runs the closures until one succeeds, returns its value, and cancels the rest.
    ///
    /// It does not wait for closures that are still running. A [`Driver`](crate::Driver) and a
    /// [`Simulation`](crate::Simulation) run them on the caller, one after another.
    ///
    /// It blocks. A task that calls it keeps its own worker meanwhile, so the closures need another.
    ///
    /// # Errors
    ///
    /// [`Empty`](InvokeAnyError::Empty) if there are no closures, and
    /// [`TimedOut`](InvokeAnyError::TimedOut) if none succeeds within `timeout` of real time. If all
    /// fail, the last failure: [`Failed`](InvokeAnyError::Failed) or [`Join`](InvokeAnyError::Join).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Scheduler;
    /// let pool = Scheduler::new(2)?;
    /// let attempts = ["seven", "7", ""].map(|text| move || text.parse::<u32>());
    /// assert_eq!(pool.invoke_any(attempts, None)?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn invoke_any<F, T, E>(
        &self,
        tasks: impl IntoIterator<Item = F>,
        timeout: Option<Duration>,
    ) -> Result<T, InvokeAnyError<E>>
    where
        F: FnOnce() -> Result<T, E> + Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        let limit = Limit::new(timeout);
        let (sender, ended) = mpsc::channel();
        let mut tasks = tasks.into_iter().fuse();
        let (mut invoked, mut outstanding) = (Vec::new(), 0);
        let mut failure = InvokeAnyError::Empty;
        let outcome = loop {
            let index = if let Ok(index) = ended.try_recv() {
                index
            } else if let Some(f) = tasks.next() {
                match self.invoke(f, limit) {
                    Ok(task) => {
                        let report = Report(invoked.len(), sender.clone());
                        task.set_waker(Some(Arc::new(report).into()));
                        invoked.push(Some(task));
                        outstanding += 1;
                    }
                    Err(error) if error.is_cancelled() => break Err(InvokeAnyError::TimedOut),
                    Err(error) => failure = InvokeAnyError::Join(error),
                }
                continue;
            } else if outstanding == 0 {
                break Err(failure);
            } else if self.engine().is_inside_serial_run(self.scopes().group) {
                break Err(InvokeAnyError::TimedOut);
            } else if let Ok(index) = ended.recv_timeout(limit.left()) {
                index
            } else {
                break Err(InvokeAnyError::TimedOut);
            };
            outstanding -= 1;
            let task = invoked[index].take().expect("each task reports once");
            match task.into_inner().join() {
                Ok(Ok(value)) => break Ok(value),
                Ok(Err(error)) => failure = InvokeAnyError::Failed(error),
                Err(error) => failure = InvokeAnyError::Join(error),
            }
        };
        invoked.into_iter().rev().for_each(drop);
        outcome
    }

    /// Submits `f`, or reports it as cancelled if the limit has passed.
    fn invoke<F, T>(&self, f: F, limit: Limit) -> Result<CancelGuard<T>, JoinError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        if limit.left().is_zero() {
            return Err(JoinError::cancelled());
        }
        let mode = match self.engine().settings().threads {
            Threads::Own => SubmitMode::Immediate,
            Threads::Borrowed => SubmitMode::Inline,
        };
        // A `Simulation` is entered for each task that it runs.
        let _entered = (!self.engine().clock().is_real()).then(|| self.enter());
        match self.one_shot(mode, When::NOW, f) {
            Ok(task) => Ok(task.cancel_on_drop()),
            Err(rejected) => Err(JoinError::rejected(rejected.reason())),
        }
    }
}
