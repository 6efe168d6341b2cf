//! What a derived handle says about the tasks that are submitted through it.

use std::fmt;
use std::time::Duration;

use crate::clock::Delta;
use crate::queue::Priority;
use crate::scope::Scope;
use crate::task::Owner;
use crate::util::sync::Arc;

/// The part of a profile that hooks and snapshots show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) name: Option<&'static str>,
    pub(crate) priority: Priority,
    /// As bytes, which need no padding, so that a handle's profile fits in one cache line.
    tag: Option<[u8; 8]>,
}

impl Label {
    pub(super) const PLAIN: Self = Self {
        name: None,
        priority: Priority::Normal,
        tag: None,
    };

    pub(crate) fn tag(&self) -> Option<u64> {
        self.tag.map(u64::from_ne_bytes)
    }

    pub(crate) fn set_tag(&mut self, tag: u64) {
        self.tag = Some(tag.to_ne_bytes());
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Label")
            .field("name", &self.name)
            .field("priority", &self.priority)
            .field("tag", &self.tag())
            .finish()
    }
}

/// All the tasks of one handle share it, so it adds nothing to any of them.
pub(crate) struct Profile<O: Owner> {
    pub(crate) label: Label,
    /// Not an `Option`, which would take the profile past its cache line.
    max_lateness: Delta,
    pub(crate) group: Option<Arc<Scope<O>>>,
    /// Only for async timers that go on keeping virtual time after their scope has shut down.
    pub(crate) outlives_shutdown: bool,
}

impl<O: Owner> Profile<O> {
    pub(crate) const PLAIN: Self = Self {
        label: Label::PLAIN,
        max_lateness: Delta::FOREVER,
        group: None,
        outlives_shutdown: false,
    };

    /// What an async timer has once it has outlived its scope.
    pub(crate) fn after_shutdown(&self) -> Self {
        Self {
            label: self.label,
            outlives_shutdown: true,
            ..Self::PLAIN
        }
    }

    #[inline]
    pub(crate) fn max_lateness(&self) -> Option<Duration> {
        (self.max_lateness < Delta::FOREVER).then(|| self.max_lateness.into())
    }

    pub(crate) fn set_max_lateness(&mut self, limit: Duration) {
        self.max_lateness = limit.into();
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.label == Label::PLAIN
            && !self.outlives_shutdown
            && self.max_lateness == Delta::FOREVER
            && self.group.is_none()
    }
}

impl<O: Owner> Clone for Profile<O> {
    fn clone(&self) -> Self {
        let group = self.group.clone();
        Self { group, ..*self }
    }
}
