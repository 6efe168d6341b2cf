//! The traits of the public types, and what the errors say.

use std::cell::Cell;
use std::collections::HashSet;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::io;
use std::ops::Deref;
use std::sync::mpsc;

use tourbillon::*;

use crate::support::*;

/// `Send`, but neither `Sync`, `Debug` nor `Clone`, like many a closure and result.
struct Opaque(Cell<u8>);

/// Compiles only if each type has the bounds.
macro_rules! assert_impl {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

assert_impl!(Scheduler, Driver, Simulation => Deref<Target = Handle> + Send + Debug);
assert_impl!(Scheduler, Timer, TaskHandle<Opaque>, CancelGuard<Opaque> => Send + Sync + Debug);
assert_impl!(Handle, TaskControl, VirtualClock => Clone + Send + Sync + Debug);
assert_impl!(Builder, ThreadSpec, Unstarted => Send + Debug);
assert_impl!(Task<'static>, RunContext => Debug);
assert_impl!(CancelGuard<u8> => Deref<Target = TaskHandle<u8>>);
assert_impl!(TaskHandle<u8>, CancelGuard<u8> => Future<Output = Result<u8, JoinError>>);
assert_impl!(
    Metrics, MissedRuns, RejectReason, Repeat, TaskId, TaskInfo, TaskStatus, TimeoutError, WhenFull
        => Copy + Eq + Send + Sync + Debug
);
assert_impl!(
    ConfigError, InvokeAnyError<io::Error>, JoinError, RejectReason, Rejected<Opaque>, TimeoutError
        => Error + Send + Sync + 'static
);
assert_impl!(Rejected<Opaque> => Into<RejectReason> + Into<io::Error>);
assert_impl!(Group => Deref<Target = Handle> + Send + Sync + Debug);
assert_impl!(Terminated => Future<Output = ()> + Send + Unpin + Debug);
assert_impl!(Reserve => Future<Output = Result<Permit, RejectReason>> + Send + Unpin + Debug);
assert_impl!(Permit => Send + Debug);
assert_impl!(Priority => Copy + Ord + Default + Send + Sync + Debug);
assert_impl!(TaskSnapshot => Clone + Display + Send + Sync + Debug);

#[test]
fn closures_and_results_need_only_be_send() {
    for mut host in every_host() {
        let input = Opaque(Cell::new(7));
        assert_eq!(host.call(move || input).0.get(), 7);
    }
}

#[test]
fn the_question_mark_takes_a_rejection_with_any_closure() {
    fn submit<E>(handle: &Handle) -> Result<(), E>
    where
        E: From<Rejected<Box<dyn FnOnce() + Send>>>,
    {
        let (_, not_sync) = mpsc::channel::<()>();
        handle.execute(Box::new(holding(not_sync)) as Box<dyn FnOnce() + Send>)?;
        Ok(())
    }
    let handle = Simulation::new().handle();
    assert_eq!(submit(&handle), Err(RejectReason::Shutdown));
    assert_mentions(submit::<io::Error>(&handle).unwrap_err(), "shut");
    assert_mentions(
        submit::<Box<dyn Error + Send + Sync>>(&handle).unwrap_err(),
        "shut",
    );
}

#[test]
fn a_rejection_names_its_cause() {
    let causes = [
        (RejectReason::Shutdown, "shut"),
        (RejectReason::Full, "full"),
        (RejectReason::ZeroPeriod, "period"),
        (RejectReason::NoWorker, "worker"),
    ];
    for (reason, word) in causes {
        assert_mentions(reason, word);
    }
    let rejected = Simulation::new()
        .schedule_at_fixed_rate(NOW, NOW, || ())
        .unwrap_err();
    assert_mentions(&rejected, "period");
    assert_mentions(format!("{rejected:?}"), "zeroperiod");
}

#[test]
fn a_timeout_error_names_its_cause() {
    assert_mentions(TimeoutError::Elapsed, "time");
    assert_mentions(TimeoutError::Rejected(RejectReason::Shutdown), "shut");
}

#[test]
fn an_io_error_keeps_the_kind_of_its_cause() {
    use io::ErrorKind::{InvalidInput, Other, WouldBlock};

    let kinds = [
        (io::Error::from(RejectReason::ZeroPeriod), InvalidInput),
        (RejectReason::Full.into(), Other),
        (ConfigError::ZeroWorkers.into(), InvalidInput),
        (ConfigError::Spawn(WouldBlock.into()).into(), WouldBlock),
    ];
    for (error, kind) in kinds {
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[test]
fn a_join_error_names_its_cause() {
    let mut host = Kind::Simulation.host();
    let [cancelled, panicked] = [(); 2].map(|()| host.submit(boom).unwrap());
    assert!(cancelled.cancel());

    let panicked = host.finish(panicked).unwrap_err();
    assert_mentions(&panicked, "panic");
    assert_mentions(&panicked, BOOM);
    assert_eq!(panicked.reject_reason(), None);

    let cancelled = cancelled.join().unwrap_err().try_into_panic().unwrap_err();
    assert_mentions(&cancelled, "cancel");
    assert!(cancelled.is_cancelled() && !cancelled.is_panic());
    assert_eq!(cancelled.reject_reason(), None);

    host.shutdown();
    assert_mentions(
        host.invoke_all([|| ()], None).remove(0).unwrap_err(),
        "shut",
    );
}

#[test]
fn the_errors_of_invoke_any_can_be_told_apart() {
    let cancelled = Simulation::new().submit(|| ()).unwrap();
    let errors = [
        InvokeAnyError::Empty,
        InvokeAnyError::TimedOut,
        InvokeAnyError::Failed(io::Error::other("no route")),
        InvokeAnyError::Join(cancelled.join().unwrap_err()),
    ];
    assert_mentions(&errors[1], "time");
    assert_eq!(
        HashSet::from(errors.map(|error| error.to_string())).len(),
        4
    );
}

#[test]
fn debug_output_names_the_type() {
    fn assert_names(value: impl Debug, name: &str) {
        let text = format!("{value:?}");
        assert!(text.starts_with(name), "{text}");
    }
    let sim = Simulation::new();
    let task = sim.schedule(HOUR, || Opaque(Cell::new(0))).unwrap();
    assert_names(tolerant(), "Builder");
    assert_names(one_worker().build().unwrap(), "Scheduler");
    assert_names(one_worker().build_driver(|| ()).unwrap(), "Driver");
    assert_names(&sim, "Simulation");
    assert_names(sim.handle(), "Handle");
    assert_names(sim.timer(|| ()).unwrap(), "Timer");
    assert_names(&task, "TaskHandle");
    assert_names(task.control(), "TaskControl");
    assert_names(sim.group(), "Group");
    assert_names(sim.terminated(), "Terminated");
    assert_names(sim.reserve(), "Reserve");
    assert_names(sim.reserve_blocking(NOW).unwrap(), "Permit");
    assert_names(&sim.tasks()[0], "TaskSnapshot");
    assert_names(sim.shutdown_now().remove(0), "Unstarted");
    assert_names(task.cancel_on_drop(), "CancelGuard");
}
