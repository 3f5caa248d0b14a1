//! A steady writer that notices the loss of any write of its own.
//!
//! Each write swaps a key's last acknowledged value for the next. One that is lost therefore breaks
//! the key's chain for good, on whichever member lost it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use viesti_engine::Cluster;
use viesti_kv::{KvClient, Swap};

const KEYS: u64 = 256;
const WRITE_INTERVAL: Duration = Duration::from_millis(10);
const WRITES_A_READ: u64 = 10;
const WRITES_A_SESSION: u64 = 50;
/// One in so many sessions is never closed, and left to expire.
const SESSIONS_AN_ABANDONED: u64 = 4;
/// At this pace, so many outlast the session timeout.
const SILENT_CLIENTS: usize = 8;
/// A majority is always up, so every call must succeed.
const TIMEOUT: Duration = Duration::from_secs(30);

/// One client after another, on keys of their own.
pub struct Writer {
    cluster: Cluster,
    log: &'static str,
    id: u8,
    /// How many writes were acknowledged.
    pub writes: u64,
    /// How many sessions they took.
    pub sessions: u64,
}

impl Writer {
    /// A writer to `log`, whose `id` no other writer there has.
    pub fn new(cluster: &Cluster, log: &'static str, id: u8) -> Self {
        Self { cluster: cluster.clone(), log, id, writes: 0, sessions: 0 }
    }

    /// Writes until `stopped`.
    pub fn drive(&mut self, stopped: &AtomicBool) -> Result<()> {
        let mut silent = VecDeque::new();
        while !stopped.load(Ordering::Relaxed) {
            let mut store = self.connect();
            self.sessions += 1;
            for _ in 0..WRITES_A_SESSION {
                let began = Instant::now();
                let outcome = self.write(&mut store);
                outcome.with_context(|| format!("{} at write {}", self.name(), self.writes))?;
                thread::sleep(WRITE_INTERVAL.saturating_sub(began.elapsed()));
            }
            if self.sessions.is_multiple_of(SESSIONS_AN_ABANDONED) {
                // Dropping the client would tell the leader, so it is kept until it has expired.
                silent.push_front(store);
                silent.truncate(SILENT_CLIENTS);
            } else {
                store.close().with_context(|| format!("{} cannot close", self.name()))?;
            }
        }
        Ok(())
    }

    /// Demands that every node holds the last write to each key.
    pub fn audit(&self) -> Result<()> {
        let mut store = self.connect();
        for node in self.cluster.node_ids() {
            for number in self.writes.saturating_sub(KEYS)..self.writes {
                let is_held = store.get_stale(node, &self.key(number))? == Some(value(number));
                ensure!(is_held, "node {node} lacks write {number} of {}", self.name());
            }
        }
        Ok(())
    }

    fn write(&mut self, store: &mut KvClient) -> Result<()> {
        let number = self.writes;
        let (key, old, new) =
            (self.key(number), number.checked_sub(KEYS).map(value), value(number));
        let swap = store.compare_and_swap(&key, old.as_deref(), &new)?;
        ensure!(swap == Swap::Done, "the key does not hold its last acknowledged write");
        self.writes += 1;
        if number.is_multiple_of(WRITES_A_READ) {
            ensure!(store.get(&key)? == Some(new), "a read missed an acknowledged write");
        }
        Ok(())
    }

    fn connect(&self) -> KvClient {
        KvClient::new(&self.cluster, Some(self.log), TIMEOUT)
    }

    fn key(&self, number: u64) -> [u8; 2] {
        [self.id, (number % KEYS) as u8]
    }

    fn name(&self) -> String {
        format!("writer {} of {}", self.id, self.log)
    }
}

/// The write's number, repeated. A key's values differ in length, so that the service allocates.
fn value(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + number as usize % 251)
}
