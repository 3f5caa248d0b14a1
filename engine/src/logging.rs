//! Queues the log lines of a node's threads, so that a slow log reader blocks none of them.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, OnceLock, mpsc};
use std::time::Duration;

use tracing::Level;
use viesti_core::types::logging;

use crate::{Event, NodeId};

/// Lines beyond this many are dropped and counted.
const MAX_WAITING: usize = 1024;
/// How long a node that stops waits for its last lines to be written.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Line {
    Text(Level, String),
    Event {
        node: NodeId,
        event: Event,
        is_alarming: bool,
    },
    /// Dropping the sender says that the lines before are written.
    Flush(#[allow(dead_code, reason = "it is only dropped")] mpsc::Sender<()>),
}

static QUEUE: OnceLock<mpsc::SyncSender<Line>> = OnceLock::new();

// Relaxed throughout: it only counts.
static LOST: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static MUST_NOT_WAIT: Cell<bool> = const { Cell::new(false) };

}

/// Starts the thread that writes the lines of all nodes in this process, unless it runs.
pub fn start() -> std::io::Result<()> {
    let (queue, lines) = mpsc::sync_channel(MAX_WAITING);
    if QUEUE.set(queue).is_ok() {
        let thread = std::thread::Builder::new().name("viesti-log".into());
        thread.spawn(move || lines.into_iter().for_each(write))?;
    }
    logging::install(text);
    // The default hook writes to standard error on the panicking thread. A client that repeats a
    // query in which the service panics must not be able to block the agent that way.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match logging::is_in_query() {
            true => push(Line::Text(Level::WARN, format!("in a query, the service {panic}"))),
            false => usual(panic),
        }));
    });
    Ok(())
}

/// Sends this thread's lines through the queue from now on.
pub fn never_wait() {
    MUST_NOT_WAIT.set(true);
}

fn text(level: Level, text: String) {
    let line = Line::Text(level, text);
    if MUST_NOT_WAIT.get() { push(line) } else { write(line) }
}

/// Logs an event of `node`.
pub fn event(node: NodeId, event: Event, is_alarming: bool) {
    push(Line::Event { node, event, is_alarming });
}

/// Counts a line that was dropped.
pub fn lose() {
    LOST.fetch_add(1, Ordering::Relaxed);
}

/// How many lines this process has dropped.
pub fn lost() -> u64 {
    LOST.load(Ordering::Relaxed)
}

/// Waits a little for the lines so far to be written.
pub fn flush() {
    let (written, outcome) = mpsc::channel();
    push(Line::Flush(written));
    let _ = outcome.recv_timeout(FLUSH_PATIENCE);
}

fn push(line: Line) {
    if QUEUE.get().is_none_or(|queue| queue.try_send(line).is_err()) {
        lose();
    }
}

fn write(line: Line) {
    match line {
        Line::Text(level, text) => logging::write(level, text),
        Line::Event { node, event, is_alarming } => {
            let (log, took_us) = (event.log.as_str(), event.duration_us);
            if is_alarming {
                tracing::warn!(log, took_us, "node {node} {}", event.text);
            } else {
                tracing::info!(log, took_us, "node {node} {}", event.text);
            }
        }
        Line::Flush(_) => {}
    }
}
