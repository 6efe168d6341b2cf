//! Raising panics, and looking into panics and errors.

use std::any::Any;
use std::panic;

use tourbillon::{JoinError, RejectReason, Rejected};

pub const BOOM: &str = "boom";

/// A task that panics with [`BOOM`].
pub fn boom() {
    panic!("{BOOM}");
}

/// The payload of a panic that a test raises on purpose.
pub struct Planned;

/// Panics without calling the panic hook, so that a million of these print nothing.
pub fn planned_panic() -> ! {
    panic::resume_unwind(Box::new(Planned))
}

pub fn panic_message(payload: &(dyn Any + Send)) -> String {
    let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal
        .or_else(|| payload.downcast_ref::<String>().cloned())
        .expect("the payload is not a string")
}

#[track_caller]
pub fn message_of(error: JoinError) -> String {
    panic_message(&*error.try_into_panic().expect("not a panic"))
}

/// Why a submission was refused, or `None` if it was accepted.
pub fn refusal<T, F>(submission: Result<T, Rejected<F>>) -> Option<RejectReason> {
    submission.err().map(|rejected| rejected.reason())
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, word: &str) {
    let text = text.to_string();
    assert!(
        text.to_lowercase().contains(word),
        "{text:?} does not mention {word:?}"
    );
}
