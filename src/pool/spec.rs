//! A thread that the pool is counting on, from before it starts until it has left.

use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, thread};

use super::{Pool, timer_thread, worker};
use crate::engine::{Engine, Role, enter};
use crate::util::sync::{self, Arc, lock};

/// A thread that a scheduler wants, given to the [`thread_factory`](crate::Builder::thread_factory).
///
/// The factory starts a thread and calls [`run`](Self::run) on it. A worker's spec that is dropped
/// instead counts as a thread that could not start. Dropping the timer thread's stops the scheduler.
pub struct ThreadSpec {
    name: String,
    seat: Seat,
}

impl ThreadSpec {
    pub(super) fn worker(engine: &Arc<Engine>, index: usize) -> Self {
        Self::new(engine, Post::Starting(index), index + 1)
    }

    pub(super) fn timer_thread(engine: &Arc<Engine>) -> Self {
        Self::new(engine, Post::TimerThread, "timer")
    }

    fn new(engine: &Arc<Engine>, post: Post, suffix: impl fmt::Display) -> Self {
        let engine = engine.clone();
        let seat = Seat { engine, post };
        let name = format!("{}-{suffix}", seat.pool().settings.name);
        Self { name, seat }
    }

    /// The name for the thread: `prefix-1`, `prefix-2` and so on, or `prefix-timer`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [stack size](crate::Builder::stack_size) that was asked for, if one was.
    pub fn stack_size(&self) -> Option<usize> {
        self.seat.pool().settings.stack_size
    }

    /// A thread builder that has the name and the stack size already.
    pub fn builder(&self) -> thread::Builder {
        let builder = thread::Builder::new().name(self.name.clone());
        (self.stack_size().into_iter()).fold(builder, thread::Builder::stack_size)
    }

    /// Which worker this is, from 0, or `None` for the timer thread.
    pub fn worker_index(&self) -> Option<usize> {
        match self.seat.post {
            Post::Starting(index) | Post::Working(index) => Some(index),
            Post::TimerThread | Post::Left => None,
        }
    }

    /// Does the thread's work, and returns when the scheduler no longer needs it.
    pub fn run(self) {
        let Self { mut seat, .. } = self;
        let engine = seat.engine.clone();
        sync::sharpen_timed_waits();
        enter(&engine, Role::Host, || match seat.post {
            Post::TimerThread => timer_thread::run(&engine, seat.pool()),
            _ => worker::run(&engine, &mut seat),
        });
    }
}

impl fmt::Debug for ThreadSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadSpec")
            .field("name", &self.name)
            .field("stack_size", &self.stack_size())
            .field("worker_index", &self.worker_index())
            .finish()
    }
}

#[derive(Clone, Copy)]
enum Post {
    TimerThread,
    Starting(usize),
    Working(usize),
    Left,
}

/// A thread's place in the pool, which it gives up however it ends.
pub(super) struct Seat {
    engine: Arc<Engine>,
    post: Post,
}

pub(super) fn pool_of(engine: &Engine) -> &Pool {
    engine.pool().expect("only a pool starts threads")
}

impl Seat {
    fn pool(&self) -> &Pool {
        pool_of(&self.engine)
    }

    /// Reports that the worker has started, and is searching.
    pub(super) fn begin(&mut self) {
        if let Post::Starting(index) = self.post {
            self.post = Post::Working(index);
            self.pool().idle.start_searching();
            let mut roster = lock(&self.pool().roster);
            roster.starting -= 1;
            roster.failing = false;
        }
    }

    /// Leaves the pool if `should` says so under the roster's lock, and returns whether it did.
    pub(super) fn leave_if(&mut self, should: impl FnOnce(&Pool) -> bool) -> bool {
        let pool = pool_of(&self.engine);
        let mut roster = lock(&pool.roster);
        let (Post::Starting(index) | Post::Working(index)) = self.post else {
            return true;
        };
        if !should(pool) {
            return false;
        }
        if let Post::Starting(_) = self.post {
            roster.starting -= 1;
            roster.forfeited += 1;
            roster.failing = true;
        }
        roster.vacant.insert(index);
        pool.live.fetch_sub(1, Relaxed);
        self.post = Post::Left;
        true
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Post::TimerThread = self.post {
            // After termination this only frees the tickets of cancelled tasks.
            self.engine.stop_and_discard();
            self.pool().rouse();
        } else {
            self.leave_if(|_| true);
            self.pool().hand_over(&self.engine);
        }
    }
}
