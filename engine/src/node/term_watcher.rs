//! The thread that notices when a term file in use is deleted, replaced or overwritten.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use viesti_transport::channel::Waker;
use viesti_transport::term::TermWatch;

use super::ticker::Ticker;
use crate::Result;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// While the directory is unchanged, only an in-place overwrite can have happened, so each round
/// checks just this many files, in rotation.
const FILES_PER_LOOK: usize = 32;

/// The agent's end of the watcher thread.
pub(super) struct TermWatcher {
    news: Arc<AtomicBool>,
    _thread: Ticker,
}

impl TermWatcher {
    /// Watches the files in `directory` that come through `watches`.
    pub fn spawn(
        directory: PathBuf,
        watches: mpsc::Receiver<TermWatch>,
        agent: Waker,
        core: Option<usize>,
    ) -> Result<Self> {
        let news = Arc::new(AtomicBool::new(false));
        let (told, mut files) = (Arc::clone(&news), Vec::<TermWatch>::new());
        let (mut stamps, mut next) = ([None; 2], 0);
        let look = move || {
            let known = files.len();
            files.extend(watches.try_iter());
            let stamp = stamp(&directory);
            // Timestamps are coarse and may hide a change, so require the same stamp three times.
            let settled = files.len() == known && stamps == [stamp; 2];
            stamps = [stamps[1], stamp];
            files.retain(TermWatch::is_in_use);
            let count = if settled { files.len().min(FILES_PER_LOOK) } else { files.len() };
            let mut lost = false;
            for _ in 0..count {
                next = (next + 1) % files.len();
                lost |= files[next].check();
            }
            if lost {
                // Pairs with the acquire in `take_news`.
                told.store(true, Ordering::Release);
                agent.wake();
            }
        };
        Ok(Self { news, _thread: Ticker::spawn("viesti-terms", core, LOOK_EVERY, look)? })
    }

    /// Whether any term file has been found lost since the last call.
    #[inline]
    pub fn take_news(&self) -> bool {
        // Pairs with the release store of the thread.
        self.news.load(Ordering::Relaxed) && self.news.swap(false, Ordering::Acquire)
    }
}

/// Changes whenever an entry of the directory changes, or the directory itself is replaced.
fn stamp(directory: &Path) -> Option<(u64, u64, i64, i64)> {
    let found = std::fs::metadata(directory).ok()?;
    Some((found.dev(), found.ino(), found.ctime(), found.ctime_nsec()))
}
