//! Stops one thread of this process at whatever instruction it has reached.
//!
//! The thread is sent a signal, and its handler blocks on a socket until it is told to go on.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::thread::{JoinHandleExt, RawPthread};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use crate::support::{PATIENCE, heap};

// What the handler says.
const DECLINED: u8 = 0;
const FROZEN: u8 = 1;
const RELEASED: u8 = 2;
const GAVE_UP: u8 = 3;
// What it waits to hear.
const GO_ON: u8 = 4;

struct Line {
    test_end: UnixStream,
    handler_end: UnixStream,
}

static LINE: OnceLock<Line> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Victim(RawPthread);

impl Victim {
    /// # Safety
    ///
    /// The thread must not have ended when it is frozen.
    pub unsafe fn new<T>(thread: &JoinHandle<T>) -> Victim {
        Victim(thread.as_pthread_t())
    }
}

#[derive(Debug, PartialEq)]
#[must_use]
pub enum Progress {
    /// The work was done while the victim was still frozen.
    Independent,
    /// The work was not done until the victim gave up waiting for it.
    Blocked,
}

/// The right to freeze threads. There is one handler, so tests take turns.
pub struct Freezer {
    line: &'static Line,
    _turn: MutexGuard<'static, ()>,
}

impl Freezer {
    /// A frozen thread gives up and goes on after `limit`, so blocked work fails and does not hang.
    pub fn new(limit: Duration) -> Freezer {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let line = LINE.get_or_init(|| {
            install_handler();
            let (test_end, handler_end) = UnixStream::pair().unwrap();
            test_end.set_read_timeout(Some(PATIENCE)).unwrap();
            Line {
                test_end,
                handler_end,
            }
        });
        line.handler_end.set_read_timeout(Some(limit)).unwrap();
        Freezer { line, _turn: turn }
    }

    /// Freezes `victim` at a random moment, and does `work` meanwhile.
    ///
    /// Each call works on a new thread. A scheduler spreads threads over its shards, so some of
    /// them share the victim's, and each also makes a thread's first call into the library.
    pub fn while_frozen(&mut self, victim: Victim, work: impl FnOnce() + Send) -> Progress {
        while !self.try_freeze(victim) {}
        let worked = thread::scope(|scope| scope.spawn(work).join());
        let progress = self.thaw();
        worked.expect("the work panicked");
        progress
    }

    fn try_freeze(&self, victim: Victim) -> bool {
        // Spins, because a sleep would end at a timer interrupt, in step with the victim's own.
        let moment = Instant::now() + Duration::from_nanos(fastrand::u64(..200_000));
        while Instant::now() < moment {}
        // SAFETY: the thread is alive, as the caller of `Victim::new` promised.
        assert_eq!(unsafe { libc::pthread_kill(victim.0, libc::SIGUSR1) }, 0);
        hear(&self.line.test_end).expect("the handler answers") == FROZEN
    }

    fn thaw(&self) -> Progress {
        say(&self.line.test_end, GO_ON);
        if hear(&self.line.test_end).expect("the handler answers") == RELEASED {
            return Progress::Independent;
        }
        // Left unread, it would release the next victim at once.
        assert_eq!(hear(&self.line.handler_end), Some(GO_ON));
        Progress::Blocked
    }
}

fn say(mut socket: &UnixStream, word: u8) {
    socket.write_all(&[word]).expect("both ends stay open");
}

fn hear(mut socket: &UnixStream) -> Option<u8> {
    let mut word = [0];
    socket.read_exact(&mut word).ok().map(|()| word[0])
}

fn install_handler() {
    // SAFETY: all zeroes is a valid `sigaction` with no flags, and `on_signal` has the signature
    // of a handler and makes only async-signal-safe calls.
    let status = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(libc::c_int) as libc::sighandler_t;
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut())
    };
    assert_eq!(status, 0);
}

extern "C" fn on_signal(_: libc::c_int) {
    let Some(Line { handler_end, .. }) = LINE.get() else {
        return;
    };
    // SAFETY: the location of this thread's `errno` is valid for as long as the thread lives.
    let errno = unsafe { *libc::__errno_location() };
    if heap::in_allocator() {
        // The allocator has locks of its own, which promise 13 leaves out.
        say(handler_end, DECLINED);
    } else {
        say(handler_end, FROZEN);
        say(handler_end, hear(handler_end).map_or(GAVE_UP, |_| RELEASED));
    }
    // SAFETY: as above. The interrupted code may be about to read it.
    unsafe { *libc::__errno_location() = errno };
}
