//! A scheduler that is flooded in a process whose memory is limited.

use std::hint::black_box;
use std::iter;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tourbillon::{RejectReason, Scheduler};

use crate::process::{self, isolated, leaving_no_thread};
use crate::support::heap::{self, CACHE_ALLOWANCE, MIB};
use crate::support::{HOUR, finish, gate, wait_until};
use crate::{MOMENT, assert_working};

const DEFAULT_CAPACITY: usize = 1 << 24;

/// A waiting task takes about 80 bytes. The rest is for the allocator's headers and reserves.
const HEADROOM: usize = DEFAULT_CAPACITY * 128;

/// The tables that number the wheel's chunks and list the pages keep their size: see promise 15.
const TABLES: usize = DEFAULT_CAPACITY / 2;

/// Lets the address space of this process grow by `headroom` bytes and no more.
fn cap_memory(headroom: usize) {
    let bytes = (process::status("VmSize") * 1024 + headroom) as libc::rlim_t;
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    // SAFETY: `limit` is a valid `rlimit` that outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);

    let mut too_much = Vec::<u8>::new();
    assert!(
        too_much.try_reserve(headroom + 64 * MIB).is_err(),
        "the cap does not hold"
    );
    black_box(too_much);
}

#[test]
#[ignore = "takes 2 GiB and is slow without optimisation; sanitizers cannot run under the cap"]
fn a_full_default_scheduler_refuses_and_then_recovers() {
    isolated(|| {
        let scheduler = Scheduler::new(1).unwrap();
        assert_working(&scheduler);
        let mut tasks = Vec::with_capacity(DEFAULT_CAPACITY);
        cap_memory(HEADROOM);
        let empty = heap::live_bytes();
        let schedule = || scheduler.schedule(HOUR, || ());

        // The second flood fits under the cap only if the first gave its memory back.
        for _ in 0..2 {
            tasks.extend(iter::repeat_with(|| schedule().unwrap()).take(DEFAULT_CAPACITY));
            assert_eq!(scheduler.metrics().pending, DEFAULT_CAPACITY);
            let full = heap::live_bytes();
            println!("{} bytes a task", (full - empty) / DEFAULT_CAPACITY);

            for _ in 0..1_000_000 {
                assert_eq!(schedule().unwrap_err().reason(), RejectReason::Full);
            }
            heap::assert_within(full, CACHE_ALLOWANCE);

            assert!(tasks.pop().unwrap().cancel());
            assert_working(&scheduler);

            assert!(tasks.drain(..).all(|task| task.cancel()));
            assert_eq!(scheduler.metrics().pending, 0);
            assert_working(&scheduler);
            wait_until("the memory is back", || {
                heap::live_bytes() <= empty + CACHE_ALLOWANCE + TABLES
            });
            println!("{} bytes are left", heap::live_bytes() - empty);
        }
    });
}

#[test]
#[ignore = "sanitizers cannot run under the cap"]
fn a_pool_recovers_after_its_workers_stacks_have_reached_the_cap() {
    // Too large for the C library to keep for the next thread.
    const STACK: usize = 256 * MIB;
    const BURST: usize = 16;

    isolated(|| {
        let builder = Scheduler::builder().workers(BURST).stack_size(STACK);
        static HAS_FAILED: AtomicBool = AtomicBool::new(false);
        let builder = builder.thread_factory(|spec| {
            let started = spec.builder().spawn(|| spec.run());
            started.inspect_err(|_| HAS_FAILED.store(true, Relaxed))
        });
        let scheduler = builder.lazy_start(true).keep_alive(MOMENT).build().unwrap();
        // Stacks and the allocator's arenas are multiples of 64 MiB, so the odd part stays free.
        cap_memory(4 * STACK + 32 * MIB);

        for _ in 0..3 {
            leaving_no_thread(|| {
                let (gates, tasks): (Vec<_>, Vec<_>) = iter::repeat_with(gate)
                    .take(BURST)
                    .map(|(gate, pass)| (gate, scheduler.submit(pass).unwrap()))
                    .unzip();
                wait_until("the cap is met", || HAS_FAILED.swap(false, Relaxed));
                drop(gates);
                tasks.into_iter().for_each(|task| finish(task).unwrap());
            });
        }
    });
}
