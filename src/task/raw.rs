//! A task's allocation, and the types that make the access rules of [`super`] hold.

#![allow(unsafe_code)]

use std::any::Any;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::job::{Body, Job, Stage};
use super::state::{AfterCancel, AfterStart, Dropper, Ending, Refs, State, Stop};
use super::{Kind, TaskId, Waiters};
use crate::clock::Nanos;
use crate::engine::counts::Unit;
use crate::engine::{Home, HomeRef};
use crate::util::sync::{self, AtomicPtr, AtomicU8, Canary, Mutex, UnsafeCell};
use crate::util::unwind::{Payload, contain};

/// 56 bytes with an empty closure, which glibc serves from its 64-byte class. `repr(C)` gives the
/// fields before `body` the same offsets for every `B`. They are not a struct of their own, so that
/// `body` can begin in what would be its padding.
#[repr(C)]
pub(crate) struct Raw<B> {
    canary: Canary,
    state: State,
    chunk: AtomicPtr<()>,
    vtable: &'static Vtable,
    id: TaskId,
    home: HomeRef,
    annex: AnnexSlot,
    refs: Refs,
    cell: AtomicU8,
    unit: Option<Unit>,
    body: UnsafeCell<B>,
}

/// A task of any type. Only raw pointers have this type, and only single fields are borrowed.
pub(crate) type Header = Raw<()>;

struct Vtable {
    kind: Kind,
    has_destructor: bool,
    body: fn(NonNull<Header>) -> *const UnsafeCell<dyn Body>,
    free: unsafe fn(NonNull<Header>),
}

impl Vtable {
    #[inline]
    fn of<J: Job>() -> &'static Self {
        &const {
            Self {
                kind: J::KIND,
                has_destructor: mem::needs_drop::<J>(),
                body: |header| {
                    let offset = mem::offset_of!(Raw<Stage<J>>, body);
                    let body = header.as_ptr().wrapping_byte_add(offset);
                    body.cast::<UnsafeCell<Stage<J>>>()
                },
                free: free::<J>,
            }
        }
    }
}

/// # Safety
///
/// `header` is a task that was made for a `J`, and has no references left.
unsafe fn free<J: Job>(header: NonNull<Header>) {
    // SAFETY: by rule 1 and the caller's word, this is the box that `Task::new` made.
    sync::free(unsafe { Box::from_raw(header.cast::<Raw<Stage<J>>>().as_ptr()) });
}

/// What few tasks need, kept out of the allocation that all of them pay for.
#[derive(Default)]
pub(crate) struct Annex {
    pub(crate) waiters: Waiters,
    pub(crate) panic: Mutex<Option<Payload>>,
}

/// Like a `OnceLock<Box<Annex>>`, in one word and with no lock.
struct AnnexSlot(AtomicPtr<Annex>);

impl Drop for AnnexSlot {
    #[inline]
    fn drop(&mut self) {
        let annex = self.0.load(Acquire);
        if !annex.is_null() {
            // SAFETY: rule 5: it came from a box, and the task is being freed.
            drop_cold(unsafe { Box::from_raw(annex) });
        }
    }
}

/// Out of line, so that the check before it is inlined.
#[cold]
fn drop_cold(annex: Box<Annex>) {
    drop(annex);
}

/// What a new task is given besides its job.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) id: TaskId,
    pub(crate) deadline: Nanos,
    pub(crate) unit: Option<Unit>,
}

/// Where a task's ticket was last put in the wheel, which alone gives these a meaning.
pub(crate) struct Address<'a> {
    pub(crate) chunk: &'a AtomicPtr<()>,
    pub(crate) cell: &'a AtomicU8,
}

/// A counted reference to a task.
pub(crate) struct Task(NonNull<Header>);

// SAFETY: every job and result is `Send`, rules 2 and 3 give them to one thread at a time, and the
// other fields are atomic or never change.
unsafe impl Send for Task {}
// SAFETY: as for `Send`.
unsafe impl Sync for Task {}
impl UnwindSafe for Task {}
impl RefUnwindSafe for Task {}

/// Borrows one field of the task for as long as the reference to it.
macro_rules! field {
    ($task:expr, $name:ident) => {{
        let task: &Task = $task;
        // SAFETY: rule 1 keeps the task alive, and its type does not move this field.
        unsafe {
            (*task.0.as_ptr()).canary.check();
            &(*task.0.as_ptr()).$name
        }
    }};
}

impl Task {
    #[inline]
    fn new<J: Job>(job: J, label: Label, home: HomeRef, refs: Refs) -> Self {
        let raw = Box::new(Raw {
            canary: Canary::new(),
            state: State::new(label.deadline),
            chunk: AtomicPtr::new(ptr::null_mut()),
            vtable: Vtable::of::<J>(),
            id: label.id,
            home,
            annex: AnnexSlot(AtomicPtr::new(ptr::null_mut())),
            refs,
            cell: AtomicU8::new(0),
            unit: label.unit,
            body: UnsafeCell::new(Stage::Job(job)),
        });
        Self(NonNull::from(Box::leak(raw)).cast())
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        field!(self, state)
    }

    #[inline]
    pub(crate) fn id(&self) -> TaskId {
        *field!(self, id)
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        field!(self, vtable).kind
    }

    /// Whether dropping the job runs any code.
    #[inline]
    pub(crate) fn has_destructor(&self) -> bool {
        field!(self, vtable).has_destructor
    }

    /// The unit of capacity that it was admitted with.
    #[inline]
    pub(crate) fn unit(&self) -> Option<Unit> {
        *field!(self, unit)
    }

    /// The way from a handle to the scheduler.
    #[inline]
    pub(crate) fn home(&self) -> &Home {
        field!(self, home)
    }

    #[inline]
    pub(crate) fn address(&self) -> Address<'_> {
        Address {
            chunk: field!(self, chunk),
            cell: field!(self, cell),
        }
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut Header {
        self.0.as_ptr()
    }

    #[inline]
    pub(crate) fn existing_annex(&self) -> Option<&Annex> {
        // Acquire, with the exchange in `annex`: the annex is initialised.
        let annex = field!(self, annex).0.load(Acquire);
        // SAFETY: rule 5: once installed it lives as long as the task.
        unsafe { annex.as_ref() }
    }

    pub(crate) fn annex(&self) -> &Annex {
        loop {
            if let Some(annex) = self.existing_annex() {
                return annex;
            }
            let fresh = Box::into_raw(Box::default());
            let slot = &field!(self, annex).0;
            // AcqRel: see `existing_annex`.
            if (slot.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire)).is_err() {
                // SAFETY: rule 5: it was not installed, so nobody else has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    #[inline]
    pub(crate) fn start(&self, now: Nanos) -> AfterStart<Claim<'_>> {
        match self.state().start(now) {
            AfterStart::Run((), deadline) => AfterStart::Run(Claim(self), deadline),
            AfterStart::NotDue(deadline) => AfterStart::NotDue(deadline),
            AfterStart::Cancelled => AfterStart::Cancelled,
        }
    }

    #[inline]
    pub(crate) fn cancel(&self) -> AfterCancel<Claim<'_>> {
        match self.state().cancel(self.kind()) {
            AfterCancel::End((), deadline) => AfterCancel::End(Claim(self), deadline),
            AfterCancel::LeaveToRunner => AfterCancel::LeaveToRunner,
            AfterCancel::TooLate => AfterCancel::TooLate,
        }
    }

    /// # Safety
    ///
    /// The body is the caller's, by rule 2 or rule 3.
    #[inline]
    unsafe fn with_body<R>(&self, f: impl FnOnce(&mut dyn Body) -> R) -> R {
        let body = (field!(self, vtable).body)(self.0);
        // SAFETY: the vtable was made for this task's type, rule 1 keeps the task alive, and the
        // caller has sole access.
        unsafe { (*body).with_mut(|body| f(&mut *body)) }
    }

    /// # Safety
    ///
    /// The caller owns `count` references, this among them, and uses none of them again.
    #[inline]
    unsafe fn release(&self, count: u32) {
        if field!(self, refs).release(count) == Dropper::Caller {
            let free = field!(self, vtable).free;
            // SAFETY: rule 1: these were the last references, and the vtable is this task's.
            unsafe { free(self.0) }
        }
    }
}

impl Clone for Task {
    #[inline]
    fn clone(&self) -> Self {
        field!(self, refs).acquire();
        Self(self.0)
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: rule 1: this is one reference, and it is not used again.
        unsafe { self.release(1) }
    }
}

/// The one reference to a task that may wait in the wheel or the ready queue (rule 4).
pub(crate) struct Ticket(Task);

impl Ticket {
    /// Makes a task that nobody can join.
    #[inline]
    pub(crate) fn detached(job: impl Job, label: Label) -> Self {
        Self(Task::new(job, label, HomeRef::NONE, Refs::detached()))
    }

    /// Makes a task and its joiner. Only a task with a `home` may be given to a user.
    #[inline]
    pub(crate) fn joinable<J: Job>(
        job: J,
        label: Label,
        home: HomeRef,
    ) -> (Self, Joiner<J::Output>) {
        let task = Task::new(job, label, home, Refs::joinable());
        let joiner = Joiner {
            task: ManuallyDrop::new(Task(task.0)),
            output: PhantomData,
        };
        (Self(task), joiner)
    }

    #[inline]
    pub(crate) fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0.0
    }

    /// # Safety
    ///
    /// `raw` came from [`Self::into_raw`], and is turned back only this once.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: NonNull<Header>) -> Self {
        Self(Task(raw))
    }
}

impl Deref for Ticket {
    type Target = Task;

    #[inline]
    fn deref(&self) -> &Task {
        &self.0
    }
}

/// Sole access to a task's body (rule 2).
#[must_use = "a claimed task must be rearmed or ended"]
pub(crate) struct Claim<'a>(&'a Task);

impl<'a> Claim<'a> {
    #[inline]
    pub(crate) fn task(&self) -> &'a Task {
        self.0
    }

    #[inline]
    pub(crate) fn with_body<R>(&mut self, f: impl FnOnce(&mut dyn Body) -> R) -> R {
        // SAFETY: rule 2: this is the only claim, and it is borrowed mutably.
        unsafe { self.0.with_body(f) }
    }

    /// Drops the closure or the result.
    #[inline]
    pub(crate) fn clear(mut self) {
        contain(|| self.with_body(|body| body.clear()));
    }

    /// Makes the task wait for another run, unless it was cancelled during this one.
    pub(crate) fn rearm(self, planned: Nanos) -> Result<(), Self> {
        match self.0.state().rearm(planned) {
            Stop::NotRequested => Ok(()),
            Stop::Requested => Err(self),
        }
    }

    /// Declares that this run was the last.
    pub(crate) fn close(&self) -> Stop {
        self.0.state().close()
    }

    /// Leaves the result to the joiner, or drops it if there is none (rule 3).
    #[inline]
    pub(crate) fn publish_output(self) {
        if field!(self.0, refs).publish_output() == Dropper::Caller {
            self.clear();
        }
    }
}

/// The one reference to a task that may take its result, a `T` (rule 3).
pub(crate) struct Joiner<T> {
    task: ManuallyDrop<Task>,
    /// A `T` is only ever moved out, and only a `Send` one is put in.
    output: PhantomData<fn() -> T>,
}

/// In place of a cell's index: the ticket's reference has passed to the joiner.
const ADOPTED: u8 = u8::MAX;

impl<T> Joiner<T> {
    /// Keeps the task's spent ticket, to be dropped with this joiner. That spares an atomic update.
    #[inline]
    pub(crate) fn adopt(&self, ticket: Ticket) {
        assert!(ticket.as_ptr() == self.as_ptr());
        // Relaxed: only the drop reads it, which comes after this borrow.
        self.address().cell.store(ADOPTED, Relaxed);
        mem::forget(ticket);
    }

    pub(crate) fn take_output(&mut self) -> Option<T> {
        if !field!(&self.task, refs).has_output() {
            return None;
        }
        let mut output = None;
        let mut take = |lent: &mut dyn Any| {
            // SAFETY: `joinable` made this joiner for a job whose output is a `T`, and `Stage`
            // lends an `Option` of that. A downcast would ask `T: 'static` of every caller.
            output = unsafe { (*ptr::from_mut(lent).cast::<Option<T>>()).take() };
        };
        // SAFETY: rule 3: `OUTPUT` is set, and `JOINER` stays set until this is dropped.
        unsafe { self.task.with_body(|body| body.lend_output(&mut take)) };
        output
    }
}

impl<T> Deref for Joiner<T> {
    type Target = Task;

    #[inline]
    fn deref(&self) -> &Task {
        &self.task
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        let adopted = self.address().cell.load(Relaxed) == ADOPTED;
        if adopted || self.state().ending() == Some(Ending::Cancelled) {
            // SAFETY: rule 1: its own reference and the one that it adopted. There is no result.
            return unsafe { self.task.release(1 + u32::from(adopted)) };
        }
        // SAFETY: this is the last use of the field. A local is dropped even if `clear` panics.
        let task = unsafe { ManuallyDrop::take(&mut self.task) };
        if field!(&task, refs).lose_joiner() == Dropper::Caller {
            // SAFETY: rule 3: the runner came first, and left the result to this side.
            unsafe { task.with_body(|body| body.clear()) }
        }
    }
}
