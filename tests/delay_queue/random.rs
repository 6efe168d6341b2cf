//! Random operations, checked against a sorted list. `TOURBILLON_QUEUE_SEEDS` sets how many runs.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tourbillon::{DelayKey, DelayQueue, Simulation};

use crate::simulated;
use crate::support::*;

/// A deadline, and the number of the insertion or reset that gave it.
type Rank = (Instant, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    value: u64,
    key: DelayKey,
    deadline: Instant,
}

/// Windows has no instant from before the machine started.
fn before(now: Instant, span: Duration) -> Instant {
    now.checked_sub(span).unwrap_or(now)
}

struct Run {
    rng: Rng,
    sim: Simulation,
    queue: DelayQueue<u64>,
    sorted: BTreeMap<Rank, Entry>,
    ranks: HashMap<DelayKey, Rank>,
    /// Every key that was ever given out.
    keys: Vec<DelayKey>,
    /// Used again and again, so that equal deadlines are filed from different distances.
    favourites: [Instant; 6],
    /// Spans are below two to the power of this, in nanoseconds.
    scale: u32,
    filed: u64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let ((sim, queue), mut rng) = (simulated(), Rng::with_seed(seed));
        Self {
            favourites: [sim.now(); 6],
            scale: rng.u32(16..50),
            sorted: BTreeMap::new(),
            ranks: HashMap::new(),
            keys: Vec::new(),
            filed: 0,
            rng,
            sim,
            queue,
        }
    }

    fn span(&mut self) -> Duration {
        let bits = self.rng.u32(..=self.scale);
        ns(self.rng.u64(..1 << bits))
    }

    fn deadline(&mut self) -> Instant {
        let (now, span, which) = (self.sim.now(), self.span(), self.rng.usize(..6));
        if self.favourites[which] < now {
            self.favourites[which] = now + ns(self.rng.u64(..1 << self.scale) >> (2 * which));
        }
        match self.rng.u8(..16) {
            0 => before(now, span),
            1..5 => now + span,
            5..7 => self.favourites[which] + span / 1024,
            _ => self.favourites[which],
        }
    }

    /// Mostly a recent one, which is likely to be live.
    fn key(&mut self) -> DelayKey {
        let age = self.rng.usize(..self.keys.len()) >> self.rng.u32(..10);
        self.keys[self.keys.len() - 1 - age]
    }

    fn record(&mut self, value: u64, key: DelayKey, deadline: Instant) {
        self.filed += 1;
        let entry = Entry {
            value,
            key,
            deadline,
        };
        self.sorted.insert((deadline, self.filed), entry);
        assert_eq!(self.ranks.insert(key, (deadline, self.filed)), None);
    }

    fn forget(&mut self, key: DelayKey) -> Option<Entry> {
        self.sorted.remove(&self.ranks.remove(&key)?)
    }

    fn insert(&mut self, deadline: Instant) {
        let value = self.rng.u64(..);
        // Not `checked_duration_since`, which on Windows takes a slightly earlier instant for equal.
        let key = match deadline >= self.sim.now() && self.rng.bool() {
            true => self.queue.insert(value, deadline - self.sim.now()),
            false => self.queue.insert_at(value, deadline),
        };
        self.keys.push(key);
        self.record(value, key, deadline);
    }

    fn reset(&mut self) {
        let (key, deadline) = (self.key(), self.deadline());
        let old = self.forget(key);
        assert_eq!(self.queue.deadline(key), old.map(|old| old.deadline));
        assert_eq!(self.queue.reset_at(key, deadline), old.is_some());
        old.inspect(|old| self.record(old.value, key, deadline));
    }

    fn remove(&mut self) {
        let key = self.key();
        let value = self.forget(key).map(|entry| entry.value);
        assert_eq!(self.queue.get(key), value.as_ref());
        assert_eq!(self.queue.remove(key), value);
    }

    fn iter(&self) {
        let mut visited = Vec::from_iter(self.queue.iter().map(|(key, &value)| (key, value)));
        visited.sort_by_key(|(key, _)| self.ranks[key]);
        let expected = self.sorted.values().map(|entry| (entry.key, entry.value));
        assert_eq!(visited, Vec::from_iter(expected));
    }

    /// Changes every value too, so that a second visit or a missed one shows.
    fn retain(&mut self) {
        let one_in = self.rng.u64(1..10);
        let keep = |value: &mut u64| {
            *value = value.wrapping_add(1);
            *value % one_in != 0
        };
        self.queue.retain(|key, value| {
            assert_eq!(self.sorted[&self.ranks[&key]].value, *value);
            keep(value)
        });
        self.sorted.retain(|_, entry| keep(&mut entry.value));
        self.ranks.retain(|_, rank| self.sorted.contains_key(rank));
    }

    fn reserve(&mut self) {
        let more = self.rng.usize(..5000);
        self.queue.reserve(more);
        assert!(self.queue.capacity() >= self.sorted.len() + more);
    }

    fn pop(&mut self, now: Instant) -> bool {
        let first = self.sorted.values().next().copied();
        let due = first.filter(|first| first.deadline <= now);
        let expired = self.queue.pop_expired(now).map(|expired| Entry {
            value: expired.value,
            key: expired.key,
            deadline: expired.deadline,
        });
        assert_eq!(expired, due);
        match due {
            Some(due) => _ = self.forget(due.key),
            None => assert!(self.queue.next_wake().is_none_or(|wake| wake > now)),
        }
        due.is_some()
    }

    fn follow_next_wake(&mut self) {
        self.queue
            .next_wake()
            .inspect(|&wake| _ = self.sim.advance_to(wake));
        self.pop(self.sim.now());
    }

    fn step(&mut self) {
        let (now, span, deadline) = (self.sim.now(), self.span(), self.deadline());
        match self.rng.u16(..1008) {
            0..300 => self.insert(deadline),
            300..400 => self.reset(),
            400..500 => self.remove(),
            500..800 => self.follow_next_wake(),
            800..900 => _ = self.pop(now),
            900..930 => _ = self.pop(before(now, span)),
            930..970 => self.sim.stall(span),
            970..985 => while self.pop(now) {},
            985..990 => _ = self.pop(now + span),
            // Several slices of a cascade.
            990..993 => (0..self.rng.u32(..2000)).for_each(|_| self.insert(deadline)),
            993..996 => (0..self.rng.u32(..2000)).for_each(|_| {
                let scattered = deadline + span.mul_f64(self.rng.f64());
                self.insert(scattered);
            }),
            996..999 => self.queue.shrink_to_fit(),
            999..1003 => self.iter(),
            1003..1005 => self.retain(),
            1005..1007 => self.reserve(),
            _ => {
                self.queue.clear();
                self.sorted.clear();
                self.ranks.clear();
            }
        }
        assert_eq!(self.queue.len(), self.sorted.len());
        assert!(self.queue.capacity() >= self.queue.len());
        let (wake, next) = (self.queue.next_wake(), self.sorted.keys().next());
        assert!(wake.is_some() == next.is_some() && wake <= next.map(|rank| rank.0));
    }
}

#[test]
fn the_queue_agrees_with_a_sorted_list() {
    for seed in 0..setting("TOURBILLON_QUEUE_SEEDS").unwrap_or(60) {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        run.insert(run.sim.now());
        (0..2000).for_each(|_| run.step());
        while !run.queue.is_empty() {
            run.follow_next_wake();
        }
        assert!(run.sorted.is_empty());
    }
}
