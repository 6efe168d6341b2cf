//! The line of those who wait for capacity, and the permits that they get.

use super::{Model, Profile, ScopeId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    InLine,
    /// It holds a unit of capacity, whether or not it has been polled since.
    Served,
    ShutDown,
}

/// A `Reserve` that has been polled, or the `Permit` that it gave.
#[derive(Debug)]
pub struct Claim {
    pub profile: Profile,
    pub wait: Wait,
}

impl Model {
    pub(super) fn reserved(&self, scope: ScopeId) -> usize {
        let served = self
            .claims
            .iter()
            .filter(|claim| claim.wait == Wait::Served);
        (served.filter(|claim| self.is_within(claim.profile.scope, scope))).count()
    }

    pub fn reserve(&mut self, profile: Profile) {
        let wait = Wait::InLine;
        self.claims.push(Claim { profile, wait });
        self.serve_line();
    }

    /// Gives room to each waiter that fits, in order, and ends the waits in closed scopes.
    pub fn serve_line(&mut self) {
        for at in 0..self.claims.len() {
            let Claim { profile, wait } = self.claims[at];
            if wait == Wait::InLine && self.scopes[profile.scope].is_shutdown {
                self.claims[at].wait = Wait::ShutDown;
            } else if wait == Wait::InLine && self.first_full(profile.scope).is_none() {
                self.claims[at].wait = Wait::Served;
            }
        }
    }
}
