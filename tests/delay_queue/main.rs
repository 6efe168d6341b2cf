//! `DelayQueue`: its order, its keys, its memory and its wake-ups. `tests/cost` bounds its work.

#[path = "../support/mod.rs"]
mod support;

mod entries;
mod random;
mod waking;

use tourbillon::{DelayQueue, Simulation};

fn simulated<T>() -> (Simulation, DelayQueue<T>) {
    let sim = Simulation::new();
    let _entered = sim.enter();
    (sim, DelayQueue::new())
}
