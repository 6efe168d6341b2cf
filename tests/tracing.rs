//! The `tracing` feature: tasks run in their submitter's span; panics and rejections are events.
#![cfg(feature = "tracing")]

mod support;

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tourbillon::{Handle, RejectReason, Repeat, Scheduler, Simulation};
use tracing::dispatcher::DefaultGuard;
use tracing::field::Field;
use tracing::span::Id;
use tracing::{Event, Level, Span, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

use support::{MILLISECOND, SECOND, boom, every_host, one_worker, tolerant};

#[derive(Debug)]
struct Logged {
    level: Level,
    fields: HashMap<&'static str, String>,
    span: Option<&'static str>,
}

/// Keeps the library's events, and the names of the spans that have closed.
#[derive(Clone, Default)]
struct Log {
    events: Arc<Mutex<Vec<Logged>>>,
    closed: Arc<Mutex<Vec<&'static str>>>,
    /// Each span that follows from another, and that other.
    links: Arc<Mutex<Vec<[&'static str; 2]>>>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        assert_eq!(event.metadata().target(), "tourbillon");
        let mut fields = HashMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}"));
        });
        self.events.lock().unwrap().push(Logged {
            level: *event.metadata().level(),
            fields,
            span: context.event_span(event).map(|span| span.name()),
        });
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, S>) {
        let names = [id, cause].map(|id| context.span(id).unwrap().name());
        self.links.lock().unwrap().push(names);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let name = context.span(&id).unwrap().name();
        self.closed.lock().unwrap().push(name);
    }
}

impl Log {
    /// Subscribes on this thread only, because tests run side by side.
    fn install() -> (Log, DefaultGuard) {
        let log = Log::default();
        let guard = tracing::subscriber::set_default(Registry::default().with(log.clone()));
        (log, guard)
    }

    #[track_caller]
    fn take_only_event(&self) -> Logged {
        let mut events = self.events.lock().unwrap();
        assert_eq!(events.len(), 1, "{events:?}");
        events.remove(0)
    }

    fn closed(&self) -> Vec<&'static str> {
        self.closed.lock().unwrap().clone()
    }
}

fn current_span() -> Option<&'static str> {
    Span::current().metadata().map(|span| span.name())
}

/// A task that reports the span of each of its runs, and a function that collects the reports.
fn span_reporter() -> (
    impl Fn() + Clone + Send + 'static,
    impl Fn() -> Vec<Option<&'static str>>,
) {
    let (report, reports) = mpsc::channel();
    let task = move || report.send(current_span()).unwrap();
    (task, move || reports.try_iter().collect())
}

#[test]
fn a_worker_enters_each_tasks_own_span_and_leaves_it() {
    let _log = Log::install();
    let pool = one_worker().build().unwrap();
    let first = info_span!("first").in_scope(|| pool.submit(current_span));
    let second = info_span!("second").in_scope(|| pool.schedule(MILLISECOND, current_span));
    let spans = [first, second].map(|task| task.unwrap().join().unwrap());
    assert_eq!(spans, [Some("first"), Some("second")]);
    assert_eq!(pool.submit(current_span).unwrap().join().unwrap(), None);
}

#[test]
fn every_kind_of_one_shot_carries_the_span() {
    let _log = Log::install();
    let (mut sim, (task, spans)) = (Simulation::new(), span_reporter());
    info_span!("request").in_scope(|| {
        sim.execute(task.clone()).unwrap();
        sim.submit(task.clone()).unwrap();
        sim.schedule(SECOND, task.clone()).unwrap();
        sim.schedule_at(sim.now() + SECOND, task).unwrap();
    });
    info_span!("event loop").in_scope(|| {
        sim.advance(SECOND);
        assert_eq!(current_span(), Some("event loop"));
    });
    assert_eq!(spans(), [Some("request"); 4]);
}

#[test]
fn propagate_spans_decides_whether_a_task_keeps_and_enters_its_span() {
    for on in [true, false] {
        let (log, _guard) = Log::install();
        let builder = Scheduler::builder().propagate_spans(on);
        let (mut sim, (task, spans)) = (builder.build_simulation().unwrap(), span_reporter());
        let group = sim.named("derived").group();
        let timers = info_span!("request").in_scope(|| {
            group.execute(task.clone()).unwrap();
            let permit = sim.reserve_blocking(Duration::ZERO).unwrap();
            permit.submit(task.clone()).unwrap();
            (sim.schedule_at_fixed_rate(SECOND, SECOND, task.clone())).unwrap();
            [
                sim.timer(task.clone()).unwrap(),
                sim.timer_with(move |_| task()).unwrap(),
            ]
        });
        assert_eq!(log.closed().is_empty(), on);
        assert!(timers.iter().all(|timer| timer.arm(SECOND)));
        sim.advance(SECOND);
        let expected = ["request", "request", "task", "task", "task"];
        assert_eq!(spans(), expected.map(|name| on.then_some(name)));
    }
}

#[test]
fn invoked_closures_carry_the_span() {
    let _log = Log::install();
    let pool = one_worker().build().unwrap();
    let _batch = info_span!("batch").entered();
    let all = pool.invoke_all([current_span], None).remove(0);
    assert_eq!(all.unwrap(), Some("batch"));
    let any = pool.invoke_any([|| current_span().ok_or("no span")], None);
    assert_eq!(any.unwrap(), "batch");
}

#[test]
fn a_periodic_task_follows_from_its_submitters_span_and_lets_it_close() {
    let (log, _guard) = Log::install();
    let (mut sim, (task, spans)) = (Simulation::new(), span_reporter());
    info_span!("job").in_scope(|| {
        let [at_rate, with_delay] = [task.clone(), task.clone()];
        sim.schedule_at_fixed_rate(SECOND, SECOND, at_rate).unwrap();
        sim.schedule_with_fixed_delay(SECOND, SECOND, with_delay)
            .unwrap();
        sim.schedule_repeating(Repeat::fixed_rate(SECOND), move |_| task())
            .unwrap();
    });
    assert_eq!(log.closed(), ["job"]);
    sim.advance(SECOND * 3);
    assert_eq!(spans(), [Some("task"); 9]);
    assert_eq!(*log.links.lock().unwrap(), [["task", "job"]; 3]);
    drop(sim);
    assert_eq!(log.closed(), ["job", "task", "task", "task"]);
}

#[test]
fn a_timer_follows_from_the_span_that_made_it_whoever_arms_it() {
    let (log, _guard) = Log::install();
    let (mut sim, (task, spans)) = (Simulation::new(), span_reporter());
    let timer = info_span!("connection").in_scope(|| sim.timer(task).unwrap());
    for _ in 0..2 {
        info_span!("packet").in_scope(|| timer.arm(SECOND));
        sim.advance(SECOND);
    }
    assert_eq!(spans(), [Some("task"); 2]);
    assert_eq!(*log.links.lock().unwrap(), [["task", "connection"]]);
    assert_eq!(log.closed(), ["connection", "packet", "packet"]);
}

#[test]
fn a_task_keeps_its_span_open_until_it_ends_and_no_longer() {
    let (log, _guard) = Log::install();
    let mut sim = Simulation::new();
    let _ran = info_span!("ran").in_scope(|| sim.schedule(SECOND, || ()).unwrap());
    let cancelled = info_span!("cancelled").in_scope(|| sim.schedule(SECOND, || ()).unwrap());
    assert!(log.closed().is_empty());
    cancelled.cancel();
    assert_eq!(log.closed(), ["cancelled"]);
    sim.advance(SECOND);
    assert_eq!(log.closed(), ["cancelled", "ran"]);
    assert!(log.events.lock().unwrap().is_empty(), "nothing went wrong");
}

#[test]
fn a_panic_is_an_error_event_and_the_worker_leaves_the_span() {
    let (log, _guard) = Log::install();
    let pool = one_worker().build().unwrap();
    let task = info_span!("doomed").in_scope(|| pool.execute(|| panic!("out of cheese")));
    task.unwrap();
    assert_eq!(pool.submit(current_span).unwrap().join().unwrap(), None);

    let event = log.take_only_event();
    assert_eq!(event.level, Level::ERROR);
    assert!(event.fields["panic"].contains("out of cheese"));
}

#[test]
fn each_panicking_run_is_an_event_even_with_a_panic_hook() {
    let (log, _guard) = Log::install();
    let builder = Scheduler::builder().on_panic(|_, _| {});
    let mut sim = builder.build_simulation().unwrap();
    let repeat = Repeat::fixed_rate(SECOND).continue_after_panic(true);
    sim.schedule_repeating(repeat, |_| panic!("again")).unwrap();
    for _ in 0..3 {
        sim.advance(SECOND);
        assert_eq!(log.take_only_event().level, Level::ERROR);
    }
}

#[test]
fn a_rejection_is_a_warning_that_gives_the_reason() {
    let (log, _guard) = Log::install();
    let expect_warning = |reason: RejectReason| {
        let event = log.take_only_event();
        assert_eq!((event.level, event.span), (Level::WARN, Some("caller")));
        assert_eq!(event.fields["reason"], format!("{reason:?}"));
    };
    let sim = Scheduler::builder().capacity(1).build_simulation().unwrap();
    let _caller = info_span!("caller").entered();

    let no_period = sim.schedule_at_fixed_rate(SECOND, Duration::ZERO, || ());
    expect_warning(no_period.unwrap_err().reason());
    sim.schedule(SECOND, || ()).unwrap();
    expect_warning(sim.execute(|| ()).unwrap_err().reason());
    sim.shutdown();
    expect_warning(sim.timer(|| ()).unwrap_err().reason());
}

#[test]
fn the_event_for_a_panic_is_inside_the_tasks_span() {
    let (log, _guard) = Log::install();
    let mut sim = tolerant().build_simulation().unwrap();
    let _timer = info_span!("doomed").in_scope(|| {
        sim.schedule(SECOND, boom).unwrap();
        sim.schedule_at_fixed_rate(SECOND * 2, SECOND, boom)
            .unwrap();
        let timer = sim.timer(boom).unwrap();
        assert!(timer.arm(SECOND * 3));
        timer
    });
    for span in ["doomed", "task", "task"] {
        sim.advance(SECOND);
        assert_eq!(log.take_only_event().span, Some(span));
    }
}

/// Each span would be the child of the one before, and closing the last would close all by recursion.
#[test]
fn an_instrumented_function_that_schedules_itself_keeps_few_spans_open() {
    const RUNS: usize = 10_000;
    const MOST_OPEN: usize = 100;

    fn poll_again(handle: Handle) {
        let _span = info_span!("poll").entered();
        let next = handle.clone();
        handle.schedule(SECOND, || poll_again(next)).unwrap();
    }

    let (log, _guard) = Log::install();
    let mut sim = Simulation::new();
    poll_again(sim.handle());
    for opened in 2..=RUNS {
        assert!(sim.step());
        let open = opened - log.closed.lock().unwrap().len();
        assert!(open <= MOST_OPEN, "{open} of {opened} spans are open");
    }
    drop(sim);
    assert_eq!(log.closed().len(), RUNS);
}

#[test]
fn a_task_that_a_task_submits_runs_in_its_submitters_span() {
    let _log = Log::install();
    let (mut sim, (task, spans)) = (Simulation::new(), span_reporter());
    let handle = sim.handle();
    let submit_two = move || {
        handle.execute(task.clone()).unwrap();
        info_span!("step").in_scope(|| handle.execute(task).unwrap());
    };
    info_span!("request").in_scope(|| sim.execute(submit_two).unwrap());
    sim.advance(SECOND);
    assert_eq!(spans(), [Some("request"), Some("step")]);
}

#[test]
fn a_tasks_events_and_its_panic_reach_its_submitters_scoped_subscriber() {
    let task = || {
        tracing::info!(target: "tourbillon", "about to fail");
        boom();
    };
    for mut host in every_host() {
        for span in [Some("step"), None] {
            let (log, guard) = Log::install();
            let submit = || host.submit(task).unwrap();
            let task = match span {
                Some(_) => info_span!("request").in_scope(|| info_span!("step").in_scope(submit)),
                None => submit(),
            };
            drop(guard);
            assert!(host.finish(task).unwrap_err().is_panic());
            host.call(|| tracing::info!(target: "tourbillon", "for nobody"));

            let events = log.events.lock().unwrap();
            let events = Vec::from_iter(events.iter().map(|event| (event.level, event.span)));
            assert_eq!(events, [(Level::INFO, span), (Level::ERROR, span)]);
            assert_eq!(
                log.closed(),
                span.map_or(vec![], |span| vec![span, "request"])
            );
        }
    }
}

#[test]
fn a_task_whose_submitter_had_no_subscriber_uses_its_runners() {
    let mut sim = tolerant().build_simulation().unwrap();
    sim.execute(boom).unwrap();
    let (log, _guard) = Log::install();
    sim.advance(SECOND);
    assert_eq!(log.take_only_event().level, Level::ERROR);
}
