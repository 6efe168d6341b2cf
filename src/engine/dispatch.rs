//! Moves due tasks from the wheel to the workers' queue, and from there to whoever runs them.
//!
//! Every host does the same two things. It calls [`Engine::poll`] when a wheel's next poll is
//! due, and [`Engine::step`] for each piece of work.
//!
//! Whoever puts an entry anywhere reads the phase afterwards, and a shutdown stores the phase before
//! it looks through the wheel and the queue. So one of the two applies the shutdown to the task.

use std::sync::atomic::Ordering::SeqCst;

use super::context::is_reserved_worker;
use super::shed::expiry_of;
use super::turns::gate_for;
use super::{Engine, Entry, Item, Lane, Other, Runner, ShardRef, TaskRef, Threads, profile_of};
use crate::clock::Nanos;
use crate::queue::{LaneId, Priority, Sweep, Tier};
use crate::scope::{Event, Phase};
use crate::util::sync::fence;
use crate::util::unwind::Payload;
use crate::wheel::{Locking, Notify, Polled, Poller, Slice, Timers};

/// How many deferred tasks one poll moves on. It is as many as a large slice releases.
const DEFERRED_PER_POLL: usize = 256;

/// What a host is prepared to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Anything,
    /// The tasks and async timers of [`Tier::Urgent`].
    Urgent,
    /// Only the async timers that no task stands before.
    LeadingWakers,
    /// Every async timer, even those that are behind a task.
    AllWakers,
    /// Only what was due by this time, which a virtual clock has passed.
    DueBy(Nanos),
}

/// What one step came to.
pub(crate) enum Step {
    Ran,
    /// A task ran and panicked, on a `Simulation` that has no `on_panic`.
    Panicking(Payload),
    /// A one-shot would have started too late.
    Expired,
    /// So would every due run of a periodic task or a `Timer`, which had been queued since this time.
    LostRun(Nanos),
    Woke,
    /// Nothing was run, but there may be something at the next step.
    Again,
    /// A task is next, and none is wanted.
    Unwanted,
    Idle,
}

impl Engine {
    /// When a tier's wheel has to be polled.
    #[inline]
    pub(crate) fn next_poll_of(&self, tier: Tier) -> Nanos {
        self.timers(tier).map_or(Nanos::NEVER, Timers::next_poll)
    }

    /// When either wheel has to be polled.
    #[inline]
    pub(crate) fn next_poll(&self) -> Nanos {
        (self.next_poll_of(Tier::Urgent)).min(self.next_poll_of(Tier::Ordinary))
    }

    /// A guess at when a tier will need a poll after the one at `next`. It may be too late.
    pub(crate) fn following_poll(&self, tier: Tier, next: Nanos) -> Nanos {
        (self.timers(tier)).map_or(Nanos::NEVER, |timers| match timers.next_poll() {
            own if own > next => own,
            _ => timers.following_poll(next),
        })
    }

    #[inline]
    pub(crate) fn has_work(&self, lane: LaneId) -> bool {
        self.queue.get(lane).is_some_and(|lane| !lane.is_empty())
    }

    /// The most urgent first.
    #[inline]
    pub(crate) fn lanes_with_work(&self, tiers: &[Tier]) -> impl Iterator<Item = LaneId> {
        let is_used =
            |id| self.settings.threads == Threads::Borrowed || !matches!(id, LaneId::Deferred(_));
        (tiers.iter())
            .flat_map(|&tier| tier.lanes().iter().zip(self.queue.tier(tier)))
            .filter_map(move |(&id, lane)| (is_used(id) && !lane.is_empty()).then_some(id))
    }

    #[inline]
    pub(crate) fn has_work_in(&self, tiers: &[Tier]) -> bool {
        self.lanes_with_work(tiers).next().is_some()
    }

    pub(crate) fn has_any_task(&self) -> bool {
        self.lanes_with_work(&Tier::ALL).any(LaneId::needs_worker)
    }

    /// Lends `f` a tier's wheel, and then tells the host if the next poll has become earlier.
    pub(super) fn with_poller<R>(
        &self,
        tier: Tier,
        locking: Locking,
        now: Nanos,
        f: impl FnOnce(&mut Poller<'_, ShardRef>) -> R,
    ) -> Option<R> {
        let (timers, mut notify) = (self.timers(tier)?, Notify::Nobody);
        let result = f(&mut timers.lock(locking, now, &mut notify)?);
        // The wheel's new plan knows nothing of the lanes.
        if self.lane_to_sweep(tier).is_some() {
            notify = notify.or(timers.poll_for_chore());
        }
        self.notify(notify);
        Some(result)
    }

    fn lane_to_sweep(&self, tier: Tier) -> Option<&Lane> {
        (self.queue.tier(tier).iter()).find(|lane| lane.wants_sweep() == Sweep::Wanted)
    }

    /// Moves a slice of what is due at `now` to the workers' queue, and does some chores. It runs none
    /// of a user's code, and leaves it to the caller to [announce](Self::announce_all) the work.
    ///
    /// Returns `None` if it gave up on the lock, or the tier is not in use.
    pub(crate) fn poll(
        &self,
        tier: Tier,
        now: Nanos,
        slice: Slice,
        locking: Locking,
    ) -> Option<Polled> {
        self.lane_to_sweep(tier).inspect(|lane| lane.sweep());
        self.with_poller(tier, locking, now, |poller| {
            self.release(tier, poller, now, slice)
        })
    }

    pub(super) fn release(
        &self,
        tier: Tier,
        poller: &mut Poller<'_, ShardRef>,
        now: Nanos,
        slice: Slice,
    ) -> Polled {
        let mut budget = DEFERRED_PER_POLL;
        let polled = poller.poll(slice, |entry, since| {
            let priority = profile_of(&entry).label.priority;
            let lane = match entry.kind().needs_worker {
                true if self.undefer(priority, since, now, &mut budget) => LaneId::Tasks(priority),
                true => return Err(entry),
                false => LaneId::Wakers(tier),
            };
            self.push(entry, lane, since, now)
        });
        for &priority in tier.priorities() {
            self.undefer(priority, polled.frontier, now, &mut budget);
        }
        polled
    }

    /// For a host without threads.
    fn is_poll_due(&self, tier: Tier, now: Nanos) -> bool {
        let is_deferred = |&priority: &Priority| self.has_work(LaneId::Deferred(priority));
        self.next_poll_of(tier) <= now || tier.priorities().iter().any(is_deferred)
    }

    /// Polls if that is due, for a host without threads. Returns the [`Polled::frontier`].
    pub(crate) fn poll_if_due(&self, tier: Tier, now: Nanos, slice: Slice) -> Nanos {
        let poll = || self.poll(tier, now, slice, Locking::Wait);
        let polled = self.is_poll_due(tier, now).then(poll).flatten();
        polled.map_or(now.next(), |polled| polled.frontier)
    }

    /// Moves all that is due on a virtual clock to the workers' queue, and returns the time.
    pub(crate) fn catch_up(&self) -> Nanos {
        loop {
            let now = self.clock.now();
            let Some(tier) = (Tier::ALL.into_iter()).find(|&tier| self.is_poll_due(tier, now))
            else {
                return now;
            };
            self.poll(tier, now, Slice::LARGE, Locking::Wait);
        }
    }

    /// Moves on the deferred tasks that were submitted before `time`. Returns whether that is done.
    #[inline]
    fn undefer(&self, priority: Priority, time: Nanos, now: Nanos, budget: &mut usize) -> bool {
        self.settings.threads == Threads::Own
            || !self.has_work(LaneId::Deferred(priority))
            || self.undefer_some(priority, time, now, budget)
    }

    #[cold]
    fn undefer_some(
        &self,
        priority: Priority,
        time: Nanos,
        now: Nanos,
        budget: &mut usize,
    ) -> bool {
        let lane = self.queue.lane(LaneId::Deferred(priority));
        // The lock keeps the lane from looking empty, and so the next submission behind these.
        let mut locked = lane.lock();
        while let Some(since) = locked
            .front()
            .map(|item| item.since)
            .filter(|&at| at < time)
        {
            let Some(left) = budget.checked_sub(1) else {
                return false;
            };
            *budget = left;
            let entry = locked.pop().and_then(|item| self.redeem(lane, item).ok());
            let push = |entry| self.push(entry, LaneId::Tasks(priority), since, now).err();
            if let Some(changed) = entry.and_then(push) {
                // The poll that this is part of will find it.
                let task = TaskRef::clone(&changed);
                let _ = self.timers_of(&task).reinsert(changed, &task);
            }
        }
        true
    }

    /// Repacks and frees in proportion to what has been inserted since the last call.
    pub(crate) fn pay_for_growth(&self) {
        for tier in Tier::ALL {
            let now = self.clock.now();
            self.with_poller(tier, Locking::Wait, now, |poller| poller.pay_for_growth());
        }
    }

    /// Puts an entry at the end of a lane, or hands it back if its task is not due at `now`.
    #[inline(always)]
    fn push(&self, entry: Entry, lane: LaneId, since: Nanos, now: Nanos) -> Result<(), Entry> {
        self.count_queueing(&entry, lane, Event::Queued);
        let (expiry, gate) = (expiry_of(&entry), gate_for(&entry, lane));
        let gate = gate.map(|(gate, priority)| (gate.clone(), priority));
        let ticket = lane.new_ticket();
        let task = (entry.into_queued(ticket, now))
            .inspect_err(|entry| self.count_queueing(entry, lane, Event::Dequeued))?;
        // Each arm makes the item where it is needed. To copy one that was just written stalls the core.
        let item = move || Item::task(task, ticket, since);
        match gate {
            Some((gate, priority)) => self.push_at_gate(&gate, priority, item()),
            None => self.queue.lane(lane).push(item()),
        }
        expiry.inspect(|&expiry| self.plan_to_shed(expiry));
        Ok(())
    }

    /// The entry of an item that has left `lane`.
    #[inline]
    pub(super) fn redeem(&self, lane: &Lane, item: Item) -> Result<Entry, Other> {
        let id = item.lane();
        let entry = lane.redeem(item).inspect_err(|other| {
            if let Other::Entered(gate, _) | Other::Wasted(gate) = other {
                self.count_turn(gate, Event::Queued);
            }
        })?;
        self.count_queueing(&entry, id, Event::Dequeued);
        Ok(entry)
    }

    /// As a rule only groups keep this count, since the scheduler's is the length of its lanes.
    #[inline(always)]
    pub(super) fn count_queueing(&self, task: &TaskRef, lane: LaneId, event: Event) {
        if profile_of(task).group.is_some() {
            self.count_queueing_in_groups(task, lane, event);
        }
    }

    #[inline(never)]
    fn count_queueing_in_groups(&self, task: &TaskRef, lane: LaneId, event: Event) {
        if lane.needs_worker() {
            (self.scopes_of(task).groups()).for_each(|group| group.counts.count(event));
        }
        if gate_for(task, lane).is_some() {
            self.root.counts.count(event);
        }
    }

    /// Puts a task that is due already at the end of the workers' queue. The caller then applies any
    /// shutdown to it, unless it is a one-shot that nobody can move or has in a group.
    #[inline]
    pub(super) fn enqueue(&self, entry: Entry, now: Nanos) {
        let priority = profile_of(&entry).label.priority;
        let lane = match self.settings.threads {
            Threads::Own if priority != Priority::High && is_reserved_worker() => {
                return self.enqueue_through_wheel(entry);
            }
            Threads::Own => LaneId::Tasks(priority),
            Threads::Borrowed => self.lane_in_order(priority, now),
        };
        let is_gated = gate_for(&entry, lane).is_some();
        if let Err(changed) = self.push(entry, lane, now, now) {
            return self.notify(self.reinsert(changed));
        }
        // It has brought no turn, and the gate has fenced.
        if is_gated && !self.has_work(lane) {
            return;
        }
        self.announce(lane);
        // A host that is not being run sweeps nothing, and the lane must not grow for ever.
        if self.queue.lane(lane).wants_sweep() == Sweep::Wanted {
            self.queue.lane(lane).sweep();
        }
    }

    /// A push to a shared lane can spin behind another, which a reserved worker must not.
    #[cold]
    fn enqueue_through_wheel(&self, entry: Entry) {
        let notify = self.reinsert(entry);
        self.notify(notify.or(self.timers.poll_for_chore()));
    }

    /// A host without threads may have been away while deadlines passed, and those tasks go first. So
    /// this releases a slice of them, and if that is not all, has the new task wait for the rest.
    #[inline(never)]
    fn lane_in_order(&self, priority: Priority, now: Nanos) -> LaneId {
        let tier = Tier::of(priority);
        let is_behind = self.next_poll_of(tier) <= now && {
            let polled = self.poll(tier, now, Slice::LARGE, Locking::GiveUp);
            polled.is_none_or(|polled| polled.frontier <= now)
        };
        match is_behind || self.has_work(LaneId::Deferred(priority)) {
            true => LaneId::Deferred(priority),
            false => LaneId::Tasks(priority),
        }
    }

    #[inline]
    pub(super) fn announce(&self, lane: LaneId) {
        // With the fences of a host that goes to sleep and of a shutdown: they find the item, or the
        // loads after this fence find that they will not.
        fence(SeqCst);
        self.host.work_queued(self, lane);
        if self.queue.is_closed() {
            self.discard_queued();
        }
    }

    /// Tells the host of whatever is queued, after a poll by a thread that is not the host's.
    pub(super) fn announce_all(&self) {
        (self.lanes_with_work(&Tier::ALL)).for_each(|lane| self.announce(lane));
    }

    /// Takes the next piece of work, and does it. `before_run` is called before any of a user's code.
    #[inline]
    pub(crate) fn step(
        &self,
        runner: &mut Runner,
        now: Nanos,
        wanted: Wanted,
        before_run: impl FnOnce(),
    ) -> Step {
        let id = match self.next_lane(wanted, runner.busy_lane) {
            Ok(id) => id,
            Err(nothing) => return nothing,
        };
        let lane = self.queue.lane(id);
        // With one runner the order is promised, so it must not pass an item that is being looked at.
        let item = match (wanted, self.host.workers()) {
            (Wanted::DueBy(end), _) => lane.pop_before(end.next()),
            (_, 0 | 1) => lane.lock().pop(),
            _ => lane.pop(),
        };
        runner.note_pop(item.as_ref().map(|_| id));
        let claimed = item.and_then(|item| match (item.since, self.claim(lane, item), wanted) {
            (since, Ok(entry), _) => Some((since, entry)),
            (_, Err(Other::Entered(gate, turn)), Wanted::DueBy(end)) => {
                self.take_turn(gate, turn, Some(end.next()))
            }
            (_, Err(Other::Entered(gate, turn)), _) => self.take_turn(gate, turn, None),
            (_, Err(_), _) => None,
        });
        let Some((since, entry)) = claimed else {
            return Step::Again;
        };
        before_run();
        self.run(runner, entry, since, now)
    }

    /// The entry that a popped item stands for, if any.
    #[inline]
    pub(super) fn claim(&self, lane: &Lane, item: Item) -> Result<Entry, Other> {
        // Two arms in place of `other => return other`, whose copy of a value just written stalls the core.
        let task = match self.redeem(lane, item) {
            Err(Other::Dead(task)) if task.take_old_place() => task,
            Err(other) => return Err(other),
            Ok(entry) => return Ok(entry),
        };
        // The task was moved later while it was queued, and is due again.
        let (entry, notify) = self.dequeue(&task).ok_or(Other::Dead(task))?;
        self.notify(notify);
        Ok(entry)
    }

    /// The lane whose first item is next, or else what the step comes to. `busy` is taken to have work.
    #[inline]
    fn next_lane(&self, wanted: Wanted, busy: Option<LaneId>) -> Result<LaneId, Step> {
        let is_urgent_in_use = !self.queue.tier(Tier::Urgent).is_empty();
        match is_urgent_in_use.then(|| self.next_lane_of(Tier::Urgent, wanted, busy)) {
            None | Some(Err(Step::Idle)) if wanted != Wanted::Urgent => {
                self.next_lane_of(Tier::Ordinary, wanted, busy)
            }
            urgent => urgent.unwrap_or(Err(Step::Idle)),
        }
    }

    #[inline(always)]
    fn next_lane_of(
        &self,
        tier: Tier,
        wanted: Wanted,
        busy: Option<LaneId>,
    ) -> Result<LaneId, Step> {
        let priorities = match wanted {
            Wanted::AllWakers => &[],
            _ => tier.priorities(),
        };
        let has_work = |lane| match wanted {
            Wanted::DueBy(end) => self.queue.lane(lane).has_any_before(end.next()),
            _ => busy == Some(lane) || self.has_work(lane),
        };
        let is_borrowed = self.settings.threads == Threads::Borrowed;
        // A loop, since `find_map` is not inlined here, and then no lane's place is a constant.
        let mut tasks = None;
        for &priority in priorities {
            tasks = tasks.or_else(|| Some(LaneId::Tasks(priority)).filter(|&lane| has_work(lane)));
            let deferred = Some(LaneId::Deferred(priority));
            tasks = tasks.or_else(|| deferred.filter(|&lane| is_borrowed && has_work(lane)));
        }
        // A host without threads keeps async timers and tasks in the order of time.
        let since = |lane| self.queue.lane(lane).lock().front().map(|item| item.since);
        let wakers = LaneId::Wakers(tier);
        let goes_before = |tasks| !is_borrowed || since(wakers) <= since(tasks);
        if has_work(wakers) && tasks.is_none_or(goes_before) {
            return Ok(wakers);
        }
        match tasks {
            // A loop that another thread is stopping leaves the tasks to be handed back.
            Some(_) if self.phase() >= Phase::Stopped => Err(Step::Unwanted),
            Some(LaneId::Deferred(_)) => Err(Step::Again),
            Some(_) if wanted == Wanted::LeadingWakers => Err(Step::Unwanted),
            Some(lane) => Ok(lane),
            None => Err(Step::Idle),
        }
    }
}
