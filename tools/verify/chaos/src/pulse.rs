//! A client with one write in flight, which shows how long the cluster has kept it waiting.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use viesti_engine::Cluster;
use viesti_kv::KvClient;

const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(1);

/// What the client has seen.
#[derive(Default)]
pub struct Pulse {
    /// When its last write was acknowledged, and the longest gap since that was last taken.
    seen: Mutex<(Option<Instant>, Duration)>,
    stopped: AtomicBool,
}

impl Pulse {
    /// Writes until it is stopped.
    pub fn drive(&self, cluster: &Cluster) -> Result<()> {
        let mut store = KvClient::new(cluster, None, PATIENCE);
        while !self.stopped.load(Ordering::Relaxed) {
            store.put(b"the pulse", b"")?;
            let (now, mut seen) =
                (Instant::now(), self.seen.lock().expect("nothing panics with it"));
            *seen = (Some(now), seen.1.max(now - seen.0.unwrap_or(now)));
            drop(seen);
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Waits for the next acknowledgement, and returns the longest gap between two since the last call.
    pub fn take_gap(&self) -> Result<Duration> {
        let began = Instant::now();
        loop {
            let mut seen = self.seen.lock().expect("nothing panics with it");
            if seen.0 > Some(began) {
                return Ok(std::mem::take(&mut seen.1));
            }
            drop(seen);
            ensure!(began.elapsed() < PATIENCE, "no write was acknowledged in {PATIENCE:?}");
            thread::sleep(PAUSE);
        }
    }

    /// Makes the client end after its present write.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}
