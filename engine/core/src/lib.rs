//! The state machines of Viesti. They use no socket, thread, clock or name lookup: datagrams, disk
//! results and the time go in, and datagrams and disk tasks come out. Only `storage` and `recovery`
//! touch files, through the archive's `Fs`, and the agent never calls that code.
//!
//! Applications depend on `viesti-engine`, which drives this crate and keeps its API stable.
//!
//! The modules are layers. Each imports only those listed before it, as `tests/layers.rs` checks.

/// Whether the named planted bug is switched on. Always false without the `planted-bugs` feature.
macro_rules! planted {
    ($name:literal) => {
        std::cfg_select! {
            feature = "planted-bugs" => { $crate::types::planted::is_planted($name) }
            _ => { false }
        }
    };
}

/// Logs a line at a `tracing` level. It never blocks on a node's threads.
#[macro_export]
macro_rules! log {
    ($level:ident, $($text:tt)*) => {
        $crate::types::logging::text(tracing::Level::$level, format!($($text)*))
    };
}

pub mod types;

pub mod stream;

pub mod wire;

pub mod config;

pub mod format;

pub mod service;

pub mod storage;

pub mod client_proto;

pub mod step;

pub mod log;

pub mod consensus;

pub mod apply;

pub mod snapshot;

pub mod metadata;

pub mod frontend;

pub mod member;

pub mod recovery;

pub mod agent;
