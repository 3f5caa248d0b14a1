//! The last resort: makes a stopped node the only voter of the logs whose majority is gone.

use std::sync::Arc;
use std::time::Duration;

use viesti_archive::{NodeDirectory, RealFs};
use viesti_core::config::read_page;
use viesti_core::metadata::{MetadataService, Question};
use viesti_core::recovery::{self, ForcedRecovery};
use viesti_core::service::snapshot::StateSkipper;
use viesti_core::storage::metadata_file;
use viesti_core::types::LogSettings;
use viesti_core::wire::encode;

use super::{Node, claims, offline, reserve};
use crate::client::line::Line;
use crate::clock::Clock;
use crate::{Admin, Backend, Cluster, Error, Idle, LogStatus, NodeId, Result};

/// How long the other nodes have to answer before they count as dead.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);

impl Node {
    /// Makes the stopped node `id`, which may be an observer, the only voter of a log whose
    /// majority is gone for good. `None` means all its logs, and the built-in log `.cluster` unless
    /// that has a leader. Forces them only if `confirm` agrees, and returns its answer.
    ///
    /// It first asks the other nodes, with the key of node `id`, and refuses a log with a leader.
    ///
    /// **Whatever was committed and is not on this node is lost**, and every session ends. Choose
    /// the survivor with the longest log. The others rejoin and regain their votes by themselves.
    pub fn force_recover(
        cluster: &Cluster,
        id: NodeId,
        log: Option<&str>,
        confirm: impl FnOnce(&[ForcedRecovery]) -> bool,
    ) -> Result<bool> {
        let directory = offline::lock(cluster, id, &format!("run this on the host of node {id}"))?;
        let stored = claims::amended(cluster, id, &directory)?;
        reserve::make_room_to_archive(&stored, id)?;
        let (mut known, others) = survey(&stored, id)?;
        let logs = choose(&stored, &known, &others, id, log)?;
        let open = |log| offline::open(cluster, id, &directory, log, StateSkipper);
        let mut plans = Vec::new();
        for log in &logs {
            let (recovered, mut store) = open(log)?;
            let status = others.iter().find(|status| status.name == log.name);
            plans.push(ForcedRecovery::of(&recovered, id, status.map_or(&[], |it| &it.members)));
            store.close()?;
        }
        if !confirm(&plans) {
            return Ok(false);
        }
        let mut metadata_log_ns = 0;
        if logs.iter().any(|log| log.is_metadata_log()) {
            learn_unsaved(&mut known, id, &directory)?;
            metadata_log_ns =
                recovery::reassert(&mut known.config, id, &logs, Clock::wall_ns())? + 1;
            let path = &cluster.config.node(id)?.directory;
            metadata_file::save(&RealFs, path, &cluster.config, known.config.metadata.into())?;
        } else {
            logs.iter().try_for_each(|log| claims::save(&directory, &log.name))?;
        }
        for log in &logs {
            let (recovered, mut store) = open(log)?;
            store.force(recovered, id, if log.is_metadata_log() { metadata_log_ns } else { 0 })?;
            store.close()?;
        }
        Ok(true)
    }
}

/// The cluster as its running nodes know it, and their status of each log, the metadata log too.
fn survey(stored: &Cluster, id: NodeId) -> Result<(Cluster, Vec<LogStatus>)> {
    let keyed = claims::with_own_key(stored, id)?;
    let mut line = Line::open(&keyed, Backend::Sockets, Idle::Block, &[])?;
    line.refresh()?;
    let mut admin = Admin::connect(&line.cluster)?;
    admin.set_timeout(SURVEY_TIMEOUT);
    let others = match admin.status() {
        Ok(status) => status.logs.into_iter().chain([status.metadata_log]).collect(),
        Err(Error::Timeout { .. }) => Vec::new(),
        Err(error) => return Err(error),
    };
    Ok((line.cluster.clone(), others))
}

/// The logs to force, out of those that the node holds according to its `stored` metadata.
fn choose(
    stored: &Cluster,
    known: &Cluster,
    others: &[LogStatus],
    id: NodeId,
    only: Option<&str>,
) -> Result<Vec<Arc<LogSettings>>> {
    let leader = |log: &LogSettings| others.iter().find(|it| it.name == log.name)?.leader;
    let mut logs = match only {
        Some(_) => vec![stored.config.any_log(only)?],
        None => stored.config.held_by(id).collect(),
    };
    if only.is_none() && logs.len() > 1 {
        logs.retain(|log| !log.is_metadata_log() || leader(log).is_none());
    }
    for log in &logs {
        log.member(id)?;
        if let Some(leader) = leader(log) {
            return Err(Error::settings(
                format!("node {leader} leads {}, so its majority is not gone", log.name),
                format!("start node {id} as usual, or name a log that has no leader (--log)"),
            ));
        }
        if known.config.metadata.is_node_gone(id) || known.config.metadata.releases(log.key, id) {
            return Err(Error::settings(
                format!("node {id} has been removed from {}, and would delete its copy", log.name),
                "force a node that still holds it; if none is left, stop all nodes and try again",
            ));
        }
    }
    Ok(logs.into_iter().cloned().collect())
}

/// Applies the metadata records that the node's metadata log holds and its metadata file lacks.
fn learn_unsaved(known: &mut Cluster, id: NodeId, directory: &NodeDirectory<RealFs>) -> Result<()> {
    let (recovered, mut store) = offline::open(
        known,
        id,
        directory,
        &known.config.metadata_log,
        MetadataService::default(),
    )?;
    let metadata_log = store.replay(recovered)?;
    loop {
        let version = known.config.metadata.version();
        known
            .config
            .amend(read_page(&metadata_log.query_offline(&encode(&Question::Metadata(version)))));
        if known.config.metadata.version() == version {
            return store.close();
        }
    }
}
