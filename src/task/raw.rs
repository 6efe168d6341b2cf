//! A task's allocation, and the types that make the access rules of [`super`] hold.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::any::Any;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::job::{Body, Called, Job};
use super::stage::{Holds, Stage, Storage};
use super::state::{AfterCancel, AfterStart, Dropper, Ending, Refs, State, Stop};
use super::trailer::{OwnerCell, Trailer};
use super::{Kind, Location, Owner, TaskId, cache};
use crate::clock::Nanos;
use crate::repeat::Run;
use crate::util::meter;
use crate::util::set::Address;
use crate::util::shard::Shard;
use crate::util::sync::{Arc, AtomicU32, Canary, UnsafeCell};
use crate::util::unwind::contain;

/// The part of a task that is the same for every job: 40 bytes.
#[repr(C)]
pub(crate) struct Header<O: 'static> {
    canary: Canary,
    state: State,
    id: TaskId,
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

type Visitor<'a> = &'a mut dyn FnMut(&mut dyn Body);

/// The alignment leaves seven bits of its address for a [`TaggedVtable`].
#[repr(align(128))]
struct Vtable<O: 'static> {
    kind: Kind,
    has_destructor: bool,
    visit: unsafe fn(NonNull<Header<O>>, &mut Holds, Visitor<'_>),
    /// Every run and every cancel needs these two, so they spare the further indirect calls of `visit`.
    call: unsafe fn(NonNull<Header<O>>, &mut Holds, Run) -> Called,
    clear: unsafe fn(NonNull<Header<O>>, &mut Holds),
    free: unsafe fn(NonNull<Header<O>>),
}

/// A `&'static Vtable`, and the shard that the task is charged to. A byte of its own for the shard
/// would cost each task sixteen, since the header just fills one of the allocator's size classes.
struct TaggedVtable<O: 'static>(*const Vtable<O>);

impl<O: Owner> TaggedVtable<O> {
    const TAG: usize = align_of::<Vtable<O>>() - 1;

    #[inline]
    fn new<J: Job>(shard: Option<Shard>) -> Self {
        const { assert!(Shard::COUNT <= Self::TAG) };
        let vtable: &'static Vtable<O> = &const {
            Vtable {
                kind: J::KIND,
                has_destructor: mem::needs_drop::<J>(),
                visit: visit::<O, J>,
                call: call::<O, J>,
                clear: clear::<O, J>,
                free: free::<O, J>,
            }
        };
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

/// # Safety
///
/// `header` is a live task that was made for a `J`. Its body is the caller's, and holds `holds`.
#[inline(always)]
unsafe fn with_stage<O: Owner, J: Job, R>(
    header: NonNull<Header<O>>,
    holds: &mut Holds,
    f: impl FnOnce(&mut Stage<'_, J>) -> R,
) -> R {
    // SAFETY: rule 1, and the caller's word for the type.
    let body = unsafe { &(*header.cast::<Task<O, J>>().as_ptr()).body };
    // SAFETY: rule 2 or 3, by the caller's word.
    body.with_mut(|storage| f(&mut unsafe { Stage::new(&mut *storage, holds) }))
}

/// # Safety
///
/// As for [`with_stage`].
unsafe fn visit<O: Owner, J: Job>(header: NonNull<Header<O>>, holds: &mut Holds, f: Visitor<'_>) {
    // SAFETY: rule 2 or 3, by the caller's word.
    unsafe { with_stage::<O, J, _>(header, holds, |stage| f(stage)) }
}

/// # Safety
///
/// As for [`with_stage`].
unsafe fn call<O: Owner, J: Job>(
    header: NonNull<Header<O>>,
    holds: &mut Holds,
    run: Run,
) -> Called {
    // SAFETY: rule 1: the task is live.
    let id = unsafe { header.as_ref() }.id;
    // SAFETY: rule 2, by the caller's word.
    unsafe { with_stage(header, holds, |stage| J::call(stage, id, run)) }
}

/// # Safety
///
/// As for [`with_stage`].
unsafe fn clear<O: Owner, J: Job>(header: NonNull<Header<O>>, holds: &mut Holds) {
    // SAFETY: rule 2 or 3, by the caller's word.
    contain(|| unsafe { with_stage::<O, J, _>(header, holds, |stage| stage.empty()) });
}

/// # Safety
///
/// `header` is a task that was made for a `J`, and has no references left.
unsafe fn free<O: Owner, J: Job>(header: NonNull<Header<O>>) {
    // SAFETY: rule 1: the memory is still there, and is this thread's alone.
    let fields = unsafe { header.as_ref() };
    if mem::needs_drop::<J>() && fields.state.deadline().is_some() {
        // SAFETY: rule 2: a task that is still `Pending` holds its closure.
        unsafe { clear::<O, J>(header, &mut Holds::Job) };
    }
    // SAFETY: rule 5: the task is being freed.
    let owner = unsafe { fields.owner.take() };
    // SAFETY: rule 1: nothing uses the task again.
    unsafe { header.cast::<Task<O, J>>().drop_in_place() };
    let memory = header.cast();
    match owner.as_deref().and_then(O::reserve) {
        // SAFETY: rule 6: `TaskRef::new` took it from there, and it holds nothing now.
        Some(reserve) if reserve.contains(memory) => unsafe { reserve.give_back(memory) },
        // SAFETY: rule 6: likewise, and for this layout.
        _ => unsafe { cache::deallocate(memory, Layout::new::<Task<O, J>>()) },
    }
    if let Some(owner) = owner {
        O::release(owner);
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
        let layout = Layout::new::<Task<O, J>>();
        let reserve = metadata.owner.as_deref().and_then(O::reserve);
        let reserved = reserve.and_then(|reserve| reserve.take(layout));
        let memory = reserved.unwrap_or_else(|| cache::allocate(layout));
        let task = Task {
            header: Header {
                canary: Canary::new(),
                state: State::new(metadata.deadline),
                id: TaskId::next(),
                vtable: TaggedVtable::new::<J>(metadata.charged_to),
                owner: OwnerCell::new(metadata.owner),
                refs,
                location: AtomicU32::new(Location::NOWHERE.0),
            },
            body: UnsafeCell::new(Storage::new(job)),
        };
        // SAFETY: rule 6: the memory was free, fits `layout`, and is this thread's now.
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
    pub(crate) fn state(&self) -> &State {
        meter::count(1);
        &self.header().state
    }

    #[inline]
    pub(crate) fn id(&self) -> TaskId {
        self.header().id
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.header().vtable.get().kind
    }

    /// Whether dropping the job runs any code.
    #[inline]
    pub(crate) fn has_destructor(&self) -> bool {
        self.header().vtable.get().has_destructor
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

    /// Reads both ends of the header, which often lies in two cache lines.
    #[inline]
    pub(crate) fn prefetch(&self) {
        std::hint::black_box((self.header().state.deadline(), self.location()));
    }

    /// Marks a task in the run queue as stale or as fresh again. Returns whether this call did.
    pub(crate) fn relabel_queued(&self, from: Location) -> bool {
        let to = match from {
            Location::QUEUED => Location::QUEUED_STALE,
            Location::QUEUED_STALE => Location::QUEUED,
            _ => return false,
        };
        let location = &self.header().location;
        (location.compare_exchange(from.0, to.0, Relaxed, Relaxed)).is_ok()
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut Header<O> {
        self.0.as_ptr()
    }

    /// Starts a run if the task is due at `now`. One that was due before `expiry` is cancelled.
    #[inline]
    pub(crate) fn start(&self, now: Nanos, expiry: Nanos) -> AfterStart<RunGuard<'_, O>> {
        match self.state().start(now, expiry) {
            AfterStart::Run((), deadline) => AfterStart::Run(RunGuard::new(self), deadline),
            AfterStart::Expired(()) => AfterStart::Expired(RunGuard::new(self)),
            AfterStart::NotDue(deadline) => AfterStart::NotDue(deadline),
            AfterStart::Cancelled => AfterStart::Cancelled,
        }
    }

    #[inline]
    pub(crate) fn cancel(&self) -> AfterCancel<RunGuard<'_, O>> {
        match self.state().cancel(self.kind()) {
            AfterCancel::End((), deadline) => AfterCancel::End(RunGuard::new(self), deadline),
            AfterCancel::LeaveToRunner => AfterCancel::LeaveToRunner,
            AfterCancel::TooLate => AfterCancel::TooLate,
        }
    }

    /// # Safety
    ///
    /// The body is the caller's, by rule 2 or rule 3, and holds `holds`.
    #[inline]
    unsafe fn with_body<R>(&self, holds: &mut Holds, f: impl FnOnce(&mut dyn Body) -> R) -> R {
        let (mut f, mut result) = (Some(f), None);
        let visit = self.header().vtable.get().visit;
        // SAFETY: rule 1 keeps the task alive, the vtable is its own, and the caller has the body.
        unsafe {
            visit(self.0, holds, &mut |body| {
                result = f.take().map(|f| f(body))
            })
        };
        result.expect("the body is visited once")
    }

    /// # Safety
    ///
    /// The caller owns `count` references, this among them, and uses none of them again.
    #[inline]
    unsafe fn release(&self, count: u32) {
        if self.header().refs.release(count) == Dropper::Caller {
            let free = self.header().vtable.get().free;
            // SAFETY: rule 1: these were the last references, and the vtable is this task's.
            unsafe { free(self.0) }
        }
    }
}

impl<O: Owner> Address for TaskRef<O> {
    #[inline]
    fn address(&self) -> usize {
        self.0.addr().get()
    }
}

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
        // SAFETY: rule 1: this is one reference, and it is not used again.
        unsafe { self.release(1) }
    }
}

/// The one reference to a task that may wait in the wheel or the run queue (rule 4).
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
        let task = TaskRef::new(job, metadata, Refs::joinable());
        let handle = RawJoinHandle {
            task: ManuallyDrop::new(TaskRef(task.0)),
            output: PhantomData,
        };
        (Self(task), handle)
    }

    #[inline]
    pub(crate) fn set_location(&self, location: Location) {
        assert!(location != Location::ADOPTED);
        self.header().location.store(location.0, Relaxed);
    }

    /// Clears the location, and returns what it was.
    #[inline]
    pub(crate) fn take_location(&self) -> Location {
        if self.is_unique() {
            let location = self.location();
            self.set_location(Location::NOWHERE);
            return location;
        }
        Location(self.header().location.swap(Location::NOWHERE.0, Relaxed))
    }

    /// Whether this is the task's only reference, so that no other thread can cancel or move it.
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.header().refs.are_all(1)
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
    pub(crate) fn with_body<R>(&mut self, f: impl FnOnce(&mut dyn Body) -> R) -> R {
        // SAFETY: rule 2: this is the only guard, it is borrowed mutably, and it keeps the tag.
        unsafe { self.task.with_body(&mut self.holds, f) }
    }

    /// Runs the job, and leaves in the body the job or its result.
    #[inline]
    pub(crate) fn call(&mut self, run: Run) -> Called {
        let call = self.task.header().vtable.get().call;
        // SAFETY: rule 2: as in `with_body`, and the vtable is this task's.
        unsafe { call(self.task.0, &mut self.holds, run) }
    }

    /// Drops the closure or the result.
    #[inline]
    pub(crate) fn clear(mut self) {
        let clear = self.task.header().vtable.get().clear;
        // SAFETY: rule 2: as in `with_body`, and the vtable is this task's.
        unsafe { clear(self.task.0, &mut self.holds) };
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
    task: ManuallyDrop<TaskRef<O>>,
    /// A `T` is only ever moved out, and only a `Send` one is put in.
    output: PhantomData<fn() -> T>,
}

impl<O: Owner, T> RawJoinHandle<O, T> {
    /// Keeps a cancelled task's entry, to be dropped with this handle. That spares an atomic update.
    #[inline]
    pub(crate) fn adopt(&self, entry: Entry<O>) {
        assert!(entry.as_ptr() == self.as_ptr());
        // Relaxed: it matters only to the drop, which comes after this borrow.
        (self.header().location).store(Location::ADOPTED.0, Relaxed);
        mem::forget(entry);
    }

    pub(crate) fn take_output(&mut self) -> Option<T> {
        if self.state().ending().is_none() || !self.header().refs.take_output() {
            return None;
        }
        let mut output = None;
        let mut take = |lent: &mut dyn Any| {
            // SAFETY: rule 3: `joinable` made this handle for a job whose output is a `T`, and the
            // body lends an `Option` of that. A downcast would ask `T: 'static` of every caller.
            output = unsafe { (*ptr::from_mut(lent).cast::<Option<T>>()).take() };
        };
        let lend = |body: &mut dyn Body| body.lend_output(&mut take);
        // SAFETY: rule 3: the task has ended with both bits set, and `OUTPUT` is clear now, so this
        // happens once.
        unsafe { self.task.with_body(&mut Holds::Output, lend) };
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
        let adopted = self.location() == Location::ADOPTED;
        if adopted || self.state().ending() == Some(Ending::Cancelled) {
            // SAFETY: rule 1: its own reference and the one that it adopted. There is no result.
            return unsafe { self.task.release(1 + u32::from(adopted)) };
        }
        // SAFETY: rule 1: the last use of the field. A local is dropped even if `clear` panics.
        let task = unsafe { ManuallyDrop::take(&mut self.task) };
        if task.header().refs.lose_join_interest() == Dropper::Caller {
            // SAFETY: rule 3: the runner came first, and left the result to this side.
            unsafe { task.with_body(&mut Holds::Output, |body| body.clear()) }
        }
    }
}
