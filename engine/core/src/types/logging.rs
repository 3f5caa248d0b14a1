//! Routes log lines. The agent's driver installs a sink that never blocks.

use std::cell::Cell;
use std::sync::OnceLock;

use tracing::Level;

/// Applications filter on the crate that they link.
const TARGET: &str = "viesti_engine::logging";

static SINK: OnceLock<fn(Level, String)> = OnceLock::new();

thread_local! {
    static IS_IN_QUERY: Cell<bool> = const { Cell::new(false) };
}

/// Sends all later lines to `sink`. Only the first call has an effect.
pub fn install(sink: fn(Level, String)) {
    SINK.get_or_init(|| sink);
}

/// Logs a line. `log!` is the short form.
pub fn text(level: Level, text: String) {
    SINK.get().map_or(write as fn(_, _), |sink| *sink)(level, text);
}

/// Gives a line to `tracing`, whose subscriber may block.
pub fn write(level: Level, text: String) {
    match level {
        Level::ERROR => tracing::error!(target: TARGET, "{text}"),
        Level::WARN => tracing::warn!(target: TARGET, "{text}"),
        Level::INFO => tracing::info!(target: TARGET, "{text}"),
        _ => tracing::debug!(target: TARGET, "{text}"),
    }
}

/// Runs `query` with [`is_in_query`] set.
pub(crate) fn in_query<T>(query: impl FnOnce() -> T) -> T {
    IS_IN_QUERY.set(true);
    let outcome = query();
    IS_IN_QUERY.set(false);
    outcome
}

/// Whether this thread is in a service's query. A panic there is logged as an ordinary line.
pub fn is_in_query() -> bool {
    IS_IN_QUERY.get()
}
