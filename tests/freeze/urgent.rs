//! Freezes other threads in mid-call, beside a worker that is reserved for `High` work.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::{fs, path::PathBuf};

use futures_executor::block_on;
use tourbillon::{Handle, Priority, Scheduler};

use crate::freezer::{Freezer, Progress, Victim};
use crate::support::{HOUR, NOW, PATIENCE, finish, ms, us, wait_until};

/// For each kind of thread. Each takes a millisecond or more.
const FREEZES: usize = 200;
/// The index of the first reserved worker.
const RESERVED: usize = 4096;
/// The caller pauses while so many tasks are pending.
const MOST_PENDING: usize = 500;

/// A pool with one worker of each class, and a thread that makes one call over and over.
struct Rig {
    scheduler: Scheduler,
    high: Handle,
    worker: Victim,
    /// The reserved worker's directory in `/proc`.
    reserved: PathBuf,
    caller: JoinHandle<()>,
    /// The caller stops when this is dropped.
    laps: Arc<AtomicUsize>,
}

impl Rig {
    fn start(priority: Priority, call: fn(&Handle)) -> Rig {
        let ((started, workers), (found, directories)) = (mpsc::channel(), mpsc::channel());
        let scheduler = Scheduler::builder()
            .workers(1)
            .high_priority_workers(1)
            .thread_factory(move |spec| {
                let (index, found) = (spec.worker_index(), found.clone());
                let thread = thread::Builder::new().spawn(move || {
                    if index == Some(RESERVED) {
                        found.send(fs::canonicalize("/proc/thread-self")).unwrap();
                    }
                    spec.run();
                })?;
                if index == Some(0) {
                    // SAFETY: without `keep_alive` it lives until the rig drops the scheduler.
                    started.send(unsafe { Victim::new(&thread) }).unwrap();
                }
                Ok(thread)
            })
            .build()
            .unwrap();
        let (handle, laps) = (scheduler.with_priority(priority), Arc::default());
        let counted: Weak<AtomicUsize> = Arc::downgrade(&laps);
        let caller = thread::spawn(move || {
            while let Some(laps) = counted.upgrade() {
                match handle.metrics().pending < MOST_PENDING {
                    true => (0..50).for_each(|_| call(&handle)),
                    false => thread::sleep(us(50)),
                }
                laps.fetch_add(1, Relaxed);
            }
        });
        let rig = Rig {
            high: scheduler.with_priority(Priority::High),
            scheduler,
            worker: workers.recv().unwrap(),
            reserved: directories.recv().unwrap().unwrap(),
            caller,
            laps,
        };
        // The C library takes locks while a thread starts and first uses its thread-locals.
        (0..10).for_each(|_| rig.let_others_move_on());
        rig
    }

    fn caller(&self) -> Victim {
        // SAFETY: it runs until `finish`, and its handle keeps its id valid even if it panics.
        unsafe { Victim::new(&self.caller) }
    }

    /// Waits until the caller and the ordinary worker have ended whatever they are doing now.
    fn let_others_move_on(&self) {
        let laps = self.laps.load(Relaxed);
        finish(self.scheduler.submit(|| ()).unwrap()).unwrap();
        wait_until("the caller goes on", || self.laps.load(Relaxed) > laps);
    }

    /// A thread that spins or yields is in the state `R`, even while it has no core.
    fn is_reserved_asleep(&self) -> bool {
        let status = fs::read_to_string(self.reserved.join("status")).unwrap();
        status.contains("State:\tS")
    }

    fn finish(self) {
        drop(self.laps);
        self.caller.join().unwrap();
    }
}

fn execute(handle: &Handle) {
    handle.execute(|| ()).unwrap();
}

fn schedule(handle: &Handle) {
    handle.schedule(us(fastrand::u64(1..200)), || ()).unwrap();
}

fn mix(handle: &Handle) {
    execute(handle);
    schedule(handle);
    let task = handle.schedule(HOUR, || ()).unwrap();
    task.reschedule(us(50));
    task.cancel();
}

fn list(handle: &Handle) {
    schedule(handle);
    handle.tasks();
}

/// The frozen thread may hold up `High` work here, but the reserved worker must sleep meanwhile.
fn assert_reserved_worker_sleeps(
    priority: Priority,
    call: fn(&Handle),
    victim: fn(&Rig) -> Victim,
) {
    let mut freezer = Freezer::new(PATIENCE / 3);
    let rig = Rig::start(priority, call);
    let (due, low) = (rig.high.clone(), rig.high.with_priority(Priority::Low));
    // It wakes the reserved worker during each freeze, and has it push to a lane of each kind.
    let beat = move || {
        [&due, &low]
            .into_iter()
            .for_each(|handle| drop(handle.execute(|| ())))
    };
    let heartbeat = rig
        .high
        .schedule_with_fixed_delay(NOW, us(500), beat)
        .unwrap();
    for _ in 0..FREEZES {
        let progress = freezer.while_frozen(victim(&rig), || {
            thread::sleep(ms(1));
            wait_until("the reserved worker sleeps", || rig.is_reserved_asleep());
        });
        assert_eq!(
            progress,
            Progress::Independent,
            "the reserved worker did not sleep"
        );
    }
    heartbeat.cancel();
    rig.finish();
}

fn assert_high_work_goes_on(victim: fn(&Rig) -> Victim) {
    let mut freezer = Freezer::new(PATIENCE / 3);
    let rig = Rig::start(Priority::Low, mix);
    for _ in 0..FREEZES {
        let progress = freezer.while_frozen(victim(&rig), || {
            finish(rig.high.schedule(us(100), || ()).unwrap()).unwrap();
            finish(rig.high.submit(|| ()).unwrap()).unwrap();
            block_on(rig.high.sleep(us(100))).unwrap();
        });
        assert_eq!(
            progress,
            Progress::Independent,
            "High work waited for the frozen thread"
        );
        // A thread that is frozen while it helps with `High` work does hold that up.
        wait_until("the reserved worker sleeps", || rig.is_reserved_asleep());
        rig.let_others_move_on();
    }
    rig.finish();
}

#[test]
fn the_reserved_worker_sleeps_behind_a_frozen_high_execute() {
    assert_reserved_worker_sleeps(Priority::High, execute, Rig::caller);
}

#[test]
fn the_reserved_worker_sleeps_behind_a_frozen_high_schedule() {
    assert_reserved_worker_sleeps(Priority::High, schedule, Rig::caller);
}

#[test]
fn the_reserved_worker_sleeps_behind_a_frozen_low_execute() {
    assert_reserved_worker_sleeps(Priority::Low, execute, Rig::caller);
}

#[test]
fn the_reserved_worker_sleeps_behind_a_frozen_caller_of_tasks() {
    assert_reserved_worker_sleeps(Priority::High, list, Rig::caller);
}

#[test]
fn the_reserved_worker_sleeps_behind_a_frozen_worker() {
    assert_reserved_worker_sleeps(Priority::High, mix, |rig| rig.worker);
}

#[test]
fn high_work_goes_on_beside_a_frozen_worker() {
    assert_high_work_goes_on(|rig| rig.worker);
}

#[test]
fn high_work_goes_on_beside_a_frozen_low_submitter() {
    assert_high_work_goes_on(Rig::caller);
}
