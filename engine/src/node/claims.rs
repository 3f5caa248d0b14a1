//! Protects a replica that was force-recovered while the metadata log was not.
//!
//! The metadata log may have released the replica while the node was down. So the node *claims* the
//! replica: it ignores any release until it has reached that log and is listed as a holder.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use viesti_archive::{Access, File, Fs, NodeDirectory, RealFs};
use viesti_core::agent::Agent;
use viesti_core::types::LogKey;

use super::Node;
use super::ticker::Ticker;
use crate::{Admin, Cluster, Error, NodeId, Result};

/// An empty file in the log's directory.
const CLAIM_FILE: &str = "claim";
const TRY_EVERY: Duration = Duration::from_millis(200);
/// Kept short, since stopping the node may have to wait this long.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Durably claims a log.
pub(super) fn save(directory: &NodeDirectory<RealFs>, log: &str) -> Result<()> {
    let log = directory.log_path(log);
    let save = || {
        RealFs.open(&log.join(CLAIM_FILE), Access::Create)?.sync()?;
        RealFs.sync_directory(&log)
    };
    save().map_err(Error::system(format!("write to {}", log.display())))
}

/// The cluster as node `id` last knew it, with the logs that it claims.
pub(super) fn amended(
    file: &Cluster,
    id: NodeId,
    directory: &NodeDirectory<RealFs>,
) -> Result<Cluster> {
    let mut cluster = file.amended(id)?;
    for (log, _) in claimed(&cluster, directory) {
        cluster.config.claim(LogKey::of(&log), id);
    }
    Ok(cluster)
}

fn claimed(cluster: &Cluster, directory: &NodeDirectory<RealFs>) -> Vec<(String, PathBuf)> {
    let path = |log: &str| (log.into(), directory.log_path(log).join(CLAIM_FILE));
    cluster
        .config
        .logs
        .iter()
        .map(|log| path(&log.name))
        .filter(|(_, path)| path.exists())
        .collect()
}

/// The thread that asks the metadata log to list the node as a holder of the logs that it claims.
pub(super) struct Claims {
    settled: mpsc::Receiver<LogKey>,
    _thread: Ticker,
}

impl Claims {
    /// `None` if the node claims nothing. `cluster` is `file` as [`amended`] gives it.
    pub fn spawn(
        (file, cluster): (&Cluster, &Cluster),
        id: NodeId,
        directory: &NodeDirectory<RealFs>,
        core: Option<usize>,
    ) -> Result<Option<Self>> {
        let mut claims = claimed(cluster, directory);
        if claims.is_empty() {
            return Ok(None);
        }
        let (file, (report, settled)) = (file.clone(), mpsc::channel());
        let attempt = move || {
            let Some((log, path)) = claims.last() else { return };
            match settle(&file, id, log, path) {
                Ok(true) => {
                    let _ = report.send(LogKey::of(log));
                    claims.pop();
                }
                Ok(false) => {}
                Err(error) => log!(DEBUG, "the forced replica of {log} stays claimed: {error}"),
            }
        };
        Ok(Some(Self {
            settled,
            _thread: Ticker::spawn("viesti-claims", core, TRY_EVERY, attempt)?,
        }))
    }

    /// Makes the agent obey the cluster metadata again for the logs whose claims have ended.
    pub fn poll(&self, agent: &mut Agent) {
        self.settled.try_iter().for_each(|log| agent.end_claim(log));
    }
}

/// Takes a claim one step further, and returns whether it has ended.
fn settle(file: &Cluster, id: NodeId, log: &str, claim: &Path) -> Result<bool> {
    let (stored, key) = (file.amended(id)?, LogKey::of(log));
    let mut admin = Admin::connect(&with_own_key(&stored, id)?)?;
    admin.set_timeout(TIMEOUT);
    let metadata = admin.settled_metadata()?;
    if !metadata.is_log_gone(key) && (metadata.releases(key, id) || metadata.is_node_gone(id)) {
        return admin.add_member(id, Some(&[log])).map(|()| false);
    }
    // Keep the claim until the stored metadata is current, or a restart would delete the replica.
    if stored.config.metadata.version() < metadata.version() {
        return Ok(false);
    }
    let remove = || {
        RealFs.remove(claim)?;
        RealFs.sync_directory(claim.parent().unwrap_or(claim))
    };
    remove().map(|()| true).map_err(Error::system(format!("remove {}", claim.display())))
}

/// The cluster with the key of node `id`, if any. The operator's key may be lost with its site.
pub(super) fn with_own_key(cluster: &Cluster, id: NodeId) -> Result<Cluster> {
    match Node::check_key(cluster, id) {
        Ok(Some(key)) => cluster.clone().with_key(key),
        _ => Ok(cluster.clone()),
    }
}
