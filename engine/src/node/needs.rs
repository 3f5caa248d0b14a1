//! The resources that a node needs from its host.

use std::net::SocketAddr;
use std::time::Duration;

use super::Node;
use super::shared_memory::RING_LENGTH;
use crate::{Backend, Cluster, Durability, NodeId, Result};

/// Covers a log's part of the control file, with room for more counters.
const CONTROL_BYTES_PER_LOG: usize = 1024;
/// Covers the control file's labels, and the headers of the client rings.
const FIXED_BYTES: usize = 64 * 1024;

/// The resources that a node needs from its host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Needs {
    /// Where it listens. It is never `None`.
    pub address: Option<SocketAddr>,
    /// The most that its files in shared memory take.
    pub shared_memory_bytes: u64,
    /// How many files it may have open at once.
    pub descriptors: u64,
    /// The limit on open files below which it refuses to start.
    pub least_descriptors: u64,
    /// The kernel interface for its datagrams.
    pub backend: Backend,
    /// The longest IP packet that it sends.
    pub mtu: usize,
    /// Whether the commits of some log wait for its disk.
    pub commits_wait_for_disk: bool,
    /// The silence after which the others take it for dead.
    pub leader_timeout: Duration,
}

/// Enough to open the logs, though not to write them all at once.
pub(super) fn least_descriptors(cluster: &Cluster, id: NodeId) -> u64 {
    (cluster.config.held_by(id).count()
        + cluster.config.nodes.len()
        + cluster.config.shared_memory_clients
        + 64) as u64
}

impl Node {
    /// The resources that node `id` needs. If its directory is on this host, the cluster changes
    /// recorded there count too.
    pub fn needs(file: &Cluster, id: NodeId) -> Result<Needs> {
        let is_here = file.config.node(id)?.directory.is_dir();
        let cluster = &if is_here { file.amended(id)? } else { file.clone() };
        let page = rustix::param::page_size();
        let logs: usize =
            cluster.config.held_by(id).map(|log| 2 * page + 3 * log.term_length).sum();
        let control = super::shared_memory::slots(cluster) * CONTROL_BYTES_PER_LOG;
        let rings = cluster.config.shared_memory_clients * 2 * RING_LENGTH;
        Ok(Needs {
            address: Some(cluster.config.listen_address(id)?),
            shared_memory_bytes: (logs + control + rings + FIXED_BYTES) as u64,
            // A log holds two files open while it writes, and one for a snapshot.
            descriptors: (3 * cluster.config.held_by(id).count()
                + cluster.config.shared_memory_clients
                + cluster.config.nodes.len()
                + 72) as u64,
            least_descriptors: least_descriptors(file, id).max(least_descriptors(cluster, id)),
            backend: cluster.config.backend,
            mtu: cluster.config.mtu,
            commits_wait_for_disk: cluster
                .config
                .logs_of(id)
                .any(|log| log.durability == Durability::Disk),
            leader_timeout: Duration::from_nanos(cluster.config.timing.leader_timeout),
        })
    }
}
