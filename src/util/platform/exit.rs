//! Tells when a thread has exited, and what it may still do while it exits, which is when a destructor
//! may drop a scheduler.
//!
//! `JoinHandle::is_finished` is true before the thread has destroyed its thread-locals, and
//! `thread::current` panics in a destructor that runs after std's. So this asks the system.

#![allow(unsafe_code)]

use std::thread::JoinHandle;

#[cfg(not(windows))]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

/// A thread that has exited. Dropping this drops what the thread panicked with, if it did.
pub(crate) struct Exited(Option<JoinHandle<()>>);

/// Joins `thread` if that needs no wait, and otherwise gives it back.
pub(crate) fn try_join(thread: JoinHandle<()>) -> Result<Exited, JoinHandle<()>> {
    // SAFETY: on success the handle goes only to `Exited`, which passes it to `release`.
    match thread.is_finished() && unsafe { has_exited(&thread) } {
        true => Ok(Exited(Some(thread))),
        false => Err(thread),
    }
}

impl Drop for Exited {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(release);
    }
}

#[cfg(not(target_os = "linux"))]
fn release(thread: JoinHandle<()>) {
    drop(thread.join().map_err(crate::util::unwind::Payload::new));
}

#[cfg(not(windows))]
mod unix {
    use std::ffi::c_int;
    use std::os::unix::thread::{JoinHandleExt, RawPthread};
    use std::thread::JoinHandle;

    unsafe extern "C" {
        safe fn pthread_self() -> RawPthread;
        #[cfg(target_os = "linux")]
        fn pthread_tryjoin_np(thread: RawPthread, result: *mut *mut std::ffi::c_void) -> c_int;
        #[cfg(not(target_os = "linux"))]
        fn pthread_kill(thread: RawPthread, signal: c_int) -> c_int;
    }

    /// # Safety
    ///
    /// If it returns true, the handle may only be passed to `release`.
    #[cfg(target_os = "linux")]
    pub(super) unsafe fn has_exited(thread: &JoinHandle<()>) -> bool {
        // SAFETY: the rule is a thread that is joined or detached only once. The handle shows that
        // nobody has done so yet, and by the caller's word nobody will after a success.
        unsafe { pthread_tryjoin_np(thread.as_pthread_t(), std::ptr::null_mut()) == 0 }
    }

    /// The thread has been joined, so std must not detach it.
    #[cfg(target_os = "linux")]
    pub(super) fn release(thread: JoinHandle<()>) {
        thread.into_pthread_t();
    }

    /// # Safety
    ///
    /// Only Linux has a rule.
    #[cfg(not(target_os = "linux"))]
    pub(super) unsafe fn has_exited(thread: &JoinHandle<()>) -> bool {
        const ESRCH: c_int = 3;
        // SAFETY: the rule is a thread that has not been joined or detached, as the handle shows.
        // Signal 0 is not sent.
        unsafe { pthread_kill(thread.as_pthread_t(), 0) == ESRCH }
    }

    pub(crate) fn is_current(thread: &JoinHandle<()>) -> bool {
        thread.as_pthread_t() == pthread_self()
    }

    pub(crate) fn can_wait_for_threads() -> bool {
        true
    }

    pub(crate) fn are_other_threads_killed() -> bool {
        false
    }
}

/// Before Rust 1.98, std runs the destructors of thread-locals from a TLS callback. That is under the
/// loader lock, without which no other thread can start or exit. No documented call tells whether a
/// thread holds it, but another callback, called just before, can note which thread is exiting.
#[cfg(windows)]
mod windows {
    use std::ffi::c_void;
    use std::os::windows::io::AsRawHandle;
    use std::ptr;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use std::thread::JoinHandle;

    use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
    use windows_sys::Win32::System::Threading::{
        GetCurrentThreadId, GetThreadId, WaitForSingleObject,
    };

    windows_link::link!("ntdll.dll" "system" fn RtlDllShutdownInProgress() -> u8);

    const DLL_PROCESS_DETACH: u32 = 0;
    const DLL_THREAD_DETACH: u32 = 3;
    /// No thread has this id.
    const NOBODY: u32 = 0;

    /// The thread that last began to exit. The loader lock orders the writes, and a thread that
    /// starts clears it, so an id that is used again is not mistaken.
    static EXITING: AtomicU32 = AtomicU32::new(NOBODY);

    /// The linker sorts callbacks by section: the list begins at `XLA`, and std's is in `XLB`.
    #[unsafe(link_section = ".CRT$XLAB")]
    static CALLBACK: extern "system" fn(*mut c_void, u32, *mut c_void) = note_exit;

    extern "system" fn note_exit(_module: *mut c_void, reason: u32, _reserved: *mut c_void) {
        let exiting = match reason {
            DLL_PROCESS_DETACH | DLL_THREAD_DETACH => current_id(),
            _ => NOBODY,
        };
        EXITING.store(exiting, Relaxed);
    }

    fn current_id() -> u32 {
        // SAFETY: the call has no rule to keep.
        unsafe { GetCurrentThreadId() }
    }

    pub(crate) fn is_current(thread: &JoinHandle<()>) -> bool {
        // SAFETY: the rule is an open handle, and `thread` keeps it open.
        unsafe { GetThreadId(thread.as_raw_handle()) == current_id() }
    }

    /// # Safety
    ///
    /// Only Linux has a rule.
    pub(super) unsafe fn has_exited(thread: &JoinHandle<()>) -> bool {
        // SAFETY: the rule is an open handle, and `thread` keeps it open.
        unsafe { WaitForSingleObject(thread.as_raw_handle(), 0) == WAIT_OBJECT_0 }
    }

    /// A process that exits kills its other threads, whatever locks they hold, and only then destroys
    /// the last one's thread-locals.
    pub(crate) fn are_other_threads_killed() -> bool {
        // SAFETY: the call has no rule to keep.
        unsafe { RtlDllShutdownInProgress() != 0 }
    }

    pub(crate) fn can_wait_for_threads() -> bool {
        // SAFETY: the rule is a valid pointer. The read keeps the linker from dropping the callback.
        unsafe { ptr::from_ref(&CALLBACK).read_volatile() };
        EXITING.load(Relaxed) != current_id()
    }
}
