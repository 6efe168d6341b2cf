//! What a scheduler knows about its tasks beside their closures, and what it shows of them.

mod hooks;
mod profile;
mod run_slot;
mod runs;
mod snapshot;

pub(crate) use self::hooks::{Hook, Hooks};
pub use self::hooks::{Task, TaskInfo};
pub(crate) use self::profile::{Label, Profile};
pub(crate) use self::run_slot::Recorder;
#[cfg(tourbillon_loom)]
pub use self::run_slot::model as run_slot_model;
pub(crate) use self::runs::Runs;
pub use self::snapshot::TaskSnapshot;
