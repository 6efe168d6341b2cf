//! The derived handles and the groups that a load submits through.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use fastrand::Rng;
use tourbillon::{Group, Handle, Priority};

use super::limits::Steps;
use super::shape::{Ending, Via};

pub struct Handles {
    plain: Handle,
    prioritised: [Handle; 3],
    /// By their limits on lateness.
    impatient: BTreeMap<Duration, Handle>,
    capacity: usize,
    shared: Group,
    /// The shared group before this one, if that was shut down gently.
    draining: Option<Group>,
}

impl Handles {
    pub fn new(plain: &Handle, capacity: usize) -> Handles {
        let priorities = [Priority::Low, Priority::Normal, Priority::High];
        Handles {
            plain: plain.clone(),
            prioritised: priorities.map(|priority| plain.with_priority(priority)),
            impatient: BTreeMap::new(),
            capacity,
            shared: plain.group_with_capacity(capacity),
            draining: None,
        }
    }

    /// Also gives the group that was made for the task, if one was.
    pub fn pick(&mut self, via: Via, rng: &mut Rng, steps: &mut Steps) -> (Handle, Option<Group>) {
        let handle = match via {
            Via::Plain => &self.plain,
            Via::AnyPriority => &self.prioritised[rng.usize(..3)],
            Via::MaxLateness(limit) => {
                (self.impatient.entry(limit)).or_insert_with(|| self.plain.with_max_lateness(limit))
            }
            Via::SharedGroup => &*self.shared,
            Via::Subgroup => {
                let group = steps.take("group", || self.shared.group_with_capacity(1));
                return (group.handle(), Some(group));
            }
        };
        (handle.clone(), None)
    }

    /// Replaces the shared group, and returns the most tasks that this may have cancelled.
    pub fn end_group(&mut self, ending: Ending) -> usize {
        let old = mem::replace(
            &mut self.shared,
            self.plain.group_with_capacity(self.capacity),
        );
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
