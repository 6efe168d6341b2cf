//! Handles that say more about the tasks that are submitted through them.

use std::time::Duration;

use super::Handle;
use crate::engine::Profile;
use crate::queue::Priority;

impl Handle {
    /// A handle whose tasks have this name, for the hooks and for [`tasks`](Self::tasks).
    ///
    /// Like the other derived handles, it is to the same scheduler or group, and keeps this one's
    /// other settings. Making it allocates, so make it once and keep it. It adds nothing to a task.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let sim = Simulation::new();
    /// let flushes = sim.named("flush");
    /// flushes.schedule(Duration::from_secs(1), || ())?;
    /// assert_eq!(sim.tasks()[0].name(), Some("flush"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn named(&self, name: &'static str) -> Handle {
        self.derive(|profile| profile.label.name = Some(name))
    }

    /// A handle whose tasks carry this number, such as a tenant's id. The hooks,
    /// [`tasks`](Self::tasks) and [`shutdown_now`](Self::shutdown_now) show it.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Simulation;
    /// let sim = Simulation::new();
    /// let tenant = sim.tagged(42).group();
    /// tenant.execute(|| ())?;
    /// assert_eq!(sim.shutdown_now()[0].tag(), Some(42));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn tagged(&self, tag: u64) -> Handle {
        self.derive(|profile| profile.label.set_tag(tag))
    }

    /// A handle whose tasks have this priority.
    ///
    /// A free worker takes the highest priority among the tasks in the workers' queue. Nothing is
    /// preempted, so a `High` task waits for a worker unless there are
    /// [`high_priority_workers`](crate::Builder::high_priority_workers), and `Low` ones can starve.
    /// No lower work delays the release of a `High` task or async timer, which have their own wheel.
    ///
    /// # Panics
    ///
    /// If this is the first `High` handle, and there is no memory to
    /// [preallocate](crate::Builder::preallocate) for that wheel.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::{Priority, Simulation};
    /// let mut sim = Simulation::new();
    /// let bulk = sim.submit(|| ())?;
    /// let urgent = sim.with_priority(Priority::High).submit(|| ())?;
    /// sim.step();
    /// assert!(urgent.is_finished() && !bulk.is_finished());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn with_priority(&self, priority: Priority) -> Handle {
        self.derive(|profile| profile.label.priority = priority)
    }

    /// A handle whose runs do not start if that would be more than `limit` after their deadline.
    ///
    /// A one-shot then ends as cancelled and [expired](crate::JoinError::is_expired). A
    /// [`Timer`](crate::Timer) loses that run. Async timers have no limit.
    ///
    /// A periodic task loses just the runs that are too late, and goes straight on to the first that
    /// is not. Under [`Skip`](crate::MissedRuns::Skip) and [`Delay`](crate::MissedRuns::Delay) the
    /// newest missed deadline decides, and the older ones count as skipped.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let quote = sim.with_max_lateness(Duration::from_secs(1)).submit(|| 42)?;
    /// sim.stall(Duration::from_secs(2));
    /// assert!(sim.block_on(quote).unwrap_err().is_expired());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn with_max_lateness(&self, limit: Duration) -> Handle {
        self.derive(|profile| profile.set_max_lateness(limit))
    }

    pub(super) fn derive(&self, change: impl FnOnce(&mut Profile)) -> Handle {
        let mut profile = self.shard_ref().profile.clone();
        change(&mut profile);
        Self::new(self.engine(), profile)
    }
}
