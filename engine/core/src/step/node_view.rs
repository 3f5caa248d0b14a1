//! What a log's state machines know of their node and its cluster.

use std::sync::Arc;

use super::Neighbours;
use crate::config::{ClusterConfig, MetadataView};
use crate::types::{Incarnation, LogSettings, MAX_ZONE, Membership, NodeId, Rank};
use crate::wire::Sender;

/// A zone's name.
pub type Zone = arrayvec::ArrayString<MAX_ZONE>;

/// The node, as one log sees it. Only the metadata log's member changes anything through it.
pub struct NodeView<'a> {
    /// This process.
    pub me: Sender,
    /// The incarnation of this member's data.
    pub incarnation: Incarnation,
    /// The log's settings.
    pub settings: &'a Arc<LogSettings>,
    /// How many unacknowledged datagrams a leader may have on their way here.
    pub room_datagrams: u32,
    /// The node's disk is full or hangs, even if this log has not tried to write.
    pub is_disk_troubled: bool,
    /// The cluster file, with the cluster metadata applied.
    pub cluster: &'a ClusterConfig,
    /// Which other nodes are up.
    pub neighbours: &'a Neighbours,
    /// What this node has applied of the metadata log.
    pub metadata: &'a mut MetadataView,
    /// The zone that this log's leader should be in, or empty.
    pub wanted_zone: Zone,
    /// The node has lost its disk, and has not regained its vote in the metadata log yet.
    pub(crate) regaining: &'a mut bool,
}

impl NodeView<'_> {
    /// Whether a node is tagged offline. The metadata log ignores tags.
    pub fn is_offline(&self, id: NodeId) -> bool {
        self.metadata.tags.contains_key(&id) && !self.settings.is_metadata_log()
    }
}

impl Membership {
    /// A member's rank. Elections, RESIGN and reclaim all use this one ranking.
    pub fn rank(&self, id: NodeId, node: &NodeView<'_>) -> Rank {
        let mut members = self.members.iter().zip((0..=u8::MAX).rev());
        members.find(|(member, _)| member.id == id).map_or_else(
            Rank::default,
            |(member, earliness)| Rank {
                // A member with priority 0 is the last resort, whatever its zone.
                online: member.priority > 0 && !node.is_offline(id),
                in_zone: member.priority > 0
                    && !member.zone.is_empty()
                    && member.zone == *node.wanted_zone,
                priority: member.priority,
                earliness: if self.ordered { earliness } else { 0 },
                id: id.0,
            },
        )
    }

    /// The best-ranked voter that may serve.
    pub fn preferred(&self, node: &NodeView<'_>) -> Option<NodeId> {
        let servers = self.voters().filter(|member| member.priority > 0);
        servers.map(|member| member.id).max_by_key(|id| self.rank(*id, node))
    }
}
