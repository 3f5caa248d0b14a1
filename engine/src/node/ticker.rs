//! A thread that does one thing at intervals, until it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::thread::JoinHandle;
use std::time::Duration;

use super::workers;
use crate::Result;

pub(super) struct Ticker {
    ending: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Ticker {
    /// Calls `tick` at once, and then `interval` after each call.
    pub fn spawn(
        name: &str,
        core: Option<usize>,
        interval: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) -> Result<Self> {
        let ending = Arc::new(AtomicBool::new(false));
        let ended = Arc::clone(&ending);
        let work = move || {
            // Relaxed: the flag guards no other data.
            while !ended.load(Ordering::Relaxed) {
                tick();
                thread::park_timeout(interval);
            }
            Ok(())
        };
        Ok(Self { ending, thread: Some(workers::spawn(name, core, work)?) })
    }

    /// Runs the next tick at once.
    pub fn hurry(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.ending.store(true, Ordering::Relaxed);
        self.hurry();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
