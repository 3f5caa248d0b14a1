//! Applies metadata records on top of the cluster file.

use std::sync::Arc;

use super::file::LogTable;
use super::{ClusterConfig, MetadataRecord, NodeEntry, Stamped, check};
use crate::types::{
    Location, LogKey, LogSettings, MAX_LOGS, MAX_MEMBERS, MAX_NAME, Membership, NodeId,
    NodeSettings,
};

/// The metadata log has fewer members, but a cluster file may list nodes that were never added.
const MAX_KNOWN_NODES: usize = 4 * MAX_MEMBERS;

impl ClusterConfig {
    /// Applies the records that are newer than this configuration's cluster metadata.
    pub fn amend(&mut self, records: impl IntoIterator<Item = Stamped>) {
        for (stamp, record) in records {
            if self.metadata.merge(stamp, record.clone()) {
                self.take(record);
            }
        }
        let holders = self.node_ids();
        if holders != self.metadata_log.holders {
            Arc::make_mut(&mut self.metadata_log).holders = holders;
        }
        self.list_nodes();
    }

    /// Tells each log which nodes the cluster has.
    pub(super) fn list_nodes(&mut self) {
        let nodes = self.node_ids();
        for log in self.logs.iter_mut().filter(|log| log.nodes != nodes) {
            Arc::make_mut(log).nodes.clone_from(&nodes);
        }
    }

    /// Its nodes and logs, for [`restore_founding`](Self::restore_founding).
    pub(crate) fn founding(&self) -> Vec<MetadataRecord> {
        let nodes =
            self.nodes.iter().flat_map(|node| self.entry(node.id)).map(MetadataRecord::Node);
        let logs = self.logs.iter().flat_map(|log| {
            [
                MetadataRecord::Log(log.key.0, log.table.to_string()),
                MetadataRecord::Founders(log.key.0, log.founders.clone()),
                MetadataRecord::Holders(log.key.0, log.holders.clone()),
            ]
        });
        nodes.chain(logs).collect()
    }

    /// Puts back the founding nodes, logs and replicas that the cluster file no longer lists.
    /// Editing the file removes none of them: only a metadata record does.
    pub(crate) fn restore_founding(&mut self, founding: Vec<MetadataRecord>) {
        for entry in founding {
            match entry {
                MetadataRecord::Node(node) if self.find(node.id).is_none() => self.take_node(node),
                MetadataRecord::Log(key, table) => self.take_log(LogKey(key), &table),
                MetadataRecord::Founders(key, founders)
                    if let Some(log) = self.log_mut(key)
                        && log.founders.members.is_empty() =>
                {
                    log.founders = founders
                }
                MetadataRecord::Holders(key, mut holders) if let Some(log) = self.log_mut(key) => {
                    holders.retain(|id| !log.holders.contains(id));
                    log.holders.extend(holders);
                }
                _ => {}
            }
        }
        self.amend([]);
    }

    /// Makes this node, `id`, a holder of a log, whatever the cluster metadata says.
    pub fn claim(&mut self, key: LogKey, id: NodeId) {
        self.metadata.claims.insert(key);
        if let Some(log) = self.log_mut(key.0).filter(|log| !log.holders.contains(&id)) {
            log.holders.push(id);
        }
    }

    /// Undoes [`claim`](Self::claim): the cluster metadata decides the log's holders again.
    pub(crate) fn end_claim(&mut self, key: LogKey) {
        self.metadata.claims.remove(&key);
        if let Some(holders) = self.metadata.holders(key) {
            self.take(MetadataRecord::Holders(key.0, holders.into()));
        }
    }

    fn take(&mut self, record: MetadataRecord) {
        match record {
            MetadataRecord::Node(entry) => self.take_node(entry),
            MetadataRecord::NodeGone(id) => {
                self.nodes.retain(|node| node.id != id || Some(id) == self.own_id)
            }
            MetadataRecord::Log(key, table) => self.take_log(LogKey(key), &table),
            MetadataRecord::LogGone(key) => {
                self.logs.retain(|log| log.key != LogKey(key));
                self.places = self.logs.iter().map(|log| log.key).zip(0..).collect();
            }
            MetadataRecord::Holders(key, holders) => {
                self.log_mut(key).into_iter().for_each(|log| log.holders.clone_from(&holders));
                if let Some(id) =
                    self.own_id.filter(|_| self.metadata.claims.contains(&LogKey(key)))
                {
                    self.claim(LogKey(key), id);
                }
            }
            MetadataRecord::Founders(key, founders) => {
                self.log_mut(key).into_iter().for_each(|log| log.founders.clone_from(&founders))
            }
            MetadataRecord::Reassignment(_) => {}
        }
    }

    fn log_mut(&mut self, key: u32) -> Option<&mut LogSettings> {
        Some(Arc::make_mut(&mut self.logs[*self.places.get(&LogKey(key))?]))
    }

    fn take_node(&mut self, NodeEntry { id, address, priority, zone, observer }: NodeEntry) {
        let place = self.nodes.binary_search_by_key(&id, |node| node.id);
        let old = place.ok().map(|place| &self.nodes[place]);
        let (written, location) = match old {
            // A node listens where its own file says.
            Some(old) if old.written == address || Some(id) == self.own_id => {
                (old.written.clone(), Ok(old.address.clone()))
            }
            _ => (address.clone(), Location::parse(&address, self.ipv4, self.resolver, false)),
        };
        let directory = old.map_or_else(Default::default, |old| old.directory.clone());
        let Ok(address) = location else { return };
        let node = NodeSettings {
            id,
            address,
            listen: old.and_then(|old| old.listen),
            written,
            directory,
            priority,
            zone,
            observer,
        };
        match place {
            Ok(place) => self.nodes[place] = node,
            Err(place) if self.nodes.len() < MAX_KNOWN_NODES => self.nodes.insert(place, node),
            Err(_) => {}
        }
    }

    /// A log that is already known, as from the cluster file, keeps its settings.
    fn take_log(&mut self, key: LogKey, table: &str) {
        if self.log_by_key(key).is_some() || self.logs.len() >= MAX_LOGS {
            return;
        }
        match added_log(self, table).filter(|log| log.key == key) {
            Some(log) => {
                self.places.insert(key, self.logs.len());
                self.logs.push(log.into());
            }
            None => log!(
                ERROR,
                "a log was added with settings that this release does not take: {table:?}"
            ),
        }
    }

    /// A hash of a log's `replicas`. The metadata log records every log's, so its hash covers all.
    pub(crate) fn hash_of_replicas(&self, log: &LogSettings) -> u32 {
        let covered = if log.is_metadata_log() { &self.logs[..] } else { &[] };
        let hashes =
            covered.iter().map(|log| log.founders.hash_of_members().wrapping_mul(log.key.0 | 1));
        hashes.fold(log.founders.hash_of_members(), u32::wrapping_add)
    }

    /// A node's settings, in the form that the cluster metadata stores.
    pub fn entry(&self, id: NodeId) -> crate::types::Result<NodeEntry> {
        let NodeSettings { written, priority, zone, observer, .. } = self.node(id)?.clone();
        Ok(NodeEntry { id, address: written, priority, zone, observer })
    }
}

fn added_log(cluster: &ClusterConfig, table: &str) -> Option<LogSettings> {
    let table: LogTable = toml::from_str(table).ok()?;
    // The name becomes a directory that is created and later deleted, so `..` must not pass.
    check::name("a log's `name`", &table.name, MAX_NAME).ok()?;
    let nobody = Membership { members: Vec::new(), ordered: false };
    check::log(table, nobody, cluster.timing).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_log_whose_name_is_a_path_is_not_taken() {
        let text = "name = 't'\ndurability = 'disk'\nnode = [{id = 0, address = '127.0.0.1:1'}]";
        let mut cluster = ClusterConfig::parse(text, "/".as_ref()).unwrap();
        let added = ["..", "../../home", "/etc", "", "fine"].map(|name| {
            MetadataRecord::Log(LogKey::of(name).0, format!("name = '{name}'\ndurability = 'disk'"))
        });
        cluster.amend((1..).zip(added));
        assert_eq!(cluster.log_names(), ["log-0", "fine"]);
    }
}
