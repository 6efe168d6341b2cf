//! Promise 15 for `DelayQueue`: loads that are known to be hard, and a seeded search for others.
//!
//! A load fills the queue, and then follows `next_wake` until it is empty, with other calls in
//! between. It is played at sizes N and 10N. `TOURBILLON_SEARCH_SECONDS` and
//! `TOURBILLON_SEARCH_SEED` mean what they do in `search`.
//!
//! An `Owner` comes back later than `next_wake` asks. `TOURBILLON_QUEUE_CROWD` sets the size of its
//! crowds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{DelayKey, DelayQueue, Simulation};

use super::limits::{SLICE, Steps, allowed_mean, work_of};
use super::support::heap::{KIB, thread_bytes};
use super::support::{DAY, HOUR, NOW, SECOND, long_search, ms, ns, secs, setting, us};

/// At 10N, one look at each entry is more than a slice.
const SIZE: usize = 3000;
const SHORT_SEARCH: u64 = 40;

/// The slots of every level, and the keys that the heap keeps room for.
const FIXED_BYTES: usize = 50 * KIB;
/// A key in the heap, and as much again for pages that are not full.
const BYTES_PER_ENTRY: usize = 2 * 24;
/// What one step may allocate or free, apart from the keys of the entries that it moves.
const BYTES_PER_STEP: usize = 64 * KIB;

/// Deadlines lie in the `width` that begins `from` after the start.
#[derive(Clone, Copy, Debug)]
struct Deadlines {
    from: Duration,
    width: Duration,
    order: Order,
}

#[derive(Clone, Copy, Debug)]
enum Order {
    Rising,
    Falling,
    Scattered,
}

#[derive(Clone, Copy, Debug)]
enum Pick {
    Oldest,
    Newest,
    Random,
}

#[derive(Clone, Copy, Debug)]
enum Op {
    Insert(Deadlines),
    Remove(Pick),
    Reset(Pick, Deadlines),
}

#[derive(Debug)]
struct Load {
    fill: Deadlines,
    /// Done in turn, N times in all, while the clock stands still.
    before: Vec<Op>,
    /// Done in turn, one after each of the first N values that expire.
    during: Vec<Op>,
}

struct Player {
    queue: DelayQueue<u64>,
    keys: VecDeque<DelayKey>,
    rng: Rng,
    start: Instant,
    size: usize,
    drawn: usize,
    steps: Steps,
}

impl Player {
    fn new(sim: &Simulation, size: usize) -> Self {
        let _entered = sim.enter();
        Self {
            queue: DelayQueue::with_capacity(3 * size),
            keys: VecDeque::with_capacity(3 * size),
            rng: Rng::with_seed(1),
            start: sim.now(),
            size,
            drawn: 0,
            steps: Steps::default(),
        }
    }

    fn step<T>(&mut self, name: &'static str, call: impl FnOnce(&mut DelayQueue<u64>) -> T) -> T {
        let before = thread_bytes();
        let (output, work) = work_of(|| self.steps.take(name, || call(&mut self.queue)));
        // A vector that is copied to grow or shrink changes by at least as much as it copies.
        let bytes = thread_bytes().abs_diff(before);
        let allowed = BYTES_PER_STEP + 24 * work as usize;
        assert!(bytes <= allowed, "{bytes} bytes in one {name}");
        output
    }

    fn deadline(&mut self, deadlines: Deadlines) -> Instant {
        let progress = (self.drawn % self.size) as f64 / self.size as f64;
        self.drawn += 1;
        let share = match deadlines.order {
            Order::Rising => progress,
            Order::Falling => 1.0 - progress,
            Order::Scattered => self.rng.f64(),
        };
        self.start + deadlines.from + deadlines.width.mul_f64(share)
    }

    fn take_key(&mut self, pick: Pick) -> DelayKey {
        let key = match pick {
            Pick::Oldest => self.keys.pop_front(),
            Pick::Newest => self.keys.pop_back(),
            Pick::Random => self
                .keys
                .swap_remove_back(self.rng.usize(..self.keys.len())),
        };
        key.expect("a load inserts more than it removes")
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Insert(deadlines) => {
                let deadline = self.deadline(deadlines);
                let key = self.step("insert_at", |queue| queue.insert_at(0, deadline));
                self.keys.push_back(key);
            }
            Op::Remove(_) | Op::Reset(..) if self.keys.is_empty() => {}
            Op::Remove(pick) => {
                let key = self.take_key(pick);
                self.step("remove", |queue| queue.remove(key));
            }
            Op::Reset(pick, deadlines) => {
                let (key, deadline) = (self.take_key(pick), self.deadline(deadlines));
                self.step("reset_at", |queue| queue.reset_at(key, deadline));
                self.keys.push_back(key);
            }
        }
        self.next_wake();
    }

    fn next_wake(&mut self) -> Option<Instant> {
        self.step("next_wake", DelayQueue::next_wake)
    }
}

impl Load {
    /// Checks each step and the bytes, and returns the work for each entry.
    fn play(&self, size: usize) -> f64 {
        let sim = Simulation::new();
        let mut player = Player::new(&sim, size);
        let baseline = thread_bytes();
        let ((), work) = work_of(|| {
            (0..size).for_each(|_| player.apply(Op::Insert(self.fill)));
            (self.before.iter().cycle().take(size)).for_each(|&op| player.apply(op));
            let (mut during, mut now) = (self.during.iter().cycle().take(size), sim.now());
            while let Some(wake) = player.next_wake() {
                now = now.max(wake);
                let expired = player.step("pop_expired", |queue| queue.pop_expired(now));
                if let Some(&op) = expired.and_then(|_| during.next()) {
                    player.apply(op);
                }
                let allowed = FIXED_BYTES + BYTES_PER_ENTRY * player.queue.len();
                assert!(thread_bytes() - baseline <= allowed as isize);
            }
        });
        assert!(player.queue.is_empty());
        player.steps.assert_bounded();
        work as f64 / size as f64
    }

    /// Returns the work for each entry at 10N.
    fn check(&self) -> f64 {
        println!("{self:?}");
        let (small, large) = (self.play(SIZE), self.play(10 * SIZE));
        // A load that begins to need the heap rises once. One that is too costly goes on rising.
        if large > allowed_mean(small) {
            let largest = self.play(100 * SIZE);
            assert!(
                largest <= allowed_mean(large),
                "{small}, {large}, {largest}"
            );
        }
        large
    }

    fn draw(rng: &mut Rng) -> Self {
        let mut ops = || Vec::from_iter((0..rng.usize(..4)).map(|_| Op::draw(rng)));
        Self {
            before: ops(),
            during: ops(),
            fill: Deadlines::draw(rng),
        }
    }
}

impl Op {
    fn draw(rng: &mut Rng) -> Self {
        let pick = (rng.choice([Pick::Oldest, Pick::Newest, Pick::Random])).unwrap();
        match rng.u8(..3) {
            0 => Self::Insert(Deadlines::draw(rng)),
            1 => Self::Remove(pick),
            _ => Self::Reset(pick, Deadlines::draw(rng)),
        }
    }
}

impl Deadlines {
    fn new(from: Duration, width: Duration, order: Order) -> Self {
        Self { from, width, order }
    }

    fn equal(from: Duration) -> Self {
        Self::new(from, NOW, Order::Rising)
    }

    fn draw(rng: &mut Rng) -> Self {
        let spans = [
            NOW,
            ns(1),
            us(50),
            ms(1),
            ms(16),
            ms(300),
            secs(10),
            HOUR,
            30 * DAY,
        ];
        let [from, width] = [(); 2].map(|()| rng.choice(spans).unwrap());
        let orders = [Order::Rising, Order::Falling, Order::Scattered];
        Self::new(from, width, rng.choice(orders).unwrap())
    }
}

/// A loop that follows `next_wake`, but always comes a `pass` late.
struct Owner {
    player: Player,
    sim: Simulation,
    pass: Duration,
}

impl Owner {
    fn new(pass: Duration) -> Self {
        let sim = Simulation::new();
        let size = setting("TOURBILLON_QUEUE_CROWD").unwrap_or(100_000);
        let player = Player::new(&sim, size as usize);
        Self { player, sim, pass }
    }

    /// Does `op` for a whole crowd while the clock stands still. Deadlines count from now.
    fn repeat(&mut self, op: Op) {
        self.player.start = self.sim.now();
        (0..self.player.size).for_each(|_| self.player.apply(op));
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.sim.now() + span;
        while let Some(wake) = self.player.next_wake().filter(|&wake| wake < end) {
            self.sim.advance_to(wake.max(self.sim.now()) + self.pass);
            let now = self.sim.now();
            while (self.player).step("pop_expired", |queue| queue.pop_expired(now).is_some()) {}
            if now >= end {
                return;
            }
        }
        self.sim.advance_to(end);
    }

    /// Empties the queue. A step may move one entry for each microsecond of a pass.
    #[track_caller]
    fn finish(mut self, work_per_move: u64) {
        self.run_for(365 * DAY);
        assert!(self.player.queue.is_empty());
        let (largest, pass) = (self.player.steps.largest, self.pass);
        println!("{largest}, with passes of {pass:?}");
        let allowed = SLICE + work_per_move * pass.as_micros() as u64;
        assert!(largest.work <= allowed, "{largest}");
    }
}

const PASSES: [Duration; 3] = [us(100), ms(1), ms(16)];

/// The work of a move into the heap: on average, and if each entry is the earliest so far.
const SCATTERED_MOVE: u64 = 4;
const DEAREST_MOVE: u64 = 25;

#[test]
fn a_late_owner_makes_no_long_call_however_soon_a_crowd_is_due() {
    for pass in PASSES {
        for from in [ms(10), secs(2), secs(30), HOUR] {
            let mut owner = Owner::new(pass);
            owner.repeat(Op::Insert(Deadlines::equal(from)));
            owner.finish(0);
        }
    }
}

#[test]
fn a_late_owner_makes_no_long_call_for_an_unsorted_crowd() {
    for pass in PASSES {
        for width in [us(200), ms(20), SECOND] {
            let mut owner = Owner::new(pass);
            let crowd = Deadlines::new(secs(30), width, Order::Scattered);
            owner.repeat(Op::Insert(crowd));
            owner.finish(SCATTERED_MOVE);
        }
    }
}

#[test]
fn a_late_owner_makes_no_long_call_whatever_the_queue_held_before() {
    for is_removed in [false, true] {
        let mut owner = Owner::new(ms(1));
        owner.repeat(Op::Insert(Deadlines::equal(secs(30))));
        if is_removed {
            owner.repeat(Op::Remove(Pick::Oldest));
        }
        // The empty queue is not called, and `insert_at` does not tell it the time.
        owner.run_for(HOUR);
        owner.repeat(Op::Insert(Deadlines::equal(ms(10))));
        owner.finish(0);
    }
}

#[test]
fn a_crowd_that_was_filed_from_several_distances_is_sorted_in_time() {
    let mut owner = Owner::new(ms(1));
    let deadline = owner.sim.now() + HOUR;
    for distance in [HOUR, secs(100), secs(2)] {
        owner.run_for(deadline - distance - owner.sim.now());
        // A pop tells the queue the time, so that it files on a finer level.
        assert!(owner.player.queue.pop_expired(owner.sim.now()).is_none());
        owner.repeat(Op::Insert(Deadlines::equal(deadline - owner.sim.now())));
    }
    owner.finish(0);
}

/// The pops of the first crowd would have sorted the second.
#[test]
fn a_crowd_is_sorted_in_time_when_the_one_before_it_goes_at_the_last_moment() {
    let postpone = Op::Reset(Pick::Oldest, Deadlines::equal(HOUR));
    for op in [Op::Remove(Pick::Oldest), postpone] {
        for from in [ms(20), secs(30)] {
            let mut owner = Owner::new(ms(1));
            owner.repeat(Op::Insert(Deadlines::equal(from)));
            owner.repeat(Op::Insert(Deadlines::equal(from + ms(40))));
            owner.run_for(from - ms(5));
            owner.repeat(op);
            owner.finish(0);
        }
    }
}

/// The pops of each tick have to sort the next, with none to spare.
#[test]
fn a_crowd_of_several_ticks_is_sorted_in_time_behind_one_that_is_due_at_once() {
    let (mut owner, month) = (Owner::new(us(100)), 30 * DAY);
    owner.repeat(Op::Insert(Deadlines::new(month, ms(16), Order::Scattered)));
    owner.run_for(month - ms(314));
    owner.repeat(Op::Insert(Deadlines::new(month, ms(1), Order::Falling)));
    owner.run_for(month - ms(323));
    owner.repeat(Op::Insert(Deadlines::new(ns(1), ns(1), Order::Scattered)));
    owner.finish(DEAREST_MOVE);
}

#[test]
fn no_history_makes_a_late_owner_pay_for_a_crowd_at_once() {
    search(8, |rng| {
        let mut owner = Owner::new(rng.choice([NOW, us(100), ms(1)]).unwrap());
        let mut last = Deadlines::draw(rng);
        owner.repeat(Op::Insert(last));
        for _ in 0..2 {
            let op = Op::draw(rng);
            let wait = last.from.saturating_sub(ms(rng.u64(..400)));
            println!("{last:?}, {wait:?}, {op:?}");
            owner.run_for(wait);
            owner.repeat(op);
            if let Op::Insert(deadlines) | Op::Reset(_, deadlines) = op {
                last = deadlines;
            }
        }
        owner.finish(DEAREST_MOVE);
    });
}

#[test]
fn a_crowd_on_one_deadline_needs_no_heap() {
    let load = Load {
        fill: Deadlines::equal(secs(30)),
        before: vec![],
        during: vec![],
    };
    // One move down from each of three levels, and the removal.
    assert!(load.check() < 4.1);
}

#[test]
fn no_step_copies_the_heap() {
    // Pops fill the heap with the first crowd, and insertions with the second.
    for from in [secs(30), NOW] {
        let mut owner = Owner::new(ms(1));
        owner.repeat(Op::Insert(Deadlines::new(from, us(200), Order::Scattered)));
        owner.finish(0);
    }
}

#[test]
fn resets_during_a_burst_are_cheap() {
    let crowd = Deadlines::equal(SECOND);
    for to in [crowd, Deadlines::equal(NOW), Deadlines::equal(HOUR)] {
        let load = Load {
            fill: crowd,
            before: vec![],
            during: vec![Op::Reset(Pick::Newest, to)],
        };
        load.check();
    }
}

#[test]
fn next_wake_is_cheap_while_the_earliest_is_removed_again_and_again() {
    let load = Load {
        fill: Deadlines::new(HOUR, SECOND, Order::Rising),
        before: vec![Op::Remove(Pick::Oldest)],
        during: vec![],
    };
    assert!(load.check() <= 1.0);
}

#[test]
fn no_shape_of_load_is_costly() {
    search(SHORT_SEARCH, |rng| _ = Load::draw(rng).check());
}

/// Calls `check` with this many seeds, unless the search is a long one.
fn search(seeds: u64, check: impl Fn(&mut Rng)) {
    let (start, length) = (Instant::now(), long_search());
    let default_seed = length.map_or(0, |_| fastrand::u32(..).into());
    let first = setting("TOURBILLON_SEARCH_SEED").unwrap_or(default_seed);
    for seed in first.. {
        println!("TOURBILLON_SEARCH_SEED={seed}");
        check(&mut Rng::with_seed(seed));
        let is_last = seed + 1 == first + seeds;
        if length.map_or(is_last, |length| start.elapsed() >= length) {
            break;
        }
    }
}
