//! The derived handles and the groups that a load submits through.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use fastrand::Rng;
use tourbillon::{Group, Handle, Limits, Priority};

use super::limits::Steps;
use super::shape::{Ending, Shape, Via, one_of};

pub struct Handles {
    plain: Handle,
    priorities: &'static [Priority],
    prioritised: Vec<Handle>,
    /// By their limits on lateness.
    impatient: BTreeMap<Duration, Handle>,
    capacity: usize,
    limits: Limits,
    inner_limits: Limits,
    /// Derived from the shared group, by their priorities and limits on lateness.
    tenants: BTreeMap<(Priority, Duration), Handle>,
    shared: Group,
    /// The shared group before this one, if that was shut down gently.
    draining: Option<Group>,
}

pub fn limits_of(capacity: usize, max_running: Option<usize>) -> Limits {
    let limits = Limits::new().capacity(capacity);
    max_running.map_or(limits, |runs| limits.max_running(runs))
}

impl Handles {
    pub fn new(plain: &Handle, shape: &Shape, capacity: usize) -> Handles {
        let priorities: &[_] = match shape.has_heartbeat {
            true => &[Priority::Low, Priority::Normal],
            false => &[Priority::Low, Priority::Normal, Priority::High],
        };
        let limits = limits_of(capacity, shape.max_running);
        Handles {
            plain: plain.clone(),
            priorities,
            prioritised: Vec::from_iter(priorities.iter().map(|&own| plain.with_priority(own))),
            impatient: BTreeMap::new(),
            capacity,
            limits,
            inner_limits: limits_of(1, shape.inner_max_running),
            tenants: BTreeMap::new(),
            shared: plain.group_with(limits),
            draining: None,
        }
    }

    /// Also gives the group that was made for the task, if one was.
    pub fn pick(&mut self, via: Via, rng: &mut Rng, steps: &mut Steps) -> (Handle, Option<Group>) {
        let handle = match via {
            Via::Plain => &self.plain,
            Via::AnyPriority => &self.prioritised[rng.usize(..self.priorities.len())],
            Via::MaxLateness(limit) => {
                (self.impatient.entry(limit)).or_insert_with(|| self.plain.with_max_lateness(limit))
            }
            Via::SharedGroup => &*self.shared,
            Via::Tenant(limit) => {
                let priority = one_of(rng, self.priorities);
                (self.tenants.entry((priority, limit)))
                    .or_insert_with(|| self.shared.with_priority(priority).with_max_lateness(limit))
            }
            Via::Subgroup => {
                let group = steps.take("group", || self.shared.group_with(self.inner_limits));
                return (group.handle(), Some(group));
            }
        };
        (handle.clone(), None)
    }

    pub fn is_shared_full(&self) -> bool {
        self.capacity < usize::MAX && self.shared.metrics().pending == self.capacity
    }

    /// Replaces the shared group, and returns the most tasks that this may have cancelled.
    pub fn end_group(&mut self, ending: Ending) -> usize {
        let old = mem::replace(&mut self.shared, self.plain.group_with(self.limits));
        self.tenants.clear();
        let draining = self.draining.take();
        let pending = (draining.iter().chain([&old]))
            .map(|group| group.metrics().pending)
            .sum();
        match ending {
            Ending::Shutdown => self.draining.insert(old).shutdown(),
            Ending::ShutdownNow => drop(old.shutdown_now()),
            Ending::Drop => drop(old),
        }
        pending
    }
}
