//! A task's allocation, and the types that make the access rules of [`super`] hold.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cmp::Ordering;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::AfterShutdown;
use super::job::{Job, UnstartedFn};
use super::pages::{self, Source};
use super::stage::{Holds, Stage, Storage};
use super::state::{AfterCancel, AfterStart, Dropper, Ending, Refs, State, Stop};
use super::trailer::{OwnerCell, Trailer};
use super::{Kind, Location, Owner, TaskId, Ticket};
use crate::clock::Nanos;
use crate::repeat::{Plan, RunContext};
use crate::util::meter;
use crate::util::platform::prefetch;
use crate::util::shard::Shard;
use crate::util::sync::{Arc, AtomicU32, Canary, UnsafeCell};
use crate::util::unwind::contain;

/// The part of a task that is the same for every job: 40 bytes.
#[repr(C)]
pub(crate) struct Header<O: 'static> {
    canary: Canary,
    state: State,
    id: IdAndSource,
    vtable: TaggedVtable<O>,
    owner: OwnerCell<O>,
    refs: Refs,
    location: AtomicU32,
}

#[repr(C)]
struct Task<O: 'static, J: Job> {
    header: Header<O>,
    body: UnsafeCell<Storage<J>>,
}

/// A task's body, and what is in it. Whoever makes one has the body, by rule 2 or rule 3.
struct Body<'a, O: 'static> {
    header: NonNull<Header<O>>,
    holds: &'a mut Holds,
}

impl<O: Owner> Body<'_, O> {
    /// # Safety
    ///
    /// The task was made for a `J`.
    #[inline(always)]
    unsafe fn with<J: Job, R>(self, f: impl FnOnce(&mut Stage<'_, J>, TaskId) -> R) -> R {
        // SAFETY: rule 1, and the caller's word for the type.
        let task = unsafe { self.header.cast::<Task<O, J>>().as_ref() };
        task.body.with_mut(move |storage| {
            // SAFETY: rule 2 or 3, by which this `Body` was made.
            let stage = &mut unsafe { Stage::new(&mut *storage, self.holds) };
            f(stage, task.header.id.id())
        })
    }
}

type PlanUser<'a> = &'a mut dyn FnMut(&mut Plan);

/// Each function is for the tasks that have this vtable, and for no other. The alignment leaves
/// seven bits of its address for a [`TaggedVtable`].
#[repr(align(128))]
struct Vtable<O: 'static> {
    kind: Kind,
    has_destructor: bool,
    call: unsafe fn(Body<'_, O>, &mut RunContext),
    with_plan: unsafe fn(Body<'_, O>, PlanUser<'_>),
    take_unstarted: unsafe fn(Body<'_, O>) -> Option<UnstartedFn>,
    /// Moves the result to an `Option` of its type.
    take_output: unsafe fn(Body<'_, O>, *mut ()),
    clear: unsafe fn(Body<'_, O>),
    free: unsafe fn(NonNull<Header<O>>),
}

impl<O: Owner> Vtable<O> {
    const fn of<J: Job>() -> Self {
        // SAFETY: rule 1: these are called only with tasks that were made for a `J`, and
        // `take_output` only with a pointer to an `Option<J::Output>`.
        unsafe {
            Self {
                kind: J::KIND,
                has_destructor: mem::needs_drop::<J>(),
                call: |body, context| body.with(|stage, id| J::call(stage, id, context)),
                with_plan: |body, f| body.with(|stage, _| _ = stage.job().and_then(J::plan).map(f)),
                take_unstarted: |body| body.with(J::take_unstarted),
                take_output: |body, to| {
                    body.with::<J, _>(|stage, _| *to.cast() = Some(stage.take_output()))
                },
                clear: |body| contain(|| body.with::<J, _>(|stage, _| stage.empty())),
                free: free::<O, J>,
            }
        }
    }
}

/// A `&'static Vtable`, and the shard that the task is charged to. A byte of its own for the shard
/// would cost each task eight.
struct TaggedVtable<O: 'static>(*const Vtable<O>);

impl<O: Owner> TaggedVtable<O> {
    const TAG: usize = align_of::<Vtable<O>>() - 1;

    #[inline]
    fn new<J: Job>(shard: Option<Shard>) -> Self {
        const { assert!(Shard::COUNT <= Self::TAG) };
        let vtable: &'static Vtable<O> = &const { Vtable::of::<J>() };
        let tag = shard.map_or(0, |shard| shard.index() + 1);
        Self(ptr::from_ref(vtable).map_addr(|address| address | tag))
    }

    #[inline]
    fn get(&self) -> &'static Vtable<O> {
        // SAFETY: rule 1: `new` made this from a static reference, and it never changes.
        unsafe { &*self.0.map_addr(|address| address & !Self::TAG) }
    }

    #[inline]
    fn shard(&self) -> Option<Shard> {
        (self.0.addr() & Self::TAG).checked_sub(1).map(Shard::nth)
    }
}

/// A task's id, and where its memory came from. The id keeps 57 bits, which at 100 million tasks a
/// second last for 45 years.
#[derive(Clone, Copy)]
struct IdAndSource(u64);

impl IdAndSource {
    #[inline]
    fn new(source: Source) -> Self {
        Self(TaskId::next().get() << Source::BITS | u64::from(source.0))
    }

    #[inline]
    fn id(self) -> TaskId {
        TaskId::of(self.0 >> Source::BITS)
    }

    #[inline]
    fn source(self) -> Source {
        Source((self.0 % (1 << Source::BITS)) as u8)
    }
}

/// # Safety
///
/// `header` is a task that was made for a `J`, and has no references left.
unsafe fn free<O: Owner, J: Job>(header: NonNull<Header<O>>) {
    // SAFETY: rule 1: the memory is still there, and is this thread's alone.
    let fields = unsafe { header.as_ref() };
    if mem::needs_drop::<J>() && fields.state.deadline().is_some() {
        let holds = &mut Holds::Job;
        // SAFETY: rule 2: a task that is still `Pending` holds its closure.
        unsafe { (fields.vtable.get().clear)(Body { header, holds }) };
    }
    // SAFETY: rule 5: the task is being freed.
    let owner = unsafe { fields.owner.take() };
    let memory = (header.cast(), fields.id.source());
    // SAFETY: rule 1: nothing uses the task again.
    unsafe { header.cast::<Task<O, J>>().drop_in_place() };
    let reserve = || owner.as_deref().and_then(O::reserve);
    // SAFETY: rule 6: `TaskRef::new` allocated it so, and it holds nothing now.
    unsafe { pages::deallocate(memory, Layout::new::<Task<O, J>>(), reserve) };
}

/// Where a task is, or once was.
#[derive(Clone, Copy, Default)]
pub(crate) struct Address(usize);

impl Address {
    /// Starts to load the task, which often lies in two cache lines.
    #[inline]
    pub(crate) fn prefetch(self) {
        let header = ptr::without_provenance::<Header<()>>(self.0);
        prefetch(header);
        prefetch(header.wrapping_add(1));
    }
}

/// What a new task is given besides its job.
pub(crate) struct Metadata<O> {
    pub(crate) deadline: Nanos,
    /// The shard whose capacity the task takes up, if it takes any.
    pub(crate) charged_to: Option<Shard>,
    pub(crate) owner: Option<Arc<O>>,
}

/// A counted reference to a task (rule 1).
pub(crate) struct TaskRef<O: Owner>(NonNull<Header<O>>);

// SAFETY: every job and result is `Send`, rules 2 and 3 give them to one thread at a time, and the
// other fields are atomic or never change.
unsafe impl<O: Owner> Send for TaskRef<O> {}
// SAFETY: rules 2 and 3, as for `Send`.
unsafe impl<O: Owner> Sync for TaskRef<O> {}
impl<O: Owner> UnwindSafe for TaskRef<O> {}
impl<O: Owner> RefUnwindSafe for TaskRef<O> {}

impl<O: Owner> TaskRef<O> {
    #[inline(always)]
    fn new<J: Job>(job: J, metadata: Metadata<O>, refs: Refs) -> Self {
        let reserve = metadata.owner.as_deref().and_then(O::reserve);
        let (memory, source) = pages::allocate(Layout::new::<Task<O, J>>(), reserve);
        let task = Task {
            header: Header {
                canary: Canary::new(),
                state: State::new(metadata.deadline),
                id: IdAndSource::new(source),
                vtable: TaggedVtable::new::<J>(metadata.charged_to),
                owner: OwnerCell::new(metadata.owner),
                refs,
                location: AtomicU32::new(Location::NOWHERE.0),
            },
            body: UnsafeCell::new(Storage::new(job)),
        };
        // SAFETY: rule 6: the memory was free, fits a task of this type, and is this thread's now.
        unsafe { memory.cast().write(task) };
        Self(memory.cast())
    }

    #[inline]
    fn header(&self) -> &Header<O> {
        // SAFETY: rule 1: this reference keeps the task alive.
        let header = unsafe { self.0.as_ref() };
        header.canary.check();
        header
    }

    #[inline]
    fn vtable(&self) -> &'static Vtable<O> {
        self.header().vtable.get()
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        meter::count(1);
        &self.header().state
    }

    #[inline]
    pub(crate) fn id(&self) -> TaskId {
        self.header().id.id()
    }

    #[inline]
    pub(crate) fn kind(&self) -> &'static Kind {
        &self.vtable().kind
    }

    /// Whether dropping the job runs any code.
    #[inline]
    pub(crate) fn has_destructor(&self) -> bool {
        self.vtable().has_destructor
    }

    /// What was settled for a periodic task when it was submitted.
    pub(crate) fn after_shutdown(&self) -> AfterShutdown {
        self.header().refs.after_shutdown()
    }

    pub(crate) fn has_join_handle(&self) -> bool {
        self.header().refs.has_join_interest()
    }

    /// See [`Metadata::charged_to`].
    #[inline]
    pub(crate) fn charged_to(&self) -> Option<Shard> {
        self.header().vtable.shard()
    }

    #[inline]
    pub(crate) fn owner(&self) -> Option<&O> {
        self.header().owner.owner()
    }

    #[inline]
    pub(crate) fn existing_trailer(&self) -> Option<&Trailer> {
        self.header().owner.existing_trailer()
    }

    pub(crate) fn trailer(&self) -> &Trailer {
        self.header().owner.trailer()
    }

    #[inline]
    pub(crate) fn location(&self) -> Location {
        Location(self.header().location.load(Relaxed))
    }

    #[inline]
    pub(crate) fn address(&self) -> Address {
        Address(self.0.addr().get())
    }

    /// The task's ticket, while its entry is in the workers' queue.
    #[inline]
    pub(crate) fn ticket(&self) -> Option<Ticket> {
        // SeqCst: see `Entry::into_queued`.
        Location(self.header().location.load(SeqCst)).ticket()
    }

    /// Lets the task run when a worker gets to the item that it is about to leave in the queue.
    pub(crate) fn keep_old_place(&self) {
        self.header().refs.set_old_place();
    }

    /// Whether a dead item of the task still stands for it. That is so for one item only.
    pub(crate) fn take_old_place(&self) -> bool {
        self.header().refs.take_old_place()
    }

    /// Takes the entry out of the workers' queue, if `ticket` is still the task's (rule 4).
    #[inline]
    pub(crate) fn redeem(self, ticket: Ticket) -> Result<Entry<O>, Self> {
        let (Header { location, refs, .. }, nowhere) = (self.header(), Location::NOWHERE.0);
        if refs.is_unique() && location.load(Relaxed) == ticket.0 {
            location.store(nowhere, Relaxed);
        } else if (location.compare_exchange(ticket.0, nowhere, Relaxed, Relaxed)).is_err() {
            return Err(self);
        }
        Ok(Entry(self))
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut Header<O> {
        self.0.as_ptr()
    }

    /// Starts a run if the task is due at `now`. One that was due before `expiry` is cancelled.
    #[inline]
    pub(crate) fn start(&self, now: Nanos, expiry: Nanos) -> AfterStart<RunGuard<'_, O>> {
        self.state().start(now, expiry, || RunGuard::new(self))
    }

    #[inline]
    pub(crate) fn cancel(&self) -> AfterCancel<RunGuard<'_, O>> {
        self.state().cancel(self.kind(), || RunGuard::new(self))
    }

    /// # Safety
    ///
    /// The body is the caller's, by rule 2 or rule 3, and `holds` says what is in it.
    #[inline]
    unsafe fn body<'a>(&'a self, holds: &'a mut Holds) -> Body<'a, O> {
        let header = self.0;
        Body { header, holds }
    }
}

/// References are ordered by address, which takes no look at the tasks.
impl<O: Owner> Ord for TaskRef<O> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match cfg!(tourbillon_loom) {
            // Loom replays a model, and addresses differ from one execution to the next.
            true => self.id().cmp(&other.id()),
            false => self.0.cmp(&other.0),
        }
    }
}

impl<O: Owner> PartialOrd for TaskRef<O> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<O: Owner> PartialEq for TaskRef<O> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<O: Owner> Eq for TaskRef<O> {}

impl<O: Owner> Clone for TaskRef<O> {
    #[inline]
    fn clone(&self) -> Self {
        self.header().refs.acquire();
        Self(self.0)
    }
}

impl<O: Owner> Drop for TaskRef<O> {
    #[inline]
    fn drop(&mut self) {
        if self.header().refs.release() == Dropper::Caller {
            // SAFETY: rule 1: this was the last reference, and the vtable is the task's own.
            unsafe { (self.vtable().free)(self.0) }
        }
    }
}

/// The one reference to a task that may wait in the wheel or the workers' queue (rule 4).
pub(crate) struct Entry<O: Owner>(TaskRef<O>);

impl<O: Owner> Entry<O> {
    /// Makes a task that nobody can join.
    #[inline(always)]
    pub(crate) fn detached(job: impl Job, metadata: Metadata<O>) -> Self {
        Self(TaskRef::new(job, metadata, Refs::detached()))
    }

    /// Makes a task and its join handle.
    #[inline(always)]
    pub(crate) fn joinable<J: Job>(
        job: J,
        metadata: Metadata<O>,
    ) -> (Self, RawJoinHandle<O, J::Output>) {
        let refs = Refs::joinable(job.after_shutdown());
        let task = TaskRef::new(job, metadata, refs);
        let handle = RawJoinHandle {
            task: TaskRef(task.0),
            output: PhantomData,
        };
        (Self(task), handle)
    }

    #[inline]
    pub(crate) fn set_location(&self, location: Location) {
        self.header().location.store(location.0, Relaxed);
    }

    /// Turns the entry into `ticket` (rule 4), unless the task is no longer due at `now`.
    ///
    /// This writes the ticket and then reads the state. A thread that cancels or moves the task
    /// writes the state and then reads the ticket. All four are `SeqCst`, so one of the two threads
    /// sees the other, and no ticket stays with a task that is not due.
    #[inline]
    pub(crate) fn into_queued(self, ticket: Ticket, now: Nanos) -> Result<TaskRef<O>, Self> {
        match self.is_unique() {
            true => self.set_location(Location(ticket.0)),
            false => self.header().location.store(ticket.0, SeqCst),
        }
        match self.state().deadline() {
            Some(deadline) if deadline <= now => Ok(self.0),
            _ => self.0.redeem(ticket).map_or_else(Ok, Err),
        }
    }

    /// Whether this is the task's only reference, so that no other thread can cancel or move it.
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.header().refs.is_unique()
    }

    /// Another reference, and the task's deadline if no other thread has one to change it with.
    #[inline]
    pub(crate) fn share(&self) -> (TaskRef<O>, Option<Nanos>) {
        let is_unique = self.is_unique();
        (
            self.0.clone(),
            self.state().deadline().filter(|_| is_unique),
        )
    }

    #[inline]
    pub(crate) fn into_raw(self) -> NonNull<Header<O>> {
        ManuallyDrop::new(self).0.0
    }

    /// # Safety
    ///
    /// `raw` came from [`Self::into_raw`], and is turned back only this once.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: NonNull<Header<O>>) -> Self {
        Self(TaskRef(raw))
    }
}

impl<O: Owner> Deref for Entry<O> {
    type Target = TaskRef<O>;

    #[inline]
    fn deref(&self) -> &TaskRef<O> {
        &self.0
    }
}

/// Sole access to a task's body (rule 2). Dropping it leaks what the body holds.
#[must_use = "the task must be rearmed or ended"]
pub(crate) struct RunGuard<'a, O: Owner> {
    task: &'a TaskRef<O>,
    holds: Holds,
}

impl<'a, O: Owner> RunGuard<'a, O> {
    /// For the thread that has just taken the state out of `Pending`.
    #[inline]
    fn new(task: &'a TaskRef<O>) -> Self {
        let holds = Holds::Job;
        Self { task, holds }
    }

    #[inline]
    pub(crate) fn task(&self) -> &'a TaskRef<O> {
        self.task
    }

    #[inline]
    fn body(&mut self) -> Body<'_, O> {
        // SAFETY: rule 2: this is the only guard, it is borrowed mutably, and it keeps the tag.
        unsafe { self.task.body(&mut self.holds) }
    }

    /// Runs the job, and leaves in the body the job or its result.
    #[inline]
    pub(crate) fn call(&mut self, context: &mut RunContext) {
        // SAFETY: rule 1: the vtable is the task's own.
        unsafe { (self.task.vtable().call)(self.body(), context) }
    }

    /// Lends `f` the timetable, if this is a periodic task that has not returned its result.
    #[inline]
    pub(crate) fn with_plan<R>(&mut self, mut f: impl FnMut(&mut Plan) -> R) -> Option<R> {
        let mut result = None;
        // SAFETY: rule 1: the vtable is the task's own.
        unsafe { (self.task.vtable().with_plan)(self.body(), &mut |plan| result = Some(f(plan))) };
        result
    }

    /// Moves the closure out, if it is one that `shutdown_now` hands back.
    pub(crate) fn take_unstarted(&mut self) -> Option<UnstartedFn> {
        // SAFETY: rule 1: the vtable is the task's own.
        unsafe { (self.task.vtable().take_unstarted)(self.body()) }
    }

    /// Drops the closure or the result.
    #[inline]
    pub(crate) fn clear(mut self) {
        // SAFETY: rule 1: the vtable is the task's own.
        unsafe { (self.task.vtable().clear)(self.body()) };
    }

    /// Keeps the guard, and the task, for a later call of `f`.
    pub(crate) fn postpone(self, f: fn(RunGuard<'_, O>)) -> impl FnOnce() + use<O> {
        let (task, holds) = (self.task.clone(), self.holds);
        move || f(RunGuard { task: &task, holds })
    }

    /// Makes the task wait for another run, unless it was cancelled during this one.
    pub(crate) fn rearm(self, planned: Nanos) -> Result<(), Self> {
        assert_eq!(self.holds, Holds::Job);
        match self.task.state().rearm(planned) {
            Stop::NotRequested => Ok(()),
            Stop::Requested => Err(self),
        }
    }

    /// Declares that this run was the last.
    pub(crate) fn close(&self) -> Stop {
        self.task.state().close()
    }

    /// Leaves the result to the join handle, or drops it if there is none (rule 3).
    #[inline]
    pub(crate) fn publish_output(self) {
        assert_eq!(self.holds, Holds::Output);
        if self.task.header().refs.publish_output() == Dropper::Caller {
            self.clear();
        }
    }
}

/// The one reference to a task that may take its result, a `T` (rule 3).
pub(crate) struct RawJoinHandle<O: Owner, T> {
    task: TaskRef<O>,
    /// A `T` is only ever moved out, and only a `Send` one is put in.
    output: PhantomData<fn() -> T>,
}

impl<O: Owner, T> RawJoinHandle<O, T> {
    pub(crate) fn take_output(&mut self) -> Option<T> {
        if self.state().ending().is_none() || !self.header().refs.take_output() {
            return None;
        }
        let (mut output, holds) = (None::<T>, &mut Holds::Output);
        // SAFETY: rule 3: the task has ended with both bits set, and `OUTPUT` is clear now, so this
        // happens once. `joinable` made this handle for a job whose output is a `T`.
        unsafe { (self.vtable().take_output)(self.body(holds), (&raw mut output).cast()) };
        output
    }
}

impl<O: Owner, T> Deref for RawJoinHandle<O, T> {
    type Target = TaskRef<O>;

    #[inline]
    fn deref(&self) -> &TaskRef<O> {
        &self.task
    }
}

impl<O: Owner, T> Drop for RawJoinHandle<O, T> {
    #[inline]
    fn drop(&mut self) {
        // A cancelled task has no result, which spares the atomic update.
        if self.state().ending() != Some(Ending::Cancelled)
            && self.header().refs.lose_join_interest() == Dropper::Caller
        {
            // SAFETY: rule 3: the runner came first, and left the result to this side.
            unsafe { (self.vtable().clear)(self.body(&mut Holds::Output)) }
        }
    }
}
