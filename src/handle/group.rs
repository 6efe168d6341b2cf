//! A scheduler within a scheduler, and waiting for either to terminate.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::Handle;
use crate::scope::{Limits, Phase};
use crate::task::WaiterKey;

impl Handle {
    /// Makes a [`Group`] inside this handle's scheduler or group, with this handle's settings.
    ///
    /// After a shutdown it gives a group that has already terminated.
    pub fn group(&self) -> Group {
        self.group_with(Limits::new())
    }

    /// Makes a [`Group`] in which at most `pending` tasks may wait.
    ///
    /// A task must also fit in all that is around the group. A full group rejects with
    /// [`Full`](crate::RejectReason::Full), whatever the scheduler's policy is.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tourbillon::Simulation;
    /// let sim = Simulation::new();
    /// let tenant = sim.group_with_capacity(1);
    /// tenant.execute(|| ())?;
    /// assert!(tenant.execute(|| ()).is_err());
    /// assert!(sim.execute(|| ()).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn group_with_capacity(&self, pending: usize) -> Group {
        self.group_with(Limits::new().capacity(pending))
    }

    /// Makes a [`Group`] with these [`Limits`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::sync::mpsc;
    /// # use tourbillon::{Limits, Scheduler};
    /// let pool = Scheduler::new(4)?;
    /// let serial = pool.group_with(Limits::new().max_running(1));
    /// let (sender, received) = mpsc::channel();
    /// for n in 0..100 {
    ///     let sender = sender.clone();
    ///     serial.execute(move || sender.send(n).unwrap())?;
    /// }
    /// assert!(received.iter().take(100).eq(0..100));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn group_with(&self, limits: Limits) -> Group {
        let handle = self.derive(|profile| {
            profile.group = Some(self.engine().new_group(profile.group.as_ref(), limits));
        });
        Group { handle }
    }

    /// A future that is ready once this handle's scheduler or group
    /// [has terminated](Self::is_terminated).
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tourbillon::Simulation;
    /// let mut sim = Simulation::new();
    /// let group = sim.group();
    /// let last = group.schedule(Duration::from_secs(5), || ())?;
    /// group.shutdown();
    /// sim.block_on(group.terminated());
    /// assert!(last.is_finished());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn terminated(&self) -> Terminated {
        Terminated {
            handle: self.clone(),
            key: None,
        }
    }
}

/// The tasks of one connection, tenant or library, which can be limited, watched and ended together.
///
/// It derefs to a [`Handle`], on which `shutdown`, `metrics`, `tasks` and the like concern only the
/// group and the groups made from it. It has no threads of its own.
///
/// Dropping it refuses new tasks and cancels all that has not started, without waiting. Once it has
/// terminated, none of its closures is running, and all have been dropped or handed back.
///
/// A closure that owns its own `Group` keeps it alive, so give closures a [`handle`](Self::handle).
///
/// A group keeps a list of its tasks under a lock, which submitting and ending one of them take.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use tourbillon::Simulation;
/// let mut sim = Simulation::new();
/// let second = Duration::from_secs(1);
/// let connection = sim.group();
/// connection.schedule_at_fixed_rate(second, second, || println!("ping"))?;
/// assert_eq!(sim.advance(second * 2), 2);
///
/// let closed = connection.handle();
/// drop(connection);
/// assert!(closed.is_terminated() && !sim.is_shutdown());
/// assert_eq!(sim.advance(second * 2), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a group cancels its tasks"]
pub struct Group {
    handle: Handle,
}

impl Group {
    /// A handle to the group, which does not keep it open.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Deref for Group {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.is_terminated() {
            self.engine().shut_down(self.scopes(), Phase::Stopped, None);
        }
    }
}

/// A future that waits for termination, from [`Handle::terminated`].
#[must_use = "futures do nothing unless they are polled"]
pub struct Terminated {
    handle: Handle,
    /// Its place among the waiters, once it has been polled.
    key: Option<WaiterKey>,
}

impl Terminated {
    fn set_waker(&self, key: WaiterKey, waker: Option<Waker>) {
        let waiters = &self.handle.scopes().innermost().termination;
        waiters.set(key, waker, || self.handle.is_terminated());
    }
}

impl Future for Terminated {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if !self.handle.is_terminated() {
            let key = *self.key.get_or_insert_with(WaiterKey::unique);
            self.set_waker(key, Some(cx.waker().clone()));
        }
        match self.handle.is_terminated() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}

impl Drop for Terminated {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.set_waker(key, None);
        }
    }
}

impl fmt::Debug for Terminated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Terminated").field(&self.handle).finish()
    }
}
