//! Random operations on a `Simulation`, checked against a plain sorted list. Runs overlap only on
//! a pool, so `pool` checks the limits on them there.
//!
//! The seed is fixed, so a run is repeatable. `PROPTEST_RNG_SEED` picks another, and
//! `PROPTEST_CASES` sets how many scripts each test tries.

#[path = "../support/mod.rs"]
mod support;

mod harness;
mod model;
mod pool;
mod script;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use script::Mix;

fn config() -> ProptestConfig {
    let from_environment = ProptestConfig::default();
    let rng_seed = match from_environment.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1801),
        chosen => chosen,
    };
    ProptestConfig {
        rng_seed,
        failure_persistence: None,
        ..from_environment
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn one_shots_match_the_model((settings, ops) in Mix::ONE_SHOTS.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn crowded_deadlines_match_the_model((settings, ops) in Mix::CROWDED.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn periodic_tasks_and_timers_match_the_model((settings, ops) in Mix::RECURRING.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn the_policies_for_a_full_scheduler_match_the_model((settings, ops) in Mix::FULL.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn both_shutdowns_match_the_model((settings, ops) in Mix::SHUTDOWNS.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn priorities_and_expiry_match_the_model((settings, ops) in Mix::SETTINGS.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn waiting_for_room_matches_the_model((settings, ops) in Mix::ROOM.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn groups_and_their_endings_match_the_model((settings, ops) in Mix::EVERYTHING.scripts()) {
        harness::run(settings, &ops);
    }

    #[test]
    fn groups_that_limit_their_runs_match_the_model((settings, ops) in Mix::LIMITED.scripts()) {
        harness::run(settings, &ops);
    }
}
