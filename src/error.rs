//! The errors of the public API.

use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::{any::Any, fmt, io};

use crate::util::unwind::Payload;

/// The most workers of either kind that a scheduler may have.
pub(crate) const MAX_WORKERS: usize = 4096;

/// Why a scheduler refused a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectReason {
    /// The scheduler or the [group](crate::Group) has been shut down or dropped.
    Shutdown,
    /// The scheduler or the group is at its [capacity](crate::Builder::capacity).
    Full,
    /// A periodic task was given a period of zero.
    ZeroPeriod,
    /// No worker is alive, and none could be started. Tasks that are already due wait about a second
    /// for one, and are then cancelled for this reason. A [`Timer`](crate::Timer) waits on.
    NoWorker,
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Shutdown => "the scheduler is shut down",
            Self::Full => "the scheduler is full",
            Self::ZeroPeriod => "the period is zero",
            Self::NoWorker => "no worker is alive and none could be started",
        })
    }
}

impl Error for RejectReason {}

impl From<RejectReason> for io::Error {
    fn from(reason: RejectReason) -> Self {
        let kind = match reason {
            RejectReason::ZeroPeriod => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, reason)
    }
}

/// A closure that a scheduler refused, and the reason.
///
/// # Examples
///
/// ```
/// # use tourbillon::{RejectReason, Simulation};
/// let sim = Simulation::new();
/// sim.shutdown();
/// let rejected = sim.submit(|| 42).unwrap_err();
/// assert_eq!(rejected.reason(), RejectReason::Shutdown);
/// assert_eq!(rejected.into_inner()(), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Rejected<F> {
    reason: RejectReason,
    /// Never locked: it makes the error `Sync` when the closure is only `Send`.
    closure: Mutex<F>,
}

impl<F> Rejected<F> {
    pub(crate) fn new(reason: RejectReason, closure: F) -> Self {
        Self {
            reason,
            closure: Mutex::new(closure),
        }
    }

    /// Why the closure was refused.
    pub fn reason(&self) -> RejectReason {
        self.reason
    }

    /// Gives the closure back. It has not been called.
    pub fn into_inner(self) -> F {
        (self.closure.into_inner()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl<F> fmt::Debug for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}

impl<F> fmt::Display for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task rejected: {}", self.reason)
    }
}

impl<F> Error for Rejected<F> {}

impl<F> From<Rejected<F>> for RejectReason {
    fn from(rejected: Rejected<F>) -> Self {
        rejected.reason
    }
}

impl<F> From<Rejected<F>> for io::Error {
    fn from(rejected: Rejected<F>) -> Self {
        rejected.reason.into()
    }
}

/// Why a task gave no result.
///
/// # Examples
///
/// ```
/// # use tourbillon::Scheduler;
/// let pool = Scheduler::new(1)?;
/// let error = pool.submit(|| panic!("out of range"))?.join().unwrap_err();
/// assert!(error.is_panic());
/// assert_eq!(error.try_into_panic()?.downcast_ref(), Some(&"out of range"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct JoinError(Failure);

enum Failure {
    Cancelled,
    /// It was accepted, and cancelled when it came due because no worker could be started.
    Abandoned,
    Expired,
    Rejected(RejectReason),
    /// The lock makes the error `Sync`.
    Panicked(Mutex<Payload>),
}

impl JoinError {
    pub(crate) fn cancelled() -> Self {
        Self(Failure::Cancelled)
    }

    pub(crate) fn abandoned() -> Self {
        Self(Failure::Abandoned)
    }

    pub(crate) fn expired() -> Self {
        Self(Failure::Expired)
    }

    pub(crate) fn rejected(reason: RejectReason) -> Self {
        Self(Failure::Rejected(reason))
    }

    pub(crate) fn panicked(payload: Payload) -> Self {
        Self(Failure::Panicked(Mutex::new(payload)))
    }

    /// Whether the task was cancelled: by a call, a shutdown, a policy or a timeout.
    pub fn is_cancelled(&self) -> bool {
        matches!(
            self.0,
            Failure::Cancelled | Failure::Abandoned | Failure::Expired
        )
    }

    /// Whether the task was cancelled because it would have started later than
    /// [`with_max_lateness`](crate::Handle::with_max_lateness) allows.
    pub fn is_expired(&self) -> bool {
        matches!(self.0, Failure::Expired)
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0, Failure::Panicked(_))
    }

    /// Why the scheduler refused a closure of [`invoke_all`](crate::Handle::invoke_all) or
    /// [`invoke_any`](crate::Handle::invoke_any).
    ///
    /// It is also [`NoWorker`](RejectReason::NoWorker) for a task that was cancelled when it came
    /// due, because no worker could be started.
    pub fn reject_reason(&self) -> Option<RejectReason> {
        match self.0 {
            Failure::Rejected(reason) => Some(reason),
            Failure::Abandoned => Some(RejectReason::NoWorker),
            Failure::Cancelled | Failure::Expired | Failure::Panicked(_) => None,
        }
    }

    /// The value that the task panicked with, for [`std::panic::resume_unwind`].
    ///
    /// # Errors
    ///
    /// The error itself, if the task did not panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JoinError> {
        match self.0 {
            Failure::Panicked(payload) => {
                let payload = payload.into_inner().unwrap_or_else(PoisonError::into_inner);
                Ok(payload.into_inner())
            }
            other => Err(Self(other)),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Failure::Cancelled => f.write_str("task cancelled"),
            Failure::Abandoned => write!(f, "task cancelled: {}", RejectReason::NoWorker),
            Failure::Expired => f.write_str("task cancelled: it would have started too late"),
            Failure::Rejected(reason) => write!(f, "task rejected: {reason}"),
            Failure::Panicked(payload) => {
                let payload = payload.lock().unwrap_or_else(PoisonError::into_inner);
                match payload.message() {
                    Some(message) => write!(f, "task panicked: {message}"),
                    None => f.write_str("task panicked"),
                }
            }
        }
    }
}

impl Error for JoinError {}

/// Why a [`Timeout`](crate::Timeout) gave up on its future.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimeoutError {
    /// The deadline came first.
    Elapsed,
    /// The scheduler can no longer keep the deadline.
    Rejected(RejectReason),
}

impl fmt::Display for TimeoutError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elapsed => f.write_str("the time limit has elapsed"),
            Self::Rejected(reason) => write!(f, "timeout rejected: {reason}"),
        }
    }
}

impl Error for TimeoutError {}

impl From<TimeoutError> for io::Error {
    fn from(error: TimeoutError) -> Self {
        match error {
            TimeoutError::Elapsed => Self::new(io::ErrorKind::TimedOut, error),
            TimeoutError::Rejected(reason) => reason.into(),
        }
    }
}

/// Why [`invoke_any`](crate::Handle::invoke_any) has no success to return.
#[derive(Debug)]
#[non_exhaustive]
pub enum InvokeAnyError<E> {
    /// It was given no closures.
    Empty,
    /// None succeeded within the timeout.
    TimedOut,
    /// All failed, and the last one returned this error.
    Failed(E),
    /// All failed, and the last one panicked, was cancelled or was rejected.
    Join(JoinError),
}

impl<E: fmt::Display> fmt::Display for InvokeAnyError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("there are no tasks to invoke"),
            Self::TimedOut => f.write_str("timed out before any task succeeded"),
            Self::Failed(error) => write!(f, "every task failed; the last: {error}"),
            Self::Join(error) => write!(f, "every task failed; the last: {error}"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> Error for InvokeAnyError<E> {}

/// Why a scheduler could not be built or resized.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConfigError {
    /// The number of workers is zero.
    ZeroWorkers,
    /// The number of workers, given here, is above 4096.
    TooManyWorkers(usize),
    /// The capacity is zero.
    ZeroCapacity,
    /// The thread name holds a NUL byte.
    NulInThreadName,
    /// A thread could not be started.
    Spawn(io::Error),
    /// There is no memory to [preallocate](crate::Builder::preallocate) this many tasks.
    OutOfMemory(usize),
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ZeroWorkers => f.write_str("the number of workers is zero"),
            Self::TooManyWorkers(count) => {
                let most = MAX_WORKERS;
                write!(f, "{count} workers are more than the limit of {most}")
            }
            Self::ZeroCapacity => f.write_str("the capacity is zero"),
            Self::NulInThreadName => f.write_str("the thread name holds a NUL byte"),
            Self::Spawn(error) => write!(f, "a thread could not be started: {error}"),
            Self::OutOfMemory(tasks) => {
                write!(f, "there is no memory to preallocate {tasks} tasks")
            }
        }
    }
}

impl Error for ConfigError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Spawn(error) => Some(error),
            _ => None,
        }
    }
}

impl From<ConfigError> for io::Error {
    fn from(error: ConfigError) -> Self {
        let kind = match &error {
            ConfigError::Spawn(cause) => cause.kind(),
            ConfigError::OutOfMemory(_) => io::ErrorKind::OutOfMemory,
            _ => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}
