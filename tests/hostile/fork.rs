//! The child of a `fork` has the parent's memory, and none of its other threads.

use std::panic;

use futures_executor::block_on;
use tourbillon::{Handle, Scheduler, time};

use crate::process::isolated;
use crate::support::{HOUR, PATIENCE};
use crate::{MOMENT, assert_working};

fn run_and_cancel_tasks(handle: &Handle) {
    for _ in 0..1000 {
        assert!(handle.schedule(HOUR, || ()).unwrap().cancel());
    }
    assert_working(handle);
}

#[test]
fn a_scheduler_built_in_the_child_works_and_so_does_the_parents() {
    isolated(|| {
        let inherited = Scheduler::new(2).unwrap();
        run_and_cancel_tasks(&inherited);
        block_on(time::sleep(MOMENT));

        // SAFETY: the child leaves the inherited scheduler alone, and ends without returning from here.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // SAFETY: `alarm` has no preconditions. Its signal ends a child that hangs.
            unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
            let outcome = panic::catch_unwind(|| {
                let own = Scheduler::new(2).unwrap();
                run_and_cancel_tasks(&own);
                // The process's timer lost its thread too.
                let _entered = own.enter();
                block_on(time::sleep(MOMENT));
            });
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(outcome.is_err().into()) };
        }
        assert!(child > 0);

        let mut status = 0;
        // SAFETY: `status` outlives the call.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 0);
        run_and_cancel_tasks(&inherited);
    });
}
