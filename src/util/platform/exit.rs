//! What a thread may still do while it exits, which is when a destructor may drop a scheduler.

#![allow(unsafe_code)]

#[cfg(not(windows))]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(not(windows))]
mod unix {
    use std::os::unix::thread::{JoinHandleExt, RawPthread};
    use std::thread::JoinHandle;

    unsafe extern "C" {
        safe fn pthread_self() -> RawPthread;
    }

    /// It avoids `thread::current`, which panics in a pthread key's destructor that runs after std's.
    pub(crate) fn is_current(thread: &JoinHandle<()>) -> bool {
        thread.as_pthread_t() == pthread_self()
    }

    pub(crate) fn can_wait_for_threads() -> bool {
        true
    }
}

/// Windows runs the destructors of thread-locals under the loader lock, without which no other
/// thread can start or exit. No documented call tells whether a thread holds it. But std runs them
/// from a TLS callback, so another callback, called just before, can note which thread is exiting.
#[cfg(windows)]
mod windows {
    use std::ffi::c_void;
    use std::ptr;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use std::thread::{self, JoinHandle};

    use windows_sys::Win32::System::Threading::GetCurrentThreadId;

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
        thread.thread().id() == thread::current().id()
    }

    pub(crate) fn can_wait_for_threads() -> bool {
        // SAFETY: the rule is a valid pointer. The read keeps the linker from dropping the callback.
        unsafe { ptr::from_ref(&CALLBACK).read_volatile() };
        EXITING.load(Relaxed) != current_id()
    }
}
