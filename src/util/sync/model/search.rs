//! Tells loom which executions are worth exploring.

use std::cell::Cell;

std::thread_local! {
    /// Loom's own flag cannot be read.
    static IS_EXPLORING: Cell<bool> = const { Cell::new(true) };
}

pub(super) fn reset() {
    IS_EXPLORING.set(true);
}

/// Follows one schedule from here on. Models call this in place of loom's.
pub fn stop_exploring() {
    IS_EXPLORING.set(false);
    loom::stop_exploring();
}

/// Undoes [`stop_exploring`].
pub fn explore() {
    IS_EXPLORING.set(true);
    loom::explore();
}

/// For a load that was given a value which it may not read, and goes on with the newest. Loom tries
/// that value in another execution, unless it is not exploring.
pub(super) fn skip_repetition() {
    if IS_EXPLORING.get() {
        loom::skip_branch();
    }
}
