//! Waiting for capacity: the engine's side of `Reserve` and `Permit`.

use std::task::{Poll, Waker};

use super::waitlist::{Number, Served, Status};
use super::{Engine, Scopes, ShardRef};
use crate::error::RejectReason;
use crate::util::shard::Shard;

/// A wait for one unit of capacity.
#[derive(Debug, Default)]
pub(crate) struct Waiting(Option<Number>);

impl Waiting {
    /// Joins the line if it is not in it. Once served, the caller holds a unit of the returned shard.
    pub(crate) fn poll(
        &mut self,
        shard_ref: &ShardRef,
        waker: &Waker,
    ) -> Poll<Result<Shard, RejectReason>> {
        let (engine, scopes) = (&*shard_ref.engine, shard_ref.scopes());
        let number = self.0.unwrap_or_else(|| {
            // The waker comes below, so that a waiter who is served at once is not woken as well.
            let group = shard_ref.profile.group.clone();
            let (number, served) = engine.waitlist.join(scopes, group, Waker::noop().clone());
            self.0 = Some(number);
            engine.finish_serving(served);
            number
        });
        let outcome = match engine.waitlist.poll(number, waker.clone()) {
            Status::Waiting(_replaced) => return Poll::Pending,
            Status::Granted(shard) if !scopes.is_shutdown() => Ok(shard),
            Status::Granted(shard) => {
                shard_ref.return_reserved(shard);
                Err(RejectReason::Shutdown)
            }
            Status::ShutDown => Err(RejectReason::Shutdown),
        };
        self.0 = None;
        Poll::Ready(outcome)
    }

    /// Leaves the line, and passes on a unit that had been granted.
    pub(crate) fn give_up(&mut self, shard_ref: &ShardRef) {
        let leave = |number| shard_ref.engine.waitlist.leave(shard_ref.scopes(), number);
        if let Some(Status::Granted(shard)) = self.0.take().and_then(leave) {
            shard_ref.return_reserved(shard);
        }
    }
}

impl ShardRef {
    /// Returns a unit of capacity that no task has used.
    pub(crate) fn return_reserved(&self, shard: Shard) {
        (self.scopes()).for_each(|scope| scope.counts.return_unit(shard));
        self.engine.offer_room(self.scopes());
    }
}

impl Engine {
    /// Called after capacity has come back in `scopes`, by a `SeqCst` write or before a fence.
    #[inline]
    pub(super) fn offer_room(&self, scopes: Scopes<'_>) {
        if self.waitlist.is_waited_on() {
            self.serve_waiters(scopes);
        }
    }

    #[cold]
    fn serve_waiters(&self, scopes: Scopes<'_>) {
        self.finish_serving(self.waitlist.serve(scopes));
    }

    fn finish_serving(&self, served: Served) {
        (served.wakers.into_iter()).for_each(|waker| self.callback(|| waker.wake()));
    }
}
