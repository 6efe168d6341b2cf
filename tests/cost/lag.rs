//! `lag` takes amortised constant work, however many groups have tasks waiting at their limits.

use std::collections::VecDeque;

use tourbillon::{Limits, Simulation};

use super::limits::{allowed_mean, work_of};
use super::support::us;
use crate::util::meter;

#[derive(Clone, Copy, Debug)]
enum Change {
    Nothing,
    RunOldest,
    CancelOldest,
    CancelNewest,
}

/// The mean work of `lag`, called after each change to a backlog of two tasks in each group.
fn mean_work(groups: usize, change: Change) -> f64 {
    let (mut sim, serial) = (Simulation::new(), Limits::new().max_running(1));
    let groups = Vec::from_iter((0..groups).map(|_| sim.group_with(serial)));
    let mut tasks = VecDeque::new();
    for group in groups.iter().chain(&groups) {
        tasks.push_back((sim.now(), group.submit(|| ()).unwrap()));
        sim.stall(us(1));
    }
    let (calls, mut work) = (tasks.len() - 1, 0);
    for _ in 0..calls {
        match change {
            Change::Nothing => {}
            Change::RunOldest => assert!(sim.step() && tasks.pop_front().unwrap().1.is_finished()),
            Change::CancelOldest => assert!(tasks.pop_front().unwrap().1.cancel()),
            Change::CancelNewest => assert!(tasks.pop_back().unwrap().1.cancel()),
        }
        let (lag, units) = work_of(|| sim.lag());
        assert_eq!(lag, sim.now() - tasks[0].0);
        work += units;
    }
    work as f64 / calls as f64
}

#[test]
fn lag_takes_no_more_work_with_many_limited_groups() {
    use Change::*;
    let _turn = meter::take_turn();
    for change in [Nothing, RunOldest, CancelOldest, CancelNewest] {
        let [few, many] = [100, 3000].map(|groups| mean_work(groups, change));
        assert!(
            many <= allowed_mean(few),
            "from {few:.1} to {many:.1} with {change:?}"
        );
    }
}
