//! Promise 15 for `DelayQueue`: loads that are known to be hard, and a seeded search for others.
//!
//! A load fills the queue, and then follows `next_wake` until it is empty, with other calls in
//! between. It is played at sizes N and 10N. `TOURBILLON_SEARCH_SECONDS` and
//! `TOURBILLON_SEARCH_SEED` mean what they do in `search`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{DelayKey, DelayQueue, Simulation};

use super::limits::{Steps, allowed_mean, work_of};
use super::support::heap::{KIB, thread_bytes};
use super::support::{DAY, HOUR, NOW, SECOND, long_search, ms, ns, secs, setting, us};

/// At 10N, one look at each entry is more than a slice.
const SIZE: usize = 3000;
const SHORT_SEARCH: u64 = 40;

/// The slots of every level, and the keys that the heap keeps room for.
const FIXED_BYTES: usize = 50 * KIB;
/// A key in the heap, whose vector may be a quarter full.
const BYTES_PER_ENTRY: usize = 4 * 24;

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
                let key = (self.steps).take("insert_at", || self.queue.insert_at(0, deadline));
                self.keys.push_back(key);
            }
            Op::Remove(_) | Op::Reset(..) if self.keys.is_empty() => {}
            Op::Remove(pick) => {
                let key = self.take_key(pick);
                self.steps.take("remove", || self.queue.remove(key));
            }
            Op::Reset(pick, deadlines) => {
                let (key, deadline) = (self.take_key(pick), self.deadline(deadlines));
                (self.steps).take("reset_at", || self.queue.reset_at(key, deadline));
                self.keys.push_back(key);
            }
        }
        self.next_wake();
    }

    fn next_wake(&mut self) -> Option<Instant> {
        self.steps.take("next_wake", || self.queue.next_wake())
    }
}

impl Load {
    /// Checks each step and the bytes, and returns the work for each entry.
    fn play(&self, size: usize) -> f64 {
        let sim = Simulation::new();
        let _entered = sim.enter();
        let mut player = Player {
            queue: DelayQueue::with_capacity(3 * size),
            keys: VecDeque::with_capacity(3 * size),
            rng: Rng::with_seed(1),
            start: sim.now(),
            size,
            drawn: 0,
            steps: Steps::default(),
        };
        let baseline = thread_bytes();
        let ((), work) = work_of(|| {
            (0..size).for_each(|_| player.apply(Op::Insert(self.fill)));
            (self.before.iter().cycle().take(size)).for_each(|&op| player.apply(op));
            let (mut during, mut now) = (self.during.iter().cycle().take(size), sim.now());
            while let Some(wake) = player.next_wake() {
                now = now.max(wake);
                let expired = (player.steps).take("pop_expired", || player.queue.pop_expired(now));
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
    let (start, length) = (Instant::now(), long_search());
    let default_seed = length.map_or(0, |_| fastrand::u32(..).into());
    let first = setting("TOURBILLON_SEARCH_SEED").unwrap_or(default_seed);
    for seed in first.. {
        println!("TOURBILLON_SEARCH_SEED={seed}");
        Load::draw(&mut Rng::with_seed(seed)).check();
        let is_last = seed + 1 == first + SHORT_SEARCH;
        if length.map_or(is_last, |length| start.elapsed() >= length) {
            break;
        }
    }
}
