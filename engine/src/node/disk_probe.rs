//! Tries a node's disk each second, so that it is known to be full or hung before a log needs it.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use super::reserve;
use super::ticker::Ticker;
use crate::Result;
use crate::time::SECOND;

const INTERVAL: u64 = SECOND;
/// With less free than this, the disk counts as full.
const LEAST_FREE_BYTES: u64 = 64 << 10;

// Relaxed throughout: neither value guards other data.
#[derive(Default)]
struct Findings {
    probes: AtomicU64,
    has_failed: AtomicBool,
}

/// The agent's end of the thread that probes.
pub(super) struct DiskProbe {
    findings: Arc<Findings>,
    /// How many probes had ended, and since when.
    seen: (u64, u64),
    _thread: Ticker,
}

impl DiskProbe {
    pub fn spawn(directory: &Path, core: Option<usize>) -> Result<Self> {
        let (directory, file) = (directory.to_owned(), reserve::path(directory));
        let findings = Arc::new(Findings::default());
        let shared = Arc::clone(&findings);
        let probe = move || {
            let has_room =
                reserve::space(&directory).is_ok_and(|(free, _)| free >= LEAST_FREE_BYTES);
            shared.has_failed.store(!(has_room && write_through(&file).is_ok()), Ordering::Relaxed);
            shared.probes.fetch_add(1, Ordering::Relaxed);
        };
        let thread = Ticker::spawn("viesti-probe", core, Duration::from_nanos(INTERVAL), probe)?;
        Ok(Self { findings, seen: (0, 0), _thread: thread })
    }

    /// Whether the last probe failed, or the next has taken longer than `patience`.
    pub fn is_troubled(&mut self, now: u64, patience: u64) -> bool {
        let probes = self.findings.probes.load(Ordering::Relaxed);
        if probes != self.seen.0 {
            self.seen = (probes, now);
        }
        self.findings.has_failed.load(Ordering::Relaxed) || now > self.seen.1 + INTERVAL + patience
    }
}

/// Rewrites the first byte of the reserve, whose content means nothing, if there is one.
fn write_through(path: &Path) -> io::Result<()> {
    match OpenOptions::new().write(true).open(path) {
        Ok(file) if file.metadata()?.len() > 0 => {
            file.write_all_at(&[0], 0).and_then(|()| file.sync_data())
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
