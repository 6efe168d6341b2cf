//! Hints about memory, for the processor and for AddressSanitizer. None changes what a program does.

#![allow(unsafe_code)]

/// Starts to load the cache line at `address`, which may be any.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Tells AddressSanitizer which blocks are free, so that it reports a task that is used after its end.
#[cfg(tourbillon_asan)]
pub(crate) mod asan {
    use std::ptr::NonNull;

    unsafe extern "C" {
        #[link_name = "__asan_poison_memory_region"]
        pub(crate) safe fn poison(memory: NonNull<u8>, size: usize);
        #[link_name = "__asan_unpoison_memory_region"]
        pub(crate) safe fn unpoison(memory: NonNull<u8>, size: usize);
    }
}

#[cfg(not(tourbillon_asan))]
pub(crate) mod asan {
    use std::ptr::NonNull;

    pub(crate) fn poison(_memory: NonNull<u8>, _size: usize) {}
    pub(crate) fn unpoison(_memory: NonNull<u8>, _size: usize) {}
}
