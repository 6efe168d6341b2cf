//! The operations on a handle as a whole: deriving another, listing its tasks and ending them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tourbillon::{Group, Handle, Limits, TaskStatus, Terminated};

use super::Harness;
use crate::model::{NEVER, ScopeId, Totals};
use crate::script::Setting;
use crate::support::Probe;

/// The real counterpart of one of the model's scopes.
pub struct Watched {
    handle: Handle,
    /// The scheduler has none, and nor has a group that was dropped.
    group: Option<Group>,
    end: Terminated,
    probe: Probe,
    was_born_terminated: bool,
}

impl Watched {
    pub fn new(handle: &Handle, group: Option<Group>) -> Watched {
        let (mut end, probe) = (handle.terminated(), Probe::default());
        Watched {
            handle: handle.clone(),
            group,
            was_born_terminated: probe.poll(&mut end).is_ready(),
            end,
            probe,
        }
    }
}

impl Harness {
    pub(super) fn derive(&mut self, via: usize, setting: Setting) {
        let (parent, profile) = &self.handles[via];
        let handle = match setting {
            Setting::Name(name) => parent.named(name),
            Setting::Tag(tag) => parent.tagged(tag),
            Setting::Priority(priority) => parent.with_priority(priority),
            Setting::MaxLateness(limit) => parent.with_max_lateness(Duration::from_nanos(limit)),
            Setting::Group {
                capacity,
                max_running,
            } => {
                let limits = capacity.map_or(Limits::new(), |n| Limits::new().capacity(n));
                let group =
                    parent.group_with(max_running.map_or(limits, |n| limits.max_running(n)));
                let handle = group.handle();
                self.scopes.push(Watched::new(&handle, Some(group)));
                handle
            }
        };
        let profile = self.model.derive(*profile, setting);
        self.handles.push((handle, profile));
    }

    pub(super) fn shutdown(&mut self, scope: ScopeId) {
        self.scopes[scope].handle.shutdown();
        self.model.shutdown(scope);
    }

    pub(super) fn drop_group(&mut self, scope: ScopeId) {
        if self.scopes[scope].group.take().is_some() {
            self.model.shutdown_now(scope);
        }
    }

    pub(super) fn shutdown_now(&mut self, scope: ScopeId) {
        let waiting = self.model.shutdown_now(scope);
        let unstarted = self.scopes[scope].handle.shutdown_now();
        assert!(unstarted.is_sorted_by_key(|task| task.deadline()));

        let mut returned = Vec::new();
        for task in unstarted {
            let (deadline, label) = (task.deadline(), (task.name(), task.tag()));
            // A closure tells which task it is by running, and some of them panic.
            drop(catch_unwind(AssertUnwindSafe(|| task.run())));
            let id = self.reports.try_recv().unwrap().id;
            let entry = waiting.iter().find(|entry| entry.id == id).unwrap();
            self.assert_same_deadline(Some(deadline), Some(entry.deadline));
            let profile = self.model.tasks[id].profile;
            assert_eq!(label, (profile.name, profile.tag));
            returned.push(id);
        }
        let reachable = waiting.iter().filter(|entry| entry.deadline != NEVER);
        let mut expected = Vec::from_iter(reachable.map(|entry| entry.id));
        expected.retain(|&id| self.model.tasks[id].body.is_one_shot());
        expected.sort_unstable();
        returned.sort_unstable();
        assert_eq!(returned, expected);
    }

    pub(super) fn compare_snapshots(&self, scope: ScopeId) {
        let mut expected = Vec::from_iter(self.model.waiting_in(scope));
        expected.sort_by_key(|entry| (entry.given, entry.id));
        let listed = self.scopes[scope].handle.tasks();
        assert_eq!(listed.len(), expected.len(), "{listed:?}, not {expected:?}");
        for (task, entry) in listed.iter().zip(expected) {
            let profile = self.model.tasks[entry.id].profile;
            assert_eq!(Some(task.id()), self.subjects[entry.id].control.id());
            assert_eq!(
                (task.name(), task.priority(), task.status()),
                (profile.name, profile.priority, TaskStatus::Pending)
            );
            assert_eq!(task.tag(), profile.tag);
            if entry.given != NEVER {
                assert_eq!(self.time(task.deadline()), entry.given);
            }
        }
    }

    pub(super) fn compare_scope(&mut self, scope: ScopeId) {
        let (model, real) = (&self.model, &mut self.scopes[scope]);
        let metrics = real.handle.metrics();
        let totals = Totals {
            completed: metrics.completed,
            panicked: metrics.panicked,
            rejected: metrics.rejected,
            discarded: metrics.discarded,
            caller_ran: metrics.caller_ran,
            expired: metrics.expired,
        };
        assert_eq!(totals, model.scopes[scope].totals, "scope {scope}");
        assert_eq!(
            (metrics.pending, metrics.running),
            (model.pending(scope), 0)
        );
        let (queued, cancelled) = (model.queued(scope), model.cancelled(scope));
        assert!(
            queued.contains(&metrics.queued) && cancelled.contains(&metrics.cancelled),
            "{metrics:?}, not {queued:?} queued and {cancelled:?} cancelled"
        );

        let is_terminated = model.is_terminated(scope);
        assert_eq!(real.handle.is_shutdown(), model.scopes[scope].is_shutdown);
        assert_eq!(real.handle.is_terminated(), is_terminated);
        assert_eq!(
            real.was_born_terminated || real.probe.wakes() > 0,
            is_terminated
        );
        assert_eq!(real.probe.poll(&mut real.end).is_ready(), is_terminated);
    }
}
