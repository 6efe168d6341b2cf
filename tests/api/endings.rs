//! Promise 2: exactly one ending, with each closure and result dropped exactly once.

use tourbillon::{Handle, Simulation, TaskControl, TaskHandle, TaskStatus};

use crate::support::*;

/// The ways in which a task can end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Run,
    Panic,
    Cancel,
    Shutdown,
    ShutdownNow,
    Drop,
}

impl Ending {
    const ALL: [Ending; 6] = [
        Ending::Run,
        Ending::Panic,
        Ending::Cancel,
        Ending::Shutdown,
        Ending::ShutdownNow,
        Ending::Drop,
    ];

    fn status(self) -> TaskStatus {
        match self {
            Ending::Run => TaskStatus::Completed,
            Ending::Panic => TaskStatus::Panicked,
            _ => TaskStatus::Cancelled,
        }
    }

    fn runs(self) -> usize {
        usize::from(self.status() != TaskStatus::Cancelled)
    }

    fn results(self) -> usize {
        usize::from(self == Ending::Run)
    }
}

/// A waiting one-shot that is bound for one ending.
struct Case {
    ending: Ending,
    host: Host,
    closures: Tally,
    results: Tally,
}

impl Case {
    fn each(check: impl Fn(Case, TaskHandle<Token>)) {
        for ending in Ending::ALL {
            for kind in Kind::ALL {
                println!("ending by {ending:?}");
                let case = Case {
                    ending,
                    host: kind.build(tolerant().run_delayed_after_shutdown(false)),
                    closures: Tally::default(),
                    results: Tally::default(),
                };
                let (token, results) = (case.closures.token(), case.results.clone());
                let task = case.host.schedule(HOUR, move || {
                    token.count_run();
                    if ending == Ending::Panic {
                        boom();
                    }
                    results.token()
                });
                check(case, task.unwrap());
            }
        }
    }

    /// Brings about the ending, and gives the host back unless that was its drop.
    fn end(mut self, task: &TaskControl) -> Option<Host> {
        match self.ending {
            Ending::Run | Ending::Panic => {
                assert!(task.reschedule(ms(1)));
                self.host.run_until(|| task.is_finished());
            }
            Ending::Cancel => assert!(task.cancel()),
            Ending::Shutdown => self.host.shutdown(),
            Ending::ShutdownNow => assert_eq!(self.host.shutdown_now().len(), 1),
            Ending::Drop => return None,
        }
        Some(self.host)
    }
}

#[test]
fn each_ending_drops_the_closure_once_and_leaves_the_result_to_join() {
    Case::each(|case, task| {
        let (ending, closures, results) =
            (case.ending, case.closures.clone(), case.results.clone());
        assert_eq!(closures.runs_and_drops(), (0, 0));

        let host = case.end(&task.control());
        assert_eq!(task.status(), ending.status());
        assert_eq!(closures.runs_and_drops(), (ending.runs(), 1));

        drop(host);
        let outcome = finish(task);
        assert_eq!(results.drops(), 0);
        assert_eq!(outcome.is_ok(), ending == Ending::Run);
        drop(outcome);
        assert_eq!(results.drops(), ending.results());
        assert_eq!(closures.runs_and_drops(), (ending.runs(), 1));
    });
}

#[test]
fn each_ending_drops_the_result_of_a_handle_that_was_dropped_first() {
    Case::each(|case, task| {
        let (ending, closures, results) =
            (case.ending, case.closures.clone(), case.results.clone());
        let control = task.control();
        drop(task);
        drop(case.end(&control));
        assert_eq!(control.status(), ending.status());
        drop(control);
        assert_eq!(closures.runs_and_drops(), (ending.runs(), 1));
        assert_eq!(results.drops(), ending.results());
    });
}

#[test]
fn each_ending_drops_the_result_of_a_handle_that_is_never_joined() {
    Case::each(|case, task| {
        let (ending, results) = (case.ending, case.results.clone());
        drop(case.end(&task.control()));
        drop(task);
        assert_eq!(results.drops(), ending.results());
    });
}

#[test]
fn each_ending_wakes_a_joiner_who_sees_it_in_status_and_metrics() {
    Case::each(|case, task| {
        let (ending, handle) = (case.ending, Handle::clone(&case.host));
        let control = task.control();
        let joiner = in_background(move || {
            let control = task.control();
            drop(task.join());
            (control.status(), handle.metrics())
        });
        joiner.assert_blocked();
        let _host = case.end(&control);

        let (status, metrics) = joiner.result();
        assert_eq!(status, ending.status());
        assert_eq!((metrics.pending, metrics.running), (0, 0));
        let endings = [
            (TaskStatus::Completed, metrics.completed),
            (TaskStatus::Panicked, metrics.panicked),
            (TaskStatus::Cancelled, metrics.cancelled),
        ];
        for (counted, count) in endings {
            assert_eq!(count, u64::from(counted == status), "{metrics:?}");
        }
    });
}

#[test]
fn each_ending_is_final() {
    Case::each(|case, task| {
        let (ending, closures) = (case.ending, case.closures.clone());
        let host = case.end(&task.control());
        assert!(!task.cancel());
        assert!(!task.reschedule(NOW));
        assert_eq!(task.remaining(), None);
        assert!(task.wait_timeout(NOW));
        drop(host);
        assert_eq!(task.status(), ending.status());
        assert_eq!(closures.runs_and_drops(), (ending.runs(), 1));
    });
}

#[test]
fn each_ending_of_a_periodic_task_drops_its_closure_once() {
    for ending in Ending::ALL.into_iter().filter(|&end| end != Ending::Run) {
        for mut host in every_host() {
            let tally = Tally::default();
            let token = tally.token();
            let task = host.schedule_at_fixed_rate(NOW, HOUR, move || {
                if token.count_run() == 2 {
                    boom();
                }
            });
            let task = task.unwrap();
            host.run_until(|| tally.runs() == 1 && task.status() == TaskStatus::Pending);
            assert_eq!(tally.drops(), 0);

            match ending {
                Ending::Run | Ending::Panic => {
                    assert!(task.reschedule(NOW));
                    host.run_until(|| task.is_finished());
                }
                Ending::Cancel => assert!(task.cancel()),
                Ending::Shutdown => host.shutdown(),
                Ending::ShutdownNow => assert!(host.shutdown_now().is_empty()),
                Ending::Drop => drop(host),
            }
            assert!(task.wait_timeout(PATIENCE), "{ending:?}");
            assert_eq!(task.status(), ending.status());
            assert_eq!(tally.runs_and_drops(), (1 + ending.runs(), 1), "{ending:?}");
        }
    }
}

#[test]
fn an_executed_closure_runs_and_is_dropped_once() {
    for mut host in every_host() {
        let tally = Tally::default();
        host.execute(tally.task()).unwrap();
        host.run_for(NOW);
        assert_eq!(tally.runs_and_drops(), (1, 1));
    }
}

#[test]
fn a_panic_payload_is_dropped_once_whether_or_not_it_is_taken() {
    let mut sim = tolerant().build_simulation().unwrap();
    let payloads = Tally::default();
    let [taken, joined, unjoined] = [(); 3].map(|()| {
        let payload = payloads.token();
        sim.submit(move || -> u8 { std::panic::panic_any(payload) })
            .unwrap()
    });
    sim.advance(NOW);
    assert_eq!(payloads.drops(), 0);

    let payload = taken.join().unwrap_err().try_into_panic().unwrap();
    assert!(payload.is::<Token>());
    drop((payload, joined.join(), unjoined));
    assert_eq!(payloads.drops(), 3);
}

#[test]
fn tasks_left_at_every_level_are_each_dropped_once() {
    let mut sim = Simulation::new();
    let tally = Tally::default();
    for delay in boundaries() {
        sim.schedule(delay, tally.task()).unwrap();
    }
    let ran = sim.advance(secs(1));
    assert_eq!(tally.runs_and_drops(), (ran, ran));
    sim.stall(HOUR);
    assert!(sim.step());
    drop(sim);
    assert_eq!(tally.runs_and_drops(), (ran + 1, boundaries().count()));
}
