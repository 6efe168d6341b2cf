//! A cache whose entries expire when nobody has read them for a while, on a `DelayQueue`. One task
//! owns it and serves requests over a channel, so it needs no lock. The code names no scheduler, and
//! runs for a moment in real time and for days on a `Simulation`.
//!
//! `cargo run --release --example cache` runs both; `cargo test --example cache` runs the days.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tourbillon::{DelayKey, DelayQueue, Simulation, time};

struct Cache<K, V> {
    entries: HashMap<K, (V, DelayKey)>,
    expiries: DelayQueue<K>,
    time_to_idle: Duration,
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    fn new(time_to_idle: Duration) -> Self {
        Self {
            entries: HashMap::new(),
            expiries: DelayQueue::new(),
            time_to_idle,
        }
    }

    fn insert(&mut self, key: K, value: V) {
        let expiry = self.expiries.insert(key.clone(), self.time_to_idle);
        if let Some((_, replaced)) = self.entries.insert(key, (value, expiry)) {
            self.expiries.remove(replaced);
        }
    }

    fn get(&mut self, key: &K) -> Option<&V> {
        let (value, expiry) = self.entries.get(key)?;
        self.expiries.reset(*expiry, self.time_to_idle);
        Some(value)
    }

    /// Waits for an entry to expire, and removes it. It is cancel-safe, as `expired` is.
    async fn evict(&mut self) -> K {
        let key = self.expiries.expired().await.value;
        self.entries.remove(&key);
        key
    }
}

type Name = &'static str;

enum Request {
    Put(Name, u32),
    Get(Name, oneshot::Sender<Option<u32>>),
}

/// Serves until the channel closes, and returns what it evicted.
async fn serve(
    mut requests: mpsc::UnboundedReceiver<Request>,
    time_to_idle: Duration,
) -> Vec<Name> {
    let (mut cache, mut evicted) = (Cache::new(time_to_idle), Vec::new());
    loop {
        tokio::select! {
            // Expiry first, so that no request finds an entry that is overdue.
            biased;
            name = cache.evict() => evicted.push(name),
            request = requests.recv() => match request {
                Some(Request::Put(name, value)) => cache.insert(name, value),
                Some(Request::Get(name, reply)) => _ = reply.send(cache.get(&name).copied()),
                None => return evicted,
            },
        }
    }
}

/// Keeps reading one entry and leaves another alone. Returns the number of hits.
async fn client(requests: mpsc::UnboundedSender<Request>, time_to_idle: Duration) -> usize {
    let send = |request| requests.send(request).expect("the cache is serving");
    send(Request::Put("hot", 1));
    send(Request::Put("cold", 2));
    let (mut ticks, mut hits) = (time::interval(time_to_idle / 4), 0);
    for _ in 0..10 {
        ticks.tick().await;
        let (reply, answer) = oneshot::channel();
        send(Request::Get("hot", reply));
        hits += usize::from(answer.await == Ok(Some(1)));
    }
    time::sleep(time_to_idle * 2).await;
    hits
}

async fn run(time_to_idle: Duration) -> (usize, Vec<Name>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::join!(client(sender, time_to_idle), serve(receiver, time_to_idle))
}

const DAY: Duration = Duration::from_secs(24 * 3600);

fn main() {
    let (hits, evicted) = futures_executor::block_on(run(Duration::from_millis(200)));
    println!("real time: {hits} hits, evicted {evicted:?}");
    let (hits, evicted) = Simulation::new().block_on(run(DAY));
    println!("simulated: {hits} hits, evicted {evicted:?}");
}

#[test]
fn an_entry_stays_for_as_long_as_it_is_read() {
    let outcome = Simulation::new().block_on(run(DAY));
    assert_eq!(outcome, (10, vec!["cold", "hot"]));
}
