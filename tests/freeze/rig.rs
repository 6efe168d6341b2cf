//! A scheduler under constant load, whose threads can be frozen.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use fastrand::Rng;
use tourbillon::Scheduler;

use crate::freezer::{Freezer, Progress, Victim};
use crate::support::load::client::{Board, Client};
use crate::support::load::counts::Counts;
use crate::support::load::target::Target;
use crate::support::load::{delay, witness};
use crate::support::{PATIENCE, wait_until, wait_until_idle};

/// The submitter's unaudited tasks: enough that it seldom has to wait for the oldest.
const WINDOW: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Submitter,
    Worker(usize),
    TimerThread,
}

pub struct Rig {
    scheduler: Scheduler,
    workers: usize,
    victims: HashMap<Role, Victim>,
    submitter: JoinHandle<Counts>,
    submitting: Arc<AtomicBool>,
    /// Makes the calls that have to complete during a freeze.
    bystander: Client,
    freezer: Freezer,
}

impl Rig {
    pub fn start(workers: usize) -> Rig {
        let freezer = Freezer::new(PATIENCE / 3);
        let (scheduler, mut victims) = scheduler_and_threads(workers);
        let board = Arc::<Board>::default();
        let submitting = Arc::new(AtomicBool::new(true));
        let submitter = thread::spawn({
            let client = Client::new(Rng::new(), board.clone());
            let target = Target::roomy(scheduler.handle());
            // Weak, so that it also stops when a failed test drops the rig.
            let submitting = Arc::downgrade(&submitting);
            let go_on = move || submitting.upgrade().is_some_and(|flag| flag.load(Relaxed));
            move || client.churn(&target, WINDOW, go_on)
        });
        // SAFETY: it runs until `finish`, and its handle keeps its id valid even if it panics.
        victims.insert(Role::Submitter, unsafe { Victim::new(&submitter) });

        // The C library takes locks while a thread starts and first uses its thread-locals.
        wait_until("the threads are warm", || {
            scheduler.metrics().completed > 5000
        });
        let bystander = Client::new(Rng::new(), board);
        Rig {
            scheduler,
            workers,
            victims,
            submitter,
            submitting,
            bystander,
            freezer,
        }
    }

    /// Freezes a thread, and meanwhile makes the calls of promise 13: on new tasks, and on those
    /// that the submitter is busy with and the scheduler is about to run.
    pub fn freeze(&mut self, role: Role) {
        let target = Target::roomy(self.scheduler.handle());
        let bystander = &mut self.bystander;
        let progress = self.freezer.while_frozen(self.victims[&role], || {
            bystander.interfere();
            for delay in [delay::brief, delay::near, delay::far].repeat(4) {
                let delay = delay(&mut bystander.rng);
                bystander.schedule_and_poke(&target, delay);
            }
        });
        assert_eq!(
            progress,
            Progress::Independent,
            "a call waited for the frozen {role:?}"
        );
        bystander.counts.count("freezes");
        bystander.audit_down_to(usize::MAX);
    }

    /// Keeps every worker inside a task, which leaves the wheel to the timer thread.
    pub fn with_workers_blocked(&mut self, body: impl FnOnce(&mut Rig)) {
        let all_blocked = Arc::new(Barrier::new(self.workers + 1));
        let gate = Arc::new(Mutex::new(()));
        let _closed = gate.lock().unwrap();
        for _ in 0..self.workers {
            let (all_blocked, gate) = (all_blocked.clone(), gate.clone());
            let block = move || {
                all_blocked.wait();
                drop(gate.lock());
            };
            self.scheduler.execute(block).unwrap();
        }
        all_blocked.wait();
        body(self);
    }

    /// Checks that no task was lost, early or ended twice.
    pub fn finish(mut self) {
        self.submitting.store(false, Relaxed);
        let mut counts = self.bystander.settle();
        counts.merge(self.submitter.join().unwrap());
        wait_until_idle(&self.scheduler);
        assert_eq!(witness::undropped(), 0);
        assert!(self.scheduler.shutdown_timeout(PATIENCE));
        println!("{counts}");
        assert!(
            counts.get("pokes at shared tasks") >= counts.get("freezes"),
            "too little contention"
        );
    }
}

fn scheduler_and_threads(workers: usize) -> (Scheduler, HashMap<Role, Victim>) {
    let (started, victims) = mpsc::channel();
    let scheduler = Scheduler::builder()
        .workers(workers)
        .on_panic(|_, _| {})
        .thread_factory(move |spec| {
            let role = spec.worker_index().map_or(Role::TimerThread, Role::Worker);
            let thread = thread::Builder::new().spawn(|| spec.run())?;
            // SAFETY: without `keep_alive` it lives until the rig shuts the scheduler down.
            started
                .send((role, unsafe { Victim::new(&thread) }))
                .unwrap();
            Ok(thread)
        })
        .build()
        .unwrap();
    (scheduler, victims.try_iter().collect())
}
