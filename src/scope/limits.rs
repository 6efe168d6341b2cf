//! How much of its scheduler a group may take.

/// The limits of a [`Group`](crate::Group), for [`group_with`](crate::Handle::group_with). They cover
/// its subgroups too.
///
/// # Examples
///
/// ```
/// # use tourbillon::{Limits, Scheduler};
/// let pool = Scheduler::new(4)?;
/// let tenant = pool.group_with(Limits::new().capacity(1000).max_running(2));
/// assert_eq!(tenant.submit(|| 42)?.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Limits {
    pub(crate) capacity: usize,
    pub(crate) max_running: Option<usize>,
}

impl Limits {
    /// Limits nothing.
    pub fn new() -> Self {
        Self {
            capacity: usize::MAX,
            max_running: None,
        }
    }

    /// Lets at most `pending` tasks wait, as in
    /// [`group_with_capacity`](crate::Handle::group_with_capacity).
    pub fn capacity(self, pending: usize) -> Self {
        Self {
            capacity: pending,
            ..self
        }
    }

    /// Lets at most `runs` runs be in progress at once. The other tasks that are due wait without
    /// holding a worker, and get their turn by priority and then in the order in which they came due.
    ///
    /// With 1 the group is a serial executor: each run sees what the last wrote. Inside such a run, a
    /// wait for another of the group's tasks could never end, so `join` panics.
    ///
    /// A group whose turn has come goes to the end of the workers' queue. In the same way, a subgroup
    /// with a limit of its own takes turns with the rest of this group. Async timers are not limited.
    ///
    /// # Panics
    ///
    /// If `runs` is zero.
    #[track_caller]
    pub fn max_running(self, runs: usize) -> Self {
        assert!(
            runs > 0,
            "max_running must be at least 1: no task could ever run"
        );
        Self {
            max_running: Some(runs),
            ..self
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
