//! A replicated log for systems that count microseconds.
//!
//! Implement [`Service`] and start a [`Node`] with it on each host. Every node's service then gets
//! the same messages in the same order. A [`Client`] sends messages and gets replies, a [`Reader`]
//! replays the log, and an [`Admin`] flips the toggles and moves the leader. All of them start
//! from one [`Cluster`] file.

/// Whether the planted bug of that name is switched on, as it never is in an ordinary build.
macro_rules! planted {
    ($name:literal) => {
        std::cfg_select! {
            feature = "planted-bugs" => { $crate::planted::is_planted($name) }
            _ => { false }
        }
    };
}

/// Logs a line at a level of `tracing`. On a node's threads it never waits.
macro_rules! log {
    ($level:ident, $($text:tt)*) => {
        $crate::logging::text(tracing::Level::$level, format!($($text)*))
    };
}

mod agent;
mod audit;
mod backup;
mod catalog;
mod client;
mod cluster;
mod consensus;
mod error;
mod event;
mod heal;
mod ids;
mod journal;
mod logging;
mod node;
#[cfg(feature = "planted-bugs")]
pub mod planted;
mod roster;
mod security;
mod serve;
mod service;
mod storage;
mod stream;
mod talk;
mod time;
mod wire;

pub use backup::{BackedUpLog, Backup, BackupReport, Restore, RestoredLog};
// For `viesti dump`. What frames hold is no part of the stable API.
#[doc(hidden)]
pub use backup::{DumpedFrame, dump};
pub use catalog::Tag;
pub use client::{
    Admin, Client, ClientBuilder, Goal, LogStatus, MemberStatus, Move, NodeStatus, Reader,
    ReaderBuilder, Rebalance, RebalanceReport, Status, ToggleLocation, Totals, Unmoved,
};
pub use cluster::Cluster;
pub use cluster::settings::{Durability, Placement};
pub use error::{CloseReason, Error, OfferError, Refusal, Result};
pub use event::Event;
pub use ids::{Epoch, NodeId, Role, SessionId};
pub use node::{Closer, Driver, Needs, Node, NodeBuilder};
pub use security::{Authority, KeyId, KeyInfo, KeyRole};
pub use service::{Context, Message, PlainLog, Service};
pub use storage::ForcedRecovery;
pub use talk::{ClientEvent, Cursor};
pub use viesti_archive::{Finding, LogReport, Report as VerifyReport};
pub use viesti_transport::datagram::Backend;
pub use viesti_transport::idle::{Idle, UnknownIdle};
pub use wire::{SessionStatus, Target};

/// Checks a stopped node's directory or a backup, and changes nothing. A torn tail is not damage.
/// `progress` is given the bytes done and the bytes in all.
pub fn verify(
    directory: impl AsRef<std::path::Path>,
    progress: impl FnMut(u64, u64),
) -> Result<VerifyReport> {
    let mut report =
        viesti_archive::verify(directory.as_ref(), progress).map_err(Error::storage)?;
    backup::check(directory.as_ref(), &mut report)?;
    report.logs.retain(|log| log.name != catalog::CATALOG);
    Ok(report)
}

/// The engine's insides, for the simulator. Not part of the stable API.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::agent::*;
    pub use crate::catalog::*;
    pub use crate::cluster::settings::*;
    pub use crate::consensus::*;
    pub use crate::event::*;
    pub use crate::ids::*;
    pub use crate::journal::*;
    pub use crate::roster::*;
    pub use crate::serve::{RESEATED, Reseat, UNHEARD};
    pub use crate::service::*;
    pub use crate::storage::*;
    pub use crate::stream::*;
    pub use crate::talk::*;
    pub use crate::time::*;
    pub use crate::wire::*;

    use crate::Cluster;

    /// What every datagram of the cluster is marked with.
    pub fn cluster_id(cluster: &Cluster) -> u64 {
        cluster.id()
    }

    /// The longest datagram of the cluster.
    pub fn datagram_length(cluster: &Cluster) -> usize {
        cluster.datagram_length()
    }

    /// The settings of the logs that a node holds, the built-in one last.
    pub fn held_by(cluster: &Cluster, id: crate::NodeId) -> Vec<std::sync::Arc<LogSettings>> {
        cluster.held_by(id).cloned().collect()
    }

    /// What `Admin::status` makes of a survey. If the nodes do not run the built-in log, the first
    /// stands in for it.
    pub fn status(cluster: &Cluster, survey: &StatusSurvey, has_catalog: bool) -> crate::Status {
        let mut status = crate::Status::of(cluster, survey);
        if !has_catalog {
            status.catalog = status.logs[0].clone();
            let is_up = |id| status.catalog.members.iter().any(|it| it.id == id && it.up);
            status.nodes.iter_mut().for_each(|node| node.up = is_up(node.id));
        }
        status
    }

    /// A context on `state`, to repeat a callback outside a node.
    pub fn context(state: &mut State) -> Context<'_> {
        Context { state }
    }

    /// The state that a context acts on.
    pub fn state_of<'a>(cx: &'a Context<'_>) -> &'a State {
        cx.state
    }

    /// A message, to repeat a callback outside a node.
    pub fn message(bytes: &[u8], session: SessionId, number: u64, position: u64) -> Message<'_> {
        Message { bytes, session, number, position }
    }

    /// The settings of every log.
    pub fn logs(cluster: &Cluster) -> &[std::sync::Arc<LogSettings>] {
        &cluster.logs
    }
}

/// Compiles the examples in the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
