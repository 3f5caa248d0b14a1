//! Work on the files of a node that is not running.

use std::sync::Arc;

use viesti_archive::{NodeDirectory, RealFs};
use viesti_transport::term::TermBuffers;

use super::{Node, shared_memory};
use crate::cluster::settings::LogSettings;
use crate::ids::{Run, unique};
use crate::service::snapshot::Skimmer;
use crate::storage::{self, Recovered, Store};
use crate::{Cluster, Durability, Error, NodeId, Result, Service};

impl Node {
    /// Makes the directory of a node that founds the cluster. Refuses one that holds data.
    ///
    /// Do this once in a cluster's life. A node that has lost its disk must start on an empty
    /// directory instead, so that the others know that it has forgotten its votes.
    pub fn format(cluster: &Cluster, id: NodeId) -> Result<()> {
        storage::format(&RealFs, cluster, id)
    }

    /// Makes the directories of all nodes, for a cluster that is founded on one host.
    pub fn format_all(cluster: &Cluster) -> Result<()> {
        cluster.node_ids().into_iter().try_for_each(|id| Self::format(cluster, id))
    }

    /// Archives what a stopped node's term buffers hold, then removes its files in shared memory.
    /// Returns whether it had any.
    pub fn clean(cluster: &Cluster, id: NodeId) -> Result<bool> {
        let shared = cluster.shared_memory_directory(id);
        if !shared.exists() {
            return Ok(false);
        }
        let directory = lock(
            cluster,
            id,
            &format!(
                "use the cluster file that the node ran with; if its data was removed on purpose, delete {}",
                shared.display()
            ),
        )?;
        // A node that was just stopping has removed them itself, before it let go of the lock.
        if !shared.exists() {
            return Ok(false);
        }
        let cluster = &storage::amended(&RealFs, cluster, id)?;
        for log in cluster.held_by(id) {
            if let Some(terms) = surviving_terms(cluster, id, log)? {
                settle(&directory, log, terms, Skimmer)?.1.close()?;
            }
        }
        shared_memory::remove(&shared)?;
        Ok(true)
    }

    /// Hands a log that was copied into a formatted directory to the cluster's founders.
    pub(crate) fn refound(cluster: &Cluster, id: NodeId, log: &LogSettings) -> Result<u64> {
        let directory = storage::open_directory(&RealFs, cluster, id, Run(unique()?))?;
        let (recovered, mut store) = settle(&directory, log, empty_terms(log)?, Skimmer)?;
        let fingerprint = store.refound(recovered, cluster.id())?;
        store.close().map(|()| fingerprint)
    }
}

/// Recovers one log of a stopped node into `service`, with what its term buffers still hold.
pub(super) fn open(
    cluster: &Cluster,
    id: NodeId,
    directory: &NodeDirectory<RealFs>,
    log: &LogSettings,
    service: impl Service,
) -> Result<(Recovered, Store<RealFs>)> {
    let terms = surviving_terms(cluster, id, log)?.map_or_else(|| empty_terms(log), Ok)?;
    settle(directory, log, terms, service)
}

/// Locks a directory that holds data. An absent one may only be unmounted, or named wrongly.
pub(super) fn lock(cluster: &Cluster, id: NodeId, help: &str) -> Result<NodeDirectory<RealFs>> {
    let path = &cluster.node(id)?.directory;
    if !std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::settings(format!("node {id} has no data in {}", path.display()), help));
    }
    storage::open_directory(&RealFs, cluster, id, Run(unique()?))
}

fn empty_terms(log: &LogSettings) -> Result<TermBuffers> {
    TermBuffers::anonymous(log.term_length, log.max_frame()).map_err(Error::transport)
}

fn surviving_terms(
    cluster: &Cluster,
    id: NodeId,
    log: &LogSettings,
) -> Result<Option<TermBuffers>> {
    let shared = cluster.shared_memory_directory(id);
    let open = || {
        shared_memory::check_owner(&shared).and_then(|()| shared_memory::open_terms(&shared, log))
    };
    shared_memory::terms_path(&shared, &log.name).exists().then(open).transpose()
}

/// Recovers a log as if under `disk`, which leaves its record resting on the archive alone.
fn settle(
    directory: &NodeDirectory<RealFs>,
    log: &LogSettings,
    terms: TermBuffers,
    service: impl Service,
) -> Result<(Recovered, Store<RealFs>)> {
    let log = Arc::new(LogSettings { durability: Durability::Disk, ..log.clone() });
    storage::recover(&RealFs, directory, &log, terms, Box::new(service), Run(unique()?))
}
