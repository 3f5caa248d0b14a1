//! The cluster file: which nodes there are, which logs they hold, and how.

mod amend;
mod check;
mod file;
mod hints;
mod location;
pub mod settings;
mod text;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use viesti_transport::datagram::Backend;

pub(crate) use check::{name as check_name, zone as check_zone};
use settings::{LogSettings, NodeSettings, Timing};

use crate::ids::LogKey;
use crate::roster::Roster;
use crate::security::{Security, SecurityTable};
use crate::{Error, NodeId, Result};

/// A checked cluster file. Nodes and clients all use the same one.
///
/// ```
/// let text = r#"
///     name = "venue"
///     durability = "replicated"
///
///     [[node]]
///     id = 0
///     address = "127.0.0.1:7400"
/// "#;
/// let cluster = viesti_engine::Cluster::parse(text, "/var/lib/venue".as_ref())?;
/// assert_eq!(cluster.log_names(), ["log-0"]);
/// # Ok::<(), viesti_engine::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(crate) name: String,
    pub(crate) backend: Backend,
    pub(crate) mtu: usize,
    pub(crate) ipv4: bool,
    pub(crate) shared_memory: PathBuf,
    pub(crate) shared_memory_clients: usize,
    pub(crate) timing: Timing,
    pub(crate) nodes: Vec<NodeSettings>,
    pub(crate) logs: Vec<Arc<LogSettings>>,
    pub(crate) catalog: Arc<LogSettings>,
    pub(crate) security: Security,
    /// Where each log is in `logs`.
    pub(crate) places: BTreeMap<LogKey, usize>,
    /// The amendments that the fields above have had.
    pub(crate) roster: Roster,
    /// The node whose view this is, if any.
    pub(crate) own_id: Option<NodeId>,
}

impl Cluster {
    /// Reads and checks a cluster file. Relative paths in it start from its own directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let table = text::load(path)?;
        let absolute = std::path::absolute(path).map_err(Error::system("find the cluster file"))?;
        let cluster = check::cluster(&table, absolute.parent().unwrap_or(&absolute));
        let mut cluster = cluster.map_err(|error| text::in_file(path, error))?;
        cluster.security.file = Some(absolute);
        Ok(cluster)
    }

    /// Checks the text of a cluster file. Relative paths in it start from `base_directory`.
    pub fn parse(text: &str, base_directory: &Path) -> Result<Self> {
        check::cluster(&text::parse(text)?, base_directory)
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Every node, in rising order.
    pub fn node_ids(&self) -> Vec<NodeId> {
        self.nodes.iter().map(|node| node.id).collect()
    }

    /// Every log, in the file's order.
    pub fn log_names(&self) -> Vec<&str> {
        self.logs.iter().map(|log| log.name.as_str()).collect()
    }

    /// Where a node is reached. `None` if there is no such node, or its host's name has not resolved.
    pub fn address(&self, id: NodeId) -> Option<SocketAddr> {
        self.find(id).and_then(|node| node.address.get())
    }

    /// The silence after which the others take a node for dead.
    pub fn leader_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.timing.leader_timeout)
    }

    /// Where a node keeps its data, on its own host.
    pub fn data_directory(&self, id: NodeId) -> Option<PathBuf> {
        self.find(id).map(|node| node.directory.clone())
    }

    /// Where a node keeps its term buffers, client rings and control file, on its own host.
    pub fn shared_memory_directory(&self, id: NodeId) -> PathBuf {
        self.shared_memory.join(format!("viesti-{}-node-{id}", self.name))
    }

    /// The longest message that a log takes, in bytes. `None` names the only log.
    pub fn max_message(&self, log: Option<&str>) -> Result<usize> {
        Ok(self.log(log)?.max_message)
    }

    /// What every datagram and data directory of this cluster is marked with.
    pub(crate) fn id(&self) -> u64 {
        id_of(&self.name)
    }

    /// The MTU, less the IP and UDP headers and what sealing adds.
    pub(crate) fn datagram_length(&self) -> usize {
        let seal = if self.is_sealed() { viesti_transport::seal::OVERHEAD } else { 0 };
        self.mtu - seal - if self.ipv4 { 28 } else { 48 }
    }

    pub(crate) fn control_path(&self, id: NodeId) -> PathBuf {
        self.shared_memory_directory(id).join("control")
    }

    /// What a node binds, on its own host.
    ///
    /// That is every address of the host if the node's name does not resolve yet, as in a new pod, or
    /// leads to loopback there while the other nodes are elsewhere, as a host's own name does on Debian.
    pub(crate) fn listen_address(&self, id: NodeId) -> Result<SocketAddr> {
        let node = self.node(id)?;
        let is_here =
            |node: &NodeSettings| node.address.get().is_some_and(|it| it.ip().is_loopback());
        let is_misleading = |it: &SocketAddr| {
            matches!(node.address, location::Location::Named(_))
                && it.ip().is_loopback()
                && !self.nodes.iter().all(is_here)
        };
        let port = node.written.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(0);
        let any: IpAddr =
            if self.ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        Ok(node
            .listen
            .or(node.address.get().filter(|it| !is_misleading(it)))
            .unwrap_or((any, port).into()))
    }

    /// Whether every node is, and stays, on this host.
    pub(crate) fn is_loopback(&self) -> bool {
        self.nodes.iter().all(|node| matches!(node.address, location::Location::Fixed(address) if address.ip().is_loopback()))
    }

    pub(crate) fn node_at(&self, address: SocketAddr) -> Option<NodeId> {
        self.nodes.iter().find(|node| node.address.get() == Some(address)).map(|node| node.id)
    }

    pub(crate) fn find(&self, id: NodeId) -> Option<&NodeSettings> {
        let index = self.nodes.binary_search_by_key(&id, |node| node.id);
        self.nodes.get(index.ok()?)
    }

    pub(crate) fn node(&self, id: NodeId) -> Result<&NodeSettings> {
        self.find(id).ok_or_else(|| {
            let ids: Vec<u16> = self.nodes.iter().map(|node| node.id.0).collect();
            let problem = format!("the cluster file has no node {id}");
            Error::settings(problem, format!("use one of {ids:?}"))
        })
    }

    pub(crate) fn log(&self, name: Option<&str>) -> Result<&Arc<LogSettings>> {
        let found = match (name, self.logs.as_slice()) {
            (None, [only]) => Some(only),

            (name, logs) => logs.iter().find(|log| Some(log.name.as_str()) == name),
        };
        found.ok_or_else(|| {
            let problem = match name {
                Some(name) => format!("the cluster file has no log {name:?}"),
                None => format!("the cluster has {} logs, and none was named", self.logs.len()),
            };
            let some = self.log_names()[..self.logs.len().min(8)].join(", ");
            Error::settings(problem, format!("name a log (--log), such as {some}"))
        })
    }

    /// As [`log`](Self::log), but the built-in log may be named too.
    pub(crate) fn any_log(&self, name: Option<&str>) -> Result<&Arc<LogSettings>> {
        if name == Some(crate::catalog::CATALOG) { Ok(&self.catalog) } else { self.log(name) }
    }

    pub(crate) fn log_by_key(&self, key: LogKey) -> Option<&Arc<LogSettings>> {
        self.logs.get(*self.places.get(&key)?)
    }

    /// As [`log_by_key`](Self::log_by_key), but the built-in log is found too.
    pub(crate) fn any_log_by_key(&self, key: LogKey) -> Option<&Arc<LogSettings>> {
        if key == self.catalog.key { Some(&self.catalog) } else { self.log_by_key(key) }
    }

    /// A log's name, or its key if it is not known here.
    pub(crate) fn name_of(&self, key: LogKey) -> String {
        self.any_log_by_key(key).map_or_else(|| format!("{:08x}", key.0), |log| log.name.clone())
    }

    /// As [`logs_of`](Self::logs_of), and then the built-in log.
    pub(crate) fn held_by(&self, id: NodeId) -> impl Iterator<Item = &Arc<LogSettings>> {
        self.logs_of(id).chain([&self.catalog])
    }

    /// The logs that a node holds a replica of.
    pub(crate) fn logs_of(&self, id: NodeId) -> impl Iterator<Item = &Arc<LogSettings>> {
        self.logs.iter().filter(move |log| log.holders.contains(&id))
    }
}

fn id_of(name: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes())
}

/// Reads what a cluster file now says about keys.
pub(crate) fn read_security(path: &Path) -> Result<SecurityTable> {
    Ok(text::load(path)?.security())
}
